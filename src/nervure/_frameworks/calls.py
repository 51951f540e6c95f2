"""Work for frameworks that transform a function instead of recording it.

A `Call` maps a flat list of arrays to another, and its derivative is a `Call` again. Backward rules run
inside one, on the built-in engine, so a framework needs none of the methods that rules are written in.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nervure import _autograd
from nervure._autograd import Tensor
from nervure._autograd._arrays import gpu_of
from nervure._frameworks import builtin
from nervure._op import Backward, Op, Spec

Flags = Sequence[bool]


def chosen(items: Sequence[Any], flags: Flags) -> list[Any]:
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def spread(items: Sequence[Any], flags: Flags) -> list[Any]:
    """The inverse of `chosen`."""
    found = iter(items)
    return [next(found) if flag else None for flag in flags]


def tensors_of(arrays: Sequence[np.ndarray], needs: Flags) -> list[Tensor]:
    tensors = map(builtin.from_numpy, arrays)
    return [x.requires_grad_() if need else x for x, need in zip(tensors, needs, strict=True)]


def pull_back(
    outputs: Sequence[Any], inputs: Sequence[Tensor], grads: Sequence[Tensor], *, recorded: bool
) -> list[Tensor | None]:
    """The gradient of each input, or None if no output depends on it. The tape stays whole."""
    live = [isinstance(y, Tensor) and y.requires_grad for y in outputs]
    if not any(live):
        return [None] * len(inputs)
    outputs, grads = chosen(outputs, live), chosen(grads, live)
    return [*_autograd.grad(outputs, inputs, grads, recorded, retain_graph=True, allow_unused=True)]


def filled(grads: Sequence[Any], inputs: Sequence[Spec], gpu: Any = None) -> list[Tensor]:
    """Gradients in the dtypes of their inputs, with zeros for None."""
    return [
        builtin.namespace.zeros(x.shape, dtype=x.dtype, device=gpu)
        if grad is None
        else builtin.namespace.astype(builtin.from_numpy(grad), x.dtype, copy=False)
        for grad, x in zip(grads, inputs, strict=True)
    ]


def _gpu_among(tensors: Sequence[Tensor]) -> Any:
    return next((gpu_of(x._data) for x in tensors if not x.is_cpu), None)


class Call:
    name: str

    def __call__(self, tensors: Sequence[Tensor]) -> list[Any]:
        raise NotImplementedError

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [*map(builtin.to_numpy, self([*map(builtin.from_numpy, arrays)]))]

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        """Those of the outputs."""
        raise NotImplementedError

    def kept(self, inputs: Sequence[Spec], needs: Flags) -> list[int]:
        """What the backward pass will read, as places among the inputs followed by the outputs."""
        return [*range(len(inputs))]

    def reverse(self, inputs: Sequence[Spec], needs: Flags, given: Flags) -> Call:
        """From what was `kept`, and the outputs' gradients that are `given`, to those that it `needs`."""
        return Derivative(self, needs, given)


class Derivative(Call):
    """The backward pass of any call, by running it again on the tape."""

    def __init__(self, call: Call, needs: Flags, given: Flags) -> None:
        self.name, self._call, self._needs, self._given = f"{call.name}_grad", call, needs, given

    def __call__(self, tensors: Sequence[Tensor]) -> list[Any]:
        inputs, grads = tensors[: len(self._needs)], tensors[len(self._needs) :]
        nested = any(map(builtin.needs_grad, tensors))
        with builtin.enable_grad():
            inputs = [
                x.detach().requires_grad_() if need and not x.requires_grad else x
                for x, need in zip(inputs, self._needs, strict=True)
            ]
            wanted = chosen(inputs, self._needs)
            found = pull_back(chosen(self._call(inputs), self._given), wanted, grads, recorded=nested)
        return filled(found, wanted, _gpu_among(tensors))

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        return chosen(inputs[: len(self._needs)], self._needs)


class _Place(int):
    """Stands for an array of the framework, by its place among a call's inputs."""


class OpCall(Call):
    """An op on the arrays of a framework. The call itself holds the NumPy ones."""

    def __init__(self, op: Op, arrays: Sequence[Any], attributes: dict[str, Any]) -> None:
        self.name, self.op, self.attributes, self._arrays = op.name, op, attributes, arrays

    @classmethod
    def of(
        cls, op: Op, arrays: Sequence[Any], attributes: dict[str, Any], foreign: type, *, deferred: bool
    ) -> tuple[OpCall, list[Any]]:
        """The call, and its inputs. If any of it is `deferred`, it copies the NumPy arrays of users."""
        inputs: list[Any] = []

        def place(array: Any) -> Any:
            if isinstance(array, foreign):
                inputs.append(array)
                return _Place(len(inputs) - 1)
            return np.asarray(array) if isinstance(array, np.ndarray) else array

        arrays = [x.copy() if deferred and isinstance(x, np.ndarray) else x for x in arrays]
        return cls(op, _mapped(place, arrays), attributes), inputs

    def arguments(self, inputs: Sequence[Any]) -> list[Any]:
        """The op's arrays. Structure has no gradient, so a bundle gets bare arrays and never `Tensor`s."""
        arrays = _mapped(lambda x: inputs[x] if type(x) is _Place else x, self._arrays)
        return [builtin.bare(x) if i in self.op.bundles else x for i, x in enumerate(arrays)]

    def _listed(self, results: Any) -> list[Any]:
        return [results] if self.op.single else list(results)

    def __call__(self, tensors: Sequence[Tensor]) -> list[Any]:
        return self._listed(builtin.run(self.op, self.arguments(tensors), self.attributes))

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._listed(self.op.run(self.arguments(arrays), self.attributes))

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        return self._listed(self.op.describe(*self.arguments(inputs), **self.attributes))

    def needed(self, needs: Flags) -> list[bool]:
        """`needs` for each of the op's inputs."""
        return [type(x) is _Place and needs[x] for x in self._arrays]

    def kept(self, inputs: Sequence[Spec], needs: Flags) -> list[int]:
        read, outputs = Backward(self.op, self.attributes, self.needed(needs)).reads
        parts = [x for i, x in enumerate(self._arrays) if i in read or i in self.op.bundles]
        places = [x for part in parts for x in (part if isinstance(part, tuple) else [part])]
        return [int(x) for x in places if type(x) is _Place] + [len(inputs) + i for i in outputs]

    def reverse(self, inputs: Sequence[Spec], needs: Flags, given: Flags) -> Call:
        return _Rules(self, inputs, needs, given)


class _Rules(Call):
    """The backward pass of an op, by its declared rules."""

    def __init__(self, call: OpCall, inputs: Sequence[Spec], needs: Flags, given: Flags) -> None:
        self.name, self._call, self._given = f"{call.name}_grad", call, given
        self._inputs, self._needs, self._kept = inputs, needs, call.kept(inputs, needs)

    def __call__(self, tensors: Sequence[Tensor]) -> list[Any]:
        call, count = self._call, len(self._inputs)
        # An input that was not kept is read for its shape at most.
        values: list[Any] = [*self._inputs, *[None] * call.op.outputs]
        for place, tensor in zip(self._kept, tensors, strict=False):
            values[place] = tensor
        needed = call.needed(self._needs)
        backward = Backward(call.op, call.attributes, needed)
        saved = [*map(builtin.from_numpy, backward.select(call.arguments(values), values[count:]))]
        saved = builtin.for_rules(saved, gpu := _gpu_among(tensors))
        found = backward(spread(tensors[len(self._kept) :], self._given), saved, needed)
        return filled(chosen(found, needed), self.specs(()), gpu)

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        return chosen(self._inputs, self._needs)


def _mapped(function: Callable[[Any], Any], arrays: Sequence[Any]) -> list[Any]:
    """`function` of each array of an op, and of each member of a bundle."""
    return [type(x)(*map(function, x)) if isinstance(x, tuple) else function(x) for x in arrays]
