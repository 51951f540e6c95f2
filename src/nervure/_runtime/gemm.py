"""Matrix products, cut into blocks that depend on shapes alone, so any thread count gives the same bits."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nervure._runtime import blas, cpu, gemm_narrow, memory
from nervure._runtime.kernel import Floats, Ints, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime.native import address, call, reference
from nervure._runtime.simd import lanes, load, scalar, store, where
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
_ABSENT = {np.dtype(kind): np.empty(0, kind) for kind in "fd"}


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


class _Plan(NamedTuple):
    block: tuple[int, int, int]  # rows, columns and depth
    blocks: int
    slabs: int  # blocks along the depth, whose results are added afterwards
    chunk: int  # the depth that our own tile sums at a time, or 0 if the BLAS multiplies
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


@lru_cache(maxsize=1024)
def _cut(m: int, n: int, k: int, itemsize: int, own: bool, flipped: bool, limit: int | None) -> _Plan:
    """The fastest plan that takes at most `limit` bytes. The BLAS with one slab takes none."""
    room = math.inf if limit is None else limit
    most_slabs = int(min(_MOST_BLOCKS, room / (m * n * itemsize)))
    chunk, work, own = 0, None, own and _is_narrow(m, n, k, flipped)
    if own:
        block = _narrow_blocks(m, n, k, most_slabs, flipped)
        chunk = _even(block[2], min(256 if flipped else 2048, _PANEL_FLOATS // block[1]), 8)
        work = Scratch(gemm_narrow.scratch_size(block[1], chunk), _FLOAT32)
    else:
        block = _blas_blocks(m, n, k, most_slabs)
    slabs = -(-k // block[2])
    scratch = ((slabs > 1) * slabs * m * n + (work.size if work else 0)) * itemsize
    if own and scratch > room:
        return _cut(m, n, k, itemsize, False, flipped, limit)
    return _Plan(block, slabs * -(-m // block[0]) * -(-n // block[1]), slabs, chunk, work, scratch)


def _plan(a: np.ndarray, b: np.ndarray, copied: int = 0) -> _Plan:
    (m, k), n, left, right = a.shape, b.shape[1], a.flags, b.flags
    own = _HAS_TILE and a.itemsize == 4 and left.forc and right.forc and not blas.is_named()
    limit = scratch_limit()
    return _cut(m, n, k, a.itemsize, own, not left.c_contiguous, limit and max(0, limit - copied))


def _blas_strides(x: np.ndarray) -> tuple[int, int] | None:
    """The strides of the last two axes in elements, if a BLAS can read them: one of the two must be 1."""
    (rows, columns), flags = x.shape[-2:], x.flags
    if flags.c_contiguous:
        return columns, 1
    row, column = x.strides[-2] // x.itemsize, x.strides[-1] // x.itemsize
    by_rows = column == 1 and columns <= row <= _LARGEST
    by_columns = row == 1 and max(rows, 2) <= column <= _LARGEST
    return (row, column) if flags.aligned and (by_rows or by_columns) else None


def _readable(x: np.ndarray) -> tuple[np.ndarray, int]:
    """`x`, copied unless its rows or its columns are contiguous, and the bytes that were copied."""
    if x.flags.forc or _blas_strides(x):
        return x, 0
    return memory.contiguous(x), x.nbytes


def _strides(x: np.ndarray) -> tuple[int, int]:
    return _blas_strides(x) or (1, x.shape[-2])  # what is left is packed by columns


def cost(a: np.ndarray, b: np.ndarray, additions: int = 0) -> Cost:
    """What `matmul(a, b)` takes, with this many of its bias and its addend."""
    (m, k), n = a.shape, b.shape[1]
    if not m * n * k:
        return Cost(additions * m * n, scratch=0)
    # A copy is planned for, not made: an array that is never written to takes no memory.
    readable = [x if x.flags.forc or _blas_strides(x) else np.empty(x.shape, x.dtype) for x in (a, b)]
    copied = sum(x.nbytes for x, given in zip(readable, (a, b), strict=True) if x is not given)
    plan = _plan(readable[0], readable[1], copied)
    own = f"{gemm_narrow.ROWS} x {gemm_narrow.WIDTH} in registers, {min(plan.chunk, k)} deep"
    sizes = " x ".join(str(min(pair)) for pair in zip(plan.block, (m, n, k), strict=True))
    return Cost(
        (2 * k + additions) * m * n,
        scratch=plan.scratch + copied,
        tiles=own if plan.chunk else f"by the BLAS ({blas.chosen().library.name})",
        split=f"{plan.blocks} block{'s' * (plan.blocks > 1)} of {sizes}",
    )


def _check(a: np.ndarray, b: np.ndarray) -> None:
    if b.shape[-2] != a.shape[-1] or max(*a.shape[-2:], b.shape[-1]) > _LARGEST:
        raise ArgumentError(f"matmul: cannot multiply shapes {a.shape} and {b.shape}.")
    if b.dtype != a.dtype or a.dtype not in _ABSENT:
        raise DTypeError(f"matmul: both operands must be float32 or float64, got {a.dtype} and {b.dtype}.")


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
    _check(a, b)
    (m, k), n, dtype = a.shape, b.shape[1], a.dtype
    if out is None:
        out = memory.empty((m, n), dtype)
    if not m * n * k:
        out[...] = (0 if bias is None else bias) + (0 if addend is None else addend)
        return out

    copied = 0
    if not (a.flags.forc and b.flags.forc):
        (a, a_copied), (b, b_copied) = _readable(a), _readable(b)
        copied = a_copied + b_copied
    plan, work, absent = _plan(a, b, copied), m * n * k // 8 + (m + n) * k, _ABSENT[dtype]
    target = out if plan.slabs == 1 else memory.empty((plan.slabs, m, n), dtype)
    bias, addend = absent if bias is None else bias, absent if addend is None else addend
    if plan.chunk:
        a_flipped, b_flipped = not a.flags.c_contiguous, not b.flags.c_contiguous
        launch(
            gemm_narrow.multiply_narrow, plan.blocks, work, target, bias, addend,
            a.T if a_flipped else a, b.T if b_flipped else b, plan.work, a_flipped, b_flipped,
            m, n, k, *plan.block, plan.chunk,
        )  # fmt: skip
    else:
        with blas.single_threaded:
            launch(
                _multiply_blocks, plan.blocks, work, blas.gemm_address(dtype), target, bias, addend,
                a.ctypes.data, *_strides(a), b.ctypes.data, *_strides(b), m, n, k, *plan.block,
            )  # fmt: skip
    if plan.slabs > 1:
        with np.errstate(all="ignore"):
            np.sum(target, axis=0, out=out)
    return out


def _starts(x: np.ndarray, stack: tuple[int, ...]) -> np.ndarray:
    """The address of each matrix of `x`, broadcast to `stack`."""
    starts = np.full(stack, x.ctypes.data, np.int64)
    for position, (length, stride) in enumerate(zip(x.shape[-3::-1], x.strides[-3::-1], strict=True)):
        starts += (np.arange(length) * stride).reshape(-1, *[1] * position)
    return starts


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
    else:
        a, b = (x if _blas_strides(x) else memory.contiguous(x) for x in (a, b))
        with blas.single_threaded:
            launch(
                _multiply_stack, math.prod(stack), out.size * (k // 8 + 2), blas.gemm_address(a.dtype), out,
                _starts(a, stack), *_strides(a), _starts(b, stack), *_strides(b), m, n, k,
            )  # fmt: skip
    return out
