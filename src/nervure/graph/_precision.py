"""Half precision outside the kernels, in any framework. Other dtypes pass through untouched."""

from __future__ import annotations

import numpy as np

from nervure._frameworks import bridge_of
from nervure._op import Array


def is_half(x: Array) -> bool:
    return "float16" in str(x.dtype)


def widened(x: Array) -> Array:
    """A half-precision `x` as float32. For degrees and weights, which overflow or round in half."""
    if not is_half(x):
        return x
    xp = bridge_of("cast", x=x).namespace
    return xp.astype(x, xp.float32)


def rounded(x: Array, like: Array) -> Array:
    """`x` in the dtype of `like`, if that is half precision."""
    if not is_half(like) or x.dtype == like.dtype:
        return x
    bridge = bridge_of("cast", x=x, like=like)
    return bridge.namespace.astype(bridge.from_numpy(x), bridge.from_numpy(like).dtype)


def counted(counts: Array, like: Array) -> Array:
    """Integers in the dtype of `like`, or in float32 if that is half precision."""
    xp = bridge_of("cast", like=like).namespace
    return xp.astype(counts, xp.float32 if is_half(like) else like.dtype)


def reduced(reducer: str, x: Array, axis: int) -> Array:
    """The "sum", "mean", "max" or "min" along an axis. NumPy alone would add halves in half precision."""
    function = getattr(bridge_of(reducer, x=x).namespace, reducer)
    if isinstance(x, np.ndarray) and is_half(x) and reducer in ("sum", "mean"):
        return function(x, axis=axis, dtype=np.float32).astype(x.dtype)
    return function(x, axis=axis)
