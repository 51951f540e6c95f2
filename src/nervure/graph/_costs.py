"""What the graph ops take, for plans and profiles.

A node's row counts as read once for each of its edges, since a large graph's rows do not stay in cache.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nervure._op import Cost, Spec
from nervure._runtime.precision import HALVES, wide
from nervure.graph._cpu.pieces import cut

if TYPE_CHECKING:
    from nervure.graph._relation import Edges


def _width(x: np.ndarray | Spec) -> int:
    return math.prod(x.shape[1:])


def message_cost(
    lhs: np.ndarray, rhs: np.ndarray | None, edges: Edges, to: str, outs: Sequence[Spec]
) -> Cost:
    """One message for each edge, kept (`to` is "e") or reduced into the rows of `outs`."""
    operands, count = [lhs] if rhs is None else [lhs, rhs], len(edges.dst)
    terms = math.prod(np.broadcast_shapes(outs[0].shape[1:], *[x.shape[1:] for x in operands]))
    summed = to != "e" or terms > _width(outs[0])
    operations = count * terms * (len(operands) - 1 + summed)
    row_bytes = sum(_width(out) * out.dtype.itemsize for out in outs)
    read = sum(_width(x) * x.itemsize + edges.dst.itemsize for x in operands)
    moved = count * read + outs[0].shape[0] * row_bytes
    if to == "e":
        return Cost(operations, moved, 0, split="ranges of edges")
    span, tasks = cut(edges.in_ptr if to == "v" else edges.out_ptr, count, terms)
    carry = 2 * tasks * sum(_width(out) * wide(out.dtype).itemsize for out in outs)
    return Cost(operations, moved, carry * (tasks > 1), split=f"{tasks} x {span} rows and edges")


def softmax_cost(logits: np.ndarray, edges: Edges) -> Cost:
    # For each logit: a maximum, a difference, an exp, a sum and a product.
    span, tasks = cut(edges.in_ptr, len(logits), _width(logits))
    partial = (8 if logits.dtype in HALVES else 4) * tasks * _width(logits) * wide(logits.dtype).itemsize
    moved = 2 * logits.nbytes + edges.in_eid.nbytes
    return Cost(5 * logits.size, moved, partial, split=f"{tasks} x {span} rows and edges")


def attention_cost(
    key: np.ndarray | None, value: np.ndarray, edges: Edges, form: str, *, backward: bool
) -> Cost:
    """The gradient is counted as one pass over each end's edges, each of which recomputes the weights."""
    (_, heads, width), depth = value.shape, (value if key is None else key).shape[2]
    score = {"gat": 2, "gatv2": 4 * depth, "dot": 2 * depth}[form]
    operations = len(edges.dst) * heads * (score + 4 + 2 * width)
    row_bytes = (_width(value) + (0 if key is None else _width(key))) * value.itemsize
    moved = len(edges.dst) * (row_bytes + edges.dst.itemsize) + (len(edges.in_ptr) - 1) * row_bytes
    span, tasks = cut(edges.in_ptr, len(edges.dst), heads * width)
    split = f"{tasks} x {span} rows and edges"
    if backward:
        return Cost(3 * operations, 2 * moved, split=split)
    scratch = tasks * heads * (2 * width * (tasks > 1) + 4) * wide(value.dtype).itemsize
    return Cost(operations, moved, scratch, split=split)
