"""Decode a speech model's output, then find when each word was said.

    python examples/decode_speech.py emissions.npz

The file holds `log_probs` (N, T, C), `input_lengths` (N,), `vocab` (C,) of strings and `blank`. The class "|"
ends a word. If it also holds `targets` (N, S) and `target_lengths` (N,), those are aligned in place of the
decoded labels.
"""

import argparse
from collections.abc import Iterator
from itertools import groupby
from zipfile import BadZipFile

import numpy as np

import nervure as nv

SEPARATOR = "|"


def read(path: str) -> dict[str, np.ndarray]:
    with np.lib.npyio.NpzFile(path) as file:
        data = dict(file)
    needed = {"log_probs", "input_lengths", "vocab", "blank"}
    if missing := (needed | {"target_lengths"} if "targets" in data else needed) - data.keys():
        raise ValueError(f"it has no {', '.join(sorted(missing))}")
    if data["log_probs"].ndim != 3 or data["log_probs"].shape[2:] != data["vocab"].shape:
        raise ValueError(f"log_probs must be (N, T, {data['vocab'].size}), got {data['log_probs'].shape}")
    return data


def words(letters: np.ndarray) -> Iterator[list[int]]:
    """The places of each word's letters."""
    for between, places in groupby(range(len(letters)), lambda i: letters[i] == SEPARATOR):
        if not between:
            yield list(places)


def transcribe(data: dict[str, np.ndarray], beam_width: int, frame_seconds: float) -> None:
    log_probs = data["log_probs"].swapaxes(0, 1)  # time first; the view is read where it lies
    frames, vocab, blank = data["input_lengths"], data["vocab"].astype(str), data["blank"]

    found = nv.sequence.ctc_beam_search(log_probs, frames, beam_width=beam_width, blank=blank)
    decoded, decoded_lengths = found.labels[:, 0], found.lengths[:, 0]
    targets, lengths = (
        data.get("targets", decoded),
        data["target_lengths"] if "targets" in data else decoded_lengths,
    )
    aligned = nv.sequence.ctc_align(log_probs, targets, frames, lengths, blank=blank)

    for n in range(len(frames)):
        text = "".join(vocab[decoded[n, : decoded_lengths[n]]]).replace(SEPARATOR, " ").strip()
        print(f"{n}: {text}  (log-probability {found.log_probs[n, 0]:.2f})")
        if aligned.log_probs[n] == -np.inf:
            print("    The transcript does not fit in these frames.")
            continue
        letters = vocab[targets[n, : lengths[n]]]
        for word in words(letters):
            start, end = aligned.starts[n, word[0]] * frame_seconds, aligned.ends[n, word[-1]] * frame_seconds
            confidence = np.exp(aligned.scores[n, word].mean())
            print(f"    {start:6.2f} to {end:6.2f} s  {confidence:4.0%}  {''.join(letters[word])}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file")
    parser.add_argument("--beam-width", type=int, default=50)
    parser.add_argument("--frame-seconds", type=float, default=0.02, help="the model's stride (default 0.02)")
    given = parser.parse_args(arguments)
    try:
        transcribe(read(given.file), given.beam_width, given.frame_seconds)
    except (OSError, BadZipFile, ValueError, nv.errors.NervureError) as error:
        parser.exit(1, f"{given.file}: {error}\n")


if __name__ == "__main__":
    main()
