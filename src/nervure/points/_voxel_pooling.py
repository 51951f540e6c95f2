"""One point for each occupied cell of a grid. Points that are not finite are dropped."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nervure._frameworks import Bridge, bridge_of
from nervure._op import INT32, INT64, Array, float_dtype
from nervure.errors import ArgumentError, DTypeError
from nervure.points import _voxel_ops as ops
from nervure.points._arguments import check_integers, check_shape, choice, count, number, required
from nervure.points._search import SearchIndex


class PooledVoxels(NamedTuple):
    pooled_positions: Array
    pooled_features: Array


def _groups(
    bridge: Bridge, caller: str, points: np.ndarray, splits: np.ndarray, size: tuple[str, Any], **flags: bool
) -> tuple[ops.Groups, np.ndarray, np.ndarray]:
    name, length = size[0], number(caller, *size)
    if not 0 < length < np.inf:
        raise ArgumentError(f"{caller}: {name} must be finite and above 0, got {length}.")
    attributes = {"caller": caller, "size": length, "own_corner": False, "centres": False, **flags}
    order, starts, *rest = map(bridge.to_numpy, bridge.run(ops.voxel_groups, (points, splits), attributes))
    return ops.Groups(order, starts), *rest  # type: ignore[return-value]


def _check_features(caller: str, features: np.ndarray, points: np.ndarray) -> None:
    check_shape(caller, "features", features, points.shape[0], "channels")
    if features.dtype not in (np.float32, np.float64, INT32, INT64):
        raise DTypeError(
            f"{caller}: features must be float32, float64, int32 or int64, got {features.dtype}."
        )


class _Pooling:
    def __init__(
        self, caller: str, positions: Array, features: Array, size: Any, position_fn: str, feature_fn: str
    ) -> None:
        self.bridge = bridge = bridge_of(caller, positions=positions, features=features)
        modes = {
            choice(caller, "position_fn", position_fn, ("average", "center", "nearest_neighbor")),
            choice(caller, "feature_fn", feature_fn, ("average", "max", "nearest_neighbor")),
        }
        points = bridge.to_numpy(positions)
        check_shape(caller, "positions", points, "points", 3)
        _check_features(caller, bridge.to_numpy(features), points)
        self.groups, _, centres = _groups(
            bridge, caller, points, np.array([0, len(points)]), ("voxel_size", size),
            centres=bool(modes - {"average", "max"}),
        )  # fmt: skip
        if "nearest_neighbor" in modes:
            self.nearest = bridge.run(ops.central_points, (points, centres, self.groups), {})
        self.positions = (
            bridge.from_numpy(centres) if position_fn == "center" else self.pool(points, position_fn)
        )

    def pool(self, x: Array, mode: str) -> Array:
        if mode == "nearest_neighbor":
            return self.bridge.run(ops.take_winners, (x, self.nearest), {})
        if mode == "max":
            return self.bridge.run(ops.voxel_maxima, (x, self.groups), {})[0]
        return self.bridge.run(ops.voxel_means, (x, self.groups), {})


def voxel_pooling(
    positions: Array, features: Array, voxel_size: float, position_fn: str = "average",
    feature_fn: str = "average", debug: bool = False,
) -> PooledVoxels:  # fmt: skip
    """Merge the `positions` [N, 3] and `features` [N, C] in each cell `floor(position * (1 / voxel_size))`.

    `position_fn` is "average", "center" or "nearest_neighbor", the point nearest the centre. `feature_fn` is
    "average", "max" or "nearest_neighbor". Only `features` gets a gradient. `debug` changes nothing.
    """
    positions, features = required("voxel_pooling", positions=positions, features=features).values()
    pooling = _Pooling("voxel_pooling", positions, features, voxel_size, position_fn, feature_fn)
    return PooledVoxels(pooling.positions, pooling.pool(features, feature_fn))


def voxel_pooling_grad(
    positions: Array, features: Array, voxel_size: float, pooled_positions: Array,
    pooled_features_gradient: Array, position_fn: str = "average", feature_fn: str = "average",
) -> Array:  # fmt: skip
    """The gradient of `voxel_pooling`'s features, given that of its result, with rows in any order."""
    caller = "voxel_pooling_grad"
    given = required(
        caller, positions=positions, features=features, pooled_positions=pooled_positions,
        pooled_features_gradient=pooled_features_gradient,
    )  # fmt: skip
    positions, features, pooled_positions, pooled_features_gradient = given.values()
    gradient: Any = bridge_of(caller, **given).to_numpy(pooled_features_gradient)
    float_dtype(caller, pooled_features_gradient=gradient)
    pooling = _Pooling(caller, positions, features, voxel_size, position_fn, feature_fn)
    bridge, groups, rows = pooling.bridge, pooling.groups, {"rows": len(features)}
    check_shape(caller, "pooled_positions", pooled_positions, *pooling.positions.shape)
    check_shape(
        caller, "pooled_features_gradient", pooled_features_gradient, len(pooled_positions), features.shape[1]
    )
    match = SearchIndex(pooled_positions).knn(pooling.positions, 1, index_dtype=np.int64).neighbors_index
    if len(match) != len(pooled_positions):
        raise ArgumentError(f"{caller}: pooled_positions is not finite. Give what voxel_pooling returned.")
    grad = pooled_features_gradient[match]
    if feature_fn == "average":
        return bridge.run(ops.voxel_shares, (grad, groups), rows)
    winners = (
        bridge.run(ops.voxel_maxima, (features, groups), {})[1] if feature_fn == "max" else pooling.nearest
    )
    return bridge.run(ops.put_winners, (grad, winners), rows)


def _subsample(
    caller: str, points: Array, batches: Any, features: Array, classes: Array, size: Any, most: int = 0
) -> list[Array]:
    """The points, the lengths of their items, and whichever of features and classes were given."""
    given = required(caller, points=points, batches=batches)
    bridge = bridge_of(caller, **given, features=features, classes=classes)
    points, lengths = map(bridge.to_numpy, given.values())
    check_shape(caller, "points", points, "points", 3)
    check_shape(caller, "batches", lengths, "items")
    check_integers(caller, "batches", lengths)
    if lengths.min(initial=0) < 0 or lengths.sum() != len(points):
        raise ArgumentError(
            f"{caller}: batches must be lengths that add up to {len(points)} points, got {lengths}."
        )
    splits = np.append(0, np.cumsum(lengths, dtype=np.int64))
    groups, firsts, _ = _groups(bridge, caller, points, splits, ("sampleDl", size), own_corner=True)
    results = [bridge.run(ops.voxel_means, (points, groups), {})]
    if features is not None:
        _check_features(caller, features := bridge.to_numpy(features), points)
        results.append(bridge.run(ops.voxel_means, (features, groups), {}))
    if classes is not None:
        check_shape(caller, "classes", classes := bridge.to_numpy(classes), len(points))
        check_integers(caller, "classes", classes)
        results.append(bridge.run(ops.commonest_classes, (classes, groups), {}))
    sizes = np.diff(firsts)
    if most and sizes.max(initial=0) > most:
        # Evenly spaced in the order of the cells: the first ones would be a slab of the cloud.
        picks = [
            first + np.arange(min(n, most)) * n // min(n, most)
            for first, n in zip(firsts, sizes, strict=False)
            if n
        ]
        results, sizes = (
            [x[bridge.from_numpy(np.concatenate(picks))] for x in results],
            np.minimum(sizes, most),
        )
    return [results[0], bridge.from_numpy(sizes.astype(np.int32)), *results[1:]]


def subsample(
    points: Array,
    features: Array | None = None,
    classes: Array | None = None,
    sampleDl: float = 0.1,
    verbose: int = 0,
) -> Any:
    """The mean of `points` [N, 3] in each cell of size `sampleDl`: alone, or first in a tuple.

    The tuple has the mean of `features` [N, C] and the most frequent of `classes` [N], whichever are given.
    No gradient passes. `verbose` changes nothing.
    """
    whole = list(np.shape(points)[:1])
    result, _, *rest = _subsample("subsample", points, whole, features, classes, sampleDl)
    return (result, *rest) if rest else result


def subsample_batch(
    points: Array, batches: Array, features: Array | None = None, classes: Array | None = None,
    sampleDl: float = 0.1, method: str = "barycenters", max_p: int = 0, verbose: int = 0,
) -> tuple[Array, ...]:  # fmt: skip
    """As `subsample`, for items of the lengths `batches`. The new lengths come second in the result.

    A `max_p` above 0 keeps at most that many cells of each item. `method` changes nothing.
    """
    most = max(count("subsample_batch", "max_p", max_p, least=-(2**63)), 0)
    return tuple(_subsample("subsample_batch", points, batches, features, classes, sampleDl, most))


def grid_subsampling(points: Array, dl: float) -> Array:
    """`subsample` of points alone, under its name in Open3D's TensorFlow ops."""
    return subsample(points, sampleDl=dl)


def batch_grid_subsampling(points: Array, batches: Array, dl: float) -> tuple[Array, ...]:
    """`subsample_batch` of points alone, under its name in Open3D's TensorFlow ops."""
    return subsample_batch(points, batches, sampleDl=dl)
