"""Transforms that derive new edges from a graph's own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nervure._frameworks import Bridge, bridge_of
from nervure._frameworks.eager import eager
from nervure._frameworks.placement import beside, gpu_of
from nervure._op import Array
from nervure._primitives.checks import check_choice
from nervure._runtime import memory
from nervure._runtime.launch import launch
from nervure._runtime.precision import is_float
from nervure.errors import ArgumentError, DTypeError
from nervure.graph._arguments import check_graph, check_room, homogeneous, whole
from nervure.graph._generalised import send
from nervure.graph._graph import Graph
from nervure.graph._relation import Relation, index_type
from nervure.graph._types import EID, PLAIN, EdgeType
from nervure.graph.transforms import _parts
from nervure.graph.transforms._cpu.rows import count_forward, list_followers, offsets_of
from nervure.graph.transforms._parts import G


def _check_turnable(caller: str, g: Graph, fix: str) -> None:
    check_graph(caller, g, block=False)
    for etype in g.canonical_etypes:
        if etype[0] != etype[2]:
            raise ArgumentError(
                f"{caller}: edges of {etype} join two node types, so they have no reverse. {fix}."
            )


def _take_edge_rows(g: Graph, new: Graph, rows: Sequence[np.ndarray]) -> None:
    _parts.inherit(g, new._edge_frames, g._edge_frames, rows, False)
    for frame, ids in zip(new._edge_frames, rows, strict=True):
        frame[EID] = g._asarray(ids.astype(np.int64))


@eager
def add_reverse_edges(
    g: G, readonly: Any = None, copy_ndata: bool = True, copy_edata: bool = False,
    ignore_bipartite: bool = False, exclude_self: bool = True,
) -> G:  # fmt: skip
    """The edges, and after them their reverses in the same order. `exclude_self` leaves loops single.

    With `copy_edata`, a reverse has its edge's features, and `edata[EID]` that edge's id. `ignore_bipartite`
    lets relations between two node types stay as they are. `readonly` only holds DGL's position.
    """
    check_graph("add_reverse_edges", g, block=False)
    if not ignore_bipartite:
        _check_turnable("add_reverse_edges", g, "Pass ignore_bipartite=True, or use AddReverse")
    pairs, rows = [], []
    for old, (u, v) in zip(g._relations, g._types.ends, strict=True):
        turned: Any = slice(None) if u == v else slice(0)
        if u == v and exclude_self and not (proper := old.src != old.dst).all():
            turned = proper
        pairs.append((np.concatenate([old.src, old.dst[turned]]), np.concatenate([old.dst, old.src[turned]])))
        if copy_edata:
            rows.append(np.concatenate([eids := np.arange(old.num_edges), eids[turned]]))
    new = _parts.assemble(g, pairs)
    if copy_ndata:
        _parts.share(new._node_frames, g._node_frames)
    if copy_edata:
        _take_edge_rows(g, new, rows)
    return new


def _run_starts(keys: np.ndarray) -> np.ndarray:
    first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=first[1:])
    return np.flatnonzero(first)


class Repeats:
    """A relation's distinct pairs, in ascending order, and the edges that each stands for."""

    def __init__(self, bridge: Bridge, old: Relation, *, trace: bool = True) -> None:
        """Without `trace`, there are only the pairs and their counts, which a plain sort finds sooner."""
        if trace or old.num_src * old.num_dst >= 2**63:
            keys, self._order = old.sorted_pairs(bridge)
        else:
            keys = old.src * np.int64(old.num_dst)
            keys += old.dst
            keys.sort()
        self._starts = _run_starts(keys)
        self.counts = np.diff(self._starts, append=len(keys))
        keys = keys[self._starts]
        src = keys // max(old.num_dst, 1)
        keys -= src * old.num_dst
        self.pair = src, keys

    def firsts(self) -> np.ndarray:
        """The lowest edge id of each pair."""
        return self._order[self._starts]

    def mapping(self) -> np.ndarray:
        """The pair of each edge."""
        mapping = np.empty_like(self._order)
        mapping[self._order] = np.repeat(np.arange(len(self.counts), dtype=mapping.dtype), self.counts)
        return mapping

    def reduce(self, caller: str, name: str, x: Array, reducer: str) -> Array:
        """The "sum" or "mean" of the rows of each pair's edges."""
        bridge = bridge_of(caller, feature=x)
        if is_float((values := bridge.to_numpy(x)).dtype):
            edges = len(self._order)
            merging = _parts.relation(np.arange(edges), self.mapping(), edges, len(self.counts)).to(gpu_of(x))
            return send(caller, merging, "copy", x, None, "e", reducer, names=(f"feature {name!r}", ""))
        if reducer != "sum" or values.dtype.kind not in "biu":
            raise DTypeError(
                f"{caller}: feature {name!r} is {x.dtype}, which has no {reducer}. Cast or drop it."
            )
        return beside(np.add.reduceat(values[self._order], self._starts, dtype=values.dtype), x)


@eager
def to_simple(
    g: Graph, return_counts: str | None = "count", writeback_mapping: bool = False, copy_ndata: bool = True,
    copy_edata: bool = False, aggregator: str = "arbitrary",
) -> Any:  # fmt: skip
    """One edge for each distinct (source, destination), in that order, with its multiplicity as a feature.

    With `copy_edata`, features are the "sum" or "mean" of the merged edges', or for "arbitrary" those of the
    first, whose id is `edata[EID]`. `writeback_mapping` adds a second result: the new id of each old edge, in
    a dict if there are several edge types.
    """
    check_graph("to_simple", g, block=False)
    check_choice("to_simple", "aggregator", aggregator, ("arbitrary", "sum", "mean"))
    merged = [Repeats(g._bridge, old, trace=writeback_mapping or copy_edata) for old in g._relations]
    new = _parts.assemble(g, [each.pair for each in merged])
    if copy_ndata:
        _parts.share(new._node_frames, g._node_frames)
    if copy_edata and aggregator == "arbitrary":
        _take_edge_rows(g, new, [each.firsts() for each in merged])
    for frame, parent, each in zip(new._edge_frames, g._edge_frames, merged, strict=True):
        if copy_edata and aggregator != "arbitrary":
            frame.update({name: each.reduce("to_simple", name, x, aggregator) for name, x in parent.items()})
        if return_counts is not None:
            frame[return_counts] = g._export(each.counts)
    if not writeback_mapping:
        return new
    mappings = [g._export(each.mapping()) for each in merged]
    return new, mappings[0] if len(mappings) == 1 else dict(zip(g._types.etypes, mappings, strict=True))


@eager
def to_bidirected(g: G, copy_ndata: bool = False, readonly: Any = None) -> G:
    """`to_simple` of the edges and their reverses, without edge features. `readonly` is DGL's, and unused."""
    _check_turnable("to_bidirected", g, "Use AddReverse")
    return to_simple(add_reverse_edges(g, copy_ndata=copy_ndata, exclude_self=False), None)


@eager
def line_graph(g: G, backtracking: bool = True, shared: bool = False) -> G:
    """A node for each edge, and an edge from `i` to each other edge `j` that starts where `i` ends.

    Without `backtracking`, `j` may not end where `i` starts. Edges are in (i, j) order. With `shared`, the
    edge features become the node features.
    """
    old = homogeneous("line_graph", g)
    ptr, others, eids = old.grouped(g._bridge, "out")
    src, dst, nodes = memory.contiguous(old.src), memory.contiguous(old.dst), old.num_edges
    counts = (ptr[1:] - ptr[:-1]).take(dst)
    if backtracking:
        counts -= src == dst
    else:
        most = int(counts.sum())
        check_room("line_graph", most, "edges, before returns are dropped", 4)
        launch(count_forward, nodes, most + 16 * nodes, src, dst, ptr, others, counts)
    offsets = offsets_of(counts)
    edges = int(offsets[-1])
    dtype = index_type(nodes, edges)
    check_room("line_graph", edges, "edges", 2 * dtype.itemsize)
    pair = memory.empty((edges,), dtype), memory.empty((edges,), dtype)
    arguments = src, dst, ptr, others, eids, int(bool(backtracking)), offsets, *pair
    launch(list_followers, nodes, 2 * edges + 16 * nodes, *arguments)
    new = _parts.assemble(g, [pair], [nodes], PLAIN)
    if shared:
        _parts.share(new._node_frames, g._edge_frames)
    return new


def _walks(caller: str, g: Graph, k: int) -> Any:
    """The sparse matrix of the numbers of `k`-step walks. They are floats, which cannot wrap round."""
    homogeneous(caller, g)
    adjacency = g.adj_external(scipy_fmt="coo")
    adjacency.data = adjacency.data.astype(np.float64)
    return adjacency ** whole(caller, "k", k)


@eager
def khop_adj(g: Graph, k: int) -> Array:
    """The `k`-th power of the adjacency matrix, dense and float32, with a row for each source."""
    check_room("khop_adj", homogeneous("khop_adj", g).num_src ** 2, "entries", 4)
    return g._asarray(_walks("khop_adj", g, k).astype(np.float32).toarray())


@eager
def khop_graph(g: G, k: int, copy_ndata: bool = True) -> G:
    """A graph with one edge for each walk of `k` steps."""
    walks = _walks("khop_graph", g, k).tocoo()
    check_room("khop_graph", walks.data.sum(), "edges", 8)
    counts = walks.data.astype(np.int64)
    new = _parts.assemble(g, [(np.repeat(walks.row, counts), np.repeat(walks.col, counts))])
    if copy_ndata:
        _parts.share(new._node_frames, g._node_frames)
    return new


@eager
def norm_by_dst(g: Graph, etype: EdgeType = None) -> Array:
    """For each edge, one over the in-degree of its destination, in float32."""
    check_graph("norm_by_dst", g)
    relation = g._relation_of(etype)
    degrees = np.diff(relation.grouped(g._bridge, "in")[0]).astype(np.float32)
    return g._asarray(1 / degrees[relation.dst])
