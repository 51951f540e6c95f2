"""New numbers for some of a graph's nodes or edges, by first appearance, at a cost that follows their count.

A table holds each id's number, or -1. It has a place for every id if clearing that many costs less than the
job. Otherwise it is a hash table, at most a third full, of pairs: a number, then its id.
"""

from __future__ import annotations

import numpy as np

from nervure._runtime import memory
from nervure._runtime.kernel import Ints, kernel, subroutine
from nervure._runtime.launch import launch
from nervure._runtime.simd import item, prefetch, store, where

_AHEAD = 24
_PLACES_CLEARED_PER_PROBE = 16


@subroutine
def _home(value: int, size: int) -> int:
    high = (np.uint64(value) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)
    return int(np.int64((high * np.uint64(size)) >> np.uint64(32)))


@subroutine
def _fetch_ahead(table: Ints, ids: Ints, at: int, hashed: bool) -> None:
    soon = item(ids, min(at + _AHEAD, len(ids) - 1))
    prefetch(table, 2 * _home(soon, len(table) >> 1) if hashed else soon)


@subroutine
def _place(table: Ints, value: int, hashed: bool) -> int:
    """Where the number of the id `value` is, or would go."""
    if not hashed:
        return value
    size = len(table) >> 1
    slot = _home(value, size)
    # One test, which nearly always fails: whether an id is new cannot be predicted. An empty slot holds -1.
    while np.uint64(item(table, 2 * slot + 1) ^ value) - np.uint64(1) < np.uint64(2**63 - 1):
        slot = slot + 1 if slot + 1 < size else 0
    return 2 * slot


@kernel
def _add(
    start: int, stop: int, table: Ints, ids: Ints, count: Ints, known: Ints, out: Ints, *, hashed: bool
) -> None:
    total = item(count, 0)
    for at in range(start, stop):
        _fetch_ahead(table, ids, at, hashed)
        place = _place(table, item(ids, at), hashed)
        new = item(table, place) < 0
        number = where(new, total, item(table, place))
        store(table, place, number)
        if hashed:
            store(table, place + 1, item(ids, at))
        store(known, total, item(ids, at))  # overwritten unless it counts
        if out is None:
            total += 1
        else:
            total += new
            store(out, at, number)
    store(count, 0, total)


@kernel
def _find(start: int, stop: int, table: Ints, ids: Ints, out: Ints, *, hashed: bool) -> None:
    for at in range(start, stop):
        _fetch_ahead(table, ids, at, hashed)
        store(out, at, item(table, _place(table, item(ids, at), hashed)))


@kernel
def _sift(
    start: int, stop: int, table: Ints, starts: Ints, offsets: Ints, others: Ints, eids: Ints,
    kept_others: Ints, kept_eids: Ints, counts: Ints, *, hashed: bool,
) -> None:  # fmt: skip
    for row in range(start, stop):
        to, soon = item(offsets, row), item(starts, min(row + 8, stop - 1))
        prefetch(others, soon)
        prefetch(eids, soon)
        for at in range(item(starts, row), item(starts, row) + item(offsets, row + 1) - to):
            number = item(table, _place(table, item(others, at), hashed))
            store(kept_others, to, number)
            store(kept_eids, to, item(eids, at))
            to += number >= 0
        store(counts, row, to - item(offsets, row))


class Numbering:
    """Numbers ids below `limit`, which the caller has checked. `dtype` must hold the ids and their count.

    Each of `first` takes up a number, though a repeated one is always found at its first. There is room for
    `more` others before the table must grow, and it will be asked about some `probes` ids.
    """

    def __init__(
        self, limit: int, dtype: np.dtype, first: np.ndarray, more: int = 0, probes: int = 0
    ) -> None:
        self._limit, self._dtype, self._probes = limit, dtype, probes
        self._build(first, len(first) + min(more, limit) + 1)

    def _build(self, first: np.ndarray, room: int) -> None:
        self._hashed = self._limit > _PLACES_CLEARED_PER_PROBE * max(room, self._probes)
        self._table = memory.empty((6 * room if self._hashed else self._limit,), self._dtype)
        self._table.fill(-1)
        self._known, self._count = memory.empty((room,), self._dtype), np.zeros(1, np.int64)
        self._distinct = 0  # at least so many ids have a number
        self._insert(first, None)

    def _insert(self, ids: np.ndarray, out: np.ndarray | None) -> None:
        ids = np.ascontiguousarray(ids, self._dtype)
        _add.serial(len(ids), self._table, ids, self._count, self._known, out, hashed=self._hashed)

    def __len__(self) -> int:
        return int(self._count[0])

    @property
    def ids(self) -> np.ndarray:
        """The id of each number so far."""
        return self._known[: len(self)]

    def add(self, ids: np.ndarray) -> np.ndarray:
        """The numbers of `ids`, new ones for those not seen before."""
        before, out = len(self), memory.empty(ids.shape, self._dtype)
        room = before + min(len(ids), self._limit - self._distinct) + 1
        if room > len(self._known):
            self._build(self.ids, max(room, 2 * len(self._known)))
        self._insert(ids, out)
        self._distinct += len(self) - before
        return out

    def find(self, ids: np.ndarray) -> np.ndarray:
        """The numbers of `ids`, and -1 for those not seen before."""
        out, ids = memory.empty(ids.shape, self._dtype), np.ascontiguousarray(ids, self._dtype)
        launch(_find, len(ids), 8 * len(ids), self._table, ids, out, hashed=self._hashed)
        return out

    def sift(
        self, starts: np.ndarray, offsets: np.ndarray, others: np.ndarray, eids: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of runs of edges, keep those whose other end has a number. Run `i` begins at `starts[i]`.

        Gives how many each keeps, and from `offsets[i]` on, their other ends' new ids and their own ids.
        """
        total, counts = int(offsets[-1]), np.empty(len(starts), np.int64)
        kept = memory.empty((total,), self._dtype), memory.empty((total,), eids.dtype)
        arrays = self._table, starts, offsets, others, eids, *kept, counts
        launch(_sift, len(starts), 8 * total, *arrays, hashed=self._hashed)
        return counts, *kept
