"""Parts of a graph. Once its CSR or CSC is cached, each costs in proportion to the edges it looks at."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nervure._frameworks.eager import eager
from nervure.graph._arguments import check_graph, whole
from nervure.graph._graph import Graph
from nervure.graph._relation import Relation
from nervure.graph.transforms import _parts
from nervure.graph.transforms._cpu.numbering import Numbering
from nervure.graph.transforms._cpu.rows import offsets_of, pack, spans
from nervure.graph.transforms._parts import G
from nervure.graph.transforms._selections import chosen_edges, chosen_nodes


class Cut(NamedTuple):
    """Some edges of one relation."""

    src: np.ndarray
    dst: np.ndarray
    eids: np.ndarray


def renumber(cuts: Sequence[Any], ends: Sequence[tuple[int, int]], numbers: Sequence[Numbering]) -> list[Any]:
    """The new sources and destinations of cuts or relations, whose nodes are numbered as they appear."""
    return [
        (numbers[u].add(cut.src), numbers[v].add(cut.dst)) for cut, (u, v) in zip(cuts, ends, strict=True)
    ]


def _subgraph(g: G, cuts: Sequence[Cut], nodes: Sequence[np.ndarray] | None, store_ids: bool) -> G:
    """`cuts` are among `nodes`, by position, or among all of g's."""
    sub = _parts.assemble(g, [cut[:2] for cut in cuts], None if nodes is None else [len(x) for x in nodes])
    if nodes is None:
        _parts.share(sub._node_frames, g._node_frames)
    else:
        _parts.inherit(g, sub._node_frames, g._node_frames, nodes, store_ids)
    _parts.inherit(g, sub._edge_frames, g._edge_frames, [cut.eids for cut in cuts], store_ids)
    return sub


def _of_edges(g: G, cuts: Sequence[Cut], relabel: bool, store_ids: bool) -> G:
    if not relabel:
        return _subgraph(g, cuts, None, store_ids)
    numbers = _parts.numberings(g, more=_parts.ends_among(g, [len(cut.eids) for cut in cuts]))
    pairs = renumber(cuts, g._types.ends, numbers)
    cuts = [Cut(src, dst, cut.eids) for (src, dst), cut in zip(pairs, cuts, strict=True)]
    return _subgraph(g, cuts, [each.ids for each in numbers], store_ids)


def _listed(relation: Relation, eids: np.ndarray) -> Cut:
    return Cut(relation.src[eids], relation.dst[eids], eids)


def induced(g: G, nodes: Sequence[np.ndarray], relabel: bool, store_ids: bool) -> G:
    """The subgraph of checked ids for each node set."""
    ends, cuts = g._types.ends, [Cut(_parts.NO_IDS, _parts.NO_IDS, _parts.NO_IDS)] * len(g._relations)
    rows = {
        i: g._relations[i].grouped(g._bridge, "out")
        for i, (u, v) in enumerate(ends)
        if len(nodes[u]) and len(nodes[v])
    }
    runs = {i: spans(ptr, nodes[ends[i][0]]) for i, (ptr, _, _) in rows.items()}
    numbers = _parts.numberings(g, nodes, probes=sum(int(run[1][-1]) for run in runs.values()))
    for i, (starts, offsets) in runs.items():
        counts, *kept = numbers[ends[i][1]].sift(starts, offsets, *rows[i][1:])
        cut = Cut(*pack(offsets[:-1], offsets_of(counts), np.arange(len(counts)), *kept))
        cuts[i] = cut if relabel else _listed(g._relations[i], cut.eids)
    return _subgraph(g, cuts, nodes if relabel else None, store_ids)


def _incident(g: Graph, nodes: Sequence[np.ndarray], side: str) -> list[Cut]:
    """The "in" or "out" edges of the nodes, in each relation."""
    cuts = []
    for relation, (u, v) in zip(g._relations, g._types.ends, strict=True):
        rows = near = far = eids = nodes[v if side == "in" else u]
        if len(rows):
            ptr, others, all_eids = relation.grouped(g._bridge, side)
            near, far, eids = pack(*spans(ptr, rows), rows, others, all_eids)
        cuts.append(Cut(far, near, eids) if side == "in" else Cut(near, far, eids))
    return cuts


def _seeds(caller: str, graph: Graph, nodes: Any) -> list[np.ndarray]:
    check_graph(caller, graph, block=False)
    return chosen_nodes(graph, nodes, "nodes")


@eager
def node_subgraph(
    graph: G, nodes: Any, *, relabel_nodes: bool = True, store_ids: bool = True, output_device: Any = None
) -> G:
    """The `nodes` and the edges among them. `nodes` is ids, a mask, or a dict of either by node type.

    Their order gives the new ids. Features are gathered when first read, and `store_ids` adds the old ids as
    `ndata[NID]` and `edata[EID]`. Without `relabel_nodes`, every node stays, with its id.
    """
    return induced(graph, _seeds("node_subgraph", graph, nodes), relabel_nodes, store_ids).to(output_device)


@eager
def edge_subgraph(
    graph: G, edges: Any, *, relabel_nodes: bool = True, store_ids: bool = True, output_device: Any = None
) -> G:
    """The `edges`, in the order given, and their ends. The arguments are like `node_subgraph`'s."""
    check_graph("edge_subgraph", graph, block=not relabel_nodes)
    cuts = list(map(_listed, graph._relations, chosen_edges(graph, edges, "edges")))
    return _of_edges(graph, cuts, relabel_nodes, store_ids).to(output_device)


@eager
def in_subgraph(
    graph: G, nodes: Any, *, relabel_nodes: bool = False, store_ids: bool = True, output_device: Any = None
) -> G:
    """The `edge_subgraph` of the edges into `nodes`, node by node."""
    cuts = _incident(graph, _seeds("in_subgraph", graph, nodes), "in")
    return _of_edges(graph, cuts, relabel_nodes, store_ids).to(output_device)


@eager
def out_subgraph(
    graph: G, nodes: Any, *, relabel_nodes: bool = False, store_ids: bool = True, output_device: Any = None
) -> G:
    """The `edge_subgraph` of the edges out of `nodes`, node by node."""
    cuts = _incident(graph, _seeds("out_subgraph", graph, nodes), "out")
    return _of_edges(graph, cuts, relabel_nodes, store_ids).to(output_device)


def _reach(g: Graph, seeds: Sequence[np.ndarray], hops: int, side: str) -> list[np.ndarray]:
    """The nodes of each set within `hops` of the seeds, in ascending order."""
    numbers = _parts.numberings(g, [np.unique(ids) for ids in seeds])
    done, far = [0] * len(numbers), 0 if side == "in" else 1
    for _ in range(hops):
        frontier = [numbering.ids[start:] for numbering, start in zip(numbers, done, strict=True)]
        if not any(map(len, frontier)):
            break
        done = list(map(len, numbers))
        for cut, ends in zip(_incident(g, frontier, side), g._types.ends, strict=True):
            numbers[ends[far]].add(cut[far])
    return [np.sort(numbering.ids) for numbering in numbers]


def _khop(side: str, g: Graph, nodes: Any, k: int, relabel: bool, store_ids: bool, output_device: Any) -> Any:
    caller = f"khop_{side}_subgraph"
    seeds = _seeds(caller, g, nodes)
    reached = _reach(g, seeds, whole(caller, "k", k), side)
    sub = induced(g, reached, relabel, store_ids).to(output_device)
    if not relabel:
        return sub
    places = [sub._asarray(np.searchsorted(*pair)) for pair in zip(reached, seeds, strict=True)]
    if isinstance(nodes, Mapping):
        return sub, {ntype: places[g._types.node_set(ntype)] for ntype in nodes}
    return sub, places[0]


@eager
def khop_in_subgraph(
    graph: Graph, nodes: Any, k: int, *, relabel_nodes: bool = True, store_ids: bool = True,
    output_device: Any = None,
) -> Any:  # fmt: skip
    """The `node_subgraph`, in ascending id, of all that reaches `nodes` in `k` steps or fewer.

    With `relabel_nodes`, gives (subgraph, the new ids of `nodes`).
    """
    return _khop("in", graph, nodes, k, relabel_nodes, store_ids, output_device)


@eager
def khop_out_subgraph(
    graph: Graph, nodes: Any, k: int, *, relabel_nodes: bool = True, store_ids: bool = True,
    output_device: Any = None,
) -> Any:  # fmt: skip
    """As `khop_in_subgraph`, for all that `nodes` reach."""
    return _khop("out", graph, nodes, k, relabel_nodes, store_ids, output_device)
