"""Neighbours by how often short random walks visit them (Ying et al., 2018)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nervure.errors import ArgumentError
from nervure.graph._arguments import check_graph, number, whole
from nervure.graph._graph import Graph
from nervure.graph._ids import checked
from nervure.graph._types import EdgeType, Types
from nervure.graph.sampling._arguments import check_size, samples
from nervure.graph.sampling._cpu.weighted import best
from nervure.graph.sampling._picks import Picks
from nervure.graph.sampling._walks import random_walk, relations_of
from nervure.graph.transforms._parts import assemble


class RandomWalkNeighborSampler:
    """Links each seed to the `num_neighbors` nodes that its `num_random_walks` walks visit most.

    A walk follows `metapath`, which must end at the type it starts from, up to `num_traversals` times, and
    visits the node at the end of each. Between them it stops with the probability `termination_prob`.
    """

    def __init__(
        self, G: Graph, num_traversals: int, termination_prob: float, num_random_walks: int,
        num_neighbors: int, metapath: Sequence[EdgeType] | None = None, weight_column: str = "weights",
    ) -> None:  # fmt: skip
        caller = type(self).__name__
        check_graph(caller, G)
        self.G, self.weight_column = G, weight_column
        self.num_traversals = whole(caller, "num_traversals", num_traversals, 1)
        self.num_random_walks = whole(caller, "num_random_walks", num_random_walks, 1)
        self.num_neighbors = whole(caller, "num_neighbors", num_neighbors)
        self.termination_prob = number(caller, "termination_prob", termination_prob)
        if not 0 <= self.termination_prob <= 1:
            raise ArgumentError(f"{caller}: termination_prob must be from 0 to 1, got {termination_prob}.")
        if metapath is None and len(G._relations) != 1:
            raise ArgumentError(f"{caller}: G has several edge types. Pass a metapath.")
        path = relations_of(G, [None] if metapath is None else metapath)
        self.metapath = [G._types.etypes[index] for index in path]
        self.ntype = self.metapath[0][0]
        if G._types.ends[path[0]][0] != G._types.ends[path[-1]][1]:
            raise ArgumentError(
                f"{caller}: metapath must end at the nodes it starts from, got {self.metapath}."
            )

    def __call__(self, seed_nodes: Any) -> Graph:
        """A graph on the seeds' type, with an edge from each neighbour and its visits in `weight_column`."""
        return self._neighbours(self.G, seed_nodes)

    @samples
    def _neighbours(self, g: Graph, seed_nodes: Any) -> Graph:
        count, hops = g.num_nodes(self.ntype), len(self.metapath)
        seeds, visits = (
            checked(seed_nodes, count, "seed_nodes", "nodes"),
            self.num_random_walks * self.num_traversals,
        )
        check_size("steps", max(len(seeds), 1) * visits * hops)
        halts = np.zeros(hops * self.num_traversals)
        halts[hops::hops] = self.termination_prob
        traces, _ = random_walk(
            g, np.repeat(seeds, self.num_random_walks), metapath=self.metapath * self.num_traversals,
            restart_prob=halts,
        )  # fmt: skip
        visited = np.sort(g._bridge.to_numpy(traces)[:, hops::hops].reshape(len(seeds), visits))
        firsts = np.flatnonzero(np.diff(visited, prepend=-2))
        nodes, times = visited.reshape(-1)[firsts], np.diff(firsts, append=visited.size)
        ptr = np.searchsorted(firsts, np.arange(len(seeds) + 1) * visits)
        found = Picks(ptr, firsts // visits, nodes, times).where(nodes >= 0)
        starts = found.starts(min(self.num_neighbors, visits))
        _, rows, nodes, times, _ = found.at(best(found.ptr, found.eids.astype(np.float64), starts), starts)
        types = Types.of([(self.ntype, "_E", self.ntype)])
        new = assemble(g, [(nodes, seeds[rows])], [count], types)
        new.edata[self.weight_column] = g._export(times)
        return new


class PinSAGESampler(RandomWalkNeighborSampler):
    """Walks from `ntype` to `other_type` and back, by the first edge type that leads each way."""

    def __init__(
        self, G: Graph, ntype: str, other_type: str, num_traversals: int, termination_prob: float,
        num_random_walks: int, num_neighbors: int, weight_column: str = "weights",
    ) -> None:  # fmt: skip
        check_graph("PinSAGESampler", G)
        path = []
        for way in ((ntype, other_type), (other_type, ntype)):
            path += [etype for etype in G.canonical_etypes if etype[::2] == way][:1]
        if len(path) != 2:
            raise ArgumentError(
                f"PinSAGESampler: G needs edges from {ntype!r} to {other_type!r} and back. "
                f"It has: {G.canonical_etypes}."
            )
        super().__init__(
            G, num_traversals, termination_prob, num_random_walks, num_neighbors, path, weight_column
        )
