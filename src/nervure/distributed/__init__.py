"""Training on several processes, which `torchrun` starts."""

from nervure._ranks import all_gather, all_reduce, barrier, broadcast, bytes_sent, init, rank, world_size

__all__ = ["all_gather", "all_reduce", "barrier", "broadcast", "bytes_sent", "init", "rank", "world_size"]
