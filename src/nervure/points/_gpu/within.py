"""The points within a distance of each query. One walk counts them, and a second writes them in place."""

import math
from typing import Any

import numpy as np
import torch
import triton.language as tl

from nervure._device import checks
from nervure._device.kernel import Block, Count, exact_kernel
from nervure._device.ops import entry
from nervure._device.tensors import DTYPES, upload
from nervure._op import UNKNOWN
from nervure.points._cpu.packets import METRICS
from nervure.points._cpu.tree import Tree
from nervure.points._gpu import tree as trees
from nervure.points._gpu.padding import room, row_splits, running
from nervure.points._gpu.walk import LINF, extent, lanes_for, measure, next_tile, packet, packets, tile_rows
from nervure.points._gpu.words import any_set, packed, pop
from nervure.points._search_ops import check_radii

_HOPELESS = 1 << 38  # neighbours, which no GPU can hold. Counting stops there, so a huge radius fails soon.


@exact_kernel
def _find_within(
    counts: Block, total: Block, most: Count, out_index: Block, out_distance: Block, splits: Block,
    limits: Block, scales: Block, step: Count, query_coords: Block, query_order: Block, query_links: Block,
    query_nodes: Count, items: Count, coords: Block, order: Block, links: Block, nodes: Count, lower: Block,
    upper: Block, base: Count, metric: tl.constexpr, width: tl.constexpr, apart: tl.constexpr,
    lanes: tl.constexpr, size: tl.constexpr, fan_bits: tl.constexpr,
) -> None:  # fmt: skip
    item, first, end = packet(query_links, query_nodes, items, lanes)
    low, high = extent(links, nodes, item)
    busy = (first < end) & (low < high)
    if counts is not None:
        busy &= tl.atomic_add(total, 0, sem="relaxed") < most
    if busy:
        live, place = first + tl.arange(0, lanes) < end, tl.minimum(first + tl.arange(0, lanes), end - 1)
        queries, row = query_coords + place * width, tl.load(query_order + place).to(tl.int64)
        reach, seen = tl.where(live, tl.load(limits + row * step), -1), tl.zeros([lanes], tl.int32)
        if counts is None:
            begin = tl.load(splits + row)
            length = (tl.load(splits + row + 1) - begin).to(tl.int32)  # less than was found, if `size` is
        tile, stop = (low // size).to(tl.int32), ((high - 1) // size + 1).to(tl.int32)
        while tile < stop:
            tile = next_tile(
                tile, stop, lower, upper, None, base, queries, reach, None, None, metric, width, fan_bits
            )
            if tile < stop:
                rows, inside = tile_rows(tile, low, high, size)
                hit = inside & (measure(queries, coords, None, rows, metric, width) <= reach[None, :])
                if apart:
                    hit &= measure(queries, coords, None, rows, LINF, width) > 0
                if counts is not None:
                    seen += tl.sum(hit.to(tl.int32), 0)
                else:
                    words = packed(hit)
                    while any_set(words):
                        fits = (words != 0) & (seen < length)
                        offset, words = pop(words)
                        point = tile.to(tl.int64) * size + offset
                        tl.store(out_index + begin + seen, tl.load(order + point), fits)
                        if out_distance is not None:
                            distance = tl.max(
                                measure(queries, coords, None, point[None, :], metric, width), 0
                            )
                            if scales is not None:
                                distance /= tl.load(scales + row * step)
                            tl.store(out_distance + begin + seen, distance, fits)
                        seen += fits.to(tl.int32)
                tile += 1
        if counts is not None:
            tl.store(counts + row, seen, live)
            tl.atomic_add(total, tl.sum(seen.to(tl.int64)), sem="relaxed")


def checked_radii(caller: str, radii: Any, device: torch.device) -> torch.Tensor:
    if isinstance(radii, np.ndarray):
        check_radii(caller, radii)
        return upload(radii, device)
    name = "radii[{position}]" if radii.ndim else "radius"
    checks.later(radii.double() >= 0, f"{caller}: {name} must be 0 or more.")
    return radii


def just_below(limits: torch.Tensor) -> torch.Tensor:
    return torch.nextafter(limits, torch.full_like(limits, -math.inf))


@entry("Triton", on_host=("radii",))
def points_within(
    specs: Any, tree: Tree, queries: Tree, radii: Any, *, caller: str, metric: str, apart: bool, wide: bool,
    distances: bool, strict: bool, normalize: bool, size: int,
) -> tuple[torch.Tensor, ...]:  # fmt: skip
    scales = checked_radii(caller, radii, tree.coords.device).to(tree.coords.dtype)
    scales = scales * scales if metric == "L2" else scales
    limits, lanes = just_below(scales) if strict else scales, lanes_for(queries)
    (grid, cut), (lower, upper, _, base) = packets(queries, lanes), trees.levels(tree)

    def walk(*arguments: Any) -> None:
        _find_within[grid](
            *arguments, radii.ndim, queries.coords, queries.order, *cut, tree.coords, tree.order, tree.links,
            len(tree.boxes), lower, upper, base, METRICS[metric], tree.coords.shape[1], apart, lanes,
            trees.TILE, trees.FAN_BITS, num_warps=1,
        )  # fmt: skip

    counts = queries.links.new_zeros(len(queries.order))
    walk(counts, counts.new_zeros(1, dtype=torch.int64), _HOPELESS, None, None, None, limits, None)
    splits = running(counts)
    length = room(caller, "neighbours", splits[-1], size)
    index = splits.new_empty(length, dtype=DTYPES[specs[0].dtype])
    distance = tree.coords.new_empty(length if distances else 0)
    if size != UNKNOWN:
        index.fill_(-1)
        distance.zero_()
        splits.clamp_(max=size)
    scaled = scales if distances and normalize else None
    walk(None, None, 0, index, distance if distances else None, splits, limits, scaled)
    return index, splits, distance


@entry("PyTorch", on_host=("splits", "radius"), strided=True)
def item_buckets(specs: Any, points: torch.Tensor, splits: Any, radius: Any) -> tuple[torch.Tensor, ...]:
    caller = "build_spatial_hash_table"
    checked_radii(caller, radius, points.device)
    splits = row_splits(caller, "points_row_splits", splits, points)
    index, buckets = (torch.arange(len(x), dtype=torch.int32, device=points.device) for x in (points, splits))
    return index, splits, buckets
