"""Samplers that give one induced subgraph, on which a model of any depth runs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from nervure._frameworks.transfer import transferred
from nervure._primitives.checks import check_choice
from nervure.errors import ArgumentError, DTypeError
from nervure.graph import _ids
from nervure.graph._arguments import check_graph, homogeneous, whole
from nervure.graph._graph import Graph
from nervure.graph._relation import Relation
from nervure.graph._types import EID
from nervure.graph.dataloading._blocks import Sampler, checked_fanouts, ends_of_batch
from nervure.graph.dataloading._partition import cached_partition
from nervure.graph.sampling import random_walk
from nervure.graph.sampling._arguments import (
    check_size,
    fanouts_of,
    fresh_generator,
    node_ids,
    samples,
)
from nervure.graph.sampling._picks import barred, neighbours, picked
from nervure.graph.sampling._results import reached
from nervure.graph.transforms._partition import type_loads
from nervure.graph.transforms._subgraphs import edge_subgraph, induced


class ShaDowKHopSampler(Sampler):
    """Gives `(input_nodes, seeds, subgraph)`, on the nodes that a `NeighborSampler` would reach.

    The seeds are the subgraph's first nodes (Zeng et al., 2021).
    """

    def __init__(
        self, fanouts: Any, replace: bool = False, prob: str | None = None, prefetch_node_feats: Any = None,
        prefetch_edge_feats: Any = None, output_device: Any = None,
    ) -> None:  # fmt: skip
        self._deliver_to(output_device)
        self.fanouts, self.replace, self.prob = checked_fanouts("ShaDowKHopSampler", fanouts), replace, prob

    @samples
    def sample(self, g: Graph, seed_nodes: Any, exclude_eids: Any = None) -> tuple[Any, Any, Graph]:
        check_graph("ShaDowKHopSampler", g, block=False)
        seeds = nodes = node_ids(g, seed_nodes, "seed_nodes")
        excluded = barred(g, exclude_eids, "exclude_eids")
        for fanout in reversed(self.fanouts):
            rule = neighbours(
                g, fanouts_of("ShaDowKHopSampler", g, fanout, "fanouts"), "in", self.prob, self.replace
            )
            nodes, _ = reached(g, nodes, "in", picked(g, nodes, "in", rule, excluded))
        part = induced(g, list(nodes.values()), relabel=True, store_ids=True)
        if excluded:
            eids = [g._bridge.to_numpy(frame[EID]) for frame in part._edge_frames]
            kept = [excluded[i].find(ids) < 0 if i in excluded else _ids.ALL for i, ids in enumerate(eids)]
            by_type = dict(zip(g._types.etypes, kept, strict=True))
            part = edge_subgraph(part, by_type, relabel_nodes=False, store_ids=False)
        return transferred((*ends_of_batch(g, nodes, seeds, seed_nodes), part), self.output_device)


class SAINTSampler(Sampler):
    """Gives the subgraph on randomly drawn nodes, whatever the indices (GraphSAINT; Zeng et al., 2020).

    The `mode` "node" draws `budget` nodes in proportion to their out-degree, at least 1. "edge" draws
    `budget` edges in proportion to 1 / the source's out-degree + 1 / the destination's in-degree. Both may
    repeat a draw. "walk" takes a `budget` of (walks, steps) from uniform starts. `cache` keeps the
    probabilities with the graph.
    """

    def __init__(
        self, mode: str, budget: Any, cache: bool = True, prefetch_ndata: Any = None,
        prefetch_edata: Any = None, output_device: Any = "cpu",
    ) -> None:  # fmt: skip
        check_choice("SAINTSampler", "mode", mode, ("node", "edge", "walk"))
        self._deliver_to(output_device)
        if mode == "walk" and not (isinstance(budget, Sequence) and len(budget) == 2):
            raise DTypeError(f"SAINTSampler: for walks, budget must be (walks, steps), got {budget!r}.")
        sizes = [whole("SAINTSampler", "budget", size) for size in (budget if mode == "walk" else [budget])]
        check_size("draws", sizes[0])
        self.budget: Any = sizes if mode == "walk" else sizes[0]
        self.mode, self.cache = mode, cache

    def _running_sums(self, g: Graph) -> np.ndarray:
        relation, name = g._relation, f"saint {self.mode}"
        if name in relation.derived:
            return relation.derived[name]
        outs, ins = (np.maximum(np.diff(relation.grouped(g._bridge, side)[0]), 1) for side in ("out", "in"))
        sums = np.cumsum(
            outs if self.mode == "node" else 1 / outs[relation.src] + 1 / ins[relation.dst], dtype=float
        )
        if self.cache:
            relation.derived[name] = sums
        return sums

    def _nodes(self, g: Graph, relation: Relation) -> np.ndarray:
        if not (relation.num_edges if self.mode == "edge" else relation.num_src):
            return np.zeros(0, np.int64)
        random = fresh_generator()
        if self.mode == "walk":
            roots = random.integers(relation.num_src, size=self.budget[0])
            traces = g._bridge.to_numpy(random_walk(g, roots, length=self.budget[1])[0])
            return traces[traces >= 0]
        sums = self._running_sums(g)
        drawn = np.searchsorted(sums[:-1], np.sort(random.random(self.budget)) * sums[-1], "right")
        return drawn if self.mode == "node" else np.concatenate([relation.src[drawn], relation.dst[drawn]])

    @samples
    def sample(self, g: Graph, indices: Any) -> Graph:
        homogeneous("SAINTSampler", g)
        nodes = np.unique(self._nodes(g, g._relation))
        return induced(g, [nodes], relabel=True, store_ids=True).to(self.output_device)


class ClusterGCNSampler(Sampler):
    """Cuts `g` into `k` parts with METIS, and gives the subgraph on a batch of parts (Chiang et al., 2019).

    The parts have equal shares of the nodes or, with `balance_edges`, of the nodes and in-edges together.
    With `balance_ntypes` (N,), they have equal shares of each type of node, and of the in-edges if asked.
    `mode` is "k-way" or "recursive". With a `cache_path`, they are kept in that name plus ".npz", and are cut
    again when the graph or an option has changed. It needs the `distributed` extra.
    """

    def __init__(
        self, g: Graph, k: int, cache_path: str | os.PathLike[str] | None = None, balance_ntypes: Any = None,
        balance_edges: bool = False, mode: str = "k-way", prefetch_ndata: Any = None,
        prefetch_edata: Any = None, output_device: Any = None,
    ) -> None:  # fmt: skip
        homogeneous("ClusterGCNSampler", g)
        check_choice("ClusterGCNSampler", "mode", mode, ("k-way", "recursive"))
        self._deliver_to(output_device)
        k, count = whole("ClusterGCNSampler", "k", k, 1), g.num_nodes()
        if k > count:
            raise ArgumentError(f"ClusterGCNSampler: k is {k}, but g has {count} nodes. Ask for fewer parts.")
        types = type_loads("ClusterGCNSampler", balance_ntypes, count)
        parts = cached_partition(cache_path, g._relation, k, types, bool(balance_edges), mode)
        self._nodes, self._sizes = np.argsort(parts, kind="stable"), np.bincount(parts, minlength=k)
        self._starts = np.cumsum(self._sizes) - self._sizes

    @samples
    def sample(self, g: Graph, partition_ids: Any) -> Graph:
        homogeneous("ClusterGCNSampler", g)
        if g.num_nodes() != len(self._nodes):
            raise ArgumentError(
                f"ClusterGCNSampler: g has {g.num_nodes()} nodes, but {len(self._nodes)} were cut into parts."
            )
        parts = _ids.checked(partition_ids, len(self._sizes), "partition_ids", "parts")
        nodes = self._nodes[_ids.runs(self._starts[parts], self._sizes[parts])]
        return induced(g, [nodes], relabel=True, store_ids=True).to(self.output_device)
