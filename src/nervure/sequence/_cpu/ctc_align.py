"""Forced alignment: the likeliest path that spells a label, by the Viterbi recursion in float64.

States come in the pairs of the loss: the blank before label `i`, and that label. The way back needs
each pair's choice in each frame. For a long input only one block of them is held, with the row that each
block starts from.
"""

import math

import numpy as np
from numba import types

from nervure._op import FLOAT64, scratch_limit
from nervure._runtime.kernel import Floats, Ints, Scratch, kernel, subroutine
from nervure._runtime.launch import launch
from nervure._runtime.simd import full, greater_of, item, lanes, load, store, where
from nervure._runtime.staging import copy_run
from nervure._runtime.tracing import traced
from nervure._runtime.values import Value
from nervure.sequence._arguments import read_lengths, read_targets
from nervure.sequence._cpu.frames import (
    MOST_LANES,
    any_lane,
    gather,
    located,
    refuse_invalid,
    scratch_bytes,
    spread_labels,
)

# The bits of a pair's choice: its blank came from the label before; its label was entered; by a skip.
_BLANK_ENTERED, _LABEL_ENTERED, _SKIPPED = 1, 2, 4
_HELD_WHOLE = 1 << 22  # bytes; past this, fetching choices from memory is no quicker than making them again


@traced
def _flag(mask: Value, bit: int) -> Value:
    return mask.cast(types.uint8) * bit


@subroutine
def _advance(
    best: Floats, choices: Ints, at: int, x: Floats, row: int, labels: Ints, first: int, blank: int,
    width: int, low: int, high: int,
) -> bool:  # fmt: skip
    """Move the pairs `low` to `high` on a frame, and record their choices. True for a NaN or +inf score.

    `best` holds `width` blanks, then -inf for the label before the first, then `width` labels.
    """
    step, spoilt, silence = lanes(best), full(best, 0), item(x, row + blank)
    # Downwards, so that each vector still finds the last frame below it.
    for i in range(high // step * step, max(low, 0) // step * step - 1, -step):
        ids = load(labels, first + i)
        silent, before, held = load(best, i), load(best, width + i), load(best, width + i + 1)
        skipped = (ids != load(labels, first + i - 1)) & (before > silent)
        entry, emission = where(skipped, before, silent), gather(x, row, ids)
        spoilt = where(emission < math.inf, spoilt, 1)
        choice = _flag(before > silent, _BLANK_ENTERED) | _flag(entry > held, _LABEL_ENTERED)
        store(choices, at + i, choice | _flag(skipped, _SKIPPED))
        store(best, i, greater_of(before, silent) + silence)
        store(best, width + i + 1, greater_of(entry, held) + emission)
    return any_lane(spoilt != 0) or not silence < math.inf


@kernel
def _align(
    start: int, stop: int, path: Ints, starts: Ints, ends: Ints, scores: Floats, log_probs: Floats,
    invalid: Ints, x: Floats, labels: Ints, firsts: Ints, places: Ints, input_lengths: Ints, best: Floats,
    kept: Floats, choices: Ints, frames: int, frame_pitch: int, sample_pitch: int, blank: int, block: int,
) -> None:  # fmt: skip
    for n in range(start, stop):
        first, width, count = firsts[n], firsts[n + 1] - firsts[n], input_lengths[n]
        length, size = width - MOST_LANES, 2 * width + 1
        for i in range(size):
            store(best, i, -math.inf if i else 0.0)
        for t in range(count):
            if t % block == 0:
                copy_run(kept, t // block * size, best, 0, size)
            # Pairs outside this band cannot be reached yet, or can no longer reach the end.
            low, high, row = length - count + t, min(t, length), t * frame_pitch + n * sample_pitch
            if _advance(best, choices, t % block * width, x, row, labels, first, blank, width, low, high):
                invalid[n] = t
                break

        spoken = best[width + length] > best[length]
        log_probs[n] = likeliest = max(best[width + length], best[length])
        count = count if invalid[n] < 0 and likeliest > -math.inf else 0
        for t in range(count, frames):
            path[n * frames + t] = -1
        pair, total, end = length - spoken, 0.0, count
        for t in range(count - 1, -1, -1):
            if t % block == block - 1 and t < count - 1:
                # This block's choices are gone. Only the pairs that can reach this one are needed again.
                copy_run(best, 0, kept, t // block * size, size)
                for s in range(t + 1 - block, t + 1):
                    low, high, row = pair - t + s, min(s, pair), s * frame_pitch + n * sample_pitch
                    _advance(best, choices, s % block * width, x, row, labels, first, blank, width, low, high)
            choice = choices[t % block * width + pair]
            path[n * frames + t] = token = labels[first + pair] if spoken else blank
            if not spoken:
                end = t
                if choice & _BLANK_ENTERED:
                    pair, spoken = pair - 1, True
                continue
            total += item(x, t * frame_pitch + n * sample_pitch + token)
            if choice & _LABEL_ENTERED:
                place = places[n] + pair
                starts[place], ends[place], scores[place] = t, end, total / (end - t)
                spoken, total, end = choice & _SKIPPED != 0, 0.0, t
                pair -= spoken


def workspace(x: np.ndarray, target_lengths: np.ndarray) -> tuple[int, list[Scratch]]:
    """The frames whose choices are held at once, and one thread's arrays in the kernel's order."""
    frames, width = max(len(x), 1), int(target_lengths.max(initial=0)) + MOST_LANES

    def arrays(block: int) -> list[Scratch]:
        row = 2 * width + 1
        kept = Scratch(-(-frames // block) * row, FLOAT64)
        return [Scratch(row, FLOAT64), kept, Scratch(block * width, np.dtype(np.uint8))]

    limit = scratch_limit()
    whole = scratch_bytes(x, arrays(frames)) <= min(_HELD_WHOLE, math.inf if limit is None else limit)
    block = frames if whole else min(4 * math.isqrt(frames), frames)  # a kept row weighs 16 rows of choices
    return block, arrays(block)


def align(
    out: tuple[np.ndarray, ...], x: np.ndarray, targets: np.ndarray, input_lengths: np.ndarray | None,
    target_lengths: np.ndarray, *, blank: int,
) -> None:  # fmt: skip
    (frames, batch, classes), (scores, *pitches) = x.shape, located(x)
    counts = read_lengths("ctc_align", "input_lengths", input_lengths, batch, frames)
    joined, lengths = read_targets("ctc_align", targets, target_lengths, classes, blank)
    labels, firsts = spread_labels(joined, lengths, lengths + MOST_LANES, blank, np.dtype(np.int64))
    places = np.arange(batch) * targets.shape[1] if targets.ndim == 2 else lengths.cumsum() - lengths
    out[1][...], out[2][...], out[3][...], invalid = -1, -1, -np.inf, np.full(batch, -1)
    block, scratch = workspace(x, lengths)
    launch(
        _align, batch, 8 * int(counts @ (lengths + MOST_LANES)), *out, invalid, scores, labels, firsts,
        places, counts, *scratch, frames, *pitches, blank, block,
    )  # fmt: skip
    refuse_invalid("ctc_align", invalid)
