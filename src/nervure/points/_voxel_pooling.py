"""One point for each occupied cell of a grid. Points that are not finite are dropped.

`size` is the number of cells to pad a result to: positions with NaN, features with 0 and classes with -1.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from nervure._frameworks import bridge_of
from nervure._frameworks.hosted import hosted
from nervure._op import Array
from nervure._primitives.checks import check_choice
from nervure.points import _voxel_ops as ops
from nervure.points._arguments import constant, count, required, scalar
from nervure.points._padding import size_of
from nervure.points._voxel_groups import Groups, matched_groups, subsampled, voxel_groups


class PooledVoxels(NamedTuple):
    pooled_positions: Array
    pooled_features: Array


def _attributes(caller: str, features: Array, position_fn: str, feature_fn: str) -> dict[str, Any]:
    modes = (
        check_choice(caller, "position_fn", position_fn, ("average", "center", "nearest_neighbor")),
        check_choice(caller, "feature_fn", feature_fn, ("average", "max", "nearest_neighbor")),
    )
    return {
        "features": tuple(features.shape),
        "position_fn": position_fn,
        "central": "nearest_neighbor" in modes,
    }


@hosted
def voxel_pooling(
    positions: Array, features: Array, voxel_size: float, position_fn: str = "average",
    feature_fn: str = "average", debug: bool = False, *, size: int | None = None,
) -> PooledVoxels:  # fmt: skip
    """Merge the `positions` [N, 3] and `features` [N, C] in each cell `floor(position * (1 / voxel_size))`.

    `position_fn` is "average", "center" or "nearest_neighbor", the point nearest the centre. `feature_fn` is
    "average", "max" or "nearest_neighbor". Only `features` gets a gradient. `debug` changes nothing.
    """
    caller = "voxel_pooling"
    positions, features = required(caller, positions=positions, features=features).values()
    side = scalar(caller, "voxel_size", voxel_size)
    bridge = bridge_of(caller, positions=positions, features=features, voxel_size=side)
    attributes = {**_attributes(caller, features, position_fn, feature_fn), "size": size_of(caller, size)}
    order, starts, nearest, pooled = bridge.run(voxel_groups, (bridge.constant(positions), side), attributes)
    groups = Groups(bridge.constant(order), bridge.constant(starts))
    if feature_fn == "nearest_neighbor":
        return PooledVoxels(pooled, bridge.run(ops.take_winners, (features, nearest), {}))
    if feature_fn == "max":
        return PooledVoxels(pooled, bridge.run(ops.voxel_maxima, (features, groups), {})[0])
    return PooledVoxels(pooled, bridge.run(ops.voxel_means, (features, groups), {}))


@hosted
def voxel_pooling_grad(
    positions: Array, features: Array, voxel_size: float, pooled_positions: Array,
    pooled_features_gradient: Array, position_fn: str = "average", feature_fn: str = "average",
) -> Array:  # fmt: skip
    """The gradient of `voxel_pooling`'s features, given that of its result, with rows in any order.

    The result may be a padded one.
    """
    caller = "voxel_pooling_grad"
    given = required(
        caller, positions=positions, features=features, pooled_positions=pooled_positions,
        pooled_features_gradient=pooled_features_gradient,
    )  # fmt: skip
    positions, features, pooled, upstream = given.values()
    side = scalar(caller, "voxel_size", voxel_size)
    bridge = bridge_of(caller, **given, voxel_size=side)
    attributes = {**_attributes(caller, features, position_fn, feature_fn), "upstream": tuple(upstream.shape)}
    arrays = bridge.constant(positions), side, bridge.constant(pooled)
    order, starts, winners, match = bridge.run(matched_groups, arrays, attributes)
    groups, rows = Groups(bridge.constant(order), bridge.constant(starts)), {"rows": features.shape[0]}
    grad = bridge.run(ops.take_winners, (upstream, match), {})
    if feature_fn == "average":
        return bridge.run(ops.voxel_shares, (grad, groups), rows)
    if feature_fn == "max":
        winners = bridge.run(ops.voxel_maxima, (bridge.constant(features), groups), {})[1]
    return bridge.run(ops.put_winners, (grad, winners), rows)


def _subsample(
    caller: str,
    given: dict[str, Array],
    features: Array,
    classes: Array,
    side: Any,
    most: int,
    size: int | None,
) -> list[Array]:
    """The points, the lengths of their items, and whichever of features and classes were given."""
    given, side = required(caller, **given), scalar(caller, "sampleDl", side)
    bridge = bridge_of(caller, **given, features=features, classes=classes, sampleDl=side)
    arrays = [constant(bridge, x) for x in (given["points"], given.get("batches"), features, classes, side)]
    results = bridge.run(subsampled, arrays, {"caller": caller, "most": most, "size": size_of(caller, size)})
    return [
        *results[:2],
        *[y for x, y in zip((features, classes), results[2:], strict=True) if x is not None],
    ]


@hosted
def subsample(
    points: Array,
    features: Array | None = None,
    classes: Array | None = None,
    sampleDl: float = 0.1,
    verbose: int = 0,
    *,
    size: int | None = None,
) -> Any:
    """The mean of `points` [N, 3] in each cell of size `sampleDl`: alone, or first in a tuple.

    The tuple has the mean of `features` [N, C] and the most frequent of `classes` [N], whichever are given.
    No gradient passes. `verbose` changes nothing.
    """
    result, _, *rest = _subsample("subsample", {"points": points}, features, classes, sampleDl, 0, size)
    return (result, *rest) if rest else result


@hosted
def subsample_batch(
    points: Array, batches: Array, features: Array | None = None, classes: Array | None = None,
    sampleDl: float = 0.1, method: str = "barycenters", max_p: int = 0, verbose: int = 0,
    *, size: int | None = None,
) -> tuple[Array, ...]:  # fmt: skip
    """As `subsample`, for items of the lengths `batches`. The new lengths come second in the result.

    A `max_p` above 0 keeps at most that many cells of each item. `method` changes nothing.
    """
    most = max(count("subsample_batch", "max_p", max_p, least=-(2**63)), 0)
    given = {"points": points, "batches": batches}
    return tuple(_subsample("subsample_batch", given, features, classes, sampleDl, most, size))


def grid_subsampling(points: Array, dl: float, *, size: int | None = None) -> Array:
    """`subsample` of points alone, under its name in Open3D's TensorFlow ops."""
    return subsample(points, sampleDl=dl, size=size)


def batch_grid_subsampling(
    points: Array, batches: Array, dl: float, *, size: int | None = None
) -> tuple[Array, ...]:
    """`subsample_batch` of points alone, under its name in Open3D's TensorFlow ops."""
    return subsample_batch(points, batches, sampleDl=dl, size=size)
