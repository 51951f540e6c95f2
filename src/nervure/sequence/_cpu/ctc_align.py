"""Forced alignment: the likeliest path that spells a label, by the Viterbi recursion in float64.

States come in the pairs of the loss: the blank before label `i`, and that label.
"""

import math

import numpy as np

from nervure._op import FLOAT64
from nervure._runtime.kernel import Floats, Ints, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import full, greater_of, item, lanes, load, store, where
from nervure.sequence._arguments import read_lengths, read_targets
from nervure.sequence._cpu.frames import any_lane, gather, located, refuse_invalid, spread_labels

# The bits of a pair's choice: its blank came from the label before; its label was entered; by a skip.
_BLANK_ENTERED, _LABEL_ENTERED, _SKIPPED = 1, 2, 4
_SPARE = 16  # lets the last vector of a row run over


@kernel
def _align(
    start: int, stop: int, path: Ints, starts: Ints, ends: Ints, scores: Floats, log_probs: Floats,
    invalid: Ints, x: Floats, labels: Ints, firsts: Ints, places: Ints, input_lengths: Ints, blanks: Floats,
    tokens: Floats, choices: Ints, frames: int, frame_pitch: int, sample_pitch: int, blank: int,
) -> None:  # fmt: skip
    step = lanes(blanks)
    for n in range(start, stop):
        first, length, count = firsts[n], firsts[n + 1] - firsts[n] - _SPARE, input_lengths[n]
        width = (length + step) // step * step
        for i in range(width + 1):
            blanks[i] = tokens[i] = -math.inf  # `tokens[i + 1]` is label `i`
        blanks[0] = 0.0
        for t in range(count):
            row, spoilt = t * frame_pitch + n * sample_pitch, full(blanks, 0)
            silence = item(x, row + blank)
            # Downwards, so that each vector still finds the last frame below it. Pairs outside the band
            # cannot be reached yet, or can no longer reach the end.
            for i in range(
                min(t, length) // step * step, max(length - count + t, 0) // step * step - 1, -step
            ):
                ids = load(labels, first + i)
                silent, before, held = load(blanks, i), load(tokens, i), load(tokens, i + 1)
                skipped = (ids != load(labels, first + i - 1)) & (before > silent)
                entry, emission = where(skipped, before, silent), gather(x, row, ids)
                spoilt = where(emission < math.inf, spoilt, 1)
                choice = where(before > silent, ids * 0 + _BLANK_ENTERED, 0)
                choice |= where(entry > held, ids * 0 + _LABEL_ENTERED, 0) | where(
                    skipped, ids * 0 + _SKIPPED, 0
                )
                store(choices, t * width + i, choice)
                store(blanks, i, greater_of(before, silent) + silence)
                store(tokens, i + 1, greater_of(entry, held) + emission)
            if any_lane(spoilt != 0) or not silence < math.inf:
                invalid[n] = t
                break

        pair, spoken = length, tokens[length] > blanks[length]
        log_probs[n] = best = max(tokens[length], blanks[length])
        count = count if invalid[n] < 0 and length <= count and best > -math.inf else 0
        for t in range(count, frames):
            path[n * frames + t] = -1
        pair, total, end = pair - spoken, 0.0, count
        for t in range(count - 1, -1, -1):
            choice = choices[t * width + pair]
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


def workspace(frames: int, longest: int) -> list[Scratch]:
    row = Scratch(longest + _SPARE + 1, FLOAT64)
    return [row, row, Scratch(frames * (longest + _SPARE), np.dtype(np.uint8))]


def align(
    out: tuple[np.ndarray, ...], x: np.ndarray, targets: np.ndarray, input_lengths: np.ndarray | None,
    target_lengths: np.ndarray, *, blank: int,
) -> None:  # fmt: skip
    (frames, batch, classes), (scores, *pitches) = x.shape, located(x)
    counts = read_lengths("ctc_align", "input_lengths", input_lengths, batch, frames)
    joined, lengths = read_targets("ctc_align", targets, target_lengths, classes, blank)
    labels, firsts = spread_labels(joined, lengths, lengths + _SPARE, blank, np.dtype(np.int64))
    places = np.arange(batch) * targets.shape[1] if targets.ndim == 2 else lengths.cumsum() - lengths
    out[1][...], out[2][...], out[3][...], invalid = -1, -1, -np.inf, np.full(batch, -1)
    launch(
        _align, batch, 8 * int(counts @ (lengths + _SPARE)), *out, invalid, scores, labels, firsts, places,
        counts, *workspace(frames, int(lengths.max(initial=0))), frames, *pitches, blank,
    )  # fmt: skip
    refuse_invalid("ctc_align", invalid)
