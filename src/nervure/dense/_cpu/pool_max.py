"""Max pooling of any geometry, one window at a time. A thread owns whole planes, so it may scatter."""

import numpy as np

from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.simd import item, scalar, store


@kernel
def window_maxima(
    start: int, stop: int, out: Floats, indices: Ints, x: Floats, bounds: Ints, starts: Ints, first: Ints,
    count: Ints, step: int, size: int, *, propagate_nan: bool,
) -> None:  # fmt: skip
    """The first maximum of each window, or its last NaN; 0 and index -1 for a window that is all padding."""
    rows, width = len(bounds) - 1, len(first)
    for plane in range(start, stop):
        base = plane * size
        for row in range(rows):
            for column in range(width):
                best, winner = scalar(x, 0), -1
                left, taps = item(first, column), item(count, column)
                for member in range(item(bounds, row), item(bounds, row + 1)):
                    at = item(starts, member) + left
                    for _ in range(taps):
                        value = item(x, base + at)
                        wins = (winner < 0) | (value > best) | np.isnan(value if propagate_nan else best)
                        best, winner = value if wins else best, at if wins else winner
                        at += step
                store(out, (plane * rows + row) * width + column, best)
                store(indices, (plane * rows + row) * width + column, winner)


@kernel
def route_winners(
    start: int,
    stop: int,
    pooled: Floats,
    field: Floats,
    indices: Ints,
    size: int,
    outputs: int,
    *,
    spread: bool,
) -> None:
    """Add each of `pooled` to its index in `field`, or else read it there. Other indices stand for zero."""
    for plane in range(start, stop):
        base = plane * size
        for at in range(base, base + size if spread else base):
            store(field, at, scalar(field, 0))
        for o in range(plane * outputs, (plane + 1) * outputs):
            at = item(indices, o)
            if not spread:
                store(pooled, o, item(field, base + at) if 0 <= at < size else scalar(field, 0))
            elif 0 <= at < size:
                store(field, base + at, item(field, base + at) + item(pooled, o))


@kernel
def route_ties(
    start: int, stop: int, pooled: Floats, field: Floats, x: Floats, maxima: Floats, bounds: Ints,
    starts: Ints, first: Ints, count: Ints, step: int, size: int, share: int, *, spread: bool,
) -> None:  # fmt: skip
    """As `route_winners`, for every element of `x` that equals its window's maximum. NaN equals NaN."""
    rows, width = len(bounds) - 1, len(first)
    for plane in range(start, stop):
        base = plane * size
        for at in range(base, base + size if spread else base):
            store(field, at, scalar(field, 0))
        for row in range(rows):
            for column in range(width):
                o = (plane * rows + row) * width + column
                best, ties, total = item(maxima, o), 0, 0.0
                for sweep in range(2 if spread else 1):  # count, then hand out
                    for member in range(item(bounds, row), item(bounds, row + 1)):
                        for tap in range(item(count, column)):
                            at = base + item(starts, member) + item(first, column) + tap * step
                            value = item(x, at)
                            if not (value == best or (np.isnan(value) and np.isnan(best))):
                                continue
                            if sweep:
                                store(field, at, item(field, at) + item(pooled, o) / (ties if share else 1))
                            else:
                                ties, total = ties + 1, total + item(field, at)
                if not spread:
                    store(pooled, o, total / (max(ties, 1) if share else 1))
