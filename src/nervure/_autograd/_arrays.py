"""The work on bare arrays that goes beyond the array API: memory, products and scatters.

A bare array is NumPy's, or on a GPU PyTorch's. `_gpu` has the same work for those.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

from nervure._autograd import _gpu
from nervure._runtime import memory
from nervure._runtime.precision import HALVES, wide
from nervure._watch import Cost, check_limit, watched, watching

Array = NDArray[Any]

FLOATING = "fV"  # the kinds of floating dtypes: NumPy calls bfloat16 "V", and no other tensor is that
POOLED_BYTES = 256 * 1024  # below this, NumPy's own allocator is the quicker one
_THREADED_BYTES = 4 << 20  # from here a sum repays loading a kernel
_CONVERTED_FROM = 1 << 12  # elements from which a half-precision cast is quicker in a kernel
_SCATTER_CHUNK = 1 << 16  # flat positions built at a time, so that they stay in cache

_CONVERTED = HALVES | {np.dtype(np.float32)}

_reduce: Callable[..., Any] = np.add.reduce
quiet = np.errstate(all="ignore")  # only as a decorator, which is re-entrant and safe among threads


def reported(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, shown in plans and profiles as one operation for each element of its largest array."""

    def call(*arrays: Array, **options: Any) -> Any:
        if watching() is None:
            return function(*arrays, **options)

        def cost(out: Array) -> Cost:
            return Cost(max(x.size for x in (out, *arrays)), sum(x.nbytes for x in (out, *arrays)))

        return watched(name, partial(function, **options), arrays, cost)

    return call


def library(a: Any) -> Any:
    """NumPy, or what stands for it where `a` is."""
    return np if isinstance(a, ndarray) else _gpu.arrays


def gpu_of(a: Any) -> Any:
    """The `torch.device` of an array on a GPU, and otherwise None."""
    return None if isinstance(a, ndarray) else a.device


def is_writable(a: Any) -> bool:
    return a.flags.writeable if isinstance(a, ndarray) else _gpu.memory.is_writable(a)


def is_contiguous(a: Any) -> bool:
    return a.flags.c_contiguous if isinstance(a, ndarray) else a.is_contiguous()


def on_host(a: Any) -> Array:
    """`a` itself, or a copy from a GPU, for which the host waits."""
    return a if isinstance(a, ndarray) else _gpu.memory.moved(a, None)


def owner(a: Any) -> Any:
    """The array, or PyTorch's storage, whose buffer `a` views."""
    if not isinstance(a, ndarray):
        return a.untyped_storage()
    while isinstance(a.base, ndarray):
        a = a.base
    return a


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An uninitialised C-contiguous array."""
    if math.prod(shape) * dtype.itemsize < POOLED_BYTES:
        return np.empty(shape, dtype)
    return memory.empty(shape, dtype)


def cast_into(out: Array, a: Array) -> None:
    """`out[...] = a`, for arrays of one shape."""
    if a.size >= _CONVERTED_FROM and a.dtype != out.dtype and {a.dtype, out.dtype} <= _CONVERTED:
        from nervure._runtime.convert import convert_into  # loads Numba

        convert_into(out, a)
    else:
        out[...] = a


@quiet
def copy(a: Any, dtype: np.dtype[Any]) -> Any:
    """A writable C-contiguous copy in `dtype`."""
    if not isinstance(a, ndarray):
        return _gpu.memory.copy(a, dtype)
    if a.size < _CONVERTED_FROM:
        return a.astype(dtype, order="C")
    out = empty(a.shape, dtype)
    cast_into(out, a)
    return out


@quiet
def matmul(a: Any, b: Any) -> Any:
    """The product of two matrices, or stacks of them, of one dtype."""
    if not isinstance(a, ndarray):
        return _gpu.arrays.matmul(a, b)
    if a.dtype.char not in "fd" and a.dtype not in HALVES:
        return np.matmul(a, b)
    from nervure._runtime import gemm  # loads Numba

    if a.ndim == b.ndim == 2 and watching() is None:
        return gemm.matmul(a, b)
    planned = gemm.cost(a, b) if a.ndim == b.ndim == 2 else Cost()
    check_limit("matmul", planned.scratch)

    def cost(out: Array) -> Cost:
        return planned._replace(operations=2 * out.size * a.shape[-1], bytes=a.nbytes + b.nbytes + out.nbytes)

    return watched("matmul", gemm.matmul if a.ndim == b.ndim == 2 else gemm.matmul_stacks, (a, b), cost)


@quiet
def add_up(a: Array, *, axes: tuple[int, ...], keepdims: bool) -> Array:
    """The sum over `axes`, in the dtype of `a`, or in float32 if that is half."""
    leading = len(axes) < a.ndim and axes and max(axes) == len(axes) - 1
    dtype = wide(a.dtype)
    small = a.nbytes < (_THREADED_BYTES if dtype is a.dtype else POOLED_BYTES)  # NumPy widens slowly
    if small or not (leading and a.flags.c_contiguous and dtype.char in "fd"):
        return np.asarray(_reduce(a, axes, dtype, keepdims=keepdims))
    from nervure._runtime.sums import column_sums  # loads Numba

    out = np.empty((1,) * len(axes) * keepdims + a.shape[len(axes) :], dtype)
    column_sums(a.reshape(-1, out.size), out.reshape(-1))
    return out


def select(condition: Array, a: Array, b: Array) -> Array:
    """`where` for `a` and `b` of one dtype."""
    if a.nbytes >= POOLED_BYTES and a.itemsize <= 8 and b.ndim == 0 and not any(b.tobytes()):
        # Masking, as most gradient rules do. On the bit patterns it needs no branch, and drops NaN too.
        out, bits = empty(np.broadcast_shapes(condition.shape, a.shape), a.dtype), f"i{a.itemsize}"
        np.multiply(a.view(bits), condition, out=out.view(bits))
        return out
    return np.where(condition, a, b)


def is_integer_array(part: object) -> bool:
    """Whether this part of an index can name an element twice."""
    return isinstance(part, ndarray) and part.dtype.kind in "iu"


def gather(a: Array, key: tuple[Any, ...]) -> Array:
    """`a[key]`, always as an array."""
    if len(key) == 1 and isinstance(key[0], ndarray) and a.ndim and a.flags.c_contiguous:
        if is_integer_array(key[0]):
            return np.asarray(a.take(key[0], axis=0))
        if key[0].shape == a.shape[:1]:
            return a.compress(key[0], axis=0)
    # With an ellipsis, NumPy gives a view of a single element and not a scalar.
    return a[key if any(part is Ellipsis for part in key) else (*key, ...)]


@quiet
def scatter_add(values: Array, key: tuple[Any, ...], shape: tuple[int, ...]) -> Array:
    """Zeros of `shape`, with `values` added at `key`: the transpose of `gather`."""
    repeats = any(map(is_integer_array, key))
    out = empty(shape, wide(values.dtype) if repeats else values.dtype)
    out.fill(0)
    if not repeats:
        out[key] = values
    elif len(key) == 1 and len(shape) > 1 and values.size > 512:
        rows = key[0].ravel().astype(np.intp) % shape[0]
        _add_rows(out.reshape(shape[0], -1), rows, values.reshape(len(rows), -1))
    else:
        np.add.at(out, key, values.astype(out.dtype, copy=False))
    return out if out.dtype == values.dtype else copy(out, values.dtype)


def _add_rows(out: Array, rows: Array, values: Array) -> None:
    if len(rows) <= len(out) and np.bincount(rows).max() == 1:
        out[rows] = values
        return
    # `add.at` is several times quicker on flat arrays than on rows.
    width = out.shape[1]
    columns, step = np.arange(width), max(1, _SCATTER_CHUNK // width)
    for start in range(0, len(rows), step):
        positions = rows[start : start + step, None] * width + columns
        chunk = values[start : start + step].ravel()
        np.add.at(out.reshape(-1), positions.ravel(), chunk.astype(out.dtype, copy=False))
