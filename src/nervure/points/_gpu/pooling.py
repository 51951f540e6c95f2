"""Features pooled by `Groups` on a GPU, and their gradients."""

from typing import Any

import torch

from nervure._device.ops import entry
from nervure._op import Spec
from nervure.points._gpu import segments
from nervure.points._gpu.padding import owners, taken
from nervure.points._voxel_groups import Groups


def _put(x: torch.Tensor, targets: torch.Tensor, rows: int, fill: int) -> torch.Tensor:
    """A target of -1, which is padding, is sent to a spare row."""
    out = x.new_full((rows + 1, *x.shape[1:]), fill)
    return out.scatter_(0, targets.masked_fill(targets < 0, rows).expand(x.shape), x)[:rows]


@entry("Triton")
def voxel_means(spec: Spec, x: torch.Tensor, groups: Groups) -> torch.Tensor:
    return segments.sums(x, *groups, mean=True)


@entry("PyTorch")
def voxel_shares(spec: Spec, x: torch.Tensor, groups: Groups, *, rows: int) -> torch.Tensor:
    voxels = _put(owners(groups.starts, len(groups.order)), groups.order, rows, -1)
    return taken(x / groups.starts.diff()[:, None], voxels, 0)


@entry("Triton")
def voxel_maxima(specs: Any, x: torch.Tensor, groups: Groups) -> tuple[torch.Tensor, torch.Tensor]:
    return segments.maxima(x, *groups)


@entry("PyTorch")
def take_winners(spec: Spec, x: torch.Tensor, winners: torch.Tensor) -> torch.Tensor:
    if not len(x):
        return x.new_zeros(spec.shape)
    return x.gather(0, winners.clamp(min=0).expand(spec.shape)).masked_fill_(winners < 0, 0)


@entry("PyTorch")
def put_winners(spec: Spec, x: torch.Tensor, winners: torch.Tensor, *, rows: int) -> torch.Tensor:
    return _put(x, winners, rows, 0)
