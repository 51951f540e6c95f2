"""Going through a source of batches from a given place."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any


def reads_by_rows(batches: Any) -> bool:
    """Whether iterating is `_load(_picks())`, as in our loaders, so that rows can be left out unread."""
    home = next((kind for kind in type(batches).__mro__ if "__iter__" in vars(kind)), object)
    return "_picks" in vars(home)


def after(batches: Any, skip: int) -> Iterator[Any]:
    """An epoch without its first `skip` batches, which are passed over before this returns."""
    if reads_by_rows(batches):
        return batches._load(islice(batches._picks(), skip, None))
    remaining = iter(batches)
    deque(islice(remaining, skip), maxlen=0)
    return remaining
