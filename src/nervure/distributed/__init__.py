"""Training on several processes, which `torchrun` starts, and on graphs that are partitioned among them."""

from typing import TYPE_CHECKING

from nervure import _lazy
from nervure._ranks import all_gather, all_reduce, barrier, broadcast, bytes_sent, init, rank, world_size

if TYPE_CHECKING:
    from nervure.distributed._cutting import partition_graph
    from nervure.distributed._partition import Partition, load_partition
    from nervure.distributed._rows import ShardedArray, ShardedEmbedding
    from nervure.distributed._sampling import NeighborLoader

__all__ = [
    "NeighborLoader",
    "Partition",
    "ShardedArray",
    "ShardedEmbedding",
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "bytes_sent",
    "init",
    "load_partition",
    "partition_graph",
    "rank",
    "world_size",
]

__getattr__, __dir__ = _lazy.exports(
    __name__,
    {
        "NeighborLoader": "._sampling:NeighborLoader",
        "partition_graph": "._cutting:partition_graph",
        **{name: f"._partition:{name}" for name in ("Partition", "load_partition")},
        **{name: f"._rows:{name}" for name in ("ShardedArray", "ShardedEmbedding")},
    },
)
