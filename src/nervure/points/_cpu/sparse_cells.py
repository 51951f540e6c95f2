"""From real positions to the cells of a lattice, or of a filter."""

import numpy as np

from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import greater_of, item, lesser_of, maximum, scalar, store

_CHUNK = 4096
_FARTHEST = float(1 << 60)  # converts to an integer


@kernel
def _snap(
    start: int, stop: int, positions: Floats, size: float, phase: Floats, cells: Ints, worst: Floats
) -> None:
    count = len(positions) // 3
    for chunk in range(start, stop):
        error = largest = 0.0
        for i in range(chunk * _CHUNK, min((chunk + 1) * _CHUNK, count)):
            for axis in range(3):
                place = item(positions, 3 * i + axis) / size - item(phase, axis)
                cell = np.floor(lesser_of(greater_of(place, -_FARTHEST), _FARTHEST) + 0.5)
                store(cells, axis * count + i, cell)
                error, largest = maximum(error, abs(place - cell)), greater_of(abs(place), largest)
        store(worst, 2 * chunk, error)
        store(worst, 2 * chunk + 1, largest)


def snap(cells: np.ndarray, positions: np.ndarray, size: float) -> tuple[np.ndarray, float, float]:
    """Fill `cells` [3, N] with the nearest nodes of the lattice of pitch `size` through the first position.

    Gives, in voxels, that lattice's phase, the largest miss (NaN if one is) and the largest coordinate.
    """
    with np.errstate(all="ignore"):
        phase = positions[0].astype(np.float64) / size % 1 if len(positions) else np.zeros(3)
    worst = np.empty((-(-len(positions) // _CHUNK), 2))
    launch(_snap, len(worst), 8 * positions.size, positions, size, phase, cells, worst)
    error, largest = worst.max(axis=0, initial=0).tolist()
    return phase, error, largest + 1


@kernel
def _nearest_cells(
    start: int, stop: int, points: Floats, centres: Floats, index: Ints, splits: Ints, offset: Floats,
    extent: float, side: int, members: Ints,
) -> None:  # fmt: skip
    # Every step rounds to the positions' dtype, in Open3D's order: a point on a border goes the same way.
    inverse, half = scalar(points, 1) / scalar(points, extent), scalar(points, 0.5)
    for i in range(start, stop):
        for edge in range(item(splits, i), item(splits, i + 1)):
            member = 0
            for axis in range(2, -1, -1):
                gap = item(points, 3 * item(index, edge) + axis) - item(centres, 3 * i + axis)
                place = gap * inverse * scalar(points, side) + item(offset, axis) + scalar(points, side // 2)
                place = lesser_of(greater_of(place if side & 1 else place - half, 0), side - 1)
                cell = np.int64(place)
                member = member * side + cell + (place - scalar(points, cell) >= half)
            store(members, edge, member)


def nearest_cells(
    points: np.ndarray, centres: np.ndarray, index: np.ndarray, splits: np.ndarray, offset: np.ndarray,
    extent: float, side: int,
) -> np.ndarray:  # fmt: skip
    """For each entry of a checked neighbour list, the nearest cell of a filter [z, y, x]."""
    members = np.empty(len(index), np.int16)
    launch(
        _nearest_cells, len(centres), 24 * len(index), points, centres, index, splits, offset, extent, side,
        members,
    )  # fmt: skip
    return members
