"""Kernels that hand blocks of a product to the BLAS."""

from typing import Any

from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.loops import loop
from nervure._runtime.native import address, call, reference
from nervure._runtime.simd import lanes, load, scalar, store, where
from nervure._runtime.staging import copy_run
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value

_PLAIN, _TRANSPOSED = ord("N"), ord("T")


@traced
def multiply(gemm: Value, sizes: Any, a: Any, b: Any, keep: Any, out: Memory, at: Any, stride: Value) -> None:
    """Inside a kernel: write `a @ b` to `out[at:]`, whose rows are `stride` apart, or add it if `keep`.

    `gemm` is `blas.gemm_address(dtype)`, `sizes` is (M, N, K), and each operand is (address, row stride,
    column stride), one stride being 1. Launch the kernel under `blas.single_threaded`.
    """

    def integer(value: Any) -> Value:
        return reference(out.index(value))  # little-endian, so it serves 32-bit and 64-bit interfaces

    m, n, k = map(out.index, sizes)
    out.check(at, (m - 1) * stride + n)
    flags, operands = [], []
    for start, row, column in (b, a):  # BLAS is column-major, so it is asked for out.T = b.T @ a.T
        plain = out.index(column) == 1
        flags.append(integer(where(plain, out.index(_PLAIN), _TRANSPOSED)))
        operands += [start, integer(where(plain, out.index(row), column))]
    one, kept = reference(scalar(out, 1)), reference(scalar(out, keep))
    call(gemm, *flags, *map(integer, (n, m, k)), one, *operands, kept, address(out, at), integer(stride))


@kernel
def multiply_blocks(
    start: int, stop: int, gemm: int, out: Floats, bias: Floats, addend: Floats,
    a: int, a_row: int, a_column: int, b: int, b_row: int, b_column: int,
    m: int, n: int, k: int, block_m: int, block_n: int, block_k: int,
) -> None:  # fmt: skip
    across, down, step = -(-n // block_n), -(-m // block_m), lanes(out)
    for block in range(start, stop):
        slab, i, j = block // (across * down), block // across % down * block_m, block % across * block_n
        rows, columns, depth = min(block_m, m - i), min(block_n, n - j), min(block_k, k - slab * block_k)
        corner = (slab * m + i) * n + j
        # The block starts from the bias and the addend while it is in cache, which saves a pass for each.
        seeded = slab == 0 and len(bias) + len(addend) > 0
        for row in range(rows if seeded else 0):
            for column in range(0, columns, step):
                at, count = corner + row * n + column, min(step, columns - column)
                first = load(addend, at, count) if len(addend) else load(bias, j + column, count)
                if len(addend) and len(bias):
                    first += load(bias, j + column, count)
                store(out, at, first, count)
        a_block = a + (i * a_row + slab * block_k * a_column) * out.itemsize, a_row, a_column
        b_block = b + (slab * block_k * b_row + j * b_column) * out.itemsize, b_row, b_column
        multiply(gemm, (rows, columns, depth), a_block, b_block, seeded, out, corner, n)


@kernel
def multiply_stack(
    start: int, stop: int, gemm: int, out: Floats, a: Ints, a_row: int, a_column: int,
    b: Ints, b_row: int, b_column: int, m: int, n: int, k: int,
) -> None:  # fmt: skip
    for i in range(start, stop):
        multiply(gemm, (m, n, k), (a[i], a_row, a_column), (b[i], b_row, b_column), False, out, i * m * n, n)


@traced
def _widen(
    work: Memory, to: Any, x: Memory, start: Any, flipped: Any, shape: Any, corner: Any, size: Any
) -> Any:
    """Copy a block of the matrix at `x[start:]` to `work[to:]`, and give it as an operand of `multiply`."""
    turned = flipped != 0
    (_, pitch), (top, left), (lines, length) = (
        (where(turned, second, first), where(turned, first, second))
        for first, second in (shape, corner, size)
    )
    together = where(length == pitch, lines, 1)
    with loop(work, 0, lines, together) as line:
        copy_run(work, to + line * length, x, start + (top + line) * pitch + left, together * length)
    by_columns = turned & (size[0] > 1)  # one row is contiguous, however it was stored
    return address(work, to), where(by_columns, 1, size[1]), where(by_columns, size[0], 1)


@kernel
def multiply_widened(
    start: int, stop: int, gemm: int, out: Floats, bias: Floats, addend: Floats, work: Floats,
    a: Floats, a_starts: Ints, a_flipped: int, b: Floats, b_starts: Ints, b_flipped: int,
    m: int, n: int, k: int, block_m: int, block_n: int, block_k: int, chunk: int,
) -> None:  # fmt: skip
    # The BLAS sees only `work`, which is float32: a block of sums, then a chunk of `a` and one of `b`.
    across, down, slabs, step = -(-n // block_n), -(-m // block_m), -(-k // block_k), lanes(out)
    a_at, b_at = block_m * block_n, block_m * (block_n + chunk)
    for block in range(start, stop):
        layer, i, j = block // (across * down), block // across % down * block_m, block % across * block_n
        matrix, low = layer // slabs, layer % slabs * block_k
        rows, columns, high = min(block_m, m - i), min(block_n, n - j), min(k, low + block_k)
        for front in range(low, high, chunk):
            depth = min(chunk, high - front)
            left = _widen(work, a_at, a, a_starts[matrix], a_flipped, (m, k), (i, front), (rows, depth))
            right = _widen(work, b_at, b, b_starts[matrix], b_flipped, (k, n), (front, j), (depth, columns))
            multiply(gemm, (rows, columns, depth), left, right, front > low, work, 0, columns)
        for row in range(rows):
            for column in range(0, columns, step):
                at, count = (layer * m + i + row) * n + j + column, min(step, columns - column)
                total = load(work, row * columns + column, count)
                if low == 0 and len(addend):
                    total += load(addend, at, count)
                if low == 0 and len(bias):
                    total += load(bias, j + column, count)
                store(out, at, total, count)
