"""`dgl.dataloading.dataloader`: the loaders, with the options of DGL's and of PyTorch's."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from nervure.errors import ArgumentError, DTypeError
from nervure.graph import Graph, batch, dataloading
from nervure.graph.dataloading._loaders import place_in_group

__all__ = ["DataLoader", "EdgeDataLoader", "GraphCollator", "GraphDataLoader", "NodeDataLoader"]

# They arrange worker processes and transfers to a GPU, and change no batch.
_WITHOUT_EFFECT = frozenset([
    "generator", "gpu_cache", "in_order", "multiprocessing_context", "num_workers", "persistent_workers",
    "pin_memory", "pin_memory_device", "pin_prefetcher", "prefetch_factor", "timeout",
    "use_alternate_streams", "use_prefetch_thread", "worker_init_fn",
])  # fmt: skip


class DataLoader(dataloading.DataLoader):
    """See `nervure.graph.dataloading.DataLoader`. It samples on threads, and starts no worker process.

    With `use_uva` too, a graph on the host is sampled there, and its batches are copied to `device`.
    """

    def __init__(
        self, graph: Graph, indices: Any, graph_sampler: Any, device: Any = None, use_ddp: bool = False,
        ddp_seed: int = 0, batch_size: int = 1, drop_last: bool = False, shuffle: bool = False,
        use_uva: bool = False, **options: Any,
    ) -> None:  # fmt: skip
        if unknown := sorted(options.keys() - _WITHOUT_EFFECT):
            raise DTypeError(f"DataLoader has no option {unknown[0]!r}. Leave it out.")
        super().__init__(
            graph, indices, graph_sampler, device, use_ddp, ddp_seed, batch_size, drop_last, shuffle
        )
        self.num_workers = options.get("num_workers", 0)

    @contextmanager
    def enable_cpu_affinity(
        self, loader_cores: Any = None, compute_cores: Any = None, verbose: bool = True
    ) -> Iterator[None]:
        """A block in which DGL pins its worker processes to cores. There are none to pin."""
        yield


class NodeDataLoader(DataLoader):
    """`DataLoader` as DGL had it before version 0.8."""

    def __init__(self, g: Graph, nids: Any, block_sampler: Any, *arguments: Any, **options: Any) -> None:
        super().__init__(g, nids, block_sampler, *arguments, **options)


class _Elsewhere(dataloading.Sampler):
    """Samples from a graph of its own, whichever it is given."""

    def __init__(self, sampler: Any, g: Graph) -> None:
        self._sampler, self._g = sampler, g

    def sample(self, g: Graph, seed_nodes: Any, exclude_eids: Any = None) -> Any:
        return self._sampler.sample(self._g, seed_nodes)


class EdgeDataLoader(DataLoader):
    """A `DataLoader` on `as_edge_prediction_sampler`. Blocks come from `g_sampling`, if given, unfiltered."""

    def __init__(
        self, g: Graph, eids: Any, block_sampler: Any, *arguments: Any, g_sampling: Graph | None = None,
        **options: Any,
    ) -> None:  # fmt: skip
        names = inspect.signature(dataloading.as_edge_prediction_sampler).parameters
        own = {name: options.pop(name) for name in names if name in options}
        nodes = block_sampler if g_sampling is None else _Elsewhere(block_sampler, g_sampling)
        super().__init__(g, eids, dataloading.as_edge_prediction_sampler(nodes, **own), *arguments, **options)


class GraphCollator:
    """PyTorch's default collation, which here also batches graphs."""

    def collate(self, items: Any) -> Any:
        """One batch from a list of items."""
        rules = {**default_collate_fn_map, Graph: lambda graphs, collate_fn_map: batch(graphs)}
        return collate(items, collate_fn_map=rules)


class GraphDataLoader(torch.utils.data.DataLoader):
    """PyTorch's loader, which batches graphs. With `use_ddp` each process gets its share of `dataset`."""

    def __init__(
        self, dataset: Any, collate_fn: Callable[[list[Any]], Any] | None = None, use_ddp: bool = False,
        ddp_seed: int = 0, **options: Any,
    ) -> None:  # fmt: skip
        self.use_ddp = use_ddp
        if use_ddp:
            rank, ranks = place_in_group()
            shuffle, drop_last = (bool(options.pop(name, False)) for name in ("shuffle", "drop_last"))
            options["sampler"] = self.dist_sampler = torch.utils.data.DistributedSampler[Any](
                dataset, ranks, rank, shuffle, ddp_seed, drop_last
            )
        if collate_fn is None and options.get("batch_size", 1) is not None:
            collate_fn = GraphCollator().collate
        super().__init__(dataset, collate_fn=collate_fn, **options)

    def set_epoch(self, epoch: int) -> None:
        """Number the next epoch, which decides its order under `use_ddp`."""
        if not self.use_ddp:
            raise ArgumentError("set_epoch is for loaders with use_ddp=True. Others reshuffle by themselves.")
        self.dist_sampler.set_epoch(epoch)
