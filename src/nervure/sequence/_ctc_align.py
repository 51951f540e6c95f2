"""Forced alignment of known labels to CTC scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nervure._frameworks.hosted import hosted
from nervure._op import INT64, Array, Cost, Spec, op
from nervure.sequence._arguments import check_scores, check_targets, integer, required, run_detached
from nervure.sequence._cpu import ctc_align as cpu
from nervure.sequence._cpu.frames import scratch_bytes


class Alignment(NamedTuple):
    """The likeliest path of each label. For no frame or no token, integers are -1 and scores -inf."""

    path: Array
    """The class of each frame, (N, T)."""
    starts: Array
    """Each token's first frame, in the shape of the targets."""
    ends: Array
    """One past each token's last frame."""
    scores: Array
    """The mean log-probability of each token over its frames."""
    log_probs: Array
    """The log-probability of each path, (N,)."""


@op(cpu=cpu.align, strided=True, half=("log_probs",))
def forced_path(
    log_probs: Spec, targets: Spec, input_lengths: Spec | None, target_lengths: Spec, *, blank: int
) -> tuple[Spec, Spec, Spec, Spec, Spec]:
    dtype = check_scores("ctc_align", log_probs, input_lengths, blank)
    frames, batch, _ = log_probs.shape
    check_targets("ctc_align", targets, target_lengths, batch)
    places = Spec(targets.shape, INT64)
    return Spec((batch, frames), INT64), places, places, Spec(targets.shape, dtype), Spec((batch,), dtype)


@forced_path.cost
def _(log_probs: np.ndarray, target_lengths: np.ndarray) -> Cost:
    frames, batch, _ = log_probs.shape
    block, arrays = cpu.workspace(log_probs, target_lengths)
    return Cost(
        5 * frames * (int(target_lengths.sum()) + batch),
        scratch=scratch_bytes(log_probs, arrays),
        tiles=f"blocks of {block} frames",
        split=f"{batch} samples",
    )


@hosted
def ctc_align(
    log_probs: Array,
    targets: Array,
    input_lengths: Array | Sequence[int] | None,
    target_lengths: Array | Sequence[int],
    *,
    blank: int = 0,
) -> Alignment:
    """The likeliest path through `log_probs` (T, N, C) that spells each label, and the frames of each token.

    The arguments are those of `ctc_loss`. A label that cannot fit gets no frames and a log-probability of
    -inf. A long input takes about 8 * sqrt(T) bytes for each token.
    """
    required("ctc_align", targets=targets, target_lengths=target_lengths)
    found = run_detached(
        "ctc_align", forced_path, log_probs, {"blank": integer("ctc_align", "blank", blank)},
        targets=targets, input_lengths=input_lengths, target_lengths=target_lengths,
    )  # fmt: skip
    return Alignment(*found)
