"""Sums and maxima over the pairs of a kernel map. One block owns each output row, and adds in order."""

import numpy as np

from nervure._op import INT32
from nervure._runtime.kernel import Floats, Ints, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime.precision import HALVES, wide
from nervure._runtime.simd import item, scalar, store, where
from nervure._runtime.staging import in_place_or, is_half
from nervure.points._cpu.kernel_map import BLOCK, Pairs, blocks_of

_SUM, _MAXIMUM, _FROM_WINNERS, _TO_WINNERS = range(4)


@kernel
def _reduce(
    start: int, stop: int, x: Floats, y: Floats, winners: Ints, rows: Ints, ptr: Ints, places: Ints,
    sources: Ints, factors: Floats, staged: Floats, groups: int, channels: int, *, mode: int,
) -> None:  # fmt: skip
    # The totals of a half-precision block wait in `staged`, and are scaled by any `factors` as they leave it.
    totals = in_place_or(y, staged)
    for block in range(start, stop):
        for i in range(block * BLOCK, min((block + 1) * BLOCK, len(rows))):
            row = item(rows, i) * channels
            own = i % BLOCK * channels if is_half(y) else row
            for c in range(channels):
                store(totals, own + c, 0)
                if mode == _MAXIMUM:
                    store(winners, row + c, -1)
        for pair in range(item(ptr, block * groups), item(ptr, (block + 1) * groups)):
            target, source = item(rows, block * BLOCK + item(places, pair)), item(sources, pair)
            to, at = target * channels, source * channels
            own = item(places, pair) * channels if is_half(y) else to
            for c in range(channels):
                value, held = item(x, at + c), item(totals, own + c)
                if mode == _MAXIMUM:  # the first of equal values wins, and so does the first NaN
                    winner = item(winners, to + c)
                    wins = (winner < 0) | (value > held) | ((value != value) & (held == held))
                    store(totals, own + c, where(wins, value, held))
                    store(winners, to + c, where(wins, source, winner))
                else:
                    if mode == _FROM_WINNERS:
                        value = where(item(winners, to + c) == source, value, scalar(x, 0))
                    elif mode == _TO_WINNERS:
                        value = where(item(winners, at + c) == target, value, scalar(x, 0))
                    store(totals, own + c, held + value)
        for i in range(min(BLOCK, len(rows) - block * BLOCK) if is_half(y) else 0):
            target = item(rows, block * BLOCK + i)
            factor = item(factors, target) if len(factors) else scalar(x, 1)
            for c in range(channels):
                store(y, target * channels + c, item(staged, i * channels + c) * factor)


def staged_size(x: np.ndarray) -> int:
    return BLOCK * x.shape[1] * (x.dtype in HALVES)


def _run(
    mode: int,
    out: np.ndarray,
    x: np.ndarray,
    winners: np.ndarray,
    pairs: Pairs,
    factors: np.ndarray | None = None,
) -> None:
    channels, dtype = x.shape[1], wide(x.dtype)
    factors = np.empty(0, dtype) if factors is None else factors
    launch(
        _reduce, blocks_of(len(out)), (channels + 8) * (len(pairs.sources) + len(out)), x, out, winners,
        pairs.rows, pairs.ptr, pairs.places, pairs.sources, factors,
        Scratch(staged_size(x), dtype), len(pairs.taps), channels, mode=mode,
    )  # fmt: skip


def add(out: np.ndarray, x: np.ndarray, winners: np.ndarray | None, pairs: Pairs, transposed: bool) -> None:
    if winners is None:
        _run(_SUM, out, x, np.empty(0, INT32), pairs)
    else:
        _run(_TO_WINNERS if transposed else _FROM_WINNERS, out, x, winners, pairs)


def add_scaled(out: np.ndarray, x: np.ndarray, factors: np.ndarray, pairs: Pairs) -> None:
    """For half precision only."""
    _run(_SUM, out, x, np.empty(0, INT32), pairs, factors)


def maximum(out: np.ndarray, winners: np.ndarray, x: np.ndarray, pairs: Pairs) -> None:
    _run(_MAXIMUM, out, x, winners, pairs)
