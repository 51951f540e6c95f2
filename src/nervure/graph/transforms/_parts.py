"""The assembly of a new graph from some nodes and edges of an old one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import TypeVar

import numpy as np

from nervure._frameworks.placement import gpu_of
from nervure._op import INT64, Array
from nervure.graph._frame import Frame
from nervure.graph._graph import Graph
from nervure.graph._relation import Relation, index_type
from nervure.graph._types import NID, Types
from nervure.graph.transforms._cpu.numbering import Numbering

G = TypeVar("G", bound=Graph)

NO_IDS = np.empty(0, np.int64)


def numberings(
    g: Graph, first: Sequence[np.ndarray] | None = None, more: Sequence[int] | None = None, probes: int = 0
) -> list[Numbering]:
    """A `Numbering` for each node set, from that set's entries in `first` and `more`."""
    sets = zip(g._counts, first or repeat(NO_IDS), more or repeat(0), strict=False)
    return [Numbering(count, index_type(count + len(ids)), ids, room, probes) for count, ids, room in sets]


def ends_among(g: Graph, edges: Iterable[int]) -> list[int]:
    """How many ends of edges lie in each node set, from the number of edges in each relation."""
    totals = [0] * len(g._node_frames)
    for count, ends in zip(edges, g._types.ends, strict=True):
        for at in ends:
            totals[at] += count
    return totals


def relation(src: Array, dst: Array, num_src: int, num_dst: int) -> Relation:
    """From ids that are in range and that nobody will write to."""
    dtype = index_type(num_src, num_dst, len(src))
    if gpu_of(src) is not None:
        ends = [x.long() if dtype == INT64 else x.int() for x in (src, dst)]
        return Relation(ends[0], ends[1], num_src, num_dst)
    return Relation(np.ascontiguousarray(src, dtype), np.ascontiguousarray(dst, dtype), num_src, num_dst)


def assemble(
    g: G, pairs: Iterable[tuple[np.ndarray, np.ndarray]], counts: Sequence[int] | None = None,
    types: Types | None = None,
) -> G:  # fmt: skip
    """A graph of g's kind without features, from the sources and destinations of each relation."""
    counts = g._counts if counts is None else counts
    ends = (g._types if types is None else types).ends
    relations = [relation(*pair, counts[u], counts[v]) for pair, (u, v) in zip(pairs, ends, strict=True)]
    return g._like(relations, counts, types)


def share(frames: Iterable[Frame], parents: Iterable[Frame]) -> None:
    """Give each frame its parent's arrays, in a mapping of its own."""
    for frame, parent in zip(frames, parents, strict=True):
        frame._become(parent._copy())


def inherit(
    g: Graph, frames: Iterable[Frame], parents: Iterable[Frame], rows: Iterable[np.ndarray], store_ids: bool
) -> None:
    """Give each frame some rows of its parent, to be gathered when read, and their ids if asked."""
    for frame, parent, ids in zip(frames, parents, rows, strict=True):
        frame._become(parent._lazy(ids))
        if store_ids:
            frame[NID] = g._export(ids)


def random_numbers(g: Graph) -> np.random.Generator:
    """A generator that follows the seed of the graph's framework."""
    return np.random.default_rng(int(g._bridge.to_numpy(g._bridge.seed())[0]))
