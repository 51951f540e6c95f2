"""Batches of edges, for edge classification and link prediction."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sized
from typing import Any, cast

import numpy as np

from nervure._frameworks.transfer import transferred
from nervure._primitives.checks import check_choice
from nervure.errors import ArgumentError, DTypeError
from nervure.graph import _ids
from nervure.graph._arguments import check_graph
from nervure.graph._graph import Graph
from nervure.graph.dataloading._blocks import Sampler
from nervure.graph.sampling._arguments import Ids, edge_ids, samples
from nervure.graph.sampling._picks import NO_IDS
from nervure.graph.sampling._results import exported
from nervure.graph.transforms._parts import assemble, ends_among, inherit, numberings

_Pairs = list[tuple[np.ndarray, np.ndarray]]  # the two ends of each relation's edges


def _check_exclusion(exclude: Any, reverse_eids: Any, reverse_etypes: Any) -> None:
    if isinstance(exclude, str):
        check_choice(
            "as_edge_prediction_sampler", "exclude", exclude, ("self", "reverse_id", "reverse_types")
        )
        if exclude == "reverse_id" and reverse_eids is None:
            raise ArgumentError("exclude='reverse_id' needs reverse_eids, the id of each edge's reverse.")
        if exclude == "reverse_types" and not isinstance(reverse_etypes, Mapping):
            raise ArgumentError(
                "exclude='reverse_types' needs reverse_etypes, a dict from edge types to theirs."
            )


def _reverse_ids(g: Graph, eids: Ids, reverse_eids: Any) -> list[tuple[int, np.ndarray]]:
    tables, found = g._by_etype(reverse_eids, "reverse_eids"), []
    for index, ids in eids.items():
        table, count = _ids.as_numpy(tables.get(index, ()), "reverse_eids"), g._relations[index].num_edges
        if len(ids) and ids.max() >= len(table):
            raise ArgumentError(
                f"reverse_eids has {len(table)} ids for {g._types.etypes[index]}, which has {count} edges. "
                "Give one for each."
            )
        found.append((index, table[ids]))
    return found


@samples
def find_exclude_eids(
    g: Graph, seed_edges: Any, exclude: Any, reverse_eids: Any = None, reverse_etypes: Any = None,
    output_device: Any = None,
) -> Any:  # fmt: skip
    """The edges that `exclude` hides for a batch of `seed_edges`: see `as_edge_prediction_sampler`."""
    _check_exclusion(exclude, reverse_eids, reverse_etypes)
    if not isinstance(exclude, str):
        return exclude(seed_edges) if callable(exclude) else exclude
    eids, relation = edge_ids(g, seed_edges, "seed_edges"), g._types.relation
    more = _reverse_ids(g, eids, reverse_eids) if exclude == "reverse_id" else []
    if exclude == "reverse_types":
        more = [(relation(b), eids[relation(a)]) for a, b in reverse_etypes.items() if relation(a) in eids]
    for index, ids in more:
        reverses = _ids.checked(ids, g._relations[index].num_edges, "the reverses of seed_edges", "edges")
        eids[index] = np.concatenate([eids.get(index, NO_IDS), reverses])
    return exported(g, eids, g._types.etypes, isinstance(seed_edges, Mapping))


class EdgePredictionSampler(Sampler):
    """See `as_edge_prediction_sampler`."""

    def __init__(
        self, sampler: Any, exclude: Any = None, reverse_eids: Any = None, reverse_etypes: Any = None,
        negative_sampler: Any = None, prefetch_labels: Any = None,
    ) -> None:  # fmt: skip
        try:
            inspect.signature(sampler.sample).bind("g", "seed_nodes", "exclude_eids")
        except (AttributeError, TypeError):
            raise DTypeError(
                "as_edge_prediction_sampler: sampler must have a method sample(g, seed_nodes, exclude_eids), "
                f"got a {type(sampler).__name__}."
            ) from None
        _check_exclusion(exclude, reverse_eids, reverse_etypes)
        self.sampler, self.negative_sampler, self.prefetch_labels = (
            sampler,
            negative_sampler,
            prefetch_labels or [],
        )
        self.exclude, self.reverse_eids, self.reverse_etypes = exclude, reverse_eids, reverse_etypes

    def _negatives(self, g: Graph, seed_edges: Any) -> _Pairs:
        pairs = [(NO_IDS, NO_IDS)] * len(g._relations)
        for index, pair in g._by_etype(self.negative_sampler(g, seed_edges), "the negative pairs").items():
            if not (isinstance(pair, Sized) and getattr(pair, "ndim", 2) == 2 and len(pair) == 2):
                raise DTypeError(f"negative_sampler must return (sources, destinations), got {pair!r:.80}.")
            relation, (u, v) = g._relations[index], cast(Any, pair)
            src = _ids.checked(u, relation.num_src, "the negative sources", "nodes")
            dst = _ids.checked(v, relation.num_dst, "the negative destinations", "nodes")
            pairs[index] = _ids.pair_up(src, dst)
        return pairs

    @samples
    def sample(self, g: Graph, seed_edges: Any) -> tuple[Any, ...]:
        """`(input_nodes, pair_graph, blocks)`, with the negative graph third if there is one."""
        check_graph("as_edge_prediction_sampler", g, block=False)
        given, ends = edge_ids(g, seed_edges, "seed_edges"), g._types.ends
        seed_edges = exported(g, given, g._types.etypes, isinstance(seed_edges, Mapping))
        eids = [given.get(index, NO_IDS) for index in range(len(ends))]
        graphs = [[(r.src[ids], r.dst[ids]) for r, ids in zip(g._relations, eids, strict=True)]]
        if self.negative_sampler is not None:
            graphs.append(self._negatives(g, seed_edges))
        sizes = [sum(len(src) for src, _ in pairs) for pairs in zip(*graphs, strict=True)]
        numbered = numberings(g, more=ends_among(g, sizes))
        places = [
            [(numbered[s].add(u), numbered[d].add(v)) for (u, v), (s, d) in zip(pairs, ends, strict=True)]
            for pairs in graphs
        ]
        nodes = [numbering.ids for numbering in numbered]
        made = [assemble(g, pairs, [len(ids) for ids in nodes]) for pairs in places]
        for each in made:
            inherit(g, each._node_frames, g._node_frames, nodes, store_ids=True)
        inherit(g, made[0]._edge_frames, g._edge_frames, eids, store_ids=True)
        seeds = exported(g, dict(enumerate(nodes)), g._types.ntypes, len(nodes) > 1)
        excluded = find_exclude_eids(g, seed_edges, self.exclude, self.reverse_eids, self.reverse_etypes)
        inputs, _, blocks = self.sampler.sample(g, seeds, excluded)
        return inputs, *transferred(made, getattr(self.sampler, "output_device", None)), blocks


def as_edge_prediction_sampler(
    sampler: Any, exclude: Any = None, reverse_eids: Any = None, reverse_etypes: Any = None,
    negative_sampler: Any = None, prefetch_labels: Any = None,
) -> EdgePredictionSampler:  # fmt: skip
    """A sampler of edge ids that gives `(input_nodes, pair_graph[, negative_graph], blocks)`.

    The pair graph holds the batch's edges, and the negative graph the pairs of `negative_sampler(g, eids)`.
    Both are on the same nodes, which are the seeds that `sampler` gets. `exclude` keeps edges out of the
    blocks: "self" the batch's own, "reverse_id" also `reverse_eids[e]` for each, and "reverse_types" also
    those of the same ids in the types `reverse_etypes[etype]`. It may be ids, or a function of the batch.
    """
    return EdgePredictionSampler(
        sampler, exclude, reverse_eids, reverse_etypes, negative_sampler, prefetch_labels
    )
