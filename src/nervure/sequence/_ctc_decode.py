"""CTC decoders: the best path, and a beam search for the best labels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nervure._frameworks.hosted import hosted
from nervure._op import INT64, Array, Cost, Spec, op
from nervure._runtime.precision import wide
from nervure.errors import ArgumentError, DTypeError
from nervure.sequence._arguments import check_scores, integer, run_detached
from nervure.sequence._cpu import ctc_beam
from nervure.sequence._cpu import ctc_greedy as greedy_cpu
from nervure.sequence._cpu.frames import copied_bytes, scratch_bytes

_MOST_PREFIXES = 10**8  # frames times beam width: 5 GB of tree for each thread, were it all used


class Hypotheses(NamedTuple):
    """Decoded labels, filled up with the blank; how many of each count; and their log-probabilities."""

    labels: Array
    lengths: Array
    log_probs: Array


def _hypotheses(shape: tuple[int, ...], scores: Spec) -> tuple[Spec, Spec, Spec]:
    return Spec((*shape, scores.shape[0]), INT64), Spec(shape, INT64), Spec(shape, wide(scores.dtype))


@op(cpu=greedy_cpu.decode, gpu="ctc_greedy.best_path", strided=True, half=("log_probs",))
def best_path(log_probs: Spec, input_lengths: Spec | None, *, blank: int) -> tuple[Spec, Spec, Spec]:
    check_scores("ctc_greedy", log_probs, input_lengths, blank)
    return _hypotheses((log_probs.shape[1],), log_probs)


@op(cpu=ctc_beam.search, strided=True, half=("log_probs",))
def prefix_search(
    log_probs: Spec, input_lengths: Spec | None,
    *, beam_width: int, top_paths: int, blank: int, beam_threshold: float, token_threshold: float,
) -> tuple[Spec, Spec, Spec]:  # fmt: skip
    check_scores("ctc_beam_search", log_probs, input_lengths, blank)
    frames, batch, _ = log_probs.shape
    widest = _MOST_PREFIXES // max(frames, 100)
    if not 1 <= beam_width <= widest:
        raise ArgumentError(
            f"ctc_beam_search: beam_width must be from 1 to {widest} for {frames} frames, got {beam_width}."
        )
    if not 1 <= top_paths <= beam_width:
        raise ArgumentError(
            f"ctc_beam_search: top_paths must be from 1 to beam_width, {beam_width}, got {top_paths}."
        )
    for name, value in (("beam_threshold", beam_threshold), ("token_threshold", token_threshold)):
        if not value >= 0:
            raise ArgumentError(f"ctc_beam_search: {name} must be 0 or more, or None, got {value}.")
    return _hypotheses((batch, top_paths), log_probs)


@best_path.cost
def _(log_probs: np.ndarray) -> Cost:
    return Cost(log_probs.size, scratch=copied_bytes(log_probs), split=f"{log_probs.shape[1]} samples")


@prefix_search.cost
def _(log_probs: np.ndarray, beam_width: int) -> Cost:
    frames, batch, classes = log_probs.shape
    room, arrays = ctc_beam.workspace(frames, classes, beam_width)
    scratch = scratch_bytes(log_probs, arrays)
    return Cost(scratch=scratch, tiles=f"{beam_width} of {room} candidates", split=f"{batch} samples")


@hosted
def ctc_greedy(
    log_probs: Array, input_lengths: Array | Sequence[int] | None = None, *, blank: int = 0
) -> Hypotheses:
    """The best class of each frame of `log_probs` (T, N, C), with repeats merged and blanks dropped.

    Returns labels (N, T), lengths (N,), and the log-probability (N,) of that one path. Of equal scores the
    lowest class wins. Logits give the same labels.
    """
    options = {"blank": integer("ctc_greedy", "blank", blank)}
    return Hypotheses(*run_detached("ctc_greedy", best_path, log_probs, options, input_lengths=input_lengths))


def _threshold(name: str, value: float | None) -> float:
    if value is not None and not isinstance(value, (int, float, np.integer, np.floating)):
        raise DTypeError(f"ctc_beam_search: {name} must be a number or None, got {value!r}.")
    return math.inf if value is None else float(value)


@hosted
def ctc_beam_search(
    log_probs: Array,
    input_lengths: Array | Sequence[int] | None = None,
    *,
    beam_width: int,
    top_paths: int = 1,
    blank: int = 0,
    beam_threshold: float | None = None,
    token_threshold: float | None = None,
) -> Hypotheses:
    """The likeliest labels, by a prefix search that sums the paths which spell the same prefix.

    Returns labels (N, top_paths, T), lengths (N, top_paths) and log-probabilities (N, top_paths), best first.
    A second pass ranks the last beam by all the paths that stay near the search's. So a log-probability is a
    lower bound, and exact if the beam held every prefix. Where fewer labels are possible, the rest have
    length 0 and log-probability -inf.

    Args:
        log_probs: Natural-log probabilities (T, N, C). Logits give the same labels.
        input_lengths: The frames of each sample, (N,). By default, all.
        beam_width: The prefixes kept after each frame.
        top_paths: The labels to return, at most `beam_width`.
        blank: The class that stands for no label.
        beam_threshold: Also drop prefixes more than this far below the best, in log-probability.
        token_threshold: Ignore classes more than this far below the best of their frame.
    """
    counts = {"beam_width": beam_width, "top_paths": top_paths, "blank": blank}
    options = {
        **{name: integer("ctc_beam_search", name, value) for name, value in counts.items()},
        "beam_threshold": _threshold("beam_threshold", beam_threshold),
        "token_threshold": _threshold("token_threshold", token_threshold),
    }
    return Hypotheses(
        *run_detached("ctc_beam_search", prefix_search, log_probs, options, input_lengths=input_lengths)
    )
