"""A function of `nervure.points`, called as TensorFlow's generated ops are."""

import inspect
from collections import namedtuple
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

# The inputs that need not be real. A list for any other holds real numbers, even if they are whole.
_INTEGERS = {"splits": tf.int64, "index": tf.int32, "indices": tf.int32, "idx": tf.int32, "batches": tf.int32}
_ANY_DTYPE = ("values", "default_value", "features", "inp_neighbors_attributes", "pooled_features_gradient")


def _real_dtype(arguments: dict[str, Any]) -> tf.DType:
    """That of the first real tensor, or else of the first real NumPy array."""
    arrays = [x for name, x in arguments.items() if name not in _ANY_DTYPE and getattr(x, "shape", ()) != ()]
    dtypes = [x.dtype for x in sorted(arrays, key=lambda x: isinstance(x, np.ndarray))]
    return next((real for dtype in dtypes for real in (tf.float32, tf.float64) if real == dtype), tf.float32)


def _tensor(name: str, value: Any, real: tf.DType) -> Any:
    integer = _INTEGERS.get(name.rpartition("_")[2])
    if isinstance(value, list | tuple):
        return tf.convert_to_tensor(value, dtype_hint=None if name in _ANY_DTYPE else integer or real)
    if not isinstance(value, np.ndarray) or not value.ndim:
        return value
    kept = (
        integer is not None or name in _ANY_DTYPE or value.dtype in (np.float16, tf.bfloat16.as_numpy_dtype)
    )
    return tf.convert_to_tensor(value, dtype_hint=None if kept else real)


def adapted(function: Callable[..., Any], outputs: str = "", **defaults: Any) -> Callable[..., Any]:
    """`function` with `name=`, other `defaults`, and its results named `outputs` if those are given."""
    declared = inspect.signature(function).parameters
    own = {name: p for name, p in declared.items() if p.kind is not p.KEYWORD_ONLY}  # those are not Open3D's
    parameters = [p.replace(default=defaults.get(name, p.default)) for name, p in own.items()]
    parameters.append(inspect.Parameter("name", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None))
    if "filters" in own:
        parameters.append(inspect.Parameter("output_type", inspect.Parameter.KEYWORD_ONLY, default=None))
    signature, title = inspect.Signature(parameters), function.__name__.strip("_")
    results: Any = namedtuple(title, outputs) if outputs else None

    @tf.autograph.experimental.do_not_convert
    def call(*arguments: Any, **options: Any) -> Any:
        try:
            given = defaults | signature.bind(*arguments, **options).arguments
        except TypeError as error:
            raise TypeError(f"{title}: {error}") from None
        scope, dtype = given.pop("name", None), given.pop("output_type", None)
        with tf.name_scope(scope or title):
            real = _real_dtype(given)
            y = function(**{name: _tensor(name, value, real) for name, value in given.items()})
            return results(*y) if results else y if dtype is None else tf.cast(y, dtype)

    call.__name__ = call.__qualname__ = title
    call.__doc__, call.__signature__ = function.__doc__, signature
    call.__module__ = __name__.replace("_adapter", "ops")
    return call
