"""Farthest point sampling on the tree. A new sample visits only the nodes whose points it can come nearer."""

from __future__ import annotations

import numpy as np

from nervure._runtime import memory
from nervure._runtime.kernel import Floats, Ints, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import (
    full,
    greater_of,
    iota,
    item,
    lanes,
    lesser_of,
    load,
    max_lanes,
    min_lanes,
    scalar,
    store,
    where,
)
from nervure.points._cpu.packets import lanes_of
from nervure.points._cpu.tree import DEPTH, HIGH, LAST, LEFT, LINKS, LOW, RIGHT, Tree, fixed_dims, roots

# What the tree costs for each point and each sample, in coordinates that a scan reads as vectors.
_PER_POINT, _PER_SAMPLE = 60, 400


@kernel
def _sample(
    start: int, stop: int, points: Floats, size: int, columns: Floats, order: Ints, boxes: Floats,
    links: Ints, tops: Ints, axes: int, samples: int, out: Ints, gaps: Floats, widest: Floats, holder: Ints,
    stack: Ints, *, dims: int,
) -> None:  # fmt: skip
    # `gaps` is each point's distance from the nearest sample. A node knows its `widest` gap and its `holder`.
    width, step, length = dims if dims else axes, lanes(columns), len(order)
    for batch in range(start, stop):
        root, own = tops[batch], batch * step  # a vector never reaches the next item
        for sample in range(1, samples):
            newest = (batch * size + item(out, batch * samples + sample - 1)) * width
            stack[0], top = root, 1
            while top:
                top -= 1
                node = item(stack, top)
                if node < 0:  # its children are done
                    left, right = item(links, ~node * LINKS + LEFT), item(links, ~node * LINKS + RIGHT)
                    a, b = item(widest, left), item(widest, right)
                    first = (a > b) | ((a == b) & (item(holder, left) < item(holder, right)))
                    store(widest, ~node, greater_of(a, b))
                    store(holder, ~node, item(holder, left if first else right))
                    continue
                reach = scalar(columns, 0)
                for axis in range(width):
                    x = item(points, newest + axis)
                    below, above = (
                        item(boxes, 2 * node * width + axis) - x,
                        x - item(boxes, (2 * node + 1) * width + axis),
                    )
                    gap = greater_of(greater_of(below, above), 0)
                    reach += gap * gap
                if sample > 1 and reach >= item(widest, node):
                    continue
                if item(links, node * LINKS + LEFT) >= 0:
                    store(stack, top, ~node)
                    store(stack, top + 1, item(links, node * LINKS + LEFT))
                    store(stack, top + 2, item(links, node * LINKS + RIGHT))
                    top += 3
                    continue
                most, who, high = full(gaps, -1), full(order, LAST), item(links, node * LINKS + HIGH)
                for at in range(item(links, node * LINKS + LOW), high, step):
                    distance = full(gaps, 0)
                    for axis in range(width):
                        offset = load(columns, axis * length + at) - item(points, newest + axis)
                        distance += offset * offset
                    inside, before = iota(distance) < high - at, load(gaps, own + at)
                    after, index = lesser_of(distance, before), load(order, at)
                    store(gaps, own + at, where(inside, after, before))
                    wins = inside & ((after > most) | ((after == most) & (index < who)))
                    most, who = where(wins, after, most), where(wins, index, who)
                store(widest, node, max_lanes(most))
                store(holder, node, min_lanes(where(most == max_lanes(most), who, LAST)))
            chosen = item(holder, root)
            store(out, batch * samples + sample, 0 if chosen == LAST else chosen - batch * size)


def repays_tree(points: np.ndarray, samples: int) -> bool:
    """Whether building a tree and walking it for each sample is quicker than reading all the points."""
    _, size, width = points.shape
    return samples * size * width > (_PER_POINT * size + _PER_SAMPLE * samples) * lanes_of(points.dtype)


def _leaves(points: np.ndarray) -> Tree:
    """Each item as one leaf without bounds. Unlike a grown one, it holds points that are not finite."""
    (items, size, width), numbers = points.shape, np.arange(len(points))
    boxes, links = np.empty((items, 2, width), points.dtype), np.full((2 * items, LINKS), -1, np.int32)
    boxes[:, 0], boxes[:, 1] = -np.inf, np.inf
    links[:items, LOW], links[:items, HIGH], links[items:, 0] = numbers * size, (numbers + 1) * size, numbers
    return Tree(points.reshape(-1, width), np.arange(items * size, dtype=f"i{points.itemsize}"), boxes, links)


def farthest(out: np.ndarray, points: np.ndarray, grown: Tree | None) -> None:
    """Fill `out` [B, samples], whose first column is given, from `points` [B, N, D] and their tree if any."""
    (items, size, width), real, tree = points.shape, points.dtype, grown or _leaves(points)
    count, spare = items * size, lanes_of(real)
    columns, order = (
        memory.empty((width, count + spare), real),
        memory.empty((count + spare,), tree.order.dtype),
    )
    columns[:, :count], columns[:, count:], order[:count], order[count:] = tree.coords.T, 0, tree.order, 0
    gaps = memory.empty((items, size + spare), real)
    gaps.fill(np.inf)
    if not (finite := np.isfinite(columns[:, :count])).all():
        gaps[:, :size][~finite.all(0).reshape(items, size)] = -np.inf  # never the widest
    widest, holder = (memory.empty((len(tree.boxes),), dtype) for dtype in (real, order.dtype))
    launch(
        _sample, items, 16 * points.size + 1024 * out.size, points, size, columns, order, tree.boxes,
        tree.links, roots(tree).copy(), width, out.shape[1], out, gaps, widest, holder,
        Scratch(2 * DEPTH + 2, np.dtype(np.int64)), dims=fixed_dims(width),
    )  # fmt: skip
