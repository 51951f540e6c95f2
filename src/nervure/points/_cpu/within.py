"""The points within a distance of each query. One walk counts them, and a second writes them in place."""

from __future__ import annotations

import numpy as np

from nervure._runtime.kernel import Floats, Ints, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import full, item, lanes, load, store, where
from nervure.points._cpu.packets import (
    FAR_SIDE,
    LINF,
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
from nervure.points._cpu.tree import DEPTH, HIGH, LEAF, LEFT, LINKS, LOW, RIGHT, Tree, fixed_dims

_WHOLE_FROM = 256  # a node of so many points may be counted without a visit, so a huge radius is refused soon


@kernel
def _within(
    start: int, stop: int, work: Ints, queries: Floats, query_order: Ints, coords: Floats, order: Ints,
    boxes: Floats, links: Ints, width: int, limits: Floats, apart: int, splits: Ints, out_index: Ints,
    out_distance: Floats, packet: Floats, stack: Ints, found: Floats, words: Ints, cursors: Ints,
    *, metric: int, dims: int,
) -> None:  # fmt: skip
    # With `apart`, a point at the very place of its query is left out. Without `out_index`, only count.
    step = lanes(coords)
    for number in range(start, stop):
        first, used = work[3 * number], work[3 * number + 1]
        for lane in range(step):
            query = item(query_order, first + min(lane, used - 1))
            store(found, lane, item(limits, min(query, len(limits) - 1)))
            store(cursors, lane, 0 if out_index is None else item(splits, query))
        limit = load(found, 0) + fill_packet(packet, queries, first, used, width)
        counts = full(words, 0)
        stack[0], top = work[3 * number + 2], 1
        while top:
            top -= 1
            node = item(stack, top)
            near = measure(metric, dims, NEAR_SIDE, packet, boxes, node, width) <= limit
            if apart:
                near &= measure(LINF, dims, FAR_SIDE, packet, boxes, node, width) > 0
            if not lane_bits(near):
                continue
            at = node * LINKS
            low, high, left = item(links, at + LOW), item(links, at + HIGH), item(links, at + LEFT)
            if out_index is None and high - low >= _WHOLE_FROM:
                inside = measure(metric, dims, FAR_SIDE, packet, boxes, node, width) <= limit
                if apart:
                    inside &= measure(LINF, dims, NEAR_SIDE, packet, boxes, node, width) > 0
                if not lane_bits(near & ~inside):
                    counts += where(near, full(words, high - low), 0)
                    continue
            if left >= 0:
                store(stack, top, item(links, at + RIGHT))
                store(stack, top + 1, left)
                top += 2
                continue
            marks = full(words, 0)
            for point in range(low, high):
                distance = measure(metric, dims, POINT, packet, coords, point, width)
                hit = distance <= limit
                if apart:
                    hit &= measure(LINF, dims, POINT, packet, coords, point, width) > 0
                marks |= where(hit, full(words, 1 << (point - low)), 0)
                if out_distance is not None:
                    store(found, (point - low) * step, distance)
            if out_index is None:
                counts += bit_count(marks)
                continue
            store(words, 0, marks)
            busy = lane_bits(marks != 0)
            while busy:
                lane, busy = first_bit(busy), busy & (busy - 1)
                bits, to = item(words, lane), item(cursors, lane)
                while bits:
                    offset, bits = first_bit(bits), bits & (bits - 1)
                    if out_index is not None:
                        store(out_index, to, item(order, low + offset))
                    if out_distance is not None:
                        store(out_distance, to, item(found, offset * step + lane))
                    to += 1
                store(cursors, lane, to)
        if out_index is None:
            store(words, 0, counts)
            for lane in range(used):
                store(splits, item(query_order, first + lane) + 1, item(words, lane))


def within(
    index: np.ndarray | None, distance: np.ndarray | None, splits: np.ndarray, tree: Tree, queries: Tree,
    limits: np.ndarray, metric: str, apart: bool,
) -> None:  # fmt: skip
    """List the points whose distance is at most the query's limit, or the one limit.

    With no `index`, put each finite query's count in the place of `splits` where its row will end.
    """
    work, (count, width), real = packets(tree, queries), queries.coords.shape, tree.coords.dtype
    launch(
        _within, len(work), count * 32 * (width + 8), work, queries.coords, queries.order, *tree, width,
        limits, apart, splits, index, distance, vectors(width, real), Scratch(DEPTH + 2, work.dtype),
        vectors(LEAF, real), vectors(1, tree.order.dtype), Scratch(lanes_of(real), work.dtype),
        metric=METRICS[metric], dims=fixed_dims(width),
    )  # fmt: skip
