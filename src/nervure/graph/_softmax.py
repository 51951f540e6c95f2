"""Softmax over the edges of each node."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nervure._frameworks import bridge_of
from nervure._op import Array, Spec, float_dtype, op
from nervure.graph._arguments import check_choice, check_rows, relation_of
from nervure.graph._costs import softmax_cost
from nervure.graph._cpu import softmax
from nervure.graph._ids import ALL, is_all
from nervure.graph._messages import contract
from nervure.graph._relation import Edges, Relation

if TYPE_CHECKING:
    from nervure.graph._graph import Graph


@op(cpu=softmax.softmax_rows)
def softmax_edges(logits: Spec, edges: Edges) -> Spec:
    return Spec(logits.shape, float_dtype("edge_softmax", logits=logits))


softmax_edges.cost(softmax_cost)


@softmax_edges.vjp("logits")
def _(grad: Array, out: Array, edges: Edges) -> Array:
    shape = out.shape[1:]
    mean = contract("mul", grad, out, edges, "ee", "v", shape)
    return contract("mul", contract("sub", grad, mean, edges, "ev", "e", shape), out, edges, "ee", "e", shape)


def normalise(caller: str, relation: Relation, logits: Array, side: str = "in") -> Array:
    bridge = bridge_of(caller, logits=logits)
    check_rows(caller, "logits", logits, relation, "e")
    edges = relation.edges(bridge, by_dst=side == "in", by_src=side == "out")
    return bridge.run(softmax_edges, (logits, edges if side == "in" else edges.reversed()), {})


def edge_softmax(graph: Graph, logits: Array, eids: Any = ALL, norm_by: str = "dst") -> Array:
    """Softmax of `logits` (edges, ...) over each node's in-edges, or its out-edges if `norm_by` is "src".

    Each trailing position is normalised on its own. With `eids`, `logits` has a row for each listed edge,
    and only those compete. A logit of -inf gets 0, and a node that has only those gives NaN.
    """
    relation = relation_of("edge_softmax", graph)
    check_choice("edge_softmax", "norm_by", norm_by, ("dst", "src"))
    if not is_all(eids):
        relation = relation.subset(graph._edge_ids(eids, "eids"))
    return normalise("edge_softmax", relation, logits, "in" if norm_by == "dst" else "out")
