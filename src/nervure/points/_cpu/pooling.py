"""Reducing the rows of each voxel. Voxel `v` has `order[starts[v] : starts[v + 1]]`, at least one."""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure._runtime.kernel import Floats, Ints, kernel, tile_for
from nervure._runtime.launch import launch
from nervure._runtime.simd import cast, full, item, load, prefetch, scalar, store, where
from nervure.points._cpu.cells import AHEAD


@kernel
def _means(
    start: int, stop: int, order: Ints, starts: Ints, x: Floats, width: int, tile: Any, out: Floats
) -> None:
    for voxel in range(start, stop):
        low, high = item(starts, voxel), item(starts, voxel + 1)
        prefetch(x, item(order, item(starts, min(voxel + AHEAD, stop - 1))) * width)
        for step in range(0, width, len(tile)):
            column = min(step, width - len(tile))
            # Offsets from the first row are small even where coordinates are large.
            first = load(x, item(order, low) * width + column, tile)
            base = where(abs(first) < np.inf, first, 0)
            total, at = cast(first - base, np.float64), low + 1
            while at < high:
                total += cast(load(x, item(order, at) * width + column, tile), np.float64) - cast(
                    base, np.float64
                )
                at += 1
            store(out, voxel * width + column, total * (1 / (high - low)) + cast(base, np.float64), tile)


def means(out: np.ndarray, x: np.ndarray, order: np.ndarray, starts: np.ndarray) -> None:
    width = x.shape[1]
    if x.dtype.kind == "f":
        launch(
            _means,
            len(out),
            len(x) * (width + 16),
            order,
            starts,
            x,
            width,
            tile_for(width, x.itemsize, 1),
            out,
        )
    else:
        sums = np.add.reduceat(x[order], starts[:-1], dtype=np.int64)
        out[...] = np.sign(sums) * (abs(sums) // np.diff(starts)[:, None])


@kernel
def _maxima(
    start: int,
    stop: int,
    order: Ints,
    starts: Ints,
    x: Floats,
    width: int,
    tile: Any,
    out: Floats,
    winners: Ints,
) -> None:
    for voxel in range(start, stop):
        low, high = item(starts, voxel), item(starts, voxel + 1)
        for step in range(0, width, len(tile)):
            column = min(step, width - len(tile))
            best = load(x, item(order, low) * width + column, tile)
            winner, at = cast(full(x, 0, tile), winners) + item(order, low), low + 1
            while at < high:
                value = load(x, item(order, at) * width + column, tile)
                beats = ~(value <= best) & (best == best)  # the first NaN wins
                best, winner, at = where(beats, value, best), where(beats, item(order, at), winner), at + 1
            store(out, voxel * width + column, best, tile)
            store(winners, voxel * width + column, winner, tile)


def maxima(out: tuple[np.ndarray, np.ndarray], x: np.ndarray, order: np.ndarray, starts: np.ndarray) -> None:
    width = x.shape[1]
    launch(
        _maxima,
        len(starts) - 1,
        len(x) * (width + 16),
        order,
        starts,
        x,
        width,
        tile_for(width, x.itemsize, 1),
        *out,
    )


@kernel
def _central(
    start: int, stop: int, order: Ints, starts: Ints, points: Floats, centres: Floats, width: int, out: Ints
) -> None:
    for voxel in range(start, stop):
        best, winner = scalar(points, np.inf), item(order, item(starts, voxel))
        for at in range(item(starts, voxel), item(starts, voxel + 1)):
            distance = scalar(points, 0)
            for axis in range(width):
                gap = item(points, item(order, at) * width + axis) - item(centres, voxel * width + axis)
                distance += gap * gap
            if distance < best:
                best, winner = distance, item(order, at)
        store(out, voxel, winner)


def central(
    out: np.ndarray, points: np.ndarray, centres: np.ndarray, order: np.ndarray, starts: np.ndarray
) -> None:
    """The first of each voxel's points that is nearest to its centre."""
    launch(_central, len(out), 16 * len(order), order, starts, points, centres, points.shape[1], out)


def commonest(out: np.ndarray, classes: np.ndarray, order: np.ndarray, starts: np.ndarray) -> None:
    """The most frequent class of each voxel, and the lowest of several."""
    names, ranks = np.unique(classes[order], return_inverse=True)
    owners = np.repeat(np.arange(len(out)), np.diff(starts))
    pairs, votes = np.unique(owners * len(names) + ranks, return_counts=True)
    scores = votes * len(names) - pairs % max(len(names), 1)
    best = np.maximum.reduceat(scores, pairs.searchsorted(np.arange(len(out)) * len(names)))
    out[...] = names[-best % max(len(names), 1)]
