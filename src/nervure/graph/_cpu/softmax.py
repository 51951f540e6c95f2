"""Softmax over the edges of each row, and the merge of a hub's pieces, which attention shares.

Each piece of a hub is normalised as if it were the whole row and leaves its maximum and its sum in
`partial[task, side]`, side 0 continuing a hub and side 1 beginning one. `weigh_pieces` turns the sums
into each piece's share of the row.

A result in half precision (`rounds`) cannot hold a weight between passes, so each pass computes it again.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure._runtime import memory
from nervure._runtime.kernel import Floats, Ints, kernel, tile_for
from nervure._runtime.launch import launch
from nervure._runtime.maths import exp_nonpositive
from nervure._runtime.precision import HALVES, wide
from nervure._runtime.simd import fma, full, greater_of, item, lanes, load, scalar, store, where
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value
from nervure.graph._cpu.operands import look_ahead
from nervure.graph._cpu.pieces import carry_row, cut, hub_tasks, piece, stay_rolled, task_rows

_AHEAD = 32


@traced
def lowest(array: Memory) -> Value:
    """Where a running maximum starts. It is finite, so that a logit of -inf gives 0 and not NaN."""
    return scalar(array, float(np.finfo(str(array.dtype)).min))


@traced
def partial_at(task: Value, carried: Any, width: Value) -> Value:
    """Where a piece's maxima start in `partial`. Its sums follow `width` later."""
    return carry_row(task, carried) * 2 * width


@traced
def inverse(total: Value, hub: Value) -> Value:
    """One over a piece's sum. A piece with only -inf is NaN as a whole row, and 0 as part of one."""
    return 1 / where((total == 0) & hub, 1, total)


@kernel
def _softmax_rows(
    start: int, stop: int, ptr: Ints, span: int, eids: Ints, x: Floats, width: int, tile: Any, out: Floats,
    partial: Floats, *, rounds: bool,
) -> None:  # fmt: skip
    rows, last = len(ptr) - 1, len(eids) - 1
    for task in range(start, stop):
        first, end = task_rows(ptr, rows, span, task)
        for row in range(first, end):
            low, high, hub, carried = piece(ptr, span, task, row)
            for step in range(0, width, len(tile)):
                column = min(step, width - len(tile))
                top, total = full(x, lowest(x), tile), full(x, 0, tile)
                for slot in range(low, high):
                    stay_rolled(ptr)
                    look_ahead(x, eids, slot + _AHEAD, last, width, column, tile)
                    look_ahead(out, eids, slot + _AHEAD, last, width, column, tile)
                    top = greater_of(load(x, item(eids, slot) * width + column, tile), top)
                for slot in range(low, high):
                    stay_rolled(ptr)
                    at = item(eids, slot) * width + column
                    weight = exp_nonpositive(load(x, at, tile) - top)
                    if not rounds:
                        store(out, at, weight, tile)
                    total += weight
                scale = inverse(total, hub)
                for slot in range(low, low if rounds and hub else high):
                    stay_rolled(ptr)
                    at = item(eids, slot) * width + column
                    weight = exp_nonpositive(load(x, at, tile) - top) if rounds else load(out, at, tile)
                    store(out, at, weight * scale, tile)
                if hub:
                    at = partial_at(task, carried, width) + column
                    store(partial, at, top, tile)
                    store(partial, at + width, total, tile)


@kernel
def weigh_pieces(
    start: int, stop: int, ptr: Ints, span: int, width: int, partial: Floats, stats: Floats
) -> None:
    for task in range(start, stop):
        row, end = hub_tasks(ptr, len(ptr) - 1, span, task)
        for column in range(width if end > task + 1 else 0):
            top, total = lowest(partial), scalar(partial, 0)
            for each in range(task, end):
                top = greater_of(item(partial, partial_at(each, each > task, width) + column), top)
            for each in range(task, end):
                at = partial_at(each, each > task, width) + column
                partial[at + width] *= exp_nonpositive(partial[at] - top)
                total += partial[at + width]
            for each in range(task, end):
                partial[partial_at(each, each > task, width) + width + column] /= total
            if stats is not None:
                stats[2 * row * width + column], stats[(2 * row + 1) * width + column] = top, 1 / total


@kernel
def _scale_pieces(
    start: int, stop: int, ptr: Ints, span: int, eids: Ints, x: Floats, width: int, out: Floats,
    partial: Floats, unweighed: Floats, *, rounds: bool,
) -> None:  # fmt: skip
    for task in range(start, stop):
        first, end = task_rows(ptr, len(ptr) - 1, span, task)
        for row in range(first, end, max(end - first - 1, 1)):  # only the first and the last can be hubs
            low, high, hub, carried = piece(ptr, span, task, row)
            shares = partial_at(task, carried, width) + width
            for slot in range(low, high if hub else low):
                at = item(eids, slot) * width
                if rounds:
                    for column in range(0, width, lanes(x)):
                        used = min(lanes(x), width - column)
                        top = load(partial, shares - width + column, used)
                        scale = inverse(load(unweighed, shares + column, used), hub)
                        weight = exp_nonpositive(load(x, at + column, used) - top) * scale
                        store(out, at + column, weight * load(partial, shares + column, used), used)
                else:
                    for column in range(width):
                        store(out, at + column, item(out, at + column) * item(partial, shares + column))


def softmax_rows(out: np.ndarray, x: np.ndarray, edges: Any) -> None:
    if not out.size:
        return
    ptr, eids, width = edges.in_ptr, edges.in_eid, out.size // len(out)
    span, tasks = cut(ptr, len(eids), width)
    partial, tile = memory.empty((tasks, 2, 2, width), wide(out.dtype)), tile_for(width, out.itemsize, 2)
    work, rounds = len(eids) * (4 * width + 16), out.dtype in HALVES
    launch(_softmax_rows, tasks, work, ptr, span, eids, x, width, tile, out, partial, rounds=rounds)
    if tasks > 1:
        unweighed = partial.copy() if rounds else partial
        launch(weigh_pieces, tasks, 256 * tasks, ptr, span, width, partial, None)
        launch(
            _scale_pieces, tasks, out.size, ptr, span, eids, x, width, out, partial, unweighed, rounds=rounds
        )


@kernel
def _gradient_rows(
    start: int, stop: int, ptr: Ints, eids: Ints, grad: Floats, y: Floats, width: int, tile: Any, out: Floats
) -> None:
    for row in range(start, stop):
        for step in range(0, width, len(tile)):
            column, mean = min(step, width - len(tile)), full(out, 0, tile)
            for slot in range(item(ptr, row), item(ptr, row + 1)):
                stay_rolled(ptr)
                at = item(eids, slot) * width + column
                mean = fma(load(grad, at, tile), load(y, at, tile), mean)
            for slot in range(item(ptr, row), item(ptr, row + 1)):
                stay_rolled(ptr)
                at = item(eids, slot) * width + column
                store(out, at, (load(grad, at, tile) - mean) * load(y, at, tile), tile)


def gradient_rows(out: np.ndarray, grad: np.ndarray, y: np.ndarray, edges: Any) -> None:
    if out.size:
        ptr, width = edges.in_ptr, out.size // len(out)
        tile = tile_for(width, out.itemsize, 2)
        launch(_gradient_rows, len(ptr) - 1, 4 * out.size, ptr, edges.in_eid, grad, y, width, tile, out)
