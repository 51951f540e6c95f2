"""Max pooling of any geometry, one window at a time. A thread owns whole planes, so it may scatter."""

from typing import Any

import numpy as np

from nervure._primitives._cpu.indirect_gemm_tile import panel_to_planes, planes_to_panel
from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.simd import full, item, load, scalar, store, where
from nervure._runtime.staging import copy_run
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value
from nervure.dense._cpu.panels import strip


@traced
def _no_winner(indices: Memory, winners: Memory | None, tile: Any) -> Value:
    return full(indices if winners is None else winners, -1, tile)


@kernel
def window_maxima(
    start: int, stop: int, out: Floats, indices: Ints, x: Floats, panel: Floats, cells: Floats, winners: Ints,
    bounds: Ints, starts: Ints, first: Ints, count: Ints, step: int, size: int,
    *, parts: int, propagate_nan: bool,
) -> None:  # fmt: skip
    """The first maximum of each window, or its last NaN; 0 and index -1 for a window that is all padding.

    An item is a strip of planes, which is turned into `panel`, and its results out of `cells` and `winners`.
    Without those, it is one plane, and `panel` is `x` itself.
    """
    tile, rows, columns = strip(x, parts), len(bounds) - 1, len(first)
    width, outputs = len(tile), rows * columns
    for plane in range(start * width, stop * width, width):
        planes, base, cell = min(width, len(x) // size - plane), plane * size, plane * outputs
        if cells is not None:
            planes_to_panel(panel, 0, x, base, size, planes, size, parts)
            base = cell = 0
        for row in range(rows):
            top, bottom = item(bounds, row), item(bounds, row + 1)
            for column in range(columns):
                best, winner = full(x, 0, tile), _no_winner(indices, winners, tile)
                left, taps = item(first, column), item(count, column)
                if top < bottom and taps:
                    at = item(starts, top) + left
                    best, winner = load(panel, base + at * width, tile), winner * -at
                for member in range(top, bottom):
                    at = item(starts, member) + left
                    for _ in range(taps):
                        value = load(panel, base + at * width, tile)
                        wins = (value > best) | ((value != value) if propagate_nan else (best != best))
                        best, winner = where(wins, value, best), where(wins, at, winner)
                        at += step
                if cells is None:
                    store(out, cell, best, tile)
                    store(indices, cell, winner, tile)
                else:
                    store(cells, cell, best, tile)
                    store(winners, cell, winner, tile)
                cell += width
        if cells is not None:
            panel_to_planes(cells, 0, out, plane * outputs, outputs, planes, outputs, parts)
            panel_to_planes(winners, 0, indices, plane * outputs, outputs, planes, outputs, parts)


@kernel
def route_winners(
    start: int, stop: int, pooled: Floats, field: Floats, sums: Floats, indices: Ints, size: int,
    outputs: int, *, spread: bool, staged: bool,
) -> None:  # fmt: skip
    """Add each of `pooled` to its index in `field`, or else read it there. Other indices stand for zero.

    `sums` is `field` itself or, if `staged`, holds one plane of it.
    """
    for plane in range(start, stop):
        base = 0 if staged else plane * size
        for at in range(base, base + size if spread else base):
            store(sums, at, scalar(sums, 0))
        for o in range(plane * outputs, (plane + 1) * outputs):
            at = item(indices, o)
            if not spread:
                store(pooled, o, item(field, base + at) if 0 <= at < size else scalar(field, 0))
            elif 0 <= at < size:
                store(sums, base + at, item(sums, base + at) + item(pooled, o))
        if staged:
            copy_run(field, plane * size, sums, 0, size)


@kernel
def route_ties(
    start: int, stop: int, pooled: Floats, field: Floats, sums: Floats, x: Floats, maxima: Floats,
    bounds: Ints, starts: Ints, first: Ints, count: Ints, step: int, size: int, share: int,
    *, spread: bool, staged: bool,
) -> None:  # fmt: skip
    """As `route_winners`, for every element of `x` that equals its window's maximum. NaN equals NaN."""
    rows, width = len(bounds) - 1, len(first)
    for plane in range(start, stop):
        base = 0 if staged else plane * size
        for at in range(base, base + size if spread else base):
            store(sums, at, scalar(sums, 0))
        for row in range(rows):
            for column in range(width):
                o = (plane * rows + row) * width + column
                best, ties, total = item(maxima, o), 0, 0.0
                for sweep in range(2 if spread else 1):  # count, then hand out
                    for member in range(item(bounds, row), item(bounds, row + 1)):
                        for tap in range(item(count, column)):
                            at = base + item(starts, member) + item(first, column) + tap * step
                            value = item(x, plane * size + at if staged else at)
                            if not (value == best or (np.isnan(value) and np.isnan(best))):
                                continue
                            if sweep:
                                store(sums, at, item(sums, at) + item(pooled, o) / (ties if share else 1))
                            else:
                                ties, total = ties + 1, total + item(sums, at)
                if not spread:
                    store(pooled, o, total / (max(ties, 1) if share else 1))
        if staged:
            copy_run(field, plane * size, sums, 0, size)
