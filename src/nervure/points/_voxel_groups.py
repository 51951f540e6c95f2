"""The ops that sort points into the cells of an unbounded grid. They alone make `Groups`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nervure._op import FLOAT32, FLOAT64, INT32, INT64, Array, Spec, float_dtype, op
from nervure._runtime import memory
from nervure.errors import ArgumentError, DTypeError
from nervure.points._arguments import check_integers, check_reals, check_shape
from nervure.points._cpu import pooling
from nervure.points._cpu.cells import Cells, group, item_splits, number_cells
from nervure.points._padding import padded, room, splits_size
from nervure.points._search import SearchIndex

Sizes = tuple[int, ...]


class Groups(NamedTuple):
    """Voxel `v` has the points `order[starts[v] : starts[v + 1]]`. Only padding, which is last, has none."""

    order: Array
    starts: Array


def check_features(caller: str, features: Spec) -> None:
    if features.dtype not in (FLOAT32, FLOAT64, INT32, INT64):
        raise DTypeError(
            f"{caller}: features must be float32, float64, int32 or int64, got {features.dtype}."
        )


def _from_own_corner(points: np.ndarray, splits: np.ndarray, through_zero: Cells, side: Any) -> Cells:
    """The same grid up to rounding, measured from each item's lowest cell as Open3D's subsampling does."""
    corners = np.full((len(splits) - 1, points.shape[1]), np.inf, points.dtype)
    np.minimum.at(corners, through_zero.chunks[:, 0], through_zero.bounds[:, 0])
    return number_cells(points, splits, corners * side, side, divide=True)


def unnumbered(caller: str, real: np.dtype, size: str) -> str:
    return f"{caller}: {real} cannot number cells of {size}. Use another size."


def checked_side(caller: str, name: str, given: np.ndarray, real: np.dtype) -> Any:
    """The side of a cell, in the dtype of the points. Call it with NumPy's warnings off."""
    if not 0 < float(given) < np.inf:
        raise ArgumentError(f"{caller}: {name} must be finite and above 0, got {float(given)}.")
    side = real.type(given)
    if not 0 < 1 / side < np.inf:
        raise ArgumentError(unnumbered(caller, real, f"size {side}"))
    return side


def _cells(
    caller: str, name: str, points: np.ndarray, splits: np.ndarray, given: np.ndarray
) -> tuple[Cells, Any]:
    """The cells of the grid through zero, and their side."""
    side = checked_side(caller, name, given, points.dtype)
    cells = number_cells(points, splits, np.zeros(points.shape[1], points.dtype), 1 / side)
    occupied = cells.bounds[:, 0] <= cells.bounds[:, 1]
    if (np.isinf(cells.bounds).any(1) & occupied).any():
        raise ArgumentError(unnumbered(caller, points.dtype, f"size {side}"))
    return cells, side


def _reduced(reduce: Any, x: np.ndarray, groups: Groups) -> np.ndarray:
    out = memory.empty((len(groups.starts) - 1, *x.shape[1:]), x.dtype)
    reduce(out, x, *groups)
    return out


@np.errstate(all="ignore")
def _pool(
    caller: str, points: np.ndarray, side: np.ndarray, position_fn: str, central: bool
) -> tuple[Groups, np.ndarray, np.ndarray]:
    """The voxels, their positions and, if `central`, the point nearest to the centre of each."""
    cells, side = _cells(caller, "voxel_size", points, np.array([0, len(points)]), side)
    order, starts = groups = Groups(*group(cells))
    nearest = memory.empty((len(starts) - 1 if central else 0, 1), INT64)
    if central or position_fn == "center":
        positions = np.ascontiguousarray(cells.numbers.take(order[starts[:-1]], axis=1).T) * side + side / 2
    if central:
        pooling.central(nearest, points, positions, *groups)
    if position_fn == "average":
        positions = _reduced(pooling.means, points, groups)
    elif position_fn == "nearest_neighbor":
        positions = points.take(nearest[:, 0], axis=0)
    return groups, positions, nearest


def _padded_groups(
    caller: str, groups: Groups, nearest: np.ndarray, points: int, length: int, central: bool
) -> tuple[np.ndarray, ...]:
    order, starts = (
        padded(caller, groups.order, points, -1),
        padded(caller, groups.starts, length + 1, len(groups.order)),
    )
    return order, starts, padded(caller, nearest, length if central else 0, -1)


def _group_specs(
    caller: str, points: Spec, side: Spec, features: Sizes, central: bool, size: int
) -> tuple[Spec, Spec, Spec]:
    check_shape(caller, "positions", points, "points", 3)
    check_shape(caller, "features", Spec(features, FLOAT32), points.shape[0], "channels")
    float_dtype(caller, positions=points)
    check_reals(caller, "voxel_size", side)
    nearest = Spec((size if central else 0, 1), INT64)
    return Spec((points.shape[0],), INT64), Spec((splits_size(size),), INT64), nearest


def _groups_cpu(
    specs: Any, points: np.ndarray, side: np.ndarray, *, features: Sizes, position_fn: str, central: bool,
    size: int,
) -> tuple[np.ndarray, ...]:  # fmt: skip
    caller = "voxel_pooling"
    groups, positions, nearest = _pool(caller, points, side, position_fn, central)
    length = room(caller, "voxels", len(positions), size)
    positions = padded(caller, positions, length, np.nan)
    return *_padded_groups(caller, groups, nearest, len(points), length, central), positions


@op(cpu=_groups_cpu, gpu="voxels.voxel_groups", allocates=True)
def voxel_groups(
    points: Spec, side: Spec, *, features: Sizes, position_fn: str, central: bool, size: int
) -> tuple[Spec, Spec, Spec, Spec]:
    """`Groups` for features of the shape `features`, each one's `central` point, and their positions."""
    return *_group_specs("voxel_pooling", points, side, features, central, size), Spec(
        (size, 3), points.dtype
    )


def _matched_cpu(
    specs: Any, points: np.ndarray, side: np.ndarray, pooled: np.ndarray, *, features: Sizes, upstream: Sizes,
    position_fn: str, central: bool,
) -> tuple[np.ndarray, ...]:  # fmt: skip
    caller = "voxel_pooling_grad"
    groups, positions, nearest = _pool(caller, points, side, position_fn, central)
    if (finite := int(np.isfinite(pooled).all(1).sum())) != len(positions):
        raise ArgumentError(
            f"{caller}: pooled_positions has {finite} finite rows, but there are {len(positions)} voxels. "
            "Give what voxel_pooling returned."
        )
    rows = SearchIndex(pooled).knn(positions, 1, index_dtype=np.int64, size=len(pooled)).neighbors_index
    return *_padded_groups(caller, groups, nearest, len(points), len(pooled), central), rows[:, None]


@op(cpu=_matched_cpu, gpu="voxels.matched_groups", allocates=True)
def matched_groups(
    points: Spec,
    side: Spec,
    pooled: Spec,
    *,
    features: Sizes,
    upstream: Sizes,
    position_fn: str,
    central: bool,
) -> tuple[Spec, Spec, Spec, Spec]:
    """As `voxel_groups`, but in place of the positions, the row of `pooled` at which each one lies."""
    caller = "voxel_pooling_grad"
    check_shape(caller, "pooled_positions", pooled, "voxels", 3)
    specs = _group_specs(caller, points, side, features, central, pooled.shape[0])
    check_shape(caller, "pooled_features_gradient", Spec(upstream, FLOAT32), pooled.shape[0], features[1])
    float_dtype(caller, positions=points, pooled_positions=pooled)
    return *specs, Spec((pooled.shape[0], 1), INT64)


def splits_of_lengths(caller: str, lengths: np.ndarray | None, total: int) -> np.ndarray:
    lengths = np.array([total]) if lengths is None else lengths
    if lengths.min(initial=0) < 0 or lengths.max(initial=0) > total or lengths.sum() != total:
        raise ArgumentError(
            f"{caller}: batches must be lengths that add up to {total} points, got {lengths}."
        )
    return np.append(0, np.cumsum(lengths, dtype=np.int64))


@np.errstate(all="ignore")
def _subsample_cpu(
    specs: Any, points: np.ndarray, lengths: Any, features: Any, classes: Any, side: np.ndarray,
    *, caller: str, most: int, size: int,
) -> tuple[np.ndarray, ...]:  # fmt: skip
    splits = splits_of_lengths(caller, lengths, len(points))
    groups = Groups(
        *group(_from_own_corner(points, splits, *_cells(caller, "sampleDl", points, splits, side)))
    )
    firsts = item_splits(*groups, splits)
    sizes = np.diff(firsts)
    picks: Any = slice(None)
    if most and sizes.max(initial=0) > most:
        # Evenly spaced in the order of the cells: the first ones would be a slab of the cloud.
        runs = zip(firsts, sizes, strict=False)
        picks = np.concatenate(
            [first + np.arange(min(n, most)) * n // min(n, most) for first, n in runs if n]
        )
        sizes = np.minimum(sizes, most)
    length = room(caller, "cells", int(sizes.sum()), size)

    def result(reduce: Any, x: np.ndarray | None, fill: float) -> np.ndarray:
        return (
            np.empty(0, INT32)
            if x is None
            else padded(caller, _reduced(reduce, x, groups)[picks], length, fill)
        )

    return (
        result(pooling.means, points, np.nan),
        sizes.astype(INT32),
        result(pooling.means, features, 0),
        result(pooling.commonest, classes, -1),
    )


@op(cpu=_subsample_cpu, gpu="voxels.subsampled", allocates=True)
def subsampled(
    points: Spec, lengths: Spec | None, features: Spec | None, classes: Spec | None, side: Spec,
    *, caller: str, most: int, size: int,
) -> tuple[Spec, Spec, Spec, Spec]:  # fmt: skip
    """The new points, lengths, features and classes. `most`, unless it is 0, limits an item's cells."""
    check_shape(caller, "points", points, "points", 3)
    check_reals(caller, "sampleDl", side)
    if lengths is not None:
        check_shape(caller, "batches", lengths, "items")
        check_integers(caller, "batches", lengths)
    if features is not None:
        check_shape(caller, "features", features, points.shape[0], "channels")
        check_features(caller, features)
    if classes is not None:
        check_shape(caller, "classes", classes, points.shape[0])
        check_integers(caller, "classes", classes)
    return (
        Spec((size, 3), float_dtype(caller, points=points)),
        Spec((1,) if lengths is None else lengths.shape, INT32),
        Spec((0,), INT32) if features is None else Spec((size, features.shape[1]), features.dtype),
        Spec((0,), INT32) if classes is None else Spec((size,), classes.dtype),
    )
