"""Half precision outside the kernels, in any framework. Other dtypes pass through untouched."""

import numpy as np

from nervure._frameworks import bridge_of
from nervure._op import Array
from nervure._runtime.precision import HALVES, is_float


def is_floating(array: Array) -> bool:
    dtype = array.dtype
    return is_float(dtype) if isinstance(dtype, np.dtype) else "float" in str(dtype)


def is_half(array: Array) -> bool:
    dtype = array.dtype
    return dtype in HALVES if isinstance(dtype, np.dtype) else "float16" in str(dtype)


def widened(array: Array) -> Array:
    """A half-precision array as float32, with its gradient. Any other, or None, is returned as it is."""
    if array is None or not is_half(array):
        return array
    xp = bridge_of("cast", input=array).namespace
    return xp.astype(array, xp.float32)


def rounded(array: Array, like: Array) -> Array:
    """`array` in the dtype of `like`, if that is half precision."""
    if not is_half(like) or array.dtype == like.dtype:
        return array
    bridge = bridge_of("cast", input=array, like=like)
    return bridge.namespace.astype(bridge.from_numpy(array), bridge.from_numpy(like).dtype)
