"""Teach an LSTM to read strips of handwritten digits, without telling it where any digit is.

    python examples/digit_strips.py

The 8 x 8 digits come with scikit-learn, in nervure's `demo` extra. Each column of pixels is one frame. The
strips that are tested are made of images that training never sees.
"""

import argparse
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import nervure as nv

BLANK = 10
SIDE, MOST_DIGITS, MOST_GAP = 8, 6, 2


class Strips(NamedTuple):
    columns: np.ndarray  # (T, N, 8)
    widths: np.ndarray
    digits: np.ndarray  # (N, 6), of which `counts` are in the strip
    counts: np.ndarray


def make_strips(images: np.ndarray, labels: np.ndarray, batch: int, rng: np.random.Generator) -> Strips:
    """Two to six random digits in a row, with gaps of random width."""
    chosen = rng.integers(len(images), size=(batch, MOST_DIGITS))
    counts = rng.integers(2, MOST_DIGITS + 1, batch)
    ends = (SIDE + rng.integers(MOST_GAP + 1, size=chosen.shape)).cumsum(1)
    columns = np.zeros((ends.max(), batch, SIDE), np.float32)
    for n, count in enumerate(counts):
        for image, end in zip(chosen[n, :count], ends[n], strict=False):
            columns[end - SIDE : end, n] = images[image].T
    return Strips(columns, ends[np.arange(batch), counts - 1], labels[chosen], counts)


class Reader(nv.nn.Module):
    def __init__(self, hidden: int = 64) -> None:
        super().__init__()
        self.embed = nv.nn.Linear(SIDE, hidden)
        self.lstm = nv.nn.LSTM(hidden, hidden, bidirectional=True)
        self.classify = nv.nn.Linear(2 * hidden, BLANK + 1)

    def forward(self, columns: np.ndarray, widths: np.ndarray) -> nv.Tensor:
        states, _ = self.lstm(nv.dense.relu(self.embed(columns)), lengths=widths)
        return self.classify(states)


def train(
    model: Reader, images: np.ndarray, labels: np.ndarray, steps: int, rng: np.random.Generator
) -> None:
    optimizer = nv.optim.Adam(model.parameters())
    schedule = nv.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.01, total_steps=steps)
    criterion = nv.nn.CTCLoss(BLANK, from_logits=True)
    for step in range(1, steps + 1):
        strips = make_strips(images, labels, 32, rng)
        # Without noise the model learns its few images by heart.
        noisy = strips.columns + 0.15 * rng.standard_normal(strips.columns.shape, np.float32)
        loss = criterion(model(noisy, strips.widths), strips.digits, strips.widths, strips.counts)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step:4}  loss {loss.item():.3f}")


def edit_distance(a: Sequence[int], b: Sequence[int]) -> int:
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b):
            row.append(min(above[j] + (x != y), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def error_rate(model: Reader, strips: Strips) -> float:
    with nv.no_grad():
        logits = model(strips.columns, strips.widths).numpy()
    found = nv.sequence.ctc_beam_search(logits, strips.widths, beam_width=10, blank=BLANK)
    read = [label[0, : length[0]] for label, length in zip(found.labels, found.lengths, strict=True)]
    written = [digits[:count] for digits, count in zip(strips.digits, strips.counts, strict=True)]
    for truth, guess in zip(written[:5], read, strict=False):
        print(f"{''.join(map(str, truth)):>{MOST_DIGITS}} is read as {''.join(map(str, guess))}")
    return sum(map(edit_distance, read, written)) / strips.counts.sum()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args(arguments)
    if given.steps < 1 or given.seed < 0:
        parser.error(f"--steps must be 1 or more and --seed 0 or more, got {given.steps} and {given.seed}")

    nv.manual_seed(given.seed)
    rng, digits = np.random.default_rng(given.seed), load_digits()
    seen, unseen = train_test_split(np.arange(len(digits.target)), test_size=0.25, random_state=given.seed)
    images, model = digits.images / 16, Reader()
    train(model, images[seen], digits.target[seen], given.steps, rng)
    errors = error_rate(model, make_strips(images[unseen], digits.target[unseen], 500, rng))
    print(f"Character errors on held-out digits: {errors:.1%}")


if __name__ == "__main__":
    main()
