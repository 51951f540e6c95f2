"""Reading and writing the one message that won each maximum or minimum. `winners` holds slots, or -1."""

import torch
import triton.language as tl

from nervure._device.kernel import Block, Count, blocks, kernel, program, widened
from nervure._device.ops import entry
from nervure._device.tensors import empty, wide
from nervure._op import Spec
from nervure.graph._gpu.operands import Shape, rows_of, run_of, runs_of
from nervure.graph._relation import Edges

Tensor = torch.Tensor

_BLOCK = 512


@kernel
def _visit_winners(
    values: Block, operand: Block, winners: Block, count: Count, index: Block, fill: tl.float64,
    starts: Block, width: tl.constexpr, runs: tl.constexpr, by_group: tl.constexpr, groups: tl.constexpr,
    inner: tl.constexpr, action: tl.constexpr, size: tl.constexpr,
) -> None:  # fmt: skip
    at = program(0) * size + tl.arange(0, size)
    slot = tl.load(winners + at, at < count, -1)
    won, place = slot >= 0, run_of(starts, 0, at // inner % groups, 0, 1, by_group, 0)
    if runs:
        place = place * inner + at % inner
    place += rows_of(index, slot, at // (groups * inner), won) * width
    if action == "pick":
        picked = widened(tl.load(operand + place, won, 0.0))
        tl.store(values + at, tl.where(won, picked, fill.to(picked.dtype)), at < count)
    elif action == "locate":
        tl.store(values + at, tl.where(won, place, -1), at < count)
    elif action == "store":
        tl.store(operand + place, tl.load(values + at, won, 0.0), won)
    else:
        tl.atomic_add(operand + place, widened(tl.load(values + at, won, 0.0)), won, sem="relaxed")


def _visit(
    action: str,
    values: Tensor,
    operand: Tensor,
    winners: Tensor,
    edges: Edges,
    target: str,
    fill: float = 0.0,
) -> None:
    runs, described = runs_of(operand, None, tuple(winners.shape[1:]))
    index = {"u": edges.in_src, "e": edges.in_eid, "v": None}[target]
    _visit_winners[(blocks(winners.numel(), _BLOCK),)](
        values, operand, winners, winners.numel(), index, float(fill), described["starts"], runs.lhs_width,
        runs.lhs_runs, described["lhs_by_group"], runs.groups, runs.inner, action, _BLOCK,
    )  # fmt: skip


@entry("Triton")
def pick_winners(spec: Spec, x: Tensor, winners: Tensor, edges: Edges, *, target: str, fill: float) -> Tensor:
    out = empty(spec, x.device)
    if out.numel():
        _visit("pick", out, x, winners, edges, target, fill)
    return out


@entry("Triton")
def place_winners(
    spec: Spec, x: Tensor, winners: Tensor, edges: Edges, *, target: str, shape: Shape
) -> Tensor:
    """Winners that share a place are added by atomics, or in order if PyTorch is told to be deterministic.

    Gathering on the transposed graph would read edges x columns values to find rows x columns winners.
    """
    shared = target == "u" or tuple(shape[1:]) != x.shape[1:]
    out = x.new_zeros(shape, dtype=wide(x.dtype) if shared else x.dtype)
    if not (x.numel() and out.numel()):
        return out
    if shared and torch.are_deterministic_algorithms_enabled():
        places = torch.empty_like(x, dtype=torch.int64)
        _visit("locate", places, out, winners, edges, target)
        terms = torch.where(places < 0, 0, x).to(out.dtype)
        out.view(-1).index_add_(0, places.clamp_(min=0).view(-1), terms.view(-1))
    else:
        _visit("add" if shared else "store", x, out, winners, edges, target)
    return out
