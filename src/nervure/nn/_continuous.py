"""Open3D's continuous convolution layer."""

from collections.abc import Callable, Sequence
from typing import Any

from nervure._frameworks.casts import rounded
from nervure._op import Array
from nervure.nn._module import Module
from nervure.points import Neighbors
from nervure.points._arguments import count
from nervure.points._continuous_layer import convolve_clouds, filter_layout

Function = Callable[[Any], Any] | None


class ContinuousConv(Module):
    """A convolution from features [N, in_channels] at some positions to [M, filters] at others.

    `extents`, one number or [M], is the filter's diameter, and the inputs within half of it are an output's
    neighbours. `window_function` weighs them by their distance over that radius, squared for "L2". The last
    search stays in `nns`. With `user_neighbors_index` and `user_neighbors_row_splits` there is no search and
    no window. `kernel_size` is z, y, x. For the other settings see `nervure.points.continuous_conv`.
    """

    offset: Array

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
        self.kernel_size, shift = filter_layout(name, kernel_size, offset)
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

    def forward(
        self, inp_features: Array, inp_positions: Array, out_positions: Array, extents: Any,
        inp_importance: Array | None = None, fixed_radius_search_hash_table: Any = None,
        user_neighbors_index: Array | None = None, user_neighbors_row_splits: Array | None = None,
        user_neighbors_importance: Array | None = None,
    ) -> Array:  # fmt: skip
        x = self._array(inp_features)
        if user_neighbors_index is None or user_neighbors_row_splits is None:
            self.nns = None  # so that the new search can take the last one's memory
        y, found = convolve_clouds(
            self, self.kernel, x, inp_positions, out_positions, extents, inp_importance, user_neighbors_index,
            user_neighbors_row_splits, user_neighbors_importance,
        )  # fmt: skip
        if found is not None:
            self.nns = found
        y = y + self.dense(x) if self.use_dense_layer_for_center else y
        y = y + rounded(self.bias, y) if self.use_bias else y
        return y if self.activation is None else self.activation(y)

    def extra_repr(self) -> str:
        shown = "in_channels", "filters", "kernel_size", "use_bias", "normalize", "coordinate_mapping"
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)
