"""Overlaps of rotated rectangles, measured in float64 as on the CPU, and non-maximum suppression.

Most pairs are far apart. So a lane first marks which of 32 boxes may meet its own, and then measures only
those: a warp takes as many turns as its busiest lane.
"""

import math
from typing import Any

import numpy as np
import torch
import triton.language as tl

from nervure._device import checks
from nervure._device.kernel import Block, Count, blocks, exact_kernel, helper, kernel, program
from nervure._device.ops import entry
from nervure._device.tensors import upload
from nervure._op import Spec
from nervure.errors import ArgumentError
from nervure.points._boxes import NAN_THRESHOLD
from nervure.points._gpu.padding import owners, room, running, taken
from nervure.points._gpu.words import any_set, packed, pop

# A box is a row of: its centre, the radius that holds it, its half sizes, its turn, and its heights.
_X, _Y, _RADIUS, _HALF_X, _HALF_Y, _COS, _SIN, _BOTTOM, _TOP, _FIELDS = map(tl.constexpr, range(10))
_STAGE = 2048  # boxes that are settled together, so that memory grows only in step with the number of boxes


def _described(
    centres: torch.Tensor, sizes: torch.Tensor, angles: torch.Tensor, *heights: Any
) -> torch.Tensor:
    """The rows of boxes. One that is not finite gets a NaN radius, and so overlaps nothing."""
    halves, heights = (sizes.abs() / 2).T, heights or (torch.zeros_like(angles), torch.ones_like(angles))
    rows = torch.stack([*centres.T, torch.hypot(*halves), *halves, angles.cos(), angles.sin(), *heights], 1)
    rows[:, _RADIUS.value].masked_fill_(~rows.isfinite().all(1), math.nan)
    return rows


@helper
def _clamp(x: Block, limit: Block) -> Block:
    return tl.minimum(tl.maximum(x, -limit), limit)


@helper
def _under_side(x0: Block, y0: Block, x1: Block, y1: Block, half_x: Block, half_y: Block) -> Block:
    left, right = _clamp(x0, half_x), _clamp(x1, half_x)
    run = tl.where(left != right, x1 - x0, 1)  # dividing by 0 takes a GPU's slow path
    a, b = y0 + (left - x0) / run * (y1 - y0), y0 + (right - x0) / run * (y1 - y0)
    low, high = tl.minimum(a, b), tl.maximum(a, b)
    floor, ceiling = _clamp(low, half_y), _clamp(high, half_y)
    above = tl.maximum(high, half_y) - tl.maximum(low, half_y)
    below = tl.minimum(high, -half_y) - tl.minimum(low, -half_y)
    integral = (ceiling - floor) * (floor + ceiling) * 0.5 + half_y * (above - below)
    mean = tl.where(high > low, integral / tl.where(high > low, high - low, 1), floor)
    return tl.where(left != right, (right - left) * mean, 0)


@helper
def _corner(x: Block, y: Block, u: Block, v: Block, cos: Block, sin: Block) -> tuple[Block, Block]:
    return x + u * cos + v * sin, y - u * sin + v * cos


@helper
def _iou(p: Block, q: Block) -> Block:
    """Of the rows at these pointers, in the frame of the first."""
    dx, dy = tl.load(q + _X) - tl.load(p + _X), tl.load(q + _Y) - tl.load(p + _Y)
    p_cos, p_sin, q_cos, q_sin = tl.load(p + _COS), tl.load(p + _SIN), tl.load(q + _COS), tl.load(q + _SIN)
    x, y = dx * p_cos - dy * p_sin, dx * p_sin + dy * p_cos
    cos, sin = q_cos * p_cos + q_sin * p_sin, q_sin * p_cos - q_cos * p_sin
    half_x, half_y = tl.load(p + _HALF_X), tl.load(p + _HALF_Y)
    u, v = tl.load(q + _HALF_X), tl.load(q + _HALF_Y)
    x0, y0 = _corner(x, y, -u, v, cos, sin)
    area, scale = tl.zeros_like(x), tl.zeros_like(x)
    for k in range(4):
        x1, y1 = _corner(x, y, tl.where(k < 2, u, -u), tl.where((k == 0) | (k == 3), v, -v), cos, sin)
        side = _under_side(x0, y0, x1, y1, half_x, half_y)
        area, scale, x0, y0 = area + side, scale + tl.abs(side), x1, y1
    p_low, p_high = tl.load(p + _BOTTOM), tl.load(p + _TOP)
    q_low, q_high = tl.load(q + _BOTTOM), tl.load(q + _TOP)
    p_volume, q_volume = 4 * half_x * half_y * (p_high - p_low), 4 * u * v * (q_high - q_low)
    shared = area * (tl.minimum(p_high, q_high) - tl.maximum(p_low, q_low))
    shared = tl.minimum(shared, tl.minimum(p_volume, q_volume))
    # Sides that cancel leave rounding, which must not count as an overlap at a threshold of 0.
    return tl.where((area > 1e-13 * scale) & (shared > 0), shared / (p_volume + q_volume - shared), 0)


@exact_kernel
def _measure_pairs(
    out: Block, a: Block, b: Block, a_count: Count, b_count: Count, alive: Block, threshold: Block
) -> None:
    # With `alive`, `b` is the end of `a`, and `out[j, w]` marks those of word `w` that would suppress `b[j]`.
    words = (a_count + 31) // 32
    word, lane = program(0) % words, tl.arange(0, 32)
    i, j = word * 32 + lane, program(0) // words * 32 + lane
    p, q = a + tl.minimum(i, a_count - 1) * _FIELDS, b + tl.minimum(j, b_count - 1) * _FIELDS
    used = i < a_count
    if alive is not None:
        used &= tl.load(alive + i, used, 0) != 0
    dx = tl.load(q + _X)[None, :] - tl.load(p + _X)[:, None]
    dy = tl.load(q + _Y)[None, :] - tl.load(p + _Y)[:, None]
    reach = tl.load(p + _RADIUS, used, float("nan"))[:, None] + tl.load(q + _RADIUS)[None, :]
    near, over = tl.where(j < b_count, packed(dx * dx + dy * dy < reach * reach), 0), tl.zeros([32], tl.int32)
    if alive is not None:
        better = tl.minimum(tl.maximum(a_count - b_count + j - word * 32, 0), 32)
        near &= ((1 << better) - 1).to(tl.int32)
    while any_set(near):
        busy = near != 0
        bit, near = pop(near)
        iou = _iou(a + (word * 32 + bit) * _FIELDS, q)
        if alive is None:
            tl.store(out + (word * 32 + bit) * b_count + j, iou, busy)
        else:
            over |= tl.where(busy & (iou > tl.load(threshold)), 1 << bit, 0)
    if alive is not None:
        tl.store(out + j * words + word, over, j < b_count)


def _measure(out: torch.Tensor, a: torch.Tensor, b: torch.Tensor, alive: Any, threshold: Any) -> None:
    grid = (blocks(len(a), 32) * blocks(len(b), 32),)
    _measure_pairs[grid](out, a, b, len(a), len(b), alive, threshold, num_warps=1)


def _rows(boxes: torch.Tensor) -> torch.Tensor:
    b = boxes.double()
    if b.shape[1] == 5:
        return _described(b[:, :2], b[:, 2:4], b[:, 4])
    return _described(b[:, 0:3:2], b[:, 3:6:2], b[:, 6], b[:, 1] - b[:, 4], b[:, 1])


@entry("Triton")
def box_overlaps(spec: Spec, a: torch.Tensor, b: torch.Tensor, *, caller: str, columns: int) -> torch.Tensor:
    out = a.new_zeros(spec.shape)
    _measure(out, _rows(a), _rows(b), None, None)
    return out


@kernel
def _sweep(
    alive: Block, beaten: Block, marks: Block, count: Count, stride: Count, words: tl.constexpr
) -> None:
    column, lane = tl.arange(0, words), tl.arange(0, 32)
    kept, word = tl.zeros([words], tl.int32), tl.zeros([], tl.int32)
    while word * 32 < count:
        j = word * 32 + lane
        threats = tl.load(marks + j[:, None] * stride + column, (j < count)[:, None] & (column < word), 0)
        free = (tl.load(beaten + j, j < count, 1) == 0) & (tl.max((threats & kept != 0).to(tl.int32), 1) == 0)
        peers, guess = tl.load(marks + j * stride + word, j < count, 0), packed(free)
        before = ~guess
        while (
            guess != before
        ):  # a box depends only on those before it, so each turn settles one more at least
            before, guess = guess, packed(free & (peers & guess == 0))
        kept = tl.where(column == word, guess, kept)
        tl.store(alive + j, guess >> lane & 1, j < count)
        word += 1


@entry("Triton", on_host=("threshold",))
def surviving_boxes(
    spec: Spec, boxes: torch.Tensor, scores: torch.Tensor, threshold: Any, *, size: int
) -> torch.Tensor:
    if isinstance(threshold, np.ndarray):
        if math.isnan(threshold):
            raise ArgumentError(NAN_THRESHOLD)
        threshold = upload(threshold, boxes.device).double()
    else:
        checks.later(~(threshold := threshold.double()).isnan(), NAN_THRESHOLD)
    # A radix sort would put a NaN whose sign is set first.
    ranking = scores.neg().masked_fill_(scores.isnan(), math.nan).argsort(stable=True)
    b = boxes[ranking].double()
    rows = _described((b[:, :2] + b[:, 2:4]) / 2, b[:, 2:4] - b[:, :2], b[:, 4])
    alive = torch.ones_like(ranking, dtype=torch.uint8)
    for start in range(0, len(rows), _STAGE):
        known, stage, settled = rows[: start + _STAGE], rows[start : start + _STAGE], start // 32
        marks = rows.new_empty((len(stage), blocks(len(known), 32)), dtype=torch.int32)
        _measure(marks, known, stage, alive, threshold)
        beaten = marks[:, :settled].any(1)
        _sweep[(1,)](alive[start:], beaten, marks[:, settled:], *marks.shape, _STAGE // 32)
    alive[1:].masked_fill_(threshold < 0, 0)  # even boxes that are apart overlap by more
    kept = running(alive)
    return taken(ranking, owners(kept, room("nms", "boxes to keep", kept[-1], size)), -1)
