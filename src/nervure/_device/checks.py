"""Checks of values on a GPU. An index is checked, or made harmless, before a kernel reads through it."""

import torch
import triton.language as tl

from nervure._device import faults
from nervure._device.kernel import Block, Count, blocks, helper, kernel, program
from nervure._device.ops import UseHost
from nervure._device.tensors import download
from nervure.errors import ArgumentError

_BLOCK = 1024


def now(valid: torch.Tensor) -> None:
    """Wait for a flag, in an op that builds structure or waits anyway. The CPU's kernel words the error."""
    if not download(valid):
        raise UseHost("for these values")


def reporting(device: torch.device, message: str) -> tuple[torch.Tensor, torch.Tensor, int]:
    """The arguments `claim`, `note` and `number` of a kernel that calls `report`. See `faults.number_of`."""
    claim, note, _ = faults.record_for(device)
    return claim, note, faults.number_of(message)


@helper
def report(
    claim: Block, note: Block, number: Block, bad: Block, position: Block, value: Block, bound: Block
) -> None:
    """Note the first `bad` element of a 1-D block, with its `position` and `value`."""
    if tl.max(bad.to(tl.int32)) > 0:  # noqa: SIM102, as Triton's `and` evaluates both sides
        if tl.atomic_xchg(claim, 1) == 0:
            first = tl.min(tl.where(bad, position.to(tl.int64), 1 << 62))
            tl.store(note + 1, first)
            tl.store(note + 2, tl.sum(tl.where(bad & (position == first), value.to(tl.int64), 0)))
            tl.store(note + 3, bound)
            tl.store(note, number)


@kernel
def _bound_indices(
    out: Block, ids: Block, length: Count, count: Count, claim: Block, note: Block, number: Count,
    size: tl.constexpr,
) -> None:  # fmt: skip
    at = program(0) * size + tl.arange(0, size)
    value = tl.load(ids + at, at < length, 0).to(tl.int64)
    bad = (value < 0) | (value >= count)
    tl.store(out + at, tl.where(bad, 0, value), at < length)
    report(claim, note, number, bad, at, value, count)


def literal(text: str) -> str:
    """A user's text, such as a feature's name, made fit for a message with fields."""
    return text.replace("{", "{{").replace("}", "}}")


def bounded(
    ids: torch.Tensor, count: int, name: str, what: str, dtype: torch.dtype = torch.int64
) -> torch.Tensor:
    """A copy of ids of `count` things, which are not none. A bad id becomes 0, and is reported later."""
    message = f"{literal(name)}[{{position}}] is {{value}}, but there are {{bound}} {literal(what)}."
    return _bounded(ids, count, f"{message} Use ids from 0 and below that.", dtype)


def _bounded(ids: torch.Tensor, count: int, message: str, dtype: torch.dtype) -> torch.Tensor:
    out = torch.empty(ids.shape, dtype=dtype, device=ids.device)
    launch = _bound_indices[(blocks(ids.numel(), _BLOCK),)]
    launch(out, ids.contiguous(), ids.numel(), count, *reporting(ids.device, message), _BLOCK)
    return out


def indices(caller: str, name: str, ids: torch.Tensor, count: int) -> torch.Tensor:
    """Integers as int64, with 0 in place of any that is not below `count`, which is reported later."""
    if ids.numel() and not count:
        raise ArgumentError(f"{caller}: {name} holds {ids.numel()} indices into nothing. Give none.")
    message = f"{caller}: {name}[{{position}}] is {{value}}. Use indices from 0 and below {{bound}}."
    return _bounded(ids, count, message, torch.int64)


@kernel
def _find_disorder(
    spoilt: Block, splits: Block, last: Count, total: Count, claim: Block, note: Block, number: Count,
    size: tl.constexpr,
) -> None:  # fmt: skip
    at = program(0) * size + tl.arange(0, size)
    value = tl.load(splits + at, at <= last, 0).to(tl.int64)
    before = tl.load(splits + at - 1, (at > 0) & (at <= last), 0).to(tl.int64)
    bad = (at <= last) & ((value < before) | ((at == 0) & (value != 0)) | ((at == last) & (value != total)))
    tl.store(spoilt + program(0), tl.max(bad.to(tl.int32)))
    report(claim, note, number, bad, at, value, total)


def offsets(caller: str, name: str, splits: torch.Tensor, total: int) -> torch.Tensor:
    """Offsets as int64, if they rise from 0 to `total`. If not, reported later, one last row holds all."""
    if len(splits) < 1 + bool(total):
        raise ArgumentError(f"{caller}: {name} has {len(splits)} offsets, but must run from 0 to {total}.")
    message = f"{caller}: {name}[{{position}}] is {{value}}. The offsets must rise from 0 to {{bound}}."
    spoilt = torch.empty(blocks(len(splits), _BLOCK), dtype=torch.int32, device=splits.device)
    launch = _find_disorder[(len(spoilt),)]
    launch(spoilt, splits.contiguous(), len(splits) - 1, total, *reporting(splits.device, message), _BLOCK)
    safe = torch.where(spoilt.any(), 0, splits.long())
    safe[-1:].fill_(total)
    return safe


@kernel
def _find_invalid(
    valid: Block, length: Count, claim: Block, note: Block, number: Count, size: tl.constexpr
) -> None:
    at = program(0) * size + tl.arange(0, size)
    report(claim, note, number, tl.load(valid + at, at < length, 1) == 0, at, at, length)


def later(valid: torch.Tensor, message: str) -> None:
    """Report the `{position}` of a false flag. Meanwhile the caller keeps its own kernels in bounds."""
    launch = _find_invalid[(blocks(valid.numel(), _BLOCK),)]
    with torch.get_device_module(valid.device).device(valid.device):
        launch(valid.contiguous(), valid.numel(), *reporting(valid.device, message), _BLOCK)
