"""Where entries of a neighbour list fall in a continuous filter, a vector of entries at a time."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nervure._runtime.loops import loop
from nervure._runtime.maths import copysign, polynomial
from nervure._runtime.simd import full, greater_of, item, lesser_of, load, sqrt, store, where
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value

MAPPINGS = ("identity", "ball_to_cube_radial", "ball_to_cube_volume_preserving")
INTERPOLATIONS = ("linear", "linear_border", "nearest_neighbor")
RADIAL, VOLUME = 1, 2

# A point is a row of its position, a factor, and extents. An entry takes the product of its ends' factors,
# and likewise of their extents, so the end that owns none has ones.
FACTOR, EXTENTS, FIELDS = 3, 4, 7

Vectors = tuple[Value, Value, Value]


def grid_of(cells: tuple[int, ...], offset: np.ndarray, align_corners: bool, border: bool) -> np.ndarray:
    """For x, y and z: the factor and the shift from the unit cube to cells, and the range to clamp to."""
    last = np.array(cells[::-1]) - 1.0
    to_cells = [last, last / 2] if align_corners else [last + 1, last / 2 + offset]
    return np.stack([*to_cells, 0 * last - border, last + border], axis=1)


@traced
def gather(
    places: Memory, here: Memory, row: Value, there: Memory, sources: Memory, weights: Memory,
    weighted: Value, first: Value, used: Value, sign: Value,
) -> Vectors:  # fmt: skip
    """The offsets of `used` entries over their extents. Their factors go to vector `FACTOR` of `places`."""
    step = places.lanes
    with loop(
        places, 0, step
    ) as lane:  # spare lanes repeat the last entry, so that they hold no slow denormal
        entry = first + lesser_of(lane, used - 1)
        for field in range(FIELDS):
            value = item(there, item(sources, entry) * FIELDS + field)
            value = value * item(weights, where(weighted, entry, 0)) if field == FACTOR else value
            store(places, field * step + lane, value)
    theirs = [load(places, field * step) for field in range(FIELDS)]
    own = [item(here, row * FIELDS + field) for field in range(FIELDS)]
    x, y, z = (
        (theirs[a] - own[a]) / (theirs[EXTENTS + a] * (own[EXTENTS + a] * sign.cast(own[a].dtype)))
        for a in range(3)
    )
    store(places, FACTOR * step, theirs[FACTOR] * own[FACTOR] + 0 * (x + y + z))  # NaN, if there is no place
    return x, y, z


@traced
def radial(x: Value, y: Value, z: Value) -> Vectors:
    longest = greater_of(greater_of(abs(x), abs(y)), abs(z))
    stretch = where(longest < 5e-9, 0, sqrt(x * x + y * y + z * z) / longest)
    return x * stretch, y * stretch, z * stretch


def _atan(t: Value) -> Value:
    """For `t` from -1 to 1. Halving the angle twice leaves a series whose terms shrink 25-fold."""
    for _ in range(2):
        t = t / (1 + sqrt(1 + t * t))
    return 4 * t * polynomial(t * t, [(-1) ** k / (2 * k + 1) for k in range(t.bits // 6 + 1)])


@traced
def volume_preserving(x: Value, y: Value, z: Value) -> Vectors:
    """The ball to a cylinder, then its disc to a square."""
    length, across = sqrt(x * x + y * y + z * z), sqrt(x * x + y * y)
    polar, wide = 1.25 * z * z > across * across, abs(y) <= abs(x)
    radius = where(polar, across * sqrt(3 * length / (length + abs(z))), length)
    major, minor = where(wide, x, y), where(wide, y, x)
    side = where(radius < 5e-7, 0, copysign(radius, major))
    along = where(radius < 5e-7, 0, side * (4 / math.pi) * _atan(minor / major))
    height = where(length < 5e-7, 0, where(polar, copysign(length, z), 1.5 * z))
    return where(wide, side, along), where(wide, along, side), height


@traced
def to_cells(blends: bool, places: Memory, cube: Any, grid: Memory) -> None:
    """Put the coordinates in cells in the first three vectors of `places`: whole ones, unless `blends`."""
    for axis, c in enumerate(cube):
        factor, shift, low, high = (full(places, item(grid, 4 * axis + k)) for k in range(4))
        u = lesser_of(greater_of(c * factor + shift, low), high)
        store(places, axis * places.lanes, u if blends else (u + 0.5).intrinsic("floor"))
