"""The ops that pool features by `Groups`. A voxel that is padding gets zeros, and passes no gradient."""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure._frameworks import apply
from nervure._op import INT64, Array, Spec, float_dtype, op
from nervure.points._cpu import pooling
from nervure.points._voxel_groups import Groups, check_features


def _occupied(groups: Groups) -> tuple[int, Groups]:
    """The number of voxels before the padding, and their `Groups`, in int64 even if JAX narrowed them."""
    order, starts = (np.asarray(x, INT64) for x in groups)
    used = int(starts.searchsorted(starts[-1]))
    return used, Groups(order[: starts[-1]], starts[: used + 1])


def _pooled(x: Spec, groups: Groups, dtype: Any = None) -> Spec:
    check_features("voxel_pooling", x)
    return Spec((groups.starts.shape[0] - 1, x.shape[1]), dtype or x.dtype)


def _means_cpu(out: np.ndarray, x: np.ndarray, groups: Groups) -> None:
    used, groups = _occupied(groups)
    out[used:] = 0
    pooling.means(out[:used], x, *groups)


@op(cpu=_means_cpu, gpu="pooling.voxel_means")
def voxel_means(x: Spec, groups: Groups) -> Spec:
    return _pooled(x, groups)


def _share_cpu(out: np.ndarray, x: np.ndarray, groups: Groups, *, rows: int) -> None:
    used, groups = _occupied(groups)
    sizes = np.diff(groups.starts)
    out.fill(0)
    out[groups.order] = np.repeat(x[:used] / sizes[:, None].astype(x.dtype), sizes, axis=0)


@op(cpu=_share_cpu, gpu="pooling.voxel_shares")
def voxel_shares(x: Spec, groups: Groups, *, rows: int) -> Spec:
    return Spec((rows, x.shape[1]), float_dtype("voxel_pooling_grad", pooled_features_gradient=x))


@voxel_means.vjp("x")
def _(grad: Array, groups: Groups, x_shape: tuple[int, ...]) -> Array:
    return apply(voxel_shares, grad, groups, rows=x_shape[0])


@voxel_shares.vjp("x")
def _(grad: Array, groups: Groups) -> Array:
    return apply(voxel_means, grad, groups)


def _maxima_cpu(out: tuple[np.ndarray, np.ndarray], x: np.ndarray, groups: Groups) -> None:
    used, groups = _occupied(groups)
    out[0][used:], out[1][used:] = 0, -1
    pooling.maxima(out, x, *groups)


@op(cpu=_maxima_cpu, gpu="pooling.voxel_maxima")
def voxel_maxima(x: Spec, groups: Groups) -> tuple[Spec, Spec]:
    return _pooled(x, groups), _pooled(x, groups, INT64)


def _named(winners: np.ndarray) -> np.ndarray:
    """The rows before the padding."""
    return winners[winners[:, 0] >= 0] if winners.size and winners[-1, 0] < 0 else winners


def _take_cpu(out: np.ndarray, x: np.ndarray, winners: np.ndarray) -> None:
    winners = _named(winners)
    taken = x.take(winners[:, 0], axis=0) if winners.shape[1] == 1 else np.take_along_axis(x, winners, 0)
    out[: len(winners)], out[len(winners) :] = taken, 0


@op(cpu=_take_cpu, gpu="pooling.take_winners")
def take_winners(x: Spec, winners: Spec) -> Spec:
    """`winners` names a row of `x` for each voxel, or for each voxel and column. Its padding is -1."""
    check_features("voxel_pooling", x)
    return Spec((winners.shape[0], x.shape[1]), x.dtype)


def _put_cpu(out: np.ndarray, x: np.ndarray, winners: np.ndarray, *, rows: int) -> None:
    winners = _named(winners)
    out.fill(0)
    np.put_along_axis(out, winners, x[: len(winners)], 0)


@op(cpu=_put_cpu, gpu="pooling.put_winners")
def put_winners(x: Spec, winners: Spec, *, rows: int) -> Spec:
    return Spec((rows, x.shape[1]), float_dtype("voxel_pooling_grad", pooled_features_gradient=x))


@voxel_maxima.vjp("x")
def _(grad: Array, out_1: Array, x_shape: tuple[int, ...]) -> Array:
    return apply(put_winners, grad[0], out_1, rows=x_shape[0])


@take_winners.vjp("x")
def _(grad: Array, winners: Array, x_shape: tuple[int, ...]) -> Array:
    return apply(put_winners, grad, winners, rows=x_shape[0])


@put_winners.vjp("x")
def _(grad: Array, winners: Array) -> Array:
    return apply(take_winners, grad, winners)
