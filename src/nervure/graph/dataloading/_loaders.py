"""Loaders: one for samples of a large graph, and one for batches of small graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from nervure import _ranks
from nervure._device import resolve
from nervure._frameworks import NUMPY, Bridge, owner
from nervure._frameworks.transfer import transferred
from nervure._runtime.random import generator
from nervure.errors import ArgumentError, DTypeError
from nervure.graph import _ids
from nervure.graph._arguments import check_graph, whole
from nervure.graph._batch import batch
from nervure.graph._graph import Graph
from nervure.graph.transforms._selections import selection


def place_in_group() -> tuple[int, int]:
    if not _ranks.in_job():
        raise ArgumentError(
            "use_ddp needs several processes. Start them with torchrun, or call "
            "torch.distributed.init_process_group first."
        )
    return _ranks.rank(), _ranks.world_size()


class _Epochs:
    """Cuts the places `0:count` into batches."""

    def __init__(
        self, count: int, batch_size: int, shuffle: bool, drop_last: bool, use_ddp: bool, ddp_seed: int
    ) -> None:
        caller = type(self).__name__
        self.batch_size, self.shuffle, self.drop_last = (
            whole(caller, "batch_size", batch_size, 1),
            shuffle,
            drop_last,
        )
        self.use_ddp, self.ddp_seed = use_ddp, whole(caller, "ddp_seed", ddp_seed)
        self._rank, self._ranks = place_in_group() if use_ddp else (0, 1)
        self._count, self._epoch = count, 0
        self.sharded = bool(use_ddp)  # tells `fit` not to cut the batches again

    def _parts(self, count: int, size: int) -> int:
        return (count + (0 if self.drop_last else size - 1)) // size

    def __len__(self) -> int:
        return self._parts(self._parts(self._count, self._ranks), self.batch_size)

    def set_epoch(self, epoch: int) -> None:
        """Under `use_ddp`, number the next epoch, which decides its order. By default they count up."""
        self._epoch = whole("set_epoch", "epoch", epoch)

    def state_dict(self) -> dict[str, int]:
        """What decides the order of the next epoch, beside the seed."""
        return {"epoch": self._epoch}

    def load_state_dict(self, state_dict: Mapping[str, int]) -> None:
        """Continue from a `state_dict()`."""
        self.set_epoch(state_dict["epoch"])

    def __iter__(self) -> Iterator[Any]:
        return self._load(self._picks())

    def _load(self, picks: Iterable[np.ndarray]) -> Iterator[Any]:
        raise NotImplementedError

    def _picks(self) -> Iterator[np.ndarray]:
        random = np.random.default_rng([self.ddp_seed, self._epoch]) if self.use_ddp else generator()
        order = random.permutation(self._count) if self.shuffle else np.arange(self._count)
        self._epoch += 1
        if self._ranks > 1:  # equal shares, or a process would wait for ever for another's gradients
            order = np.resize(order, (self._ranks, self._parts(self._count, self._ranks)))[self._rank]
        return (
            order[number * self.batch_size : (number + 1) * self.batch_size] for number in range(len(self))
        )


def _items(g: Graph, indices: Any) -> np.ndarray:
    """A private copy. Only the sampler knows what the integers number, and how many make an item."""
    array = np.atleast_1d(selection(indices, "indices"))
    flat = _ids.as_numpy(array.reshape(-1), "indices")
    copy = flat.astype(np.int64 if g._int64 else np.int32)
    if (wrapped := copy != flat).any():
        raise ArgumentError(
            f"DataLoader: indices reach {flat[wrapped][0]}, beyond the graph's {copy.dtype} ids."
        )
    return copy.reshape(array.shape)


class DataLoader(_Epochs):
    """Yields `graph_sampler.sample(graph, ids)` for each batch of `indices`: ids, or a dict of them by type.

    A sampler of your own may take rows of integers, such as pairs of nodes, in place of ids.

    Samples are drawn where the graph is, and then moved to `device`. Of a graph on the host only the rows
    that are read travel, through pinned memory and while the GPU works on the step before.

    Each iteration is one epoch. Its order, if `shuffle` is set, and its samples follow `nervure.manual_seed`.
    With `use_ddp`, each process of `torch.distributed` gets an equal share, in an order that follows
    `ddp_seed`. The last share is filled up with repeats, unless `drop_last` is set.
    """

    def __init__(
        self, graph: Graph, indices: Any, graph_sampler: Any, device: Any = None, use_ddp: bool = False,
        ddp_seed: int = 0, batch_size: int = 1, drop_last: bool = False, shuffle: bool = False,
    ) -> None:  # fmt: skip
        check_graph("DataLoader", graph)
        gpu = resolve("DataLoader", device)
        if not callable(getattr(graph_sampler, "sample", None)):
            raise DTypeError(
                "DataLoader: graph_sampler must have a method sample(g, indices), as NeighborSampler "
                f"does, got a {type(graph_sampler).__name__}."
            )
        self.graph, self.indices, self.graph_sampler = graph, indices, graph_sampler
        self._goal = None if device is None or (gpu is None and graph._gpu is None) else gpu or "cpu"
        self.device = self._goal or graph.device
        given = indices.values() if isinstance(indices, Mapping) else [indices]
        self._items = [_items(graph, ids) for ids in given]
        self._starts = np.cumsum([0, *map(len, self._items)])
        super().__init__(int(self._starts[-1]), batch_size, shuffle, drop_last, use_ddp, ddp_seed)

    def _sample(self, places: np.ndarray) -> Any:
        g, items, starts = self.graph, self._items, self._starts
        if not isinstance(self.indices, Mapping):
            return self.graph_sampler.sample(g, g._asarray(items[0][places]))
        keys, kinds = list(self.indices), np.searchsorted(starts[1:], places, "right")
        chosen = {keys[k]: items[k][places[kinds == k] - starts[k]] for k in np.unique(kinds)}
        return self.graph_sampler.sample(g, {key: g._asarray(ids) for key, ids in chosen.items()})

    def _load(self, picks: Iterable[np.ndarray]) -> Iterator[Any]:
        return (transferred(self._sample(places), self._goal) for places in picks)


def _bridge_in(item: Any) -> Bridge:
    """That of the first graph in `item`, whose labels it should share."""
    if isinstance(item, Graph):
        return item._bridge
    inner = item.values() if isinstance(item, Mapping) else item if isinstance(item, tuple | list) else ()
    return next((bridge for bridge in map(_bridge_in, inner) if bridge is not NUMPY), NUMPY)


def _collate(items: list[Any], bridge: Bridge | None = None) -> Any:
    first, bridge = items[0], bridge or _bridge_in(items[0])
    if isinstance(first, Graph):
        return batch(items)
    if isinstance(first, int | float | np.number | np.bool_):
        return bridge.from_numpy(np.array(items))
    if (home := owner(first)) is None and not isinstance(first, Mapping | tuple | list):
        return items
    sizes = {tuple(item.shape) if home else len(item) for item in items}
    if len(sizes) > 1:
        raise ArgumentError(
            f"GraphDataLoader: cannot join items of sizes {sorted(sizes)[:3]}. Pass a collate_fn."
        )
    if home:
        return bridge.from_numpy(home.namespace.stack(items))
    if isinstance(first, Mapping):
        return {key: _collate([item[key] for item in items], bridge) for key in first}
    return tuple(_collate(list(column), bridge) for column in zip(*items, strict=True))


class GraphDataLoader(_Epochs):
    """Yields batches of `dataset`, anything with `len` and `[i]`. The options are those of `DataLoader`.

    `collate_fn` joins a list of items. By default graphs are batched, and arrays and numbers stacked, inside
    tuples and dicts too.
    """

    def __init__(
        self, dataset: Any, collate_fn: Callable[[list[Any]], Any] | None = None, use_ddp: bool = False,
        ddp_seed: int = 0, *, batch_size: int = 1, shuffle: bool = False, drop_last: bool = False,
        device: Any = None,
    ) -> None:  # fmt: skip
        if isinstance(dataset, str | Mapping) or not (
            isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")
        ):
            raise DTypeError(
                f"GraphDataLoader: dataset must have len() and [i], got {type(dataset).__name__}."
            )
        self.dataset, self.collate_fn = dataset, collate_fn or _collate
        self.device = resolve("GraphDataLoader", device)
        super().__init__(len(dataset), batch_size, shuffle, drop_last, use_ddp, ddp_seed)

    def _load(self, picks: Iterable[np.ndarray]) -> Iterator[Any]:
        batches = (self.collate_fn([self.dataset[i] for i in places.tolist()]) for places in picks)
        return (transferred(joined, self.device) for joined in batches)
