"""Weighted gathers along the last axis. The adjoint sorts the taps by source, so it needs no atomics."""

from typing import Any

import torch
import triton.language as tl

from nervure._device import checks
from nervure._device.checks import report
from nervure._device.kernel import Block, Count, blocks, kernel, program
from nervure._device.ops import entry
from nervure._device.tensors import empty, spec_of
from nervure._op import Spec
from nervure.points._arguments import check_integers
from nervure.points._gpu import segments
from nervure.points._gpu.ragged import grouped

_POINTS, _CHANNELS = 128, 8  # of a program


@kernel
def _blend(
    out: Block, x: Block, index: Block, weights: Block, sources: Count, targets: Count, channels: Count,
    taps: tl.constexpr, depth: tl.constexpr, size: tl.constexpr,
) -> None:  # fmt: skip
    across, down = (targets + size - 1) // size, (channels + depth - 1) // depth
    item, target = program(0) // across // down, program(0) % across * size + tl.arange(0, size)
    channel = program(0) // across % down * depth + tl.arange(0, depth)[:, None]
    row, used = item * channels + channel, (channel < channels) & (target < targets)[None, :]
    total = tl.zeros([depth, size], x.dtype.element_ty)
    for tap in tl.static_range(taps):
        at = (item * targets + target) * taps + tap
        source, weight = tl.load(index + at, target < targets, 0), tl.load(weights + at, target < targets, 0)
        total += weight[None, :] * tl.load(x + row * sources + source[None, :], used, 0)
    tl.store(out + row * targets + target[None, :], total, used)


@entry("Triton")
def blend_sources(
    spec: Spec, x: torch.Tensor, index: torch.Tensor, weights: torch.Tensor, *, caller: str, sources: int,
    adjoint: bool,
) -> torch.Tensor:  # fmt: skip
    check_integers(caller, "the indices", spec_of(index))
    (items, targets, taps), channels = index.shape, x.shape[1]
    index = checks.indices(caller, "indices.flat", index, sources)
    if not adjoint:
        out, grid = empty(spec, x.device), (items * blocks(channels, _CHANNELS) * blocks(targets, _POINTS),)
        _blend[grid](out, x, index, weights, sources, targets, channels, taps, _CHANNELS, _POINTS)
        return out
    index += torch.arange(items, device=x.device)[:, None, None] * sources
    order, starts = grouped(index.view(-1), items * sources)
    rows = x.mT.contiguous().view(items * targets, channels)
    sums = segments.sums(rows, order // taps, starts, weights=weights.view(-1)[order])
    return sums.view(items, sources, channels).mT


@kernel
def _find_corners(
    out_index: Block, out_weights: Block, coords: Block, count: Count, side: Count, claim: Block, note: Block,
    number: Count, size: tl.constexpr,
) -> None:  # fmt: skip
    across = (count + size - 1) // size
    item, point = program(0) // across, program(0) % across * size + tl.arange(0, size)
    corner = tl.arange(0, 8)[:, None]
    index, weights = tl.zeros([8, size], tl.int64), tl.full([8, size], 1, coords.dtype.element_ty)
    for axis in tl.static_range(3):
        place = (3 * item + axis) * count + point
        x = tl.load(coords + place, point < count, 0)
        inside = (x >= 0) & (x <= side - 1)
        report(claim, note, number, ~inside, place, place, side - 1)
        x = tl.where(inside, x, 0)[None, :]
        low, upper = x.to(tl.int32), (corner >> (2 - axis) & 1) == 1
        fraction = x - low.to(x.dtype)
        index = index * side + low + (upper & (fraction > 0)).to(tl.int32)
        weights *= tl.where(upper, fraction, 1 - fraction)
    at, used = (8 * item + corner) * count + point[None, :], (point < count)[None, :]
    tl.store(out_index + at, index, used)
    tl.store(out_weights + at, weights, used)


@entry("Triton")
def cell_corners(specs: Any, coords: torch.Tensor, *, caller: str, side: int) -> tuple[torch.Tensor, ...]:
    out, (items, _, count) = tuple(empty(spec, coords.device) for spec in specs), coords.shape
    message = f"{caller}: coords must be from 0 to {{bound}}, but its element {{position}} is not."
    launch = _find_corners[(items * blocks(count, _POINTS),)]
    launch(*out, coords, count, side, *checks.reporting(coords.device, message), _POINTS)
    return out
