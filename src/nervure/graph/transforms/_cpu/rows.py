"""Edges copied out of compressed rows. Each row's place in the result is known, so it has one writer."""

from __future__ import annotations

import numpy as np

from nervure._runtime import memory
from nervure._runtime.kernel import Ints, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import item, store


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def spans(ptr: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each of `rows` starts, and its offset once they are packed together."""
    starts = ptr[rows].astype(np.int64)
    return starts, offsets_of(ptr[1:][rows] - starts)


@kernel
def _pack(
    start: int, stop: int, starts: Ints, offsets: Ints, labels: Ints, others: Ints, eids: Ints,
    out_labels: Ints, out_others: Ints, out_eids: Ints,
) -> None:  # fmt: skip
    for row in range(start, stop):
        label, gap = item(labels, row), item(starts, row) - item(offsets, row)
        for to in range(item(offsets, row), item(offsets, row + 1)):
            store(out_labels, to, label)
            store(out_others, to, item(others, to + gap))
            store(out_eids, to, item(eids, to + gap))


def pack(
    starts: np.ndarray, offsets: np.ndarray, labels: np.ndarray, others: np.ndarray, eids: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The runs of `others` and `eids` at `starts`, joined, after the label of each one's run."""
    total, labels = int(offsets[-1]), labels.astype(others.dtype, copy=False)
    out = tuple(memory.empty((total,), x.dtype) for x in (labels, others, eids))
    launch(_pack, len(starts), 4 * total + 32 * len(starts), starts, offsets, labels, others, eids, *out)
    return out


@kernel
def count_forward(start: int, stop: int, src: Ints, dst: Ints, ptr: Ints, others: Ints, out: Ints) -> None:
    """How many edges follow each edge without returning to its source."""
    for edge in range(start, stop):
        home, node, count = item(src, edge), item(dst, edge), 0
        for at in range(item(ptr, node), item(ptr, node + 1)):
            count += item(others, at) != home
        store(out, edge, count)


@kernel
def list_followers(
    start: int, stop: int, src: Ints, dst: Ints, ptr: Ints, others: Ints, eids: Ints, backtracking: int,
    offsets: Ints, firsts: Ints, seconds: Ints,
) -> None:  # fmt: skip
    for edge in range(start, stop):
        low, high, node = item(offsets, edge), item(offsets, edge + 1), item(dst, edge)
        first, end = item(ptr, node), item(ptr, node + 1)
        for to in range(low, high):
            store(firsts, to, edge)
        if end - first == high - low:
            for to in range(low, high):
                store(seconds, to, item(eids, to + first - low))
            continue
        barred = -1 if backtracking else item(src, edge)
        for at in range(first, end):
            if item(eids, at) != edge and item(others, at) != barred:
                store(seconds, low, item(eids, at))
                low += 1
