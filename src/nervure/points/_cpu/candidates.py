"""Many neighbours at once: choosing the first `k` of a query's candidates, and sorting a packet's choices.

Candidates are ordered by distance and then by index. No two share an index, so no two tie.
"""

from __future__ import annotations

import numpy as np

from nervure._runtime.kernel import Floats, Ints, subroutine
from nervure._runtime.loops import Sum, loop
from nervure._runtime.simd import full, iota, item, load, scalar, store, sum_lanes, where
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value


@traced
def before(distance: Value, index: Value, other: Value, other_index: Value) -> Value:
    return (distance < other) | ((distance == other) & (index < other_index))


@traced
def _rank_of(pool: Memory, ids: Memory, first: Value, count: Value, distance: Value, index: Value) -> Value:
    """How many candidates come before this one. The pool has room for a whole vector past the last."""
    total = Sum(ids, 1)
    with loop(pool, 0, count, pool.lanes) as j:
        sooner = before(load(pool, first + j), load(ids, first + j), distance, index)
        total.set(total.get() + where(sooner & (iota(sooner) < count - j), full(ids, 1), 0))
    return sum_lanes(total.get())


@subroutine
def keep_first(pool: Floats, ids: Ints, first: int, count: int, k: int) -> tuple[float, int]:
    """Move the `k` first of the `count` candidates from `first` to the front, and give the last of them."""
    # Each candidate between the bounds becomes one of them. Golden-ratio steps make that a bisection, though
    # the walk delivers candidates nearly in order.
    low, low_index, high, high_index = scalar(pool, -1), 0, scalar(pool, np.inf), 1 << 31
    size, at = 2, 0
    while size < count:
        size *= 2
    stride = size * 40503 >> 16 | 1
    for _ in range(size):
        at = (at + stride) & (size - 1)
        place = first + min(at, count - 1)
        distance, index = item(pool, place), item(ids, place)
        if before(low, low_index, distance, index) & before(distance, index, high, high_index):
            rank = _rank_of(pool, ids, first, count, distance, index)
            if rank < k - 1:
                low, low_index = distance, index
                continue
            high, high_index = distance, index
            if rank == k - 1:
                break
    to = first
    for place in range(first, first + count):
        distance, index = item(pool, place), item(ids, place)
        store(pool, to, distance)
        store(ids, to, index)
        to += not before(high, high_index, distance, index)
    return high, high_index


@traced
def _order_rows(best: Memory, chosen: Memory, upper: Value, lower: Value) -> None:
    a, b = (load(best, row * best.lanes) for row in (upper, lower))
    i, j = (load(chosen, row * best.lanes) for row in (upper, lower))
    swap = before(b, j, a, i)
    for array, x, y in ((best, a, b), (chosen, i, j)):
        store(array, upper * best.lanes, where(swap, y, x))
        store(array, lower * best.lanes, where(swap, x, y))


@subroutine
def sort_rows(best: Floats, chosen: Ints, rows: int) -> None:
    """Sort every lane down the rows, with a bitonic network.

    Each exchange sends the lesser up, so the rows that a power of two would add need not exist.
    """
    run = 1
    while run < rows:
        gap, flip = run, 2 * run - 1  # a merge begins by comparing one run with the mirror of the other
        while gap:
            lower = gap
            while lower < rows:
                _order_rows(best, chosen, lower ^ flip, lower)
                lower = (lower + 1) | gap
            gap = flip = gap >> 1
        run *= 2
