"""The bridge to the built-in `Tensor`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nervure import _autograd
from nervure._autograd import Tensor, is_grad_enabled, record
from nervure._frameworks import numpy as numpy_bridge
from nervure._op import Array, Backward, Op

NAME = "nervure"
namespace = _autograd.namespace


def run(op: Op, arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
    results = op.run([to_numpy(a) if isinstance(a, Tensor | np.ndarray) else a for a in arrays], attributes)
    outputs = [Tensor._wrap(results)] if op.single else [Tensor._wrap(result) for result in results]
    needs = [needs_grad(a) for a in arrays]
    if any(needs):
        # A NumPy input is copied if it is saved: the tape cannot see later writes to it.
        backward = Backward(op, attributes, needs)
        saved = [
            Tensor._wrap(a.copy()) if isinstance(a, np.ndarray) else a
            for a in backward.select(arrays, outputs)
        ]
        record(op.name, outputs, [a if isinstance(a, Tensor) else None for a in arrays], saved, backward)
    return outputs[0] if op.single else tuple(outputs)


def needs_grad(array: Array) -> bool:
    return isinstance(array, Tensor) and array.requires_grad and is_grad_enabled()


def from_numpy(array: Array) -> Array:
    return Tensor._wrap(np.asarray(array)) if isinstance(array, np.ndarray) else array


def to_numpy(array: Array) -> np.ndarray:
    return array._data if isinstance(array, Tensor) else np.asarray(array)


def assign(target: Array, result: Array) -> None:
    _autograd._inplace.assign(target, result)


def seed() -> Tensor:
    return Tensor._wrap(numpy_bridge.seed())


def grad(outputs: Sequence[Array], inputs: Sequence[Array], grads: Sequence[Array]) -> Sequence[Array]:
    return _autograd.grad(outputs, inputs, grads, create_graph=True, allow_unused=True)
