"""Sums, means and maxima of the rows `x[order[starts[i] : starts[i + 1]]]`, each in a fixed order.

A lane walks one segment. So that a long one holds up no program, a first launch reduces each aligned chunk of
entries that lies within one segment, and the walk takes such a chunk in one step.
"""

import torch
import triton.language as tl

from nervure._device.kernel import Block, Count, blocks, helper, kernel, power_of_two, program

_LEAST_SHIFT = 6  # a chunk has at least 2**6 entries
_ELEMENTS = 512  # of a program's tile


@helper
def _lanes(
    starts: Block, rows: Block, shift: Block, chunked: tl.constexpr, width: tl.constexpr, size: tl.constexpr,
    columns: tl.constexpr,
) -> tuple[Block, Block, Block, Block, Block]:  # fmt: skip
    """Each lane's row of the result, its segment and the ends of its walk; and the program's columns."""
    across: tl.constexpr = (width + columns - 1) // columns
    lane = program(0) // across * size + tl.arange(0, size)
    if chunked:
        at, row = lane << shift, lane * 0
        stop = row + rows
        while tl.max(stop - row) > 1:
            middle = (row + stop) >> 1
            ahead = tl.load(starts + middle) > at
            row, stop = tl.where(ahead, row, middle), tl.where(ahead, middle, stop)
        end = (lane + 1) << shift
        end = tl.where(end <= tl.load(starts + row + 1), end, at)
    else:
        row = tl.minimum(lane, rows - 1)
        at = tl.load(starts + row)
        end = tl.where(lane < rows, tl.load(starts + row + 1), at)
    column = program(0) % across * columns + tl.arange(0, columns)
    return lane[:, None], row[:, None], at[:, None], end[:, None], column[None, :]


@helper
def _step(at: Block, end: Block, shift: Block, chunked: tl.constexpr) -> tuple[Block, Block, Block]:
    """Which lanes take one entry, which take a chunk, and where each goes on."""
    after = ((at >> shift) + 1) << shift
    whole = (at >> shift << shift == at) & (after <= end) & (not chunked)
    return (at < end) & ~whole, whole, tl.where(whole, after, at + 1)


@helper
def _source(order: Block, at: Block, live: Block) -> Block:
    if order is not None:
        at = tl.load(order + at, live, 0)
    return at


@kernel
def _add_rows(
    out: Block, parts: Block, x: Block, order: Block, weights: Block, starts: Block, rows: Count,
    shift: Count, chunked: tl.constexpr, mean: tl.constexpr, width: tl.constexpr, size: tl.constexpr,
    columns: tl.constexpr,
) -> None:  # fmt: skip
    lane, row, at, end, column = _lanes(starts, rows, shift, chunked, width, size, columns)
    wide: tl.constexpr = parts.dtype.element_ty
    inside, length = column < width, end - at
    total, base = tl.zeros([size, columns], wide), tl.zeros([size, columns], wide)
    if mean and wide == tl.float64:  # offsets from the first row are small even where coordinates are large
        first = _source(order, tl.load(starts + row), length > 0)
        base = tl.load(x + first * width + column, (length > 0) & inside, 0).to(wide)
        base = tl.where(tl.abs(base) < float("inf"), base, 0)
    while tl.max(end - at) > 0:
        single, whole, following = _step(at, end, shift, chunked)
        term = tl.load(x + _source(order, at, single) * width + column, single & inside, 0).to(wide) - base
        if weights is not None:
            term *= tl.load(weights + at, single, 0).to(wide)
        total += tl.where(single, term, tl.load(parts + (at >> shift) * width + column, whole & inside, 0))
        at = following
    if chunked:
        tl.store(parts + lane * width + column, total, (length > 0) & inside)
    else:
        if mean and wide == tl.float64:
            total = total * (1 / tl.maximum(length, 1).to(wide)) + base
        elif mean:
            total //= tl.maximum(length, 1)  # Triton rounds towards zero
        tl.store(out + lane * width + column, total, (lane < rows) & inside)


@kernel
def _compare_rows(
    out: Block, winners: Block, parts: Block, part_winners: Block, x: Block, order: Block, starts: Block,
    rows: Count, shift: Count, chunked: tl.constexpr, width: tl.constexpr, size: tl.constexpr,
    columns: tl.constexpr,
) -> None:  # fmt: skip
    lane, _, at, end, column = _lanes(starts, rows, shift, chunked, width, size, columns)
    inside, filled = column < width, at < end
    best, winner = tl.zeros([size, columns], x.dtype.element_ty), tl.full([size, columns], -1, tl.int64)
    while tl.max(end - at) > 0:
        single, whole, following = _step(at, end, shift, chunked)
        source, part = _source(order, at, single), (at >> shift) * width + column
        value = tl.load(x + source * width + column, single & inside, 0)
        value = tl.where(whole, tl.load(parts + part, whole & inside, 0), value)
        source = tl.where(whole, tl.load(part_winners + part, whole & inside, 0), source)
        beats = (at < end) & ((winner < 0) | (~(value <= best) & (best == best)))  # the first NaN wins
        best, winner, at = tl.where(beats, value, best), tl.where(beats, source, winner), following
    if chunked:
        tl.store(parts + lane * width + column, best, filled & inside)
        tl.store(part_winners + lane * width + column, winner, filled & inside)
    else:
        tl.store(out + lane * width + column, best, (lane < rows) & inside)
        tl.store(winners + lane * width + column, winner, (lane < rows) & inside)


class _Plan:
    def __init__(self, x: torch.Tensor, order: torch.Tensor | None, starts: torch.Tensor) -> None:
        entries, width = len(x if order is None else order), x.shape[1]
        # Chunks of about the root of the entries make the longest walk shortest.
        self.rows, self.shift = len(starts) - 1, max(_LEAST_SHIFT, entries.bit_length() // 2 - 1)
        self.chunks = (entries >> self.shift, width)
        columns = power_of_two(width, most=128)
        size = min(128, _ELEMENTS // columns)
        self.tile = width, size, columns
        counts = {True: self.chunks[0] if self.rows else 0, False: self.rows}
        self.launches = [(key, (blocks(n, size) * blocks(width, columns),)) for key, n in counts.items()]


def sums(
    x: torch.Tensor, order: torch.Tensor | None, starts: torch.Tensor, *, mean: bool = False,
    weights: torch.Tensor | None = None,
) -> torch.Tensor:  # fmt: skip
    """Added up in 64 bits, with a weight for each entry. An empty segment gives 0."""
    plan = _Plan(x, order, starts)
    out = x.new_empty((plan.rows, x.shape[1]))
    parts = x.new_empty(plan.chunks, dtype=torch.float64 if x.is_floating_point() else torch.int64)
    for chunked, grid in plan.launches:
        _add_rows[grid](
            out, parts, x, order, weights, starts, plan.rows, plan.shift, chunked, mean, *plan.tile
        )
    return out


def maxima(
    x: torch.Tensor, order: torch.Tensor | None, starts: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """With the first row of `x` that holds each. An empty segment gives 0 and -1."""
    plan = _Plan(x, order, starts)
    out, parts = x.new_empty((plan.rows, x.shape[1])), x.new_empty(plan.chunks)
    winners, part_winners = (torch.empty_like(y, dtype=torch.int64) for y in (out, parts))
    for chunked, grid in plan.launches:
        _compare_rows[grid](
            out, winners, parts, part_winners, x, order, starts, plan.rows, plan.shift, chunked, *plan.tile
        )
    return out, winners
