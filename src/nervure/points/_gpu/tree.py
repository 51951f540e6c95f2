"""A `Tree` on a GPU: each item's points, sorted along a Z-order curve through the item's box.

It has only its roots. A search cuts the sorted points into tiles, and bounds those in a wide tree of its own.
So it can search a tree of the CPU's too, whose points are also in an order that keeps near ones together.
The order affects speed alone, since searches trust only the boxes.
"""

from typing import Any, NamedTuple

import torch
import triton.language as tl

from nervure._device.kernel import Block, Count, blocks, helper, kernel, power_of_two, program
from nervure._device.ops import entry
from nervure._device.tensors import spec_of
from nervure.points import _search_ops
from nervure.points._cpu.tree import HIGH, LAST, LEFT, LINKS, LOW, Tree, node_count
from nervure.points._gpu.padding import row_splits

TILE = 32  # points
FAN_BITS = 4  # a node has 2**4 children
_SHARE = 1024  # points, about, for each program that reads an item
_CURVE_AXES = 12


class Levels(NamedTuple):
    """Node `n` bounds the tiles from `n << shift` on, and is row `(base >> shift) + n` of the arrays."""

    lower: torch.Tensor
    upper: torch.Tensor
    least: torch.Tensor  # the lowest index of its points
    base: int


def _parts(points: torch.Tensor, splits: torch.Tensor) -> int:
    return max(1, min(1024, len(points) // (_SHARE * max(len(splits) - 1, 1))))


@helper
def _share(splits: Block, parts: Block) -> tuple[Block, Block, Block, Block]:
    """This program's item, the item's size, and the ends of the program's part of it."""
    item, part = program(0) // parts, program(0) % parts
    low = tl.load(splits + item)
    count = tl.load(splits + item + 1) - low
    return item, count, low + count * part // parts, low + count * (part + 1) // parts


@helper
def is_finite(x: Block) -> Block:
    return tl.abs(x) < float("inf")


@kernel
def _bound_items(
    out: Block, points: Block, splits: Block, parts: Count, width: tl.constexpr, size: tl.constexpr,
    columns: tl.constexpr,
) -> None:  # fmt: skip
    _, _, first, end = _share(splits, parts)
    axis = program(1) * columns + tl.arange(0, columns)
    lower = tl.full([size, columns], float("inf"), points.dtype.element_ty)
    upper = -lower
    while first < end:
        at = first + tl.arange(0, size)[:, None]
        x = tl.load(points + at * width + axis, (at < end) & (axis < width), float("inf"))
        lower = tl.where(is_finite(x) & (x < lower), x, lower)
        upper = tl.where(is_finite(x) & (x > upper), x, upper)
        first += size
    tl.store(out + 2 * program(0) * width + axis, tl.min(lower, 0), axis < width)
    tl.store(out + (2 * program(0) + 1) * width + axis, tl.max(upper, 0), axis < width)


def item_boxes(points: torch.Tensor, splits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The lowest and the highest finite value [items, D] on each axis."""
    items, width, parts = len(splits) - 1, points.shape[1], _parts(points, splits)
    out, columns = points.new_empty((items, parts, 2, width)), power_of_two(width, most=64)
    grid = items * parts, blocks(width, columns)
    _bound_items[grid](out, points, splits, parts, width, 1024 // columns, columns)
    return out[:, :, 0].amin(1), out[:, :, 1].amax(1)


@kernel
def _trace_curve(
    keys: Block, points: Block, splits: Block, boxes: Block, parts: Count, bits: Count, fewest: Count,
    axes: tl.constexpr, width: tl.constexpr, size: tl.constexpr,
) -> None:  # fmt: skip
    item, count, first, end = _share(splits, parts)
    box, side = boxes + 2 * item * width, tl.zeros([], points.dtype.element_ty)
    for axis in range(axes):  # halves, whose differences cannot overflow
        side = tl.maximum(side, tl.load(box + width + axis) * 0.5 - tl.load(box + axis) * 0.5)
    bit, cells = tl.arange(0, 32)[:, None], (1 << bits).to(side.dtype)
    while first < end:
        at = first + tl.arange(0, size)
        code, finite = tl.zeros([size], tl.int64), at < end
        for axis in range(width):
            finite &= is_finite(tl.load(points + at * width + axis, at < end, 0))
        for axis in range(axes):
            x = tl.load(points + at * width + axis, at < end, 0)
            place = (x * 0.5 - tl.load(box + axis) * 0.5) / side * cells
            cell = tl.where((place > 0) & (count >= fewest), tl.minimum(place, cells - 1), 0).to(tl.int32)
            code += tl.sum((cell[None, :] >> bit & 1).to(tl.int64) << tl.minimum(bit * axes + axis, 62), 0)
        key = tl.where(finite, (2 * item << bits * axes) + code, (2 * item + 1) << bits * axes)
        tl.store(keys + at, key, at < end)
        first += size


def _curve(
    points: torch.Tensor, splits: torch.Tensor, boxes: torch.Tensor, fewest: int
) -> tuple[torch.Tensor, int]:
    """Keys that hold the item, a flag for a point that is not finite, and a place on the curve; and its bits.

    The points of an item with under `fewest` all get the same place.
    """
    items, width, parts = len(splits) - 1, points.shape[1], _parts(points, splits)
    keys, axes = splits.new_empty(len(points)), min(width, _CURVE_AXES)
    bits = min(24, (62 - max(items - 1, 0).bit_length()) // axes)
    _trace_curve[(items * parts,)](keys, points, splits, boxes, parts, bits, fewest, axes, width, 128)
    return keys, bits * axes


def planted(points: torch.Tensor, splits: torch.Tensor) -> Tree:
    """For trusted splits. An item that fits in one tile keeps its order, as one that is a leaf on the CPU."""
    items, nodes = len(splits) - 1, node_count(len(points), len(splits) - 1)
    boxes = points.new_zeros((nodes, 2, points.shape[1]))
    boxes[:items, 0], boxes[:items, 1] = item_boxes(points, splits)
    keys, bits = _curve(points, splits, boxes, TILE + 1)
    keys, order = keys.sort(stable=True)
    links = splits.new_zeros((nodes + items, LINKS), dtype=torch.int32)
    links[nodes:, 0] = roots = torch.arange(items, device=points.device)
    links[:items, LOW], links[:items, HIGH] = splits[:-1], torch.searchsorted(keys, (2 * roots + 1) << bits)
    links[:1, LEFT].fill_(_search_ops.ROOTS_ONLY)
    coords = points.index_select(0, order)
    return Tree(coords, order.int() if points.dtype is torch.float32 else order, boxes, links)


def planted_batch(caller: str, name: str, points: torch.Tensor) -> Tree:
    """Of points [B, N, D]."""
    flat = points.flatten(0, 1)
    _search_ops.point_tree.describe(spec_of(flat), None, None, caller=caller, name=name)
    return planted(flat, torch.arange(len(points) + 1, device=points.device) * points.shape[1])


@entry("Triton", on_host=("splits",))
def point_tree(specs: Any, points: torch.Tensor, splits: Any, met: Any, *, caller: str, name: str) -> Tree:
    return planted(points, row_splits(caller, f"{name}_row_splits", splits, points))


def _roots(tree: Tree) -> torch.Tensor:
    return tree.links[len(tree.boxes) :, 0]


def places(tree: Tree, queries: Tree) -> torch.Tensor | None:
    """About where each query lies in the order of the points. None if the queries are the points."""
    if tree.coords.data_ptr() == queries.coords.data_ptr():
        return None
    boxes, keys = tree.boxes.index_select(0, _roots(tree)), []
    for each in (tree, queries):
        lows = each.links[:, LOW].index_select(0, _roots(each)).long()
        keys.append(_curve(each.coords, torch.cat([lows, lows.new_full((1,), len(each.order))]), boxes, 0)[0])
    return torch.searchsorted(*keys)


@kernel
def _bound_runs(
    out_lower: Block, out_upper: Block, out_least: Block, lower: Block, upper: Block, least: Block,
    count: Count, width: tl.constexpr, run: tl.constexpr, size: tl.constexpr,
) -> None:  # fmt: skip
    node = program(0) * size + tl.arange(0, size)
    at, used = tl.minimum(node[:, None] * run + tl.arange(0, run), count - 1), node * run < count
    for axis in range(width):
        low, high = tl.load(lower + at * width + axis), tl.load(upper + at * width + axis)
        low, high = (
            tl.where(is_finite(low), low, float("inf")),
            tl.where(is_finite(high), high, -float("inf")),
        )
        tl.store(out_lower + node * width + axis, tl.min(low, 1), used)
        tl.store(out_upper + node * width + axis, tl.max(high, 1), used)
    tl.store(out_least + node, tl.min(tl.load(least + at), 1), used)


def levels(tree: Tree) -> Levels:
    """Tiles take no notice of items, so a box may also hold points of the next."""
    (count, width), size = tree.coords.shape, 16
    start = base = power_of_two(blocks(count, TILE), most=LAST)
    rows = 2 * base + (1 << FAN_BITS)  # a walk reads all of a node's children, and ignores those it lacks
    lower, upper = (tree.coords.new_empty((rows, width)) for _ in range(2))
    out = Levels(lower, upper, tree.links.new_empty(rows), base)
    below, run = [tree.coords, tree.coords, tree.order], TILE
    while True:
        nodes = blocks(count, run)
        level = [x[start : start + nodes] for x in out[:3]]
        _bound_runs[(blocks(nodes, size),)](*level, *below, count, width, run, size)
        if start <= 1 << FAN_BITS:
            return out
        below, count, run, start = level, nodes, 1 << FAN_BITS, start >> FAN_BITS
