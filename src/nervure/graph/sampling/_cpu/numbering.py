"""New numbers for the ids of a batch, in a table whose size follows the batch and not the graph.

The table has a place for every id when that takes no more room than hashing would. Numbers go by first
appearance, so they are the same either way.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure._runtime import memory
from nervure._runtime.kernel import Ints, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import item, prefetch, store, where
from nervure.graph.sampling._cpu.draws import GOLDEN, below, subroutine

_AHEAD = 24


@subroutine
def _place(table: Ints, ids: Ints, at: int, hashed: bool) -> int:
    """Where the number of `ids[at]` is, or would go. A hash table holds pairs: a number, then its id."""
    value, soon = item(ids, at), item(ids, min(at + _AHEAD, len(ids) - 1))
    if not hashed:
        prefetch(table, soon)
        return value
    size = len(table) >> 1
    prefetch(table, 2 * below(soon * GOLDEN, size))
    slot = below(value * GOLDEN, size)
    # One test, which nearly always fails: whether an id is new cannot be predicted. An empty slot holds -1.
    while np.uint64(item(table, 2 * slot + 1) ^ value) - np.uint64(1) < np.uint64(2**63 - 1):
        slot = slot + 1 if slot + 1 < size else 0
    return 2 * slot


@kernel
def _add(
    start: int, stop: int, table: Ints, ids: Ints, count: Ints, known: Ints, out: Ints, *, hashed: bool
) -> None:
    # Without `out`, a repeated id takes up a number of its own, though it is always found at its first.
    total = item(count, 0)
    for at in range(start, stop):
        place = _place(table, ids, at, hashed)
        new = item(table, place) < 0
        number = where(new, total, item(table, place))
        store(table, place, number)
        if hashed:
            store(table, place + 1, item(ids, at))
        store(known, total, item(ids, at))
        if out is None:
            total += 1
        else:
            total += new
            store(out, at, number)
    store(count, 0, total)


@kernel
def _find(start: int, stop: int, table: Ints, ids: Ints, out: Ints, *, hashed: bool) -> None:
    for at in range(start, stop):
        store(out, at, item(table, _place(table, ids, at, hashed)))


class Numbering:
    """Numbers ids below `limit`. Those in `first` keep their places, and `more` others may be added.

    `dtype` must hold both the ids and their count.
    """

    def __init__(self, first: np.ndarray, more: int, limit: int, dtype: Any) -> None:
        room = len(first) + min(more, limit) + 1
        self._hashed = limit > 8 * room
        self._table = memory.empty((6 * room if self._hashed else limit,), dtype)
        self._table.fill(-1)
        self._known, self._count = memory.empty((room,), dtype), np.zeros(1, np.int64)
        self._insert(np.ascontiguousarray(first, dtype), None)

    def _insert(self, ids: np.ndarray, out: np.ndarray | None) -> None:
        _add.serial(len(ids), self._table, ids, self._count, self._known, out, hashed=self._hashed)

    @property
    def ids(self) -> np.ndarray:
        """The id of each number so far."""
        return self._known[: self._count[0]]

    def add(self, ids: np.ndarray) -> np.ndarray:
        """The numbers of `ids`, new ones for those not seen before."""
        out = memory.empty(ids.shape, self._table.dtype)
        self._insert(np.ascontiguousarray(ids, out.dtype), out)
        return out

    def find(self, ids: np.ndarray) -> np.ndarray:
        """The numbers of `ids`, and -1 for those not seen before."""
        out = memory.empty(ids.shape, self._table.dtype)
        ids = np.ascontiguousarray(ids, out.dtype)
        launch(_find, len(ids), 8 * len(ids), self._table, ids, out, hashed=self._hashed)
        return out
