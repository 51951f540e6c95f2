"""Casts between floating dtypes, on vectors and threads. NumPy's half-precision casts use neither."""

import numpy as np

from nervure._runtime import memory
from nervure._runtime.kernel import Floats, kernel
from nervure._runtime.launch import launch
from nervure._runtime.precision import HALVES, wide
from nervure._runtime.simd import lanes, load, store

_RUN = 4096


@kernel
def _convert(start: int, stop: int, out: Floats, x: Floats) -> None:
    step, first, last = lanes(x), start * _RUN, min(stop * _RUN, len(x))
    whole = last - (last - first) % step
    for at in range(first, whole, step):
        store(out, at, load(x, at))
    if whole < last:
        store(out, whole, load(x, whole, last - whole), last - whole)


def convert_into(out: np.ndarray, x: np.ndarray) -> None:
    """`out[...] = x`, for floating arrays of one shape."""
    halved = x.dtype in HALVES or out.dtype in HALVES
    if halved and x.size >= _RUN and x.flags.c_contiguous and out.flags.c_contiguous:
        launch(_convert, -(-x.size // _RUN), x.size, out, x)
    else:
        with np.errstate(all="ignore"):
            np.copyto(out, x, casting="unsafe")


def converted(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`x` itself if it has this floating dtype, otherwise a contiguous copy that has."""
    if x.dtype == dtype:
        return x
    out = memory.empty(x.shape, dtype)
    convert_into(out, x)
    return out


def widened(x: np.ndarray) -> np.ndarray:
    """A half-precision `x` as float32, and any other as it is. For parameters, never for a large input."""
    return converted(x, wide(x.dtype))
