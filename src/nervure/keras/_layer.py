"""What the Keras layers share: their backend, their saved settings, and the dtypes of their inputs."""

from typing import Any, ClassVar

import keras
import tensorflow as tf

from nervure._op import Array
from nervure.errors import DTypeError, UnsupportedError

HALVES = tf.float16, tf.bfloat16
registered = keras.saving.register_keras_serializable("nervure")


class PointLayer(keras.layers.Layer):
    _settings: ClassVar[tuple[str, ...]]  # the constructor's arguments that are saved as they are

    def __init__(self, **kwargs: Any) -> None:
        if (backend := keras.backend.backend()) != "tensorflow":
            raise UnsupportedError(
                f"{type(self).__name__}: nervure.keras needs Keras's TensorFlow backend, got {backend!r}. "
                "Set KERAS_BACKEND=tensorflow before importing Keras."
            )
        # Keras would lower positions along with features, so each layer casts for itself.
        super().__init__(**{**kwargs, "autocast": False})
        self.supports_jit = False  # XLA cannot compile a callback
        self._allow_non_tensor_positional_args = True  # Open3D's programs pass a radius by position

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {name: getattr(self, name) for name in self._settings}

    def _trackable_children(self, save_type: str = "checkpoint", **options: Any) -> Any:
        # TensorFlow would write the file, and fail only when another process came to run it.
        if save_type == "savedmodel":
            raise UnsupportedError(
                f"{type(self).__name__}: a SavedModel cannot hold the Python callback that runs this layer. "
                'Use model.save("name.keras"), and import nervure.keras where it is loaded.'
            )
        return super()._trackable_children(save_type, **options)

    def _tensor(self, name: str, x: Any, ragged: bool = False) -> Array:
        caller = type(self).__name__
        if x is None:
            raise DTypeError(f"{caller}: {name} must be a tensor, got None.")
        if not isinstance(x, tf.RaggedTensor):
            return tf.convert_to_tensor(x, dtype_hint=tf.float32 if isinstance(x, list | tuple) else None)
        if not ragged:
            raise DTypeError(f"{caller}: {name} cannot be a RaggedTensor. Give one cloud at a time.")
        if x.ragged_rank != 1:
            raise DTypeError(
                f"{caller}: only the points of {name} may be ragged, got ragged_rank {x.ragged_rank}. "
                "Build it with ragged_rank=1."
            )
        return x

    def _positions(self, ragged: bool = False, **given: Any) -> list[Array]:
        """Tensors of one dtype, the widest of theirs."""
        clouds = [self._tensor(name, x, ragged) for name, x in given.items()]
        for name, x in zip(given, clouds, strict=True):
            if x.dtype in HALVES:
                raise DTypeError(
                    f"{type(self).__name__}: {name} must be float32 or float64, got {x.dtype.name}. If an "
                    "outer layer or model lowered it for mixed precision, create that with autocast=False."
                )
        wide = any(x.dtype == tf.float64 for x in clouds)
        return [tf.cast(x, tf.float64) for x in clouds] if wide else clouds
