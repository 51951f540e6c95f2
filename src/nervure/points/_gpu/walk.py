"""What the searches share. A program is one warp, which walks the tiles with a packet of near queries.

Queries lie along the last axis of a block, so a thread keeps its query's candidates in its own registers.
Distances take the CPU's operations in the CPU's order, and must not be fused. Rounding is monotonic, so that
of a box never exceeds that of a point inside: a search loses no neighbour.
"""

import torch
import triton.language as tl

from nervure._device.kernel import Block, helper, program
from nervure.points._cpu import packets as cpu_packets
from nervure.points._cpu import tree as cpu_tree
from nervure.points._cpu.tree import Tree

L2, LINF = tl.constexpr(cpu_packets.L2), tl.constexpr(cpu_packets.LINF)
LAST = tl.constexpr(cpu_tree.LAST)
_LOW, _HIGH, _LINKS = map(tl.constexpr, (cpu_tree.LOW, cpu_tree.HIGH, cpu_tree.LINKS))
_MANY = 1 << 14  # queries, which fill a GPU even with a whole warp of them in each packet


def lanes_for(queries: Tree) -> int:
    return 128 // queries.coords.element_size() if len(queries.order) >= _MANY else 8


def packets(queries: Tree, lanes: int) -> tuple[tuple[int], tuple[torch.Tensor, int, int]]:
    """The grid, and the arguments of `packet`."""
    items = len(queries.links) - len(queries.boxes)
    return (len(queries.order) // lanes + items if items else 0,), (queries.links, len(queries.boxes), items)


@helper
def extent(links: Block, nodes: Block, item: Block) -> tuple[Block, Block]:
    """Where an item's finite points begin and end."""
    root = links + tl.load(links + (nodes + item) * _LINKS).to(tl.int64) * _LINKS
    return tl.load(root + _LOW).to(tl.int64), tl.load(root + _HIGH).to(tl.int64)


@helper
def packet(links: Block, nodes: Block, items: Block, lanes: tl.constexpr) -> tuple[Block, Block, Block]:
    """This program's item, its first query, and the end of the item's. The packet may be empty.

    An item that begins at `low` has the programs from `low // lanes + item` on, which are always enough.
    """
    item, stop = items * 0, items
    while stop - item > 1:
        middle = (item + stop) >> 1
        low, _ = extent(links, nodes, middle)
        ahead = low // lanes + middle > program(0)
        item, stop = tl.where(ahead, item, middle), tl.where(ahead, middle, stop)
    begin, end = extent(links, nodes, item)
    return item, begin + (program(0) - item - begin // lanes) * lanes, end


@helper
def _column(array: Block, rows: Block) -> Block:
    # A block of one axis is read once by the warp, then shared. One of [T, 1] would lay T over the threads.
    values = tl.load(array + rows)
    if len(rows.shape) == 1:
        values = values[:, None]
    return values


@helper
def measure(
    queries: Block, lower: Block, upper: Block, rows: Block, metric: tl.constexpr, width: tl.constexpr
) -> Block:
    """From the queries at the pointers [Q] to the boxes `rows`, [T] or [T, Q]. With no `upper`, to points."""
    total = tl.zeros([rows.shape[0], queries.shape[0]], lower.dtype.element_ty)
    for axis in tl.range(width, loop_unroll_factor=width if width < 4 else 1):
        query = tl.load(queries + axis)[None, :]
        gap = _column(lower + axis, rows * width) - query
        if upper is not None:
            gap = tl.maximum(tl.maximum(gap, query - _column(upper + axis, rows * width)), 0)
        if metric == L2:
            total += gap * gap
        elif metric == LINF:
            total = tl.maximum(total, tl.abs(gap))
        else:
            total += tl.abs(gap)
    return total


@helper
def tile_rows(tile: Block, low: Block, high: Block, size: tl.constexpr) -> tuple[Block, Block]:
    """Rows [T] that can be read, and whether each [T, 1] is of the tile and from `low` to `high`."""
    first, at = tile.to(tl.int64) * size, tl.arange(0, size)
    inside = (at[:, None] >= (low - first).to(tl.int32)) & (at[:, None] < (high - first).to(tl.int32))
    return tl.minimum(first + at, high - 1), inside


@helper
def next_tile(
    tile: Block, end: Block, lower: Block, upper: Block, least: Block, base: Block, queries: Block,
    reach: Block, worst: Block, worst_index: Block, metric: tl.constexpr, width: tl.constexpr,
    fan_bits: tl.constexpr,
) -> Block:  # fmt: skip
    """The first from `tile` on that is within some query's `reach`, or else one that is not below `end`.

    With `least`, a tile that is no nearer than `worst` must also hold an index below `worst_index`.
    It needs no stack: it goes down into the first such node, and up past a node's last child.
    """
    shift = tl.zeros([], tl.int32)
    while (tile < end) & (shift >= 0):
        first, last = tile >> shift, (end - 1) >> shift
        eldest, child = first >> fan_bits << fan_bits, tl.arange(0, 1 << fan_bits)
        rows, child = (base >> shift) + eldest + child, child[:, None]
        gap = measure(queries, lower, upper, rows, metric, width)
        wanted = (child >= first - eldest) & (child <= last - eldest) & (gap <= reach[None, :])
        if least is not None:
            wanted &= (gap < worst[None, :]) | (_column(least, rows) < worst_index[None, :])
        found = tl.min(tl.min(tl.where(wanted, child, LAST), 0))
        if found < LAST:
            tile = tl.maximum(tile, (eldest + found) << shift)
            shift -= fan_bits
        else:
            shift += fan_bits
            tile = ((tile >> shift) + 1) << shift
    return tile
