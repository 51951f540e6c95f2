"""The k nearest points of each query, by distance and then by index.

A query keeps its best in slots, unsorted, and a better point replaces the worst. A distance is held as its
bits, which are ordered as it is and leave room for marks on both sides. An index is held less `LAST`, so an
empty slot can hold its own number, and still come after every point.
"""

from typing import Any

import torch
import triton.language as tl

from nervure._device.kernel import Block, Count, blocks, exact_kernel, helper, kernel, power_of_two, program
from nervure._device.ops import entry
from nervure._device.tensors import DTYPES
from nervure._op import UNKNOWN
from nervure.points._cpu.packets import METRICS
from nervure.points._cpu.tree import Tree
from nervure.points._gpu import tree as trees
from nervure.points._gpu.padding import owners, room, running, taken
from nervure.points._gpu.walk import LAST, extent, lanes_for, measure, next_tile, packet, packets, tile_rows

_MOST_SLOTS = 256  # more neighbours take several launches, of which each goes on from the last one found
_SLOT_BYTES = 2048  # of a warp's distances


@helper
def as_bits(distance: Block) -> Block:
    return distance.to(tl.int64 if distance.dtype == tl.float64 else tl.int32, bitcast=True)


@helper
def _before(distance: Block, index: Block, other: Block, other_index: Block) -> Block:
    return (distance < other) | ((distance == other) & (index < other_index))


@helper
def lowest(distances: Block, indices: Block) -> tuple[Block, Block]:
    distance = tl.min(distances, 0)
    return distance, tl.min(tl.where(distances == distance[None, :], indices, LAST), 0)


@helper
def _highest(distances: Block, indices: Block) -> tuple[Block, Block]:
    distance = tl.max(distances, 0)
    return distance, tl.max(tl.where(distances == distance[None, :], indices, -LAST), 0)


@helper
def _enough(
    queries: Block, home: Block, coords: Block, low: Block, high: Block, count: Block, metric: tl.constexpr,
    width: tl.constexpr,
) -> Block:  # fmt: skip
    """A distance within which each query has `count` points: those before its `home`, or those after it."""
    reach = tl.full(home.shape, float("inf"), coords.dtype.element_ty)
    if count <= high - low:
        for side in range(2):  # the curve seldom jumps on both
            first = tl.minimum(tl.maximum(home - side * count, low), high - count)
            farthest, seen = tl.zeros_like(reach), count * 0
            while seen < count:
                rows = first[None, :] + tl.minimum(seen + tl.arange(0, 8), count - 1)[:, None]
                farthest = tl.maximum(
                    farthest, tl.max(measure(queries, coords, None, rows, metric, width), 0)
                )
                seen += 8
            reach = tl.minimum(reach, farthest)
    return reach


@exact_kernel
def _find_nearest(
    out_index: Block, out_distance: Block, splits: Block, done: Count, ball: Block, homes: Block,
    query_coords: Block, query_order: Block, query_links: Block, query_nodes: Count, items: Count,
    coords: Block, order: Block, links: Block, nodes: Count, lower: Block, upper: Block, least: Block,
    base: Count, metric: tl.constexpr, width: tl.constexpr, resumed: tl.constexpr, slots: tl.constexpr,
    lanes: tl.constexpr, size: tl.constexpr, fan_bits: tl.constexpr,
) -> None:  # fmt: skip
    real: tl.constexpr = coords.dtype.element_ty
    item, first, end = packet(query_links, query_nodes, items, lanes)
    low, high = extent(links, nodes, item)
    if (first < end) & (low < high):
        live, place = first + tl.arange(0, lanes) < end, tl.minimum(first + tl.arange(0, lanes), end - 1)
        queries, row = query_coords + place * width, tl.load(query_order + place).to(tl.int64)
        begin = tl.load(splits + row) + done
        wanted = tl.where(live, tl.minimum(tl.load(splits + row + 1) - begin, slots), 0).to(tl.int32)
        home = place
        if homes is not None:
            home = tl.load(homes + place)
        if ball is None:
            cap = as_bits(_enough(queries, home, coords, low, high, done + tl.max(wanted), metric, width))
        else:
            cap = as_bits(tl.load(ball))
        cap = tl.where(wanted > 0, cap, -1)
        if resumed:
            floor = as_bits(tl.load(out_distance + begin - 1, wanted > 0, 0))[None, :]
            floor_index = tl.load(out_index + begin - 1, wanted > 0, 0).to(tl.int32)[None, :] - LAST
        infinite = as_bits(tl.full([], float("inf"), real))
        chosen = tl.broadcast_to(tl.arange(0, slots)[:, None], [slots, lanes])
        best = tl.where(chosen < wanted[None, :], infinite, -1)
        worst, worst_index = _highest(best, chosen)
        # The tiles from the packet's own on come first, so that those before them meet tight bounds.
        own = (tl.minimum(tl.maximum(tl.min(home), low), high - 1) // size).to(tl.int32)
        for turn in range(2):
            tile = tl.where(turn == 0, own, (low // size).to(tl.int32))
            stop = tl.where(turn == 0, ((high - 1) // size + 1).to(tl.int32), own)
            while tile < stop:
                reach = tl.minimum(cap, worst) if ball is None else cap
                tile = next_tile(
                    tile, stop, lower, upper, least, base, queries, reach.to(real, bitcast=True),
                    worst.to(real, bitcast=True), tl.minimum(worst_index, 0) + LAST, metric, width, fan_bits,
                )  # fmt: skip
                if tile < stop:
                    rows, inside = tile_rows(tile, low, high, size)
                    found = as_bits(measure(queries, coords, None, rows, metric, width))
                    indices = (tl.load(order + rows).to(tl.int32) - LAST)[:, None]
                    counts = inside & (found <= reach[None, :])
                    if ball is not None:  # all the points inside tie, which leaves the lowest indices
                        found = tl.zeros_like(found)
                    if resumed:
                        counts &= _before(floor, floor_index, found, indices)
                    found = tl.where(counts, found, infinite + 1)
                    distance, index = lowest(found, indices)
                    enters = _before(distance, index, worst, worst_index)
                    while tl.max(enters.to(tl.int32)) > 0:
                        replaced = enters[None, :] & (chosen == worst_index[None, :])
                        best = tl.where(replaced, distance[None, :], best)
                        chosen = tl.where(replaced, index[None, :], chosen)
                        worst, worst_index = _highest(best, chosen)
                        found = tl.where(indices == index[None, :], infinite + 1, found)
                        distance, index = lowest(found, indices)
                        enters = _before(distance, index, worst, worst_index)
                    tile += 1
        while tl.max(wanted) > 0:
            wanted -= 1
            tl.store(out_index + begin + wanted, tl.minimum(worst_index, 0) + LAST, wanted >= 0)
            tl.store(out_distance + begin + wanted, worst.to(real, bitcast=True), wanted >= 0)
            best = tl.where(chosen == worst_index[None, :], -1, best)
            worst, worst_index = _highest(best, chosen)


def fill_nearest(
    index: torch.Tensor, distance: torch.Tensor, splits: torch.Tensor, tree: Tree, queries: Tree, k: int,
    metric: str, ball: torch.Tensor | None = None,
) -> None:  # fmt: skip
    """Fill the row, of at most `k` places, of each finite query whose item has a finite point.

    A place that no point takes gets `LAST`. With `ball`, take the lowest indices among the points that are at
    most that far.
    """
    k = min(k, len(tree.order), len(index))
    if not k:
        return
    slots = power_of_two(k, min(4, _MOST_SLOTS), _MOST_SLOTS)
    lanes = min(lanes_for(queries), _SLOT_BYTES // (slots * distance.element_size()))
    grid, cut = packets(queries, lanes)
    homes, levels = trees.places(tree, queries), trees.levels(tree)
    for done in range(0, k, slots):
        _find_nearest[grid](
            index, distance, splits, done, ball, homes, queries.coords, queries.order, *cut, tree.coords,
            tree.order, tree.links, len(tree.boxes), *levels, METRICS[metric], tree.coords.shape[1], done > 0,
            slots, lanes, trees.TILE, trees.FAN_BITS, num_warps=1,
        )  # fmt: skip


@kernel
def _count_nearest(
    counts: Block, k: Count, query_order: Block, query_links: Block, query_nodes: Count, items: Count,
    links: Block, nodes: Count, lanes: tl.constexpr,
) -> None:  # fmt: skip
    item, first, end = packet(query_links, query_nodes, items, lanes)
    low, high = extent(links, nodes, item)
    place = first + tl.arange(0, lanes)
    tl.store(counts + tl.load(query_order + place, place < end, 0), tl.minimum(high - low, k), place < end)


def nearest_list(
    caller: str, tree: Tree, queries: Tree, k: int, metric: str, dtype: torch.dtype, size: int
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    counts, (grid, cut) = queries.links.new_zeros(len(queries.order)), packets(queries, 256)
    _count_nearest[grid](counts, k, queries.order, *cut, tree.links, len(tree.boxes), 256)
    splits = running(counts)
    length = room(caller, "neighbours", splits[-1], size)
    index, distance = splits.new_full((length,), -1, dtype=dtype), tree.coords.new_zeros(length)
    fill_nearest(index, distance, splits.clamp_(max=length), tree, queries, k, metric)
    return index, splits, distance


@kernel
def _mark_apart(
    out: Block, index: Block, distance: Block, rows: Block, points: Block, queries: Block, length: Count,
    width: tl.constexpr, size: tl.constexpr,
) -> None:  # fmt: skip
    at = program(0) * size + tl.arange(0, size)
    point, row = tl.load(index + at, at < length, -1).to(tl.int64), tl.load(rows + at, at < length, 0)
    same = (point >= 0) & (tl.load(distance + at, at < length, 1) == 0)  # a tiny distance may round to 0 too
    for axis in range(width):
        same &= tl.load(points + point * width + axis, same, 0) == tl.load(
            queries + row * width + axis, same, 0
        )
    tl.store(out + at, (point >= 0) & ~same, at < length)


def _restored(tree: Tree) -> torch.Tensor:
    return torch.empty_like(tree.coords).index_copy_(0, tree.order.long(), tree.coords)


@entry("Triton")
def nearest_points(
    specs: Any, tree: Tree, queries: Tree, *, caller: str, k: int, metric: str, apart: bool, wide: bool,
    distances: bool, size: int,
) -> tuple[torch.Tensor, ...]:  # fmt: skip
    most = len(queries.order) * min(k, len(tree.order)) if apart and size != UNKNOWN else size
    index, splits, distance = nearest_list(caller, tree, queries, k, metric, DTYPES[specs[0].dtype], most)
    if apart:
        keep, rows = torch.empty_like(index, dtype=torch.bool), owners(splits, len(index))
        _mark_apart[(blocks(len(index), 256),)](
            keep, index, distance, rows, _restored(tree), _restored(queries), len(index),
            tree.coords.shape[1], 256,
        )  # fmt: skip
        kept = running(keep)
        rows = owners(kept, room(caller, "neighbours", kept[-1], size))
        index, distance, splits = taken(index, rows, -1), taken(distance, rows, 0), kept[splits]
        splits.clamp_(max=len(rows))
    return index, splits, distance if distances else distance.new_empty(0)
