"""Some of each seed's edges. A lane serves a seed while it draws, and then a pick, so hubs cost no more."""

import torch
import triton.language as tl

from nervure._device.kernel import Block, Count, blocks, kernel, power_of_two, program
from nervure._device.tensors import download
from nervure.graph.sampling._gpu.draws import below, draw, fraction

Tensor = torch.Tensor

MOST_COMPARED = 512  # the largest fanout whose picks are compared in registers; more are drawn by a sort
_TILE = 1024  # picks that one program holds


@kernel
def _distinct(
    places: Block, ptr: Block, seeds: Block, starts: Block, count: Count, most: Count, key: Count,
    rows: tl.constexpr, room: tl.constexpr,
) -> None:  # fmt: skip
    # Floyd's algorithm: each turn admits one more edge, which stands in if the draw was taken before.
    row, column = program(0) * rows + tl.arange(0, rows), tl.arange(0, room)[None, :]
    seed = tl.load(seeds + row, row < count, 0)
    degree = (tl.load(ptr + seed + 1, row < count, 0) - tl.load(ptr + seed, row < count, 0)).to(tl.int64)
    own, taken = draw(key, row), tl.full([rows, room], -1, tl.int64)
    for turn in range(most):
        newest = degree - most + turn
        pick = below(draw(own, newest), newest + 1)
        again = tl.max((taken == pick[:, None]).to(tl.int32), 1) > 0
        taken = tl.where(column == turn, tl.where(again, newest, pick)[:, None], taken)
    start = tl.load(starts + row, row < count, 0)
    tl.store(places + start[:, None] + column, taken, (degree > most)[:, None] & (column < most))


@kernel
def _read(
    out_others: Block, out_eids: Block, rows: Block, places: Block, ptr: Block, others: Block, eids: Block,
    seeds: Block, starts: Block, total: Count, most: Count, key: Count, replace: tl.constexpr,
    size: tl.constexpr,
) -> None:  # fmt: skip
    at = program(0) * size + tl.arange(0, size)
    live = at < total
    row = tl.load(rows + at, live, 0).to(tl.int64)
    seed = tl.load(seeds + row, live, 0)
    first = tl.load(ptr + seed, live, 0).to(tl.int64)
    degree, place = tl.load(ptr + seed + 1, live, 0) - first, at - tl.load(starts + row, live, 0)
    if replace:
        place = below(draw(draw(key, row), place), degree)
    elif places is not None:
        place = tl.where(degree > most, tl.load(places + at, live & (degree > most), 0), place)
    tl.store(out_others + at, tl.load(others + first + place, live), live)
    tl.store(out_eids + at, tl.load(eids + first + place, live), live)


@kernel
def _fractions(out: Block, total: Count, key: Count, size: tl.constexpr) -> None:
    at = program(0) * size + tl.arange(0, size)
    tl.store(out + at, fraction(draw(key, at)), at < total)


def fractions(key: int, total: int, device: torch.device) -> Tensor:
    out = torch.empty(total, dtype=torch.float64, device=device)
    _fractions[(blocks(total, _TILE),)](out, total, key, _TILE)
    return out


def laid_out(degrees: Tensor, most: int, replace: bool) -> tuple[Tensor, Tensor]:
    """Where each row's picks start, and the row of each pick. The host waits for their number."""
    degrees = degrees.long()
    counts = (degrees > 0) * most if replace else degrees.clamp(max=most)
    starts = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
    return starts, torch.repeat_interleave(counts, output_size=int(download(starts[-1])))


def uniform(
    lists: tuple[Tensor, Tensor, Tensor], seeds: Tensor, most: int, replace: bool, key: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The fields of `Picks`. Without `replace`, `most` is within `MOST_COMPARED` or beyond every degree."""
    ptr, others, eids = lists
    starts, rows = laid_out(ptr[seeds + 1] - ptr[seeds], most, replace)
    total, places = len(rows), None
    if total and not replace and most <= MOST_COMPARED:
        places, room = torch.empty_like(rows), power_of_two(most, 8)
        each = max(1, _TILE // room)
        _distinct[(blocks(len(seeds), each),)](places, ptr, seeds, starts, len(seeds), most, key, each, room)
    picked = others.new_empty(total), eids.new_empty(total)
    launch = _read[(blocks(total, _TILE // 4),)]
    launch(*picked, rows, places, *lists, seeds, starts, total, most, key, replace, _TILE // 4)
    return starts, rows, *picked


def weighted(
    ptr: Tensor, rows: Tensor, weights: Tensor, most: int, replace: bool, key: int
) -> tuple[Tensor, Tensor]:
    """Places in the positive float64 `weights`, drawn in proportion to them, and where each row's start."""
    starts, owners = laid_out(ptr.diff(), most, replace)
    if not len(owners):
        return owners, starts
    largest = weights.new_zeros(len(ptr) - 1).scatter_reduce_(0, rows, weights, "amax")
    weights = weights / largest[rows]  # so that no sum overflows, and no row is lost beside a heavier one
    if replace:
        sums = torch.nn.functional.pad(weights.cumsum(0), (1, 0))
        low, high = ptr[owners], ptr[owners + 1]
        marks = sums[low] + fractions(key, len(owners), ptr.device) * (sums[high] - sums[low])
        return (torch.searchsorted(sums, marks, right=True) - 1).clamp_(low, high - 1), starts
    # The leaders in weight over an exponential variate are successive draws in proportion to the weights.
    order = (fractions(key, len(weights), ptr.device).log_() / weights).argsort(descending=True, stable=True)
    order = order[rows[order].argsort(stable=True)]
    return order[ptr[owners] - starts[owners] + torch.arange(len(owners), device=ptr.device)], starts
