"""Softmax over the edges of each node."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from nervure._frameworks import NUMPY, bridge_of, tracing
from nervure._frameworks.casts import is_half
from nervure._frameworks.hosted import hosted
from nervure._frameworks.placement import gpu_of, namespace_of
from nervure._op import Array, Cost, Spec, any_float_dtype, op
from nervure._primitives.checks import check_choice
from nervure.errors import ArgumentError
from nervure.graph._arguments import check_graph, check_rows, relation_of
from nervure.graph._costs import softmax_cost
from nervure.graph._cpu import softmax
from nervure.graph._ids import ALL, is_all
from nervure.graph._messages import contract
from nervure.graph._relation import Edges, Relation, is_wide
from nervure.graph._rows import LARGE, join, take

if TYPE_CHECKING:
    from nervure.graph._graph import Graph


@op(cpu=softmax.softmax_rows, gpu="softmax.softmax_edges", half=("logits",))
def softmax_edges(logits: Spec, edges: Edges) -> Spec:
    return Spec(logits.shape, any_float_dtype("edge_softmax", logits=logits))


softmax_edges.cost(softmax_cost)


@op(cpu=softmax.gradient_rows, gpu="softmax.gradient", half=("grad", "y"))
def softmax_edges_gradient(grad: Spec, y: Spec, edges: Edges) -> Spec:
    return Spec(y.shape, any_float_dtype("edge_softmax", grad=grad, y=y))


@softmax_edges_gradient.cost
def _(y: np.ndarray) -> Cost:
    return Cost(4 * y.size, scratch=0, split="rows")


@softmax_edges.vjp("logits")
def _(grad: Array, out: Array, edges: Edges) -> Array:
    bridge, shape = bridge_of("edge_softmax", grad=grad), out.shape[1:]
    # One call in place of three. On the CPU it does not split hubs, so there it is kept to small graphs, and
    # to half precision, in which each of the three would round.
    recorded = tracing() or bridge.needs_grad(grad) or bridge.needs_grad(out)
    if not recorded and (math.prod(out.shape) < LARGE or is_half(out) or gpu_of(out) is not None):
        return bridge.run(softmax_edges_gradient, (grad, out, edges), {})
    mean = contract("mul", grad, out, edges, "ee", "v", shape)
    return contract("mul", contract("sub", grad, mean, edges, "ev", "e", shape), out, edges, "ee", "e", shape)


@hosted
def normalise(caller: str, relation: Relation, logits: Array, side: str = "in") -> Array:
    bridge = bridge_of(caller, logits=logits)
    check_rows(caller, "logits", logits, relation, "e")
    edges = relation.edges(bridge, by_dst=side == "in", by_src=side == "out")
    return bridge.run(softmax_edges, (logits, edges if side == "in" else edges.reversed()), {})


def _loops(nodes: Array, count: int) -> Relation:
    """A loop at each of `nodes`, which are checked. To check them again, a GPU would wait."""
    if gpu_of(nodes) is None:
        return Relation.checked(NUMPY, nodes, nodes, count, count)
    nodes = nodes.long() if is_wide(len(nodes)) else nodes
    return Relation(nodes, nodes, count, count)


def _across(graph: Graph, logits: Mapping[Any, Array], side: str) -> dict[Any, Array]:
    """One softmax for each set of nodes, over the edges of all the relations that end there."""
    given, end = graph._by_etype(logits, "edge_softmax: logits"), int(side == "in")
    groups: dict[int, list[int]] = {}
    for i in sorted(given):
        bridge_of("edge_softmax", logits=given[i])
        check_rows("edge_softmax", f"logits[{graph.etypes[i]!r}]", given[i], graph._relations[i], "e")
        groups.setdefault(graph._types.ends[i][end], []).append(i)
    results = {}
    for node_set, members in groups.items():
        relations, count = [graph._relations[i] for i in members], graph._counts[node_set]
        ends = [relation.ends[end] for relation in relations]
        nodes = namespace_of(ends[0]).concatenate(ends)
        joined = join("logits", *(given[i] for i in members))
        weights, start = normalise("edge_softmax", _loops(nodes, count), joined), 0
        for i, relation in zip(members, relations, strict=True):
            results[i], start = weights[start : start + relation.num_edges], start + relation.num_edges
    return {graph._types.etypes[i]: results[i] for i in sorted(results)}


@hosted
def edge_softmax(graph: Graph, logits: Any, eids: Any = ALL, norm_by: str = "dst") -> Any:
    """Softmax of `logits` (edges, ...) over each node's in-edges, or its out-edges if `norm_by` is "src".

    Each trailing position is normalised on its own. With `eids`, `logits` has a row for each listed edge,
    and only those compete. A logit of -inf gets 0, and a node that has only those gives NaN. A dict by edge
    type gives a dict by triple, normalised across the types.
    """
    check_choice("edge_softmax", "norm_by", norm_by, ("dst", "src"))
    side = "in" if norm_by == "dst" else "out"
    if isinstance(logits, Mapping):
        if not is_all(eids):
            raise ArgumentError("edge_softmax: eids cannot go with a dict of logits. Pass g[etype] instead.")
        return _across(check_graph("edge_softmax", graph), logits, side)
    relation = relation_of("edge_softmax", graph)
    if not is_all(eids):
        eids = graph._edge_ids(eids, "eids")
        if relation.device is None or is_wide(len(eids)):
            relation = relation.subset(eids)
        else:
            src, dst = (take(ids, eids) for ids in relation.ends)
            relation = Relation(src, dst, relation.num_src, relation.num_dst)
    return normalise("edge_softmax", relation, logits, side)
