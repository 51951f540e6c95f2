"""Matrix products, cut into blocks that depend on the shapes alone, so any thread count gives the same bits."""

from functools import lru_cache
from typing import Any

import numpy as np

from nervure._runtime import blas, memory
from nervure._runtime.kernel import Floats, kernel
from nervure._runtime.launch import launch
from nervure._runtime.native import address, call, reference
from nervure._runtime.simd import lanes, load, scalar, store, where
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value
from nervure.errors import ArgumentError, DTypeError

_PLAIN, _TRANSPOSED = ord("N"), ord("T")
_LARGEST = 2**31 - 1  # BLAS takes sizes and strides as 32-bit integers
_BLOCK_WORK = 1 << 21  # multiply-adds below which a block does not repay its call
_MOST_BLOCKS = 32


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


@lru_cache(maxsize=1024)
def _blocks(m: int, n: int, k: int) -> tuple[int, int, int]:
    """Halve the longest side until there are enough blocks. Depth counts for less: its slabs must be added."""
    count = 1
    while count < _MOST_BLOCKS and m * n * k >= 2 * _BLOCK_WORK:
        # Each block packs its operands again, which only a long side can amortise.
        if max(m, n, k // 4) < (64 if count == 1 else 256 if count < 4 else 512):
            break
        if k // 4 > max(m, n):
            k = -(-k // 32) * 16
        elif m >= n:
            m = -(-m // 32) * 16
        else:
            n = -(-n // 32) * 16
        count *= 2
    return min(m, max(1024, (1 << 17) // n)), n, k


def _for_blas(x: np.ndarray) -> tuple[np.ndarray, int, int]:
    """`x`, copied unless its rows or its columns are contiguous, and its strides in elements."""
    rows, columns = x.shape
    if not x.flags.c_contiguous and x.flags.aligned:
        row, column = x.strides[0] // x.itemsize, x.strides[1] // x.itemsize
        if (column == 1 and columns <= row <= _LARGEST) or (row == 1 and max(rows, 2) <= column <= _LARGEST):
            return x, row, column
    return memory.contiguous(x), columns, 1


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
    """
    (m, k), n, dtype = a.shape, b.shape[1], a.dtype
    if b.shape[0] != k or max(m, n, k) > _LARGEST:
        raise ArgumentError(f"matmul: cannot multiply shapes {a.shape} and {b.shape}.")
    if b.dtype != dtype or dtype not in (np.float32, np.float64):
        raise DTypeError(f"matmul: both operands must be float32 or float64, got {dtype} and {b.dtype}.")
    if out is None:
        out = memory.empty((m, n), dtype)
    if not m * n * k:
        out[...] = (0 if bias is None else bias) + (0 if addend is None else addend)
        return out

    (a, *a_strides), (b, *b_strides) = _for_blas(a), _for_blas(b)
    block_m, block_n, block_k = _blocks(m, n, k)
    slabs, absent = -(-k // block_k), np.empty(0, dtype)
    target = out if slabs == 1 else memory.empty((slabs, m, n), dtype)
    with blas.single_threaded:
        launch(
            _multiply_blocks, slabs * -(-m // block_m) * -(-n // block_n), m * n * k // 8 + (m + n) * k,
            blas.gemm_address(dtype), target, absent if bias is None else bias, absent if addend is None else addend,
            a.ctypes.data, *a_strides, b.ctypes.data, *b_strides, m, n, k, block_m, block_n, block_k,
        )  # fmt: skip
    if slabs > 1:
        with np.errstate(all="ignore"):
            np.sum(target, axis=0, out=out)
    return out
