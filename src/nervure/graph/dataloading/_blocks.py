"""Samplers that give one block for each layer of a model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from nervure._device import resolve
from nervure._frameworks.transfer import transferred
from nervure.errors import ArgumentError, DTypeError
from nervure.graph._arguments import check_graph, whole
from nervure.graph._graph import Graph
from nervure.graph.sampling._arguments import (
    EVERY,
    Ids,
    fanouts_of,
    fresh_key,
    node_ids,
    samples,
)
from nervure.graph.sampling._labor import labors
from nervure.graph.sampling._picks import Picks, barred, drawn, picked, seed_side
from nervure.graph.sampling._results import block, exported

Blocks: TypeAlias = tuple[Any, Any, list[Graph]]


class Sampler:
    """Makes a batch from some ids. Subclass it and write `sample`."""

    output_device: Any = None

    def _deliver_to(self, device: Any) -> None:
        resolve(type(self).__name__, device)
        self.output_device = device

    def sample(self, g: Graph, indices: Any) -> Any:
        """The batch for `indices`: an array of ids, or a dict of them by type."""
        raise NotImplementedError(f"{type(self).__name__} must define sample(g, indices).")


class BlockSampler(Sampler):
    """Makes blocks from seed nodes. Subclass it and write `sample_blocks`.

    Every feature of the graph can be read on a block, and is gathered when it first is. So the `prefetch_*`
    lists, which DGL needs, change nothing.
    """

    def __init__(
        self, prefetch_node_feats: Any = None, prefetch_labels: Any = None, prefetch_edge_feats: Any = None,
        output_device: Any = None,
    ) -> None:  # fmt: skip
        self._deliver_to(output_device)
        self.prefetch_node_feats, self.prefetch_labels = prefetch_node_feats or [], prefetch_labels or []
        self.prefetch_edge_feats = prefetch_edge_feats or []

    def sample_blocks(self, g: Graph, seed_nodes: Any, exclude_eids: Any = None) -> Blocks:
        """The input nodes, the seeds, and the blocks from the input layer on, none with `exclude_eids`."""
        raise NotImplementedError(
            f"{type(self).__name__} must define sample_blocks(g, seed_nodes, exclude_eids)."
        )

    def assign_lazy_features(self, result: Blocks) -> Blocks:
        """`result` as it is. DGL's samplers mark the features to prefetch here, and subclasses call it."""
        return result

    def sample(self, g: Graph, seed_nodes: Any, exclude_eids: Any = None) -> Blocks:
        """See `sample_blocks`."""
        result = self.assign_lazy_features(self.sample_blocks(g, seed_nodes, exclude_eids=exclude_eids))
        return transferred(result, self.output_device)


def checked_fanouts(caller: str, fanouts: Any) -> list[Any]:
    if isinstance(fanouts, str | Mapping) or not isinstance(fanouts, Iterable):
        raise DTypeError(f"{caller}: fanouts must be a list with one value for each layer, got {fanouts!r}.")
    layers = [each if isinstance(each, Mapping) else whole(caller, "fanouts", each, -1) for each in fanouts]
    if not layers:
        raise ArgumentError(f"{caller}: fanouts is empty. Give one value for each layer, such as [10, 10].")
    return layers


def ends_of_batch(g: Graph, inputs: Ids, seeds: Ids, given: Any) -> tuple[Any, Any]:
    """The input nodes, by type if `g` has several, and the seeds in the form that they were given in."""
    names = g._types.ntypes
    return exported(g, inputs, names, len(names) > 1), exported(g, seeds, names, isinstance(given, Mapping))


def _layers(
    g: Graph, seed_nodes: Any, exclude_eids: Any, side: str, fanouts: list[Any],
    pick: Callable[[int, list[int], Ids, Any], list[Picks]], device: Any = None,
) -> Blocks:  # fmt: skip
    """`pick` takes the hop, its fanouts, and its seeds and the excluded edges, which are on `device`."""
    check_graph("sample_blocks", g, block=False)
    seeds = nodes = node_ids(g, seed_nodes, "seed_nodes", device=device)
    excluded = barred(g, exclude_eids, "exclude_eids", device)
    blocks = []
    for hop, fanout in enumerate(reversed(fanouts)):
        picks = pick(hop, fanouts_of("sample_blocks", g, fanout, "fanouts"), nodes, excluded)
        made, nodes = block(g, nodes, side, picks)
        blocks.append(made)
    return *ends_of_batch(g, nodes, seeds, seed_nodes), blocks[::-1]


class NeighborSampler(BlockSampler):
    """Draws `fanouts[i]` edges for each destination of block `i`, as `sampling.sample_neighbors` does.

    The first block is the input layer, and the last one ends at the seeds. A block's sources begin with its
    destinations, and are the destinations of the block before. `NID` and `EID` hold the ids in the graph,
    whose features are gathered when they are first read. `mask` is another name for `prob`. With `edge_dir`
    "out", a block holds the drawn edges reversed, so that messages still reach the seeds.

    >>> from nervure.graph import graph
    >>> NeighborSampler([1, 1]).sample(graph(([1, 2, 3], [0, 1, 2])), [0])[:2]
    (array([0, 1, 2]), array([0]))
    """

    def __init__(
        self, fanouts: Any, edge_dir: str = "in", prob: str | None = None, mask: str | None = None,
        replace: bool = False, prefetch_node_feats: Any = None, prefetch_labels: Any = None,
        prefetch_edge_feats: Any = None, output_device: Any = None, fused: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(prefetch_node_feats, prefetch_labels, prefetch_edge_feats, output_device)
        caller = type(self).__name__
        seed_side(caller, edge_dir)
        if prob is not None and mask is not None:
            raise ArgumentError(f"{caller}: got prob={prob!r} and mask={mask!r}. Pass their product as prob.")
        self.fanouts, self.edge_dir = checked_fanouts(caller, fanouts), edge_dir
        self.prob, self.replace, self.fused = mask if prob is None else prob, replace, fused

    @samples
    def sample_blocks(self, g: Graph, seed_nodes: Any, exclude_eids: Any = None) -> Blocks:
        def pick(hop: int, fanouts: list[int], seeds: Ids, excluded: Any) -> list[Picks]:
            return drawn(g, seeds, self.edge_dir, fanouts, self.prob, self.replace, excluded)

        return _layers(g, seed_nodes, exclude_eids, self.edge_dir, self.fanouts, pick, g._gpu)


MultiLayerNeighborSampler = NeighborSampler


class MultiLayerFullNeighborSampler(NeighborSampler):
    """A `NeighborSampler` that takes every edge, in each of `num_layers` layers."""

    def __init__(self, num_layers: int, **options: Any) -> None:
        super().__init__(
            [-1] * whole("MultiLayerFullNeighborSampler", "num_layers", num_layers, 1, 2**16), **options
        )


class LaborSampler(BlockSampler):
    """As `NeighborSampler`, with the draws of `sampling.sample_labors`, whose weights are `edge_weights`.

    With `layer_dependency`, a node has the same random number in every layer. The numbers drift to new ones
    over `batch_dependency` batches, and stay for good if that is 0.
    """

    def __init__(
        self, fanouts: Any, edge_dir: str = "in", prob: str | None = None, importance_sampling: int = 0,
        layer_dependency: bool = False, batch_dependency: int = 1, prefetch_node_feats: Any = None,
        prefetch_labels: Any = None, prefetch_edge_feats: Any = None, output_device: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(prefetch_node_feats, prefetch_labels, prefetch_edge_feats, output_device)
        seed_side("LaborSampler", edge_dir)
        self.fanouts, self.edge_dir, self.prob = checked_fanouts("LaborSampler", fanouts), edge_dir, prob
        self.importance_sampling = whole("LaborSampler", "importance_sampling", importance_sampling, -EVERY)
        self.layer_dependency = layer_dependency
        self.batch_dependency = whole("LaborSampler", "batch_dependency", batch_dependency)
        self.set_seed()

    def set_seed(self, random_seed: int | None = None) -> None:
        """Start afresh: from `random_seed`, or from the generator that `nervure.manual_seed` seeds."""
        self._own = (
            None
            if random_seed is None
            else np.random.default_rng(whole("set_seed", "random_seed", random_seed))
        )
        self._keys: list[int] = []
        self._batches = 0

    def _next_keys(self) -> tuple[list[int], float]:
        span, count = self.batch_dependency, self._batches
        if span and count % span == 0:
            self._keys = self._keys[1:]
        while len(self._keys) < (2 if span > 1 else 1):
            self._keys.append(fresh_key() if self._own is None else int(self._own.integers(2**63)))
        self._batches += 1
        return self._keys, count % span / span if span else 0.0

    @samples
    def sample_blocks(self, g: Graph, seed_nodes: Any, exclude_eids: Any = None) -> Blocks:
        keys, blend = self._next_keys()

        def pick(hop: int, fanouts: list[int], seeds: Ids, excluded: Any) -> list[Picks]:
            own = keys if self.layer_dependency else [key ^ hop for key in keys]
            rule = labors(g, fanouts, self.edge_dir, self.prob, self.importance_sampling, own, blend)
            return picked(g, seeds, self.edge_dir, rule, excluded)

        return _layers(g, seed_nodes, exclude_eids, self.edge_dir, self.fanouts, pick)
