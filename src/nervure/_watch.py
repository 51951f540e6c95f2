"""What plans, profiles and memory limits see of running ops. Unwatched, an op pays for one `watching()`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter
from typing import Any, NamedTuple

from nervure.errors import ArgumentError


class Cost(NamedTuple):
    """What one call of an op takes. None stands for a figure that is not known."""

    operations: int | None = None  # floating-point; a multiply-add is two, and a function such as exp is one
    bytes: int | None = None  # read and written; left out, the size of the inputs and the outputs
    scratch: int | None = None  # bytes beyond those arrays: what threads share, and one thread's own
    tiles: str = ""  # what is computed together, such as "6 x 64 in registers"
    split: str = ""  # what threads share out, such as "32 blocks of rows"


class Call(NamedTuple):
    name: str
    backward: bool
    shapes: tuple[tuple[int, ...], ...]
    seconds: float
    cost: Cost | None  # None if the call is only the sum of its parts
    parts: list["Call"]


class Watch(NamedTuple):
    limit: int | None = None
    sinks: tuple[Callable[[Call], None], ...] = ()


current: ContextVar[Watch | None] = ContextVar("watch", default=None)
watching = current.get


def scratch_limit() -> int | None:
    """The most bytes of scratch memory that the running op may use, if the user has set a limit."""
    watch = watching()
    return None if watch is None else watch.limit


@contextmanager
def limited(limit: int | None) -> Iterator[None]:
    """Within an op: leave only `limit` bytes to the routines that it calls. None changes nothing."""
    watch = watching()
    token = current.set(watch if limit is None or watch is None else watch._replace(limit=limit))
    try:
        yield
    finally:
        current.reset(token)


def check_limit(name: str, scratch: int | None) -> None:
    limit = scratch_limit()
    if limit is not None and scratch is not None and scratch > limit:
        raise ArgumentError(
            f"{name}: needs {scratch} bytes of scratch memory, but the limit is {limit}. Raise the limit."
        )


def observe(
    watch: Watch,
    name: str,
    shapes: tuple[tuple[int, ...], ...],
    work: Callable[[], Any],
    cost: Callable[[Any], Cost] | None,
) -> Any:
    """Return `work()`, and report it with `cost(result)`. Without `cost` it is a backward pass."""
    parts: list[Call] = []
    token = current.set(Watch(watch.limit, (parts.append,)))
    try:
        start = perf_counter()
        result = work()
        seconds = perf_counter() - start
    finally:
        current.reset(token)
    call = Call(name, cost is None, shapes, seconds, cost and cost(result), parts)
    for sink in watch.sinks:
        sink(call)
    return result


def watched(
    name: str, function: Callable[..., Any], arrays: Sequence[Any], cost: Callable[[Any], Cost]
) -> Any:
    """`function(*arrays)`, for work that is not a declared op. If watched, it reports `cost(result)`."""
    watch = watching()
    if watch is None:
        return function(*arrays)
    return observe(watch, name, tuple(x.shape for x in arrays), lambda: function(*arrays), cost)
