"""Matrix products of arrays with any strides, by the BLAS or by our own kernels."""

import math

import numpy as np

from nervure._runtime import blas, cpu, gemm_narrow, gemm_thin, memory
from nervure._runtime.convert import convert_into, converted, widened
from nervure._runtime.gemm_blas import multiply_blocks, multiply_stack, multiply_widened
from nervure._runtime.gemm_plan import BLOCK_WORK, Plan, cut, widened_blocks
from nervure._runtime.launch import launch
from nervure._runtime.precision import HALVES, wide
from nervure._runtime.threads import get_num_threads
from nervure._watch import Cost, scratch_limit
from nervure.errors import ArgumentError, DTypeError

_LARGEST = 2**31 - 1  # BLAS takes sizes and strides as 32-bit integers
_HAS_TILE = cpu.X86 and cpu.VECTOR_BYTES >= 32  # its shape is made for AVX2 and AVX-512
_FLOAT32 = np.dtype(np.float32)
_ABSENT = {dtype: np.empty(0, dtype) for dtype in (_FLOAT32, np.dtype(np.float64), *HALVES)}
_ONE_MATRIX = np.zeros(1, np.int64)


def _plan(a: np.ndarray, b: np.ndarray, itemsize: int, copied: int) -> Plan:
    (m, k), n, left, right = a.shape, b.shape[1], a.flags, b.flags
    own = _HAS_TILE and (itemsize <= 4 or cpu.INTEL_512) and left.forc and right.forc and not blas.is_named()
    limit = scratch_limit()
    return cut(
        m, n, k, itemsize, own, not left.c_contiguous, limit and max(0, limit - copied), get_num_threads()
    )


def _is_thin(a: np.ndarray, b: np.ndarray, itemsize: int) -> bool:
    few = len(a) <= gemm_thin.MOST_ROWS and min(b.shape) >= gemm_thin.SHORTEST and len(b) <= gemm_thin.DEEPEST
    return few and itemsize > 2 and a.flags.c_contiguous and b.flags.forc and not blas.is_named()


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
    if _is_thin(readable[0], readable[1], itemsize):
        return Cost((2 * k + additions) * m * n, scratch=copied, tiles="in place", split="ranges of columns")
    plan = _plan(readable[0], readable[1], itemsize, copied)
    width = plan.parts * cpu.VECTOR_BYTES // max(itemsize, 4)
    own = f"{gemm_narrow.tile_rows(plan.parts or 1)} x {width} in registers, {min(plan.chunk, k)} deep"
    sizes = " x ".join(str(min(pair)) for pair in zip(plan.block, (m, n, k), strict=True))
    return Cost(
        (2 * k + additions) * m * n,
        scratch=plan.scratch + copied,
        tiles=own if plan.parts else f"by the BLAS ({blas.chosen().library.name})",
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
    if _is_thin(a, b, itemsize):
        added = (_ABSENT[dtype] if x is None else converted(x, dtype) for x in (bias, addend))
        gemm_thin.multiply(out, a, b, *added)
        return out
    plan, work, dtype = _plan(a, b, itemsize, copied), m * n * k // 8 + (m + n) * k, wide(dtype)
    target = out if plan.slabs == 1 else memory.empty((plan.slabs, m, n), dtype)
    bias = _ABSENT[dtype] if bias is None else widened(bias)
    addend = _ABSENT[target.dtype] if addend is None else converted(addend, target.dtype)
    a_flipped, b_flipped = not a.flags.c_contiguous, not b.flags.c_contiguous
    if plan.parts:
        launch(
            gemm_narrow.multiply_narrow, plan.blocks, work, target, bias, addend,
            a.T if a_flipped else a, b.T if b_flipped else b, plan.work, a_flipped, b_flipped,
            m, n, k, *plan.block, plan.chunk, parts=plan.parts,
        )  # fmt: skip
    elif plan.chunk:
        with blas.single_threaded:
            launch(
                multiply_widened, plan.blocks, work, blas.gemm_address(dtype), target, bias, addend,
                plan.work, a.T if a_flipped else a, _ONE_MATRIX, a_flipped,
                b.T if b_flipped else b, _ONE_MATRIX, b_flipped, m, n, k, *plan.block, plan.chunk,
            )  # fmt: skip
    else:
        with blas.single_threaded:
            launch(
                multiply_blocks, plan.blocks, work, blas.gemm_address(dtype), target, bias, addend,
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
    elif m * n * k >= 4 * BLOCK_WORK:  # each product is worth sharing out by itself
        a, b = np.broadcast_to(a, (*stack, m, k)), np.broadcast_to(b, (*stack, k, n))
        for index in np.ndindex(stack):
            matmul(a[index], b[index], out=out[index])
    elif min(a.itemsize, b.itemsize) == 2:
        block, chunk, work = widened_blocks((m, n, k), math.inf)
        with blas.single_threaded:
            launch(
                multiply_widened, math.prod(stack) * -(-m // block[0]) * -(-n // block[1]),
                out.size * (k // 8 + 2), blas.gemm_address(_FLOAT32), out, _ABSENT[_FLOAT32],
                _ABSENT[out.dtype], work, *_flat_stack(a, stack), *_flat_stack(b, stack),
                m, n, k, *block, chunk,
            )  # fmt: skip
    else:
        a, b = (x if _blas_strides(x) else memory.contiguous(x) for x in (a, b))
        with blas.single_threaded:
            launch(
                multiply_stack, math.prod(stack), out.size * (k // 8 + 2), blas.gemm_address(a.dtype), out,
                _starts(a, stack), *_strides(a), _starts(b, stack), *_strides(b), m, n, k,
            )  # fmt: skip
    return out
