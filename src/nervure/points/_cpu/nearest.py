"""The k nearest points of each query, by distance and then by index.

Row `j` of `best` and `chosen` has a lane for each query of a packet. Few neighbours are kept sorted, and a
point is inserted in every lane at once. For many, each lane collects candidates in a pool that is cut back to
`k` when it fills. Only the last row is then kept up, as the bound to beat, and the rows are sorted last.
"""

from __future__ import annotations

import numpy as np

from nervure._runtime.kernel import Floats, Ints, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import full, item, lanes, load, scalar, store, where
from nervure._runtime.tracing import traced
from nervure._runtime.values import Value
from nervure.points._cpu.candidates import before, keep_first, sort_rows
from nervure.points._cpu.packets import (
    METRICS,
    NEAR_SIDE,
    POINT,
    bit_count,
    fill_packet,
    first_bit,
    lane_bits,
    lanes_of,
    measure,
    packets,
    vectors,
)
from nervure.points._cpu.tree import DEPTH, HIGH, LAST, LEAF, LEAST, LEFT, LINKS, LOW, RIGHT, Tree, fixed_dims

# Queries that lie far apart seldom insert the same point, so for them a sorted list gives way sooner.
_MOST_SORTED, _MOST_SORTED_APART = 96, 32


@traced
def _rank(in_ball: bool, distance: Value, ball: Value) -> Value:
    """In a ball query all the points inside tie, which leaves the lowest indices. A NaN is never chosen."""
    return where(distance < ball, distance.like(0), np.nan) if in_ball else distance


@kernel
def _nearest(
    start: int, stop: int, work: Ints, queries: Floats, query_order: Ints, coords: Floats, order: Ints,
    boxes: Floats, links: Ints, width: int, k: int, radius: float, splits: Ints, out_index: Ints,
    out_distance: Floats, packet: Floats, stack: Ints, gaps: Floats, best: Floats, chosen: Ints,
    found: Floats, words: Ints, pool: Floats, ids: Ints, counts: Ints, pitch: int,
    *, metric: int, dims: int, pooled: bool, in_ball: bool,
) -> None:  # fmt: skip
    step, ball = lanes(coords), scalar(coords, radius)
    worst = (k - 1) * step
    for number in range(start, stop):
        first, used = work[3 * number], work[3 * number + 1]
        for j in range(k):
            store(best, j * step, full(best, np.inf))
            store(chosen, j * step, full(chosen, LAST))
        store(counts, 0, full(counts, 0))
        # The stack holds nodes, and in `gaps` their distances: NaN in the lanes that are not to visit.
        stack[0], top = work[3 * number + 2], 1
        store(gaps, 0, fill_packet(packet, queries, first, used, width))
        while top:
            top -= 1
            at = item(stack, top) * LINKS
            wanted = before(
                load(gaps, top * step), item(links, at + LEAST), load(best, worst), load(chosen, worst)
            )
            if not lane_bits(wanted):
                continue
            idle = where(wanted, full(best, 0), np.nan)
            low, high, left = item(links, at + LOW), item(links, at + HIGH), item(links, at + LEFT)
            if left >= 0:
                right = item(links, at + RIGHT)
                to_left = (
                    _rank(in_ball, measure(metric, dims, NEAR_SIDE, packet, boxes, left, width), ball) + idle
                )
                to_right = (
                    _rank(in_ball, measure(metric, dims, NEAR_SIDE, packet, boxes, right, width), ball) + idle
                )
                least = full(chosen, item(links, right * LINKS + LEAST))
                right_first = before(
                    to_right, least, to_left, full(chosen, item(links, left * LINKS + LEAST))
                )
                votes, voters = bit_count(lane_bits(right_first)), bit_count(lane_bits(wanted))
                if 0 < votes < voters and high - low > 8 * k + 128:
                    # A query that took the far side of a large node first would prune nothing there.
                    store(stack, top, left)
                    store(gaps, top * step, where(right_first, to_left, np.nan))
                    to_left, votes, top = where(right_first, np.nan, to_left), 0, top + 1
                swap = 2 * votes > voters
                store(stack, top + swap, right)
                store(gaps, (top + swap) * step, to_right)
                store(stack, top + 1 - swap, left)
                store(gaps, (top + 1 - swap) * step, to_left)
                top += 2
                continue
            marks = full(words, 0)
            for point in range(low, high):
                distance = (
                    _rank(in_ball, measure(metric, dims, POINT, packet, coords, point, width), ball) + idle
                )
                index = full(chosen, item(order, point))
                held, held_index = load(best, worst), load(chosen, worst)
                enters = before(distance, index, held, held_index)
                if pooled:
                    store(found, (point - low) * step, distance)
                    marks |= where(enters, full(words, 1 << (point - low)), 0)
                elif lane_bits(enters):
                    row = worst
                    while row and (k <= 24 or lane_bits(enters)):  # a short list is not worth a branch
                        above, above_index = load(best, row - step), load(chosen, row - step)
                        passes = before(distance, index, above, above_index)
                        store(best, row, where(passes, above, where(enters, distance, held)))
                        store(chosen, row, where(passes, above_index, where(enters, index, held_index)))
                        held, held_index, enters, row = above, above_index, passes, row - step
                    store(best, row, where(enters, distance, held))
                    store(chosen, row, where(enters, index, held_index))
            if pooled:
                store(words, 0, marks)
                busy = lane_bits(marks != 0)
                while busy:
                    lane, busy = first_bit(busy), busy & (busy - 1)
                    bits, size = item(words, lane), item(counts, lane)
                    while bits:
                        offset, bits = first_bit(bits), bits & (bits - 1)
                        store(pool, lane * pitch + size, item(found, offset * step + lane))
                        store(ids, lane * pitch + size, item(order, low + offset))
                        size += 1
                    if size + LEAF + step > pitch:
                        bound, bound_index = keep_first(pool, ids, lane * pitch, size, k)
                        store(best, worst + lane, bound)
                        store(chosen, worst + lane, bound_index)
                        size = k
                    store(counts, lane, size)
        if pooled:
            rows = 0
            for lane in range(used):
                if item(counts, lane) > k:
                    keep_first(pool, ids, lane * pitch, item(counts, lane), k)
                size = min(item(counts, lane), k)
                for j in range(size):
                    store(best, j * step + lane, item(pool, lane * pitch + j))
                    store(chosen, j * step + lane, item(ids, lane * pitch + j))
                rows = max(rows, size)
            sort_rows(best, chosen, rows)
        for lane in range(used):
            query = item(query_order, first + lane)
            begin, length = item(splits, query), item(splits, query + 1) - item(splits, query)
            for j in range(min(k, length)):
                store(out_index, begin + j, item(chosen, j * step + lane))
                store(out_distance, begin + j, item(best, j * step + lane))


def nearest(
    index: np.ndarray, distance: np.ndarray, splits: np.ndarray, tree: Tree, queries: Tree, k: int,
    metric: str, ball: float | None = None,
) -> None:  # fmt: skip
    """Fill the first `k` places of each finite query's row. A place that no point takes gets `LAST`.

    With `ball`, take the lowest indices among the points that are nearer than that.
    """
    work, (count, width), real = packets(tree, queries), queries.coords.shape, tree.coords.dtype
    whole = tree.order.dtype
    pooled = k > (_MOST_SORTED if 32 * count > len(tree.order) else _MOST_SORTED_APART)
    # A lane's pool is cut back while it still has room for a leaf, and for a vector to be read past that.
    pitch = (2 * k + LEAF + lanes_of(real)) * pooled
    launch(
        _nearest, len(work) if k else 0, count * (k + 8) * (width + 16), work, queries.coords, queries.order,
        *tree, width, k, ball or 0.0, splits, index, distance, vectors(width, real),
        Scratch(2 * DEPTH + 2, work.dtype), vectors(2 * DEPTH + 2, real), vectors(k, real), vectors(k, whole),
        vectors(LEAF, real), vectors(1, whole), vectors(pitch, real), vectors(pitch, whole),
        vectors(1, whole), pitch, metric=METRICS[metric], dims=fixed_dims(width), pooled=pooled,
        in_ball=ball is not None,
    )  # fmt: skip
