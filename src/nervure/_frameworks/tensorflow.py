"""The TensorFlow bridge: it takes a `hosted` function, or one op, apart into a call on flat tensors."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf

from nervure._autograd import Tensor
from nervure._frameworks import abstract, bridge_of, builtin, owner
from nervure._frameworks.abstract import Abstract
from nervure._frameworks.calls import Call, OpCall
from nervure._frameworks.hosted import is_tensor_type
from nervure._frameworks.tensorflow_steps import run_call, tensor_of
from nervure._op import Array, Op
from nervure.errors import ArgumentError, DTypeError

NAME = "tensorflow"
TEAM = None
enable_grad = nullcontext
namespace = SimpleNamespace(
    astype=tf.cast,
    float16=tf.float16,
    float32=tf.float32,
    concat=lambda arrays, axis=0: tf.concat(list(arrays), axis),
    full=lambda shape, value, dtype: tf.fill(shape, tf.cast(value, dtype)),
    **{name: getattr(tf, name) for name in ("reshape", "stack", "unstack", "where", "zeros", "zeros_like")},
)


def run(op: Op, arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
    dense = [tf.convert_to_tensor(x) if is_tensor_type(type(x)) else x for x in arrays]
    call, inputs = OpCall.of(op, dense, attributes, tf.Tensor, deferred=not tf.executing_eagerly())

    def describe(inputs: Sequence[Abstract]) -> list[Abstract]:
        results = abstract.run(op, call.arguments(inputs), attributes)
        return [results] if op.single else list(results)

    results = run_call(call, inputs, describe)
    return results[0] if op.single else tuple(results)


def needs_grad(array: Array) -> bool:
    return is_tensor_type(type(array)) and tf.as_dtype(array.dtype).is_floating


def from_numpy(array: Array) -> Array:
    if not isinstance(array, np.ndarray):
        return array
    with tf.init_scope():  # in a graph too, so that structure stays concrete
        return tensor_of(array)


def to_numpy(array: Array) -> np.ndarray:
    array = constant(array)
    if not isinstance(array, np.ndarray):
        raise DTypeError(
            f"this needs the values of a {array.dtype.name} tensor of shape {array.shape}, which is being "
            "traced. Make the call outside tf.function."
        )
    return array


def detach(array: Array) -> Array:
    return tf.stop_gradient(array) if needs_grad(array) else array


def constant(array: Array) -> Array:
    if not is_tensor_type(type(array)):
        return np.asarray(array)
    array = tf.convert_to_tensor(array) if not isinstance(array, tf.Tensor) else array
    return detach(array) if tf.is_symbolic_tensor(array) else np.asarray(array)


def assign(target: Array, result: Array) -> None:
    raise ArgumentError("a TensorFlow tensor cannot be changed in place. Leave out inplace=True.")


def seed() -> tf.Tensor:
    return tf.random.uniform((1,), maxval=2**63 - 1, dtype=tf.int64)


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _map(function, value) for key, value in tree.items()}
    if not isinstance(tree, tuple | list):
        return function(tree)
    items = [_map(function, item) for item in tree]
    return (
        type(tree)(*items) if hasattr(tree, "_fields") else tuple(items) if isinstance(tree, tuple) else items
    )


class _Slot(int):
    """Stands for an array, by its place in a flat list."""


def _filled(tree: Any, arrays: Sequence[Any]) -> Any:
    return _map(lambda x: arrays[x] if type(x) is _Slot else x, tree)


class _Function(Call):
    """The arrays among a function's results, followed by the new values of the inputs that it `updates`."""

    def __init__(
        self, function: Any, arguments: tuple[Any, Any], updates: dict[int, tuple[str, Any]]
    ) -> None:
        self.name, self._function, self._arguments = function.__name__.strip("_"), function, arguments
        self._updates = updates
        self.results: Any = None  # their structure, which every run repeats

    def __call__(self, tensors: Sequence[Tensor]) -> list[Any]:
        inputs = [x.detach().clone() if i in self._updates else x for i, x in enumerate(tensors)]
        outputs = self.flat(self._function, inputs)
        for i, (name, given) in self._updates.items():
            before, after = (builtin.to_numpy(x[i]) for x in (tensors, inputs))
            if not hasattr(given, "assign") and before.tobytes() != after.tobytes():
                raise DTypeError(f"{self.name}: {name} is changed in place, so it must be a tf.Variable.")
        return outputs

    def flat(self, function: Any, inputs: Sequence[Any]) -> list[Any]:
        outputs: list[Any] = []

        def slot(x: Any) -> Any:
            if not isinstance(x, Tensor | Abstract | np.ndarray):
                return x
            outputs.append(x)
            return _Slot(len(outputs) - 1)

        arguments, options = _filled(self._arguments, inputs)
        self.results = _map(slot, function(*arguments, **options))
        return outputs + [inputs[i] for i in self._updates]


@cache
def _parameters(function: Any) -> list[str]:
    return [*inspect.signature(function).parameters]


def host(function: Any, describe: Any, updates: Any, arguments: Any, options: Any) -> Any:
    """Run a `hosted` function."""
    names = _parameters(function)
    given = dict(zip(names, arguments, strict=False)) | options
    if given.get("inplace"):
        assign(None, None)
    if "seed" in names and given.get("seed") is None:
        options = options | {"seed": seed()}
    inputs: list[tf.Tensor] = []
    slots: dict[int, _Slot] = {}  # a tensor that is given twice stays one, which saves work

    def slot(x: Any) -> Any:
        if x is None or isinstance(x, (str, int, float)):
            return x
        if isinstance(x, np.ndarray):
            return x if tf.executing_eagerly() else x.copy()  # a graph must not see later writes
        if not is_tensor_type(type(x)):
            if owner(x) is not None:
                leaves = {
                    name: y for name, value in given.items() for y in tf.nest.flatten(value) if owner(y)
                }
                bridge_of(function.__name__, **leaves)  # raises, and names the two frameworks' arguments
            return np.dtype(x.as_numpy_dtype) if isinstance(x, tf.DType) else x
        if id(x) not in slots:
            slots[id(x)] = _Slot(len(inputs))
            inputs.append(tf.convert_to_tensor(x))
        return slots[id(x)]

    tree = _map(slot, (arguments, options))
    changed = () if updates is None else updates(given)
    if not tf.executing_eagerly() and any(isinstance(given.get(name), np.ndarray) for name in changed):
        raise DTypeError(f"{function.__name__}: in a graph, {' and '.join(changed)} must be tf.Variables.")
    written: dict[int, tuple[str, Any]] = {
        slots[id(x)]: (name, x) for name in changed if id(x := given.get(name)) in slots
    }
    call = _Function(function, tree, written)
    outputs = run_call(call, inputs, lambda arrays: call.flat(describe, arrays))
    for (_, target), value in zip(written.values(), outputs[len(outputs) - len(written) :], strict=True):
        if hasattr(target, "assign"):
            target.assign(value)
    return _filled(call.results, outputs)
