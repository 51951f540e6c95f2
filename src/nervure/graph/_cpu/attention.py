"""Attention's forward pass: score, softmax, dropout and weighted sum, one piece of a row at a time.

A piece's scores live in scratch. All that outlives it is `stats`: for each row and head, the largest
score and one over the sum of exponentials. The pieces of a hub are rescaled and merged, as online softmax does.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure._runtime import memory
from nervure._runtime.kernel import Floats, Ints, kernel, tile_for
from nervure._runtime.launch import launch
from nervure._runtime.maths import exp_nonpositive
from nervure._runtime.simd import fma, full, greater_of, item, lanes, load, scalar, store
from nervure.graph._cpu.operands import look_ahead, tail_for
from nervure.graph._cpu.pieces import cut, hub_tasks, piece, task_rows
from nervure.graph._cpu.scores import FORMS, GAT, LONGEST_PIECE, dropout_arguments, dropped, head_score, leaky, scoring
from nervure.graph._cpu.softmax import inverse, lowest, partial_at, weigh_pieces

AHEAD = 16


@kernel
def _attend(
    start: int, stop: int, ptr: Ints, span: int, sources: Ints, eids: Ints,
    query: Floats, key: Floats, vector: Floats, heads: int, depth: int, stride: int, tail: Any, slope: float,
    value: Floats, width: int, tile: Any, bias: Floats, seed: Ints, below: int, boost: float,
    out: Floats, carry: Floats, stats: Floats, partial: Floats, scores: Floats, *, form: int,
) -> None:  # fmt: skip
    rows, last, factor = len(ptr) - 1, len(sources) - 1, scalar(out, slope)
    for task in range(start, stop):
        first, end = task_rows(ptr, rows, span, task)
        for row in range(first, end):
            low, high, hub, carried = piece(ptr, span, task, row)
            count = high - low
            for i in range(0 if form == GAT else count):
                look_ahead(key, sources, low + i + AHEAD, last, heads * depth, 0, heads * depth)
                u = item(sources, low + i)
                for head in range(heads):
                    q, k = (row * heads + head) * depth, (u * heads + head) * depth
                    score = head_score(form, query, q, key, k, vector, head * depth, depth, tail, factor)
                    store(scores, i * stride + head, score)

            for head in range(0, heads, lanes(out)):
                used = min(lanes(out), heads - head)
                top, total = full(out, lowest(out)), full(out, 0)
                for i in range(count):
                    if form == GAT:
                        look_ahead(key, sources, low + i + 2 * AHEAD, last, heads, head, used)
                        joined = load(key, item(sources, low + i) * heads + head, used)
                        some = leaky(joined + load(query, row * heads + head, used), factor)
                        store(scores, i * stride + head, some)
                    else:
                        some = load(scores, i * stride + head, used)
                    top = greater_of(some, top)
                for i in range(count):
                    weight = exp_nonpositive(load(scores, i * stride + head, used) - top)
                    total += weight
                    store(scores, i * stride + head, dropped(weight, seed, item(eids, low + i), head, below, boost))
                scale = inverse(total, hub or count == 0)
                store(scores, span * stride + head, scale)
                at = partial_at(task, carried, heads) if hub else 2 * row * heads
                store(partial if hub else stats, at + head, top, used)
                store(partial if hub else stats, at + heads + head, total if hub else scale, used)

            for head in range(heads):
                for step in range(0, width, len(tile)):
                    column = head * width + min(step, width - len(tile))
                    sums = full(out, 0, tile)
                    for i in range(count):
                        look_ahead(value, sources, low + i + AHEAD, last, heads * width, column, tile)
                        message = load(value, item(sources, low + i) * heads * width + column, tile)
                        sums = fma(message, item(scores, i * stride + head), sums)
                    sums *= item(scores, span * stride + head)
                    if len(bias) and not hub:
                        sums += load(bias, column, tile)
                    store(carry if carried else out, (task if carried else row) * heads * width + column, sums, tile)


@kernel
def _merge_pieces(
    start: int, stop: int, ptr: Ints, span: int, heads: int, width: int, bias: Floats, out: Floats, carry: Floats, partial: Floats
) -> None:
    for task in range(start, stop):
        row, end = hub_tasks(ptr, len(ptr) - 1, span, task)
        for head in range(heads if end > task + 1 else 0):
            at, share = (row * heads + head) * width, item(partial, partial_at(task, False, heads) + heads + head)
            for k in range(width):
                store(out, at + k, item(out, at + k) * share + (item(bias, head * width + k) if len(bias) else 0))
            for later in range(task + 1, end):
                share = item(partial, partial_at(later, True, heads) + heads + head)
                for k in range(width):
                    store(out, at + k, fma(item(carry, (later * heads + head) * width + k), share, item(out, at + k)))


def attend(
    results: tuple[np.ndarray, np.ndarray], query: Any, key: Any, value: np.ndarray, key_vector: Any, query_vector: Any,
    bias: Any, seed: Any, edges: Any, *, form: str, factor: float, dropout: float,
) -> None:  # fmt: skip
    out, stats = results
    if not out.size:
        return
    (rows, heads, width), ptr, itemsize = out.shape, edges.in_ptr, out.itemsize
    score = scoring(form, rows, query, key, value, key_vector, query_vector)
    span, tasks = cut(ptr, len(edges.dst), heads * width, LONGEST_PIECE)
    carry, partial = memory.empty((tasks, heads * width), out.dtype), memory.empty((tasks, 2, 2, heads), out.dtype)
    bias = np.empty(0, out.dtype) if bias is None else bias
    launch(
        _attend, tasks, (len(edges.dst) + rows) * heads * (width + score.depth + 8), ptr, span, edges.in_src, edges.in_eid,
        *score, tail_for(score.depth, itemsize), factor, value, width, tile_for(width, itemsize), bias,
        *dropout_arguments(seed, dropout), out, carry, stats, partial, score.scratch(span), form=FORMS[form],
    )  # fmt: skip
    if tasks > 1:
        launch(weigh_pieces, tasks, 256 * tasks, ptr, span, heads, partial, stats)
        launch(_merge_pieces, tasks, 256 * tasks, ptr, span, heads, width, bias, out, carry, partial)


@kernel
def _edge_dropout(start: int, stop: int, x: Floats, heads: int, seed: Ints, below: int, boost: float, out: Floats) -> None:
    for edge in range(start, stop):
        for head in range(0, heads, lanes(out)):
            at, used = edge * heads + head, min(lanes(out), heads - head)
            store(out, at, dropped(load(x, at, used), seed, edge, head, below, boost), used)


def edge_dropout(out: np.ndarray, x: np.ndarray, seed: np.ndarray, *, dropout: float) -> None:
    launch(_edge_dropout, len(x), 32 * x.size, x, x[:1].size, *dropout_arguments(seed, dropout), out)
