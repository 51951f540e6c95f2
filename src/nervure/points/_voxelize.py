"""Listing the occupied cells of a bounded grid, and the points in each."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nervure._op import INT32, INT64, UNKNOWN, Array, Spec, float_dtype, op
from nervure.errors import ArgumentError
from nervure.points._arguments import check_reals, check_shape, checked_splits, count, run_detached
from nervure.points._cpu.cells import group, item_splits, list_voxels, number_cells


class Voxels(NamedTuple):
    voxel_coords: Array
    voxel_point_indices: Array
    voxel_point_row_splits: Array
    voxel_batch_splits: Array


@np.errstate(all="ignore")
def _voxelize_cpu(
    specs: Any, points: np.ndarray, splits: np.ndarray, size: np.ndarray, low: np.ndarray, high: np.ndarray,
    *, most_points: int, most_voxels: int,
) -> tuple[np.ndarray, ...]:  # fmt: skip
    splits = checked_splits("voxelize", "row_splits", splits, len(points))
    size, low, high = (x.astype(points.dtype) for x in (size, low, high))
    if not ((size > 0) & (size < np.inf)).all():
        raise ArgumentError(f"voxelize: voxel_size must be finite and above 0, got {size}.")
    if not (high > low).all():
        raise ArgumentError(
            f"voxelize: points_range_max must be above points_range_min, got {high} and {low}."
        )
    grid = np.ceil((high - low) * (1 / size))
    if not (grid <= 2**31).all():
        raise ArgumentError(
            f"voxelize: the range and voxel_size give {grid} cells, but int32 coordinates reach 2**31. "
            "Use larger voxels or a smaller range."
        )
    cells = number_cells(points, splits, low, 1 / size, box=(low, high, grid))
    order, starts = group(cells)
    firsts = item_splits(order, starts, splits)
    sizes = np.minimum(np.diff(firsts), most_voxels)
    batch_splits = np.append(0, np.cumsum(sizes))
    voxels = np.arange(batch_splits[-1])
    if batch_splits[-1] < firsts[-1]:
        voxels += np.repeat(firsts[:-1] - batch_splits[:-1], sizes)
    return *list_voxels(cells, order, starts, voxels, most_points), batch_splits


@op(cpu=_voxelize_cpu, allocates=True)
def voxel_lists(
    points: Spec, splits: Spec, size: Spec, low: Spec, high: Spec, *, most_points: int, most_voxels: int
) -> tuple[Spec, Spec, Spec, Spec]:
    check_shape("voxelize", "points", points, "points", "dimensions")
    float_dtype("voxelize", points=points)
    width = points.shape[1]
    if not 1 <= width <= 8:
        raise ArgumentError(f"voxelize: points must have from 1 to 8 columns, got shape {points.shape}.")
    for name, array in (("voxel_size", size), ("points_range_min", low), ("points_range_max", high)):
        check_shape("voxelize", name, array, width)
        check_reals("voxelize", name, array)
    rows = Spec((UNKNOWN,), INT64)
    return Spec((UNKNOWN, width), INT32), rows, rows, Spec(splits.shape, INT64)


def voxelize(
    points: Array, row_splits: Array, voxel_size: Array, points_range_min: Array, points_range_max: Array,
    max_points_per_voxel: int = 2**63 - 1, max_voxels: int = 2**63 - 1,
) -> Voxels:  # fmt: skip
    """Group `points` [N, D] by their cell, `trunc((point - points_range_min) * (1 / voxel_size))`.

    A point outside the range, or past the last cell, is dropped. Voxels come by item, then by cell with the
    first axis fastest, and their points by index. Each item keeps its first `max_voxels`, and each voxel its
    first `max_points_per_voxel`.
    """
    arrays = {
        "points": points, "row_splits": row_splits, "voxel_size": voxel_size,
        "points_range_min": points_range_min, "points_range_max": points_range_max,
    }  # fmt: skip
    limits = {
        "most_points": count("voxelize", "max_points_per_voxel", max_points_per_voxel, least=0),
        "most_voxels": count("voxelize", "max_voxels", max_voxels, least=0),
    }
    return Voxels(*run_detached("voxelize", voxel_lists, arrays, limits))
