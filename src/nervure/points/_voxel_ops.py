"""The declared ops of voxel pooling and subsampling. Their `Groups` come from `voxel_groups` alone."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nervure._frameworks import apply
from nervure._op import INT64, UNKNOWN, Array, Spec, float_dtype, op
from nervure.errors import ArgumentError
from nervure.points._arguments import check_shape, checked_splits
from nervure.points._cpu import pooling
from nervure.points._cpu.cells import Cells, group, item_splits, number_cells


class Groups(NamedTuple):
    """Voxel `v` has the points `order[starts[v] : starts[v + 1]]`."""

    order: Array
    starts: Array


def _from_own_corner(points: np.ndarray, splits: np.ndarray, through_zero: Cells, size: Any) -> Cells:
    """The same grid up to rounding, measured from each item's lowest cell as Open3D's subsampling does."""
    corners = np.full((len(splits) - 1, points.shape[1]), np.inf, points.dtype)
    np.minimum.at(corners, through_zero.chunks[:, 0], through_zero.bounds[:, 0])
    return number_cells(points, splits, corners * size, size, divide=True)


@np.errstate(all="ignore")
def _groups_cpu(
    specs: Any,
    points: np.ndarray,
    splits: np.ndarray,
    *,
    caller: str,
    size: float,
    own_corner: bool,
    centres: bool,
) -> tuple[np.ndarray, ...]:
    splits, size = checked_splits(caller, "the batch's splits", splits, len(points)), points.dtype.type(size)
    cells = number_cells(points, splits, np.zeros(points.shape[1], points.dtype), 1 / size)
    occupied = cells.bounds[:, 0] <= cells.bounds[:, 1]
    if not 0 < 1 / size < np.inf or (np.isinf(cells.bounds).any(1) & occupied).any():
        raise ArgumentError(f"{caller}: {points.dtype} cannot number cells of size {size}. Use another size.")
    cells = _from_own_corner(points, splits, cells, size) if own_corner else cells
    order, starts = group(cells)
    middles = np.empty((0, points.shape[1]), points.dtype)
    if centres:
        middles = np.ascontiguousarray(cells.numbers.take(order[starts[:-1]], axis=1).T) * size + size / 2
    return order, starts, item_splits(order, starts, splits), middles


@op(cpu=_groups_cpu, allocates=True)
def voxel_groups(
    points: Spec, splits: Spec, *, caller: str, size: float, own_corner: bool, centres: bool
) -> tuple[Spec, Spec, Spec, Spec]:
    """`Groups`, where each item's voxels start, and the voxels' centres if they are asked for."""
    check_shape(caller, "the points", points, "points", 3)
    real, rows = float_dtype(caller, points=points), Spec((UNKNOWN,), INT64)
    return rows, rows, Spec(splits.shape, INT64), Spec((UNKNOWN if centres else 0, 3), real)


def _pooled(x: Spec, groups: Groups, dtype: Any = None) -> Spec:
    return Spec((groups.starts.shape[0] - 1, *x.shape[1:]), dtype or x.dtype)


@op(cpu=lambda out, x, groups: pooling.means(out, x, *groups))
def voxel_means(x: Spec, groups: Groups) -> Spec:
    return _pooled(x, groups)


def _share_cpu(out: np.ndarray, x: np.ndarray, groups: Groups, *, rows: int) -> None:
    sizes = np.diff(groups.starts)
    out.fill(0)
    out[groups.order] = np.repeat(x / sizes[:, None].astype(x.dtype), sizes, axis=0)


@op(cpu=_share_cpu)
def voxel_shares(x: Spec, groups: Groups, *, rows: int) -> Spec:
    return Spec((rows, x.shape[1]), x.dtype)


@voxel_means.vjp("x")
def _(grad: Array, groups: Groups, x_shape: tuple[int, ...]) -> Array:
    return apply(voxel_shares, grad, groups, rows=x_shape[0])


@voxel_shares.vjp("x")
def _(grad: Array, groups: Groups) -> Array:
    return apply(voxel_means, grad, groups)


@op(cpu=lambda out, x, groups: pooling.maxima(out, x, *groups))
def voxel_maxima(x: Spec, groups: Groups) -> tuple[Spec, Spec]:
    return _pooled(x, groups), _pooled(x, groups, INT64)


@op(cpu=lambda out, points, centres, groups: pooling.central(out, points, centres, *groups))
def central_points(points: Spec, centres: Spec, groups: Groups) -> Spec:
    return Spec((centres.shape[0], 1), INT64)


@op(cpu=lambda out, classes, groups: pooling.commonest(out, classes, *groups))
def commonest_classes(classes: Spec, groups: Groups) -> Spec:
    return _pooled(classes, groups)


def _take_cpu(out: np.ndarray, x: np.ndarray, winners: np.ndarray) -> None:
    out[...] = x.take(winners[:, 0], axis=0) if winners.shape[1] == 1 else np.take_along_axis(x, winners, 0)


@op(cpu=_take_cpu)
def take_winners(x: Spec, winners: Spec) -> Spec:
    """`winners` names a row of `x` for each voxel, or for each voxel and column."""
    return Spec((winners.shape[0], x.shape[1]), x.dtype)


def _put_cpu(out: np.ndarray, x: np.ndarray, winners: np.ndarray, *, rows: int) -> None:
    out.fill(0)
    np.put_along_axis(out, winners, x, 0)


@op(cpu=_put_cpu)
def put_winners(x: Spec, winners: Spec, *, rows: int) -> Spec:
    return Spec((rows, x.shape[1]), x.dtype)


@voxel_maxima.vjp("x")
def _(grad: Array, out_1: Array, x_shape: tuple[int, ...]) -> Array:
    return apply(put_winners, grad[0], out_1, rows=x_shape[0])


@take_winners.vjp("x")
def _(grad: Array, winners: Array, x_shape: tuple[int, ...]) -> Array:
    return apply(put_winners, grad, winners, rows=x_shape[0])


@put_winners.vjp("x")
def _(grad: Array, winners: Array) -> Array:
    return apply(take_winners, grad, winners)
