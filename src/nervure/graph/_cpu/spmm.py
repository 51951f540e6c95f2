"""Messages reduced into rows. A tile of each row stays in registers while its edges stream past."""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure._runtime import cpu
from nervure._runtime.kernel import Floats, Ints, kernel, tile_for
from nervure._runtime.launch import launch
from nervure._runtime.simd import cast, full, item, maximum, minimum, scalar, store, where
from nervure._runtime.tracing import traced
from nervure._runtime.values import Value
from nervure.graph._cpu.operands import (
    OPERATORS,
    Layout,
    add_message,
    combine,
    divided,
    fold_message,
    look_ahead,
    lookahead,
    read,
    read_soon,
    reciprocal,
    tail_for,
)
from nervure.graph._cpu.pairs import fits_pairs, in_order
from nervure.graph._cpu.pieces import (
    carry_for,
    carry_row,
    cut,
    hub_tasks,
    piece,
    row_of,
    stay_rolled,
    task_rows,
)

SUM, MAX, MIN = range(3)
REDUCERS = {"sum": SUM, "max": MAX, "min": MIN}


@traced
def _beats(reducer: int, message: Value, best: Value) -> Value:
    # A NaN beats everything, and the later of two equal messages wins.
    return (message >= best if reducer == MAX else message <= best) | (message != message)


@traced
def _reduced(reducer: int, best: Value, message: Value) -> Value:
    return best + message if reducer == SUM else (maximum if reducer == MAX else minimum)(best, message)


@kernel
def _reduce_rows(
    start: int, stop: int, ptr: Ints, span: int, neighbours: Ints, neighbour_norm: Floats, row_norm: Floats,
    lhs: Floats, lhs_index: Ints, lhs_width: int, rhs: Floats, rhs_index: Ints, rhs_width: int,
    offsets: Ints, groups: int, terms: int, inner: int, tile: Any, ahead: int,
    out: Floats, carry: Floats, winners: Ints, carry_winners: Ints,
    *, operator: int, reducer: int, lhs_runs: bool, rhs_runs: bool, single: bool, paired: bool,
) -> None:  # fmt: skip
    rows = len(ptr) - 1
    last = item(ptr, rows) - 1
    nothing = 0.0 if reducer == SUM else -np.inf if reducer == MAX else np.inf
    for task in range(start, stop):
        first, end = task_rows(ptr, rows, span, task)
        for row in range(first, end):
            low, high, hub, carried = piece(ptr, span, task, row)
            home = carry_row(task, carried) if hub else row
            for group in range(1 if single else groups):
                for step in range(0, 1 if single else inner, 1 if single else len(tile)):
                    column = 0 if single else min(step, inner - len(tile))
                    # Emptiness goes by the degree, so that an infinite message stays a value.
                    best = full(out, nothing if low < high else 0.0, tile)
                    winner = cast(full(out, -1, tile), ptr)
                    for term in range(group * terms, group * terms + (1 if single else terms)):
                        a_at = 0 if single else item(offsets, 2 * term)
                        b_at = 0 if single else item(offsets, 2 * term + 1)
                        for slot in range(low, high):
                            stay_rolled(ptr)
                            soon = slot + ahead
                            read_soon(lhs, lhs_index, soon, last, lhs_width, a_at, column, lhs_runs, tile)
                            read_soon(rhs, rhs_index, soon, last, rhs_width, b_at, column, rhs_runs, tile)
                            a_row = row_of(lhs_index, slot, row) * lhs_width
                            b_row = row_of(rhs_index, slot, row) * rhs_width
                            a = read(lhs, a_row + a_at, column, lhs_runs, tile, paired)
                            b = read(rhs, b_row + b_at, column, rhs_runs, tile, paired)
                            if reducer == SUM:
                                best = add_message(
                                    best, operator, a, b, reciprocal(neighbour_norm, neighbours, slot)
                                )
                            elif winners is None:
                                best = _reduced(reducer, best, combine(operator, a, b))
                            else:
                                message = combine(operator, a, b)
                                beats = _beats(reducer, message, best)
                                best, winner = where(beats, message, best), where(beats, slot, winner)
                    at = (home * groups + group) * inner + column
                    best = in_order(divided(best, row_norm, None, row), paired)
                    if hub:
                        store(carry, at, best, tile)
                    else:
                        store(out, at, best, tile)
                    if winners is not None:
                        store(carry_winners if hub else winners, at, in_order(winner, paired), tile)


@kernel
def _fold_rows(
    start: int, stop: int, ptr: Ints, span: int, neighbours: Ints, neighbour_norm: Floats, row_norm: Floats,
    lhs: Floats, lhs_index: Ints, lhs_width: int, rhs: Floats, rhs_index: Ints, rhs_width: int,
    offsets: Ints, groups: int, terms: int, inner: int, tail: Any, ahead: int, out: Floats, carry: Floats,
    *, operator: int,
) -> None:  # fmt: skip
    rows = len(ptr) - 1
    last = item(ptr, rows) - 1
    for task in range(start, stop):
        first, end = task_rows(ptr, rows, span, task)
        for row in range(first, end):
            low, high, hub, carried = piece(ptr, span, task, row)
            home = carry_row(task, carried) if hub else row
            for group in range(groups):
                total = scalar(out, 0)
                for term in range(group * terms, (group + 1) * terms):
                    a_at, b_at = item(offsets, 2 * term), item(offsets, 2 * term + 1)
                    for slot in range(low, high):
                        look_ahead(lhs, lhs_index, slot + ahead, last, lhs_width, a_at, inner)
                        look_ahead(rhs, rhs_index, slot + ahead, last, rhs_width, b_at, inner)
                        a = row_of(lhs_index, slot, row) * lhs_width + a_at
                        b = row_of(rhs_index, slot, row) * rhs_width + b_at
                        message = fold_message(operator, lhs, a, rhs, b, inner, tail)
                        total += divided(message, neighbour_norm, neighbours, slot)
                at, total = home * groups + group, divided(total, row_norm, None, row)
                if hub:
                    store(carry, at, total)
                else:
                    store(out, at, total)


@kernel
def _merge_hubs(
    start: int, stop: int, ptr: Ints, span: int, width: int,
    out: Floats, carry: Floats, winners: Ints, carry_winners: Ints, *, reducer: int,
) -> None:  # fmt: skip
    for task in range(start, stop):
        row, end = hub_tasks(ptr, len(ptr) - 1, span, task)
        first = carry_row(task, False) * width
        for later in range(task + 1, end):
            at = carry_row(later, True) * width
            for column in range(width):
                best, message = item(carry, first + column), item(carry, at + column)
                if winners is not None and _beats(reducer, message, best):
                    store(carry_winners, first + column, item(carry_winners, at + column))
                store(carry, first + column, _reduced(reducer, best, message))
        for column in range(width if end > task + 1 else 0):
            store(out, row * width + column, item(carry, first + column))
            if winners is not None:
                store(winners, row * width + column, item(carry_winners, first + column))


def merge_hubs(
    ptr: np.ndarray, span: int, out: np.ndarray, carry: np.ndarray, *winners: Any, reducer: int = SUM
) -> None:
    """Fold the pieces of each hub, which are in `carry`, into its row of `out`."""
    tasks = len(carry)
    if tasks > 1:
        width = carry.size // (2 * tasks)
        launch(
            _merge_hubs, tasks, 256 * tasks, ptr, span, width, out, carry, *(winners or (None, None)),
            reducer=reducer,
        )  # fmt: skip


def reduce_rows(
    out: np.ndarray, winners: np.ndarray | None, lhs: np.ndarray, rhs: np.ndarray | None,
    edges: Any, targets: str, operator: str, reducer: str, layout: Layout,
) -> None:  # fmt: skip
    ptr, count, itemsize = edges.in_ptr, len(edges.dst), out.itemsize
    if not layout.inner * layout.terms * out.size:
        out.fill(0)
        return
    work = layout.groups * layout.terms * layout.inner
    span, tasks = cut(ptr, count, work)
    carry, carry_winners = carry_for(out, tasks), None if winners is None else carry_for(winners, tasks)
    index = {"u": edges.in_src, "e": edges.in_eid, "v": None}
    arguments = (
        ptr, span, edges.in_src, edges.src_norm, edges.dst_norm,
        lhs, index[targets[0]], layout.lhs_width, rhs, index[targets[-1]], layout.rhs_width,
        layout.offsets, layout.groups, layout.terms, layout.inner,
    )  # fmt: skip
    ahead = lookahead(layout.inner * itemsize)
    total = (count + len(ptr)) * (work + 8)
    if layout.folded:
        tail = tail_for(layout.inner, out.dtype)
        launch(_fold_rows, tasks, total, *arguments, tail, ahead, out, carry, operator=OPERATORS[operator])
    else:
        tile = tile_for(layout.inner, itemsize, 8 if winners is None else cpu.REGISTERS // 4)
        launch(
            _reduce_rows, tasks, total, *arguments, tile, ahead, out, carry, winners, carry_winners,
            operator=OPERATORS[operator], reducer=REDUCERS[reducer],
            lhs_runs=layout.lhs_runs, rhs_runs=layout.rhs_runs, single=work == tile.used,
            paired=fits_pairs(out.dtype, tile),
        )  # fmt: skip
    if tasks > 1:
        merge_hubs(ptr, span, out, carry, winners, carry_winners, reducer=REDUCERS[reducer])
