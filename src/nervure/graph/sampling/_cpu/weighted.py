"""Some items of each row, by their weights. Results are places in the array of weights."""

from __future__ import annotations

import math

import numpy as np

from nervure._runtime import memory
from nervure._runtime.kernel import Floats, Ints, kernel, subroutine
from nervure._runtime.launch import launch
from nervure._runtime.simd import item, store
from nervure.graph.sampling._cpu.draws import draw, first_above, fraction


@subroutine
def largest(weights: Floats, low: int, high: int) -> float:
    most = 0.0
    for at in range(low, high):
        most = max(most, item(weights, at))
    return most


@subroutine
def _is_worse(scores: Floats, a: int, b: int) -> bool:
    return item(scores, a) < item(scores, b) or (item(scores, a) == item(scores, b) and a > b)


@subroutine
def _sink(heap: Ints, base: int, size: int, at: int, place: int, scores: Floats) -> None:
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _is_worse(scores, item(heap, base + child + 1), item(heap, base + child)):
            child += 1
        if not _is_worse(scores, item(heap, base + child), place):
            break
        store(heap, base + at, item(heap, base + child))
        at = child
    store(heap, base + at, place)


@kernel
def _best(
    start: int, stop: int, ptr: Ints, scores: Floats, key: int, starts: Ints, out: Ints, *, race: bool
) -> None:
    # The row's part of `out` is a heap with the worst on top. In a race, a score is the weight over an
    # exponential variate, whose leaders are successive draws in proportion to the weights.
    for row in range(start, stop):
        low, high, base = item(ptr, row), item(ptr, row + 1), item(starts, row)
        size = item(starts, row + 1) - base
        for at in range(size):
            store(out, base + at, low + at)
        if size == 0 or (race and size == high - low):
            continue
        scale = largest(scores, low, high) if race else 1.0
        if race:
            for at in range(low, low + size):
                store(scores, at, item(scores, at) / scale / -math.log(fraction(draw(key, at))))
        for at in range(size // 2 - 1, -1, -1):
            _sink(out, base, size, at, item(out, base + at), scores)
        for at in range(low + size, high):
            worst, score = item(scores, item(out, base)), item(scores, at)
            if race:
                score, chance = score / scale, fraction(draw(key, at))
                if score <= worst * (1 - chance):  # -log(u) > 1 - u, so most items need no logarithm
                    continue
                score /= -math.log(chance)
                store(scores, at, score)
            if score > worst:
                _sink(out, base, size, 0, at, scores)
        for left in range(0 if race else size - 1, 0, -1):
            last = item(out, base + left)
            store(out, base + left, item(out, base))
            _sink(out, base, left, 0, last, scores)


@kernel
def _repeated(start: int, stop: int, ptr: Ints, weights: Floats, key: int, starts: Ints, out: Ints) -> None:
    for row in range(start, stop):
        low, high = item(ptr, row), item(ptr, row + 1)
        scale, total = largest(weights, low, high), 0.0  # scaled, so that no sum overflows
        for at in range(low, high):
            total += item(weights, at) / scale
            store(weights, at, total)
        for at in range(item(starts, row), item(starts, row + 1)):
            store(out, at, first_above(weights, low, high - 1, fraction(draw(key, at)) * total))


def best(ptr: np.ndarray, scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The highest float64 `scores` of each row, best first, and the earlier first among equals."""
    out = memory.empty((int(starts[-1]),), np.int64)
    launch(_best, len(ptr) - 1, 16 * len(scores), ptr, scores, 0, starts, out, race=False)
    return out


def drawn(ptr: np.ndarray, weights: np.ndarray, starts: np.ndarray, replace: bool, key: int) -> np.ndarray:
    """Draws in proportion to the positive float64 `weights`, which are overwritten."""
    out = memory.empty((int(starts[-1]),), np.int64)
    work = 16 * (len(weights) + len(out))
    if replace:
        launch(_repeated, len(ptr) - 1, work, ptr, weights, key, starts, out)
    else:
        launch(_best, len(ptr) - 1, work, ptr, weights, key, starts, out, race=True)
    return out
