"""Graphs made from picks: a frontier among all the nodes, a block, and a subgraph on a few nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nervure._op import INT32, INT64
from nervure.errors import ArgumentError
from nervure.graph._frame import Frame
from nervure.graph._graph import Graph
from nervure.graph._relation import Relation, is_wide
from nervure.graph._types import EID, NID
from nervure.graph.sampling._arguments import EVERY, Ids
from nervure.graph.sampling._cpu.numbering import Numbering
from nervure.graph.sampling._picks import NO_IDS, Picks, ends_of, picked, uniformly


def relation_on(src: np.ndarray, dst: np.ndarray, num_src: int, num_dst: int) -> Relation:
    dtype = INT64 if is_wide(num_src, num_dst, len(src)) else INT32
    return Relation(src.astype(dtype, copy=False), dst.astype(dtype, copy=False), num_src, num_dst)


def among(g: Graph, pairs: Sequence[tuple[np.ndarray, np.ndarray]], counts: Sequence[int]) -> Graph:
    """A graph of `g`'s types without features, from each relation's ends and each node set's size."""
    ends = zip(pairs, g._types.ends, strict=True)
    return g._like([relation_on(*pair, counts[src], counts[dst]) for pair, (src, dst) in ends], counts)


def inherit(g: Graph, frame: Frame, parent: Frame | None, name: str, ids: np.ndarray) -> None:
    """Give `frame` the rows `ids` of `parent`, to be gathered when read, and the ids as `name`."""
    if parent:
        frame._become(parent._lazy(ids))
    frame[name] = g._export(ids)


def numberings(g: Graph, first: Ids, more: Sequence[int]) -> list[Numbering]:
    """One for each node set, which starts with `first` and has room for `more`."""
    sets = [(first.get(i, NO_IDS), more[i], frame._rows) for i, frame in enumerate(g._node_frames)]
    return [
        Numbering(ids, room, rows, INT64 if is_wide(rows, len(ids) + room) else INT32)
        for ids, room, rows in sets
    ]


def reached(g: Graph, seeds: Ids, side: str, picks: list[Picks]) -> tuple[Ids, list[np.ndarray]]:
    """The seeds followed by their new neighbours, and the place among those of each pick's other end."""
    sets = [ends_of(g, index, side)[1] for index in range(len(picks))]
    more = [0] * len(g._node_frames)
    for at, each in zip(sets, picks, strict=True):
        more[at] += len(each.others)
    numbered = numberings(g, seeds, more)
    places = [numbered[at].add(each.others) for at, each in zip(sets, picks, strict=True)]
    return {at: numbering.ids for at, numbering in enumerate(numbered)}, places


def frontier(g: Graph, seeds: Ids, side: str, picks: list[Picks], ndata: bool, edata: bool) -> Graph:
    """All of `g`'s nodes with the picked edges."""
    pairs = []
    for index, each in enumerate(picks):
        own = seeds.get(ends_of(g, index, side)[0], NO_IDS)[each.rows]
        pairs.append((each.others, own) if side == "in" else (own, each.others))
    new = among(g, pairs, g._counts)
    for frame, parent in zip(new._node_frames, g._node_frames if ndata else (), strict=False):
        frame._become(parent._copy())
    for frame, parent, each in zip(new._edge_frames, g._edge_frames, picks, strict=True):
        inherit(g, frame, parent if edata else None, EID, each.eids)
    return new


def check_not_block(caller: str, g: Graph) -> None:
    if g.is_block:
        raise ArgumentError(f"{caller}: g is a block. Sample from the graph that it came from.")


def block(g: Graph, seeds: Ids, side: str, picks: list[Picks]) -> tuple[Graph, Ids]:
    """The block whose messages reach the seeds along the picked edges, and the ids of its sources."""
    sources, places = reached(g, seeds, side, picks)
    types, sets = (g._types if side == "in" else g._types.reversed()).as_block(), range(len(sources))
    nodes = [*sources.values(), *(seeds.get(at, NO_IDS) for at in sets)]
    relations = []
    for each, local, (src, dst) in zip(picks, places, types.ends, strict=True):
        relation = relation_on(local, each.rows, len(nodes[src]), len(nodes[dst]))
        dtype = relation.src.dtype
        relation.derived["in"] = each.ptr.astype(dtype), relation.src, np.arange(len(local), dtype=dtype)
        relations.append(relation)
    new = g._like(relations, [len(ids) for ids in nodes], types)
    for frame, parent, ids in zip(new._node_frames, g._node_frames * 2, nodes, strict=True):
        inherit(g, frame, parent, NID, ids)
    for frame, parent, each in zip(new._edge_frames, g._edge_frames, picks, strict=True):
        inherit(g, frame, parent, EID, each.eids)
        if each.weights is not None:
            frame["edge_weights"] = g._asarray(each.weights)
    return new, sources


def part_of(
    g: Graph, nodes: Ids, pairs: Sequence[tuple[np.ndarray, np.ndarray]], eids: Sequence[np.ndarray] | None
) -> Graph:
    """A graph on `nodes`, whose `pairs` are places among them. Without `eids` its edges are not `g`'s."""
    ids = [nodes.get(at, NO_IDS) for at in range(len(g._node_frames))]
    new = among(g, pairs, [len(each) for each in ids])
    for frame, parent, each in zip(new._node_frames, g._node_frames, ids, strict=True):
        inherit(g, frame, parent, NID, each)
    for frame, parent, each in zip(new._edge_frames, g._edge_frames, eids or (), strict=False):
        inherit(g, frame, parent, EID, each)
    return new


def induced(g: Graph, nodes: Ids, excluded: dict[int, Numbering]) -> Graph:
    """The subgraph on `nodes`, at a cost that follows their edges."""
    numbered = numberings(g, nodes, [0] * len(g._node_frames))

    def inner(index: int, seeds: np.ndarray) -> Picks:
        picks = uniformly(g, index, "in", seeds, EVERY)
        places = numbered[g._types.ends[index][0]].find(picks.others)
        return picks._replace(others=places).where(places >= 0)

    picks = picked(g, nodes, "in", inner, excluded)
    return part_of(g, nodes, [(each.others, each.rows) for each in picks], [each.eids for each in picks])


def exported(g: Graph, ids: Ids, keys: Sequence[Any], by_type: bool) -> Any:
    """Ids as users get them: a dict under the types `keys`, or the one array."""
    found = {keys[at]: g._export(each) for at, each in ids.items()}
    return found if by_type else next(iter(found.values()))
