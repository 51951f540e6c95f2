"""Arrays whose rows are spread over the ranks as the nodes are."""

from typing import Any

import numpy as np

from nervure import _ranks, nn
from nervure._op import Array
from nervure._runtime import memory
from nervure._runtime.random import generator
from nervure.distributed._channels import Request
from nervure.distributed._partition import Partition
from nervure.errors import DTypeError
from nervure.graph import _ids
from nervure.graph._arguments import whole
from nervure.graph._relation import index_type
from nervure.graph.transforms._cpu.numbering import Numbering
from nervure.io._checkpoint import to_host


class ShardedArray:
    """A constant array with a row for each node of the job. Each rank gives its own, `rows` (num_own, ...).

    `array[ids]` gives the rows of the job's nodes `ids` as a NumPy array, after one batched request to their
    owners. A rank keeps a copy of up to `cache_rows` others, those of its halo that it is likeliest to
    sample: by default, a quarter as many as a part has. Making it and indexing it are collective.
    """

    def __init__(self, partition: Partition, rows: Array, cache_rows: int | None = None) -> None:
        partition._check_own("ShardedArray", "rows", rows)
        if cache_rows is None:
            cache_rows = partition.num_nodes // (4 * _ranks.world_size())
        self._part, self._own = partition, np.ascontiguousarray(to_host(rows))
        if self._own.dtype.kind not in "biufV":
            raise DTypeError(f"ShardedArray: rows must hold real numbers, got {self._own.dtype}.")
        self.shape = partition.num_nodes, *self._own.shape[1:]
        hot = _hottest(partition, whole("ShardedArray", "cache_rows", cache_rows))
        self._hot = Numbering(partition.num_nodes, index_type(partition.num_nodes), hot)
        self._cache = self._fetched(hot)[1]  # they are ascending, so in the order of their owners

    def _fetched(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        request = Request(ids, self._part._starts)
        return request.order, request.answer(self._own.take(request.rows, axis=0))

    def __getitem__(self, ids: Any) -> np.ndarray:
        ids = _ids.checked(ids, self.shape[0], "ids", "nodes")
        out, rows = memory.empty((len(ids), *self.shape[1:]), self._own.dtype), ids - self._part.start
        if len(self._own):  # most rows are own ones, so all are gathered as such, straight into place
            self._own.take(rows, axis=0, out=out, mode="clip")
        away = np.flatnonzero((rows < 0) | (rows >= len(self._own)))
        cached = self._hot.find(ids[away])
        out[away[cached >= 0]] = self._cache.take(cached[cached >= 0], axis=0)
        away = away[cached < 0]
        order, found = self._fetched(ids[away])
        out[away[order]] = found
        return out


def _hottest(part: Partition, count: int) -> np.ndarray:
    """The `count` halo nodes that the own nodes draw most often, if each draws equally many neighbours."""
    halo = part._ids[part.num_own :]
    if not 0 < count < len(halo):
        return halo[:count]
    cut = np.flatnonzero(part._sources >= part.num_own)
    shares = 1 / part.in_degrees()[np.searchsorted(part._offsets, cut, "right") - 1]
    heat = np.bincount(part._sources[cut] - part.num_own, shares, len(halo))
    return halo[np.sort(np.argsort(-heat, kind="stable")[:count])]


class ShardedEmbedding(nn.Module):
    """A learnt vector for each node of the job, from its numbers (K,) to (K, embedding_dim). Collective.

    `weight` (num_own, embedding_dim) holds this rank's alone, and starts standard normal. So the optimiser's
    state is sharded too. With PyTorch, use `Partition.lookup` on a parameter of your own.
    """

    def __init__(self, partition: Partition, embedding_dim: int) -> None:
        super().__init__()
        self.partition, self.embedding_dim = (
            partition,
            whole("ShardedEmbedding", "embedding_dim", embedding_dim, 1),
        )
        # Ranks that share a seed must not share vectors, nor draw different amounts from that seed.
        own = np.random.default_rng([int(generator().integers(2**63)), _ranks.rank()])
        weight: Any = nn.Parameter(own.standard_normal((partition.num_own, self.embedding_dim), np.float32))
        self.weight, weight.sharded = weight, True

    def forward(self, input: Array) -> Array:
        return self.partition.lookup(self.weight, input)

    def extra_repr(self) -> str:
        return f"{self.partition.num_own} of {self.partition.num_nodes}, {self.embedding_dim}"
