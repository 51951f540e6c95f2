"""Random walks along compressed rows of out-edges. A trace holds -1 once its walk has ended."""

from __future__ import annotations

import math
from typing import Any

from nervure._runtime.kernel import Floats, Ints, kernel, subroutine
from nervure._runtime.simd import item, lesser_of, prefetch, store
from nervure.graph.sampling._cpu.draws import below, draw, first_above, fraction

_TILE = 32  # walks that step together, so that their reads from memory overlap


@subroutine
def _total(
    weights: Floats, eids: Ints, low: int, high: int, sums: Floats, fault: Ints
) -> tuple[float, float]:
    """A row's sum, and the scale of its weights that keeps it finite. A bad weight is reported."""
    for scale in (1.0, 2.0**-64):
        total, least = 0.0, 0.0
        for at in range(low, high):
            weight = item(weights, item(eids, at)) * scale
            total, least = total + weight, lesser_of(weight, least)
            if sums is not None:
                store(sums, at, total)
        if least == 0 and total < math.inf:
            return total, scale
    store(fault, 0, 1)
    return 0.0, 0.0


@kernel
def accumulate(
    start: int, stop: int, ptr: Ints, eids: Ints, weights: Floats, fault: Ints, sums: Floats
) -> None:
    for row in range(start, stop):
        _total(weights, eids, item(ptr, row), item(ptr, row + 1), sums, fault)


@subroutine
def _mark(bits: int, total: float) -> float:
    mark = fraction(bits) * total
    return mark if mark < total else 0.0  # a subnormal product can round up, which would pick a weight of 0


@subroutine
def _step(ptr: Ints, eids: Ints, weights: Floats, sums: Floats, fault: Ints, node: int, bits: int) -> int:
    """The place of a random out-edge of `node`, or -1. `sums` saves the scans, and changes no result."""
    low, high = item(ptr, node), item(ptr, node + 1)
    if low == high:
        return -1
    if sums is not None:
        total = item(sums, high - 1)
        return first_above(sums, low, high - 1, _mark(bits, total)) if total else -1
    if weights is None:
        return low + below(bits, high - low)
    total, scale = _total(weights, eids, low, high, None, fault)
    if not total:
        return -1
    mark, total = _mark(bits, total), 0.0
    for at in range(low, high - 1):
        total += item(weights, item(eids, at)) * scale
        if total > mark:
            return at
    return high - 1


@subroutine
def _record(
    others: Ints, eids: Ints, place: int, walk: int, step: int, length: int, traces: Ints, taken: Ints
) -> None:
    store(traces, walk * (length + 1) + step + 1, item(others, place) if place >= 0 else -1)
    if taken is not None:
        store(taken, walk * length + step, item(eids, place) if place >= 0 else -1)


@kernel
def walk(
    start: int, stop: int, ptr: Ints, others: Ints, eids: Ints, weights: Floats, sums: Floats, fault: Ints,
    key: int, length: int, traces: Ints, taken: Ints, first: int, end: int, halts: Floats,
) -> None:  # fmt: skip
    # The steps `first:end`. A step's place in the trace holds the edge's place until that has been read.
    for tile in range(start, stop, _TILE):
        for step in range(first, end):
            for number in range(tile, min(tile + _TILE, stop)):
                at, own, place = number * (length + 1) + step, draw(key, number), -1
                node = item(traces, at)
                if node >= 0 and not (halts[step] > 0 and fraction(draw(own, 2 * step + 1)) < halts[step]):
                    place = _step(ptr, eids, weights, sums, fault, node, draw(own, 2 * step))
                prefetch(others, place)
                store(traces, at + 1, place)
            for number in range(tile, min(tile + _TILE, stop)):
                at = number * (length + 1) + step + 1
                _record(others, eids, item(traces, at), number, step, length, traces, taken)
                prefetch(ptr, item(traces, at))


@subroutine
def _bias(ptr: Ints, pairs: Ints, node: int, previous: int, biases: Any) -> float:
    """The biases are for the previous node, for a node with an edge to it, and for any other."""
    if node == previous:
        return biases[0]
    pair, high = node * (len(ptr) - 1) + previous, item(ptr, node + 1)
    at = first_above(pairs, item(ptr, node), high, pair - 1)
    return biases[1] if at < high and item(pairs, at) == pair else biases[2]


@subroutine
def _weight(weights: Floats, eids: Ints, at: int) -> float:
    return 1.0 if weights is None else float(item(weights, item(eids, at)))


@kernel
def biased_walk(
    start: int, stop: int, ptr: Ints, others: Ints, eids: Ints, weights: Floats, sums: Floats, fault: Ints,
    key: int, length: int, traces: Ints, taken: Ints, pairs: Ints, biases: Floats,
) -> None:  # fmt: skip
    # A plain step is accepted with the probability of its bias, the largest of which is 1. When refusals
    # have cost as much as a look at every edge would, that look decides, with the same distribution.
    for tile in range(start, stop, _TILE):
        for step in range(length):
            for number in range(tile, min(tile + _TILE, stop)):
                at, own = number * (length + 1) + step, draw(draw(key, number), step)
                node, place = item(traces, at), -1
                if node >= 0:
                    low, high, previous = item(ptr, node), item(ptr, node + 1), item(traces, max(at - 1, 0))
                    for turn in range(4 if weights is not None and sums is None else 4 + high - low):
                        place = _step(ptr, eids, weights, sums, fault, node, draw(own, 2 * turn))
                        if place < 0 or step == 0:
                            break
                        chance, other = fraction(draw(own, 2 * turn + 1)), item(others, place)
                        if other != previous and chance < min(biases[1], biases[2]):
                            break
                        if chance < _bias(ptr, pairs, other, previous, biases):
                            break
                    else:
                        scale, total = _weight(weights, eids, place), 0.0
                        for edge in range(low, high):
                            scale = max(scale, _weight(weights, eids, edge))
                        for edge in range(low, high):
                            share = _weight(weights, eids, edge) / scale
                            share *= _bias(ptr, pairs, item(others, edge), previous, biases)
                            total += share
                            place = edge if fraction(draw(own, -1 - edge)) * total < share else place
                _record(others, eids, place, number, step, length, traces, taken)
