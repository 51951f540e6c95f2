"""Rows of a table by id, and the sum of gradients for each row."""

import numpy as np

from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import full, item, lanes, load, store
from nervure._runtime.threads import get_num_threads
from nervure.dense._checks import first_wrong
from nervure.errors import ArgumentError


@kernel
def _copy_rows(start: int, stop: int, out: Floats, table: Floats, ids: Ints, width: int) -> None:
    for row in range(start, stop):
        source = item(ids, row) * width
        for column in range(0, width, lanes(out)):
            count = min(lanes(out), width - column)
            store(out, row * width + column, load(table, source + column, count), count)


@kernel
def _add_rows(
    start: int, stop: int, out: Floats, grad: Floats, ids: Ints, width: int, span: int, padding: int
) -> None:
    # An item owns `span` rows of the table and reads every id in order, so each row has one writer and one
    # order of addition, whatever the span.
    first, end = start * span, min(stop * span, len(out) // width)
    for at in range(first * width, end * width, lanes(out)):
        store(out, at, full(out, 0), min(lanes(out), end * width - at))
    for position in range(len(ids)):
        row = item(ids, position)
        if first <= row < end and row != padding:
            for column in range(0, width, lanes(out)):
                at, count = row * width + column, min(lanes(out), width - column)
                store(out, at, load(out, at, count) + load(grad, position * width + column, count), count)


def lookup(out: np.ndarray, ids: np.ndarray, table: np.ndarray, *, padding: int) -> None:
    rows, width = table.shape
    if ids.size and (ids.min() < 0 or ids.max() >= rows):
        found = first_wrong("input", ids, (ids < 0) | (ids >= rows))
        raise ArgumentError(
            f"embedding: {found}, but weight has {rows} rows. "
            f"Use ids from 0 to {rows - 1}, or a larger table."
        )
    launch(_copy_rows, ids.size, out.size, out, table, ids.astype(np.int64, copy=False), width)


def accumulate(out: np.ndarray, ids: np.ndarray, grad: np.ndarray, *, rows: int, padding: int) -> None:
    if out.size:
        span, ids = -(-rows // get_num_threads()), ids.astype(np.int64, copy=False)
        launch(_add_rows, -(-rows // span), out.size + grad.size, out, grad, ids, out.shape[1], span, padding)
