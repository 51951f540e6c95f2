"""Ragged lists on a GPU."""

import math
from typing import Any

import numpy as np
import torch

from nervure._device import checks
from nervure._device.ops import entry
from nervure._device.tensors import spec_of, upload
from nervure._op import Spec
from nervure.points._arguments import check_integers
from nervure.points._gpu import segments
from nervure.points._gpu.padding import signed, taken, unpadded
from nervure.points._ragged import check_default


def grouped(keys: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The stable order of `keys`, which run from 0 to `count`, and where each of those starts in it."""
    keys, order = keys.to(torch.int32 if count < 2**31 - 1 else torch.int64).sort(stable=True)
    return order, torch.searchsorted(keys, torch.arange(count + 1, dtype=keys.dtype, device=keys.device))


@entry("PyTorch")
def inverted_list(
    specs: Any, index: torch.Tensor, splits: torch.Tensor, attributes: torch.Tensor, *, points: int
) -> tuple[torch.Tensor, ...]:
    caller, name = "invert_neighbors_list", "inp_neighbors_index"
    check_integers(caller, name, spec_of(index))
    splits = unpadded(caller, "inp_neighbors_row_splits", splits, index)
    padding = torch.arange(len(index), device=index.device) >= splits[-1]
    if not points:
        checks.later(padding, f"{caller}: {name}[{{position}}] names a point, but num_points is 0.")
    keys = checks.indices(caller, name, index.long().masked_fill(padding, 0), max(points, 1))
    order, offsets = grouped(keys.masked_fill_(padding, points), points)
    order.masked_fill_(padding, -1)
    rows = torch.searchsorted(splits, order, right=True, out_int32=True) - 1
    return rows, offsets, taken(attributes, order, 0) if len(attributes) else torch.empty_like(attributes)


@entry("Triton")
def row_sums(spec: Spec, values: torch.Tensor, splits: torch.Tensor) -> torch.Tensor:
    splits = unpadded("reduce_subarrays_sum", "row_splits", splits, values, (0,))
    return segments.sums(values.view(len(values), math.prod(values.shape[1:])), None, splits).view(spec.shape)


@entry("PyTorch", on_host=("default",))
def padded_rows(
    spec: Spec, values: torch.Tensor, splits: torch.Tensor, default: Any, *, columns: int
) -> torch.Tensor:
    caller, real = "ragged_to_dense", values.is_floating_point()
    splits = unpadded(caller, "row_splits", splits, values, (-1, 0) if real else (-1,))
    if isinstance(default, np.ndarray):
        if not real:
            check_default(default, spec.dtype)
        default = upload(default, values.device)
    elif not real:
        message = f"{caller}: values of {spec.dtype} cannot hold default_value. Choose another, or cast them."
        checks.later(default.to(values.dtype).double() == default.double(), message)
    default = signed(default.to(values.dtype))
    if not len(values):
        return default.expand(spec.shape).clone().view(values.dtype)
    at = splits[:-1, None] + torch.arange(columns, device=values.device)
    used = (at < splits[1:, None]).view(*at.shape, *[1] * (values.ndim - 1))
    return torch.where(used, signed(values)[at.clamp_(max=len(values) - 1)], default).view(values.dtype)
