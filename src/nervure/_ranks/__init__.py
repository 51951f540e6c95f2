"""The processes of a job, and what they send each other. It all stands on `torch.distributed`.

Outside a job there is one rank, every collective returns its own part, and PyTorch is not imported.
"""

from nervure._ranks.collectives import (
    all_gather,
    all_reduce,
    all_to_all,
    barrier,
    broadcast,
    bytes_sent,
    from_first,
    gather,
    scatter,
    start_all_reduce,
)
from nervure._ranks.job import Group, in_job, init, new_group, rank, side_group, world_size

__all__ = [
    "Group",
    "all_gather",
    "all_reduce",
    "all_to_all",
    "barrier",
    "broadcast",
    "bytes_sent",
    "from_first",
    "gather",
    "in_job",
    "init",
    "new_group",
    "rank",
    "scatter",
    "side_group",
    "start_all_reduce",
    "world_size",
]
