"""A relation's forms, built on the device. PyTorch's radix sort does most of the work."""

from typing import Any

import torch

from nervure._device import checks
from nervure._device.ops import UseHost, entry
from nervure._device.tensors import DTYPES
from nervure._op import Spec

Tensor = torch.Tensor


@entry("Triton", strided=True)
def checked_ids(spec: Spec, ids: Tensor, *, count: int, wide: bool, name: str, what: str) -> Tensor:
    if not ids.numel():
        return torch.empty_like(ids)
    if not count:
        raise UseHost("without nodes")
    return checks.bounded(ids, count, name, what, DTYPES[spec.dtype])


@entry("PyTorch")
def compress(specs: Any, keys: Tensor, others: Tensor, *, rows: int) -> tuple[Tensor, Tensor, Tensor]:
    ordered, order = torch.sort(keys, stable=True)
    bounds = torch.arange(rows + 1, dtype=keys.dtype, device=keys.device)
    return torch.searchsorted(ordered, bounds), others[order], order


@entry("PyTorch")
def degree_norm(spec: Spec, ptr: Tensor, *, root: bool, dtype: str) -> Tensor:
    degrees = ptr.diff().clamp_(min=1).to(DTYPES[spec.dtype])
    return degrees.sqrt_() if root else degrees


@entry("Triton")
def no_empty_rows(spec: Spec, ptr: Tensor, *, layer: str) -> Tensor:
    checks.later(
        ptr[1:] != ptr[:-1],
        f"{checks.literal(layer)}: node {{position}} has no in-edge, so it would receive nothing. "
        "Add loops with g = g.add_self_loop(), or pass allow_zero_in_degree=True.",
    )
    return ptr.clone()


@entry("PyTorch", strided=True)
def export_ids(spec: Spec, ids: Tensor, *, wide: bool) -> Tensor:
    return ids.to(DTYPES[spec.dtype], copy=True)


@entry("PyTorch", strided=True)
def gather_rows(spec: Spec, table: Tensor, ids: Tensor) -> Tensor:
    return table[ids]
