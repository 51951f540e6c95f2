"""Reading and writing the one message that won each maximum or minimum. `winners` holds slots, or -1."""

from __future__ import annotations

import numpy as np

from nervure._runtime import cpu, memory
from nervure._runtime.convert import convert_into
from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.launch import launch
from nervure._runtime.precision import HALVES, wide
from nervure._runtime.simd import item, prefetch, scalar, store
from nervure._runtime.threads import get_num_threads
from nervure.graph._cpu.pieces import row_of

_ROWS_AHEAD = 2


@kernel
def _pick(
    start: int, stop: int, winners: Ints, index: Ints, columns: Ints, x: Floats, x_width: int, fill: float,
    out: Floats,
) -> None:  # fmt: skip
    width = len(columns)
    for row in range(start, stop):
        for column in range(width):
            slot, value = item(winners, row * width + column), scalar(out, fill)
            if slot >= 0:
                value = item(x, row_of(index, slot, row) * x_width + item(columns, column))
            store(out, row * width + column, value)


@kernel
def _place(
    start: int, stop: int, band: int, winners: Ints, index: Ints, columns: Ints, x: Floats, out: Floats,
    out_width: int,
) -> None:  # fmt: skip
    # A band of columns has one writer, which adds in row order. Gathering on the transposed graph
    # instead would read edges x columns values to find rows x columns winners.
    width = len(columns)
    rows = len(winners) // width
    for row in range(rows):
        soon = min(row + _ROWS_AHEAD, rows - 1)
        for column in range(start * band, min(stop * band, width)):
            to, slot = item(columns, column), item(winners, row * width + column)
            prefetch(out, row_of(index, max(item(winners, soon * width + column), 0), soon) * out_width + to)
            if slot >= 0:
                at = row_of(index, slot, row) * out_width + to
                store(out, at, item(out, at) + item(x, row * width + column))


def _columns(narrow: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """For each column of `whole`, the column of `narrow` that broadcasts to it."""
    numbers = np.arange(np.prod(narrow.shape[1:], dtype=np.int64)).reshape(narrow.shape[1:])
    return np.broadcast_to(numbers, whole.shape[1:]).ravel()


def pick(out: np.ndarray, x: np.ndarray, winners: np.ndarray, index: np.ndarray | None, fill: float) -> None:
    launch(_pick, len(out), 8 * out.size, winners, index, _columns(x, out), x, x[:1].size, float(fill), out)


def needs_sums(x: np.ndarray, shape: tuple[int, ...], target: str) -> bool:
    """Whether `place` must add in float32 beside a half result, since winners may share a place."""
    return x.dtype in HALVES and (target == "u" or tuple(shape[1:]) != x.shape[1:])


def place(out: np.ndarray, x: np.ndarray, winners: np.ndarray, index: np.ndarray | None, target: str) -> None:
    sums = memory.empty(out.shape, wide(out.dtype)) if needs_sums(x, out.shape, target) else out
    _add_winners(sums, x, winners, index)
    if sums is not out:
        convert_into(out, sums)


def _add_winners(out: np.ndarray, x: np.ndarray, winners: np.ndarray, index: np.ndarray | None) -> None:
    out.fill(0)
    if not x.size or (index is not None and not len(index)):
        return
    columns, out_width, line = _columns(out, x), out[:1].size, cpu.CACHE_LINE // out.itemsize
    width = len(columns)
    # The order of additions into a column does not depend on the bands, so they may follow the threads.
    band = -(-width // (line * get_num_threads())) * line if out_width == width else width
    launch(_place, -(-width // band), 8 * x.size, band, winners, index, columns, x, out, out_width)
