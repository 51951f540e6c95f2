"""Casts to and from half precision for the arrays of any framework, in wrappers and composed rules."""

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


def widen(array: Array) -> Array:
    """A half-precision array as float32, with its gradient. Any other, or None, is returned as it is."""
    if array is None or not is_half(array):
        return array
    xp = bridge_of("widen", input=array).namespace
    return xp.astype(array, xp.float32)


def round_like(result: Array, original: Array) -> Array:
    """`result` in the dtype of `original`, if that is half precision."""
    if not is_half(original):
        return result
    return bridge_of("round_like", input=result).namespace.astype(result, original.dtype)
