"""Open3D's continuous convolution layer."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nervure._frameworks import bridge_of, owner
from nervure._op import Array
from nervure.errors import ArgumentError
from nervure.nn._module import Module
from nervure.points import Neighbors, continuous_conv, fixed_radius_search, radius_search
from nervure.points._arguments import count, number

Function = Callable[[Any], Any] | None


class ContinuousConv(Module):
    """A convolution from features [N, in_channels] at some positions to [M, filters] at others.

    `extents`, one number or [M], is the filter's diameter, and the inputs within half of it are an output's
    neighbours. `window_function` weighs them by their distance over that radius, squared for "L2". The last
    search stays in `nns`. With `user_neighbors_index` and `user_neighbors_row_splits` there is no search and
    no window. `kernel_size` is z, y, x. For the other settings see `nervure.points.continuous_conv`.
    """

    def __init__(
        self, in_channels: int, filters: int, kernel_size: Sequence[int], activation: Function = None,
        use_bias: bool = True, kernel_initializer: Function = None, bias_initializer: Function = None,
        align_corners: bool = True, coordinate_mapping: str = "ball_to_cube_radial",
        interpolation: str = "linear", normalize: bool = True,
        radius_search_ignore_query_points: bool = False, radius_search_metric: str = "L2",
        offset: Array | None = None, window_function: Function = None,
        use_dense_layer_for_center: bool = False, dense_kernel_initializer: Function = None,
        allow_tf32: bool = False, *, dtype: Any = None, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__()
        name = "ContinuousConv"
        self.in_channels, self.filters = (
            count(name, "in_channels", in_channels),
            count(name, "filters", filters),
        )
        offset = [0, 0, 0] if offset is None else offset
        shift = np.array(bridge.to_numpy(offset) if (bridge := owner(offset)) else offset, np.float32)
        if np.shape(kernel_size) != (3,) or shift.shape != (3,):
            raise ArgumentError(
                f"{name}: kernel_size and offset must be three numbers, got {kernel_size} and {offset}."
            )
        self.kernel_size = [count(name, "kernel_size", size) for size in kernel_size]
        self.activation, self.use_bias, self.normalize = activation, use_bias, normalize
        self.align_corners, self.coordinate_mapping, self.interpolation = (
            align_corners,
            coordinate_mapping,
            interpolation,
        )
        self.radius_search_ignore_query_points = radius_search_ignore_query_points
        self.radius_search_metric, self.window_function = radius_search_metric, window_function
        self.use_dense_layer_for_center = use_dense_layer_for_center
        self.nns: Neighbors | None = None
        self.register_buffer("offset", shift)
        self.kernel = self._parameter((*self.kernel_size, self.in_channels, self.filters), dtype)
        self.register_parameter("bias", self._parameter((self.filters,), dtype) if use_bias else None)
        with self._no_grad():
            (kernel_initializer or (lambda x: self._init.uniform_(x, -0.05, 0.05)))(self.kernel)
            if use_bias:
                (bias_initializer or self._init.zeros_)(self.bias)
            if use_dense_layer_for_center:
                self.dense = self._kit.Linear(self.in_channels, self.filters, bias=False, dtype=dtype)
                (dense_kernel_initializer or self._init.xavier_uniform_)(self.dense.weight)

    def _search(
        self, inputs: Array, outputs: Array, extents: Array, own_extents: bool
    ) -> tuple[Array, Array, Array]:
        windowed, metric = self.window_function is not None, self.radius_search_metric
        options: Any = {"metric": metric, "ignore_query_point": self.radius_search_ignore_query_points}
        if own_extents:
            self.nns = radius_search(
                inputs,
                outputs,
                extents[:, 0] / 2,
                return_distances=windowed,
                normalize_distances=True,
                **options,
            )
            ratios = self.nns.neighbors_distance
        else:
            radius = extents[0, 0] / 2
            self.nns = fixed_radius_search(inputs, outputs, radius, return_distances=windowed, **options)
            ratios = self.nns.neighbors_distance / float(radius * radius if metric == "L2" else radius)
        importance = None if self.window_function is None else self.window_function(self._array(ratios))
        return self.nns.neighbors_index, importance, self.nns.neighbors_row_splits

    def forward(
        self, inp_features: Array, inp_positions: Array, out_positions: Array, extents: Any,
        inp_importance: Array | None = None, fixed_radius_search_hash_table: Any = None,
        user_neighbors_index: Array | None = None, user_neighbors_row_splits: Array | None = None,
        user_neighbors_importance: Array | None = None,
    ) -> Array:  # fmt: skip
        x, shape = self._array(inp_features), np.shape(extents)
        bridge = bridge_of(
            "ContinuousConv", inp_features=x, inp_positions=inp_positions, out_positions=out_positions
        )
        own_extents = len(shape) > 0 and (math.prod(shape) != 1 or len(out_positions) == 1)
        widths = bridge.to_numpy(extents) if shape else number("ContinuousConv", "extents", extents)
        widths = np.asarray(widths, bridge.to_numpy(inp_positions).dtype).reshape(
            math.prod(shape[:1]), math.prod(shape[1:])
        )
        if user_neighbors_index is not None and user_neighbors_row_splits is not None:
            lists = user_neighbors_index, user_neighbors_importance, user_neighbors_row_splits
        elif widths.shape[1] == 1:
            lists = self._search(inp_positions, out_positions, widths, own_extents)
        else:
            raise ArgumentError(
                f"ContinuousConv: a search needs extents of one number or shape [M], got {shape}."
            )
        y = continuous_conv(
            self.kernel, out_positions, widths, self.offset, inp_positions, x, inp_importance, *lists,
            self.align_corners, self.coordinate_mapping, self.normalize, self.interpolation,
        )  # fmt: skip
        if self.use_dense_layer_for_center:
            if len(x) != len(y):
                raise ArgumentError(
                    f"ContinuousConv: use_dense_layer_for_center needs {len(x)} outputs, one for each input, "
                    f"got {len(y)}."
                )
            y = y + self.dense(x)
        y = y + self.bias if self.use_bias else y
        return y if self.activation is None else self.activation(y)

    def extra_repr(self) -> str:
        shown = "in_channels", "filters", "kernel_size", "use_bias", "normalize", "coordinate_mapping"
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)
