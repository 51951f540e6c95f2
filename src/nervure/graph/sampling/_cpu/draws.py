"""Random numbers that depend on a key, an item and a draw's number, and on nothing else.

This is SplitMix64 (Steele et al., 2014). A sampler draws one scalar at a time, for which two multiplications
are several times cheaper than the rounds of the runtime's Threefry.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from nervure._runtime import memory
from nervure._runtime.kernel import Floats, Ints, kernel, subroutine
from nervure._runtime.launch import launch
from nervure._runtime.simd import item, store
from nervure._runtime.tracing import traced
from nervure._runtime.values import Value

GOLDEN = 0x9E3779B97F4A7C15 - 2**64  # 2**64 over the golden ratio, as an int64
_UINT128 = types.Integer("uint128", 128, signed=False)


@traced
def draw(key: Value, number: Any) -> Value:
    """64 random bits, which may serve as the key of further draws."""
    bits = (key + GOLDEN + number * GOLDEN).cast(types.uint64)
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return (bits ^ (bits >> 31)).cast(types.int64)


@traced
def below(bits: Value, bound: Value) -> Value:
    """An integer from 0 to `bound - 1`, from the high bits. Each is as likely to within `bound / 2**64`."""
    return ((bits.cast(types.uint64).cast(_UINT128) * bound.cast(_UINT128)) >> 64).cast(types.int64)


@traced
def fraction(bits: Value) -> Value:
    """A float64 strictly between 0 and 1."""
    return ((bits.cast(types.uint64) >> 12).cast(types.int64).cast(types.float64) + 0.5) * 2.0**-52


@subroutine
def first_above(values: Any, low: int, high: int, mark: float) -> int:
    """The first place in the ascending `values[low:high]` that exceeds `mark`, or `high`."""
    while low < high:
        middle = (low + high) >> 1
        above = item(values, middle) > mark
        low, high = low if above else middle + 1, middle if above else high
    return low


@kernel
def _fractions(start: int, stop: int, key: int, ids: Ints, out: Floats) -> None:
    for at in range(start, stop):
        store(out, at, fraction(draw(key, item(ids, at))))


def fractions(key: int, ids: np.ndarray) -> np.ndarray:
    """A uniform number for each id. Equal ids get the same one."""
    out = memory.empty(ids.shape, np.float64)
    launch(_fractions, len(ids), 8 * len(ids), key, ids, out)
    return out
