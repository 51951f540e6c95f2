"""Conversions among graphs with one type, graphs with several, and blocks."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from nervure._frameworks.eager import eager
from nervure._op import INT64, Array
from nervure.errors import ArgumentError, DTypeError, MissingFieldError
from nervure.graph import _ids
from nervure.graph._arguments import check_graph, homogeneous, listed
from nervure.graph._frame import Frame
from nervure.graph._graph import Graph
from nervure.graph._relation import Relation, index_type
from nervure.graph._rows import join
from nervure.graph._types import ETYPE, NID, NTYPE, PLAIN, EdgeType, Triple, Types
from nervure.graph.transforms import _parts
from nervure.graph.transforms._cpu.numbering import Numbering
from nervure.graph.transforms._cpu.rows import offsets_of
from nervure.graph.transforms._parts import G


def retyped(g: G, nodes: Mapping[str, Frame], edges: Mapping[Triple, tuple[Relation, Frame | None]]) -> G:
    """A graph of g's kind with these types, which shares the arrays of the frames."""
    types = Types.of(list(edges), list(nodes))
    frames = [nodes[ntype] for ntype in types.ntypes]
    new = g._like([edges[etype][0] for etype in types.etypes], [frame._rows for frame in frames], types)
    _parts.share(new._node_frames, frames)
    for frame, etype in zip(new._edge_frames, types.etypes, strict=True):
        if (parent := edges[etype][1]) is not None:
            _parts.share([frame], [parent])
    return new


def nodes_by_type(g: Graph) -> dict[str, Frame]:
    return dict(zip(g._types.ntypes, g._node_frames, strict=True))


def edges_by_type(g: Graph) -> dict[Triple, tuple[Relation, Frame | None]]:
    return dict(zip(g._types.etypes, zip(g._relations, g._edge_frames, strict=True), strict=True))


def _joined(frames: Sequence[Frame], names: Sequence[str], argument: str) -> dict[str, Array]:
    columns = {}
    for name in listed("to_homogeneous", argument, names):
        holders = [frame for frame in frames if name in frame]
        if not holders:
            raise MissingFieldError(
                f"to_homogeneous: {argument} lists {name!r}, but no type has that feature."
            )
        if all(name in frame for frame in frames if frame._rows):
            columns[name] = join(name, *([x[name] for x in holders if x._rows] or [holders[0][name]]))
        else:
            warnings.warn(
                f"to_homogeneous: feature {name!r} is left out, since some types lack it.", stacklevel=4
            )
    return columns


@eager
def to_homogeneous(
    G: Graph, ndata: Sequence[str] | None = None, edata: Sequence[str] | None = None, store_type: bool = True,
    return_count: bool = False,
) -> Any:  # fmt: skip
    """One node type and one edge type: the nodes and edges of each type in turn, in order of type id.

    `NID` and `EID` hold their ids within their types and, with `store_type`, `NTYPE` and `ETYPE` the types'
    ids. The features listed in `ndata` and `edata` are joined. With `return_count`, gives (graph, nodes of
    each type, edges of each type).
    """
    check_graph("to_homogeneous", G)
    counts = G._counts, [each.num_edges for each in G._relations]
    nodes, edges = map(sum, counts)
    firsts, dtype = offsets_of(np.array(counts[0])), index_type(nodes, edges)
    src, dst = np.empty(edges, dtype), np.empty(edges, dtype)
    for old, (u, v), at in zip(G._relations, G._types.ends, offsets_of(np.array(counts[1])), strict=False):
        np.add(old.src, dtype.type(firsts[u]), out=src[at : at + old.num_edges])
        np.add(old.dst, dtype.type(firsts[v]), out=dst[at : at + old.num_edges])
    new = _parts.assemble(G, [(src, dst)], [nodes], PLAIN)
    new.ndata.update(_joined(G._node_frames, () if ndata is None else ndata, "ndata"))
    new.edata.update(_joined(G._edge_frames, () if edata is None else edata, "edata"))
    for frame, sizes in zip((new.ndata, new.edata), counts, strict=True):
        frame[NID] = G._export(np.concatenate([np.arange(size, dtype=dtype) for size in sizes]))
        if store_type:
            frame[NTYPE] = G._asarray(np.repeat(np.arange(len(sizes)), sizes))
    return (new, *counts) if return_count else new


def _groups(labels: np.ndarray, count: int) -> list[np.ndarray]:
    """The positions of each label, in ascending order."""
    order = np.argsort(labels.astype(np.min_scalar_type(count)), kind="stable")  # narrow keys sort by radix
    return np.split(order, np.cumsum(np.bincount(labels, minlength=count))[:-1])[:count]


def _rows_of(g: Graph, parent: Frame, rows: np.ndarray, type_field: str) -> Frame:
    rest = parent._copy()
    del rest[type_field]
    frame = rest._lazy(rows)
    frame[NID] = g._asarray(rows.copy())
    return frame


@eager
def to_heterogeneous(
    G: Graph, ntypes: Sequence[str], etypes: Sequence[str], ntype_field: str = NTYPE,
    etype_field: str = ETYPE, metagraph: Any = None,
) -> Any:  # fmt: skip
    """The inverse of `to_homogeneous`. The two fields index the names `ntypes` and `etypes`.

    `NID` and `EID` hold the ids in `G`. The relations are those that have edges, or those of `metagraph`, a
    NetworkX `MultiDiGraph` whose edge keys are edge types.
    """
    old = homogeneous("to_heterogeneous", G)
    ntypes, etypes = (listed("to_heterogeneous", *pair) for pair in (("ntypes", ntypes), ("etypes", etypes)))
    if len(set(ntypes)) != len(ntypes):
        raise ArgumentError(f"to_heterogeneous: ntypes must name each type once, got {ntypes}.")
    kinds = _ids.checked(G.ndata[ntype_field], len(ntypes), f"ndata[{ntype_field!r}]", "ntypes")
    links = _ids.checked(G.edata[etype_field], len(etypes), f"edata[{etype_field!r}]", "etypes")
    members, local = (
        dict(zip(ntypes, _groups(kinds, len(ntypes)), strict=True)),
        np.empty(len(kinds), np.int64),
    )
    for rows in members.values():
        local[rows] = np.arange(len(rows))

    # An edge type may be named twice, and is then one type.
    links = np.array([etypes.index(name) for name in etypes], np.int64)[links]
    shape = len(ntypes), len(etypes), len(ntypes)
    numbering = Numbering(math.prod(shape), INT64, _parts.NO_IDS, len(links))
    labels = numbering.add((kinds[old.src] * shape[1] + links) * shape[2] + kinds[old.dst])
    triples = [
        (ntypes[u], etypes[e], ntypes[v]) for u, e, v in (np.unravel_index(x, shape) for x in numbering.ids)
    ]
    found = dict(zip(triples, _groups(labels, len(triples)), strict=True))
    if metagraph is not None:
        found = {(u, e, v): found.get((u, e, v), _parts.NO_IDS) for u, v, e in metagraph.edges(keys=True)}
        if unknown := [t for t in found if t[0] not in members or t[1] not in etypes or t[2] not in members]:
            raise ArgumentError(
                f"to_heterogeneous: metagraph has {unknown[0]}, which ntypes and etypes lack."
            )
    if not found:
        raise ArgumentError(
            "to_heterogeneous: the graph has no edges to take relations from. Pass metagraph."
        )
    edges: dict[Triple, tuple[Relation, Frame | None]] = {
        (u, e, v): (
            _parts.relation(local[old.src[rows]], local[old.dst[rows]], len(members[u]), len(members[v])),
            _rows_of(G, G._edge_frames[0], rows, etype_field),
        )
        for (u, e, v), rows in found.items()
    }
    nodes = {ntype: _rows_of(G, G._node_frames[0], rows, ntype_field) for ntype, rows in members.items()}
    return retyped(G, nodes, edges)


@eager
def edge_type_subgraph(graph: G, etypes: Sequence[EdgeType], output_device: Any = None) -> G:
    """The listed relations and the node types at their ends. Features written to it appear in `graph`."""
    check_graph("edge_type_subgraph", graph)
    old = graph._types
    chosen = list(dict.fromkeys(map(old.relation, listed("edge_type_subgraph", "etypes", etypes))))
    if not chosen:
        raise ArgumentError("edge_type_subgraph: etypes is empty. List at least one edge type.")
    sets = sorted({end for i in chosen for end in old.ends[i]})
    types = Types.numbered(
        [old.ntypes[i] for i in sets],
        [old.etypes[i][1] for i in chosen],
        [(sets.index(old.ends[i][0]), sets.index(old.ends[i][1])) for i in chosen],
        sum(i in old.src_sets for i in sets) if old.block else None,
    )
    nodes, edges = [graph._node_frames[i] for i in sets], [graph._edge_frames[i] for i in chosen]
    return graph._on(types, [graph._relations[i] for i in chosen], nodes, edges, None).to(output_device)


def node_type_subgraph(graph: G, ntypes: Sequence[str], output_device: Any = None) -> G:
    """The `edge_type_subgraph` of the relations among the listed node types."""
    check_graph("node_type_subgraph", graph)
    ntypes = listed("node_type_subgraph", "ntypes", ntypes)
    for ntype in ntypes:
        graph._types.node_set(ntype)
    etypes = [etype for etype in graph.canonical_etypes if etype[0] in ntypes and etype[2] in ntypes]
    if not etypes:
        raise ArgumentError(
            f"node_type_subgraph: no relation stays among {ntypes}. The graph has: {graph.canonical_etypes}."
        )
    return edge_type_subgraph(graph, etypes, output_device)


def reachable(caller: str, g: Graph, metapath: Sequence[EdgeType]) -> tuple[str, str, Relation]:
    """The node types at the two ends of a metapath, and the distinct pairs that it joins."""
    check_graph(caller, g, block=False)
    path = [g.to_canonical_etype(etype) for etype in listed(caller, "metapath", metapath)]
    if not path or any(a[2] != b[0] for a, b in pairwise(path)):
        raise ArgumentError(
            f"{caller}: metapath must list edge types, each starting where the last one ends, got {path}."
        )
    steps = (g.adj_external(scipy_fmt="csr", etype=etype).astype(bool) for etype in path)
    reach = reduce(operator.matmul, steps).sorted_indices().tocoo()
    return path[0][0], path[-1][2], _parts.relation(reach.row, reach.col, *reach.shape)


@eager
def metapath_reachable_graph(g: G, metapath: Sequence[EdgeType]) -> G:
    """One edge for each pair of nodes that a walk along the listed edge types joins. Nodes keep features."""
    first, last, relation = reachable("metapath_reachable_graph", g, metapath)
    nodes = nodes_by_type(g)
    return retyped(g, {first: nodes[first], last: nodes[last]}, {(first, "_E", last): (relation, None)})


@eager
def block_to_graph(block: G) -> G:
    """A block as an ordinary graph, whose node types end in "_src" and "_dst"."""
    check_graph("block_to_graph", block)
    if not block.is_block:
        raise DTypeError("block_to_graph needs a block, got an ordinary graph. Make one with to_block.")
    old = block._types
    names = [name + ("_src" if i in old.src_sets else "_dst") for i, name in enumerate(old.ntypes)]
    new = block._like(block._relations, types=Types.numbered(names, old.names, old.ends))
    _parts.share(new._node_frames + new._edge_frames, block._node_frames + block._edge_frames)
    return new
