"""Elementwise work on half-precision arrays: in float32, rounded once, and widened a block at a time."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nervure._autograd._arrays import Array, cast_into, empty

_BLOCK = 1 << 15  # elements; three float32 blocks stay in the second-level cache


def _blocks(shape: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """Keys that cut a C-contiguous array, which is not empty, into contiguous pieces of at most `_BLOCK`."""
    axis = next(i for i in range(len(shape)) if math.prod(shape[i + 1 :]) <= _BLOCK)
    step = _BLOCK // math.prod(shape[axis + 1 :])
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*[slice(i, i + 1) for i in outer], slice(start, start + step))


def _unrepeated(a: Array) -> Array:
    """`a` with length 1 along the axes on which it is broadcast."""
    return a[tuple(slice(None if stride else 1) for stride in a.strides)]


def elementwise(function: Any, dtype: np.dtype[Any]) -> Callable[..., Array]:
    """`function` of float32 arrays, for half ones. `dtype` is that of the result: half, or bool."""

    def call(*arrays: Array) -> Array:
        together = np.broadcast(*arrays)
        shape = together.shape
        if together.size <= _BLOCK // 4:
            return np.asarray(function(*[a.astype(np.float32) for a in arrays])).astype(dtype, copy=False)
        from nervure._autograd._cpu.arithmetic import combine  # loads Numba

        out = empty(shape, dtype)
        if len(arrays) == 2 and combine(function, out, *arrays):
            return out
        scratch = np.empty((len(arrays) + 1, min(_BLOCK, out.size)), np.float32)
        spread = [np.broadcast_to(a, shape) for a in arrays]
        for key in _blocks(shape):
            operands, target = [], out[key]
            for a, space in zip(spread, scratch, strict=False):
                part = _unrepeated(a[key])
                operands.append(space[: part.size].reshape(part.shape))
                cast_into(operands[-1], part)
            if dtype.kind == "b":
                function(*operands, out=target)
            else:
                cast_into(target, function(*operands, out=scratch[-1, : target.size].reshape(target.shape)))
        return out

    return call
