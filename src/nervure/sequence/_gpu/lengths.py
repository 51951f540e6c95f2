"""Lengths on a GPU, and the steps that they cover."""

import numpy as np
import torch
from torch import Tensor

from nervure._device import checks
from nervure._device.ops import entry
from nervure._device.tensors import upload
from nervure._op import Spec
from nervure.sequence._arguments import read_lengths


def checked(
    caller: str, name: str, lengths: Tensor | np.ndarray | None, batch: int, most: int, device: torch.device
) -> Tensor:
    """As `read_lengths`. Bad ones that are on the device already are clipped, and reported later."""
    if lengths is None:
        return torch.full((batch,), most, device=device)
    if isinstance(lengths, np.ndarray):
        return upload(read_lengths(caller, name, lengths, batch, most), device)
    clipped = lengths.long().clamp(0, most)
    message = f"{caller}: {name} of sample {{position}} is negative, or more than the array holds."
    checks.later(clipped == lengths.long(), message)
    return clipped


def running(lengths: Tensor, steps: int) -> Tensor:
    """Whether each sample takes each step, (T, N)."""
    return torch.arange(steps, device=lengths.device)[:, None] < lengths


@entry("PyTorch")
def running_samples(spec: Spec, lengths: Tensor, *, caller: str, steps: int, batch: int) -> Tensor:
    return running(checked(caller, "lengths", lengths, batch, steps, lengths.device), steps)
