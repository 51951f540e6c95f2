"""Graphs made from picks: a frontier among all the nodes, and a block."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nervure._frameworks.placement import arange, gpu_of, moved, namespace_of
from nervure.graph._graph import Graph
from nervure.graph.sampling._arguments import Ids, on_gpu
from nervure.graph.sampling._picks import NO_IDS, Picks, ends_of
from nervure.graph.transforms._parts import assemble, inherit, numberings, share


def reached(g: Graph, seeds: Ids, side: str, picks: list[Picks]) -> tuple[Ids, list[np.ndarray]]:
    """The seeds followed by their new neighbours, and the place among those of each pick's other end."""
    sets = [ends_of(g, index, side)[1] for index in range(len(picks))]
    if (device := gpu_of(picks[0].ptr)) is not None:
        found = [
            on_gpu().numbered(
                seeds.get(at, arange(0, device)),
                [x.others for x, to in zip(picks, sets, strict=True) if to == at],
            )
            for at in range(len(g._node_frames))
        ]
        return {at: ids for at, (ids, _) in enumerate(found)}, [found[at][1].pop(0) for at in sets]
    more = [0] * len(g._node_frames)
    for at, each in zip(sets, picks, strict=True):
        more[at] += len(each.others)
    numbered = numberings(g, [seeds.get(at, NO_IDS) for at in range(len(more))], more)
    places = [numbered[at].add(each.others) for at, each in zip(sets, picks, strict=True)]
    return {at: numbering.ids for at, numbering in enumerate(numbered)}, places


def frontier(g: Graph, seeds: Ids, side: str, picks: list[Picks], ndata: bool, edata: bool) -> Graph:
    """All of `g`'s nodes with the picked edges."""
    pairs = []
    for index, each in enumerate(picks):
        own = seeds.get(ends_of(g, index, side)[0], each.rows[:0])[each.rows]
        pairs.append((each.others, own) if side == "in" else (own, each.others))
    new = assemble(g, pairs)
    if ndata:
        share(new._node_frames, g._node_frames)
    parents = g._edge_frames if edata else new._edge_frames  # which have nothing to hand down
    inherit(g, new._edge_frames, parents, [each.eids for each in picks], store_ids=True)
    return new


def block(g: Graph, seeds: Ids, side: str, picks: list[Picks]) -> tuple[Graph, Ids]:
    """The block whose messages reach the seeds along the picked edges, and the ids of its sources."""
    sources, places = reached(g, seeds, side, picks)
    types, sets = (g._types if side == "in" else g._types.reversed()).as_block(), range(len(sources))
    nodes = [*sources.values(), *(seeds.get(at, NO_IDS) for at in sets)]
    pairs = [(local, each.rows) for local, each in zip(places, picks, strict=True)]
    new = assemble(g, pairs, [len(ids) for ids in nodes], types)
    inherit(g, new._node_frames, g._node_frames * 2, nodes, store_ids=True)
    inherit(g, new._edge_frames, g._edge_frames, [each.eids for each in picks], store_ids=True)
    for relation, frame, each in zip(new._relations, new._edge_frames, picks, strict=True):
        src, xp = relation.ends[0], namespace_of(relation.ends[0])
        eids = xp.arange(len(src), dtype=src.dtype, device=src.device)  # the edges come grouped by seed
        relation.derived["in"] = xp.astype(moved(each.ptr, g._gpu), src.dtype), src, eids
        if each.weights is not None:
            frame["edge_weights"] = g._asarray(each.weights)
    return new, sources


def exported(g: Graph, ids: Ids, keys: Sequence[Any], by_type: bool) -> Any:
    """Ids as users get them: a dict under the types `keys`, or the one array."""
    found = {keys[at]: g._export(each) for at, each in ids.items()}
    return found if by_type else next(iter(found.values()))
