"""Attention's backward pass, which recomputes each edge's weight from its destination's statistics.

With `a` an edge's weight and `p` the gradient of that weight, a score's gradient is `a * (p - mean)`,
where `mean` sums `a * p` over the destination's edges. One kernel runs by destination, for `mean` and the
query, and then by source, for the key and the value. No piece of a hub sees all of `mean`, so hubs
get a first run that finds only that.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure._runtime import cpu, memory
from nervure._runtime.kernel import Floats, Ints, kernel, tile_for
from nervure._runtime.launch import launch
from nervure._runtime.maths import exp_nonpositive
from nervure._runtime.simd import fma, full, iota, item, lanes, load, scalar, store, where
from nervure.graph._cpu.attention import AHEAD
from nervure.graph._cpu.operands import MUL, fold_message, look_ahead, tail_for
from nervure.graph._cpu.pieces import cut, piece, task_rows
from nervure.graph._cpu.scores import FORMS, GAT, GATV2, LONGEST_PIECE, dropout_arguments, dropped, head_score, leaky, scoring
from nervure.graph._cpu.spmm import merge_hubs

_ROWS_PER_PARTIAL = 1024


@kernel
def _attend_backward(
    start: int, stop: int, ptr: Ints, span: int, others: Ints, eids: Ints,
    query: Floats, key: Floats, vector: Floats, heads: int, depth: int, stride: int, tail: Any, tile: Any, slope: float,
    value: Floats, grad: Floats, width: int, value_tail: Any, value_tile: Any, seed: Ints, below: int, boost: float,
    stats: Floats, means: Floats, hubs_only: int, shared: int,
    d_own: Floats, own_carry: Floats, d_value: Floats, value_carry: Floats, d_vector: Floats,
    weights: Floats, slopes: Floats, *, form: int, by_source: bool,
) -> None:  # fmt: skip
    rows, last, factor = len(ptr) - 1, len(others) - 1, scalar(grad, slope)
    own, other = (key, query) if by_source else (query, key)
    for task in range(start, stop):
        first, end = task_rows(ptr, rows, span, task)
        for row in range(first, end, max(end - first - 1, 1) if hubs_only else 1):
            low, high, hub, carried = piece(ptr, span, task, row)
            count, home = high - low, task if carried else row
            if hubs_only and not hub:
                continue

            for i in range(count):
                soon = low + i + AHEAD
                look_ahead(grad if by_source else value, others, soon, last, heads * width, 0, heads * width)
                if by_source or not shared:
                    look_ahead(other, others, soon, last, heads * depth, 0, heads * depth)
                if by_source:
                    look_ahead(stats, others, soon, last, 2 * heads, 0, 2 * heads)
                    look_ahead(means, others, soon, last, heads, 0, heads)
                u, v = (row, item(others, low + i)) if by_source else (item(others, low + i), row)
                for head in range(heads):
                    k, q = u * heads + head, v * heads + head
                    store(slopes, i * stride + head, fold_message(MUL, grad, q * width, value, k * width, width, value_tail))
                    if form != GAT:
                        score = head_score(form, query, q * depth, key, k * depth, vector, head * depth, depth, tail, factor)
                        store(weights, i * stride + head, score)

            # `weights` turns from scores into weights, and `slopes` from their gradients into the scores'.
            for head in range(0, heads, lanes(grad)):
                used = min(lanes(grad), heads - head)
                mean, total = full(grad, 0), full(grad, 0)
                for i in range(count):
                    at, neighbour = i * stride + head, item(others, low + i)
                    v = neighbour if by_source else row
                    if form == GAT:
                        joined = load(own, row * heads + head, used) + load(other, neighbour * heads + head, used)
                        some, bend = leaky(joined, factor), where(joined > 0, full(grad, 1), factor)
                    else:
                        some, bend = load(weights, at, used), full(grad, 1)
                    weight = exp_nonpositive(some - load(stats, 2 * v * heads + head, used))
                    weight *= load(stats, (2 * v + 1) * heads + head, used)
                    kept = dropped(weight, seed, item(eids, low + i), head, below, boost)
                    product = kept * load(slopes, at, used)
                    if by_source:
                        product = (product - weight * load(means, v * heads + head, used)) * bend
                        total += product
                        store(weights, at, kept)
                        store(slopes, at, product)
                    else:
                        mean += product
                        store(weights, at, weight * bend)
                        store(slopes, at, product * bend)
                if not by_source:
                    if hub and not hubs_only:
                        mean = load(means, row * heads + head, used)
                    else:
                        store(own_carry if carried else means, home * heads + head, mean, used)
                    for i in range(count):
                        change = load(slopes, i * stride + head) - load(weights, i * stride + head) * mean
                        total += change
                        store(slopes, i * stride + head, change)
                if form == GAT and not hubs_only:
                    store(own_carry if carried else d_own, home * heads + head, total, used)

            for head in range(0 if hubs_only else heads):
                for step in range(0, width if by_source and not shared else 0, len(value_tile)):
                    column, sums = head * width + min(step, width - len(value_tile)), full(grad, 0, value_tile)
                    for i in range(count):
                        message = load(grad, item(others, low + i) * heads * width + column, value_tile)
                        sums = fma(message, item(weights, i * stride + head), sums)
                    store(value_carry if carried else d_value, home * heads * width + column, sums, value_tile)
                for step in range(0, 0 if form == GAT else depth, len(tile)):
                    skipped = max(step + len(tile) - depth, 0)  # lanes that the pass before has done
                    column = head * depth + step - skipped
                    mine, pull = load(own, row * heads * depth + column, tile), full(grad, 0, tile)
                    direct = full(grad, 0, tile)
                    for i in range(count):
                        at = item(others, low + i) * heads * depth + column
                        theirs = load(other, at, tile)
                        if form == GATV2:
                            theirs = where(mine + theirs > 0, full(grad, 1, tile), factor)
                        pull = fma(theirs, item(slopes, i * stride + head), pull)
                        if by_source and shared:
                            direct = fma(load(grad, at, tile), item(weights, i * stride + head), direct)
                    if form == GATV2:
                        # leaky(q + k) is its slope times q plus its slope times k: each side adds its half.
                        at = task * heads * depth + column
                        half = where(iota(pull) >= skipped, pull * mine, 0) if count else pull
                        store(d_vector, at, load(d_vector, at, tile) + half, tile)
                    pull = fma(pull, load(vector, column, tile) if form == GATV2 else full(grad, factor, tile), direct)
                    store(own_carry if carried else d_own, home * heads * depth + column, pull, tile)


@kernel
def _unproject(
    start: int, stop: int, x: Floats, vector: Floats, d_score: Floats, heads: int, depth: int, d_x: Floats, partial: Floats
) -> None:
    for chunk in range(start, stop):
        for row in range(chunk * _ROWS_PER_PARTIAL, min((chunk + 1) * _ROWS_PER_PARTIAL, len(d_score) // heads)):
            for head in range(heads):
                change = item(d_score, row * heads + head)
                for column in range(head * depth, (head + 1) * depth, lanes(x)):
                    used = min(lanes(x), (head + 1) * depth - column)
                    at, into = row * heads * depth + column, chunk * heads * depth + column
                    store(d_x, at, fma(load(vector, column, used), change, load(d_x, at, used)), used)
                    store(partial, into, fma(load(x, at, used), change, load(partial, into, used)), used)


def _add_projection(d_x: np.ndarray, d_vector: np.ndarray, x: np.ndarray, vector: np.ndarray, d_score: np.ndarray) -> None:
    """The gradients of `scores.project`: that of `x` is added to `d_x`."""
    partial = np.zeros((-(-len(d_score) // _ROWS_PER_PARTIAL), *vector.shape), x.dtype)
    launch(_unproject, len(partial), 2 * x.size, x, vector, d_score, *x.shape[1:], d_x, partial)
    np.sum(partial, axis=0, out=d_vector)


@np.errstate(all="ignore")
def attend_backward(
    results: tuple[np.ndarray, ...], grad: np.ndarray, query: Any, key: Any, value: np.ndarray, key_vector: Any,
    query_vector: Any, seed: Any, stats: np.ndarray, edges: Any, *, form: str, factor: float, dropout: float,
) -> None:  # fmt: skip
    d_query, d_key, d_value, d_key_vector, d_query_vector = results
    if not grad.size or not len(edges.dst):
        for result in results:
            result.fill(0)
        return
    (rows, heads, width), dtype, count = grad.shape, grad.dtype, len(edges.dst)
    score = scoring(form, rows, query, key, value, key_vector, query_vector)
    means, halves = memory.empty((rows, heads), dtype), []
    tiles = tail_for(score.depth, dtype.itemsize), tile_for(score.depth, dtype.itemsize, cpu.REGISTERS // 8)
    value_tiles = tail_for(width, dtype.itemsize), tile_for(width, dtype.itemsize)
    shared = key is None and form != "gat"

    def run(side: Any, d_own: np.ndarray, *, by_source: bool, hubs_only: bool = False) -> None:
        span, tasks = cut(side.in_ptr, count, heads * width, LONGEST_PIECE)
        if hubs_only and tasks == 1:
            return
        own_carry = memory.empty((tasks, d_own[0].size), dtype)
        value_carry = memory.empty((tasks, heads * width), dtype) if by_source and not shared else own_carry
        halves.append(np.zeros((tasks if form == "gatv2" and not hubs_only else 0, heads * score.depth), dtype))
        launch(
            _attend_backward, tasks, (count + rows) * heads * (width + score.depth + 8), side.in_ptr, span, side.in_src,
            side.in_eid, *score, *tiles, factor, value, grad, width, *value_tiles, *dropout_arguments(seed, dropout),
            stats, means, hubs_only, shared, d_own, own_carry, d_value, value_carry, halves[-1],
            score.scratch(span), score.scratch(span), form=FORMS[form], by_source=by_source,
        )  # fmt: skip
        merge_hubs(side.in_ptr, span, d_own, own_carry)
        if value_carry is not own_carry:
            merge_hubs(side.in_ptr, span, d_value, value_carry)

    d_key = d_value if key is None else d_key
    d_row = memory.empty(score.query.shape, dtype) if query is None or form == "gat" else d_query
    d_column = memory.empty(score.key.shape, dtype) if form == "gat" else d_key
    run(edges, means, by_source=False, hubs_only=True)
    run(edges, d_row, by_source=False)
    run(edges.reversed(), d_column, by_source=True)

    if form == "gat":
        d_query.fill(0)
        _add_projection(d_key, d_key_vector, value, key_vector, d_column)
        target, x = (d_key, value) if query is None else (d_query, query)
        _add_projection(target, d_query_vector, x, query_vector, d_row)
    elif query is None:
        d_key[:rows] += d_row
    if form == "gatv2":
        np.sum(np.concatenate(halves), axis=0, out=d_key_vector.reshape(-1))
