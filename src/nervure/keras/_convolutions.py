"""Open3D's convolutions between two clouds, as Keras layers."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import keras
import tensorflow as tf

from nervure._op import Array
from nervure.errors import ArgumentError
from nervure.keras._layer import HALVES, PointLayer, registered
from nervure.points import Neighbors
from nervure.points._arguments import count
from nervure.points._continuous_layer import convolve_clouds, filter_layout
from nervure.points._sparse_positions import convolve_positions, default_offset

Shape = Sequence[int | None]


class _Convolution(PointLayer):
    _settings: ClassVar[tuple[str, ...]] = "filters", "kernel_size", "use_bias", "normalize"

    def __init__(
        self, filters: int, kernel_size: Sequence[int], activation: Any, use_bias: bool,
        kernel_initializer: Any, bias_initializer: Any, kernel_regularizer: Any, bias_regularizer: Any,
        normalize: bool, offset: Any, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(**kwargs)
        self.filters = count(type(self).__name__, "filters", filters)
        sizes, self.offset = filter_layout(type(self).__name__, kernel_size, offset)
        self.kernel_size, self.use_bias, self.normalize = tuple(sizes), use_bias, normalize
        self.activation = keras.activations.get(activation)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.bias_initializer = keras.initializers.get(bias_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.bias_regularizer = keras.regularizers.get(bias_regularizer)

    def build(self, inp_features_shape: Shape) -> None:
        if not inp_features_shape or inp_features_shape[-1] is None:
            raise ArgumentError(
                f"{type(self).__name__}: inp_features must be a tensor with a known number of channels, "
                f"got shape {inp_features_shape}. Give it with tf.ensure_shape."
            )
        self.in_channels = inp_features_shape[-1]
        self.kernel = self._weight(
            "kernel", (*self.kernel_size, self.in_channels), self.kernel_initializer, self.kernel_regularizer
        )
        self.bias = (
            self._weight("bias", (), self.bias_initializer, self.bias_regularizer) if self.use_bias else None
        )

    def _weight(self, name: str, leading: Shape, initializer: Any, regularizer: Any) -> Any:
        shape = *leading, self.filters
        return self.add_weight(
            name=name, shape=shape, initializer=initializer, regularizer=regularizer, autocast=False
        )

    def compute_output_shape(self, inp_features_shape: Shape) -> Shape:
        return *inp_features_shape[:-2], None, self.filters

    def compute_output_spec(
        self, inp_features: Any, inp_positions: Any, out_positions: Any, *others: Any, **options: Any
    ) -> Any:
        shape = *out_positions.shape[:-1], self.filters
        return keras.KerasTensor(shape, self.compute_dtype, **({"ragged": True} if len(shape) > 2 else {}))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "activation": keras.activations.serialize(self.activation),
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "bias_initializer": keras.initializers.serialize(self.bias_initializer),
            "kernel_regularizer": keras.regularizers.serialize(self.kernel_regularizer),
            "bias_regularizer": keras.regularizers.serialize(self.bias_regularizer),
            "offset": self.offset.tolist(),
        }


def _importance(weights: Any, positions: Array) -> Array | None:
    """An importance belongs to the geometry, so it has the dtype of the positions."""
    return None if weights is None else tf.cast(weights, positions.dtype)


@registered
class ContinuousConv(_Convolution):
    """`nervure.nn.ContinuousConv`, which takes `in_channels` from its first input and ignores the argument.

    Its weights are `kernel` [z, y, x, in_channels, filters], `bias`, and `dense.kernel` for the centre.
    """

    _settings = (
        *_Convolution._settings, "align_corners", "coordinate_mapping", "interpolation",
        "radius_search_ignore_query_points", "radius_search_metric", "use_dense_layer_for_center",
    )  # fmt: skip
    nns: Neighbors | None = None

    def __init__(
        self, filters: int, kernel_size: Sequence[int], activation: Any = None, use_bias: bool = True,
        kernel_initializer: Any = "uniform", bias_initializer: Any = "zeros", kernel_regularizer: Any = None,
        bias_regularizer: Any = None, align_corners: bool = True,
        coordinate_mapping: str = "ball_to_cube_radial", interpolation: str = "linear",
        normalize: bool = True, radius_search_ignore_query_points: bool = False,
        radius_search_metric: str = "L2", offset: Any = None,
        window_function: Callable[[Array], Array] | None = None, use_dense_layer_for_center: bool = False,
        dense_kernel_initializer: Any = "glorot_uniform", dense_kernel_regularizer: Any = None,
        in_channels: int | None = None, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(
            filters, kernel_size, activation, use_bias, kernel_initializer,
            bias_initializer, kernel_regularizer, bias_regularizer, normalize, offset, **kwargs,
        )  # fmt: skip
        self.align_corners, self.coordinate_mapping = align_corners, coordinate_mapping
        self.interpolation, self.window_function = interpolation, window_function
        self.radius_search_ignore_query_points = radius_search_ignore_query_points
        self.radius_search_metric = radius_search_metric
        self.use_dense_layer_for_center = use_dense_layer_for_center
        self.dense_kernel_initializer = keras.initializers.get(dense_kernel_initializer)
        self.dense_kernel_regularizer = keras.regularizers.get(dense_kernel_regularizer)
        if use_dense_layer_for_center:
            self.dense = keras.layers.Dense(
                self.filters, use_bias=False, kernel_initializer=self.dense_kernel_initializer,
                kernel_regularizer=self.dense_kernel_regularizer, dtype=self.dtype_policy,
                trainable=self.trainable, name="dense",
            )  # fmt: skip

    def build(self, inp_features_shape: Shape) -> None:
        super().build(inp_features_shape)
        if self.use_dense_layer_for_center:
            self.dense.build(inp_features_shape)

    def call(
        self, inp_features: Array, inp_positions: Array, out_positions: Array, extents: Any,
        inp_importance: Array | None = None, fixed_radius_search_hash_table: Any = None,
        user_neighbors_index: Array | None = None, user_neighbors_row_splits: Array | None = None,
        user_neighbors_importance: Array | None = None,
    ) -> Array:  # fmt: skip
        x = self._tensor("inp_features", inp_features)
        inputs, outputs = self._positions(inp_positions=inp_positions, out_positions=out_positions)
        dtype = tf.as_dtype(self.compute_dtype)
        if dtype not in HALVES and dtype != inputs.dtype:  # only half features may differ from the positions
            dtype, inputs, outputs = tf.float64, tf.cast(inputs, tf.float64), tf.cast(outputs, tf.float64)
        lists = [
            tf.convert_to_tensor(part, dtype_hint=tf.int64) if isinstance(part, list | tuple) else part
            for part in (user_neighbors_index, user_neighbors_row_splits)
        ]
        y, found = convolve_clouds(
            self, tf.cast(self.kernel, dtype), tf.cast(x, dtype), inputs, outputs, extents,
            _importance(inp_importance, inputs), lists[0], lists[1],
            _importance(user_neighbors_importance, inputs),
        )  # fmt: skip
        if found is not None:
            object.__setattr__(self, "nns", found)  # or Keras would track it as part of the model
        y = tf.cast(y, self.compute_dtype)
        y = y + self.dense(x) if self.use_dense_layer_for_center else y
        return self.activation(y + tf.cast(self.bias, y.dtype) if self.use_bias else y)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "window_function": keras.saving.serialize_keras_object(self.window_function),
            "dense_kernel_initializer": keras.initializers.serialize(self.dense_kernel_initializer),
            "dense_kernel_regularizer": keras.regularizers.serialize(self.dense_kernel_regularizer),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ContinuousConv":
        window = keras.saving.deserialize_keras_object(config.get("window_function"))
        return cls(**config | {"window_function": window})


class _SparseConvolution(_Convolution):
    _transposed: ClassVar[bool]

    def __init__(
        self, filters: int, kernel_size: Sequence[int], activation: Any = None, use_bias: bool = True,
        kernel_initializer: Any = "uniform", bias_initializer: Any = "zeros", kernel_regularizer: Any = None,
        bias_regularizer: Any = None, normalize: bool = False, offset: Any = None,
        in_channels: int | None = None, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(
            filters, kernel_size, activation, use_bias, kernel_initializer, bias_initializer,
            kernel_regularizer, bias_regularizer, normalize, offset, **kwargs,
        )  # fmt: skip
        default = default_offset(type(self).__name__, self.kernel_size)
        self.offset = default if offset is None else self.offset

    def _convolve(self, features: Any, inputs: Any, outputs: Any, size: Any, importance: Any) -> Any:
        dtype = self.compute_dtype
        x = tf.cast(self._tensor("inp_features", features, ragged=True), dtype)
        inputs, outputs = self._positions(ragged=True, inp_positions=inputs, out_positions=outputs)
        y = convolve_positions(
            type(self).__name__, x, inputs, outputs, size, _importance(importance, inputs),
            tf.cast(self.kernel, dtype), tf.cast(self.bias, dtype) if self.use_bias else None, self.offset,
            self.normalize, self._transposed,
        )  # fmt: skip
        y = self.activation(y)
        return outputs.with_values(y) if isinstance(outputs, tf.RaggedTensor) else y


@registered
class SparseConv(_SparseConvolution):
    """`nervure.nn.SparseConv`, which takes `in_channels` from its first input and ignores the argument.

    The features and both positions may be `tf.RaggedTensor`s, and the result then is one.
    """

    _transposed = False

    def call(
        self, inp_features: Array, inp_positions: Array, out_positions: Array, voxel_size: Any,
        inp_importance: Array | None = None, fixed_radius_search_hash_table: Any = None,
    ) -> Array:  # fmt: skip
        return self._convolve(inp_features, inp_positions, out_positions, voxel_size, inp_importance)


@registered
class SparseConvTranspose(_SparseConvolution):
    """As `SparseConv`, but each input spreads over the outputs in its own window."""

    _transposed = True

    def call(
        self, inp_features: Array, inp_positions: Array, out_positions: Array, voxel_size: Any,
        out_importance: Array | None = None, fixed_radius_search_hash_table: Any = None,
    ) -> Array:  # fmt: skip
        return self._convolve(inp_features, inp_positions, out_positions, voxel_size, out_importance)
