"""Contiguous copies of transposed arrays, which NumPy makes an element at a time and on one thread."""

import math

import numpy as np

from nervure._runtime import cpu
from nervure._runtime.kernel import Floats, kernel
from nervure._runtime.launch import launch
from nervure._runtime.loops import transposed
from nervure._runtime.simd import lanes, load, prefetch, store
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value

_SIDE = 64  # of a block, whose lines and pages stay in cache while its squares are turned
_WORDS = {4: np.dtype(np.float32), 8: np.dtype(np.float64)}


@traced
def _turn_square(out: Memory, to: Value, to_pitch: Value, x: Memory, at: Value, pitch: Value) -> None:
    for i in range(x.lanes):
        prefetch(x, at + i * pitch + _SIDE)
    for i, row in enumerate(transposed([load(x, at + i * pitch) for i in range(x.lanes)])):
        prefetch(out, to + i * to_pitch + 2 * x.per_line)
        store(out, to + i * to_pitch, row)


@kernel
def _turn(start: int, stop: int, out: Floats, x: Floats, rows: int, columns: int) -> None:
    """`out` is (B, rows, columns) and `x` (B, columns, rows). An item is `_SIDE` rows of one matrix."""
    strips, step = -(-rows // _SIDE), lanes(x)
    for number in range(start, stop):
        base, top = number // strips * rows * columns, number % strips * _SIDE
        # The last strip also takes a remainder that no square could cover without entering the one before.
        bottom = rows if rows - top < _SIDE + step else top + _SIDE
        for left in range(0, columns if bottom - top >= step else 0, _SIDE):
            for row in range(top, bottom, step):
                i = min(row, bottom - step)  # the last square overlaps the one before
                for column in range(left, min(left + _SIDE, columns), step):
                    j = min(column, columns - step)
                    _turn_square(out, base + i * columns + j, columns, x, base + j * rows + i, rows)


def _as_turned(x: np.ndarray) -> tuple[np.ndarray, int, int] | None:
    """The contiguous array of which `x` swaps two runs of axes that end its shape, and the runs' sizes."""
    x = x.squeeze()
    order = sorted(range(x.ndim), key=lambda axis: -x.strides[axis])
    kept = next((place for place, axis in enumerate(order) if place != axis), None)
    if kept is None or order[kept:] != [*range(order[kept], x.ndim), *range(kept, order[kept])]:
        return None
    stored, rows, columns = (
        x.transpose(order),
        math.prod(x.shape[kept : order[kept]]),
        math.prod(x.shape[order[kept] :]),
    )
    fits = stored.flags.c_contiguous and min(rows, columns) * x.itemsize >= cpu.VECTOR_BYTES
    return (stored, rows, columns) if fits else None


def turn_into(out: np.ndarray, x: np.ndarray) -> bool:
    """Copy `x` into the contiguous `out`, unless it is not a transpose of numbers that vectors can move."""
    word = _WORDS.get(x.itemsize)
    if word is None or x.dtype.kind not in "fiu" or (turned := _as_turned(x)) is None:
        return False
    stored, rows, columns = turned
    items = x.size // (rows * columns) * -(-rows // _SIDE)
    launch(_turn, items, 2 * x.size, out.view(word), stored.view(word), rows, columns)
    return True
