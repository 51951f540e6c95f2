"""The PyTorch bridge: a light path for eager calls, and one registered operator per op for compilers."""

from collections.abc import Sequence
from typing import Any

import array_api_compat.torch
import numpy as np
import torch
from torch.autograd import forward_ad

from nervure import _op
from nervure._op import Array, Backward, Op, Spec
from nervure._runtime.precision import BFLOAT16
from nervure._runtime.team import find_team, host_team
from nervure.errors import DTypeError

NAME = "torch"
namespace = array_api_compat.torch
enable_grad = torch.enable_grad

TEAM = find_team(torch._C.__file__, torch.get_num_threads)
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_SCHEMA_TYPES = {int: "SymInt", float: "float", bool: "bool", str: "str", tuple[int, ...]: "SymInt[]"}
_LIBRARY = torch.library.Library("nervure", "FRAGMENT")


def run(op: Op, arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
    if torch.compiler.is_compiling():
        return _call_operator(op, arrays, attributes)
    recorded = False
    for array in arrays:
        if type(array) in _PLAIN:
            recorded = recorded or array.requires_grad
        elif array is not None and not isinstance(array, tuple) and isinstance(array, torch.Tensor):
            return _call_operator(op, arrays, attributes)  # a fake or functional tensor has no memory to read
    # Under forward mode or torch.func, PyTorch refuses the Function, so a tangent is never silently lost.
    transformed = forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
    if transformed or (recorded and torch.is_grad_enabled()):
        return _Recorded.apply(op, attributes, *arrays)
    return _compute(op, arrays, attributes)


def needs_grad(array: Array) -> bool:
    return isinstance(array, torch.Tensor) and array.requires_grad and torch.is_grad_enabled()


def from_numpy(array: Array) -> Array:
    if not isinstance(array, np.ndarray):
        return array
    if not torch.compiler.is_compiling() and (not array.flags.writeable or min(array.strides, default=0) < 0):
        array = array.copy()  # PyTorch can represent neither
    return torch.from_numpy(array) if torch.compiler.is_compiling() else _tensor(array)


def _tensor(array: np.ndarray) -> torch.Tensor:
    if array.dtype.kind == "V" and array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(array: Array) -> np.ndarray:
    if not isinstance(array, torch.Tensor):
        return np.asarray(array)
    if not array.is_cpu or array.layout is not torch.strided:
        raise DTypeError(
            f"nervure's kernels read dense CPU tensors, got layout {array.layout} on {array.device}. "
            "Convert it with .cpu() or .to_dense()."
        )
    if array.dtype is torch.bfloat16:
        return array.detach().view(torch.int16).numpy().view(BFLOAT16)
    return array.detach().numpy() if torch.compiler.is_compiling() else array.numpy(force=True)


def assign(target: Array, result: Array) -> None:
    target[...] = result


def seed() -> torch.Tensor:
    return torch.randint(2**63 - 1, (1,))


def grad(outputs: Sequence[Array], inputs: Sequence[Array], grads: Sequence[Array]) -> Sequence[Array]:
    return torch.autograd.grad(outputs, inputs, grads, create_graph=True, allow_unused=True)


def _view(array: Any) -> Any:
    if type(array) in _PLAIN and array.dtype is not torch.bfloat16:
        try:
            return array.numpy()
        except (RuntimeError, TypeError):  # it needs detaching, or a clearer error
            pass
    if not isinstance(array, tuple):
        return None if array is None else to_numpy(array)
    # A bundle holds NumPy arrays, except on its way back from a registered operator.
    return array if type(array[0]) is np.ndarray else type(array)(*map(_view, array))


def _compute(op: Op, arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
    token = host_team.set(TEAM)
    try:
        results = op.run([*map(_view, arrays)], attributes)
    finally:
        host_team.reset(token)
    return _tensor(results) if op.single else tuple(map(_tensor, results))


def _remember(ctx: Any, op: Op, arrays: Any, attributes: Any, results: Any, needs: Sequence[bool]) -> None:
    ctx.rules = Backward(op, attributes, needs)
    saved = ctx.rules.select(arrays, [results] if op.single else results)
    # A NumPy input is copied if it is saved: PyTorch cannot see later writes to it.
    ctx.save_for_backward(*[_tensor(np.array(x)) if isinstance(x, np.ndarray) else x for x in saved])
    ctx.set_materialize_grads(False)


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: Op, attributes: dict[str, Any], *arrays: Any) -> Any:
        results = _compute(op, arrays, attributes)
        _remember(ctx, op, arrays, attributes, results, ctx.needs_input_grad[2:])
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return None, None, *ctx.rules(grads, ctx.saved_tensors, ctx.needs_input_grad[2:])


def _call_operator(op: Op, arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
    flat = [
        from_numpy(item) for array in arrays for item in (array if isinstance(array, tuple) else (array,))
    ]
    return getattr(torch.ops.nervure, op.name)(*flat, *[attributes[name] for name in op.attributes])


def _spec(tensor: torch.Tensor | None) -> Spec | None:
    if tensor is None:
        return None
    return Spec(tuple(tensor.shape), np.dtype(str(tensor.dtype).removeprefix("torch.")))


def _fake(spec: Spec) -> torch.Tensor:
    shape = [
        torch.library.get_ctx().new_dynamic_size() if type(size) is int and size == _op.UNKNOWN else size
        for size in spec.shape
    ]
    return torch.empty(shape, dtype=getattr(torch, spec.dtype.name))


def _register(op: Op) -> None:
    # Where each input starts among the operator's flat arguments.
    starts: list[int] = []
    names: list[str] = []
    for position, name in enumerate(op.inputs):
        starts.append(len(names))
        names += (
            [f"{name}_{field}" for field in op.bundles[position]._fields]
            if position in op.bundles
            else [name]
        )

    def unflatten(flat: Sequence[Any], convert: Any = lambda x: x) -> tuple[list[Any], dict[str, Any]]:
        tensors = [convert(tensor) for tensor in flat[: len(names)]]
        arrays = [tensors[start] for start in starts]
        for position, kind in op.bundles.items():
            arrays[position] = kind(*tensors[starts[position] : starts[position] + len(kind._fields)])
        values = [tuple(value) if isinstance(value, list) else value for value in flat[len(names) :]]
        return arrays, dict(zip(op.attributes, values, strict=True))

    def fake(*flat: Any) -> Any:
        arrays, attributes = unflatten(flat, _spec)
        specs = op.describe(*arrays, **attributes)
        specs = [specs] if op.single else specs
        results = tuple(map(_fake, specs))
        return results[0] if op.single else results

    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        _remember(ctx, op, *unflatten(inputs), output, [ctx.needs_input_grad[start] for start in starts])

    def backward(ctx: Any, *grads: Any) -> Any:
        found = ctx.rules(grads, ctx.saved_tensors, [ctx.needs_input_grad[start] for start in starts])
        by_start = dict(zip(starts, found, strict=True))
        return tuple(by_start.get(position) for position in range(len(ctx.needs_input_grad)))

    parameters = [f"Tensor? {name}" for name in names]
    parameters += [f"{_SCHEMA_TYPES[kind]} {name}" for name, kind in op.attributes.items()]
    _LIBRARY.define(f"{op.name}({', '.join(parameters)}) -> ({', '.join(['Tensor'] * op.outputs)})")
    _LIBRARY.impl(op.name, lambda *flat: _compute(op, *unflatten(flat)), "CompositeExplicitAutograd")
    torch.library.register_fake(f"nervure::{op.name}", fake, lib=_LIBRARY)
    torch.library.register_autograd(
        f"nervure::{op.name}", backward, setup_context=setup_context, lib=_LIBRARY
    )


for _declared in _op.declared:
    _register(_declared)
_op.listeners.append(_register)
