"""The check of an index that may count from the end."""

import torch
import triton.language as tl

from nervure._device.checks import report, reporting
from nervure._device.kernel import Block, Count, blocks, kernel, program

_BLOCK = 1024
_MESSAGE = "indexing: index {value}, at position {position}, is out of bounds for an axis of size {bound}."


@kernel
def _wrap_indices(
    out: Block, ids: Block, length: Count, count: Count, claim: Block, note: Block, number: Count,
    size: tl.constexpr,
) -> None:  # fmt: skip
    at = program(0) * size + tl.arange(0, size)
    value = tl.load(ids + at, at < length, 0).to(tl.int64)
    bad = (value < -count) | (value >= count)
    tl.store(out + at, tl.where(bad, 0, tl.where(value < 0, value + count, value)), at < length)
    report(claim, note, number, bad, at, value, count)


def wrapped(ids: torch.Tensor, count: int) -> torch.Tensor:
    """As `checks.indices`, from `-count`: int64 counted from the front, and 0 for one reported later."""
    ids = ids if ids.dtype is torch.int32 else ids.long()
    out = torch.empty(ids.shape, dtype=torch.int64, device=ids.device)
    launch = _wrap_indices[(blocks(ids.numel(), _BLOCK),)]
    launch(out, ids.contiguous(), ids.numel(), count, *reporting(ids.device, _MESSAGE), _BLOCK)
    return out
