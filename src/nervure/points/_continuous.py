"""Open3D's continuous convolutions: a filter on a grid, sampled at each neighbour's relative position.

`filters` is [z, y, x, in_channels, out_channels], while positions, `extents` and `offset` are x, y, z.
`extents` is the filter's full width, of shape [1, 1], [1, 3], [P, 1] or [P, 3]. The neighbour list has a row
for each output point. An importance is absent, and counts as ones, if it is None or empty. Only `filters` and
`inp_features` get gradients. `max_temp_mem_MB` and `allow_tf32` change nothing on a CPU.
"""

from typing import Any

from nervure._frameworks import bridge_of
from nervure._op import Array
from nervure.errors import ArgumentError
from nervure.points import _continuous_ops as ops
from nervure.points._arguments import check_shape, choice, constant, required
from nervure.points._cpu.continuous import Side
from nervure.points._cpu.filter_coordinates import INTERPOLATIONS, MAPPINGS
from nervure.points._sparse_lists import checked_lists

_GEOMETRY = ("out_positions", "inp_positions", "extents", "offset")
_SETTINGS = (
    "align_corners",
    "coordinate_mapping",
    "normalize",
    "interpolation",
    "max_temp_mem_MB",
    "allow_tf32",
)


def _check_geometry(
    caller: str, geometry: dict[str, Array], outputs: int, inputs: int, transposed: bool
) -> None:
    check_shape(caller, "out_positions", geometry["out_positions"], outputs, 3)
    check_shape(caller, "inp_positions", geometry["inp_positions"], inputs, 3)
    check_shape(caller, "offset", geometry["offset"], 3)
    shape, points = tuple(geometry["extents"].shape), inputs if transposed else outputs
    if len(shape) != 2 or shape[0] not in (1, points) or shape[1] not in (1, 3):
        raise ArgumentError(
            f"{caller}: extents must have 1 or {points} rows and 1 or 3 columns, got shape {shape}."
        )


def _run(caller: str, arguments: dict[str, Any]) -> Array:
    """The convolution or, given `out_features_gradient`, the gradient of its filters."""
    geometry = required(caller, **{name: arguments[name] for name in _GEOMETRY})
    _, given = checked_lists(
        caller, {k: x for k, x in arguments.items() if k not in (*_GEOMETRY, *_SETTINGS)}
    )
    bridge, transposed = bridge_of(caller, **given, **geometry), "out_importance" in arguments
    filters, x, cells = given["filters"], given["inp_features"], tuple(given["filters"].shape[:3])
    if filters.ndim != 5 or 0 in cells:
        raise ArgumentError(
            f"{caller}: filters must have shape [z, y, x, in_channels, out_channels], "
            f"got {tuple(filters.shape)}."
        )
    _check_geometry(caller, geometry, len(given["neighbors_row_splits"]) - 1, len(x), transposed)
    mapping = choice(caller, "coordinate_mapping", arguments["coordinate_mapping"], MAPPINGS)
    interpolation = choice(caller, "interpolation", arguments["interpolation"], INTERPOLATIONS)
    names = (
        "neighbors_index", "neighbors_row_splits", "neighbors_importance", *_GEOMETRY,
        "out_importance" if transposed else "inp_importance", "inp_neighbors_importance_sum",
        "inp_neighbors_row_splits",
    )  # fmt: skip
    attributes = {name: bool(arguments[name]) for name in ("normalize", "align_corners")} | {
        "caller": caller, "cells": cells, "transposed": transposed,
        "border": interpolation == "linear_border",
    }  # fmt: skip
    constants = [constant(bridge, (given | geometry).get(name)) for name in names]
    points, *rows, grid = map(bridge.to_numpy, bridge.run(ops.list_sides, constants, attributes))
    fields = 4 if "neighbors_importance" in given else 3
    here, there = Side(*rows[:fields]), Side(points)
    if bridge.needs_grad(x):
        turned = bridge.run(ops.other_side, (here,), {"inputs": len(x)})
        there = Side(points, *map(bridge.to_numpy, turned[: fields - 1]))
    flags = {"mapping": mapping, "blends": interpolation != "nearest_neighbor", "swapped": False}
    if "out_features_gradient" not in given:
        return bridge.run(ops.sampled_convolution, (x, filters, here, there, grid), flags)
    operands = x, given["out_features_gradient"], here, there, grid
    return bridge.run(ops.sampled_filter_gradient, operands, {"cells": cells, **flags})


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
    return _run("continuous_conv", locals())


def continuous_conv_backprop_filter(
    filters: Array, out_positions: Array, extents: Array, offset: Array, inp_positions: Array,
    inp_features: Array, inp_importance: Array | None, neighbors_index: Array,
    neighbors_importance: Array | None, neighbors_row_splits: Array, out_features_gradient: Array,
    align_corners: bool = False, coordinate_mapping: str = "ball_to_cube_radial", normalize: bool = False,
    interpolation: str = "linear", max_temp_mem_MB: int = 64, allow_tf32: bool = False,
) -> Array:  # fmt: skip
    """The gradient of `continuous_conv`'s `filters`, of which only the shape counts."""
    return _run("continuous_conv_backprop_filter", locals())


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
    return _run("continuous_conv_transpose", locals())


def continuous_conv_transpose_backprop_filter(
    filters: Array, out_positions: Array, out_importance: Array | None, extents: Array, offset: Array,
    inp_positions: Array, inp_features: Array, inp_neighbors_importance_sum: Array | None,
    inp_neighbors_row_splits: Array | None, neighbors_index: Array, neighbors_importance: Array | None,
    neighbors_row_splits: Array, out_features_gradient: Array, align_corners: bool = False,
    coordinate_mapping: str = "ball_to_cube_radial", normalize: bool = False, interpolation: str = "linear",
    max_temp_mem_MB: int = 64, allow_tf32: bool = False,
) -> Array:  # fmt: skip
    """The gradient of `continuous_conv_transpose`'s `filters`, of which only the shape counts."""
    return _run("continuous_conv_transpose_backprop_filter", locals())
