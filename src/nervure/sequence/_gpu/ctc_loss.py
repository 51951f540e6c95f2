"""The CTC loss and its gradient. The forward pass keeps every frame's row, so its `spacing` is 1.

Only the recursion is serial in time. The softmax and the gradient are spread over all frames, and each
element of the gradient gathers the labels of its class, in their order.
"""

import math

import torch
import triton.language as tl
from torch import Tensor

from nervure._device.kernel import Block, Count, blocks, helper, kernel, power_of_two, program, sums, widened
from nervure._device.ops import UseHost, entry
from nervure._device.tensors import empty
from nervure._op import Spec
from nervure._primitives._gpu.exponentials import peak_and_log_sum, tile_for
from nervure.sequence._gpu import ctc_batch, wide
from nervure.sequence._gpu.ctc_batch import Batch, Integers, sample_of
from nervure.sequence._gpu.ctc_paths import pitch_of, recur

_COUNTS = ("targets", "input_lengths", "target_lengths")
_FRAMES, _PAIRS, _MOST_CLASSES = 4, 64, 256  # of a tile of the gradient


@helper
def _frames(frames: Block, lines: tl.constexpr) -> tuple[Block, Block]:
    """This program's sample, and its frames."""
    tiles = tl.cdiv(frames, lines)
    return program(0) // tiles, program(0) % tiles * lines + tl.arange(0, lines)


@kernel
def _measure(
    softmax: Block, x: Block, table: Block, frames: Count, classes: Count, frame_pitch: Count,
    sample_pitch: Count, lines: tl.constexpr, width: tl.constexpr, unit: tl.constexpr,
) -> None:  # fmt: skip
    n, t = _frames(frames, lines)
    starts = x + (t * frame_pitch + n * sample_pitch) // unit * unit
    peak, log_sum = peak_and_log_sum(starts, t < tl.load(table + 3 * n), classes // unit * unit, 1, width)
    tl.store(softmax + 2 * (n * frames + t), peak, t < frames)
    tl.store(softmax + 2 * (n * frames + t) + 1, log_sum, t < frames)


@helper
def _through(alpha: Block, beta: Block, at: Block, pitch: Block, mask: Block) -> wide.Wide:
    """The probability of the paths through some states."""
    fraction = tl.load(alpha + at, mask, 0) * tl.load(beta + at, mask, 0)
    return fraction, tl.load(alpha + at + pitch, mask, -float("inf")) + tl.load(beta + at + pitch, mask, 0)


@kernel
def _collect(
    out: Block, factors: Block, alpha: Block, beta: Block, x: Block, softmax: Block, table: Block,
    bounds: Block, order: Block, frames: Count, samples: Count, classes: Count, frame_pitch: Count,
    sample_pitch: Count, pitch: Count, blank: Count, lines: tl.constexpr, pairs: tl.constexpr,
    width: tl.constexpr,
) -> None:  # fmt: skip
    """Sample n's labels of class c are at `order[bounds[k] : bounds[k + 1]]`, k = n·classes + c."""
    n, t = _frames(frames, lines)
    count, first, length = sample_of(table, n)
    factor, t = tl.load(factors + n), t[:, None]
    live, row = t < tl.where(tl.abs(factor) > 0, count, 0), t * 4 * pitch + n

    # Each frame's posterior adds up to one by itself, so rounding does not build up over time.
    silent, spoken = sums((lines, 1), x), sums((lines, 1), x)
    peak = silent - float("inf")
    for start in range(0, length + 1, pairs):
        pair = start + tl.arange(0, pairs)[None, :]
        blanks = _through(alpha, beta, row + first + pair, pitch, live & (pair <= length))
        tokens = _through(alpha, beta, row + 2 * pitch + first + pair, pitch, live & (pair < length))
        higher = tl.maximum(peak, tl.max(tl.maximum(blanks[1], tokens[1]), 1, keep_dims=True))
        top = wide.finite(higher)
        silent = silent * tl.exp2(peak - top) + tl.sum(
            blanks[0] * tl.exp2(blanks[1] - top), 1, keep_dims=True
        )
        spoken = spoken * tl.exp2(peak - top) + tl.sum(
            tokens[0] * tl.exp2(tokens[1] - top), 1, keep_dims=True
        )
        peak = higher
    share = 1 / (silent + spoken)

    for start in range(0, classes, width):
        c = start + tl.arange(0, width)[None, :]
        low = tl.load(bounds + n * classes + c, c < classes, 0)
        repeats = (tl.load(bounds + n * classes + c + 1, c < classes, 0) - low).to(tl.int32)
        total = tl.where(c == blank, silent, 0)
        for repeat in range(tl.max(repeats)):
            place = tl.load(order + low + repeat, repeat < repeats, 0)
            tokens = _through(alpha, beta, row + 2 * pitch + place, pitch, live & (repeat < repeats))
            total += tokens[0] * tl.exp2(tokens[1] - peak)
        slope = -total * share
        if softmax is not None:
            scores = widened(tl.load(x + t * frame_pitch + n * sample_pitch + c, live & (c < classes), 0))
            held = softmax + 2 * (n * frames + t)
            slope += tl.exp(scores - tl.load(held, live, 0) - tl.load(held + 1, live, 0))
        slope = tl.where(live, slope * factor, tl.where(t < count, factor, 0))
        tl.store(out + (t * samples + n) * classes + c, slope, (t < frames) & (c < classes))


def _read(log_probs: Tensor, counts: tuple[Integers, ...], blank: int, spacing: int) -> tuple[Tensor, Batch]:
    if spacing > 1:
        raise UseHost("in a program that was traced on the CPU")
    x = log_probs if log_probs.stride(2) == 1 else log_probs.contiguous()
    targets, input_lengths, target_lengths = counts
    return x, ctc_batch.read(x, targets, input_lengths, target_lengths, blank=blank)


def _per_label(terms: Tensor, batch: Batch) -> Tensor:
    return terms / batch.table[:, 2].clamp(min=1)


@entry("Triton", on_host=_COUNTS, strided=True)
def ctc(
    specs: tuple[Spec, ...], log_probs: Tensor, *counts: Integers,
    blank: int, reduction: str, zero_infinity: bool, from_logits: bool, spacing: int,
) -> tuple[Tensor, ...]:  # fmt: skip
    x, batch = _read(log_probs, counts, blank, spacing)
    (frames, samples, classes), pitches = x.shape, x.stride()[:2]
    losses, softmax, kept = (empty(spec, x.device) for spec in specs[1:])
    if from_logits:
        tile = tile_for(classes)
        tile["unit"] = math.gcd(tile["unit"], *pitches)
        launch = _measure[(samples * blocks(frames, tile["lines"]),)]
        launch(softmax, x, batch.table, frames, classes, *pitches, **tile)
    recur(losses, kept if spacing else None, x, softmax if from_logits else None, batch, blank)
    terms = losses.masked_fill(losses == math.inf, 0) if zero_infinity else losses
    if reduction == "none":
        return terms.clone(), losses, softmax, kept
    return terms.sum() if reduction == "sum" else _per_label(terms, batch).mean(), losses, softmax, kept


@entry("Triton", on_host=_COUNTS, strided=True)
def ctc_grad(
    spec: Spec, log_probs: Tensor, targets: Integers, input_lengths: Integers, target_lengths: Integers,
    losses: Tensor, softmax: Tensor, kept: Tensor, upstream: Tensor,
    *, blank: int, reduction: str, spacing: int,
) -> Tensor:  # fmt: skip
    x, batch = _read(log_probs, (targets, input_lengths, target_lengths), blank, spacing)
    (frames, samples, classes), out = x.shape, empty(spec, x.device)
    held, beta = softmax.contiguous() if softmax.numel() else None, kept.new_empty(frames, 4, pitch_of(batch))
    recur(None, beta, x, held, batch, blank)
    factors = _per_label(upstream / samples, batch) if reduction == "mean" else upstream
    factors = torch.where(losses.isnan() & (upstream != 0), math.nan, factors).masked_fill_(
        losses == math.inf, 0
    )
    ranked, order = batch.keys.sort(stable=True)
    bounds = torch.searchsorted(ranked, torch.arange(samples * classes + 1, device=x.device))
    _collect[(samples * blocks(frames, _FRAMES),)](
        out, factors, kept.contiguous(), beta, x, held, batch.table, bounds, order, frames, samples, classes,
        *x.stride()[:2], pitch_of(batch), blank, _FRAMES, _PAIRS, power_of_two(classes, 32, _MOST_CLASSES),
    )  # fmt: skip
    return out
