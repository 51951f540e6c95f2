"""Edges picked at seed nodes, and the rules that pick them. All work follows the seeds' edges."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nervure._op import INT64, Array
from nervure._primitives.checks import check_choice
from nervure._runtime import memory
from nervure.graph._graph import Graph
from nervure.graph._relation import is_wide
from nervure.graph._rows import take
from nervure.graph.sampling._arguments import (
    EVERY,
    Ids,
    as_floats,
    check_size,
    check_weights,
    columns_of,
    edge_ids,
    fresh_key,
    on_gpu,
)
from nervure.graph.sampling._cpu import uniform, weighted
from nervure.graph.transforms._cpu.numbering import Numbering

NO_IDS = np.zeros(0, np.int32)


class Picks(NamedTuple):
    """Edges of one relation. Those of seed `i` are `ptr[i] : ptr[i + 1]`, and have `i` in `rows`."""

    ptr: np.ndarray
    rows: np.ndarray
    others: np.ndarray
    eids: np.ndarray
    weights: np.ndarray | None = None

    def at(self, places: np.ndarray, ptr: np.ndarray) -> Picks:
        return Picks(ptr, *(None if x is None else x.take(places) for x in self[1:]))  # type: ignore[arg-type]

    def where(self, kept: np.ndarray) -> Picks:
        if kept.all():
            return self
        places = np.flatnonzero(kept)
        return self.at(places, np.searchsorted(places, self.ptr))

    def starts(self, most: int, replace: bool = False) -> np.ndarray:
        """The `ptr` of `most` picks for each seed, from among these."""
        return _starts(self.ptr, np.arange(len(self.ptr) - 1), most, replace)


Rule: TypeAlias = Callable[[int, np.ndarray], Picks]  # from a relation's index and its seeds


def _starts(ptr: np.ndarray, seeds: np.ndarray, most: int, replace: bool) -> np.ndarray:
    if replace:
        check_size("sampled edges", most * len(seeds))
    starts = uniform.offsets(ptr, seeds, most, replace)
    check_size("sampled edges", int(starts[-1]))
    return starts


def uniformly(g: Graph, index: int, side: str, seeds: np.ndarray, most: int, replace: bool = False) -> Picks:
    """At most `most` of each seed's "in" or "out" edges in relation `index`."""
    if not most or not len(seeds):
        return Picks(np.zeros(len(seeds) + 1, np.int64), NO_IDS, NO_IDS, NO_IDS)
    grouped = g._relations[index].grouped(g._bridge, side)
    seeds = seeds.astype(grouped[0].dtype, copy=False)
    starts = _starts(grouped[0], seeds, most, replace)
    total = int(starts[-1])
    rows, others, eids = (
        memory.empty((total,), INT64 if is_wide(len(seeds)) else seeds.dtype) for _ in range(3)
    )
    uniform.pick(
        (rows, others, eids), grouped, seeds, starts, most, replace, 0 if most == EVERY else fresh_key()
    )
    return Picks(starts, rows, others, eids)


def with_values(
    g: Graph, index: int, side: str, seeds: np.ndarray, column: Array
) -> tuple[Picks, np.ndarray]:
    """All the seeds' edges, and a float64 copy of their rows of `column`."""
    picks = uniformly(g, index, side, seeds, EVERY)
    return picks, as_floats(take(column, picks.eids))


def with_weights(
    g: Graph, index: int, side: str, seeds: np.ndarray, column: Array, prob: str | None
) -> Picks:
    """The seeds' edges of positive weight."""
    picks, weights = with_values(g, index, side, seeds, column)
    check_weights(weights, picks.eids, prob)
    return picks._replace(weights=weights).where(weights > 0)


def neighbours(g: Graph, fanouts: list[int], side: str, prob: str | None, replace: bool) -> Rule:
    """The rule of `sample_neighbors`."""
    columns = columns_of(g, prob, "prob")

    def rule(index: int, seeds: np.ndarray) -> Picks:
        most = fanouts[index]
        again = bool(replace) and most != EVERY
        if columns[index] is None or not most:
            return uniformly(g, index, side, seeds, most, again)
        found = with_weights(g, index, side, seeds, columns[index], prob)
        found, weights = found._replace(weights=None), found.weights
        if most == EVERY or weights is None:
            return found
        starts = found.starts(most, again)
        return found.at(weighted.drawn(found.ptr, weights, starts, again, fresh_key()), starts)

    return rule


def ends_of(g: Graph, index: int, side: str) -> tuple[int, int]:
    """The node sets of a relation's seeds and of their neighbours."""
    src, dst = g._types.ends[index]
    return (dst, src) if side == "in" else (src, dst)


def seed_side(caller: str, edge_dir: str) -> str:
    check_choice(caller, "edge_dir", edge_dir, ("in", "out"))
    return "dst" if edge_dir == "in" else "src"


def barred(g: Graph, edges: Any, name: str, device: Any = None) -> dict[int, Any]:
    """Each relation's excluded edges: as a set, or for a sampler on a GPU as ids."""
    relations, eids = g._relations, {} if edges is None else edge_ids(g, edges, name, device)
    if device is not None:
        return eids
    return {i: Numbering(relations[i].num_edges, relations[i].src.dtype, ids) for i, ids in eids.items()}


def picked(g: Graph, seeds: Ids, side: str, rule: Rule, excluded: dict[int, Numbering]) -> list[Picks]:
    """Each relation's picks. As in DGL, excluded edges are dropped after the draw, and not drawn again."""
    found = [rule(index, seeds.get(ends_of(g, index, side)[0], NO_IDS)) for index in range(len(g._relations))]
    for index, numbering in excluded.items():
        found[index] = found[index].where(numbering.find(found[index].eids) < 0)
    return found


def drawn(
    g: Graph, seeds: Ids, side: str, fanouts: list[int], prob: str | None, replace: bool, excluded: Any
) -> list[Picks]:
    """`picked` by the rule `neighbours`, on the graph's device, where `seeds` and `excluded` are."""
    if g._gpu is None:
        return picked(g, seeds, side, neighbours(g, fanouts, side, prob, replace), excluded)
    return on_gpu().picked(g, seeds, side, fanouts, prob, replace, excluded)
