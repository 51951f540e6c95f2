"""How the ranks of a partitioned graph ask each other for rows, from the main thread or ahead of it.

Collectives pair up by their order. So each of the two threads has a group of its own, apart from the one
that reduces gradients, and all that is prefetched passes through one queue, which is never cancelled.
"""

import atexit
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from nervure import _ranks
from nervure._ranks.job import main_group
from nervure.errors import NervureError

T = TypeVar("T")

_THREAD = "nervure-prefetch"
_open: dict[str, Any] = {}


def open_channels() -> None:
    """Every rank calls it, from its main thread."""
    if not _open or _open["job"] is not main_group():
        groups = {"main": _ranks.new_group(), "ahead": _ranks.new_group()}
        _open.update(groups, job=main_group(), pool=ThreadPoolExecutor(1, _THREAD), failure=None)
        atexit.register(_open.clear)  # runs before the job is left, which no group may outlive


def send(rows: Any, counts: Any, expected: Any = None) -> tuple[Any, np.ndarray]:
    """`_ranks.all_to_all` on this thread's group."""
    thread = "ahead" if threading.current_thread().name.startswith(_THREAD) else "main"
    return _ranks.all_to_all(rows, counts, expected, _open.get(thread))


def ahead(job: Callable[[], T]) -> Future[T]:
    """Queue `job` on the prefetching thread. Every rank must queue the same jobs in the same order."""

    def run() -> T:
        if _open["failure"] is not None:  # this rank has fallen out of step, and would pair up wrongly
            raise _open["failure"]
        try:
            return job()
        except Exception as error:
            _open["failure"] = error if _open["job"] is not None else None
            raise

    return _open["pool"].submit(run)


def together(job: Callable[[], T]) -> T:
    """The result of `job`, which makes no collective. If it is refused on any rank, it is on all."""
    if _ranks.world_size() == 1:
        return job()
    result: Any = None
    failure = None
    try:
        result = job()
    except NervureError as error:
        failure = type(error), str(error)
    failures = _ranks.all_gather(failure)
    for rank, found in enumerate(failures):
        if found is not None:
            raise found[0](found[1] if failures.count(found) == len(failures) else f"rank {rank}: {found[1]}")
    return result


class Request:
    """Nodes that this rank asks their owners about, and the own `rows` that it is asked about in turn.

    Answers come in the `order` of the owners.
    """

    def __init__(self, ids: np.ndarray, starts: np.ndarray) -> None:
        owners = (np.searchsorted(starts, ids, "right") - 1).astype(np.int16)  # which sorts in linear time
        self.order, self.sent = (
            np.argsort(owners, kind="stable"),
            np.bincount(owners, minlength=len(starts) - 1),
        )
        rows = ids.take(self.order) - np.repeat(starts[:-1], self.sent)
        self.rows, self.received = send(rows.astype(np.int32 if starts[-1] < 2**31 else np.int64), self.sent)

    @property
    def places(self) -> np.ndarray:
        """Where among the answers that for each node is."""
        places = np.empty_like(self.order)
        places[self.order] = np.arange(len(places))
        return places

    def answer(self, rows: np.ndarray) -> np.ndarray:
        """Give one for each of `self.rows`, and get the others' answers."""
        return send(rows, self.received, self.sent)[0]

    def tell(self, rows: np.ndarray) -> np.ndarray:
        """Give one for each node asked about, in the owners' `order`, and get one for each of `rows`."""
        return send(rows, self.sent, self.received)[0]
