"""Ops under `torch.func`. Its tensors have no memory of their own until a `Function` unwraps them."""

from collections.abc import Sequence
from typing import Any

import torch

from nervure._device.ops import device_of
from nervure._device.tensors import DTYPES, spec_of
from nervure._frameworks import builtin
from nervure._frameworks import torch_eager as eager
from nervure._frameworks.calls import Call, OpCall, chosen, spread
from nervure._op import Op
from nervure._runtime.team import on_team
from nervure.errors import ArgumentError


def run(op: Op, arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
    device_of(op, arrays)
    call, inputs = OpCall.of(op, arrays, attributes, torch.Tensor, deferred=True)
    results = _Step.apply(call, *inputs)
    return results[0] if op.single else results


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(call: Call, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        if not all(x.is_cpu for x in inputs):
            tensors = [builtin.from_numpy(eager.to_numpy(x) if x.is_cpu else x) for x in inputs]
            return tuple(eager.from_numpy(y._data) for y in call(tensors))
        with on_team(eager.TEAM):
            return tuple(map(eager.from_numpy, call.run([*map(eager.to_numpy, inputs)])))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.call, ctx.specs = inputs[0], [*map(spec_of, inputs[1:])]
        everything = (*inputs[1:], *output)
        ctx.save_for_backward(*[everything[i] for i in ctx.call.kept(ctx.specs, ctx.needs_input_grad[1:])])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        needs, given = ctx.needs_input_grad[1:], [grad is not None for grad in grads]
        found = _Step.apply(
            ctx.call.reverse(ctx.specs, needs, given), *ctx.saved_tensors, *chosen(grads, given)
        )
        return None, *spread(found, needs)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise eager.no_forward_mode(ctx.call.name)

    @staticmethod
    def vmap(info: Any, axes: Any, call: Call, *inputs: torch.Tensor) -> Any:
        """One call for each item of the batch."""
        pairs = list(zip(inputs, axes[1:], strict=True))
        if not info.batch_size:
            specs = call.specs([spec_of(x if axis is None else x.sum(axis)) for x, axis in pairs])
            device = next((x.device for x in inputs if not x.is_cpu), "cpu")
            return tuple(
                torch.empty(0, *shape, dtype=DTYPES[dtype], device=device) for shape, dtype in specs
            ), 0
        items = [[x] * info.batch_size if axis is None else x.unbind(axis) for x, axis in pairs]
        results = [*zip(*[_Step.apply(call, *item) for item in zip(*items, strict=True)], strict=True)]
        if any(y.shape != ys[0].shape for ys in results for y in ys):
            raise ArgumentError(
                f"{call.name}: under vmap the results must have one size, but theirs depends on the data. "
                "Pass size= to pad to."
            )
        return tuple(map(torch.stack, results)), 0
