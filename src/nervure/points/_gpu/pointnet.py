"""The searches of PointNet++. Small clouds are scanned in one launch, and large ones get trees."""

import math
from typing import Any

import torch
import triton.language as tl

from nervure._device.kernel import Block, Count, blocks, exact_kernel, helper, program
from nervure._device.ops import entry
from nervure._op import Spec
from nervure.points._cpu.tree import LAST
from nervure.points._gpu.nearest import as_bits, fill_nearest, lowest
from nervure.points._gpu.tree import TILE, planted_batch
from nervure.points._gpu.walk import L2, measure, tile_rows
from nervure.points._gpu.within import checked_radii, just_below
from nervure.points._gpu.words import any_set, packed, pop

_MOST_POINTS, _MOST_PAIRS = 1 << 14, 1 << 28  # for a scan, which then costs about as much as building trees
_LANES = 8


@helper
def _queries(per_item: Block, lanes: tl.constexpr) -> tuple[Block, Block, Block]:
    """This program's item, its rows of the queries, and which of those are its own."""
    across = (per_item + lanes - 1) // lanes
    item, at = program(0) // across, program(0) % across * lanes + tl.arange(0, lanes)
    return item, item * per_item + tl.minimum(at, per_item - 1), at < per_item


@exact_kernel
def _scan_balls(
    out: Block, points: Block, centres: Block, ball: Block, count: Count, per_item: Count, k: Count,
    width: tl.constexpr, lanes: tl.constexpr, size: tl.constexpr,
) -> None:  # fmt: skip
    item, row, live = _queries(per_item, lanes)
    points, queries, reach = points + item * count * width, centres + row * width, tl.load(ball)
    seen, first, tile = tl.where(live, 0, k), tl.zeros([lanes], tl.int32), tl.zeros([], tl.int32)
    while (tile * size < count) & (tl.min(seen) < k):
        rows, inside = tile_rows(tile, 0, count, size)
        words = packed(inside & (measure(queries, points, None, rows, L2, width) < reach))
        while any_set(tl.where(seen < k, words, 0)):
            fits = (words != 0) & (seen < k)
            offset, words = pop(words)
            tl.store(out + row * k + seen, tile * size + offset, fits)
            first = tl.where(fits & (seen == 0), tile * size + offset, first)
            seen += fits.to(tl.int64)
        tile += 1
    while tl.min(seen) < k:
        at = seen[:, None] + tl.arange(0, 32)
        tl.store(out + row[:, None] * k + at, first[:, None], at < k)
        seen += 32


@exact_kernel
def _scan_three(
    out_distance: Block, out_index: Block, points: Block, centres: Block, count: Count, per_item: Count,
    width: tl.constexpr, lanes: tl.constexpr, size: tl.constexpr,
) -> None:  # fmt: skip
    real: tl.constexpr = points.dtype.element_ty
    item, row, live = _queries(per_item, lanes)
    points, queries = points + item * count * width, centres + row * width
    infinite = as_bits(tl.full([lanes], float("inf"), real))
    none, zero, tile = infinite + 1, tl.zeros([lanes], tl.int32), tl.zeros([], tl.int32)
    a, b, c, i, j, k = none, none, none, zero, zero, zero  # rising distances, and their indices
    while tile * size < count:
        rows, inside = tile_rows(tile, 0, count, size)
        found = measure(queries, points, None, rows, L2, width)
        found = tl.where(inside & (found == found), as_bits(found), none[None, :])
        indices = tile * size + tl.arange(0, size)[:, None]
        while tl.max((tl.min(found, 0) < c).to(tl.int32)) > 0:
            d, index = lowest(found, indices)
            c, k = tl.minimum(c, tl.maximum(b, d)), tl.where(d < b, j, tl.where(d < c, index, k))
            b, j = tl.minimum(b, tl.maximum(a, d)), tl.where(d < a, i, tl.where(d < b, index, j))
            a, i = tl.minimum(a, d), tl.where(d < a, index, i)
            found = tl.where(indices == index[None, :], none[None, :], found)
        tile += 1
    for rank in tl.static_range(3):
        largest = tl.minimum((a, b, c)[rank], infinite - 1)  # the largest finite float
        tl.store(out_distance + 3 * row + rank, largest.to(real, bitcast=True), live)
        tl.store(out_index + 3 * row + rank, (i, j, k)[rank], live)


def _scan(points: torch.Tensor, queries: torch.Tensor) -> tuple[int] | None:
    """The grid, if a scan is the faster."""
    items, count, width = points.shape
    small = width and count <= _MOST_POINTS and items * count * queries.shape[1] <= _MOST_PAIRS
    return (items * blocks(queries.shape[1], _LANES),) if small else None


def _rows(caller: str, k: int, ball: torch.Tensor | None, **arrays: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Search the first of `arrays` for the second: local indices, distances, and which places were filled."""
    points, queries = arrays.values()
    tree, probes = (planted_batch(caller, *item) for item in arrays.items())
    distance = points.new_full((*queries.shape[:2], k), math.inf)
    index = torch.full_like(distance, LAST, dtype=torch.int32)
    splits = torch.arange(len(probes.order) + 1, device=points.device) * k
    fill_nearest(index.view(-1), distance.view(-1), splits, tree, probes, min(k, points.shape[1]), "L2", ball)
    starts = torch.arange(len(points), dtype=torch.int32, device=points.device) * points.shape[1]
    return index - starts[:, None, None], distance, index != LAST


@entry("Triton", on_host=("radius",))
def ball_members(spec: Spec, xyz: torch.Tensor, center: torch.Tensor, radius: Any, *, k: int) -> torch.Tensor:
    ball = checked_radii("ball_query", radius, xyz.device).to(xyz.dtype).square()
    if (grid := _scan(xyz, center)) is None:
        index, _, filled = _rows("ball_query", k, just_below(ball), xyz=xyz, center=center)
        return torch.where(filled, index, index[..., :1] * filled[..., :1])
    out, (_, count, width) = xyz.new_empty(spec.shape, dtype=torch.int32), xyz.shape
    _scan_balls[grid](out, xyz, center, ball, count, center.shape[1], k, width, _LANES, TILE, num_warps=1)
    return out


@entry("Triton")
def three_nearest(specs: Any, queries: torch.Tensor, points: torch.Tensor) -> tuple[torch.Tensor, ...]:
    if (grid := _scan(points, queries)) is None:
        index, distance, filled = _rows("three_nn", 3, None, data_pts=points, query_pts=queries)
        return distance.clamp_(max=torch.finfo(distance.dtype).max), index * filled
    out = points.new_empty(specs[0].shape), points.new_empty(specs[1].shape, dtype=torch.int32)
    # A distance that is infinite then comes only from an overflow, which still makes a neighbour.
    clouds = [x.nan_to_num(math.nan, math.nan, math.nan) for x in (points, queries)]
    _, count, width = points.shape
    _scan_three[grid](*out, *clouds, count, queries.shape[1], width, _LANES, TILE, num_warps=1)
    return out
