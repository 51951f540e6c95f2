"""Some of each seed's edges, all equally likely, read from compressed rows."""

from __future__ import annotations

import numpy as np

from nervure._runtime import memory
from nervure._runtime.kernel import Ints, Scratch, kernel, subroutine
from nervure._runtime.launch import launch
from nervure._runtime.simd import item, prefetch, store
from nervure.graph.sampling._cpu.draws import GOLDEN, below, draw

_TILE = 32  # seeds whose edges are asked for together, and read once they have arrived
_WORD = 64  # a row this short marks its chosen edges in a register
_FEW = 32  # so few picks are compared one by one, and more go in a hash set


@kernel
def _offsets(start: int, stop: int, ptr: Ints, seeds: Ints, most: int, replace: int, out: Ints) -> None:
    total = 0
    store(out, 0, 0)
    for at in range(start, stop):
        seed = item(seeds, at)
        degree = item(ptr, seed + 1) - item(ptr, seed)
        total += most if replace and degree else min(degree, most)
        store(out, at + 1, total)


def offsets(ptr: np.ndarray, seeds: np.ndarray, most: int, replace: bool) -> np.ndarray:
    """Where each seed's picks start: `most` of them, or its degree if that is less and they are distinct."""
    out = np.zeros(1, np.int64) if not len(seeds) else memory.empty((len(seeds) + 1,), np.int64)
    _offsets.serial(len(seeds), ptr, seeds, most, int(replace), out)
    return out


@subroutine
def _distinct(key: int, first: int, degree: int, out: Ints, low: int, high: int, seen: Ints) -> None:
    # Floyd's algorithm: each turn admits one more edge, which stands in if the draw was taken before.
    skipped = degree - (high - low)
    if degree <= _WORD:
        taken = 0
        for newest in range(skipped, degree):
            pick = below(draw(key, newest), newest + 1)
            pick = newest if (taken >> pick) & 1 else pick
            taken |= 1 << pick
            store(out, low + newest - skipped, first + pick)
    elif high - low <= _FEW:
        for newest in range(skipped, degree):
            pick, to, again = below(draw(key, newest), newest + 1), low + newest - skipped, False
            for earlier in range(low, to):
                again |= item(out, earlier) == first + pick
            store(out, to, first + (newest if again else pick))
    else:
        size = 2 * (high - low)
        for at in range(size):
            store(seen, at, -1)
        for newest in range(skipped, degree):
            pick = below(draw(key, newest), newest + 1)
            at = below(pick * GOLDEN, size)
            while item(seen, at) >= 0:
                if item(seen, at) == pick:
                    pick = newest
                    at = below(pick * GOLDEN, size)
                else:
                    at = at + 1 if at + 1 < size else 0
            store(seen, at, pick)
            store(out, low + newest - skipped, first + pick)


@kernel
def _pick(
    start: int, stop: int, ptr: Ints, others: Ints, eids: Ints, seeds: Ints, key: int, replace: int,
    seen: Ints, starts: Ints, out_rows: Ints, out_others: Ints, out_eids: Ints,
) -> None:  # fmt: skip
    for tile in range(start, stop, _TILE):
        end = min(tile + _TILE, stop)
        for row in range(end, min(end + _TILE, stop)):
            prefetch(ptr, item(seeds, row))
        for row in range(tile, end):
            seed, low, high = item(seeds, row), item(starts, row), item(starts, row + 1)
            first, own = item(ptr, seed), draw(key, row)
            degree = item(ptr, seed + 1) - first
            # `out_eids` holds the picks' places in the rows until they are read.
            if replace:
                for at in range(low, high):
                    store(out_eids, at, first + below(draw(own, at - low), degree))
            elif high - low < degree:
                _distinct(own, first, degree, out_eids, low, high, seen)
            for at in range(low, high):
                place = item(out_eids, at) if replace or high - low < degree else first + at - low
                prefetch(others, place)
                prefetch(eids, place)
                store(out_eids, at, place)
                store(out_rows, at, row)
        for at in range(item(starts, tile), item(starts, end)):
            place = item(out_eids, at)
            store(out_others, at, item(others, place))
            store(out_eids, at, item(eids, place))


def pick(
    out: tuple[np.ndarray, ...], grouped: tuple[np.ndarray, ...], seeds: np.ndarray, starts: np.ndarray,
    most: int, replace: bool, key: int,
) -> None:  # fmt: skip
    """Fill `out` with each pick's seed, as a place in `seeds`, its other end and its edge id."""
    total = len(out[0])
    # A row needs the set only if it has more edges than picks, and then it has exactly `most` picks.
    seen = Scratch(2 * most if _FEW < most <= total and not replace else 1, np.dtype(np.int64))
    launch(
        _pick, len(seeds), 24 * (total + len(seeds)), *grouped, seeds, key, int(replace), seen, starts, *out
    )
