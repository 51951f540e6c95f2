"""Softmax over the edges of each row: a reduction into the rows, then a pass that writes in edge-id order."""

import torch
import triton.language as tl

from nervure._device.kernel import Block, Count, blocks, kernel, program, widened
from nervure._device.ops import entry
from nervure._device.tensors import wide
from nervure._op import Spec
from nervure.graph._gpu.messages import reduce_rows
from nervure.graph._relation import Edges

Tensor = torch.Tensor

_BLOCK = 1024


@kernel
def _spread_rows(
    out: Block, x: Block, shifts: Block, totals: Block, y: Block, dst: Block, count: Count,
    width: tl.constexpr, size: tl.constexpr,
) -> None:  # fmt: skip
    # The weights, from maxima and `totals`. Or, given the weights `y`, their gradient, from its means.
    at = program(0) * size + tl.arange(0, size)
    live = at < count * width
    node = tl.load(dst + at // width, live, 0).to(tl.int64) * width + at % width
    value = widened(tl.load(x + at, live, 0.0)) - tl.load(shifts + node, live, 0.0)
    if y is None:
        value = tl.exp(value) / tl.load(totals + node, live, 1.0)
    else:
        value *= widened(tl.load(y + at, live, 0.0))
    tl.store(out + at, value, live)


def _per_row(x: Tensor, edges: Edges) -> Tensor:
    return x.new_empty((len(edges.in_ptr) - 1, *x.shape[1:]), dtype=wide(x.dtype))


def _spread(x: Tensor, shifts: Tensor, totals: Tensor | None, y: Tensor | None, edges: Edges) -> Tensor:
    out, width = torch.empty_like(x), x.shape[1:].numel()
    _spread_rows[(blocks(x.numel(), _BLOCK),)](out, x, shifts, totals, y, edges.dst, len(x), width, _BLOCK)
    return out


@entry("Triton")
def softmax_edges(spec: Spec, logits: Tensor, edges: Edges) -> Tensor:
    tops, totals = _per_row(logits, edges), _per_row(logits, edges)
    reduce_rows(tops, totals, logits, None, edges, "e", "copy", "softmax")
    return _spread(logits, tops, totals, None, edges)


@entry("Triton")
def gradient(spec: Spec, grad: Tensor, y: Tensor, edges: Edges) -> Tensor:
    means = _per_row(y, edges)
    reduce_rows(means, None, grad, y, edges, "ee", "mul", "sum")
    return _spread(grad, means, None, y, edges)
