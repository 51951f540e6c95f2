"""What the CTC tests compare with: every path, listed."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import strategies as st
from scipy.special import log_softmax, logsumexp

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def log(probabilities):
    """One row for each frame, as a batch of one."""
    with np.errstate(divide="ignore"):
        return np.log(np.array(probabilities, np.float64))[:, None]


def scores(frames, batch, classes, seed=0, spread=1.0, dtype=np.float64):
    noise = np.random.default_rng(seed).standard_normal((frames, batch, classes))
    return log_softmax(spread * noise, 2).astype(dtype)


def ragged(frames, batch, classes, longest, seed=0, blank=0):
    """Targets padded with rubbish, and both lengths. The first sample is the longest in both."""
    rng = np.random.default_rng(seed)
    targets = (blank + rng.integers(1, classes, (batch, longest))) % classes
    target_lengths = np.append(longest, rng.integers(0, longest + 1, batch - 1))
    input_lengths = np.append(frames, rng.integers(np.minimum(2 * target_lengths[1:], frames), frames + 1))
    targets[np.arange(longest) >= target_lengths[:, None]] = -(2**40)
    return targets, input_lengths, target_lengths


@st.composite
def tiny(draw):
    """Scores (T, C) with few enough paths to list, some of them impossible, then a label and the blank."""
    frames, classes = draw(st.integers(0, 6)), draw(st.integers(2, 4))
    blank, seed = draw(st.integers(0, classes - 1)), draw(st.integers(0, 1000))
    x = scores(frames, 1, classes, seed, draw(st.sampled_from([1, 10])))[:, 0]
    if draw(st.booleans()):
        x[(np.random.default_rng(seed).random(x.shape) < 0.3) & (x < x.max(1, keepdims=True))] = -np.inf
    label = draw(st.lists(st.sampled_from([c for c in range(classes) if c != blank]), max_size=4))
    return x, tuple(label), blank


def collapse(path, blank=0):
    return tuple(int(c) for c, _ in itertools.groupby(path) if c != blank)


def paths_by_label(x, blank):
    """For each label that `x` (T, C) can spell, its paths with their log-probabilities."""
    found = defaultdict(dict)
    for path in itertools.product(range(x.shape[1]), repeat=len(x)):
        score = sum(float(x[t, c]) for t, c in enumerate(path))
        if score > -np.inf:
            found[collapse(path, blank)][path] = score
    return found


def total(paths):
    return logsumexp(list(paths.values())) if paths else -np.inf


def spelt(labels, lengths):
    return [tuple(row[:length].tolist()) for row, length in zip(labels, lengths, strict=True)]


def speech(shared):
    """The recorded utterances, with `x` time first."""
    with np.load(shared / "data/speech/emissions.npz") as file:
        return {**file, "x": file["log_probs"].swapaxes(0, 1)}
