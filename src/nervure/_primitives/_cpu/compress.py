"""An edge list into compressed rows: a stable two-level counting sort.

Edges first go to buckets of neighbouring rows, few enough that each one's next line stays in cache.
Each bucket is then sorted on its own, in cache. A stable sort has one answer, however the work is cut.
"""

from __future__ import annotations

import numpy as np

from nervure._runtime import memory
from nervure._runtime.kernel import Ints, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import item, store

_EDGES_PER_BUCKET = 1 << 13
_MOST_BUCKETS = 1 << 10
_EDGES_PER_CHUNK = 1 << 17
_KERNEL_TYPES = np.dtype(np.int32), np.dtype(np.int64)


@kernel
def _copy_ids(start: int, stop: int, ids: Ints, last: int, out: Ints, signs: Ints) -> None:
    for chunk in range(start, stop):
        sign = 0
        for at in range(chunk * _EDGES_PER_CHUNK, min((chunk + 1) * _EDGES_PER_CHUNK, len(ids))):
            value = item(ids, at)
            sign |= value | (last - value)  # negative for an id below 0 or above `last`
            store(out, at, value)
        store(signs, chunk, sign)


def copy_ids(out: np.ndarray, ids: np.ndarray, count: int | None = None) -> bool:
    """Convert `ids` into `out`, and say whether they are all from 0 to below `count`, if there is one."""
    if len(ids) < _EDGES_PER_CHUNK or ids.dtype not in _KERNEL_TYPES or not ids.flags.c_contiguous:
        np.copyto(out, ids, casting="unsafe")
        return count is None or not ids.size or bool(ids.min() >= 0 and ids.max() < count)
    signs = np.empty(-(-len(ids) // _EDGES_PER_CHUNK), np.int64)
    launch(_copy_ids, len(signs), 2 * len(ids), ids, (count or 0) - 1, out, signs)
    return count is None or bool(signs.min() >= 0)


@kernel
def _count(start: int, stop: int, keys: Ints, shift: int, buckets: int, counts: Ints) -> None:
    for chunk in range(start, stop):
        for edge in range(chunk * _EDGES_PER_CHUNK, min((chunk + 1) * _EDGES_PER_CHUNK, len(keys))):
            at = chunk * buckets + (item(keys, edge) >> shift)
            store(counts, at, item(counts, at) + 1)


@kernel
def _deal(
    start: int, stop: int, keys: Ints, others: Ints, shift: int, buckets: int, cursors: Ints, dealt: Ints
) -> None:
    for chunk in range(start, stop):
        for edge in range(chunk * _EDGES_PER_CHUNK, min((chunk + 1) * _EDGES_PER_CHUNK, len(keys))):
            key = item(keys, edge)
            at = chunk * buckets + (key >> shift)
            to = item(cursors, at)
            store(cursors, at, to + 1)
            store(dealt, 3 * to, key)
            store(dealt, 3 * to + 1, item(others, edge))
            store(dealt, 3 * to + 2, edge)


@kernel
def _sort_buckets(
    start: int, stop: int, dealt: Ints, ends: Ints, shift: int, ptr: Ints, others: Ints, eids: Ints
) -> None:
    # `ptr[row + 1]` is first the row's count, then its cursor, and so ends as its end.
    for bucket in range(start, stop):
        low, high = ends[bucket - 1] if bucket else 0, ends[bucket]
        first, end = (bucket << shift) + 1, min(((bucket + 1) << shift) + 1, len(ptr))
        for row in range(first, end):
            store(ptr, row, 0)
        for at in range(low, high):
            row = item(dealt, 3 * at) + 1
            store(ptr, row, item(ptr, row) + 1)
        total = low
        for row in range(first, end):
            count = item(ptr, row)
            store(ptr, row, total)
            total += count
        for at in range(low, high):
            row = item(dealt, 3 * at) + 1
            slot = item(ptr, row)
            store(ptr, row, slot + 1)
            store(others, slot, item(dealt, 3 * at + 1))
            store(eids, slot, item(dealt, 3 * at + 2))


def compress(out: tuple[np.ndarray, ...], keys: np.ndarray, others: np.ndarray, *, rows: int) -> None:
    ptr, count = out[0], len(keys)
    if not count:
        ptr.fill(0)
        return
    shift = ((rows - 1) // min(_MOST_BUCKETS, count // _EDGES_PER_BUCKET + 1)).bit_length()
    buckets, chunks = ((rows - 1) >> shift) + 1, -(-count // _EDGES_PER_CHUNK)
    cursors = np.zeros((chunks, buckets), np.int64)
    if buckets * chunks > 1:
        counts = np.zeros_like(cursors)
        launch(_count, chunks, 4 * count, keys, shift, buckets, counts)
        cursors[...] = (np.cumsum(counts.T).reshape(buckets, chunks) - counts.T).T
    dealt = memory.empty((count, 3), ptr.dtype)
    launch(_deal, chunks, 8 * count, keys, others, shift, buckets, cursors, dealt)
    ptr[0] = 0
    launch(_sort_buckets, buckets, 12 * count + rows, dealt, cursors[-1], shift, *out)
