"""Transform objects that give a new graph and leave their argument as it is."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nervure.errors import ArgumentError
from nervure.graph._arguments import check_graph, check_room, homogeneous, number
from nervure.graph._graph import Graph
from nervure.graph._types import EdgeType
from nervure.graph.transforms import _edges, _parts
from nervure.graph.transforms._typed import edges_by_type, nodes_by_type, reachable, retyped


class BaseTransform:
    """A callable from a graph to a graph, such as a data set takes as `transform`."""

    def __call__(self, g: Graph) -> Graph:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, g).")

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def check_probability(transform: BaseTransform, p: float) -> None:
    name = type(transform).__name__
    if not 0 <= number(name, "p", p) <= 1:
        raise ArgumentError(f"{name}: p must be from 0 to 1, got {p}.")


def own_etypes(transform: BaseTransform, g: Graph) -> list[tuple[str, str, str]]:
    """The relations whose two ends have one type."""
    check_graph(type(transform).__name__, g, block=False)
    return [etype for etype in g.canonical_etypes if etype[0] == etype[2]]


@dataclass(eq=False)
class Compose(BaseTransform):
    """The `transforms`, one after another."""

    transforms: Sequence[Callable[[Graph], Graph]]

    def __call__(self, g: Graph) -> Graph:
        for transform in self.transforms:
            g = transform(g)
        return g


@dataclass(eq=False)
class AddSelfLoop(BaseTransform):
    """`add_self_loop` on each relation within a node type, after removing its loops unless `allow_duplicate`.

    `new_etypes` also adds a relation "self" of loops for each node type.
    """

    allow_duplicate: bool = False
    new_etypes: bool = False
    edge_feat_names: list[str] | None = None
    fill_data: float | str = 1.0

    def __call__(self, g: Graph) -> Graph:
        for etype in own_etypes(self, g):
            g = g if self.allow_duplicate else g.remove_self_loop(etype)
            g = g.add_self_loop(self.edge_feat_names, self.fill_data, etype)
        if not self.new_etypes:
            return g
        nodes, edges = nodes_by_type(g), edges_by_type(g)
        for ntype, frame in nodes.items():
            ids = np.arange(frame._rows)
            edges.setdefault((ntype, "self", ntype), (_parts.relation(ids, ids, len(ids), len(ids)), None))
        return retyped(g, nodes, edges)


class RemoveSelfLoop(BaseTransform):
    """`remove_self_loop` on each relation within a node type."""

    def __call__(self, g: Graph) -> Graph:
        for etype in own_etypes(self, g):
            g = g.remove_self_loop(etype)
        return g


@dataclass(eq=False)
class AddReverse(BaseTransform):
    """Append each edge's reverse, a loop's too. Its features are zero, or its edge's with `copy_edata`.

    Reverses go to a new relation "rev_<name>" if their ends differ in type, or with `sym_new_etype`.
    """

    copy_edata: bool = False
    sym_new_etype: bool = False

    def __call__(self, g: Graph) -> Graph:
        within = own_etypes(self, g)
        edges = edges_by_type(g)
        for (u, name, v), old, frame in zip(g._types.etypes, g._relations, g._edge_frames, strict=True):
            if self.sym_new_etype or (u, name, v) not in within:
                edges[v, f"rev_{name}", u] = old.reversed(), frame if self.copy_edata else None
            else:
                pair = np.concatenate([old.src, old.dst]), np.concatenate([old.dst, old.src])
                doubled = frame._extended(old.num_edges, frame if self.copy_edata else None)
                edges[u, name, v] = _parts.relation(*pair, old.num_src, old.num_dst), doubled
        return retyped(g, nodes_by_type(g), edges)


@dataclass(eq=False)
class ToSimple(BaseTransform):
    """`to_simple`, keeping edge features."""

    return_counts: str | None = "count"
    aggregator: str = "arbitrary"

    def __call__(self, g: Graph) -> Graph:
        return _edges.to_simple(g, self.return_counts, copy_edata=True, aggregator=self.aggregator)


@dataclass(eq=False)
class LineGraph(BaseTransform):
    """`line_graph`, with the edge features as node features."""

    backtracking: bool = True

    def __call__(self, g: Graph) -> Graph:
        return _edges.line_graph(g, self.backtracking, shared=True)


@dataclass(eq=False)
class KHopGraph(BaseTransform):
    """`khop_graph`."""

    k: int

    def __call__(self, g: Graph) -> Graph:
        return _edges.khop_graph(g, self.k)


@dataclass(eq=False)
class AddMetaPaths(BaseTransform):
    """For each name in `metapaths`, a relation of that name with the edges of `metapath_reachable_graph`."""

    metapaths: Mapping[str, Sequence[EdgeType]]
    keep_orig_edges: bool = True

    def __call__(self, g: Graph) -> Graph:
        check_graph("AddMetaPaths", g, block=False)
        edges = edges_by_type(g) if self.keep_orig_edges else {}
        for name, metapath in self.metapaths.items():
            first, last, relation = reachable("AddMetaPaths", g, metapath)
            edges.setdefault((first, name, last), (relation, None))
        return retyped(g, nodes_by_type(g), edges)


class ToLevi(BaseTransform):
    """A graph with the node types "node" and "edge", and the relations "n2e" and "e2n" between them."""

    def __call__(self, g: Graph) -> Graph:
        old = homogeneous("ToLevi", g)
        eids = np.arange(old.num_edges)
        leaving = _parts.relation(old.src, eids, old.num_src, len(eids))
        arriving = _parts.relation(eids, old.dst, len(eids), old.num_dst)
        return retyped(
            g,
            {"node": g._node_frames[0], "edge": g._edge_frames[0]},
            {("node", "n2e", "edge"): (leaving, None), ("edge", "e2n", "node"): (arriving, None)},
        )


@dataclass(eq=False)
class _Dropout(BaseTransform):
    p: float = 0.5

    def __post_init__(self) -> None:
        check_probability(self, self.p)

    def _dropped(self, g: Graph, count: int) -> np.ndarray:
        return np.flatnonzero(_parts.random_numbers(g).random(count) < self.p)


class DropNode(_Dropout):
    """Remove each node, and its edges, with probability `p`."""

    def __call__(self, g: Graph) -> Graph:
        check_graph("DropNode", g, block=False)
        g = g.clone()
        for ntype in g.ntypes:
            g.remove_nodes(self._dropped(g, g.num_nodes(ntype)), ntype)
        return g


class DropEdge(_Dropout):
    """Remove each edge with probability `p`."""

    def __call__(self, g: Graph) -> Graph:
        check_graph("DropEdge", g)
        g = g.clone()
        for etype in g.canonical_etypes:
            g.remove_edges(self._dropped(g, g.num_edges(etype)), etype)
        return g


@dataclass(eq=False)
class AddEdge(BaseTransform):
    """Add `ratio` times as many edges to each relation, between random nodes and with zero features."""

    ratio: float = 0.2

    def __post_init__(self) -> None:
        if not 0 <= number("AddEdge", "ratio", self.ratio) < np.inf:
            raise ArgumentError(f"AddEdge: ratio must be finite and 0 or more, got {self.ratio}.")

    def __call__(self, g: Graph) -> Graph:
        check_graph("AddEdge", g)
        g, draw = g.clone(), _parts.random_numbers(g).integers
        for etype, old in zip(g._types.etypes, list(g._relations), strict=True):
            if count := int(old.num_edges * self.ratio):
                check_room("AddEdge", count, "new edges", 32)
                g.add_edges(draw(old.num_src, size=count), draw(old.num_dst, size=count), etype=etype)
        return g


class NodeShuffle(BaseTransform):
    """Move the node features to random nodes of the same type, and keep the edges."""

    def __call__(self, g: Graph) -> Graph:
        check_graph("NodeShuffle", g)
        g, shuffled = g.clone(), _parts.random_numbers(g).permutation
        for frame in g._node_frames:
            frame._become(frame._selected(shuffled(frame._rows)))
        return g
