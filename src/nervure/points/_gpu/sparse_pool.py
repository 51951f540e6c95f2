"""Sums and maxima over the pairs of a kernel map. Each output has one writer, and a fixed order."""

from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from nervure._device.kernel import Block, Count, blocks, kernel, power_of_two, program, sums, widened
from nervure._device.ops import entry
from nervure._device.tensors import DTYPES, download, wide
from nervure._op import Spec
from nervure.points._cpu.kernel_map import Pairs
from nervure.points._gpu.sparse_plans import by_output, cut, kept

_TILE = 1024
_PIECE = 32  # the most rows that one lane adds in turn


@kernel
def _reduce(
    out: Block, best: Block, x: Block, winners: Block, factors: Block, splits: Block, sources: Block,
    targets: Block, rows: Count, channels: tl.constexpr, transposed: tl.constexpr, height: tl.constexpr,
    width: tl.constexpr,
) -> None:  # fmt: skip
    # With `best` it takes maxima, and any `winners` are those of the rows of `x`, which are partial results.
    across: tl.constexpr = (channels + width - 1) // width
    row = program(0) // across * height + tl.arange(0, height)
    column = (program(0) % across * width + tl.arange(0, width))[None, :]
    low, high = tl.load(splits + row, row < rows, 0), tl.load(splits + row + 1, row < rows, 0)
    total, winner = sums([height, width], x), tl.full([height, width], -1, tl.int32)
    for turn in tl.range(tl.max(high - low), loop_unroll_factor=4):
        pair = low + turn
        source = pair
        if sources is not None:
            source = tl.load(sources + pair, pair < high, 0).to(tl.int64)
        live, at = (pair < high)[:, None] & (column < channels), source[:, None] * channels + column
        value = widened(tl.load(x + at, live, 0))
        if best is not None:  # the first of equal values wins, and so does the first NaN
            if winners is None:
                rival = tl.where(live, source.to(tl.int32)[:, None], -1)
            else:
                rival = tl.load(winners + at, live, -1)
            wins = (rival >= 0) & ((winner < 0) | (value > total) | ((value != value) & (total == total)))
            total, winner = tl.where(wins, value, total), tl.where(wins, rival, winner)
        else:
            if winners is not None:
                target = tl.load(targets + pair, pair < high, 0).to(tl.int64)[:, None]
                if transposed:
                    won = tl.load(winners + at, live, -1) == target
                else:
                    won = tl.load(winners + target * channels + column, live, -1) == source[:, None]
                value = tl.where(won, value, 0)
            total += value
    if factors is not None:
        total *= tl.load(factors + row, row < rows, 0)[:, None]
    to, inside = row[:, None] * channels + column, (row < rows)[:, None] & (column < channels)
    tl.store(out + to, total, inside)
    if best is not None:
        tl.store(best + to, winner, inside)


def _launch(
    out: Tensor, best: Tensor | None, x: Tensor, *lists: Tensor | None, transposed: bool = False
) -> None:
    (rows, channels), width = out.shape, power_of_two(out.shape[1], most=128)
    height = min(128, max(1, _TILE // width))
    launch = _reduce[(blocks(rows, height) * blocks(channels, width),)]
    launch(out, best, x, *lists, rows, channels, transposed, height, width)


def row_sums(x: Tensor, splits: Tensor, sources: Tensor | None, dtype: torch.dtype) -> Tensor:
    """The sum of the rows `sources[splits[i] : splits[i + 1]]` of `x`, or with None of that range itself."""
    out = x.new_empty((len(splits) - 1, x.shape[1]), dtype=dtype)
    _launch(out, None, x, None, None, splits, sources, None)
    return out


@kept
def _levels(pairs: Pairs) -> list[Tensor]:
    """The splits of each pass. A long row, such as a whole batch item, is reduced in a tree of pieces."""
    levels, total = [by_output(pairs, False).splits], len(pairs.sources)
    longest = 0 if pairs.edges is None else int(download(levels[0].diff().max()))
    while longest > _PIECE:
        levels[-1:] = cut(levels[-1], total, _PIECE)
        total, longest = len(levels[-2]) - 1, longest // _PIECE + 2
    return levels


def _pooled(
    x: Tensor, pairs: Pairs, maximum: bool = False, winners: Tensor | None = None,
    factors: Tensor | None = None, transposed: bool = False,
) -> tuple[Tensor, Any]:  # fmt: skip
    if not len(pairs.sources):
        out = x.new_zeros(len(pairs.rows), x.shape[1])
        return out, torch.full_like(out, -1, dtype=torch.int32) if maximum else None
    listed, levels, dtype = by_output(pairs, False), _levels(pairs), x.dtype
    lists: tuple[Tensor | None, ...] = listed.sources, None if winners is None else listed.targets
    for splits in levels:
        last = splits is levels[-1]
        out = x.new_empty((len(splits) - 1, x.shape[1]), dtype=dtype if last else wide(dtype))
        best = torch.empty_like(out, dtype=torch.int32) if maximum else None
        turned = transposed and winners is not None
        _launch(out, best, x, winners, factors if last else None, splits, *lists, transposed=turned)
        x, winners, lists = out, best, (None, None)
    return x, winners


@entry("Triton")
def pair_sum(
    _: Spec, x: Tensor, winners: Tensor | None, pairs: Pairs, back: Pairs, *, transposed: bool
) -> Tensor:
    return _pooled(x, pairs, winners=winners, transposed=transposed)[0]


@entry("Triton")
def pair_mean(_: Spec, x: Tensor, factors: Tensor, pairs: Pairs, back: Pairs) -> Tensor:
    return _pooled(x, pairs, factors=factors)[0]


@entry("Triton")
def pair_maximum(_: Any, x: Tensor, pairs: Pairs, back: Pairs) -> tuple[Tensor, Tensor]:
    return _pooled(x, pairs, maximum=True)


@entry("PyTorch")
def pair_shares(spec: Spec, pairs: Pairs, *, dtype: str) -> Tensor:
    counts = by_output(pairs, False).splits.diff()
    with torch.inference_mode(False):  # the map keeps them, and a later training step saves them
        return (1 / counts.clamp(min=1).double()).to(DTYPES[spec.dtype])
