"""Matrix products, cut into blocks that depend on shapes alone, so any thread count gives the same bits."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nervure._runtime import blas, cpu, gemm_narrow, memory
from nervure._runtime.convert import convert_into, converted, widened
from nervure._runtime.kernel import Floats, Ints, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime.loops import loop
from nervure._runtime.native import address, call, reference
from nervure._runtime.precision import HALVES, wide
from nervure._runtime.simd import lanes, load, scalar, store, where
from nervure._runtime.staging import copy_run
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value
from nervure._watch import Cost, scratch_limit
from nervure.errors import ArgumentError, DTypeError

_PLAIN, _TRANSPOSED = ord("N"), ord("T")
_LARGEST = 2**31 - 1  # BLAS takes sizes and strides as 32-bit integers
_BLOCK_WORK = 1 << 21  # multiply-adds below which a block does not repay its call
_MOST_BLOCKS = 32
_NARROW = 256  # the longest side that counts as short
_HAS_TILE = cpu.X86 and cpu.VECTOR_BYTES >= 32  # its shape is made for AVX2 and AVX-512
_PANEL_FLOATS = 1 << 15  # packed at a time, to stay in the second cache beside what streams through it
_FLOAT32 = np.dtype(np.float32)
_WIDENED_SIDE, _WIDENED_DEPTH = 512, 256  # of half-precision operands, at a time
_ABSENT = {dtype: np.empty(0, dtype) for dtype in (_FLOAT32, np.dtype(np.float64), *HALVES)}
_ONE_MATRIX = np.zeros(1, np.int64)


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
def _multiply_blocks(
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
def _multiply_stack(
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
def _multiply_widened(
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


class _Plan(NamedTuple):
    block: tuple[int, int, int]  # rows, columns and depth
    blocks: int
    slabs: int  # blocks along the depth, whose results are added afterwards
    own: bool  # whether our own tile multiplies, and not the BLAS
    chunk: int  # the depth that is packed or widened at a time, or 0 if the BLAS reads the operands in place
    work: Scratch | None
    scratch: int


def _blas_blocks(m: int, n: int, k: int, most_slabs: int) -> tuple[int, int, int]:
    """Halve the longest side until there are enough blocks. Depth counts for less: slabs must be added."""
    count = slabs = 1
    while count < _MOST_BLOCKS and m * n * k >= 2 * _BLOCK_WORK:
        depth = k // 4 if 2 * slabs <= most_slabs else 0
        # Each block packs its operands again, which only a long side can amortise.
        if max(m, n, depth) < (64 if count == 1 else 256 if count < 4 else 512):
            break
        if depth > max(m, n):
            k, slabs = _half(k, 16), 2 * slabs
        elif m >= n:
            m = _half(m, 16)
        else:
            n = _half(n, 16)
        count *= 2
    return min(m, max(1024, (1 << 17) // n)), n, k


def _is_narrow(m: int, n: int, k: int, flipped: bool) -> bool:
    """Whether our own tile beats a BLAS: one side must be very short, or two short."""
    if n <= gemm_narrow.LANES and not flipped and m * k > _BLOCK_WORK:  # half of each tile would be padding
        return False
    shortest, middle, _ = sorted((m, n, k))
    return 2 * shortest <= _NARROW or middle <= _NARROW


def _narrow_blocks(m: int, n: int, k: int, most_slabs: int, flipped: bool) -> tuple[int, int, int]:
    """Halving the columns repeats no packing unless `a` is flipped. Halving the rows packs `b` again."""
    widest = 4 * _NARROW if flipped and k <= _NARROW else _NARROW
    rows, columns, depth = _even(m, 1024, gemm_narrow.ROWS), _even(n, widest, gemm_narrow.WIDTH), k
    while -(-m // rows) * -(-n // columns) * -(-k // depth) < _MOST_BLOCKS:
        if rows * columns * depth < (4 if flipped else 1) * _BLOCK_WORK:
            break
        if depth >= 8 * max(rows, columns, 128) and 2 * -(-k // depth) <= most_slabs:
            depth = _half(depth, 16)
        elif rows >= (120 if flipped else 384):
            rows = _half(rows, gemm_narrow.ROWS)
        elif columns >= (128 if flipped else 4 * gemm_narrow.WIDTH):
            columns = _half(columns, gemm_narrow.WIDTH)
        else:
            break
    return rows, columns, depth


def _half(length: int, unit: int) -> int:
    return -(-length // (2 * unit)) * unit


def _even(length: int, most: int, unit: int) -> int:
    """The multiple of `unit` that cuts `length` into equal parts of about `most` or less."""
    return -(-length // (-(-length // most) * unit)) * unit


def _widened_blocks(block: tuple[int, int, int], room: float) -> tuple[tuple[int, int, int], int, Scratch]:
    """A block within `block`, its chunk and its scratch, which takes at most `room` bytes if any can."""
    side, deepest = _WIDENED_SIDE, _WIDENED_DEPTH
    while True:
        rows, columns, chunk = (
            min(length, _even(length, most, 8))
            for length, most in zip(block, (side, side, deepest), strict=True)
        )
        size = rows * columns + (rows + columns) * chunk
        if 4 * size <= room or side == 8:
            return (rows, columns, block[2]), chunk, Scratch(size, _FLOAT32)
        side //= 2
        deepest = min(deepest, side)


@lru_cache(maxsize=1024)
def _cut(m: int, n: int, k: int, itemsize: int, own: bool, flipped: bool, limit: int | None) -> _Plan:
    """The fastest plan that takes at most `limit` bytes. The BLAS with one slab takes none, unless it widens.

    `itemsize` is 2 if any operand, or the result, is half precision.
    """
    half, size = itemsize == 2, max(itemsize, 4)
    room = math.inf if limit is None else limit
    most_slabs = int(min(_MOST_BLOCKS, room / (m * n * size) / (1 + half)))
    chunk, work, own = 0, None, own and _is_narrow(m, n, k, flipped)
    if own:
        block = _narrow_blocks(m, n, k, most_slabs, flipped)
        chunk = _even(block[2], min(256 if flipped else 2048, _PANEL_FLOATS // block[1]), 8)
        held = block[0] if half and chunk < block[2] else 0
        work = Scratch(gemm_narrow.scratch_size(block[1], chunk, held), _FLOAT32)
    else:
        block = _blas_blocks(m, n, k, most_slabs)
    slabs = -(-k // block[2])
    partial = (slabs > 1) * (slabs + half) * m * n * size
    if half and not own:
        block, chunk, work = _widened_blocks(block, room - partial)
    scratch = partial + (work.size if work else 0) * size
    if own and scratch > room:
        return _cut(m, n, k, itemsize, False, flipped, limit)
    return _Plan(block, slabs * -(-m // block[0]) * -(-n // block[1]), slabs, own, chunk, work, scratch)


def _plan(a: np.ndarray, b: np.ndarray, itemsize: int, copied: int) -> _Plan:
    (m, k), n, left, right = a.shape, b.shape[1], a.flags, b.flags
    own = _HAS_TILE and itemsize <= 4 and left.forc and right.forc and not blas.is_named()
    limit = scratch_limit()
    return _cut(m, n, k, itemsize, own, not left.c_contiguous, limit and max(0, limit - copied))


def _blas_strides(x: np.ndarray) -> tuple[int, int] | None:
    """The strides of the last two axes in elements, if a BLAS can read them: one of the two must be 1."""
    (rows, columns), flags = x.shape[-2:], x.flags
    if flags.c_contiguous:
        return columns, 1
    row, column = x.strides[-2] // x.itemsize, x.strides[-1] // x.itemsize
    by_rows = column == 1 and columns <= row <= _LARGEST
    by_columns = row == 1 and max(rows, 2) <= column <= _LARGEST
    return (row, column) if flags.aligned and (by_rows or by_columns) else None


def _in_place(x: np.ndarray, itemsize: int) -> bool:
    """The BLAS needs only contiguous rows or columns. A kernel that widens needs the whole matrix so."""
    return x.flags.forc or (itemsize > 2 and _blas_strides(x) is not None)


def _readable(x: np.ndarray, itemsize: int) -> tuple[np.ndarray, int]:
    """`x`, copied unless it can be read in place, and the bytes that were copied."""
    return (x, 0) if _in_place(x, itemsize) else (memory.contiguous(x), x.nbytes)


def _strides(x: np.ndarray) -> tuple[int, int]:
    return _blas_strides(x) or (1, x.shape[-2])  # what is left is packed by columns


def cost(a: np.ndarray, b: np.ndarray, additions: int = 0) -> Cost:
    """What `matmul(a, b)` takes, with this many of its bias and its addend."""
    (m, k), n = a.shape, b.shape[1]
    if not m * n * k:
        return Cost(additions * m * n, scratch=0)
    # A copy is planned for, not made: an array that is never written to takes no memory.
    itemsize = min(a.itemsize, b.itemsize)
    readable = [x if _in_place(x, itemsize) else np.empty(x.shape, x.dtype) for x in (a, b)]
    copied = sum(x.nbytes for x, given in zip(readable, (a, b), strict=True) if x is not given)
    plan = _plan(readable[0], readable[1], itemsize, copied)
    own = f"{gemm_narrow.ROWS} x {gemm_narrow.WIDTH} in registers, {min(plan.chunk, k)} deep"
    sizes = " x ".join(str(min(pair)) for pair in zip(plan.block, (m, n, k), strict=True))
    return Cost(
        (2 * k + additions) * m * n,
        scratch=plan.scratch + copied,
        tiles=own if plan.own else f"by the BLAS ({blas.chosen().library.name})",
        split=f"{plan.blocks} block{'s' * (plan.blocks > 1)} of {sizes}",
    )


def _check(a: np.ndarray, b: np.ndarray) -> None:
    if b.shape[-2] != a.shape[-1] or max(*a.shape[-2:], b.shape[-1]) > _LARGEST:
        raise ArgumentError(f"matmul: cannot multiply shapes {a.shape} and {b.shape}.")
    if a.dtype not in _ABSENT or (b.dtype != a.dtype and wide(b.dtype) != wide(a.dtype)):
        raise DTypeError(f"matmul: both operands must have one floating dtype, got {a.dtype} and {b.dtype}.")


def matmul(
    a: np.ndarray,
    b: np.ndarray,
    *,
    bias: np.ndarray | None = None,
    addend: np.ndarray | None = None,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """`a` (M, K) times `b` (K, N), plus `bias` (N,) and `addend` (M, N), which may be `out` itself.

    `a` and `b` may have any strides. The caller vouches for the shapes and dtypes of the other three.
    Half precision mixes freely with float32 in all five. It is summed in float32 and rounded once, to the
    dtype of `out`, which is by default that of `a`.
    """
    _check(a, b)
    (m, k), n, dtype = a.shape, b.shape[1], a.dtype
    if out is None:
        out = memory.empty((m, n), dtype)
    if not m * n * k:
        out[...] = (0 if bias is None else bias) + (0 if addend is None else addend)
        return out

    copied, itemsize = 0, min(a.itemsize, b.itemsize, out.itemsize)
    if not (a.flags.forc and b.flags.forc):
        (a, a_copied), (b, b_copied) = _readable(a, itemsize), _readable(b, itemsize)
        copied = a_copied + b_copied
    plan, work, dtype = _plan(a, b, itemsize, copied), m * n * k // 8 + (m + n) * k, wide(dtype)
    target = out if plan.slabs == 1 else memory.empty((plan.slabs, m, n), dtype)
    bias = _ABSENT[dtype] if bias is None else widened(bias)
    addend = _ABSENT[target.dtype] if addend is None else converted(addend, target.dtype)
    a_flipped, b_flipped = not a.flags.c_contiguous, not b.flags.c_contiguous
    if plan.own:
        launch(
            gemm_narrow.multiply_narrow, plan.blocks, work, target, bias, addend,
            a.T if a_flipped else a, b.T if b_flipped else b, plan.work, a_flipped, b_flipped,
            m, n, k, *plan.block, plan.chunk,
        )  # fmt: skip
    elif plan.chunk:
        with blas.single_threaded:
            launch(
                _multiply_widened, plan.blocks, work, blas.gemm_address(dtype), target, bias, addend,
                plan.work, a.T if a_flipped else a, _ONE_MATRIX, a_flipped,
                b.T if b_flipped else b, _ONE_MATRIX, b_flipped, m, n, k, *plan.block, plan.chunk,
            )  # fmt: skip
    else:
        with blas.single_threaded:
            launch(
                _multiply_blocks, plan.blocks, work, blas.gemm_address(dtype), target, bias, addend,
                a.ctypes.data, *_strides(a), b.ctypes.data, *_strides(b), m, n, k, *plan.block,
            )  # fmt: skip
    if plan.slabs > 1:
        with np.errstate(all="ignore"):
            if out.dtype == dtype:
                np.sum(target, axis=0, out=out)
            else:
                convert_into(out, target.sum(0))
    return out


def _starts(x: np.ndarray, stack: tuple[int, ...]) -> np.ndarray:
    """The address of each matrix of `x`, broadcast to `stack`."""
    starts = np.full(stack, x.ctypes.data, np.int64)
    for position, (length, stride) in enumerate(zip(x.shape[-3::-1], x.strides[-3::-1], strict=True)):
        starts += (np.arange(length) * stride).reshape(-1, *[1] * position)
    return starts


def _flat_stack(x: np.ndarray, stack: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, bool]:
    """A contiguous array, the offset in it of each matrix of `x`, and whether they are stored transposed."""
    x = x[tuple(slice(None if stride else 1) for stride in x.strides[:-2])]  # a repeated matrix is kept once
    flipped = not x.flags.c_contiguous and x.mT.flags.c_contiguous
    x = x.mT if flipped else memory.contiguous(x)
    return x, (_starts(x, stack) - x.ctypes.data) // x.itemsize, flipped


def matmul_stacks(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a` (..., M, K) times `b` (..., K, N), with any strides. The leading axes broadcast."""
    _check(a, b)
    stack, (m, k), n = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2:], b.shape[-1]
    out = memory.empty((*stack, m, n), a.dtype)
    if not out.size * k:
        out.fill(0)
    elif m * n * k >= 4 * _BLOCK_WORK:  # each product is worth sharing out by itself
        a, b = np.broadcast_to(a, (*stack, m, k)), np.broadcast_to(b, (*stack, k, n))
        for index in np.ndindex(stack):
            matmul(a[index], b[index], out=out[index])
    elif min(a.itemsize, b.itemsize) == 2:
        block, chunk, work = _widened_blocks((m, n, k), math.inf)
        with blas.single_threaded:
            launch(
                _multiply_widened, math.prod(stack) * -(-m // block[0]) * -(-n // block[1]),
                out.size * (k // 8 + 2), blas.gemm_address(_FLOAT32), out, _ABSENT[_FLOAT32],
                _ABSENT[out.dtype], work, *_flat_stack(a, stack), *_flat_stack(b, stack),
                m, n, k, *block, chunk,
            )  # fmt: skip
    else:
        a, b = (x if _blas_strides(x) else memory.contiguous(x) for x in (a, b))
        with blas.single_threaded:
            launch(
                _multiply_stack, math.prod(stack), out.size * (k // 8 + 2), blas.gemm_address(a.dtype), out,
                _starts(a, stack), *_strides(a), _starts(b, stack), *_strides(b), m, n, k,
            )  # fmt: skip
    return out
