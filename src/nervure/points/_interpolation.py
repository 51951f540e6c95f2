"""Features carried onto points: from three neighbours, or from the corners of a grid's cell."""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure._frameworks import apply, bridge_of
from nervure._frameworks.hosted import hosted
from nervure._op import INT32, Array, Spec, float_dtype, op
from nervure._primitives.constants import placing
from nervure.errors import ArgumentError
from nervure.points._arguments import allocate, check_indices, check_shape, count, required
from nervure.points._cpu.interpolation import blend


def _blend_cpu(
    spec: Spec,
    x: np.ndarray,
    index: np.ndarray,
    weights: np.ndarray,
    *,
    caller: str,
    sources: int,
    adjoint: bool,
) -> np.ndarray:
    check_indices(caller, "the indices", index, min(sources, 2**31), "sources")
    out = allocate(caller, "the result", *spec)
    blend(out, x, index, weights, sources, adjoint)
    return out


@op(cpu=_blend_cpu, gpu="interpolation.blend_sources", allocates=True)
def blend_sources(x: Spec, index: Spec, weights: Spec, *, caller: str, sources: int, adjoint: bool) -> Spec:
    """From [B, C, sources] to [B, C, N] through `index` and `weights` [B, N, taps], or back if `adjoint`."""
    real = float_dtype(caller, features=x, weights=weights)
    return Spec((*x.shape[:2], sources if adjoint else index.shape[1]), real)


@blend_sources.vjp("x")
def _(grad: Array, index: Array, weights: Array, caller: str, sources: int, adjoint: bool) -> Array:
    return apply(blend_sources, grad, index, weights, caller=caller, sources=sources, adjoint=not adjoint)


def _blend(caller: str, taps: int, sources: int | None, **arrays: Array) -> Array:
    """`arrays` are features, indices and weights. With `sources` the first is a gradient, to send back."""
    arrays = required(caller, **arrays)
    bridge = bridge_of(caller, **arrays)
    (name, x), *tables = arrays.items()
    check_shape(caller, name, x, "items", "channels", "points")
    points: Any = "points" if sources is None else x.shape[2]
    for name, table in tables:
        # Devoxelization has its taps before its points.
        check_shape(caller, name, table, x.shape[0], *((points, taps) if taps == 3 else (taps, points)))
        points = table.shape[1 if taps == 3 else 2]
    index, weights = [bridge.constant(table) for _, table in tables]
    if taps != 3:
        index, weights = index.swapaxes(1, 2), weights.swapaxes(1, 2)
    attributes = {"sources": x.shape[2] if sources is None else sources, "adjoint": sources is not None}
    return bridge.run(blend_sources, (x, index, weights), {"caller": caller, **attributes})


@hosted
def three_interpolate(points: Array, idx: Array, weights: Array) -> Array:
    """`out[b, c, n]` sums `weights[b, n, k] * points[b, c, idx[b, n, k]]`. Only `points` has a gradient."""
    return _blend("three_interpolate", 3, None, points=points, idx=idx, weights=weights)


@hosted
def three_interpolate_grad(points: Array, idx: Array, weights: Array, N: int) -> Array:
    """The adjoint of `three_interpolate`: from its result's gradient `points` [B, C, n] to [B, C, N]."""
    sources = count("three_interpolate_grad", "N", N, least=0)
    return _blend("three_interpolate_grad", 3, sources, points=points, idx=idx, weights=weights)


def _corners_cpu(out: tuple[np.ndarray, np.ndarray], coords: np.ndarray, *, caller: str, side: int) -> None:
    if not (inside := (coords >= 0) & (coords <= side - 1)).all():
        at = tuple(np.argwhere(~inside)[0].tolist())
        raise ArgumentError(f"{caller}: coords{list(at)} is {coords[at]}, but must be from 0 to {side - 1}.")
    fraction, low = np.modf(coords)
    # Axes: item, coordinate, lower or upper, point.
    cells = np.stack([low, low + (fraction > 0)], axis=2).astype(INT32)
    shares = np.stack([1 - fraction, fraction], axis=2)
    x, y, z = np.s_[:, 0, :, None, None], np.s_[:, 1, None, :, None], np.s_[:, 2, None, None, :]
    out[0][...] = ((cells[x] * side + cells[y]) * side + cells[z]).reshape(out[0].shape)
    out[1][...] = (shares[x] * shares[y] * shares[z]).reshape(out[1].shape)


@op(cpu=_corners_cpu, gpu="interpolation.cell_corners")
def cell_corners(coords: Spec, *, caller: str, side: int) -> tuple[Spec, Spec]:
    shape = coords.shape[0], 8, coords.shape[2]
    return Spec(shape, INT32), Spec(shape, float_dtype(caller, coords=coords))


def _side(caller: str, r: Any) -> int:
    side = count(caller, "the resolution", r)
    if side * side * side >= 2**31:
        raise ArgumentError(f"{caller}: the resolution must be at most 1290, for int32 indices, got {side}.")
    return side


@hosted
def trilinear_devoxelize_forward(
    r: int, is_training: bool, coords: Array, features: Array
) -> tuple[Array, ...]:
    """Sample `features` [B, C, r, r, r], indexed x, y, z, at `coords` [B, 3, N], which run from 0 to `r - 1`.

    The result is the samples [B, C, N], whose gradient reaches `features`, and the corners' flat indices and
    weights [B, 8, N]. Unless `is_training`, each of those two is a single zero.
    """
    caller = "trilinear_devoxelize"
    coords, features = required(caller, coords=coords, features=features).values()
    bridge, side = bridge_of(caller, coords=coords, features=features), _side(caller, r)
    check_shape(caller, "features", features, "items", "channels", side, side, side)
    check_shape(caller, "coords", coords, features.shape[0], 3, "points")
    tables = bridge.run(cell_corners, (bridge.constant(coords),), {"caller": caller, "side": side})
    flat = features.reshape(*features.shape[:2], side * side * side)
    out = _blend(caller, 8, None, features=flat, indices=tables[0], weights=tables[1])
    if is_training:
        return out, *tables
    return out, *[bridge.namespace.zeros((1,), dtype=x.dtype, **placing(out)) for x in tables]


@hosted
def trilinear_devoxelize_backward(grad_y: Array, indices: Array, weights: Array, r: int) -> Array:
    """The adjoint of `trilinear_devoxelize_forward`: from `grad_y` [B, C, N] to the grid [B, C, r ** 3]."""
    caller = "trilinear_devoxelize_backward"
    side = _side(caller, r)
    return _blend(caller, 8, side * side * side, grad_y=grad_y, indices=indices, weights=weights)


def trilinear_devoxelize(
    coords: Array, features: Array, resolution: int, is_training: bool
) -> tuple[Array, ...]:
    """`trilinear_devoxelize_forward`, as Open3D's TensorFlow ops spell it."""
    return trilinear_devoxelize_forward(resolution, is_training, coords, features)


def trilinear_devoxelize_grad(grad_y: Array, indices: Array, weights: Array, resolution: int) -> Array:
    """`trilinear_devoxelize_backward`, as Open3D's TensorFlow ops spell it."""
    return trilinear_devoxelize_backward(grad_y, indices, weights, resolution)
