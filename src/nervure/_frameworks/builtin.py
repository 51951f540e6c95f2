"""The bridge to the built-in `Tensor`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from nervure import _autograd
from nervure._autograd import Tensor, is_grad_enabled, record
from nervure._autograd._arrays import on_host
from nervure._autograd._operands import astype, moved
from nervure._autograd._tape import mode
from nervure._device import is_resident
from nervure._frameworks import numpy as numpy_bridge
from nervure._op import Array, Backward, Op

NAME = "nervure"
TEAM = None
namespace = _autograd.namespace
enable_grad = partial(_autograd._walk._GradMode, True)

_wrap = Tensor._wrap


def _autocast(op: Op, arrays: Sequence[Any], low: np.dtype) -> list[Any]:
    dtypes = [a.dtype if isinstance(a, (Tensor, ndarray)) else None for a in arrays]
    targets = op.autocast(dtypes, low)
    return [a if dtype is None else astype(a, dtype) for a, dtype in zip(arrays, targets, strict=True)]


def bare(a: Any) -> Any:
    """What a `Tensor`, or each one in a bundle, holds."""
    if isinstance(a, tuple):
        return type(a)(*[x._data if isinstance(x, Tensor) else x for x in a])  # a `Spec` is a tuple too
    return a._data if isinstance(a, Tensor) else a


def run(op: Op, arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
    plain: list[Any] = []
    recorded = False
    for a in arrays:
        if isinstance(a, Tensor):
            recorded = recorded or a._node is not None
            first = a = a._data
        elif isinstance(a, tuple):
            a = bare(a) if isinstance(a[0], Tensor) else a
            first = a[0]
        else:
            first = a = np.asarray(a) if isinstance(a, ndarray) else a
        if not isinstance(first, ndarray) and first is not None and is_resident(first):
            return _run_on_gpu(op, arrays, attributes)
        plain.append(a)
    if mode.low is not None:
        arrays = _autocast(op, arrays, mode.low)
        plain = [a._data if isinstance(a, Tensor) else old for a, old in zip(arrays, plain, strict=True)]
    return _finished(op, arrays, attributes, op.run(plain, attributes), recorded)


def _run_on_gpu(op: Op, arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
    from nervure._device import ops
    from nervure._device.tensors import tensor_of

    # Given as PyTorch's, floats that a user left on the host are refused, where NumPy's are copied.
    held = [tensor_of(a._data) if isinstance(a, Tensor) and a.is_cpu else bare(a) for a in arrays]
    device = ops.device_of(op, held)
    arrays = [
        moved(a, device) if needs_grad(a) else a if isinstance(a, ndarray) else from_numpy(a) for a in arrays
    ]
    if mode.low is not None:
        arrays = _autocast(op, arrays, mode.low)
    results = ops.run(op, [*map(bare, arrays)], attributes)
    return _finished(op, arrays, attributes, results, any(map(needs_grad, arrays)), device)


def _finished(
    op: Op, arrays: Sequence[Any], attributes: dict[str, Any], results: Any, recorded: bool, gpu: Any = None
) -> Any:
    outputs = (_wrap(results),) if op.single else tuple(map(_wrap, results))
    if recorded and mode.enabled:
        inputs = [a if isinstance(a, Tensor) else None for a in arrays]
        backward = Backward(op, attributes, [a is not None and a._node is not None for a in inputs])
        # A NumPy input is copied if it is saved: the tape cannot see later writes to it.
        saved = [
            _wrap(np.array(a)) if isinstance(a, ndarray) else a for a in backward.select(arrays, outputs)
        ]
        record(op.name, outputs, inputs, saved if gpu is None else for_rules(saved, gpu), backward)
    return outputs[0] if op.single else outputs


def for_rules(saved: list[Any], gpu: Any) -> list[Any]:
    """Saved floats where the op ran. Integers stay, since an entry may want to read them with no wait."""
    return [moved(a, gpu) if a is not None and a.is_floating_point() else a for a in saved]


def needs_grad(array: Array) -> bool:
    return isinstance(array, Tensor) and array.requires_grad and is_grad_enabled()


def from_numpy(array: Array) -> Array:
    """It also wraps a plain tensor on a GPU, which is what structure is made of there."""
    if isinstance(array, ndarray):
        return _wrap(np.asarray(array))
    return array if isinstance(array, Tensor) or not is_resident(array) else _wrap(array.detach())


def to_numpy(array: Array) -> np.ndarray:
    if isinstance(array, Tensor):
        return on_host(array._data)
    return on_host(array) if is_resident(array) else np.asarray(array)


def detach(array: Array) -> Array:
    return array.detach() if isinstance(array, Tensor) else array


def constant(array: Array) -> Array:
    if isinstance(array, Tensor):
        return array._data if isinstance(array._data, ndarray) else array.detach()
    return array if is_resident(array) else np.asarray(array)


def assign(target: Array, result: Array) -> None:
    _autograd._inplace.assign(target, result)


def seed() -> Tensor:
    return _wrap(numpy_bridge.seed())


def grad(outputs: Sequence[Array], inputs: Sequence[Array], grads: Sequence[Array]) -> Sequence[Array]:
    return _autograd.grad(outputs, inputs, grads, create_graph=True, allow_unused=True)
