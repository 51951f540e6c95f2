"""Attention's backward pass, which recomputes each edge's weight from its destination's statistics.

With `a` an edge's weight and `p` the gradient of that weight, a score's gradient is `a * (p - mean)`, where
`mean` sums `a * p` over the destination's edges. A pass by destination gives the query's gradient, and leaves
a record for each line. A pass by source then gives the key's and the value's.

A program takes every so-manyth tile, and each of its lanes keeps one head throughout. So it can add up its
share of the attention vector's gradient in registers.
"""

import math
from typing import Any

import torch
import triton.language as tl

from nervure._device.kernel import Block, Count, blocks, helper, kernel, program, sums
from nervure._device.ops import entry
from nervure._device.tensors import empty
from nervure.graph._gpu.pieces import entries, pieces_of, slots
from nervure.graph._gpu.reducers import merge_hubs
from nervure.graph._gpu.scores import end_of, kept, lines, put_lines, score_of, scoring, vector_of
from nervure.graph._relation import Edges

Tensor = torch.Tensor

_PROGRAMS = 1 << 14  # several times what a GPU holds at once


@helper
def _weight(score: Block, top: Block, scale: Block, live: Block) -> Block:
    # This pass may round a score otherwise than the one that found the maximum.
    return tl.where(live, tl.exp(tl.minimum(score - top, 0.0)) * scale, 0.0)


@helper
def _pull(form: tl.constexpr, own: Block, other: Block, slope: Block) -> Block:
    """The derivative of a score by one end's columns, short of the vector or the scale."""
    if form != "dot":
        other = tl.where(other + own[None, :, :] > 0, 1.0, slope)
    return other


@helper
def _through_score(
    form: tl.constexpr, pull: Block, x: Block, vector: Block, slope: Block, half: Block
) -> tuple[Block, Block]:
    """The gradient of an end's columns `x`, and `half` with their share of the vector's gradient added.

    A leaky ReLU of a sum is its slope times one term plus its slope times the other: each end adds its own.
    """
    if form == "dot":
        gradient = pull * slope
    else:
        gradient, half = pull * vector, half + pull * x
    return gradient, half


@helper
def _put_halves(halves: Block, half: Block, depth: tl.constexpr) -> None:
    if halves is not None:
        lane = program(0) * half.shape[0] + tl.arange(0, half.shape[0])
        column = tl.arange(0, half.shape[1])[None, :]
        tl.store(halves + lane[:, None] * depth + column, half, column < depth)


@kernel
def _by_destination(
    halves: Block, table: Block, count: Count, out: Block, carry: Block, records: Block, means: Block,
    mean_carry: Block, stash: Block, stats: Block, grad: Block, ptr: Block, sources: Block, eids: Block,
    query: Block, key: Block, value: Block, key_vector: Block, query_vector: Block, factor: tl.float64,
    seed: Block, below: Count, boost: tl.float64, resume: tl.constexpr, form: tl.constexpr,
    shared: tl.constexpr, heads: tl.constexpr, depth: tl.constexpr, width: tl.constexpr, deep: tl.constexpr,
    broad: tl.constexpr, size: tl.constexpr, lanes: tl.constexpr,
) -> None:  # fmt: skip
    # `mean` is known only at the end, so the sums of `a * p * pull` and `a * pull` are kept apart. The piece
    # of a hub leaves them in `stash`, and a second launch `resume`s it once the hub's `mean` has been merged.
    pulls: tl.constexpr = 1 if form == "gat" else deep
    head = (program(0) * lanes + tl.arange(0, lanes)) % heads
    half = sums([lanes, deep], value)
    vector, own_vector = vector_of(key_vector, head, half, depth), vector_of(query_vector, head, half, depth)
    slope, field = factor.to(half.dtype), tl.arange(0, 4)[None, :]
    for tile in range(program(0), tl.cdiv(count * heads, lanes), tl.num_programs(0)):
        row, low, length, home = entries(table, count, (tile * lanes + tl.arange(0, lanes)) // heads)
        line, spare, of_hub = row * heads + head, home * heads + head, (length >= 0) & (home >= 0)
        ends = of_hub if resume else (length >= 0) & (home < 0)
        x = lines(query, line, of_hub if resume else length > 0, depth, deep)
        own = end_of(form, x, own_vector)
        top = tl.load(stats + 2 * row * heads + head, length >= 0, 0.0)
        scale = tl.load(stats + (2 * row + 1) * heads + head, length >= 0, 0.0)
        stashed = stash + 2 * spare[:, None] * pulls + tl.arange(0, pulls)[None, :]
        if resume:
            mean = tl.load(means + line, of_hub, 0.0)
            with_p = tl.load(stashed, of_hub[:, None], 0.0)
            without_p = tl.load(stashed + pulls, of_hub[:, None], 0.0)
            records_it = of_hub & (tl.load(ptr + row, of_hub, 0) == low)
        else:
            upstream = lines(grad, line, length > 0, width, broad)
            mean, with_p, without_p = (
                sums([lanes], value),
                sums([lanes, pulls], value),
                sums([lanes, pulls], value),
            )
            for done in range(0, tl.max(length), size):
                slot, live = slots(low, length, done, size)
                source = tl.load(sources + slot, live, 0).to(tl.int64) * heads + head[None, :]
                message = lines(value, source, live, width, broad)
                other = message if shared else lines(key, source, live, depth, deep)
                keep = kept(eids, slot, live, head, seed, below, boost.to(slope.dtype))
                other = end_of(form, other, vector[None, :, :])
                weight = _weight(
                    score_of(form, own, other, vector, slope), top[None, :], scale[None, :], live
                )
                product = tl.where(live, tl.sum(message * upstream[None, :, :], 2), 0.0)
                product *= weight * keep
                pull = _pull(form, own, other, slope)
                mean += tl.sum(product, 0)
                with_p += tl.sum(pull * product[:, :, None], 0)
                without_p += tl.sum(pull * weight[:, :, None], 0)
            tl.store(mean_carry + spare, mean, of_hub)
            tl.store(stashed, with_p, of_hub[:, None])
            tl.store(stashed + pulls, without_p, of_hub[:, None])
            records_it = ends

        last = own if form == "gat" else mean[:, None]
        record = tl.where(field < 2, tl.where(field == 0, top[:, None], scale[:, None]), mean[:, None])
        tl.store(records + 4 * line[:, None] + field, tl.where(field == 3, last, record), records_it[:, None])
        pulled = tl.where(ends[:, None], with_p - without_p * mean[:, None], 0.0)
        gradient, half = _through_score(
            form, pulled, tl.where(ends[:, None], x, 0.0), own_vector, slope, half
        )
        put_lines(out, carry, line, spare, ends, gradient, depth)
    _put_halves(halves, half, depth)


@kernel
def _by_source(
    halves: Block, table: Block, count: Count, d_key: Block, key_carry: Block, d_value: Block,
    value_carry: Block, filled: Count, records: Block, grad: Block, ptr: Block, destinations: Block,
    eids: Block, query: Block, key: Block, value: Block, key_vector: Block, query_vector: Block,
    factor: tl.float64, seed: Block, below: Count, boost: tl.float64, form: tl.constexpr,
    shared: tl.constexpr, heads: tl.constexpr, depth: tl.constexpr, width: tl.constexpr, deep: tl.constexpr,
    broad: tl.constexpr, size: tl.constexpr, lanes: tl.constexpr,
) -> None:  # fmt: skip
    # The first `filled` rows of `d_key` hold the query's gradient, which a row's first piece takes in.
    pulls: tl.constexpr = 1 if form == "gat" else deep
    head = (program(0) * lanes + tl.arange(0, lanes)) % heads
    half = sums([lanes, deep], value)
    vector, slope = vector_of(key_vector, head, half, depth), factor.to(half.dtype)
    for tile in range(program(0), tl.cdiv(count * heads, lanes), tl.num_programs(0)):
        row, low, length, home = entries(table, count, (tile * lanes + tl.arange(0, lanes)) // heads)
        line, spare, used = row * heads + head, home * heads + head, length >= 0
        message = lines(value, line, length > 0, width, broad)
        x = message if shared else lines(key, line, length > 0, depth, deep)
        own = end_of(form, x, vector)
        direct, pulled = sums([lanes, broad], value), sums([lanes, pulls], value)
        for done in range(0, tl.max(length), size):
            slot, live = slots(low, length, done, size)
            node = tl.load(destinations + slot, live, 0).to(tl.int64) * heads + head[None, :]
            record, upstream = records + 4 * node, lines(grad, node, live, width, broad)
            if form == "gat":
                other = tl.load(record + 3, live, 0.0)[:, :, None]
            else:
                other = lines(query, node, live, depth, deep)
            top, scale = tl.load(record, live, 0.0), tl.load(record + 1, live, 0.0)
            keep = kept(eids, slot, live, head, seed, below, boost.to(slope.dtype))
            weight = _weight(score_of(form, own, other, vector, slope), top, scale, live)
            share = weight * keep
            product = tl.where(live, tl.sum(upstream * message[None, :, :], 2), 0.0)
            change = share * product - weight * tl.load(record + 2, live, 0.0)
            direct += tl.sum(upstream * share[:, :, None], 0)
            pulled += tl.sum(_pull(form, own, other, slope) * change[:, :, None], 0)

        gradient, half = _through_score(form, pulled, x, vector, slope, half)
        adds = used & (row < filled)
        gradient += lines(d_key, line, adds & (tl.load(ptr + row, adds, 0) == low), depth, deep)
        if shared:
            gradient += direct
        else:
            put_lines(d_value, value_carry, line, spare, used, direct, width)
        put_lines(d_key, key_carry, line, spare, used, gradient, depth)
    _put_halves(halves, half, depth)


@entry("Triton")
def attend_backward(
    specs: Any, grad: Tensor, query: Tensor | None, key: Tensor | None, value: Tensor,
    key_vector: Tensor | None, query_vector: Tensor | None, seed: Tensor | None, stats: Tensor, edges: Edges,
    *, form: str, factor: float, dropout: float,
) -> tuple[Tensor, ...]:  # fmt: skip
    results = [empty(spec, grad.device) for spec in specs]
    if not grad.numel() or not len(edges.dst):
        return tuple(result.zero_() for result in results)
    arrays, options = scoring(query, key, value, key_vector, query_vector, seed, form, factor, dropout)
    (rows, heads, width), depth, lanes = grad.shape, options["depth"], options["lanes"]
    d_value, d_key = results[2], results[2 if key is None else 1]
    d_query = d_key if query is None else results[0]

    def run(passing: Any, table: Tensor, count: int, *arguments: Any, **flags: bool) -> Any:
        """Launch a pass, and give its share of the vector's gradient."""
        whole = heads // math.gcd(heads, lanes)  # programs that have every head equally often
        programs = blocks(min(blocks(count * heads, lanes), _PROGRAMS), whole) * whole
        halves = None if form == "dot" else stats.new_empty((programs * lanes // heads, heads, depth))
        passing[(programs,)](halves, table, count, *arguments, *arrays, **flags, **options)
        return 0 if halves is None else halves.sum(0)

    pieces = pieces_of(edges.in_ptr, len(edges.dst))
    records, means = stats.new_empty((rows, heads, 4)), stats.new_empty((rows, heads))
    carry, mean_carry = pieces.carry(grad, heads, depth), pieces.carry(grad, heads)
    stash = pieces.carry(grad, heads, 2, 1 if form == "gat" else options["deep"])
    common = (
        d_query,
        carry,
        records,
        means,
        mean_carry,
        stash,
        stats,
        grad,
        edges.in_ptr,
        edges.in_src,
        edges.in_eid,
    )
    by_query = run(_by_destination, pieces.table, pieces.size, *common, resume=False)
    if pieces.homes:
        merge_hubs(pieces, means, mean_carry)
        of_hubs = min(pieces.size, pieces.homes + pieces.homes // 2)
        by_query += run(_by_destination, pieces.table, of_hubs, *common, resume=True)
        merge_hubs(pieces, d_query, carry)

    pieces = pieces_of(edges.out_ptr, len(edges.dst))
    value_carry = None if key is None else pieces.carry(grad, heads, width)
    by_key = run(
        _by_source, pieces.table, pieces.size, d_key, carry, d_value, value_carry,
        rows if query is None else 0, records, grad, edges.out_ptr, edges.out_dst, edges.out_eid,
    )  # fmt: skip
    merge_hubs(pieces, d_key, carry)
    if value_carry is not None:
        merge_hubs(pieces, d_value, value_carry)
    if form == "gat":
        results[3:] = by_key, by_query
    elif form == "gatv2":
        results[3] = by_key + by_query
    return tuple(results)
