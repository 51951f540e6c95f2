"""Counts and reductions that half precision would spoil, in any framework."""

from __future__ import annotations

import numpy as np

from nervure._frameworks import bridge_of
from nervure._frameworks.casts import is_half
from nervure._op import Array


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
