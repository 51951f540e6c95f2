"""Clipping of gradients of which some are on a GPU: a few launches for all of them, and no wait."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from nervure._autograd._gpu.memory import device_of, guarded
from nervure._device.tensors import tensor_over


def _alike(arrays: Sequence[Any]) -> Iterable[list[torch.Tensor]]:
    """The lists, of one device and dtype, that a `foreach` kernel takes."""
    groups = defaultdict(list)
    for a in arrays:
        x = tensor_over(a) if isinstance(a, np.ndarray) else a
        if x.numel():
            groups[x.device, x.dtype].append(x)
    return groups.values()


@guarded
def norm(arrays: Sequence[Any], order: float) -> torch.Tensor:
    """The norm of the arrays' norms, in float64."""
    device = device_of(*arrays)
    norms = [torch.stack(torch._foreach_norm(xs, order, torch.float64)).to(device) for xs in _alike(arrays)]
    if not norms:
        return torch.zeros((), dtype=torch.float64, device=device)
    return torch.linalg.vector_norm(torch.cat(norms), order)


@guarded
def shrink(arrays: Sequence[Any], scale: torch.Tensor) -> None:
    """Multiply in place by `scale`, unless that is over 1."""
    scale = scale.clamp(max=1)
    for xs in _alike(arrays):
        if xs[0].itemsize >= 4:
            torch._foreach_mul_(xs, scale.to(xs[0].device, xs[0].dtype))
        else:  # a small scale would round to zero in half precision
            for x in xs:
                x.copy_(x.float().mul_(scale.to(x.device)))


def clamp(a: torch.Tensor, limit: float) -> None:
    # PyTorch refuses one that overflows.
    limit = torch.tensor(limit, dtype=torch.float64, device="cpu").to(a.dtype).item()
    a.clamp_(-limit, limit)
