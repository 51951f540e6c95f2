"""New ids for some of a graph's nodes, in order of first appearance, at a cost that follows their number.

A table holds each node's new id plus one, or 0. It has a slot for every node if clearing that many costs
less than the job. Otherwise it is a hash table, at most a quarter full, whose keys are `ids`.
"""

from __future__ import annotations

import numpy as np
from numba.extending import register_jitable

from nervure._runtime import memory
from nervure._runtime.kernel import Ints, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import item, store

_SLOTS_CLEARED_PER_PROBE = 32


@register_jitable(inline="always")
def _slot(table: Ints, shift: int, ids: Ints, node: int) -> int:
    """Where `node` is, or would go. A `shift` of 0 marks the table with a slot for every node."""
    at = node
    if shift:
        at = int(np.int64((np.uint64(node) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(shift)))
        while item(table, at) and item(ids, item(table, at) - 1) != node:
            at = (at + 1) & (len(table) - 1)
    return at


@kernel
def _add(
    start: int, stop: int, table: Ints, shift: int, ids: Ints, used: Ints, nodes: Ints, repeats: int,
    out: Ints,
) -> None:  # fmt: skip
    count = item(used, 0)
    for i in range(start, stop):
        node = item(nodes, i)
        at = _slot(table, shift, ids, node)
        known = item(table, at)
        number = known if known else count + 1
        store(table, at, number)
        store(out, i, number - 1)
        store(ids, count, node)  # overwritten unless it counts, which spares a branch that cannot be guessed
        count += (known == 0) | repeats
    store(used, 0, count)


@kernel
def _find(start: int, stop: int, table: Ints, shift: int, ids: Ints, nodes: Ints, out: Ints) -> None:
    for i in range(start, stop):
        store(out, i, item(table, _slot(table, shift, ids, item(nodes, i))) - 1)


@kernel
def _sift(
    start: int, stop: int, table: Ints, shift: int, ids: Ints, starts: Ints, offsets: Ints, others: Ints,
    eids: Ints, kept_others: Ints, kept_eids: Ints, counts: Ints,
) -> None:  # fmt: skip
    for row in range(start, stop):
        to = item(offsets, row)
        for at in range(item(starts, row), item(starts, row) + item(offsets, row + 1) - to):
            number = item(table, _slot(table, shift, ids, item(others, at)))
            store(kept_others, to, number - 1)
            store(kept_eids, to, item(eids, at))
            to += number != 0
        store(counts, row, to - item(offsets, row))


class Numbering:
    """Numbers nodes below `count`, which the caller has checked. `probes` is about how many it will see."""

    def __init__(self, count: int, probes: int, dtype: np.dtype) -> None:
        self._count, self._probes, self._dtype = count, probes, dtype
        self._used, self._ids = np.zeros(1, np.int64), np.empty(0, dtype)
        self._table, self._shift = np.zeros(2, dtype), 63

    def __len__(self) -> int:
        return int(self._used[0])

    @property
    def ids(self) -> np.ndarray:
        """The old id of each new one."""
        return self._ids[: len(self)]

    def _reserve(self, more: int) -> None:
        old, room = self.ids, len(self) + more + 1
        if room <= len(self._ids):
            return
        room = max(room, 2 * len(self._ids))
        self._ids = np.empty(room, self._dtype)
        if not self._shift:
            self._ids[: len(old)] = old
            return
        bits = (4 * room - 1).bit_length()
        direct = self._count <= _SLOTS_CLEARED_PER_PROBE * max(room, self._probes)
        self._table = np.zeros(self._count if direct else 1 << bits, self._dtype)
        self._shift, self._used[0] = 0 if direct else 64 - bits, 0
        if len(old):
            self.add(old, repeats=True)

    def add(self, nodes: np.ndarray, *, repeats: bool = False) -> np.ndarray:
        """The new ids of `nodes`. With `repeats`, a known node uses up a number, but keeps its first."""
        self._reserve(len(nodes) if repeats else min(len(nodes), self._count))
        out, nodes = np.empty(len(nodes), self._dtype), np.ascontiguousarray(nodes, self._dtype)
        _add.serial(len(nodes), self._table, self._shift, self._ids, self._used, nodes, int(repeats), out)
        return out

    def find(self, nodes: np.ndarray) -> np.ndarray:
        """The new ids of `nodes`, or -1."""
        out, nodes = np.empty(len(nodes), self._dtype), np.ascontiguousarray(nodes, self._dtype)
        launch(_find, len(nodes), 8 * len(nodes), self._table, self._shift, self._ids, nodes, out)
        return out

    def sift(
        self, starts: np.ndarray, offsets: np.ndarray, others: np.ndarray, eids: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of runs of edges, keep those whose other end has a number. Run `i` begins at `starts[i]`.

        Gives how many each keeps, and from `offsets[i]` on, their other ends' new ids and their own ids.
        """
        total, counts = int(offsets[-1]), np.empty(len(starts), np.int64)
        kept = memory.empty((total,), self._dtype), memory.empty((total,), eids.dtype)
        table = self._table, self._shift, self._ids
        launch(_sift, len(starts), 8 * total, *table, starts, offsets, others, eids, *kept, counts)
        return counts, *kept
