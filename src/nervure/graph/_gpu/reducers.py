"""The running state of a reduction, and the merge of the states of a hub's pieces.

The state is `best` and `extra`. A "sum" needs only the first. For "max" and "min" the second is the slot that
won, or -1. For "softmax" they are the maximum, and the sum of exponentials taken from it.
"""

import math

import torch
import triton.language as tl

from nervure._device.kernel import Block, Count, blocks, helper, kernel, power_of_two, program, sums
from nervure.graph._gpu.pieces import Pieces, entries, mergers

Tensor = torch.Tensor

MERGED = 64  # pieces at a time
BAND = 32  # columns of a hub that one program merges


@helper
def lowest(shape: tl.constexpr, like: Block) -> Block:
    """Where a softmax's maximum starts. It is finite, so that a logit of -inf gives 0 and not NaN."""
    if like.dtype.element_ty == tl.float64:
        top = tl.full(shape, -1.7976931348623157e308, tl.float64)
    else:
        top = tl.full(shape, -3.4028234663852886e38, tl.float32)
    return top


@helper
def masked(reducer: tl.constexpr, values: Block, live: Block) -> Block:
    """`values`, and what changes no result where they are not `live`."""
    return tl.where(live, values, 0.0 if reducer == "sum" else float("inf" if reducer == "min" else "-inf"))


@helper
def begin(reducer: tl.constexpr, shape: tl.constexpr, like: Block, table: Block) -> tuple[Block, Block]:
    best = sums(shape, like)
    if reducer == "softmax":
        best, extra = lowest(shape, like), best
    else:
        best, extra = masked(reducer, best, best != 0), tl.full(shape, -1, table.dtype.element_ty)
    return best, extra


@helper
def fold(
    reducer: tl.constexpr, best: Block, extra: Block, values: Block, extras: Block, live: Block
) -> tuple[Block, Block]:
    """Take in the states that lie along the first axis of `values` and `extras`, in order."""
    values = masked(reducer, values, live)
    if reducer == "sum":
        best += tl.sum(values, 0)
    elif reducer == "softmax":
        top = tl.maximum(best, tl.max(values, 0))
        best, extra = (
            top,
            extra * tl.exp(best - top) + tl.sum(extras * tl.exp(values - tl.expand_dims(top, 0)), 0),
        )
    else:
        # A NaN beats everything, and the later of two equal messages wins.
        is_nan = values != values
        spoilt = tl.max(is_nan.to(tl.int32), 0) > 0
        if reducer == "max":
            top = tl.where(spoilt, float("nan"), tl.max(masked(reducer, values, ~is_nan), 0))
            beats = spoilt | (top >= best)
        else:
            top = tl.where(spoilt, float("nan"), tl.min(masked(reducer, values, ~is_nan), 0))
            beats = spoilt | (top <= best)
        won = live & (is_nan | (values == tl.expand_dims(top, 0)))
        winner = tl.max(tl.where(won, extras, -1).to(extra.dtype), 0)
        best, extra = tl.where(beats, top, best), tl.where(beats, tl.maximum(winner, extra), extra)
    return best, extra


@kernel
def _merge_hubs(
    out: Block, carry: Block, extra_out: Block, extra_carry: Block, table: Block, count: Count, hubs: Count,
    width: tl.constexpr, reducer: tl.constexpr, size: tl.constexpr, band: tl.constexpr,
) -> None:  # fmt: skip
    at, column = program(0) % hubs, program(0) // hubs * band + tl.arange(0, band)
    row, _, length, home = entries(table, count, at)
    while length < -1:
        best, extra = begin(reducer, [band], carry, table)
        for done in range(0, -length, size):
            part = done + tl.arange(0, size)[:, None]
            places, live = (
                (home + part) * width + column[None, :],
                (part < -length) & (column < width)[None, :],
            )
            extras = part if extra_carry is None else tl.load(extra_carry + places, live, 0)
            best, extra = fold(reducer, best, extra, tl.load(carry + places, live, 0.0), extras, live)
        tl.store(out + row * width + column, best, column < width)
        if extra_out is not None:
            tl.store(extra_out + row * width + column, extra, column < width)
        at += hubs
        row, _, length, home = entries(table, count, at)


def merge_hubs(
    pieces: Pieces, out: Tensor, carry: Tensor, extra: Tensor | None = None,
    extra_carry: Tensor | None = None, reducer: str = "sum",
) -> None:  # fmt: skip
    """Write each hub's row of `out`, and of `extra`, from its pieces' rows of the carries."""
    width = math.prod(out.shape[1:])
    band = power_of_two(width, most=BAND)
    bands = blocks(width, band)
    hubs = mergers(pieces, bands)
    _merge_hubs[(hubs * bands,)](
        out, carry, extra, extra_carry, pieces.table, pieces.size, hubs, width, reducer, MERGED, band
    )
