"""Cross entropy with the statistics of `_cpu.cross_entropy`: one read forwards, a read and a write backwards.

A program takes a tile of samples. If axes follow the classes, `inner` is their size, the classes lie `apart`,
and the tile runs along those axes.
"""

import math
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from nervure._device.checks import report, reporting
from nervure._device.kernel import Block, Count, blocks, helper, kernel, power_of_two, program, sums, widened
from nervure._device.ops import entry
from nervure._device.tensors import empty, wide
from nervure._op import Spec
from nervure._primitives._gpu.exponentials import peak_and_log_sum, tile_for
from nervure.dense._cpu import cross_entropy as cpu

_LOSS, _COUNT, _KEPT, _PEAK, _LOG_SUM, _SHARES = map(
    tl.constexpr, (cpu.LOSS, cpu.COUNT, cpu.KEPT, cpu.PEAK, cpu.LOG_SUM, cpu.SHARES)
)
_ACROSS = 128, 8  # the samples and classes of a tile that runs along the last axes


@helper
def _locate(
    samples: Block, classes: Block, inner: Block, lines: tl.constexpr, apart: tl.constexpr
) -> tuple[Block, Block, Block, Block]:
    """This program's samples, which of them exist, where each begins, and the step between classes."""
    if apart:
        tiles = tl.cdiv(inner, lines)
        item, place = program(0) // tiles, program(0) % tiles * lines + tl.arange(0, lines)
        return item * inner + place, place < inner, item * classes * inner + place, inner
    else:
        sample = program(0) * lines + tl.arange(0, lines)
        return sample, sample < samples, sample * classes, 1


@helper
def _shares(
    soft: Block, weight: Block, at: Block, c: Block, inside: Block, classes: Block, smoothing: Block
) -> Block:
    """What smoothing and probability targets give the classes `c`, at the places `at`."""
    share = smoothing / classes.to(smoothing.dtype)
    if soft is not None:
        share += widened(tl.load(soft + at, inside, 0)) * (1 - smoothing)
    if weight is not None:
        share *= tl.load(weight + c, c < classes, 0)
    return tl.where(inside, share, 0)


@kernel
def _forward(
    stats: Block, x: Block, labels: Block, soft: Block, weight: Block, mask: Block, samples: Count,
    classes: Count, inner: Count, ignored: Count, smoothing: tl.float64, claim: Block, note: Block,
    number: Count, logits: tl.constexpr, spread: tl.constexpr, apart: tl.constexpr, lines: tl.constexpr,
    width: tl.constexpr, unit: tl.constexpr,
) -> None:  # fmt: skip
    classes = classes // unit * unit  # which tells the compiler that it may load vectors
    sample, live, start, step = _locate(samples, classes, inner, lines, apart)
    kept, zero, smoothed = live, sums((lines,), x), tl.cast(smoothing, stats.dtype.element_ty)
    if mask is not None:
        kept &= tl.load(mask + sample, live, 0) != 0
    if labels is not None:
        label = tl.load(labels + sample, live, 0)
        kept &= label != ignored
        bad = kept & ((label < 0) | (label >= classes))
        report(claim, note, number, bad, sample, label, classes - 1)
        kept &= ~bad
    peak, log_sum, loss, shares, count = zero, zero, zero, zero, zero + 1
    if logits:
        peak, log_sum = peak_and_log_sum(x + start, kept, classes, step, width)
    if spread:
        for first in range(0, classes, width):
            c = first + tl.arange(0, width)[None, :].to(tl.int64)
            at, inside = start[:, None] + c * step, kept[:, None] & (c < classes)
            share = _shares(soft, weight, at, c, inside, classes, smoothed)
            cost = peak[:, None] - widened(tl.load(x + at, inside, 0)) + log_sum[:, None]
            loss += tl.sum(tl.where(share == 0, 0, share * cost), 1)  # a logit may be -inf
            shares += tl.sum(share, 1)
    if labels is not None:
        if weight is not None:
            count = tl.load(weight + label, kept, 0)
        own = count * (1 - smoothed)
        loss += own * (peak - widened(tl.load(x + start + label * step, kept, 0)) + log_sum)
        shares += own
    tl.store(stats + _LOSS * samples + sample, tl.where(kept, loss, 0), live)
    tl.store(stats + _COUNT * samples + sample, tl.where(kept, count, 0), live)
    tl.store(stats + _KEPT * samples + sample, tl.where(kept, zero + 1, 0), live)
    tl.store(stats + _PEAK * samples + sample, tl.where(kept, peak, 0), live)
    tl.store(stats + _LOG_SUM * samples + sample, tl.where(kept, log_sum, 0), live)
    tl.store(stats + _SHARES * samples + sample, tl.where(kept, shares, 0), live)


@kernel
def _backward(
    out: Block, stats: Block, divisor: Block, upstream: Block, x: Block, labels: Block, soft: Block,
    weight: Block, samples: Count, classes: Count, inner: Count, pitch: Count, smoothing: tl.float64,
    logits: tl.constexpr, spread: tl.constexpr, apart: tl.constexpr, lines: tl.constexpr, width: tl.constexpr,
    unit: tl.constexpr,
) -> None:  # fmt: skip
    classes = classes // unit * unit
    sample, live, start, step = _locate(samples, classes, inner, lines, apart)
    kept, smoothed = (
        tl.load(stats + _KEPT * samples + sample, live, 0) != 0,
        tl.cast(smoothing, stats.dtype.element_ty),
    )
    factor = tl.load(upstream + sample * pitch, live, 0) / tl.load(divisor)
    peak, log_sum = (
        tl.load(stats + _PEAK * samples + sample, live, 0),
        tl.load(stats + _LOG_SUM * samples + sample, live, 0),
    )
    pull = tl.load(stats + _SHARES * samples + sample, live, 0) * tl.exp(-log_sum)
    if labels is not None:
        label, own = tl.load(labels + sample, live, 0), sums((lines,), x) + (1 - smoothed)
        if weight is not None:
            own *= tl.load(weight + label, kept & (label >= 0) & (label < classes), 0)
    for first in range(0, classes, width):
        c = first + tl.arange(0, width)[None, :].to(tl.int64)
        at, inside = start[:, None] + c * step, kept[:, None] & (c < classes)
        slope = sums((lines, width), x)
        if logits:
            slope = tl.exp(widened(tl.load(x + at, inside, 0)) - peak[:, None]) * pull[:, None]
        if spread:
            slope -= _shares(soft, weight, at, c, inside, classes, smoothed)
        if labels is not None:
            slope -= tl.where(c == label[:, None], own[:, None], 0)
        if not logits:
            inside &= slope != 0  # an infinite factor reaches only the classes that the loss read
        tl.store(out + at, tl.where(inside, slope * factor[:, None], 0), live[:, None] & (c < classes))


def _arguments(
    x: Tensor, target: Tensor, weight: Tensor | None, logits: bool, smoothing: float
) -> tuple[tuple[int], dict[str, Any]]:
    """The grid, and what both kernels take."""
    (items, classes), inner, soft = x.shape[:2], math.prod(x.shape[2:]), target.is_floating_point()
    if inner == 1:
        tile = tile_for(classes)
        programs = blocks(items, tile["lines"])
    else:
        lines = power_of_two(inner, 16, _ACROSS[0])
        tile = {"lines": lines, "width": power_of_two(classes, 2, math.prod(_ACROSS) // lines), "unit": 1}
        programs = items * blocks(inner, lines)
    return (programs,), {
        "x": x,
        "labels": None if soft else target.long(),
        "soft": target if soft else None,
        "weight": None if weight is None else weight.to(wide(x.dtype)),
        "samples": items * inner,
        "classes": classes,
        "inner": inner,
        "smoothing": smoothing,
        "logits": logits,
        "spread": soft or smoothing > 0,
        "apart": inner != 1,
        **tile,
    }


@entry("Triton")
def class_loss(
    specs: tuple[Spec, ...], input: Tensor, target: Tensor, weight: Tensor | None, mask: Tensor | None,
    *, logits: bool, ignore_index: int, smoothing: float, reduction: str,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    stats, (grid, shared) = (
        empty(specs[1], input.device),
        _arguments(input, target, weight, logits, smoothing),
    )
    claim, note, number = reporting(
        input.device,
        f"{'cross_entropy' if logits else 'nll_loss'}: target[{{position}}] is {{value}}, but the classes "
        "are 0 to {bound}. To leave a label out, give it as ignore_index.",
    )
    _forward[grid](stats, mask=mask, ignored=ignore_index, claim=claim, note=note, number=number, **shared)
    if reduction == "mean":
        total, count = stats[: cpu.COUNT + 1].sum(1)
        return total / count, stats, count
    loss = stats[cpu.LOSS].sum() if reduction == "sum" else stats[cpu.LOSS].view(specs[0].shape).clone()
    return loss, stats, stats.new_ones(())


@entry("Triton")
def class_loss_grad(
    spec: Spec, input: Tensor, target: Tensor, weight: Tensor | None, stats: Tensor, divisor: Tensor,
    upstream: Tensor, *, logits: bool, smoothing: float,
) -> Tensor:  # fmt: skip
    out, (grid, shared) = torch.empty_like(input), _arguments(input, target, weight, logits, smoothing)
    pitch = int(upstream.numel() == shared["samples"])
    _backward[grid](out, stats, divisor, upstream.to(stats.dtype), pitch=pitch, **shared)
    return out
