"""A rank's part of a graph, and messages along all of its edges."""

import os
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal

import numpy as np

from nervure import _ranks
from nervure._frameworks import Bridge, bridge_of, owner
from nervure._frameworks.placement import moved
from nervure._op import Array
from nervure.distributed._channels import Request, open_channels
from nervure.distributed._exchange import answered, picked
from nervure.distributed._shard import GIVEN, MISSING, REPEATED, Shard, read_shard
from nervure.errors import ArgumentError, DTypeError, MissingFieldError
from nervure.graph import EID, ETYPE, NID, Graph, _ids, create_block
from nervure.graph._relation import Relation
from nervure.graph.transforms._cpu.rows import offsets_of

Reverse = Literal["missing", "all"] | None
_KINDS = {None: GIVEN, "missing": MISSING, "all": REPEATED}


def load_partition(
    path: str | os.PathLike[str], *, reverse: Reverse = None, self_loops: bool = False
) -> "Partition":
    """This rank's part of what `partition_graph` wrote. Every rank calls it, and reads its own shard alone.

    Args:
        path: The folder, or its fsspec URL.
        reverse: "missing" adds the reverse of each edge that has none. "all", for a graph with
            `edata[ETYPE]`, adds that of every edge.
        self_loops: Give each node exactly one loop.

    Raises:
        FileError: On every rank, if the parts are not as many as the ranks, or any is missing or damaged.
    """
    if reverse not in tuple(_KINDS):
        raise ArgumentError(f"load_partition: reverse must be None, 'missing' or 'all', got {reverse!r}.")
    return Partition(read_shard(path), reverse, self_loops)


class _Cut(Relation):
    """The in-edges of a part. Its sources have further edges elsewhere, which their norms count."""

    def __init__(self, src: Array, dst: Array, num_own: int, halo: Request, out_offsets: np.ndarray) -> None:
        super().__init__(src, dst, len(out_offsets) - 1, num_own)
        self.halo, self._out_offsets = halo, out_offsets

    def _with_ends(self, src: Array, dst: Array) -> Relation:
        return _Cut(src, dst, self.num_dst, self.halo, self._out_offsets)

    def _degree_offsets(self, bridge: Bridge, side: str) -> Array:
        return (
            super()._degree_offsets(bridge, side) if side == "in" else moved(self._out_offsets, self.device)
        )


class _OwnBatches(list[Any]):
    sharded = True


class Partition:
    """The nodes that a rank owns, with their features and all their in-edges. `load_partition` makes it.

    The job numbers the nodes part by part, so this rank's are `start` to `start + num_own`. Its halo is the
    other ranks' nodes that have an edge into one of its own. Methods marked as collective must be called by
    every rank, in the same order.

    Attributes:
        num_nodes: Of the whole graph.
        num_own: The nodes of this part.
        start: The job's number of the first.
        ndata: Their features, as read-only memory maps.
        original_ids: Their ids (num_own,) in the graph that was cut.
        metadata: That graph's.
    """

    def __init__(self, shard: Shard, reverse: Reverse, self_loops: bool) -> None:
        if reverse == "all" and ETYPE not in shard.edata:
            raise ArgumentError("load_partition: reverse='all' needs edata[ETYPE]. Use 'missing'.")
        open_channels()
        self._starts, self._edata = shard.starts, {**shard.edata, EID: shard.edges}
        self.num_nodes, self.num_own = int(shard.starts[-1]), len(shard.nodes)
        self.start = int(shard.starts[_ranks.rank()])
        self.ndata, self.original_ids, self.metadata = shard.ndata, shard.nodes, shard.manifest["metadata"]
        self._kinds, self._offsets, self._sources = shard.kinds, shard.offsets, shard.sources
        self._stored: np.ndarray | None = None  # each edge's place in the shard, or -1 for an added loop
        self._ids = np.concatenate([np.arange(self.start, self.start + self.num_own), shard.halo])
        kept = shard.kinds <= _KINDS[reverse]
        if self_loops:
            kept &= self._sources != self._destinations()
        if self_loops or not kept.all():
            self._keep(kept, self_loops)
        self._halo = Request(self._ids[self.num_own :], self._starts)

    def _destinations(self) -> np.ndarray:
        return np.repeat(np.arange(self.num_own, dtype=self._sources.dtype), np.diff(self._offsets))

    def _keep(self, kept: np.ndarray, self_loops: bool) -> None:
        index = self._sources.dtype
        stored = np.flatnonzero(kept).astype(index)
        sources, offsets = self._sources[kept], np.searchsorted(stored, self._offsets).astype(index)
        if self_loops:
            own = np.arange(self.num_own + 1, dtype=index)
            sources, stored = np.insert(sources, offsets[1:], own[:-1]), np.insert(stored, offsets[1:], -1)
            offsets += own
        used = np.arange(len(self._ids)) < self.num_own
        used[sources] = True
        if not used.all():
            self._ids, sources = self._ids[used], (np.cumsum(used, dtype=index) - 1)[sources]
        self._stored, self._offsets, self._sources = stored, offsets, sources

    def __repr__(self) -> str:
        sizes = f"{self.num_own} of {self.num_nodes} nodes, {len(self._ids) - self.num_own} in the halo"
        return f"Partition({sizes}, {len(self._sources)} edges)"

    def _of_edges(self, column: np.ndarray, loops: int) -> np.ndarray:
        if self._stored is None:
            return column
        rows = np.full((len(self._stored), *column.shape[1:]), loops, column.dtype)
        rows[self._stored >= 0] = column[self._stored[self._stored >= 0]]
        return rows

    def edge_data(self, name: str) -> np.ndarray:
        """A feature of the edges of `block`, or under `EID` their ids in the graph that was cut.

        A reverse edge has the values of the edge that it mirrors. An added loop has 0, and the id -1.
        """
        if name not in self._edata:
            known = ", ".join(map(repr, self._edata))
            raise MissingFieldError(f"The partition's edges have no feature {name!r}. They have: {known}.")
        return self._of_edges(self._edata[name], -1 if name == EID else 0)

    def reversed_edges(self) -> np.ndarray:
        """Which edges of `block` were added as the reverse of another."""
        return self._of_edges(self._kinds, GIVEN) != GIVEN

    def in_degrees(self) -> np.ndarray:
        """Those (num_own,) of the own nodes."""
        return np.diff(self._offsets)

    def out_degrees(self) -> np.ndarray:
        """Those (num_own,) of the own nodes, in the whole graph. Collective."""
        counts, halo = np.bincount(self._sources, minlength=len(self._ids)), self._halo
        np.add.at(counts, halo.rows, halo.tell(counts[self.num_own :]))
        return counts[: self.num_own].astype(self._offsets.dtype)

    @cached_property
    def block(self) -> Graph:
        """All the edges into the own nodes. The first use is collective.

        Its sources are the own nodes and then the halo, with the job's numbers as `NID`. `GraphConv` divides
        by the degrees in the whole graph, so a layer gives the own rows of what it would give there.
        """
        out_offsets = offsets_of(self.with_halo(self.out_degrees()))
        relation = _Cut(self._sources, self._destinations(), self.num_own, self._halo, out_offsets)
        relation.derived["in"] = (
            self._offsets,
            self._sources,
            np.arange(relation.num_edges, dtype=relation.src.dtype),
        )
        block = create_block(([], []), 0, 0)._like([relation], (len(self._ids), self.num_own))
        block.srcdata[NID], block.dstdata[NID] = self._ids.copy(), self._ids[: self.num_own].copy()
        return block

    def _check_own(self, caller: str, name: str, x: Any) -> None:
        if owner(x) is None:
            raise DTypeError(f"{caller}: {name} must be an array, got {type(x).__name__}.")
        if tuple(x.shape[:1]) != (self.num_own,):
            raise ArgumentError(
                f"{caller}: {name} must have a row for each of this rank's {self.num_own} nodes, "
                f"got shape {tuple(x.shape)}."
            )

    def with_halo(self, x: Array) -> Array:
        """`x` (num_own, ...) and then the halo's rows, whose gradients go back to the owners. Collective."""
        self._check_own("with_halo", "x", x)
        if isinstance(x, np.ndarray):
            return np.concatenate([x, self._halo.answer(x[self._halo.rows])])
        return bridge_of("with_halo", x=x).namespace.concat([x, answered(self._halo, x)])

    def exchange_before(self, layers: Iterable[Any]) -> list[Any]:
        """Have each of `layers`, when called as `layer(block, x)`, take `with_halo(x)` in place of `x`.

        Leave out the first layer and give it `with_halo(features)`, so that those travel only once. The
        layers are unchanged on other graphs. Returns the hooks, which have `remove()`. Collective.
        """
        halo = self.block._relation.halo

        def hook(layer: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
            relations = getattr(inputs[0], "_relations", ()) if len(inputs) > 1 else ()
            if not any(isinstance(each, _Cut) and each.halo is halo for each in relations):
                return None
            return inputs[0], self.with_halo(inputs[1]), *inputs[2:]

        return [layer.register_forward_pre_hook(hook) for layer in layers]

    def full_batch(self, inputs: Array, targets: Array, mask: Array) -> list[Any]:
        """For `fit`: one step of `model(block, inputs)`, judged on the own nodes in `mask`."""
        self._check_own("full_batch", "targets", targets)
        return _OwnBatches([((self.block, inputs), targets, mask)])

    def lookup(self, table: Array, ids: Any) -> Array:
        """The rows for the job's nodes `ids` (K,), of a floating-point `table` (num_own, ...) on each rank.

        Gradients go back to the owners, so mark a learnt table with `table.sharded = True`. Collective.
        """
        self._check_own("lookup", "table", table)
        request = Request(_ids.checked(ids, self.num_nodes, "ids", "nodes"), self._starts)
        return picked(answered(request, table), request.places)
