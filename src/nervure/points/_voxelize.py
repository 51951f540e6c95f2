"""Listing the occupied cells of a bounded grid, and the points in each."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nervure._frameworks.hosted import hosted
from nervure._op import INT32, INT64, UNKNOWN, Array, Spec, float_dtype, op
from nervure.errors import ArgumentError
from nervure.points._arguments import check_reals, check_shape, checked_splits, count, reaches, run_detached
from nervure.points._cpu.cells import group, item_splits, list_voxels, number_cells
from nervure.points._padding import padded, room, size_of, splits_size


class Voxels(NamedTuple):
    voxel_coords: Array
    voxel_point_indices: Array
    voxel_point_row_splits: Array
    voxel_batch_splits: Array


@np.errstate(all="ignore")
def checked_grid(
    cell: np.ndarray, low: np.ndarray, high: np.ndarray, real: np.dtype
) -> tuple[np.ndarray, ...]:
    """For each axis: the cells in a unit of length, the ends of the range, and the cells in it."""
    cell, low, high = (x.astype(real) for x in (cell, low, high))
    if not ((cell > 0) & (cell < np.inf)).all():
        raise ArgumentError(f"voxelize: voxel_size must be finite and above 0, got {cell}.")
    if not (high > low).all():
        raise ArgumentError(
            f"voxelize: points_range_max must be above points_range_min, got {high} and {low}."
        )
    grid = np.ceil((high - low) * (1 / cell))
    if not (grid <= 2**31).all():
        raise ArgumentError(
            f"voxelize: the range and voxel_size give {grid} cells, but int32 coordinates reach 2**31. "
            "Use larger voxels or a smaller range."
        )
    return 1 / cell, low, high, grid


@np.errstate(all="ignore")
def _voxelize_cpu(
    specs: Any, points: np.ndarray, splits: np.ndarray, cell: np.ndarray, low: np.ndarray, high: np.ndarray,
    *, most_points: int, most_voxels: int, size: int,
) -> tuple[np.ndarray, ...]:  # fmt: skip
    splits = checked_splits("voxelize", "row_splits", splits, len(points))
    scale, low, high, grid = checked_grid(cell, low, high, points.dtype)
    cells = number_cells(points, splits, low, scale, box=(low, high, grid))
    order, starts = group(cells)
    firsts = item_splits(order, starts, splits)
    sizes = np.minimum(np.diff(firsts), most_voxels)
    batch_splits = np.append(0, np.cumsum(sizes))
    voxels = np.arange(batch_splits[-1])
    if batch_splits[-1] < firsts[-1]:
        voxels += np.repeat(firsts[:-1] - batch_splits[:-1], sizes)
    length = room("voxelize", "voxels", len(voxels), size)
    coords, indices, ends = list_voxels(cells, order, starts, voxels, most_points)
    indices = indices if size == UNKNOWN else padded("voxelize", indices, len(points), -1)
    coords, ends = padded("voxelize", coords, length, -1), padded("voxelize", ends, length + 1, ends[-1])
    return coords, indices, ends, batch_splits


@op(cpu=_voxelize_cpu, gpu="voxels.voxel_lists", allocates=True)
def voxel_lists(
    points: Spec, splits: Spec, cell: Spec, low: Spec, high: Spec, *, most_points: int, most_voxels: int,
    size: int,
) -> tuple[Spec, Spec, Spec, Spec]:  # fmt: skip
    check_shape("voxelize", "points", points, "points", "dimensions")
    float_dtype("voxelize", points=points)
    width = points.shape[1]
    if width < 1 or reaches(9, width):
        raise ArgumentError(f"voxelize: points must have from 1 to 8 columns, got shape {points.shape}.")
    for name, array in (("voxel_size", cell), ("points_range_min", low), ("points_range_max", high)):
        check_shape("voxelize", name, array, width)
        check_reals("voxelize", name, array)
    indices = Spec((UNKNOWN if type(size) is int and size == UNKNOWN else points.shape[0],), INT64)
    return Spec((size, width), INT32), indices, Spec((splits_size(size),), INT64), Spec(splits.shape, INT64)


@hosted
def voxelize(
    points: Array, row_splits: Array, voxel_size: Array, points_range_min: Array, points_range_max: Array,
    max_points_per_voxel: int = 2**63 - 1, max_voxels: int = 2**63 - 1, *, size: int | None = None,
) -> Voxels:  # fmt: skip
    """Group `points` [N, D] by their cell, `trunc((point - points_range_min) * (1 / voxel_size))`.

    A point outside the range, or past the last cell, is dropped. Voxels come by item, then by cell with the
    first axis fastest, and their points by index. Each item keeps its first `max_voxels`, and each voxel its
    first `max_points_per_voxel`. `size` pads with empty voxels at -1, and the list of points with -1 to N.
    """
    arrays = {
        "points": points, "row_splits": row_splits, "voxel_size": voxel_size,
        "points_range_min": points_range_min, "points_range_max": points_range_max,
    }  # fmt: skip
    limits = {
        "most_points": count("voxelize", "max_points_per_voxel", max_points_per_voxel, least=0),
        "most_voxels": count("voxelize", "max_voxels", max_voxels, least=0),
        "size": size_of("voxelize", size),
    }
    return Voxels(*run_detached("voxelize", voxel_lists, arrays, limits))
