"""The best class of each frame, with repeats merged and blanks dropped."""

import math

import numpy as np
import torch
from torch import Tensor

from nervure._device import checks
from nervure._device.ops import entry
from nervure._device.tensors import wide
from nervure._op import Spec
from nervure.sequence._gpu.lengths import checked, running

_UNRANKED = (
    "ctc_greedy: log_probs holds NaN or +inf in sample {position}. "
    "If that is in padding, leave it out with input_lengths."
)


@entry("PyTorch", on_host=("input_lengths",), strided=True)
def best_path(
    specs: tuple[Spec, ...], log_probs: Tensor, input_lengths: Tensor | np.ndarray | None, *, blank: int
) -> tuple[Tensor, Tensor, Tensor]:
    frames, batch, _ = log_probs.shape
    read = running(
        checked("ctc_greedy", "input_lengths", input_lengths, batch, frames, log_probs.device), frames
    )
    peaks, best = log_probs.max(2)
    peaks = torch.where(read, peaks, 0).to(wide(peaks.dtype))
    checks.later((peaks < math.inf).all(0), _UNRANKED)
    spoken = read & (best != blank)
    spoken[1:] &= best[1:] != best[:-1]
    # The frames that say nothing all write to a row that is then dropped.
    labels = best.new_full((frames + 1, batch), blank).scatter_(0, spoken.cumsum(0) * spoken, best)
    return labels[1:].T.contiguous().detach(), spoken.sum(0), peaks.sum(0)
