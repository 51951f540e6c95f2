"""One registered PyTorch operator for each op, which is what `torch.compile` and `torch.export` record."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from nervure import _op
from nervure._device.ops import device_of
from nervure._device.tensors import DTYPES, spec_of
from nervure._frameworks import torch_eager as eager
from nervure._op import Op

_SCHEMA_TYPES = {int: "SymInt", float: "float", bool: "bool", str: "str", tuple[int, ...]: "SymInt[]"}
_LIBRARY = torch.library.Library("nervure", "FRAGMENT")


def run(op: Op, arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
    flat = [
        eager.from_numpy(item)
        for array in arrays
        for item in (array if isinstance(array, tuple) else (array,))
    ]
    return getattr(torch.ops.nervure, op.name)(*flat, *[attributes[name] for name in op.attributes])


def _fake(spec: _op.Spec, device: torch.device) -> torch.Tensor:
    shape = [
        torch.library.get_ctx().new_dynamic_size() if type(size) is int and size == _op.UNKNOWN else size
        for size in spec.shape
    ]
    return torch.empty(shape, dtype=DTYPES[spec.dtype], device=device)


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

    def unflatten(
        flat: Sequence[Any], convert: Callable[[Any], Any] = lambda x: x
    ) -> tuple[list[Any], dict[str, Any]]:
        tensors = [None if tensor is None else convert(tensor) for tensor in flat[: len(names)]]
        arrays = [tensors[start] for start in starts]
        for position, kind in op.bundles.items():
            arrays[position] = kind(*tensors[starts[position] : starts[position] + len(kind._fields)])
        values = [tuple(value) if isinstance(value, list) else value for value in flat[len(names) :]]
        return arrays, dict(zip(op.attributes, values, strict=True))

    def refuse_tangents() -> None:
        if forward_ad._current_level >= 0:  # PyTorch would give the result a tangent of zero
            raise eager.no_forward_mode(op.name)

    def compute(*flat: Any) -> Any:
        refuse_tangents()
        return eager.compute(op, *unflatten(flat))

    def fake(*flat: Any) -> Any:
        refuse_tangents()
        device = device_of(op, unflatten(flat)[0])
        arrays, attributes = unflatten(flat, spec_of)
        specs = op.describe(*arrays, **attributes)
        return _fake(specs, device) if op.single else tuple(_fake(spec, device) for spec in specs)

    def autocast(*flat: Any) -> Any:
        arrays, attributes = unflatten(flat)
        cast = eager.autocast(op, arrays)
        with torch._C._DisableAutocast():
            return run(op, cast, attributes)

    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        eager.remember(ctx, op, *unflatten(inputs), output, [ctx.needs_input_grad[start] for start in starts])

    def backward(ctx: Any, *grads: Any) -> Any:
        found = eager.run_rules(ctx, grads, [ctx.needs_input_grad[start] for start in starts])
        by_start = dict(zip(starts, found, strict=True))
        return tuple(by_start.get(position) for position in range(len(ctx.needs_input_grad)))

    parameters = [f"Tensor? {name}" for name in names]
    parameters += [f"{_SCHEMA_TYPES[kind]} {name}" for name, kind in op.attributes.items()]
    _LIBRARY.define(f"{op.name}({', '.join(parameters)}) -> ({', '.join(['Tensor'] * op.outputs)})")
    _LIBRARY.impl(op.name, compute, "CompositeExplicitAutograd")
    for key in ("AutocastCPU", "AutocastCUDA"):
        _LIBRARY.impl(op.name, autocast, key)
    torch.library.register_fake(f"nervure::{op.name}", fake, lib=_LIBRARY)
    torch.library.register_autograd(
        f"nervure::{op.name}", backward, setup_context=setup_context, lib=_LIBRARY
    )


for _declared in _op.declared:
    _register(_declared)
_op.listeners.append(_register)
