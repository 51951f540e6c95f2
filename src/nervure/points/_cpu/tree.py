"""Building the k-d tree that every search walks, in any dimension, with one tree for each batch item.

Each node keeps the tight box of its points, and searches trust only the boxes. So where a node is cut affects
speed alone, and a cut can be cheap: the median of a sample, applied in one pass without branches.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nervure._op import Array
from nervure._runtime import memory
from nervure._runtime.kernel import Floats, Ints, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import greater_of, item, lesser_of, scalar, store

LEAF = 24  # the most points in a leaf: a search keeps a bit for each in one lane
LAST = 2**31 - 1  # an index past every point's
LOW, HIGH, LEFT, RIGHT, LEAST, LINKS = range(6)  # a node's points, its children or -1, and its least index

_FEWEST = 4  # on each side of a cut, which lets a node take its number from its position
_SAMPLE = 15
_SAMPLED_DEPTH = 64  # deeper nodes are halved as they lie, so that no input makes the tree deeper than DEPTH
DEPTH = _SAMPLED_DEPTH + 32
_TASK = (
    5  # low, high, the link that names the node, its item, and its depth: or -1 once its children are done
)


class Tree(NamedTuple):
    """`coords` are the points in the order of the leaves, and `order` has the index of each.

    An item's points that are not finite follow its others, outside its tree. `boxes[node]` is the lower
    corner, then the upper. The last rows of `links` are one for each item, and start with its root's number.
    """

    coords: Array
    order: Array
    boxes: Array
    links: Array


def node_count(points: int, items: int) -> int:
    return 2 * (points // _FEWEST + items + 1)


def roots(tree: Tree) -> np.ndarray:
    return tree.links[len(tree.boxes) :, 0]


@kernel
def _gather_finite(
    start: int, stop: int, points: Floats, splits: Ints, columns: int, coords: Floats, order: Ints,
    tasks: Ints, *, dims: int,
) -> None:  # fmt: skip
    width = dims if dims else columns
    for batch in range(start, stop):
        kept, dropped = splits[batch], splits[batch + 1]
        for i in range(kept, dropped):
            finite = True
            for axis in range(width):
                finite &= abs(item(points, i * width + axis)) < np.inf
            kept, dropped = kept + finite, dropped - (not finite)
            to = kept - 1 if finite else dropped
            store(order, to, i)
            for axis in range(width):
                store(coords, to * width + axis, item(points, i * width + axis))
        tasks[_TASK * batch + 1] = kept


@kernel
def _grow(
    start: int, stop: int, tasks: Ints, spawned: Ints, most: int, sorts: int, columns: int, coords: Floats,
    order: Ints, spare_coords: Floats, spare_order: Ints, boxes: Floats, links: Ints, stack: Ints,
    sample: Floats, *, dims: int,
) -> None:  # fmt: skip
    # A task of over `most` points is cut once, and leaves in `spawned` what it would have gone on to do.
    width = dims if dims else columns
    for task in range(start, stop):
        for field in range(_TASK):
            stack[field] = tasks[_TASK * task + field]
        top = 1
        while top:
            top -= 1
            at = _TASK * top
            low, high, link, batch, depth = (
                stack[at],
                stack[at + 1],
                stack[at + 2],
                stack[at + 3],
                stack[at + 4],
            )
            # The points of a node lie in the spare arrays at odd depths. Without `sorts`, the depth stays 0.
            source, ids = (spare_coords, spare_order) if depth & 1 else (coords, order)
            target, new_ids = (coords, order) if depth & 1 else (spare_coords, spare_order)
            size = high - low
            if depth < 0:
                node = item(links, link)
                left, right = item(links, node * LINKS + LEFT), item(links, node * LINKS + RIGHT)
                least = min(item(links, left * LINKS + LEAST), item(links, right * LINKS + LEAST))
                store(links, node * LINKS + LEAST, least)
                for axis in range(2 * width):
                    a, b = item(boxes, 2 * left * width + axis), item(boxes, 2 * right * width + axis)
                    store(
                        boxes, 2 * node * width + axis, lesser_of(a, b) if axis < width else greater_of(a, b)
                    )
                continue
            if size <= LEAF:
                node, least = 2 * (low // _FEWEST + batch) + 1, LAST
                for i in range(low, high):
                    least = min(least, item(ids, i))
                if depth & 1:
                    for i in range(low, high):
                        store(order, i, item(spare_order, i))
                    for i in range(low * width, high * width):
                        store(coords, i, item(spare_coords, i))
                for axis in range(width):
                    lower, upper = scalar(coords, np.inf), scalar(coords, -np.inf)
                    for i in range(low, high):
                        x = item(source, i * width + axis)
                        lower, upper = lesser_of(x, lower), greater_of(x, upper)
                    store(boxes, 2 * node * width + axis, lower)
                    store(boxes, (2 * node + 1) * width + axis, upper)
                store(links, node * LINKS + LEFT, -1)
                store(links, node * LINKS + LEAST, least)
            else:
                cut = (low + high) >> 1
                if sorts:
                    best, widest = 0, scalar(coords, -1)
                    for axis in range(width):
                        lower, upper = scalar(coords, np.inf), scalar(coords, -np.inf)
                        for j in range(_SAMPLE):  # golden-ratio steps, which no lattice keeps time with
                            x = item(source, (low + ((j * 40503 & 65535) * size >> 16)) * width + axis)
                            lower, upper = lesser_of(x, lower), greater_of(x, upper)
                        if upper - lower > widest:
                            best, widest = axis, upper - lower
                    for j in range(_SAMPLE):
                        x = item(source, (low + ((j * 40503 & 65535) * size >> 16)) * width + best)
                        store(sample, j, x)
                    pivot = scalar(coords, -np.inf)
                    for j in range(_SAMPLE):
                        below = 0
                        for other in range(_SAMPLE):
                            below += item(sample, other) < item(sample, j)
                        pivot = greater_of(item(sample, j) if below <= _SAMPLE // 2 else pivot, pivot)
                    pivot = pivot if depth < _SAMPLED_DEPTH else scalar(coords, np.nan)
                    cut = low
                    for i in range(low, high):
                        x = item(source, i * width + best)
                        goes_left = (x < pivot) | ((not x > pivot) & i & 1)  # ties take turns
                        to = cut + ((high - 1 - i) & (goes_left - 1))  # the right side fills from the end
                        cut += goes_left
                        store(new_ids, to, item(ids, i))
                        for axis in range(width):
                            store(target, to * width + axis, item(source, i * width + axis))
                    cut = min(max(cut, low + _FEWEST), high - _FEWEST)
                node = 2 * (cut // _FEWEST + batch)
                later, at = (spawned, 3 * _TASK * task) if size > most else (stack, at)
                later[at], later[at + 1], later[at + 2], later[at + 3], later[at + 4] = 0, 0, link, 0, -1
                for side in range(2):
                    at += _TASK
                    later[at], later[at + 1] = (low, cut) if side else (cut, high)
                    later[at + 2], later[at + 3], later[at + 4] = (
                        node * LINKS + RIGHT - side,
                        batch,
                        depth + (1 if sorts else 0),
                    )
                top += 0 if size > most else 3
            store(links, link, node)
            store(links, node * LINKS + LOW, low)
            store(links, node * LINKS + HIGH, high)


def fixed_dims(width: int) -> int:
    """The width as a compile-time constant where that pays, otherwise 0."""
    return width if width == 3 else 0


def grow(tree: Tree, points: np.ndarray, splits: np.ndarray, sorts: bool) -> None:
    """Without `sorts`, every node is halved as it lies. That is quick to build, and prunes little."""
    coords, order, boxes, links = tree
    (count, width), items = points.shape, np.arange(len(splits) - 1)
    tasks = np.zeros((len(items), _TASK), np.int64)
    tasks[:, 0], tasks[:, 2], tasks[:, 3] = splits[:-1], (len(boxes) + items) * LINKS, items
    dims = fixed_dims(width)
    launch(
        _gather_finite, len(items), 4 * points.size, points, splits, width, coords, order, tasks, dims=dims
    )
    spare = memory.empty(coords.shape, coords.dtype), memory.empty(order.shape, order.dtype)
    scratch = Scratch(_TASK * (2 * DEPTH + 3), tasks.dtype), Scratch(_SAMPLE, coords.dtype)
    most = max(4096, count // 32)

    def run(tasks: np.ndarray) -> np.ndarray:
        sizes, spawned = tasks[:, 1] - tasks[:, 0], np.empty((len(tasks), 3, _TASK), np.int64)
        launch(
            _grow, len(tasks), 8 * width * int(sizes.sum()), tasks, spawned, most, sorts, width, coords,
            order, *spare, boxes, links, *scratch, dims=dims,
        )  # fmt: skip
        return spawned[sizes > most]

    waiting = []
    while len(spawned := run(tasks)):
        waiting.append(spawned[:, 0].copy())
        tasks = spawned[:, 1:].reshape(-1, _TASK).copy()
    for tasks in reversed(waiting):
        run(tasks)
