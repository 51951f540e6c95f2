"""Dropout with the CPU's mask."""

import torch
import triton.language as tl

from nervure._device.kernel import Block, Count, blocks, helper, kernel, program, widened
from nervure._device.ops import entry
from nervure._device.random import random_bits
from nervure._op import Spec
from nervure._runtime.counter import threshold

_GROUPS = 16  # for each program. A group is 32 counters, whose first words serve its first 32 elements


@helper
def _drop_half(out: Block, x: Block, at: Block, length: Block, dropped: Block, scale: Block) -> None:
    value = widened(tl.load(x + at, at < length))
    tl.store(out + at, value * tl.where(dropped, 0, tl.cast(scale, value.dtype)), at < length)


@kernel
def _drop(
    out: Block, x: Block, seed: Block, length: Count, cut: Count, scale: tl.float64, groups: tl.constexpr
) -> None:
    group, lane = program(0) * groups + tl.arange(0, groups)[:, None], tl.arange(0, 32)[None, :]
    first, second = random_bits(seed, group * 32 + lane, group >> 27)
    _drop_half(out, x, group * 64 + lane, length, first < cut.to(tl.uint32), scale)
    _drop_half(out, x, group * 64 + 32 + lane, length, second < cut.to(tl.uint32), scale)


@entry("Triton")
def seeded_dropout(spec: Spec, input: torch.Tensor, seed: torch.Tensor, *, p: float) -> torch.Tensor:
    out, scale = torch.empty_like(input), 1 / (1 - p) if p < 1 else 0.0
    _drop[(blocks(input.numel(), 64 * _GROUPS),)](
        out, input, seed, input.numel(), threshold(p), scale, _GROUPS
    )
    return out
