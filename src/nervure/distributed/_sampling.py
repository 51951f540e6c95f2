"""Neighbours drawn across the parts: each node's by the rank that owns it."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

import numpy as np

from nervure import _ranks
from nervure._op import Array
from nervure._runtime import memory
from nervure._runtime.random import generator
from nervure.distributed._channels import Request, ahead, send, together
from nervure.distributed._partition import Partition
from nervure.distributed._rows import ShardedArray
from nervure.errors import ArgumentError, DTypeError
from nervure.graph import EID, NID, Graph, _ids, graph
from nervure.graph._arguments import whole
from nervure.graph._relation import check_ids, index_type
from nervure.graph.dataloading._blocks import checked_fanouts
from nervure.graph.sampling._arguments import EVERY
from nervure.graph.sampling._cpu import uniform
from nervure.graph.sampling._picks import Picks
from nervure.graph.sampling._results import block
from nervure.graph.transforms._cpu.rows import offsets_of
from nervure.graph.transforms._selections import selection
from nervure.io._checkpoint import to_host


class Sampler:
    """Blocks around own nodes, with the rows of `edata` for their edges. Any thread may call it."""

    def __init__(self, part: Partition, edata: Mapping[str, np.ndarray]) -> None:
        self._part, self._edata = part, edata
        self._numbers = part._ids.astype(index_type(part.num_nodes))
        self._whole = graph(([], []), num_nodes=part.num_nodes)  # gives blocks their types, and holds nothing
        sources = part._sources
        self._grouped = (
            part._offsets,
            sources,
            np.arange(len(sources), dtype=sources.dtype) if edata else sources,
        )

    def _drawn(self, rows: np.ndarray, most: int, key: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """For own `rows`: the offsets of each one's picks, and the picks' sources and features."""
        check_ids(rows, self._part.num_own, "the nodes asked for", "nodes in this part")
        rows = rows.astype(self._grouped[0].dtype)
        ptr = uniform.offsets(self._grouped[0], rows, most, False)
        picks = tuple(memory.empty((int(ptr[-1]),), rows.dtype) for _ in range(3))
        uniform.pick(picks, self._grouped, rows, ptr, most, False, key)
        return ptr, [self._numbers.take(picks[1]), *(x.take(picks[2], axis=0) for x in self._edata.values())]

    def _asked(self, nodes: np.ndarray, most: int, key: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """`_drawn` for any of the job's `nodes`."""
        request = Request(nodes, self._part._starts)
        ptr, columns = self._drawn(request.rows, most, key)
        counts = request.answer(np.diff(ptr).astype(self._numbers.dtype if most < 2**31 else np.int64))
        starts = offsets_of(counts)
        sent, received = np.diff(ptr[offsets_of(request.received)]), np.diff(starts[offsets_of(request.sent)])
        places = request.places
        order = _ids.runs(starts[places], counts := counts[places])
        return offsets_of(counts), [send(x, sent, received)[0].take(order, axis=0) for x in columns]

    def blocks(self, rows: np.ndarray, fanouts: Sequence[int], key: Sequence[int] = (0,)) -> list[Graph]:
        """As `NeighborSampler`'s, with the job's numbers as `NID`. Collective, but for a single layer."""
        keys = np.random.default_rng([*key, _ranks.rank()]).integers(2**63, size=len(fanouts)).tolist()
        nodes, blocks = self._numbers[rows], list[Graph]()
        for hop, fanout in enumerate(reversed(fanouts)):
            most = EVERY if fanout < 0 else min(fanout, EVERY)
            ptr, columns = self._asked(nodes, most, keys[hop]) if hop else self._drawn(rows, most, keys[hop])
            seeds = np.repeat(np.arange(len(nodes), dtype=nodes.dtype), np.diff(ptr))
            made, sources = block(self._whole, {0: nodes}, "in", [Picks(ptr, seeds, columns[0], seeds)])
            del made.edata[EID]
            made.edata.update(zip(self._edata, columns[1:], strict=True))
            nodes, blocks = sources[0], [made, *blocks]
        return blocks


class NeighborLoader:
    """Sampled batches around this rank's `seeds`, as `((blocks, inputs), targets)`, which `fit` takes.

    The blocks are those of `NeighborSampler(fanouts)` on the whole graph, with the job's numbers as `NID`.
    Every rank makes one, and iterates over it in step with the others. All have equally many batches: a
    rank with fewer seeds has smaller ones, which may be empty.

    Args:
        partition: This rank's.
        seeds: Distinct own nodes, as rows from 0 or as a mask (num_own,).
        fanouts: The neighbours to draw in each layer, from the input on; -1 is all.
        features: The own nodes' rows, or a `ShardedArray`. With None, `inputs` are the job's numbers of the
            nodes, for a `ShardedEmbedding`.
        targets: The own nodes' rows.
        batch_size: The most seeds of one rank in a batch.
        shuffle: Take the seeds in a new order in each epoch.
        edata: Arrays with a row for each edge of the partition, such as `edge_data` gives, for the blocks.
        prefetch: The batches that a thread samples and fetches ahead.
        transform: Maps `(blocks, inputs)` to the model's arguments, on that thread.
        seed: Decides the order and the draws. By default it is drawn now. Rank 0's counts.
    """

    sharded = True

    def __init__(
        self, partition: Partition, seeds: Any, fanouts: Sequence[int], features: Array | ShardedArray | None,
        targets: Array, batch_size: int = 1024, shuffle: bool = False, *,
        edata: Mapping[str, Array] | None = None, prefetch: int = 2,
        transform: Callable[[list[Graph], np.ndarray], Any] | None = None, seed: int | None = None,
    ) -> None:  # fmt: skip
        name = "NeighborLoader"
        if not isinstance(partition, Partition):
            raise DTypeError(
                f"{name}: partition must come from load_partition, got {type(partition).__name__}."
            )
        self.fanouts = [whole(name, "fanouts", each, -1) for each in checked_fanouts(name, fanouts)]
        self.batch_size, self.prefetch = (
            whole(name, "batch_size", batch_size, 1),
            whole(name, "prefetch", prefetch),
        )
        self.shuffle, self.transform = shuffle, transform
        seed = int(generator().integers(2**63)) if seed is None else whole(name, "seed", seed)
        self._seeds, self._targets, columns = together(lambda: _own(partition, seeds, targets, edata or {}))
        self._sampler = Sampler(partition, columns)
        plain = features is not None and not isinstance(features, ShardedArray)
        self._features = ShardedArray(partition, features) if plain else features
        shared = _ranks.all_gather(
            (seed, -(-len(self._seeds) // self.batch_size), self.fanouts, self.prefetch)
        )
        if any(other[2:] != shared[0][2:] for other in shared):
            raise ArgumentError(f"{name}: fanouts and prefetch must be the same on every rank.")
        self._seed, self._epoch, self._length = shared[0][0], 0, max(other[1] for other in shared)

    def __len__(self) -> int:
        return self._length

    def state_dict(self) -> dict[str, int]:
        """All that decides the next epoch. It is the same on every rank."""
        return {"seed": self._seed, "epoch": self._epoch}

    def load_state_dict(self, state_dict: Mapping[str, int]) -> None:
        """Continue from a `state_dict()`."""
        self._seed, self._epoch = state_dict["seed"], state_dict["epoch"]

    def __iter__(self) -> Iterator[Any]:
        key, seeds = (self._seed, self._epoch), self._seeds
        self._epoch += 1
        if self.shuffle:
            seeds = np.random.default_rng([*key, 0, _ranks.rank()]).permutation(seeds)
        return self._ahead(np.array_split(seeds, len(self)) if len(self) else [], key)

    def _ahead(self, batches: list[np.ndarray], key: tuple[int, int]) -> Iterator[Any]:
        pending: deque[Future[Any]] = deque()
        for number, rows in enumerate(batches, 1):
            pending.append(ahead(partial(self._batch, rows, (*key, number))))
            if len(pending) > self.prefetch:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def _batch(self, rows: np.ndarray, key: Sequence[int]) -> tuple[Any, np.ndarray]:
        blocks = self._sampler.blocks(rows, self.fanouts, key)
        nodes = blocks[0].srcdata[NID]
        inputs = blocks, nodes if self._features is None else self._features[nodes]
        return inputs if self.transform is None else self.transform(*inputs), self._targets[rows]


def _own(
    part: Partition, seeds: Any, targets: Array, edata: Mapping[str, Array]
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """The arguments that differ between ranks, checked."""
    part._check_own("NeighborLoader", "targets", targets)
    if (seeds := selection(seeds, "seeds")).dtype == bool:
        part._check_own("NeighborLoader", "a mask of seeds", seeds)
        seeds = np.flatnonzero(seeds)
    seeds = _ids.checked(seeds, part.num_own, "seeds", "nodes in this rank's part")
    columns = {name: np.ascontiguousarray(to_host(column)) for name, column in edata.items()}
    for name, column in columns.items():
        if len(column) != len(part._sources):
            raise ArgumentError(
                f"NeighborLoader: edata[{name!r}] must have a row for each of the part's "
                f"{len(part._sources)} edges, got shape {column.shape}."
            )
    return seeds, to_host(targets), columns
