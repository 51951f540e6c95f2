"""The ops that make and read sets of voxels. A set is its sorted cells, and the row of each."""

import math
from typing import Any

import numpy as np

from nervure._op import INT32, INT64, UNKNOWN, Spec, op
from nervure.errors import ArgumentError
from nervure.points import _sparse_lattice as lattice
from nervure.points._arguments import check_integers, check_reals, check_shape

_Arrays = tuple[np.ndarray, ...]


def _check_range(caller: str, name: str, cells: np.ndarray, given: np.ndarray, advice: str) -> None:
    limit = lattice.LARGEST_COORDINATE
    if cells.size and not -limit <= float(cells.min()) <= float(cells.max()) <= limit:
        row = int(np.argmin((np.abs(cells.astype(np.float64)) <= limit).all(axis=1)))
        raise ArgumentError(
            f"{caller}: {name}[{row}] is {given[row].tolist()}, not within 2**40 voxels of the origin. "
            f"{advice}"
        )


def _set(rows: int) -> tuple[Spec, Spec]:
    return Spec((4, rows), INT64), Spec((rows,), INT32)


def _sorted_cpu(_: Any, given: np.ndarray, row_splits: np.ndarray | None) -> _Arrays:
    splits = lattice.batch_splits("VoxelSet", "row_splits", row_splits, len(given))
    _check_range("VoxelSet", "coordinates", given, given, "Shift the voxels.")
    cells, order, fresh = lattice.sort(lattice.columns(given, splits))
    if fresh is not None:
        at = int(fresh.argmin())
        first, second = sorted(order[at - 1 : at + 1])
        raise ArgumentError(
            f"VoxelSet: coordinates[{first}] and coordinates[{second}] are both {given[first].tolist()}. "
            "List each voxel of an item once; Voxelization merges the points that share one."
        )
    return cells, order


@op(cpu=_sorted_cpu, strided=True, allocates=True, gpu="voxel_set.sorted_voxels")
def sorted_voxels(coordinates: Spec, row_splits: Spec | None) -> tuple[Spec, Spec]:
    """The set of distinct coordinates."""
    check_shape("VoxelSet", "coordinates", coordinates, "N", 3)
    check_integers("VoxelSet", "coordinates", coordinates)
    return _set(coordinates.shape[0])


def voxel_sizes(voxel_size: np.ndarray) -> np.ndarray:
    """The checked sides of a voxel, as a float64 column."""
    sizes = voxel_size.astype(np.float64).reshape(-1, 1)
    if len(sizes) not in (1, 3) or not all(0 < size < math.inf for size in sizes.flat):
        raise ArgumentError(
            f"Voxelization: voxel_size must be one or three positive numbers, got {sizes.ravel().tolist()}."
        )
    return sizes


def _occupied_cpu(
    _: Any, points: np.ndarray, voxel_size: np.ndarray, row_splits: np.ndarray | None
) -> _Arrays:
    caller, sizes = "Voxelization", voxel_sizes(voxel_size)
    splits = lattice.batch_splits(caller, "row_splits", row_splits, len(points))
    with np.errstate(all="ignore"):
        places = np.floor(np.ascontiguousarray(points.T, np.float64) / sizes).T
    _check_range(caller, "points", places, points, "Drop the points that are not finite, or shift the rest.")
    cells, order, fresh = lattice.sort(lattice.columns(places, splits))
    return cells, np.arange(cells.shape[1], dtype=INT32), lattice.ranks(order, fresh)


@op(cpu=_occupied_cpu, strided=True, allocates=True, gpu="voxel_set.occupied_voxels")
def occupied_voxels(points: Spec, voxel_size: Spec, row_splits: Spec | None) -> tuple[Spec, Spec, Spec]:
    """The set of the voxels that hold a point, and each point's row in it."""
    check_shape("Voxelization", "points", points, "P", 3)
    check_reals("Voxelization", "points", points)
    check_reals("Voxelization", "voxel_size", voxel_size)
    return *_set(UNKNOWN), Spec(points.shape[:1], INT64)


def _reached_cpu(
    _: Any, cells: np.ndarray, *, caller: str, window: tuple[int, ...], transposed: bool
) -> _Arrays:
    cells = lattice.reached(caller, cells, lattice.Window.of(window), transposed)
    return cells, np.arange(cells.shape[1], dtype=INT32)


@op(cpu=_reached_cpu, allocates=True, gpu="voxel_set.reached_voxels")
def reached_voxels(
    cells: Spec, *, caller: str, window: tuple[int, ...], transposed: bool
) -> tuple[Spec, Spec]:
    """The set of the outputs whose windows hold one of `cells`; or, `transposed`, the inputs in theirs."""
    return _set(UNKNOWN)


def _coordinates_cpu(out: np.ndarray, cells: np.ndarray, order: np.ndarray) -> None:
    out[order] = cells[1:].T


@op(cpu=_coordinates_cpu, gpu="voxel_set.voxel_coordinates")
def voxel_coordinates(cells: Spec, order: Spec) -> Spec:
    return Spec((order.shape[0], 3), INT64)


def _row_splits_cpu(out: np.ndarray, cells: np.ndarray, *, items: int) -> None:
    out[:] = np.searchsorted(cells[0], np.arange(items + 1))


@op(cpu=_row_splits_cpu, gpu="voxel_set.voxel_row_splits")
def voxel_row_splits(cells: Spec, *, items: int) -> Spec:
    return Spec((items + 1,), INT64)


def _matching_cpu(
    out: np.ndarray, cells: np.ndarray, order: np.ndarray, other_cells: np.ndarray, other_order: np.ndarray,
    *, items: tuple[int, ...], complaint: str,
) -> None:  # fmt: skip
    if not (
        items[0] == items[1] and np.array_equal(order, other_order) and np.array_equal(cells, other_cells)
    ):
        shown = [
            f"VoxelSet(voxels={len(x)}, items={n})" for x, n in zip((order, other_order), items, strict=True)
        ]
        raise ArgumentError(complaint.format(*shown))
    out[:] = np.arange(len(out))


@op(cpu=_matching_cpu, gpu="voxel_set.matching_rows")
def matching_rows(
    cells: Spec, order: Spec, other_cells: Spec, other_order: Spec, *, items: tuple[int, ...], complaint: str
) -> Spec:
    """All the rows of a set, if another has the same voxels in them. `complaint` has a gap for each set."""
    return Spec(order.shape, INT64)
