"""Attention's forward pass: score, online softmax, dropout and weighted sum, in one pass over each row.

All that outlives it is `stats`: for each row and head, the largest score and one over the sum of
exponentials. The pieces of a hub are normalised on their own, then rescaled and merged.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure._runtime import memory
from nervure._runtime.convert import widened
from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.launch import launch
from nervure._runtime.loops import loop
from nervure._runtime.maths import exp_nonpositive
from nervure._runtime.simd import fma, full, greater_of, item, lanes, load, store, where
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value
from nervure.graph._cpu.heads import Group, Place, Sums, group_size, lane, sums_scratch
from nervure.graph._cpu.operands import look_ahead, lookahead
from nervure.graph._cpu.pieces import carry_for, carry_row, cut, hub_tasks, piece, task_rows
from nervure.graph._cpu.scores import FORMS, Scorer, dropout_arguments, dropped, kept, score_arguments
from nervure.graph._cpu.softmax import inverse, lowest, partial_at, weigh_pieces


@traced
def _gather(
    form: int, size: int, shared: bool, first: Value, heads: Value, row: Value, slots: Any, scoring: Any,
    factor: Value, value: Memory, width: Value, dropout: Any, scratch: Memory,
) -> tuple[Value, Value]:  # fmt: skip
    """Leave a piece's weighted sums in `scratch`, and give the maxima and totals that they go with."""
    sources, low, high, ahead, last = slots
    group = Group(value, size, first, heads)
    score, sums = Scorer(form, group, scoring, factor), Sums(group, scratch, width)
    own, top, total = score.end(row, False), group.total(), group.total()
    top.set(full(value, lowest(value)))
    with loop(value, low, high) as slot:
        for array, each in [(value, width)] if shared else [(value, width), (score.key, score.depth)]:
            look_ahead(array, sources, slot + ahead, last, heads * each, first * each, size * each)
        source = item(sources, slot)
        logit = score(score.end(source, True), own)
        # One exponential serves both cases: a new maximum shrinks the past, any other score itself.
        rise = logit - top.get()
        ratio = exp_nonpositive(-abs(rise))
        fade, weight = where(rise > 0, ratio, 1), where(rise > 0, 1, ratio)
        top.set(greater_of(logit, top.get()))
        total.set(fma(total.get(), fade, weight))
        message, weight = group.row(value, source, width), kept(weight, group, slot, dropout)

        def add(place: Place) -> None:
            sums[place] = fma(sums[place], lane(fade, place), message[place] * lane(weight, place))

        group.sweep(width, add)
    return top.get(), total.get() + (top.get() - top.get())  # an infinite score gives NaN, as in edge_softmax


@traced
def _emit(
    size: int, first: Value, heads: Value, scratch: Memory, scale: Value, bias: Memory, out: Memory,
    carry: Memory, home: Value, hub: Value, width: Value,
) -> None:  # fmt: skip
    group = Group(out, size, first, heads)
    sums, offset = Sums(group, scratch), group.row(bias, 0, width)
    target = group.target(out, carry, home, hub, width)

    def put(place: Place) -> None:
        target[place] = fma(sums[place], lane(scale, place), where(~hub, offset[place], 0))

    group.sweep(width, put)


@kernel
def _attend(
    start: int, stop: int, ptr: Ints, span: int, sources: Ints, ahead: int, heads: int,
    query: Floats, key: Floats, query_vector: Floats, key_vector: Floats, depth: int, factor: float,
    value: Floats, width: int, bias: Floats, eids: Ints, seed: Ints, below: int, boost: float,
    out: Floats, carry: Floats, stats: Floats, partial: Floats, sums: Floats,
    *, form: int, size: int, shared: bool,
) -> None:  # fmt: skip
    scoring, dropout = (query, key, query_vector, key_vector, depth), (eids, seed, below, boost)
    for task in range(start, stop):
        first, end = task_rows(ptr, len(ptr) - 1, span, task)
        for row in range(first, end):
            low, high, hub, carried = piece(ptr, span, task, row)
            home = carry_row(task, carried) if hub else row
            slots = sources, low, high, ahead, len(sources) - 1
            for head in range(0, heads, size):
                top, total = _gather(
                    form, size, shared, head, heads, row, slots, scoring, factor, value, width, dropout, sums
                )
                scale = inverse(total, hub or low == high)
                at = (partial_at(task, carried, heads) if hub else 2 * row * heads) + head
                store(partial if hub else stats, at, top, size)
                store(partial if hub else stats, at + heads, total if hub else scale, size)
                _emit(size, head, heads, sums, scale, bias, out, carry, home, hub, width)


@kernel
def _merge_pieces(
    start: int, stop: int, ptr: Ints, span: int, heads: int, width: int, bias: Floats, out: Floats,
    carry: Floats, partial: Floats,
) -> None:  # fmt: skip
    for task in range(start, stop):
        row, end = hub_tasks(ptr, len(ptr) - 1, span, task)
        for head in range(heads if end > task + 1 else 0):
            first = (carry_row(task, False) * heads + head) * width
            share = item(partial, partial_at(task, False, heads) + heads + head)
            for k in range(width):
                store(carry, first + k, item(carry, first + k) * share + item(bias, head * width + k))
            for later in range(task + 1, end):
                at = (carry_row(later, True) * heads + head) * width
                share = item(partial, partial_at(later, True, heads) + heads + head)
                for k in range(width):
                    store(carry, first + k, fma(item(carry, at + k), share, item(carry, first + k)))
            for k in range(width):
                store(out, (row * heads + head) * width + k, item(carry, first + k))


def attend(
    results: tuple[np.ndarray, np.ndarray], query: Any, key: Any, value: np.ndarray, key_vector: Any,
    query_vector: Any, bias: Any, seed: Any, edges: Any, *, form: str, factor: float, dropout: float,
) -> None:  # fmt: skip
    out, stats = results
    if not out.size:
        return
    (rows, heads, width), ptr, dtype = out.shape, edges.in_ptr, stats.dtype
    scoring, size = (
        score_arguments(query, key, value, key_vector, query_vector),
        group_size(heads, dtype.itemsize),
    )
    work = heads * (width + scoring[-1] + 8)
    span, tasks = cut(ptr, len(edges.dst), heads * width)
    carry, partial = carry_for(out, tasks), memory.empty((tasks, 2, 2, heads), dtype)
    bias = np.zeros(heads * width, dtype) if bias is None else widened(bias)
    launch(
        _attend, tasks, (len(edges.dst) + rows) * work, ptr, span, edges.in_src,
        lookahead(heads * width * out.itemsize), heads, *scoring, factor, value, width, bias, edges.in_eid,
        *dropout_arguments(seed, dropout), out, carry, stats, partial, sums_scratch(size, width, dtype),
        form=FORMS[form], size=size, shared=key is None,
    )  # fmt: skip
    if tasks > 1:
        launch(weigh_pieces, tasks, 256 * tasks, ptr, span, heads, partial, stats)
        launch(_merge_pieces, tasks, 256 * tasks, ptr, span, heads, width, bias, out, carry, partial)


@kernel
def _edge_dropout(
    start: int, stop: int, x: Floats, heads: int, seed: Ints, below: int, boost: float, out: Floats
) -> None:
    for edge in range(start, stop):
        for head in range(0, heads, lanes(out)):
            at, used = edge * heads + head, min(lanes(out), heads - head)
            store(out, at, dropped(load(x, at, used), seed, edge, head, below, boost), used)


def edge_dropout(out: np.ndarray, x: np.ndarray, seed: np.ndarray, *, dropout: float) -> None:
    launch(_edge_dropout, len(x), 32 * x.size, x, x[:1].size, *dropout_arguments(seed, dropout), out)
