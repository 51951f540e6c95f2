"""Many graphs as one, side by side or laid over each other, and back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from nervure._frameworks import NUMPY, bridge_of
from nervure._frameworks.eager import eager
from nervure._op import Array
from nervure.errors import ArgumentError, DTypeError
from nervure.graph import _ids
from nervure.graph._arguments import check_graph
from nervure.graph._frame import Frame
from nervure.graph._graph import Graph
from nervure.graph._ids import ALL, is_all
from nervure.graph._relation import Relation, index_type
from nervure.graph._rows import join, put
from nervure.graph._types import EID


def _alike(caller: str, graphs: Iterable[Graph]) -> list[Graph]:
    if isinstance(graphs, Graph) or not isinstance(graphs, Iterable):
        raise DTypeError(f"{caller}: graphs must be a list of graphs, got one {type(graphs).__name__}.")
    graphs = list(graphs)
    if not graphs:
        raise ArgumentError(f"{caller}: the list of graphs is empty. Give at least one.")
    first = graphs[0]
    for i, g in enumerate(graphs):
        if not isinstance(g, Graph):
            raise DTypeError(f"{caller}: graphs[{i}] must be a Graph, got {type(g).__name__}.")
        if g._types is not first._types and g._types != first._types:
            raise ArgumentError(
                f"{caller}: graphs[{i}] has the types {g.ntypes} and {g.canonical_etypes}, but graphs[0] has "
                f"{first.ntypes} and {first.canonical_etypes}. Give all the same types, even empty ones."
            )
        if g._gpu != first._gpu:
            raise DTypeError(
                f"{caller}: graphs[{i}] is on {g.device}, but graphs[0] is on {first.device}. Use g.to."
            )
        if g._int64 != first._int64:
            raise DTypeError(
                f"{caller}: graphs[{i}] has {g.idtype} ids, but graphs[0] has {first.idtype}. Use g.long()."
            )
    if first.is_block:
        raise ArgumentError(f"{caller} takes graphs, not blocks.")
    return graphs


def _stacked(caller: str, frames: Sequence[Frame], names: Any = ALL) -> dict[str, Array]:
    """The frames' features, one after another. A frame without rows need not have them."""
    holders = [frame for frame in frames if frame._rows] or frames[:1]
    if is_all(names):
        names = holders[0]._columns.keys()
        for frame in holders:
            if frame._columns.keys() != names:
                place = [each is frame for each in frames].index(True)
                raise ArgumentError(
                    f"{caller}: the {frame._what} of graphs[{place}] have the features {list(frame)}, but "
                    f"those before have {list(names)}. Give all the same features."
                )
    elif not (names is None or isinstance(names, (list, tuple))):
        raise DTypeError(f"{caller}: ndata and edata must be lists of names, or None, got {names!r}.")
    return {name: join(name, *[frame[name] for frame in holders]) for name in names or ()}


def _side_by_side(parts: Sequence[Relation], sizes: np.ndarray, src: np.ndarray, dst: np.ndarray) -> Relation:
    """`sizes`, `src` and `dst` count each part's edges, sources and destinations."""
    counts = int(src.sum()), int(dst.sum())
    dtype = index_type(int(sizes.sum()), *counts)
    ends = [np.concatenate(ids, dtype=dtype) for ids in ([p.src for p in parts], [p.dst for p in parts])]
    for ids, nodes in zip(ends, (src, dst), strict=True):
        np.add(ids, np.repeat((np.cumsum(nodes) - nodes).astype(dtype), sizes), out=ids)
    return Relation(ends[0], ends[1], *counts)


@eager
def batch(graphs: Iterable[Graph], ndata: Any = ALL, edata: Any = ALL) -> Graph:
    """The graphs side by side in one, in list order, with the features `ndata` and `edata`: by default all.

    A member that is itself a batch adds its own members.

    >>> batch([graph(([0], [1])), graph(([0], [2]))]).edges()
    (array([0, 2]), array([1, 4]))
    """
    graphs = _alike("batch", graphs)
    nodes = list(zip(*[g._node_frames for g in graphs], strict=True))
    edges = list(zip(*[g._edge_frames for g in graphs], strict=True))
    counts, sizes = ([np.array([f._rows for f in frames]) for frames in kind] for kind in (nodes, edges))
    relations = [
        _side_by_side([g._relations[i] for g in graphs], sizes[i], counts[u], counts[v])
        for i, (u, v) in enumerate(graphs[0]._types.ends)
    ]
    new = graphs[0]._like(relations, [each.sum() for each in counts])
    for mine, theirs, names in ((new._node_frames, nodes, ndata), (new._edge_frames, edges, edata)):
        for frame, frames in zip(mine, theirs, strict=True):
            frame.update(_stacked("batch", frames, names))
    if any(g._batch is not None for g in graphs):
        counts, sizes = (
            [np.concatenate(each) for each in zip(*[g._members[kind] for g in graphs], strict=True)]
            for kind in (0, 1)
        )
    new._batch = tuple(counts), tuple(sizes)
    return new


def _offsets(caller: str, g: Graph) -> list[list[list[int]]]:
    """Where each member starts, and the last one ends, in every set of nodes and then in every relation."""
    return [
        [[0, *np.cumsum(g._sizes(caller, edges, i)).tolist()] for i in range(len(frames))]
        for edges, frames in ((False, g._node_frames), (True, g._edge_frames))
    ]


def _member(caller: str, g: Graph, offsets: list[list[list[int]]], k: int) -> Graph:
    """Member `k`, without features."""
    nodes, edges = offsets
    counts, relations = [starts[k + 1] - starts[k] for starts in nodes], []
    for whole, starts, (u, v) in zip(g._relations, edges, g._types.ends, strict=True):
        rows = slice(starts[k], starts[k + 1])
        src, dst = whole.src[rows] - nodes[u][k], whole.dst[rows] - nodes[v][k]
        if len(src) and (min(src.min(), dst.min()) < 0 or src.max() >= counts[u] or dst.max() >= counts[v]):
            raise ArgumentError(
                f"{caller}: an edge of member {k} ends outside it. Each member's nodes and edges must be "
                "consecutive, in the numbers that batch_num_nodes and batch_num_edges give."
            )
        dtype = index_type(len(src), counts[u], counts[v])
        relations.append(Relation(src.astype(dtype), dst.astype(dtype), counts[u], counts[v]))
    return g._like(relations, counts)


def _pieces(x: Array, starts: list[int]) -> Sequence[Array]:
    # Slices of a torch tensor would each make a gradient of the full size.
    if bridge_of("unbatch", feature=x).NAME == "torch":
        return x.split(np.diff(starts).tolist())
    return [x[start:stop] for start, stop in pairwise(starts)]


@eager
def unbatch(g: Graph, node_split: Any = None, edge_split: Any = None) -> list[Graph]:
    """The members of a batch, whose features are views of its own. The splits replace its counts."""
    g = check_graph("unbatch", g).clone()
    if node_split is not None:
        g.set_batch_num_nodes(node_split)
    if edge_split is not None:
        g.set_batch_num_edges(edge_split)
    offsets = _offsets("unbatch", g)
    members = [_member("unbatch", g, offsets, k) for k in range(g.batch_size)]
    frames = [member._node_frames + member._edge_frames for member in members]
    for i, (whole, starts) in enumerate(zip(g._node_frames + g._edge_frames, chain(*offsets), strict=True)):
        for name, x in whole.items():
            for own, piece in zip(frames, _pieces(x, starts), strict=True):
                own[i]._columns[name] = piece
    return members


@eager
def slice_batch(g: Graph, gid: int, store_ids: bool = False) -> Graph:
    """Member `gid` of a batch. `store_ids` keeps its ids in the batch as the features `NID` and `EID`."""
    offsets = _offsets("slice_batch", check_graph("slice_batch", g))
    ids = _ids.checked(gid, g.batch_size, "slice_batch: gid", "members")
    if len(ids) != 1:
        raise ArgumentError(f"slice_batch: gid must be one integer, got {gid!r}.")
    k = int(ids[0])
    member = _member("slice_batch", g, offsets, k)
    frames = zip(member._node_frames + member._edge_frames, g._node_frames + g._edge_frames, strict=True)
    for (own, whole), starts in zip(frames, chain(*offsets), strict=True):
        own.update({name: x[starts[k] : starts[k + 1]] for name, x in whole.items()})
        if store_ids:
            own[EID] = g._export(np.arange(starts[k], starts[k + 1]))
    return member


@eager
def merge(graphs: Iterable[Graph]) -> Graph:
    """The graphs' edges, one graph after another, among nodes that they share by id.

    A node's features come from the last graph that has it and them.
    """
    graphs = _alike("merge", graphs)
    counts, relations = np.max([g._counts for g in graphs], axis=0).tolist(), []
    for i, (u, v) in enumerate(graphs[0]._types.ends):
        parts = [g._relations[i] for g in graphs]
        src, dst = np.concatenate([p.src for p in parts]), np.concatenate([p.dst for p in parts])
        relations.append(Relation.checked(NUMPY, src, dst, counts[u], counts[v]))
    new = graphs[0]._like(relations, counts)
    for i, frame in enumerate(new._edge_frames):
        frame.update(_stacked("merge", [g._edge_frames[i] for g in graphs]))
    for g in graphs:
        for frame, own in zip(new._node_frames, g._node_frames, strict=True):
            for name, x in own.items():
                frame[name] = put(name, frame.get(name), frame._rows, np.arange(own._rows), x)
    return new
