"""Rows of a table by id, and the sum of gradients for each row."""

import numpy as np

from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.launch import launch
from nervure._runtime.precision import HALVES
from nervure._runtime.simd import full, item, lanes, load, store
from nervure._runtime.staging import copy_run
from nervure._runtime.threads import get_num_threads
from nervure.dense._checks import first_wrong
from nervure.dense._cpu.panels import sums_for
from nervure.errors import ArgumentError

# In half precision a thread sums a block of rows in float32, and reads all the ids for each block.
_BLOCK, _MOST_BLOCKS = 1 << 17, 16


@kernel
def _copy_rows(start: int, stop: int, out: Floats, table: Floats, ids: Ints, width: int) -> None:
    for row in range(start, stop):
        source = item(ids, row) * width
        for column in range(0, width, lanes(out)):
            count = min(lanes(out), width - column)
            store(out, row * width + column, load(table, source + column, count), count)


@kernel
def _add_rows(
    start: int, stop: int, out: Floats, sums: Floats, grad: Floats, ids: Ints, width: int, span: int,
    padding: int, *, staged: bool,
) -> None:  # fmt: skip
    # An item owns `span` rows of the table and reads every id in order, so each row has one writer and one
    # order of addition, whatever the span.
    step, together = lanes(out), 1 if staged else max(stop - start, 1)
    for number in range(start, stop, together):
        first, end = number * span, min((number + together) * span, len(out) // width)
        top = first if staged else 0
        for at in range((first - top) * width, (end - top) * width, step):
            store(sums, at, full(sums, 0), min(step, (end - top) * width - at))
        for position in range(len(ids)):
            row = item(ids, position)
            if first <= row < end and row != padding:
                for column in range(0, width, step):
                    at, count = (row - top) * width + column, min(step, width - column)
                    term = load(grad, position * width + column, count)
                    store(sums, at, load(sums, at, count) + term, count)
        if staged:
            copy_run(out, first * width, sums, 0, (end - first) * width)


def lookup(out: np.ndarray, ids: np.ndarray, table: np.ndarray, *, padding: int) -> None:
    rows, width = table.shape
    if ids.size and (ids.min() < 0 or ids.max() >= rows):
        found = first_wrong("input", ids, (ids < 0) | (ids >= rows))
        raise ArgumentError(
            f"embedding: {found}, but weight has {rows} rows. "
            f"Use ids from 0 to {rows - 1}, or a larger table."
        )
    if table.dtype in HALVES:  # a copy needs no conversion
        out, table = out.view(np.uint16), table.view(np.uint16)
    launch(_copy_rows, ids.size, out.size, out, table, ids.astype(np.int64, copy=False), width)


def _span(grad: np.ndarray, rows: int) -> int:
    share = -(-rows // get_num_threads())
    if grad.dtype not in HALVES:
        return share
    return min(share, max(_BLOCK // max(grad.shape[-1], 1), -(-share // _MOST_BLOCKS)))


def scratch(grad: np.ndarray, rows: int) -> int:
    """The bytes of a thread's sums."""
    return 4 * _span(grad, rows) * grad.shape[-1] if grad.dtype in HALVES else 0


def accumulate(out: np.ndarray, ids: np.ndarray, grad: np.ndarray, *, rows: int, padding: int) -> None:
    if out.size:
        span, width, ids = _span(grad, rows), out.shape[1], ids.astype(np.int64, copy=False)
        sums = sums_for(out, span * width)
        launch(
            _add_rows, -(-rows // span), out.size + grad.size, out, sums, grad, ids, width, span, padding,
            staged=sums is not out,
        )  # fmt: skip
