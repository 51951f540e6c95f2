"""Attention's forward pass: score, online softmax, dropout and weighted sum, in one pass over each piece.

Only `stats` outlives it: for each row and head, the largest score and one over the sum of exponentials.
"""

from typing import Any

import torch
import triton.language as tl

from nervure._device.kernel import Block, Count, blocks, helper, kernel, power_of_two, program, sums, widened
from nervure._device.ops import entry
from nervure._device.tensors import empty
from nervure._op import Spec
from nervure.graph._cpu.scores import dropout_arguments
from nervure.graph._gpu import reducers
from nervure.graph._gpu.pieces import entries, mergers, pieces_of, put, slots
from nervure.graph._gpu.reducers import lowest, masked
from nervure.graph._gpu.scores import (
    dropout_factor,
    end_of,
    kept,
    lines,
    put_lines,
    score_of,
    scoring,
    vector_of,
)
from nervure.graph._relation import Edges

Tensor = torch.Tensor

_BLOCK = 512


@helper
def _raised(top: Block, scores: Block, live: Block) -> tuple[Block, Block, Block]:
    """The new maximum, the factor by which it shrinks the past, and the exponentials of the scores."""
    scores = masked("softmax", scores, live)
    higher = tl.maximum(top, tl.max(scores, 0))
    return higher, tl.exp(top - higher), tl.exp(scores - higher[None, :])


@kernel
def _attend(
    out: Block, carry: Block, stats: Block, partial: Block, bias: Block, table: Block, count: Count,
    sources: Block, eids: Block, query: Block, key: Block, value: Block, key_vector: Block,
    query_vector: Block, factor: tl.float64, seed: Block, below: Count, boost: tl.float64, form: tl.constexpr,
    shared: tl.constexpr, heads: tl.constexpr, depth: tl.constexpr, width: tl.constexpr, deep: tl.constexpr,
    broad: tl.constexpr, size: tl.constexpr, lanes: tl.constexpr,
) -> None:  # fmt: skip
    lane = program(0) * lanes + tl.arange(0, lanes)
    head = lane % heads
    row, low, length, home = entries(table, count, lane // heads)
    own = lines(query, row * heads + head, length > 0, depth, deep)
    vector, slope = vector_of(key_vector, head, own, depth), factor.to(own.dtype)
    own = end_of(form, own, vector_of(query_vector, head, own, depth))
    top, total, result = lowest([lanes], value), sums([lanes], value), sums([lanes, broad], value)
    for done in range(0, tl.max(length), size):
        slot, live = slots(low, length, done, size)
        source = tl.load(sources + slot, live, 0).to(tl.int64) * heads + head[None, :]
        message = lines(value, source, live, width, broad)
        other = message if shared else lines(key, source, live, depth, deep)
        keep = kept(eids, slot, live, head, seed, below, boost.to(slope.dtype))
        other = end_of(form, other, vector[None, :, :])
        top, fade, weight = _raised(top, score_of(form, own, other, vector, slope), live)
        total = total * fade + tl.sum(weight, 0)
        result = result * fade[:, None] + tl.sum(message * (weight * keep)[:, :, None], 0)

    # The piece of a hub leaves its sums as they are, for the merge to scale.
    used, whole = length >= 0, home < 0
    scale = tl.where(whole & (length > 0), 1 / total, 1.0)
    put(stats, partial, row, home, head, 2 * heads, top, used)
    put(stats, partial, row, home, heads + head, 2 * heads, tl.where(whole, scale, total), used)
    result *= scale[:, None]
    if bias is not None:
        result += lines(bias, head, whole, width, broad).to(result.dtype)
    put_lines(out, carry, row * heads + head, home * heads + head, used, result, width)


@kernel
def _merge_pieces(
    out: Block, carry: Block, stats: Block, partial: Block, bias: Block, table: Block, count: Count,
    hubs: Count, heads: tl.constexpr, width: tl.constexpr, size: tl.constexpr, band: tl.constexpr,
) -> None:  # fmt: skip
    at, head, first = program(0) % hubs, program(0) // hubs % heads, program(0) // hubs // heads * band
    column = first + tl.arange(0, band)
    row, _, length, home = entries(table, count, at)
    while length < -1:
        top, total, result = lowest([1], carry), sums([1], carry), sums([band], carry)
        for done in range(0, -length, size):
            part = done + tl.arange(0, size)[:, None]
            live, tops = part < -length, partial + (home + part) * 2 * heads + head
            top, fade, weight = _raised(top, tl.load(tops, live, 0.0), live)
            total = total * fade + tl.sum(weight * tl.load(tops + heads, live, 0.0), 0)
            places = ((home + part) * heads + head) * width + column[None, :]
            result = result * fade + tl.sum(weight * tl.load(carry + places, live & (column < width), 0.0), 0)
        result /= total
        if bias is not None:
            result += tl.load(bias + head * width + column, column < width, 0.0).to(result.dtype)
        tl.store(out + (row * heads + head) * width + column, result, column < width)
        if first == 0:
            field = tl.arange(0, 2)
            tl.store(stats + (2 * row + field) * heads + head, tl.where(field == 0, top, 1 / total))
        at += hubs
        row, _, length, home = entries(table, count, at)


@entry("Triton")
def attend(
    specs: Any, query: Tensor | None, key: Tensor | None, value: Tensor, key_vector: Tensor | None,
    query_vector: Tensor | None, bias: Tensor | None, seed: Tensor | None, edges: Edges, *, form: str,
    factor: float, dropout: float,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    out, stats = (empty(spec, value.device) for spec in specs)
    if not out.numel():
        return out, stats.zero_()
    arrays, options = scoring(query, key, value, key_vector, query_vector, seed, form, factor, dropout)
    pieces, (_, heads, width) = pieces_of(edges.in_ptr, len(edges.dst)), out.shape
    results = out, pieces.carry(out, heads, width), stats, pieces.carry(out, 2, heads), bias
    _attend[(blocks(pieces.size * heads, options["lanes"]),)](
        *results, pieces.table, pieces.size, edges.in_src, edges.in_eid, *arrays, **options
    )
    band = power_of_two(width, most=reducers.BAND)
    bands = heads * blocks(width, band)
    hubs = mergers(pieces, bands)
    _merge_pieces[(hubs * bands,)](
        *results, pieces.table, pieces.size, hubs, heads, width, reducers.MERGED, band
    )
    return out, stats


@kernel
def _drop_edges(
    out: Block, x: Block, count: Count, seed: Block, below: Count, boost: tl.float64, heads: tl.constexpr,
    size: tl.constexpr,
) -> None:  # fmt: skip
    at = program(0) * size + tl.arange(0, size)
    weight = widened(tl.load(x + at, at < count, 0.0))
    weight *= dropout_factor(seed, at // heads, at % heads, below, boost.to(weight.dtype))
    tl.store(out + at, weight, at < count)


@entry("Triton")
def edge_dropout(spec: Spec, weights: Tensor, seed: Any, *, dropout: float) -> Tensor:
    out, count, heads = torch.empty_like(weights), weights.numel(), weights.shape[1:].numel()
    _drop_edges[(blocks(count, _BLOCK),)](
        out, weights, count, *dropout_arguments(seed, dropout), heads, _BLOCK
    )
    return out
