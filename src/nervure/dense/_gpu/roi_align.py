"""ROI align and its transpose. A program takes a tile of one box's channels and bins.

Samples are placed in float64 with the CPU's operations, since their number and whether each counts are
steps in the corners. Boxes overlap in no order, so the transpose adds with atomics.
"""

import torch
import triton.language as tl
from torch import Tensor

from nervure._device.checks import report, reporting
from nervure._device.kernel import Block, Count, blocks, exact_kernel, helper, power_of_two, program, sums
from nervure._device.ops import UseHost, entry
from nervure._device.tensors import empty, wide
from nervure._op import Spec

_FARTHEST = tl.constexpr(2.0**31)
_BINS, _CHANNELS = 64, 16  # of a tile
_BAD_BOX = (
    "roi_align: box {position} must be in one of the {bound} images, and its scaled corners finite and "
    "within 2**31 pixels of the origin."
)


@helper
def _axis(
    low: Block, high: Block, bin: Block, live: Block, bins: Block, size: Block, ratio: Block, aligned: Block
) -> tuple[Block, Block, Block, Block, Block]:
    """Each bin's origin and first sample near the map; the gap, the samples, and the most that are near."""
    side = tl.where(aligned != 0, high - low, tl.maximum(high - low, 1)) / bins.to(tl.float64)
    origin = low - 0.5 * aligned.to(tl.float64) + side * bin.to(tl.float64)
    samples = tl.where(ratio > 0, ratio.to(tl.float64), tl.maximum(tl.ceil(side), 0))
    gap = side / tl.maximum(samples, 1)
    reach = tl.maximum(gap, 0.5)  # a smaller gap means a single sample
    first = tl.where(ratio > 0, 0, tl.minimum(tl.maximum(tl.floor((-2 - origin) / reach), 0), samples))
    end = tl.where(
        ratio > 0, samples, tl.minimum(tl.ceil((size.to(tl.float64) + 1 - origin) / reach), samples)
    )
    return origin, first, gap, samples, tl.max(tl.where(live, tl.maximum(end - first, 0), 0).to(tl.int32))


@helper
def _taps(
    origin: Block, number: Block, gap: Block, samples: Block, size: Block, dtype: tl.constexpr
) -> tuple[Block, Block, Block]:
    """The pixel at or before a sample, its weight and the next one's. A pixel outside the map has none."""
    at, size = origin + (number + 0.5) * gap, size.to(tl.float64)
    counts = (at >= -1) & (at <= size) & (number < samples)
    at = tl.minimum(tl.maximum(at, 0), size - 1)
    below = tl.floor(at)
    near, far = tl.where(counts, 1 - (at - below), 0), tl.where(counts, at - below, 0)
    return below.to(tl.int64), near.to(dtype), far.to(dtype)


@helper
def _visit(
    total: Block, planes: Block, pixel: Block, weight: Block, live: Block, transposed: tl.constexpr
) -> Block:
    used = live & (weight[None, :] > 0)  # which also keeps an infinity out of its neighbours' bins
    if transposed:
        tl.atomic_add(planes + pixel[None, :], total * weight[None, :], used, sem="relaxed")
    else:
        total += tl.load(planes + pixel[None, :], used, 0).to(total.dtype) * weight[None, :]
    return total


@exact_kernel
def _align(
    pooled: Block, field: Block, boxes: Block, indices: Block, images: Count, channels: Count, height: Count,
    width: Count, rows: Count, columns: Count, ratio: Count, aligned: Count, scale: tl.float64, claim: Block,
    note: Block, number: Count, transposed: tl.constexpr, depth: tl.constexpr, span: tl.constexpr,
) -> None:  # fmt: skip
    across, down = tl.cdiv(rows * columns, span), tl.cdiv(channels, depth)
    box = program(0) // (across * down)
    bin = program(0) % across * span + tl.arange(0, span)
    channel = (program(0) // across % down * depth + tl.arange(0, depth))[:, None]
    if indices is None:
        corners, owner = boxes + 5 * box + 1, tl.load(boxes + 5 * box)
    else:
        corners, owner = boxes + 4 * box, tl.load(indices + box).to(tl.float64)
    left, top = tl.load(corners) * scale, tl.load(corners + 1) * scale
    right, bottom = tl.load(corners + 2) * scale, tl.load(corners + 3) * scale
    valid = (owner >= 0) & (owner < images.to(tl.float64)) & (owner == tl.floor(owner))
    valid &= (tl.abs(left) <= _FARTHEST) & (tl.abs(top) <= _FARTHEST)
    valid &= (tl.abs(right) <= _FARTHEST) & (tl.abs(bottom) <= _FARTHEST)
    report(claim, note, number, bin == tl.where(valid, -1, 0), box + bin, bin, images)

    real, sampled = bin < rows * columns, bin < tl.where(valid, rows * columns, 0)
    y_origin, y_first, y_gap, y_samples, y_turns = _axis(
        top, bottom, bin // columns, sampled, rows, height, ratio, aligned
    )
    x_origin, x_first, x_gap, x_samples, x_turns = _axis(
        left, right, bin % columns, sampled, columns, width, ratio, aligned
    )
    planes = field + (tl.where(valid, owner, 0).to(tl.int64) * channels + channel) * height * width
    cells = pooled + (box * channels + channel) * rows * columns + bin[None, :]
    live, total = (channel < channels) & real[None, :], sums((depth, span), pooled)
    share = tl.where(valid, 1 / tl.maximum(y_samples * x_samples, 1), 0).to(total.dtype)
    if transposed:
        total = tl.load(cells, live, 0).to(total.dtype)
    for row in range(y_turns):
        y, upper, lower = _taps(y_origin, y_first + row, y_gap, y_samples, height, total.dtype)
        for column in range(x_turns):
            x, before, after = _taps(x_origin, x_first + column, x_gap, x_samples, width, total.dtype)
            pixel, before, after = y * width + x, before * share, after * share
            total = _visit(total, planes, pixel, upper * before, live, transposed)
            total = _visit(total, planes, pixel + 1, upper * after, live, transposed)
            total = _visit(total, planes, pixel + width, lower * before, live, transposed)
            total = _visit(total, planes, pixel + width + 1, lower * after, live, transposed)
    if not transposed:
        tl.store(cells, total, live)


@entry("Triton")
def box_bins(
    spec: Spec, x: Tensor, boxes: Tensor, indices: Tensor | None, *, shape: tuple[int, ...],
    bins: tuple[int, ...], scale: float, ratio: int, aligned: bool, transposed: bool,
) -> Tensor:  # fmt: skip
    if transposed and torch.are_deterministic_algorithms_enabled():
        raise UseHost("backwards, with deterministic algorithms,")
    out = x.new_zeros(shape, dtype=wide(x.dtype)) if transposed else empty(spec, x.device)
    span = power_of_two(bins[0] * bins[1], 16, _BINS)
    depth = _CHANNELS * _BINS // span
    _align[(len(boxes) * blocks(bins[0] * bins[1], span) * blocks(shape[1], depth),)](
        *((x, out) if transposed else (out, x)), boxes.double(), None if indices is None else indices.long(),
        *shape, *bins, ratio, int(aligned), scale, *reporting(x.device, _BAD_BOX), transposed, depth, span,
    )  # fmt: skip
    return out
