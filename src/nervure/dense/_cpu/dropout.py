"""Dropout whose mask is a function of the seed and each element's number."""

from typing import Any

import numpy as np
from numba import types

from nervure._runtime.counter import random_bits, threshold
from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import block, iota, item, load, scalar, store, where
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value

# A counter gives two words. Elements go in groups: the first half takes the first words of `_HALF` counters,
# and the second half their second words. That needs no shuffle, and is the same at every vector width.
_HALF = 32
_GROUP = 2 * _HALF


def _words(seed: Memory, group: Value, offset: Value) -> tuple[Value, Value]:
    first = group * _HALF
    return random_bits(seed, offset.cast(types.uint32) + first.cast(types.uint32), first >> 32)


def _factor(x: Memory, word: Value, cut: Value, scale: Value) -> Value:
    return where(word < cut.cast(types.uint32), 0, scalar(x, scale))


@traced
def _drop_group(out: Any, x: Any, seed: Any, group: Value, cut: Value, scale: Value) -> None:
    tile = block(x, _HALF // x.lanes)
    halves = [load(x, group * _GROUP + half * _HALF, tile) for half in range(2)]
    for half, word in enumerate(_words(seed, group, iota(halves[0]))):
        store(out, group * _GROUP + half * _HALF, halves[half] * _factor(x, word, cut, scale), tile)


@traced
def _drop_one(out: Any, x: Any, seed: Any, group: Value, offset: Value, cut: Value, scale: Value) -> None:
    word, at = where(offset < _HALF, *_words(seed, group, offset & (_HALF - 1))), group * _GROUP + offset
    store(out, at, item(x, at) * _factor(x, word, cut, scale))


@kernel
def _drop(start: int, stop: int, out: Floats, x: Floats, seed: Ints, cut: int, scale: float) -> None:
    whole = len(x) // _GROUP
    for group in range(start, min(stop, whole)):
        _drop_group(out, x, seed, group, cut, scale)
    if stop > whole:
        for offset in range(len(x) - whole * _GROUP):
            _drop_one(out, x, seed, whole, offset, cut, scale)


def drop(out: np.ndarray, x: np.ndarray, seed: np.ndarray, *, p: float) -> None:
    launch(_drop, -(-x.size // _GROUP), 2 * x.size, out, x, seed, threshold(p), 1 / (1 - p) if p < 1 else 0.0)
