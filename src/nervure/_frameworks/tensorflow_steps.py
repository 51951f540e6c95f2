"""A `Call` as one step of TensorFlow, run at once or placed in a graph, with gradients of every order."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import forwardprop_util, record

from nervure._autograd import Tensor
from nervure._frameworks import builtin
from nervure._frameworks.abstract import OPEN, Abstract, known
from nervure._frameworks.calls import Call, Derivative, Flags, chosen, filled, pull_back, spread, tensors_of
from nervure._runtime import memory
from nervure._runtime.precision import BFLOAT16
from nervure.errors import ArgumentError, UnsupportedError

Describe = Callable[[Sequence[Abstract]], list[Any]]


def tensor_of(array: np.ndarray) -> tf.Tensor:
    """The same memory where that is safe. TensorFlow aborts the process on a buffer that is not aligned."""
    shareable = array.size and array.flags.c_contiguous and array.flags.writeable and array.dtype.isnative
    if not shareable or array.ctypes.data % memory.ALIGNMENT or array.dtype.kind not in "fiuV":
        return tf.constant(array)
    if array.dtype == BFLOAT16:
        return tf.bitcast(tensor_of(array.view(np.uint16)), tf.bfloat16)
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())


class _Tape(NamedTuple):
    """One run of a call on the built-in engine."""

    inputs: list[Tensor]
    outputs: list[Any]

    @staticmethod
    def of(call: Call, arrays: Sequence[Any], needs: Flags) -> "_Tape":
        inputs = tensors_of([*map(np.asarray, arrays)], needs)
        with builtin.enable_grad():
            return _Tape(inputs, call(inputs))

    def gradients(self, needs: Flags, given: Flags, grads: Sequence[Any]) -> list[Tensor | None]:
        tensors = [builtin.from_numpy(np.asarray(grad)) for grad in grads]
        return pull_back(chosen(self.outputs, given), chosen(self.inputs, needs), tensors, recorded=False)


def _watched(call: Call, inputs: Sequence[tf.Tensor]) -> list[bool]:
    """The inputs whose gradient a tape that is open now may ask for. TensorFlow has no public way to tell."""
    if not record.could_possibly_record():
        return [False] * len(inputs)
    if forwardprop_util.pack_tangents(list(inputs)).tangents:  # TensorFlow would drop them
        raise UnsupportedError(f"{call.name} has no forward-mode derivative. Use tf.GradientTape.")
    return [x.dtype.is_floating and record.should_record_backprop([x]) for x in inputs]


def _dense(grads: Sequence[Any], live: Flags) -> tuple[list[bool], list[tf.Tensor]]:
    given = [grad is not None for grad in spread(grads, live)]
    return given, [tf.convert_to_tensor(grad) for grad in grads if grad is not None]  # not IndexedSlices


def _captured(tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """A backward pass may be a graph of its own, and the one after it can reach only that graph's tensors."""
    return [*map(tf.identity, tensors)]


def _derivative(call: Call, inputs: Sequence[Any], needs: Flags, given: Flags, grads: Sequence[Any]) -> Any:
    def describe(arrays: Sequence[Abstract]) -> list[Abstract]:
        sources = frozenset(range(len(arrays)))
        return [Abstract(x.shape, x.dtype, sources) for x in chosen(arrays[: len(needs)], needs)]

    return run_call(Derivative(call, needs, given), _captured([*inputs, *grads]), describe)


def run_call(call: Call, inputs: Sequence[tf.Tensor], describe: Describe) -> list[tf.Tensor]:
    return _run_now(call, inputs) if tf.executing_eagerly() else _place(call, inputs, describe)


def _run_now(call: Call, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    needs = _watched(call, inputs)
    if not any(needs):
        return [*map(tensor_of, call.run([*map(np.asarray, inputs)]))]
    tape = _Tape.of(call, inputs, needs)
    outputs = [tensor_of(builtin.to_numpy(y)) for y in tape.outputs]
    live = [isinstance(y, Tensor) and y.requires_grad for y in tape.outputs]

    def backward(*upstream: Any) -> list[Any]:
        given, grads = _dense(upstream, live)
        if not tf.executing_eagerly() or any(_watched(call, [*inputs, *grads])):
            return _derivative(call, inputs, needs, given, grads)
        found = tape.gradients(needs, given, grads)
        return [None if grad is None else tensor_of(builtin.to_numpy(grad)) for grad in found]

    if any(live):
        record.record_operation(call.name, chosen(outputs, live), chosen(inputs, needs), backward)
    return outputs


_tapes: dict[int, _Tape] = {}
_keys = itertools.count()


def _ticket(tape: _Tape) -> np.ndarray:
    """An array that names `tape`, and keeps it for as long as TensorFlow keeps the array's memory."""
    ticket, key = memory.empty((1,), np.int64), next(_keys)
    ticket[0], _tapes[key] = key, tape
    weakref.finalize(ticket, _tapes.pop, key)
    return ticket


def _callback(
    name: str, function: Any, inputs: Sequence[tf.Tensor], results: Sequence[Any]
) -> list[tf.Tensor]:
    def converted(*arrays: Any) -> list[np.ndarray]:
        found = map(builtin.to_numpy, function(*arrays))
        return [y.astype(spec.dtype, copy=False) for y, spec in zip(found, results, strict=True)]

    # Stateless, so that a gradient which nothing reads is pruned from the graph.
    types = [tf.as_dtype(spec.dtype) for spec in results]
    outputs = tf.numpy_function(converted, list(inputs), types, stateful=False, name=f"nervure_{name}")
    return [tf.ensure_shape(y, [*map(known, spec.shape)]) for y, spec in zip(outputs, results, strict=True)]


def _abstract(name: str, number: int, x: tf.Tensor) -> Abstract:
    if x.shape.rank is None:
        raise ArgumentError(f"{name}: the rank of {x.name} is not known. Give it with tf.ensure_shape.")
    sources = frozenset([number] if x.dtype.is_floating else [])
    return Abstract([OPEN if n is None else n for n in x.shape], x.dtype.as_numpy_dtype, sources)


def _place(call: Call, inputs: Sequence[tf.Tensor], describe: Describe) -> list[tf.Tensor]:
    if tf.__internal__.get_enclosing_xla_context() is not None:
        raise UnsupportedError(
            f"{call.name}: XLA cannot compile a call of nervure's kernels. Pass jit_compile=False."
        )
    arrays = [_abstract(call.name, *item) for item in enumerate(inputs)]
    results = describe(arrays)
    live = [isinstance(y, Abstract) and bool(y.sources) and tf.as_dtype(y.dtype).is_floating for y in results]
    sources = frozenset().union(*[y.sources for y in chosen(results, live)])
    reached = [i in sources and x.dtype.is_floating for i, x in enumerate(inputs)]
    # A tape outside the graph may later ask for any gradient. Those that a tape inside it watches are
    # recorded on the way, and the rest run the call again if they are ever read.
    needs = [a and b for a, b in zip(reached, _watched(call, inputs), strict=True)]
    rest = [a and not b for a, b in zip(reached, needs, strict=True)]

    def forward(*values: Any) -> list[Any]:
        tape = _Tape.of(call, values, needs)
        return [*tape.outputs, _ticket(tape) if any(needs) else np.zeros(1, np.int64)]

    with record.stop_recording():
        constants = [*map(tf.stop_gradient, inputs)]
        *outputs, ticket = _callback(call.name, forward, constants, [*results, Abstract((1,), np.int64)])
    if not any(live):
        return outputs

    def recorded(given: Flags, grads: Sequence[Any]) -> list[Any]:
        wanted = chosen(arrays, needs)

        def backward(key: np.ndarray, *values: Any) -> list[Any]:
            tape = _tapes.get(int(key[0])) or _Tape.of(call, values[: len(needs)], needs)
            return filled(tape.gradients(needs, given, values[len(needs) :]), chosen(tape.inputs, needs))

        @tf.custom_gradient
        def step(*tensors: tf.Tensor) -> Any:
            def second(*upstream: Any) -> list[Any]:
                floats = [x.dtype.is_floating for x in tensors]
                inner = Derivative(call, needs, given)
                return spread(
                    _derivative(inner, tensors, floats, *_dense(upstream, [True] * len(wanted))), floats
                )

            return _callback(f"{call.name}_grad", backward, [ticket, *tensors], wanted), second

        return step(*_captured([*inputs, *grads]))

    @tf.custom_gradient
    def attach(*_: tf.Tensor) -> Any:
        def backward(*upstream: Any) -> list[Any]:
            given, grads = _dense(upstream, live)
            first = spread(recorded(given, grads) if any(needs) else [], needs)
            later = spread(_derivative(call, inputs, rest, given, grads) if any(rest) else [], rest)
            return chosen([b if a is None else a for a, b in zip(first, later, strict=True)], reached)

        return chosen(outputs, live), backward

    attached = spread(attach(*chosen(inputs, reached)), live)
    return [y if z is None else z for y, z in zip(outputs, attached, strict=True)]
