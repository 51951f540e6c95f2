"""The bridge to the built-in `Tensor`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nervure import _autograd
from nervure._autograd import Tensor, is_grad_enabled, record
from nervure._autograd._operands import astype
from nervure._autograd._tape import mode
from nervure._frameworks import numpy as numpy_bridge
from nervure._op import Array, Backward, Op

NAME = "nervure"
TEAM = None
namespace = _autograd.namespace
enable_grad = partial(_autograd._walk._GradMode, True)

_wrap = Tensor._wrap


def _autocast(op: Op, arrays: Sequence[Any], low: np.dtype) -> list[Any]:
    dtypes = [a.dtype if isinstance(a, (Tensor, np.ndarray)) else None for a in arrays]
    targets = op.autocast(dtypes, low)
    return [a if dtype is None else astype(a, dtype) for a, dtype in zip(arrays, targets, strict=True)]


def run(op: Op, arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
    if mode.low is not None:
        arrays = _autocast(op, arrays, mode.low)
    plain: list[Any] = []
    recorded = False
    for a in arrays:
        if isinstance(a, Tensor):
            plain.append(a._data)
            recorded = recorded or a._node is not None
        elif isinstance(a, tuple) and isinstance(a[0], Tensor):
            plain.append(type(a)(*[x._data if isinstance(x, Tensor) else x for x in a]))
        else:
            plain.append(np.asarray(a) if isinstance(a, np.ndarray) else a)
    results = op.run(plain, attributes)
    outputs = (_wrap(results),) if op.single else tuple(map(_wrap, results))
    if recorded and mode.enabled:
        inputs = [a if isinstance(a, Tensor) else None for a in arrays]
        backward = Backward(op, attributes, [a is not None and a._node is not None for a in inputs])
        # A NumPy input is copied if it is saved: the tape cannot see later writes to it.
        saved = [
            _wrap(np.array(a)) if isinstance(a, np.ndarray) else a for a in backward.select(arrays, outputs)
        ]
        record(op.name, outputs, inputs, saved, backward)
    return outputs[0] if op.single else outputs


def needs_grad(array: Array) -> bool:
    return isinstance(array, Tensor) and array.requires_grad and is_grad_enabled()


def from_numpy(array: Array) -> Array:
    return _wrap(np.asarray(array)) if isinstance(array, np.ndarray) else array


def to_numpy(array: Array) -> np.ndarray:
    return array._data if isinstance(array, Tensor) else np.asarray(array)


def detach(array: Array) -> Array:
    return array.detach() if isinstance(array, Tensor) else array


constant = to_numpy


def assign(target: Array, result: Array) -> None:
    _autograd._inplace.assign(target, result)


def seed() -> Tensor:
    return _wrap(numpy_bridge.seed())


def grad(outputs: Sequence[Array], inputs: Sequence[Array], grads: Sequence[Array]) -> Sequence[Array]:
    return _autograd.grad(outputs, inputs, grads, create_graph=True, allow_unused=True)
