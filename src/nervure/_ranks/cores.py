"""The ranks of one host divide its cores."""

import os
from typing import Any

from nervure._runtime import threads


def _share() -> int | None:
    """None where the user has chosen. torchrun sets OMP_NUM_THREADS=1 itself, so that is no choice."""
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    chosen = os.environ.get("NERVURE_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS", "1") != "1"
    if chosen or threads.forked or not ranks.isdecimal() or int(ranks) < 2:
        return None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(max(1, cores // int(ranks)), threads.MAX_THREADS)


def take_share() -> None:
    """Called as the package is imported, so that any `set_num_threads` comes after it."""
    if (count := _share()) is not None:
        threads.set_num_threads(count)


def give_share(torch: Any) -> None:
    """Let PyTorch use this rank's cores too, if torchrun has left it one."""
    if _share() is not None and torch.get_num_threads() == 1:
        torch.set_num_threads(threads.get_num_threads())
