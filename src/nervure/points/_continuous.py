"""Open3D's continuous convolutions: a filter on a grid, sampled at each neighbour's relative position.

`filters` is [z, y, x, in_channels, out_channels], while positions, `extents` and `offset` are x, y, z.
`extents` is the filter's full width, of shape [1, 1], [1, 3], [P, 1] or [P, 3]. The neighbour list has a row
for each output point. An importance is absent, and counts as ones, if it is None or empty. Only `filters` and
`inp_features` get gradients. `max_temp_mem_MB` and `allow_tf32` change nothing.
"""

from typing import Any

from nervure._frameworks import bridge_of
from nervure._frameworks.hosted import hosted
from nervure._op import Array
from nervure._primitives.checks import check_choice
from nervure.errors import ArgumentError
from nervure.points import _continuous_ops as ops
from nervure.points._arguments import constant, required
from nervure.points._continuous_lists import both_sides, turned_side
from nervure.points._cpu.continuous import Side
from nervure.points._cpu.filter_coordinates import INTERPOLATIONS, MAPPINGS
from nervure.points._lists import given_arrays, upstream_shape

_GEOMETRY = ("out_positions", "inp_positions", "extents", "offset")


def _run(
    caller: str, align_corners: bool, mapping: str, normalize: bool, interpolation: str, **arrays: Any
) -> Array:
    """The convolution or, given `out_features_gradient`, the gradient of its filters."""
    geometry = required(caller, **{name: arrays.pop(name) for name in _GEOMETRY})
    bridge, transposed = bridge_of(caller, **arrays, **geometry), "out_importance" in arrays
    given = {**given_arrays(caller, arrays), **geometry}
    filters, x, cells = given["filters"], given["inp_features"], tuple(given["filters"].shape[:3])
    if filters.ndim != 5 or any(size == 0 for size in cells):
        raise ArgumentError(
            f"{caller}: filters must have shape [z, y, x, in_channels, out_channels], "
            f"got {tuple(filters.shape)}."
        )
    check_choice(caller, "coordinate_mapping", mapping, MAPPINGS)
    check_choice(caller, "interpolation", interpolation, INTERPOLATIONS)
    names = (
        "neighbors_index", "neighbors_row_splits", "neighbors_importance", *_GEOMETRY,
        "out_importance" if transposed else "inp_importance", "inp_neighbors_importance_sum",
        "inp_neighbors_row_splits",
    )  # fmt: skip
    attributes = {
        "caller": caller, "cells": cells, "transposed": transposed, "normalize": bool(normalize),
        "align_corners": bool(align_corners), "border": interpolation == "linear_border",
        "features": x.shape[0], "upstream": upstream_shape(given),
    }  # fmt: skip
    constants = [constant(bridge, given.get(name)) for name in names]
    points, *rows, grid = [bridge.constant(y) for y in bridge.run(both_sides, constants, attributes)]
    fields = 4 if "neighbors_importance" in given else 3
    here, there = Side(*rows[:fields]), Side(points)
    if bridge.needs_grad(x):
        turned = bridge.run(turned_side, (here,), {"inputs": x.shape[0]})
        there = Side(points, *[bridge.constant(y) for y in turned[: fields - 1]])
    flags = {"mapping": mapping, "blends": interpolation != "nearest_neighbor", "swapped": False}
    if "out_features_gradient" not in given:
        return bridge.run(ops.sampled_convolution, (x, filters, here, there, grid), flags)
    operands = x, given["out_features_gradient"], here, there, grid
    return bridge.run(ops.sampled_filter_gradient, operands, {"cells": cells, **flags})


@hosted
def continuous_conv(
    filters: Array, out_positions: Array, extents: Array, offset: Array, inp_positions: Array,
    inp_features: Array, inp_importance: Array | None, neighbors_index: Array,
    neighbors_importance: Array | None, neighbors_row_splits: Array, align_corners: bool = False,
    coordinate_mapping: str = "ball_to_cube_radial", normalize: bool = False, interpolation: str = "linear",
    max_temp_mem_MB: int = 64, allow_tf32: bool = False,
) -> Array:  # fmt: skip
    """Row `i` of the result [M, out_channels] sums, over the entries `e` of row `i` of the list,

        neighbors_importance[e] * inp_importance[j] * inp_features[j] @ filter((input j - output i) / extent)

    where `j` is `neighbors_index[e]`. `coordinate_mapping` first takes that ball to a cube: "identity",
    "ball_to_cube_radial" or "ball_to_cube_volume_preserving". `interpolation` is "linear", "linear_border"
    (zeros outside) or "nearest_neighbor". `offset` is in cells, and `align_corners` ignores it. `normalize`
    divides a row by its sum of `neighbors_importance`, unless that is 0.
    """
    return _run(
        "continuous_conv", align_corners, coordinate_mapping, normalize, interpolation, filters=filters,
        out_positions=out_positions, extents=extents, offset=offset, inp_positions=inp_positions,
        inp_features=inp_features, neighbors_index=neighbors_index, neighbors_importance=neighbors_importance,
        neighbors_row_splits=neighbors_row_splits, inp_importance=inp_importance,
    )  # fmt: skip


@hosted
def continuous_conv_backprop_filter(
    filters: Array, out_positions: Array, extents: Array, offset: Array, inp_positions: Array,
    inp_features: Array, inp_importance: Array | None, neighbors_index: Array,
    neighbors_importance: Array | None, neighbors_row_splits: Array, out_features_gradient: Array,
    align_corners: bool = False, coordinate_mapping: str = "ball_to_cube_radial", normalize: bool = False,
    interpolation: str = "linear", max_temp_mem_MB: int = 64, allow_tf32: bool = False,
) -> Array:  # fmt: skip
    """The gradient of `continuous_conv`'s `filters`, of which only the shape counts."""
    return _run(
        "continuous_conv_backprop_filter", align_corners, coordinate_mapping, normalize, interpolation,
        filters=filters, out_positions=out_positions, extents=extents, offset=offset,
        inp_positions=inp_positions, inp_features=inp_features, neighbors_index=neighbors_index,
        neighbors_importance=neighbors_importance, neighbors_row_splits=neighbors_row_splits,
        inp_importance=inp_importance, out_features_gradient=out_features_gradient,
    )  # fmt: skip


@hosted
def continuous_conv_transpose(
    filters: Array, out_positions: Array, out_importance: Array | None, extents: Array, offset: Array,
    inp_positions: Array, inp_features: Array, inp_neighbors_index: Array | None,
    inp_neighbors_importance_sum: Array | None, inp_neighbors_row_splits: Array | None,
    neighbors_index: Array, neighbors_importance: Array | None, neighbors_row_splits: Array,
    align_corners: bool = False, coordinate_mapping: str = "ball_to_cube_radial", normalize: bool = False,
    interpolation: str = "linear", max_temp_mem_MB: int = 64, allow_tf32: bool = False,
) -> Array:  # fmt: skip
    """As `continuous_conv`, but the filter, its extents and the normaliser belong to the input points.

    The importance is the output point's. The normaliser is `inp_neighbors_importance_sum`, or else the sum of
    `neighbors_importance` over an input's entries. `inp_neighbors_*`, the inverted list, may be left out.
    """
    return _run(
        "continuous_conv_transpose", align_corners, coordinate_mapping, normalize, interpolation,
        filters=filters, out_positions=out_positions, extents=extents, offset=offset,
        inp_positions=inp_positions, inp_features=inp_features, neighbors_index=neighbors_index,
        neighbors_importance=neighbors_importance, neighbors_row_splits=neighbors_row_splits,
        out_importance=out_importance, inp_neighbors_importance_sum=inp_neighbors_importance_sum,
        inp_neighbors_row_splits=inp_neighbors_row_splits, inp_neighbors_index=inp_neighbors_index,
    )  # fmt: skip


@hosted
def continuous_conv_transpose_backprop_filter(
    filters: Array, out_positions: Array, out_importance: Array | None, extents: Array, offset: Array,
    inp_positions: Array, inp_features: Array, inp_neighbors_importance_sum: Array | None,
    inp_neighbors_row_splits: Array | None, neighbors_index: Array, neighbors_importance: Array | None,
    neighbors_row_splits: Array, out_features_gradient: Array, align_corners: bool = False,
    coordinate_mapping: str = "ball_to_cube_radial", normalize: bool = False, interpolation: str = "linear",
    max_temp_mem_MB: int = 64, allow_tf32: bool = False,
) -> Array:  # fmt: skip
    """The gradient of `continuous_conv_transpose`'s `filters`, of which only the shape counts."""
    return _run(
        "continuous_conv_transpose_backprop_filter", align_corners, coordinate_mapping, normalize,
        interpolation, filters=filters, out_positions=out_positions, extents=extents, offset=offset,
        inp_positions=inp_positions, inp_features=inp_features, neighbors_index=neighbors_index,
        neighbors_importance=neighbors_importance, neighbors_row_splits=neighbors_row_splits,
        out_importance=out_importance, inp_neighbors_importance_sum=inp_neighbors_importance_sum,
        inp_neighbors_row_splits=inp_neighbors_row_splits, out_features_gradient=out_features_gradient,
    )  # fmt: skip
