"""Blocks of code in which ops are watched or limited. They nest."""

import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from nervure._watch import Call, Watch, current
from nervure.errors import ArgumentError, DTypeError


@contextmanager
def scope(limit: int | None, *sinks: Callable[[Call], None]) -> Iterator[None]:
    outer = current.get() or Watch()
    least = min((given for given in (limit, outer.limit) if given is not None), default=None)
    token = current.set(Watch(least, (*outer.sinks, *sinks)))
    try:
        yield
    finally:
        current.reset(token)


def checked_limit(limit: int | None) -> int | None:
    if limit is None:
        return None
    try:
        limit = operator.index(limit)
    except TypeError:
        raise DTypeError(f"memory_limit must be a whole number of bytes or None, got {limit!r}.") from None
    if limit < 0:
        raise ArgumentError(f"memory_limit must not be negative, got {limit}.")
    return limit


def memory_limit(limit: int | None) -> AbstractContextManager[None]:
    """Hold the scratch memory of each op on this thread to `limit` bytes, in a `with` block.

    An op takes its fastest plan that fits, or raises before it runs. Inputs and outputs do not count, and
    an op whose plan shows no figure for its scratch is not bound. Of nested limits the least holds.
    """
    return scope(checked_limit(limit))
