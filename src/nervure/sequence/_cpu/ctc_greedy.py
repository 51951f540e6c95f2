"""The best class of each frame, with repeats merged and blanks dropped."""

import math

import numpy as np

from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import full, iota, item, lanes, load, where
from nervure.sequence._arguments import read_lengths
from nervure.sequence._cpu.frames import any_lane, located, peak_of, refuse_invalid


@kernel
def _decode(
    start: int, stop: int, labels: Ints, lengths: Ints, log_probs: Floats, invalid: Ints, x: Floats,
    input_lengths: Ints, frames: int, classes: int, frame_pitch: int, sample_pitch: int, blank: int,
) -> None:  # fmt: skip
    step = lanes(x)
    for n in range(start, stop):
        length, before, total = 0, blank, 0.0
        for t in range(input_lengths[n]):
            row = t * frame_pitch + n * sample_pitch
            peak, best, spoilt = peak_of(x, row, classes), 0, full(x, 0)
            for c in range((classes - 1) // step * step, -1, -step):
                scores = load(x, row + c, min(step, classes - c))
                spoilt = where(scores < math.inf, spoilt, 1)
                best = c if any_lane((scores == peak) & (iota(scores) < classes - c)) else best
            if any_lane(spoilt != 0):
                invalid[n] = t
                break
            while best < classes - 1 and item(x, row + best) != peak:
                best += 1
            if best != blank and best != before:
                labels[n * frames + length] = best
                length += 1
            before, total = best, total + peak
        lengths[n], log_probs[n] = length, total
        for i in range(length, frames):
            labels[n * frames + i] = blank


def decode(
    out: tuple[np.ndarray, ...], x: np.ndarray, input_lengths: np.ndarray | None, *, blank: int
) -> None:
    (frames, batch, classes), (scores, *pitches) = x.shape, located(x)
    lengths = read_lengths("ctc_greedy", "input_lengths", input_lengths, batch, frames)
    invalid = np.full(batch, -1)
    work = int(lengths.sum()) * (classes + 64)
    launch(_decode, batch, work, *out, invalid, scores, lengths, frames, classes, *pitches, blank)
    refuse_invalid("ctc_greedy", invalid)
