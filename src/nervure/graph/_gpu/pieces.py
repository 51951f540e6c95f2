"""How the rows of a graph are shared among programs, with no atomics and no wait of the host.

A row of `2 * span` edges or more is a hub, and is cut into pieces of `span`, the last taking the remainder.
Any other row is one piece. Pieces are sorted from long to short, so that those which a program takes side by
side end together, and the short ones fill the GPU at the end.

The pieces of hubs start at least `span` slots apart, so `start // span` numbers them, in order within a hub.
That number is a piece's `home`: its row of the `carry`, from which a second kernel merges the hub.
"""

from typing import NamedTuple

import torch
import triton.language as tl
from torch.utils.weak import WeakTensorKeyDictionary

from nervure._device.kernel import Block, Count, blocks, helper, kernel, power_of_two, program
from nervure._device.tensors import wide

Tensor = torch.Tensor

_SPANS = 32, 1024
_HOMES = 1 << 15  # about so many, which is several for each warp that a GPU holds
_MERGERS = 4096
_BLOCK = 256
_plans = WeakTensorKeyDictionary()  # offsets are never written, so a plan holds for as long as they live


class Pieces(NamedTuple):
    """`table` has (row, first slot, length, home or -1) for each piece.

    Before them it has an entry for each hub, with minus the number of its pieces as the length, and then come
    the hubs' own pieces. An entry that nothing needed has the length -1.
    """

    table: Tensor
    size: int
    homes: int

    def carry(self, like: Tensor, *shape: int) -> Tensor:
        return like.new_empty((self.homes, *shape), dtype=wide(like.dtype))


@helper
def last_start(ptr: Block, rows: Block, turns: Block, target: Block, tile: tl.constexpr) -> Block:
    """The last row that starts at or before `target`. `turns` is the bit length of `rows`.

    With a `tile`, starts are counted in tiles of that many slots, and each row may leave one unfilled.
    """
    row = target * 0
    for turn in range(turns):
        later = row + (tl.full([], 1, tl.int64) << (turns - 1 - turn))
        start = tl.load(ptr + later, later < rows, 0).to(tl.int64)
        if tile:
            start = start // tile + later
        row = tl.where((later < rows) & (start <= target), later, row)
    return row


@kernel
def _cut_rows(
    table: Block, ranks: Block, ptr: Block, rows: Count, turns: Count, homes: Count, span: Count,
    size: tl.constexpr,
) -> None:  # fmt: skip
    # An entry for each row, then one for each home, whose piece would have to hold the slot `inside`.
    at = program(0) * size + tl.arange(0, size)
    live, is_row, inside = at < rows + homes, at < rows, (at - rows + 1) * span - 1
    row = tl.minimum(at, rows - 1)
    if (program(0) + 1) * size > rows:
        row = tl.where(is_row, row, last_start(ptr, rows, turns, inside, 0))
    low, high = tl.load(ptr + row).to(tl.int64), tl.load(ptr + row + 1).to(tl.int64)
    parts, part = (high - low) // span, tl.where(is_row, 0, (inside - low) // span)
    hub, low = parts > 1, low + part * span
    of_hub = tl.where(part < parts - 1, span, tl.where(part < parts, high - low, -1))
    length = tl.where(is_row, tl.where(hub, -parts, high - low), tl.where(hub, of_hub, -1))
    tl.store(table + 4 * at, row, live)
    tl.store(table + 4 * at + 1, low, live)
    tl.store(table + 4 * at + 2, length, live)
    tl.store(table + 4 * at + 3, tl.where(hub, low // span, -1), live)
    # Half octaves need one pass of a radix sort, and leave most neighbouring rows together.
    rank = 200 - (2 * tl.log2(tl.maximum(length, 0).to(tl.float32) + 1.5)).to(tl.int32)
    tl.store(ranks + at, tl.where(length == -1, 255, tl.where(hub, tl.where(is_row, 0, 1), rank)), live)


def _cut(ptr: Tensor, edges: int, span: int) -> Pieces:
    rows, homes = len(ptr) - 1, edges // span if edges >= 2 * span else 0
    count = rows + homes
    table, ranks = ptr.new_empty((count, 4)), ptr.new_empty(count, dtype=torch.uint8)
    _cut_rows[(blocks(count, _BLOCK),)](table, ranks, ptr, rows, rows.bit_length(), homes, span, _BLOCK)
    return Pieces(table.index_select(0, ranks.argsort(stable=True)), count, homes)


def pieces_of(ptr: Tensor, edges: int, span: int | None = None) -> Pieces:
    span = span or power_of_two(edges // _HOMES, *_SPANS)
    # A captured CUDA graph runs later, and perhaps on other offsets in the same memory.
    capturing = getattr(torch.get_device_module(ptr.device), "is_current_stream_capturing", None)
    known = {} if capturing and capturing() else _plans.setdefault(ptr, {})
    if span not in known:
        known[span] = _cut(ptr, edges, span)
    return known[span]


@helper
def entries(table: Block, count: Block, at: Block) -> tuple[Block, Block, Block, Block]:
    """Row, first slot, length and home. Past the end of the table the length is -1."""
    fields, live = table + 4 * at, at < count
    row, low = tl.load(fields, live, 0).to(tl.int64), tl.load(fields + 1, live, 0).to(tl.int64)
    return row, low, tl.load(fields + 2, live, -1).to(tl.int32), tl.load(fields + 3, live, -1).to(tl.int64)


@helper
def slots(low: Block, length: Block, done: Block, size: tl.constexpr) -> tuple[Block, Block]:
    """The next `size` slots of each piece, as (size, pieces), and which of them it has."""
    step = done + tl.arange(0, size)[:, None]
    return low[None, :] + step, step < length[None, :]


@helper
def put(
    out: Block, carry: Block, row: Block, home: Block, at: Block, width: Block, x: Block, live: Block
) -> None:
    """Write the columns `at` of a piece's result, to its row or to its home."""
    tl.store(out + row * width + at, x, live & (home < 0))
    tl.store(carry + home * width + at, x, live & (home >= 0))


def mergers(pieces: Pieces, bands: int) -> int:
    """How many programs take the hubs in turn, for each of the `bands` into which their columns are cut."""
    return min(pieces.homes // 2, blocks(_MERGERS, bands))
