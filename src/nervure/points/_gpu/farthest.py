"""Farthest point sampling, with one program for each item.

A point's gap is its distance from the nearest sample, or -1 if it is not finite. A small cloud stays in
registers. A large one is cut into tiles, and a new sample visits only those whose gaps it can narrow.
"""

import math
from typing import Any

import numpy as np
import torch
import triton.language as tl

from nervure._device.kernel import Block, Count, blocks, exact_kernel, helper, power_of_two, program
from nervure._device.ops import entry
from nervure._device.tensors import download, upload
from nervure._op import Spec
from nervure.points._gpu.tree import is_finite, planted_batch
from nervure.points._gpu.walk import LAST
from nervure.points._pointnet_search import first_samples

_HELD_BYTES = 1 << 15  # of one coordinate of a cloud. With two more and the gaps, half of an SM's registers.
_STEP, _MOST_TILES = 256, 1024


@helper
def _axis(point: Block, used: Block, axis: tl.constexpr, width: tl.constexpr) -> Block:
    return tl.load(point + axis, used & (axis < width), 0)


@exact_kernel
def _sample_held(
    out: Block, points: Block, first: Block, count: Count, samples: Count, width: tl.constexpr,
    size: tl.constexpr,
) -> None:  # fmt: skip
    points, out, at = points + program(0) * count * width, out + program(0) * samples, tl.arange(0, size)
    own, used = points + at * width, at < count
    x, y, z = _axis(own, used, 0, width), _axis(own, used, 1, width), _axis(own, used, 2, width)
    gaps = tl.where(used & is_finite(x) & is_finite(y) & is_finite(z), float("inf"), -1.0).to(x.dtype)
    newest, sample = tl.load(first + program(0)), samples * 0 + 1
    tl.store(out, newest)
    while sample < samples:
        point, real = points + newest * width, newest < count
        dx, dy = x - _axis(point, real, 0, width), y - _axis(point, real, 1, width)
        dz = z - _axis(point, real, 2, width)
        distance = dx * dx + dy * dy + dz * dz
        gaps = tl.where(distance < gaps, distance, gaps)
        newest = tl.argmax(gaps, 0)
        tl.store(out + sample, newest)
        sample += 1


@helper
def _widest(gaps: Block, holders: Block) -> tuple[Block, Block]:
    gap = tl.max(gaps)
    return gap, tl.min(tl.where(gaps == gap, holders, LAST))


@exact_kernel
def _sample_tiled(
    out: Block, points: Block, first: Block, coords: Block, order: Block, gaps: Block, lower: Block,
    upper: Block, count: Count, samples: Count, span: Count, tiles: Count, width: tl.constexpr,
    slots: tl.constexpr, size: tl.constexpr,
) -> None:  # fmt: skip
    real: tl.constexpr = points.dtype.element_ty
    low, out, slot = program(0) * count, out + program(0) * samples, tl.arange(0, slots)
    widest, holder = tl.full([slots], -1, real), tl.full([slots], LAST, tl.int32)
    newest, sample = low + tl.load(first + program(0)), samples * 0 + 1
    tl.store(out, newest - low)
    while sample < samples:
        point, reach = points + newest * width, tl.zeros([slots], real)
        for axis in range(width):
            x, box = tl.load(point + axis), (program(0) * width + axis) * tiles + slot
            below, above = (
                tl.load(lower + box, slot < tiles, 0) - x,
                x - tl.load(upper + box, slot < tiles, 0),
            )
            outside = tl.maximum(tl.maximum(below, above), 0)
            reach += outside * outside
        waiting = tl.where((slot < tiles) & ((sample == 1) | ~(reach >= widest)), slot, slots)
        tile = tl.min(waiting)
        while tile < slots:
            most, who = tl.full([size], -1, real), tl.full([size], LAST, tl.int32)
            begin, end = low + tile * span, low + tl.minimum((tile + 1) * span, count)
            while begin < end:
                at, distance = begin + tl.arange(0, size), tl.zeros([size], real)
                for axis in range(width):
                    offset = tl.load(coords + at * width + axis, at < end, 0) - tl.load(point + axis)
                    distance += offset * offset
                gap, index = (
                    tl.load(gaps + at, at < end, -1),
                    tl.load(order + at, at < end, LAST).to(tl.int32),
                )
                tl.store(gaps + at, distance, distance < gap)
                gap = tl.where(distance < gap, distance, gap)
                wins = (gap > most) | ((gap == most) & (index < who))
                most, who = tl.where(wins, gap, most), tl.where(wins, index, who)
                begin += size
            top, best = _widest(most, who)
            widest, holder = tl.where(slot == tile, top, widest), tl.where(slot == tile, best, holder)
            waiting = tl.where(slot == tile, slots, waiting)
            tile = tl.min(waiting)
        tl.debug_barrier()  # the next sample reads these gaps
        _, winner = _widest(widest, holder)
        newest = winner.to(tl.int64)
        tl.store(out + sample, newest - low)
        sample += 1


@entry("Triton", on_host=("first",))
def farthest_points(
    spec: Spec, points: torch.Tensor, first: Any, *, caller: str, samples: int, seeded: bool, wide: bool
) -> torch.Tensor:
    out, (items, count, width) = points.new_empty(spec.shape, dtype=torch.int32), points.shape
    if not out.numel():
        return out
    given = first if isinstance(first, np.ndarray) else download(first)
    starts = np.broadcast_to(first_samples(caller, tuple(points.shape), given, seeded), items)
    first = upload(starts.astype(np.int32), points.device)
    if 1 <= width <= 3 and count * points.element_size() <= _HELD_BYTES:
        size = power_of_two(count, least=256)
        _sample_held[(items,)](
            out, points, first, count, samples, width, size, num_warps=min(size // 256, 16)
        )
        return out
    coords, order, _, _ = planted_batch(caller, "points", points)
    span = _STEP * blocks(count, _STEP * _MOST_TILES)
    tiles = blocks(count, span)
    rows = torch.arange(tiles * span, device=points.device).clamp_(max=count - 1)
    tiled = coords.view(points.shape).index_select(1, rows).view(items, tiles, span, width)
    lower, upper = (x.mT.contiguous() for x in (tiled.amin(2), tiled.amax(2)))
    gaps = coords.new_full((len(coords),), -1).masked_fill_(coords.isfinite().all(1), math.inf)
    _sample_tiled[(items,)](
        out, points, first, coords, order, gaps, lower, upper, count, samples, span, tiles, width,
        128 if tiles <= 128 else _MOST_TILES, _STEP,
    )  # fmt: skip
    return out
