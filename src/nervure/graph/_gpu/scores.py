"""What attention's kernels share. A lane is one head of one piece, and holds all the columns of that head.

A `line` is `node * heads + head`. A step of a loop takes (edges, lanes, columns).
"""

from typing import Any, NamedTuple

import torch
import triton.language as tl

from nervure._device.kernel import Block, helper, power_of_two
from nervure._device.ops import UseHost
from nervure._device.random import random_bits
from nervure.graph._cpu.scores import dropout_arguments
from nervure.graph._gpu.operands import gather

Tensor = torch.Tensor

_WIDEST = 2048  # columns of a head that the registers of one program hold


class Scoring(NamedTuple):
    """The arrays and the keywords that every kernel takes. No key means the value, and no query the key."""

    arrays: tuple[Any, ...]
    options: dict[str, Any]


def scoring(
    query: Tensor | None, key: Tensor | None, value: Tensor, key_vector: Tensor | None,
    query_vector: Tensor | None, seed: Any, form: str, factor: float, dropout: float,
) -> Scoring:  # fmt: skip
    keys = value if key is None else key
    (_, heads, width), depth = value.shape, keys.shape[2]
    if max(width, depth) > _WIDEST:
        raise UseHost(f"with heads wider than {_WIDEST}")
    # A thread takes 16 bytes of each edge, and about 16 numbers in all.
    columns = power_of_two(max(width, depth))
    each = min(16 // value.element_size(), columns)
    warps = power_of_two(columns // (32 * each), 2, 8)
    lanes = max(1, 32 * warps * each // columns)
    size = max(1, min(4, 16 * 32 * warps // (lanes * columns * max(1, value.element_size() // 4))))
    vectors = key_vector, key_vector if query_vector is None else query_vector
    arrays = (
        keys if query is None else query,
        keys,
        value,
        *vectors,
        factor,
        *dropout_arguments(seed, dropout),
    )
    options = {
        "form": form, "shared": key is None, "heads": heads, "depth": depth, "width": width,
        "deep": power_of_two(depth), "broad": power_of_two(width), "size": size, "lanes": lanes,
        "num_warps": warps,
    }  # fmt: skip
    return Scoring(arrays, options)


@helper
def lines(x: Block, line: Block, live: Block, width: tl.constexpr, padded: tl.constexpr) -> Block:
    return gather(x, line, live, tl.arange(0, padded), width)


@helper
def put_lines(
    out: Block, carry: Block, line: Block, spare: Block, live: Block, x: Block, width: tl.constexpr
) -> None:
    """Write (lanes, columns) to each `line` of `out`, or to each `spare` of `carry` that is not negative."""
    column = tl.arange(0, x.shape[1])[None, :]
    used = live[:, None] & (column < width)
    tl.store(out + line[:, None] * width + column, x, used & (spare < 0)[:, None])
    tl.store(carry + spare[:, None] * width + column, x, used & (spare >= 0)[:, None])


@helper
def vector_of(vector: Block, head: Block, like: Block, depth: tl.constexpr) -> Block:
    """Each lane's part of an attention vector, as `like`. The dot form has none, and reads nothing of it."""
    if vector is not None:
        like = lines(vector, head, head >= 0, depth, like.shape[1]).to(like.dtype)
    return like


@helper
def end_of(form: tl.constexpr, x: Block, vector: Block) -> Block:
    """What one end brings to a score: a single column for GAT, and otherwise its own."""
    if form == "gat":
        x = tl.sum(x * vector, -1, keep_dims=True)
    return x


@helper
def score_of(form: tl.constexpr, own: Block, other: Block, vector: Block, factor: Block) -> Block:
    if form == "dot":
        score = tl.sum(other * own[None, :, :], 2) * factor
    else:
        joined = other + own[None, :, :]
        joined = tl.where(joined > 0, joined, joined * factor)
        score = tl.sum(joined if form == "gat" else joined * vector[None, :, :], 2)
    return score


@helper
def dropout_factor(seed: Block, edge: Block, head: Block, below: Block, boost: Block) -> Block:
    """0 or `boost`, by the CPU's draw, which is keyed by the edge's id and the head."""
    edge = edge.to(tl.int64)
    bits, _ = random_bits(seed, edge, head ^ (edge >> 32 << 20))
    return tl.where(bits < below.to(tl.uint32), 0.0, boost)


@helper
def kept(
    eids: Block, slot: Block, live: Block, head: Block, seed: Block, below: Block, boost: Block
) -> Block:
    """What dropout multiplies these slots' weights by. Call it while their rows come from memory."""
    if seed is None:
        keep = 1.0
    else:
        keep = dropout_factor(seed, tl.load(eids + slot, live, 0), head[None, :], below, boost)
    return keep
