"""The places of the greatest and least elements, by PyTorch's reductions and its stable sort."""

import math

import torch
from torch import Tensor

from nervure._device.ops import entry
from nervure._op import Spec

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def _ordered(x: Tensor) -> Tensor:
    """Values in the same order, of a dtype that PyTorch compares."""
    signed = _SIGNED.get(x.dtype)
    return x if signed is None else x.view(signed) ^ torch.iinfo(signed).min


@entry("PyTorch", strided=True)
def extreme_place(spec: Spec, input: Tensor, *, caller: str, axis: int) -> Tensor:
    return getattr(torch, caller)(_ordered(input), axis)


@entry("PyTorch")
def top_of_rows(specs: tuple[Spec, ...], input: Tensor, *, k: int, largest: bool) -> tuple[Tensor, Tensor]:
    # PyTorch's `topk` breaks ties in no fixed way. A radix sort would tell NaNs apart by their bits.
    keys = input.masked_fill(input.isnan(), math.nan) if input.is_floating_point() else _ordered(input)
    places = keys.argsort(dim=-1, descending=largest, stable=True)[..., :k].contiguous()
    values = input.view(_SIGNED.get(input.dtype, input.dtype)).gather(-1, places)
    return values.view(input.dtype).detach(), places


@entry("PyTorch")
def scatter_in_rows(spec: Spec, upstream: Tensor, indices: Tensor, *, length: int) -> Tensor:
    return upstream.new_zeros(spec.shape).scatter_(-1, indices, upstream)
