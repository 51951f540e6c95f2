"""A framework's OpenMP threads. They spin between its ops, so kernels that it calls run on them."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Team(NamedTuple):
    size: Callable[[], int]
    parallel: Callable[[int, int, int, int], None]


host_team: ContextVar[Team | None] = ContextVar("host_team", default=None)


@contextmanager
def on_team(team: Team | None) -> Iterator[None]:
    """Launch this block's kernels on a framework's threads. Ours would compete with them while they spin."""
    token = host_team.set(team)
    try:
        yield
    finally:
        host_team.reset(token)


def find_team(library: str, size: Callable[[], int]) -> Team | None:
    """The OpenMP runtime that a loaded library is linked to, if it has the GNU entry point."""
    kind = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
    try:
        return Team(size, kind(("GOMP_parallel", ctypes.CDLL(library))))
    except (OSError, AttributeError):
        return None
