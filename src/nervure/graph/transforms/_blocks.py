"""Graphs renumbered to the nodes that they use: blocks and compacted graphs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nervure._frameworks.eager import eager
from nervure.errors import ArgumentError
from nervure.graph._arguments import check_graph
from nervure.graph._graph import Graph
from nervure.graph._types import EID
from nervure.graph.transforms import _parts
from nervure.graph.transforms._cpu.numbering import Numbering
from nervure.graph.transforms._parts import G
from nervure.graph.transforms._selections import chosen_nodes
from nervure.graph.transforms._subgraphs import renumber


def _numbered(g: Graph, nodes: Sequence[np.ndarray]) -> list[Numbering]:
    """With room for the source of every edge."""
    more = [0] * len(nodes)
    for relation, (u, _) in zip(g._relations, g._types.ends, strict=True):
        more[u] += relation.num_edges
    return _parts.numberings(g, nodes, more, g.num_edges())


def _receivers(g: Graph) -> list[np.ndarray]:
    numbers = _parts.numberings(g)
    for relation, (_, v) in zip(g._relations, g._types.ends, strict=True):
        numbers[v].add(relation.dst)
    return [np.sort(numbering.ids) for numbering in numbers]


def _found(numbering: Numbering, nodes: np.ndarray, name: str, etype: tuple[str, str, str]) -> np.ndarray:
    new = numbering.find(nodes)
    if len(new) and new.min() < 0:
        edge = int(np.argmin(new))
        raise ArgumentError(
            f"to_block: edge {edge} of {etype} has the end {nodes[edge]}, which is not in {name}. "
            "List that node, or drop such edges first, as in_subgraph does."
        )
    return new


@eager
def to_block(g: G, dst_nodes: Any = None, include_dst_in_src: bool = True, src_nodes: Any = None) -> G:
    """The edges of `g` as a block whose destinations are `dst_nodes`: by default, those with in-edges.

    The sources begin with the destinations, if `include_dst_in_src`, and go on in order of appearance, unless
    `src_nodes` lists them all. `srcdata[NID]`, `dstdata[NID]` and `edata[EID]` hold the ids in `g`, and other
    features are gathered when first read. Of several node types, one without destinations receives no edges.
    """
    check_graph("to_block", g, block=False)
    dst = _receivers(g) if dst_nodes is None else chosen_nodes(g, dst_nodes, "dst_nodes")
    src = dst if include_dst_in_src else [_parts.NO_IDS] * len(dst)
    if src_nodes is not None:
        first, src = src, chosen_nodes(g, src_nodes, "src_nodes")
        if not all(np.array_equal(ids[: len(head)], head) for ids, head in zip(src, first, strict=True)):
            raise ArgumentError(
                "to_block: src_nodes must begin with dst_nodes. Reorder, or pass include_dst_in_src=False."
            )
    targets = _numbered(g, dst)
    sources = targets if src is dst else _numbered(g, src)

    # Destinations are all looked up before any source joins a numbering that the two may share.
    etypes, ends = g._types.etypes, g._types.ends
    kept = [
        r.num_edges if len(dst[v]) or len(dst) == 1 else 0
        for r, (_, v) in zip(g._relations, ends, strict=True)
    ]
    parts = list(zip(g._relations, kept, ends, etypes, strict=True))
    heads = [_found(targets[v], r.dst[:n], "dst_nodes", etype) for r, n, (_, v), etype in parts]
    tails = [
        sources[u].add(r.src[:n]) if src_nodes is None else _found(sources[u], r.src[:n], "src_nodes", etype)
        for r, n, (u, _), etype in parts
    ]

    nodes = [numbering.ids for numbering in sources] + dst
    block = _parts.assemble(g, zip(tails, heads, strict=True), list(map(len, nodes)), g._types.as_block())
    _parts.inherit(g, block._node_frames, g._node_frames * 2, nodes, True)
    for frame, parent in zip(block._edge_frames, g._edge_frames, strict=True):
        rows = np.arange(frame._rows)
        frame._become(parent._copy() if frame._rows else parent._lazy(rows))
        frame[EID] = g._export(rows)
    return block


@eager
def compact_graphs(
    graphs: Graph | Iterable[Graph],
    always_preserve: Any = None,
    copy_ndata: bool = True,
    copy_edata: bool = True,
) -> Any:
    """A graph, or a list with the same nodes, without the nodes that have no edge in any.

    The results share one numbering, which begins with `always_preserve`. Edge ids are kept, and with
    `copy_ndata`, `ndata[NID]` holds the old node ids.
    """
    single = isinstance(graphs, Graph) or not isinstance(graphs, Iterable)
    members: list[Any] = [graphs] if single else list(graphs)
    for i, g in enumerate(members):
        check_graph("compact_graphs", g, block=False)
        sizes = [{ntype: each.num_nodes(ntype) for ntype in each.ntypes} for each in (members[0], g)]
        if sizes[0] != sizes[1]:
            raise ArgumentError(
                f"compact_graphs: graph {i} has the nodes {sizes[1]}, but graph 0 has {sizes[0]}. "
                "Build them all with the same counts."
            )
    if not members:
        return []
    first = members[0]
    kept = chosen_nodes(first, {} if always_preserve is None else always_preserve, "always_preserve")
    numbers = _parts.numberings(first, more=_parts.ends_among(first, [r.num_edges for r in first._relations]))
    for numbering, ids in zip(numbers, kept, strict=True):
        numbering.add(ids)
    by_name = dict(zip(first._types.ntypes, numbers, strict=True))
    own = [[by_name[ntype] for ntype in g._types.ntypes] for g in members]
    pairs = [renumber(g._relations, g._types.ends, sets) for g, sets in zip(members, own, strict=True)]
    results = []
    for g, sets, edges in zip(members, own, pairs, strict=True):
        results.append(new := _parts.assemble(g, edges, list(map(len, sets))))
        if copy_ndata:
            _parts.inherit(g, new._node_frames, g._node_frames, [each.ids for each in sets], True)
        if copy_edata:
            _parts.share(new._edge_frames, g._edge_frames)
    return results[0] if single else results
