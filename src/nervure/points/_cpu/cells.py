"""Grouping points by the cell of a grid, with one sort of keys that hold the item, the cell and the index.

Cell numbers stay floats, which cannot overflow into one another. NaN marks a point that is dropped.
"""

from __future__ import annotations

import math
from typing import NamedTuple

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
    prefetch,
    store,
    where,
)
from nervure._runtime.tracing import traced
from nervure._runtime.values import Value

_CHUNK = 2048  # points that stay in cache while their axes take turns
AHEAD = 32  # voxels between a prefetch and its use
_DROPPED = 2**63 - 1


class Cells(NamedTuple):
    """`numbers` is [D, N]. `bounds` [chunks, 2, D] has the extremes of each of `chunks`: item, low, high."""

    numbers: np.ndarray
    bounds: np.ndarray
    chunks: np.ndarray


@traced
def _floor(x: Value) -> Value:
    return x.intrinsic("floor")


@kernel
def _number(
    start: int, stop: int, chunks: Ints, points: Floats, width: int, origins: Floats, rule: Floats,
    divide: int, numbers: Floats, bounds: Floats, column: Floats,
) -> None:  # fmt: skip
    count, step = len(points) // width, lanes(points)
    for chunk in range(start, stop):
        for axis in range(width):
            origin, scale = origins[min(chunks[3 * chunk] * width, len(origins) - width) + axis], rule[axis]
            lower, upper, limit = rule[width + axis], rule[2 * width + axis], rule[3 * width + axis]
            low, size = chunks[3 * chunk + 1], chunks[3 * chunk + 2] - chunks[3 * chunk + 1]
            for i in range(size):
                store(column, i, item(points, (low + i) * width + axis))
            least, most = full(points, np.inf), full(points, -np.inf)
            for i in range(0, size, step):
                x = load(column, i)
                cell = _floor((x - origin) / scale if divide else (x - origin) * scale)
                cell = where(
                    (iota(x) < size - i) & (x >= lower) & (x <= upper) & ~(cell >= limit), cell, np.nan
                )
                least, most = lesser_of(cell, least), greater_of(cell, most)
                store(numbers, axis * count + low + i, cell, min(step, size - i))
            store(bounds, 2 * chunk * width + axis, min_lanes(least))
            store(bounds, (2 * chunk + 1) * width + axis, max_lanes(most))


def number_cells(
    points: np.ndarray, splits: np.ndarray, origins: np.ndarray, scale: np.ndarray, *, divide: bool = False,
    box: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None,
) -> Cells:  # fmt: skip
    """`floor((point - origin) * scale)`, with one origin or one for each item.

    Points that are not finite are dropped, as are those outside `box`: two corners and counts of cells.
    """
    (count, width), real = points.shape, points.dtype
    sizes = -(-np.diff(splits) // _CHUNK)
    items = np.repeat(np.arange(len(sizes)), sizes)
    low = splits[items] + (np.arange(len(items)) - (np.cumsum(sizes) - sizes)[items]) * _CHUNK
    chunks = np.stack([items, low, np.minimum(low + _CHUNK, splits[items + 1])], axis=1)
    rule = np.empty((4, width), real)
    rule[0], (rule[1], rule[2], rule[3]) = scale, box or (np.finfo(real).min, np.finfo(real).max, np.nan)
    cells = Cells(memory.empty((width, count), real), np.empty((len(chunks), 2, width), real), chunks)
    launch(
        _number, len(chunks), 4 * points.size, chunks, points, width, origins, rule, divide, *cells[:2],
        Scratch(_CHUNK, real),
    )  # fmt: skip
    return cells


@kernel
def _keys(
    start: int, stop: int, chunks: Ints, numbers: Floats, least: Floats, spans: Floats, shift: int,
    keys: Ints, places: Floats,
) -> None:  # fmt: skip
    for chunk in range(start, stop):
        low, size = chunks[3 * chunk + 1], chunks[3 * chunk + 2] - chunks[3 * chunk + 1]
        for i in range(size):
            store(places, i, chunks[3 * chunk])
        for axis in range(len(spans) - 1, -1, -1):
            first, span, at = least[axis], spans[axis], axis * len(keys) + low
            for i in range(size):
                store(places, i, item(places, i) * span + (item(numbers, at + i) - first))
        for i in range(size):
            place = item(places, i)
            store(keys, low + i, np.int64(place) << shift | low + i if place == place else _DROPPED)


@kernel
def _runs(start: int, stop: int, keys: Ints, shift: int, starts: Ints, found: Ints) -> None:
    """Leave each key's index in its place."""
    count, previous = 0, -1
    for i in range(start, stop):
        key = item(keys, i)
        store(starts, count, i)
        count, previous = count + (key >> shift != previous), key >> shift
        store(keys, i, key & (1 << shift) - 1)
    found[0] = count


def group(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """The kept points by item, then cell with the first axis fastest, then index; and the cells' splits."""
    numbers, bounds, chunks = cells
    count = numbers.shape[1]
    least = bounds[:, 0].min(0, initial=np.inf).astype(np.float64)
    spans = bounds[:, 1].max(0, initial=-np.inf) - least + 1
    if not (spans > 0).all():
        return np.zeros(0, np.int64), np.zeros(1, np.int64)
    shift = count.bit_length()
    if math.prod(spans.tolist()) * (chunks[-1, 0] + 1) < 2 ** min(52, 62 - shift):
        keys = memory.empty((count,), np.int64)
        places = Scratch(_CHUNK, least.dtype)
        launch(_keys, len(chunks), 4 * numbers.size, chunks, numbers, least, spans, shift, keys, places)
        if (keys[1:] < keys[:-1]).any():
            keys.sort()
        keys = keys[: keys.searchsorted(_DROPPED)]
    else:  # too wide a grid for one word
        columns = np.vstack([numbers, np.repeat(chunks[:, 0], chunks[:, 2] - chunks[:, 1])])
        order = np.lexsort(columns)
        order = order[~np.isnan(numbers).any(0)[order]]
        changes = (columns[:, order] != columns[:, np.roll(order, 1)]).any(0)
        keys = np.cumsum(changes) << shift | order
    starts, found = memory.empty((len(keys) + 1,), np.int64), np.zeros(1, np.int64)
    _runs.serial(len(keys), keys, shift, starts, found)
    starts[found[0]] = len(keys)
    return keys, starts[: found[0] + 1]


@kernel
def _list_voxels(
    start: int, stop: int, voxels: Ints, order: Ints, starts: Ints, numbers: Floats, width: int, splits: Ints,
    coords: Ints, indices: Ints,
) -> None:  # fmt: skip
    count = len(numbers) // width
    for row in range(start, stop):
        first, to = item(starts, item(voxels, row)), item(splits, row)
        soon = item(order, item(starts, item(voxels, min(row + AHEAD, stop - 1))))
        for axis in range(width):
            prefetch(numbers, axis * count + soon)
            store(coords, row * width + axis, item(numbers, axis * count + item(order, first)))
        while to < item(splits, row + 1):
            store(indices, to, item(order, first))
            first, to = first + 1, to + 1


def list_voxels(
    cells: Cells, order: np.ndarray, starts: np.ndarray, voxels: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The coordinates of the chosen `voxels`, the first `most` points of each, and their row splits."""
    sizes, splits, width = np.diff(starts), np.zeros(len(voxels) + 1, np.int64), len(cells.numbers)
    np.cumsum(np.minimum(sizes if len(voxels) == len(sizes) else sizes[voxels], most), out=splits[1:])
    coords, indices = memory.empty((len(voxels), width), np.int32), memory.empty((int(splits[-1]),), np.int64)
    work = 16 * len(order)
    launch(
        _list_voxels, len(voxels), work, voxels, order, starts, cells.numbers, width, splits, coords, indices
    )
    return coords, indices, splits


def item_splits(order: np.ndarray, starts: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """Where each item's voxels start. `order` is not sorted, but is below a split until it reaches it."""
    return starts.searchsorted(order.searchsorted(splits))
