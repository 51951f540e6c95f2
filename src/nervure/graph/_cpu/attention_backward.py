"""Attention's backward pass, which recomputes each edge's weight from its destination's statistics.

With `a` an edge's weight and `p` the gradient of that weight, a score's gradient is `a * (p - mean)`,
where `mean` sums `a * p` over the destination's edges. A pass by destination gives the query's gradient,
and leaves a record for each node: its statistics, `mean` and, for GAT, its half of the score. A pass by
source then gives the key's and the value's. No piece of a hub sees all of `mean`, so hubs get a first
run that finds only that.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure._runtime import memory
from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.launch import launch
from nervure._runtime.loops import loop
from nervure._runtime.maths import exp_nonpositive
from nervure._runtime.simd import fma, item, load, store, where
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value
from nervure.graph._cpu.heads import Group, Place, Sums, group_size, lane, sums_scratch
from nervure.graph._cpu.operands import look_ahead, lookahead
from nervure.graph._cpu.pieces import carry_for, carry_row, cut, piece, task_rows
from nervure.graph._cpu.scores import DOT, FORMS, GAT, Scorer, dropout_arguments, kept, score_arguments
from nervure.graph._cpu.spmm import merge_hubs

_TOP, _SCALE, _MEAN, _HALF, _FIELDS = range(5)  # a record has one of each for every head


def _through_score(score: Scorer, group: Group, row: Value, is_source: bool, halves: Any, pull: Any) -> Any:
    """From `pull`, the gradient of a row short of the score's vector or scale, to the row's whole gradient.

    The function that is returned also adds the row's share of the vector's gradient to `halves`. A leaky ReLU
    of a sum is its slope times one term plus its slope times the other, so each end adds its own half.
    """
    if score.form == DOT:
        return lambda place: pull(place) * score.factor
    array, task, has_edges = halves
    own, vector, half = (
        score.row(row, is_source),
        score.vector(is_source),
        group.row(array, task, score.depth),
    )

    def gradient(place: Place) -> Value:
        some = pull(place)
        half[place] = fma(some, where(has_edges, own[place], 0), half[place])
        return some * vector[place]

    return gradient


@traced
def _destination_piece(
    form: int, size: int, shared: bool, first: Value, heads: Value, row: Value, slots: Any, scoring: Any,
    factor: Value, messages: Any, dropout: Any, nodes: Any, role: Any, target: Any, halves: Any, scratch: Any,
) -> None:  # fmt: skip
    (sources, low, high, ahead, last), (value, grad, width) = slots, messages
    (stats, means, records), (finds_mean, hub, carried), (out, carry, home) = nodes, role, target
    group = Group(value, size, first, heads)
    score, upstream = Scorer(form, group, scoring, factor), group.row(grad, row, width)
    own, top, scale = score.end(row, False), group.load(stats, 2 * row), group.load(stats, 2 * row + 1)
    # `mean` is known only at the end, so the sums of `a * p * pull` and `a * pull` are kept apart.
    total = group.total()
    with_p, without_p = (group.total() if form == GAT else Sums(group, part, score.depth) for part in scratch)
    with loop(value, low, high) as slot:
        for array, each in [(value, width)] if shared else [(value, width), (score.key, score.depth)]:
            look_ahead(array, sources, slot + ahead, last, heads * each, first * each, size * each)
        source = item(sources, slot)
        other, message = score.end(source, True), group.row(value, source, width)
        weight = exp_nonpositive(score(other, own) - top) * scale
        product = kept(weight, group, slot, dropout) * group.dot(
            width, lambda at: (upstream[at], message[at])
        )
        total.set(total.get() + product)
        _add_pull(score, group, own, other, [(with_p, product), (without_p, weight)])

    builder, mean = value.builder, total.get()
    with builder.if_else(finds_mean.parts[0]) as (first_run, second_run):
        with first_run:
            group.store(carry, home, mean)
        with second_run:
            with builder.if_then(hub.parts[0]):
                total.set(group.load(means, row))
            mean = total.get()
            with builder.if_then((~carried).parts[0]):
                for field, numbers in enumerate(
                    [top, scale, mean, own] if form == GAT else [top, scale, mean]
                ):
                    store(records, group.at(row, _FIELDS) + field * size, numbers, size)

            def pull(place: Place) -> Value:
                return _pulled(with_p, place) - _pulled(without_p, place) * lane(mean, place)

            gradient = _through_score(score, group, row, False, halves, pull)
            result = group.target(out, carry, home, hub, score.depth)
            group.sweep(score.depth, lambda place: result.__setitem__(place, gradient(place)))


def _add_pull(score: Scorer, group: Group, own: Any, other: Any, weighted: list[tuple[Any, Value]]) -> None:
    """Add the score's derivative by `own`, times each weight, to its total: for GAT, a number a head."""
    if score.form == GAT:
        for total, weight in weighted:
            total.set(fma(weight, score.bend(own + other), total.get()))
        return

    def add(place: Place) -> None:
        pull = score.pull(own, other, place)
        for sums, weight in weighted:
            sums.add(place, pull, weight)

    group.sweep(score.depth, add)


def _pulled(total: Any, place: Place) -> Value:
    return total[place] if isinstance(total, Sums) else lane(total.get(), place)


@traced
def _source_piece(
    form: int, size: int, shared: bool, first: Value, heads: Value, row: Value, slots: Any, scoring: Any,
    factor: Value, messages: Any, dropout: Any, records: Memory, adds: Value, targets: Any, halves: Any,
    scratch: Any,
) -> None:  # fmt: skip
    (destinations, low, high, ahead, last), (value, grad, width) = slots, messages
    d_key, key_carry, d_value, value_carry, home, hub = targets
    group = Group(value, size, first, heads)
    score, message = Scorer(form, group, scoring, factor), group.row(value, row, width)
    own, direct = score.end(row, True), Sums(group, scratch[0], width)
    total = group.total() if form == GAT else Sums(group, scratch[1], score.depth)
    with loop(value, low, high) as slot:
        for array, each in [(grad, width), (records, _FIELDS), (score.query, score.depth)][
            : 2 if form == GAT else 3
        ]:
            look_ahead(array, destinations, slot + ahead, last, heads * each, first * each, size * each)
        node = item(destinations, slot)
        record = [load(records, group.at(node, _FIELDS) + field * size, size) for field in range(_FIELDS)]
        other, upstream = (
            record[_HALF] if form == GAT else score.end(node, False),
            group.row(grad, node, width),
        )
        weight = exp_nonpositive(score(own, other) - record[_TOP]) * record[_SCALE]
        used = kept(weight, group, slot, dropout)
        change = used * group.dot(width, lambda at: (upstream[at], message[at])) - weight * record[_MEAN]
        group.sweep(width, lambda place: direct.add(place, upstream[place], used))
        _add_pull(score, group, own, other, [(total, change)])

    gradient = _through_score(score, group, row, True, halves, lambda place: _pulled(total, place))
    earlier, out = group.row(d_key, row, score.depth), group.target(d_key, key_carry, home, hub, score.depth)

    def put(place: Place) -> None:
        some = gradient(place) + where(adds, earlier[place], 0)
        out[place] = some + direct[place] if shared else some

    group.sweep(score.depth, put)
    if not shared:
        values = group.target(d_value, value_carry, home, hub, width)
        group.sweep(width, lambda place: values.__setitem__(place, direct[place]))


@kernel
def _by_destination(
    start: int, stop: int, ptr: Ints, span: int, sources: Ints, ahead: int, heads: int,
    query: Floats, key: Floats, query_vector: Floats, key_vector: Floats, depth: int, factor: float,
    value: Floats, grad: Floats, width: int, eids: Ints, seed: Ints, below: int, boost: float,
    records: Floats, halves: Floats, sums: Floats, more_sums: Floats, out: Floats, carry: Floats,
    stats: Floats, means: Floats, hubs_only: int, *, form: int, size: int, shared: bool,
) -> None:  # fmt: skip
    scoring, dropout = (query, key, query_vector, key_vector, depth), (eids, seed, below, boost)
    for task in range(start, stop):
        first, end = task_rows(ptr, len(ptr) - 1, span, task)
        for row in range(first, end, max(end - first - 1, 1) if hubs_only else 1):
            low, high, hub, carried = piece(ptr, span, task, row)
            home = carry_row(task, carried) if hub else row
            for head in range(0, heads if hub or not hubs_only else 0, size):
                _destination_piece(
                    form, size, shared, head, heads, row, (sources, low, high, ahead, len(sources) - 1),
                    scoring, factor, (value, grad, width), dropout, (stats, means, records),
                    (hubs_only != 0, hub, carried), (out, carry, home), (halves, task, low < high),
                    (sums, more_sums),
                )  # fmt: skip


@kernel
def _by_source(
    start: int, stop: int, ptr: Ints, span: int, destinations: Ints, ahead: int, heads: int,
    query: Floats, key: Floats, query_vector: Floats, key_vector: Floats, depth: int, factor: float,
    value: Floats, grad: Floats, width: int, eids: Ints, seed: Ints, below: int, boost: float,
    records: Floats, halves: Floats, sums: Floats, more_sums: Floats, d_key: Floats, key_carry: Floats,
    d_value: Floats, value_carry: Floats, filled: int, *, form: int, size: int, shared: bool,
) -> None:  # fmt: skip
    # The first `filled` rows of `d_key` already hold the query's gradient.
    scoring, dropout = (query, key, query_vector, key_vector, depth), (eids, seed, below, boost)
    for task in range(start, stop):
        first, end = task_rows(ptr, len(ptr) - 1, span, task)
        for row in range(first, end):
            low, high, hub, carried = piece(ptr, span, task, row)
            targets = d_key, key_carry, d_value, value_carry, carry_row(task, carried) if hub else row, hub
            slots = destinations, low, high, ahead, len(destinations) - 1
            for head in range(0, heads, size):
                _source_piece(
                    form, size, shared, head, heads, row, slots, scoring, factor, (value, grad, width),
                    dropout, records, row < filled and not carried, targets, (halves, task, low < high),
                    (sums, more_sums),
                )  # fmt: skip


@np.errstate(all="ignore")
def attend_backward(
    results: tuple[np.ndarray, ...], grad: np.ndarray, query: Any, key: Any, value: np.ndarray,
    key_vector: Any, query_vector: Any, seed: Any, stats: np.ndarray, edges: Any,
    *, form: str, factor: float, dropout: float,
) -> None:  # fmt: skip
    d_query, d_key, d_value, d_key_vector, d_query_vector = results
    if not grad.size or not len(edges.dst):
        for result in results:
            result.fill(0)
        return
    (rows, heads, width), dtype, count = grad.shape, stats.dtype, len(edges.dst)
    scoring, size = (
        score_arguments(query, key, value, key_vector, query_vector),
        group_size(heads, dtype.itemsize),
    )
    depth, records = scoring[-1], memory.empty((rows, heads, _FIELDS), dtype)
    sums = sums_scratch(size, max(width, depth), dtype)

    def run(passing: Any, side: Any, outs: list[np.ndarray], *rest: Any, of_hubs: Any = None) -> np.ndarray:
        """Fill `outs`, or only the hubs' rows of `of_hubs`. Give this end's half of the vector's gradient."""
        span, tasks = cut(side.in_ptr, count, heads * width)
        merged = outs if of_hubs is None else [of_hubs]
        carries = [carry_for(out, tasks) for out in merged]
        halves = np.zeros((0 if form == "dot" else tasks, heads, depth), dtype)
        launch(
            passing, tasks, (count + rows) * heads * (width + depth + 8), side.in_ptr, span, side.in_src,
            lookahead(heads * width * grad.itemsize), heads, *scoring, factor, value, grad, width,
            side.in_eid, *dropout_arguments(seed, dropout), records, halves, sums, sums,
            *(array for pair in zip(outs, carries, strict=True) for array in pair), *rest,
            form=FORMS[form], size=size, shared=key is None,
        )  # fmt: skip
        for out, carry in zip(merged, carries, strict=True):
            merge_hubs(side.in_ptr, span, out, carry)
        return halves.sum(0)

    means, d_key = memory.empty((rows, heads), dtype), d_value if key is None else d_key
    d_query = d_key if query is None else d_query
    if cut(edges.in_ptr, count, heads * width)[1] > 1:
        run(_by_destination, edges, [d_query], stats, means, True, of_hubs=means)
    by_query = run(_by_destination, edges, [d_query], stats, means, False)
    filled = rows if query is None else 0
    if key is None:
        by_key = run(_by_source, edges.reversed(), [d_key], d_key, d_key, filled)
    else:
        by_key = run(_by_source, edges.reversed(), [d_key, d_value], filled)
    if form == "gat":
        d_query_vector[...], d_key_vector[...] = by_query, by_key
    elif form == "gatv2":
        d_key_vector[...] = by_query + by_key
