"""Which rank this process is, and how it joins the others."""

import atexit
import math
import os
import re
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeAlias

from nervure._ranks import cores
from nervure.errors import ArgumentError, DistributedError, MissingExtraError

Group: TypeAlias = Any  # a torch.distributed.ProcessGroup, or None for the main one

_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_TIMEOUT = "NERVURE_PEER_TIMEOUT"

_world: Any = None  # the default group under which `_main` was made; a user may destroy it and make another
_main: Any = None
_side: Any = None


def _joined() -> Any:
    """`torch.distributed`, if this process is in a group."""
    dist = sys.modules.get("torch.distributed")
    return dist if dist is not None and dist.is_available() and dist.is_initialized() else None


def in_job() -> bool:
    """Whether `torchrun` started this process, or it has joined a group, even one of a single rank."""
    return _joined() is not None or all(os.environ.get(name) for name in _VARIABLES)


def _place() -> tuple[int, int]:
    if (dist := _joined()) is not None:
        return dist.get_rank(), dist.get_world_size()
    if not in_job():
        return 0, 1
    own, count = os.environ["RANK"], os.environ["WORLD_SIZE"]
    if not (own.isdecimal() and count.isdecimal() and int(own) < int(count)):
        raise ArgumentError(f"RANK must be from 0 to below WORLD_SIZE, got {own!r} and {count!r}.")
    return int(own), int(count)


def rank() -> int:
    """This process's number in the job, from 0."""
    return _place()[0]


def world_size() -> int:
    """The number of processes in the job: 1 outside `torchrun`."""
    return _place()[1]


def _timeout() -> timedelta:
    given = os.environ.get(_TIMEOUT, "600")
    try:
        seconds = float(given)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < 1e9:
        raise ArgumentError(f"{_TIMEOUT} must be a number of seconds above 0, got {given!r}.")
    return timedelta(seconds=seconds)


@contextmanager
def peers(doing: str) -> Iterator[None]:
    """Turn the transport's failures, which are all RuntimeErrors, into one that says what happened."""
    try:
        yield
    except RuntimeError as error:
        said = re.sub(r"^\[[^]]*\] *", "", str(error).partition("\n")[0]).partition(". ")[0]
        who = f"rank {rank()} of {world_size()}"
        if re.search("timed out|timeout", said, re.IGNORECASE):
            raise DistributedError(
                f"{who} timed out after {_timeout().total_seconds():g} s in {doing}: another rank has "
                f"stalled, is cut off or never got there. If it is only slow, raise {_TIMEOUT}."
            ) from error
        raise DistributedError(
            f"{who} lost another rank in {doing} ({said}). That rank's output has the cause."
        ) from error


def _backends(dist: Any) -> str:
    gpus = dist.is_nccl_available() and sys.modules["torch"].cuda.is_available()
    return "cpu:gloo,cuda:nccl" if gpus else "gloo"


def _attempt(store: Any, own: int, count: int) -> str:
    """A name that the living ranks share, and that no earlier attempt of the job had.

    torchrun keeps its store over a restart, with the addresses of the dead in it, and its count of restarts
    differs between hosts. So rank 0 draws a name, and takes it once every rank has signed for it. A rank
    that is not the first to sign in its place has read a name from before.
    """
    if own == 0:
        store.set("nervure/attempt", name := secrets.token_hex(8))
        store.wait([f"{name}/{other}" for other in range(1, count)])
        store.set(f"{name}/taken", "")
        return name
    signed, deadline = {}, time.monotonic() + _timeout().total_seconds()
    while time.monotonic() < deadline:
        name = store.get("nervure/attempt").decode()
        if name not in signed:
            signed[name] = store.add(f"{name}/{own}", 1) == 1
        if signed[name] and store.check([f"{name}/taken"]):
            return name
        time.sleep(0.02)
    raise RuntimeError("timed out")


def _join() -> Any:
    try:
        import torch
        import torch.distributed as dist
    except ImportError:
        raise MissingExtraError(
            "A job of several ranks needs PyTorch: pip install 'nervure[distributed]'."
        ) from None
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    own, count = _place()
    store = next(dist.rendezvous("env://", own, count, timeout=_timeout()))[0]
    store = dist.PrefixStore(_attempt(store, own, count), store)
    dist.init_process_group(_backends(dist), store=store, rank=own, world_size=count, timeout=_timeout())
    atexit.register(_leave, os.getpid())
    return dist.group.WORLD


def _leave(process: int) -> None:
    # A transport thread that outlives the interpreter aborts the process.
    global _world, _main, _side
    _world = _main = _side = None
    if os.getpid() == process and (dist := _joined()) is not None:
        dist.destroy_process_group()


def init() -> None:
    """Join the job that `torchrun` started, or adopt the process group that you made. Every rank calls it.

    It does nothing in a lone process, or a second time. `fit` and the collectives call it themselves.
    A rank waits `NERVURE_PEER_TIMEOUT` seconds for the others, 600 by default, here and in every collective.
    """
    global _world, _main, _side
    dist = _joined()
    if (dist is not None and dist.group.WORLD is _world) or world_size() == 1:
        return
    with peers("joining the job"):
        # A user's group may lack Gloo, has its own timeout, and may be busy with the user's collectives.
        _main = _join() if dist is None else dist.new_group(backend=_backends(dist), timeout=_timeout())
    _world, _side = _joined().group.WORLD, None
    cores.give_share(sys.modules["torch"])


def main_group() -> Group:
    """The group of the collectives that name none: None in a lone process."""
    init()
    return _main if world_size() > 1 else None


def new_group() -> Group:
    """A further group of all the ranks, which they make together and in the same order.

    Collectives on one group pair up by their order, so each thread that makes them needs its own.
    """
    if main_group() is None:
        return None
    with peers("making a group"):
        return _joined().new_group(backend=_backends(_joined()), timeout=_timeout())


def side_group() -> Group:
    """The trainer's group, whose sums overlap those that a model makes on the main one."""
    global _side
    init()
    _side = _side or new_group()
    return _side
