"""The best class of each frame, with repeats merged and blanks dropped."""

import math

import numpy as np

from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.launch import launch
from nervure.sequence._arguments import read_lengths
from nervure.sequence._cpu.frames import class_of, located, peak_of, refuse_invalid


@kernel
def _decode(
    start: int, stop: int, labels: Ints, lengths: Ints, log_probs: Floats, invalid: Ints, x: Floats,
    input_lengths: Ints, frames: int, classes: int, frame_pitch: int, sample_pitch: int, blank: int,
) -> None:  # fmt: skip
    for n in range(start, stop):
        length, before, total = 0, blank, 0.0
        for t in range(input_lengths[n]):
            row = t * frame_pitch + n * sample_pitch
            peak = peak_of(x, row, classes)
            if not peak < math.inf:
                invalid[n] = t
                break
            best = class_of(x, row, classes, peak)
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
