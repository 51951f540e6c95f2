"""What Open3D's `ContinuousConv` layer computes, in any framework: a search, a window and a convolution.

Nothing here reads values, so compilers can trace it. The window is the user's own function of the user's
own arrays, and so lies between the two steps that TensorFlow runs on the host.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from nervure._frameworks import bridge_of, owner
from nervure._frameworks.hosted import hosted
from nervure._op import Array
from nervure.errors import ArgumentError, DTypeError
from nervure.points._arguments import as_array, count, number
from nervure.points._continuous import continuous_conv
from nervure.points._search import Neighbors, fixed_radius_search, radius_search

_CALLER = "ContinuousConv"


class Settings(Protocol):
    """The attributes of a layer, under Open3D's names."""

    align_corners: bool
    coordinate_mapping: str
    interpolation: str
    normalize: bool
    offset: Array
    radius_search_ignore_query_points: bool
    radius_search_metric: str
    use_dense_layer_for_center: bool
    window_function: Callable[[Array], Array] | None


def filter_layout(caller: str, kernel_size: Sequence[int], offset: Any) -> tuple[list[int], np.ndarray]:
    """A layer's checked `kernel_size` and its `offset`, which is zeros if it is None."""
    offset = [0, 0, 0] if offset is None else offset
    shift = np.array(bridge.to_numpy(offset) if (bridge := owner(offset)) else offset, np.float32)
    if np.shape(kernel_size) != (3,) or shift.shape != (3,):
        raise ArgumentError(
            f"{caller}: kernel_size and offset must be three numbers, got {kernel_size} and {offset}."
        )
    return [count(caller, "kernel_size", size) for size in kernel_size], shift


def _widths(extents: Any, positions: Array) -> Array:
    """`extents` with two axes, in the dtype of `positions`."""
    given = None if owner(extents) is None else extents
    bridge = bridge_of(_CALLER, inp_positions=positions, extents=given)
    xp, real = bridge.namespace, bridge.from_numpy(positions).dtype
    if given is None:
        return xp.full((1, 1), number(_CALLER, "extents", extents), dtype=real)
    widths = xp.astype(bridge.detach(bridge.from_numpy(given)), real)
    return widths.reshape(math.prod(given.shape[:1]), math.prod(given.shape[1:]))


@hosted
def _neighbours(
    inputs: Array, outputs: Array, extents: Any, windowed: bool, metric: str, apart: bool
) -> tuple[Neighbors, Array]:
    """The search, and the window's argument if there is a window."""
    widths, shape = _widths(extents, inputs), () if owner(extents) is None else tuple(extents.shape)
    if widths.shape[1] != 1:
        raise ArgumentError(f"{_CALLER}: a search needs extents of one number or shape [M], got {shape}.")
    options: Any = {"metric": metric, "ignore_query_point": apart, "return_distances": windowed}
    if not shape or (shape[0] == 1 and outputs.shape[0] != 1):
        radius = widths[0, 0] / 2
        found = fixed_radius_search(inputs, outputs, radius, **options)
        if not windowed:
            return found, None
        return found, found.neighbors_distance / (radius * radius if metric == "L2" else radius)
    found = radius_search(inputs, outputs, widths[:, 0] / 2, normalize_distances=True, **options)
    return found, found.neighbors_distance if windowed else None


@hosted
def _convolution(
    kernel: Array, x: Array, inputs: Array, outputs: Array, extents: Any, offset: Array,
    importance: Array | None, lists: Sequence[Array], geometry: Sequence[Any], one_for_one: bool,
) -> Array:  # fmt: skip
    if one_for_one and x.shape[0] != outputs.shape[0]:
        raise ArgumentError(
            f"{_CALLER}: use_dense_layer_for_center needs {x.shape[0]} outputs, one for each input, "
            f"got {outputs.shape[0]}."
        )
    widths = _widths(extents, inputs)
    return continuous_conv(kernel, outputs, widths, offset, inputs, x, importance, *lists, *geometry)


def convolve_clouds(
    layer: Settings, kernel: Array, x: Array, inputs: Array, outputs: Array, extents: Any,
    importance: Array | None, index: Array | None, splits: Array | None, weights: Array | None,
) -> tuple[Array, Neighbors | None]:  # fmt: skip
    """The convolution of `x` at the positions `inputs`, at `outputs`, and the search if it made one.

    `index`, `splits` and `weights` are the user's own neighbour list, if the first two are given.
    """
    for name, positions in (("inp_positions", inputs), ("out_positions", outputs)):
        if owner(positions) is None:
            raise DTypeError(f"{_CALLER}: {name} must be an array, got {type(positions).__name__}.")
    bridge = bridge_of(_CALLER, inp_features=x, inp_positions=inputs, out_positions=outputs)
    found, window, extents = None, layer.window_function, as_array(extents)
    if index is None or splits is None:
        found, ratios = _neighbours(
            inputs, outputs, extents, window is not None, layer.radius_search_metric,
            layer.radius_search_ignore_query_points,
        )  # fmt: skip
        index, splits = found.neighbors_index, found.neighbors_row_splits
        weights = None if window is None else window(bridge.from_numpy(ratios))
    geometry = layer.align_corners, layer.coordinate_mapping, layer.normalize, layer.interpolation
    y = _convolution(
        kernel, x, inputs, outputs, extents, layer.offset, importance, (index, weights, splits), geometry,
        layer.use_dense_layer_for_center,
    )  # fmt: skip
    return y, found
