"""A CTC batch's lengths and labels, checked by one kernel and laid out for the others."""

from typing import NamedTuple

import numpy as np
import triton.language as tl
from torch import Tensor

from nervure._device import faults
from nervure._device.checks import report, reporting
from nervure._device.kernel import Block, Count, helper, kernel, program
from nervure._device.tensors import upload
from nervure.errors import ArgumentError
from nervure.sequence._arguments import read_lengths, read_targets

_BLOCK = 256
_LENGTH = "ctc_loss: %s is {value} for sample {position}, but must be from 0 to {bound}."
_MESSAGES = (
    _LENGTH % "input_lengths",
    _LENGTH % "target_lengths",
    "ctc_loss: target_lengths add up to {value}, but the concatenated targets hold {bound} labels.",
    "ctc_loss: a label of sample {position} is {value}, but must be from 0 to {bound} and not the blank.",
)

Integers = Tensor | np.ndarray


class Batch(NamedTuple):
    table: Tensor  # (N, 3): each sample's frames, the place of its first label, and its length
    keys: Tensor  # for each place, sample * classes + label; for padding, more than any of those
    longest: int  # no label that fits in the frames is longer


@helper
def sample_of(table: Block, n: Block) -> tuple[Block, Block, Block]:
    return tl.load(table + 3 * n), tl.load(table + 3 * n + 1), tl.load(table + 3 * n + 2)


@helper
def _clipped(x: Block, most: Block) -> Block:
    return tl.minimum(tl.maximum(x, 0), most)


@helper
def _first_if(flag: Block, lane: Block) -> Block:
    return lane == tl.where(flag, 0, -1)


@kernel
def _lay_out(
    table: Block, keys: Block, targets: Block, input_lengths: Block, target_lengths: Block, frames: Count,
    classes: Count, blank: Count, room: Count, joined: Count, claim: Block, note: Block, bad_frames: Count,
    bad_length: Count, bad_sum: Count, bad_label: Count, size: tl.constexpr,
) -> None:  # fmt: skip
    # Whatever the lengths are, the samples get places that are in bounds and do not overlap.
    n, lane = program(0), tl.arange(0, size).to(tl.int64)
    count, length, first = tl.load(input_lengths + n), tl.load(target_lengths + n), n * room
    report(
        claim, note, bad_frames, _first_if(count != _clipped(count, frames), lane), n + lane, count, frames
    )
    report(claim, note, bad_length, _first_if(length != _clipped(length, room), lane), n + lane, length, room)
    length = _clipped(length, room)
    if joined != 0:
        first *= 0
        for start in range(0, n, size):
            first += tl.sum(_clipped(tl.load(target_lengths + start + lane, start + lane < n, 0), room))
        uneven = (n == tl.num_programs(0) - 1) & (first + length != room)
        report(claim, note, bad_sum, _first_if(uneven, lane), lane, first + length, room)
        first = tl.minimum(first, room)
        length = tl.minimum(length, room - first)
    for start in range(0, length, size):
        inside = start + lane < length
        label = tl.load(targets + first + start + lane, inside, 0)
        bad = inside & ((label < 0) | (label >= classes) | (label == blank))
        if tl.max(bad.to(tl.int32)) > 0:
            worst = lane == tl.min(tl.where(bad, lane, size))
            report(claim, note, bad_label, worst, n + 0 * lane, label, classes - 1)
        tl.store(keys + first + start + lane, n * classes + tl.where(bad, 0, label), inside)
    tl.store(table + 3 * n, _clipped(count, frames))
    tl.store(table + 3 * n + 1, first)
    tl.store(table + 3 * n + 2, length)


def read(
    x: Tensor, targets: Integers, input_lengths: Integers, target_lengths: Integers, blank: int
) -> Batch:
    """What is on the host is checked at once, and the rest is reported later. The host does not wait."""
    (frames, batch, classes), longest = x.shape, targets.shape[-1]
    if isinstance(input_lengths, np.ndarray):
        input_lengths = read_lengths("ctc_loss", "input_lengths", input_lengths, batch, frames)
    if isinstance(target_lengths, np.ndarray):
        if isinstance(targets, np.ndarray):
            read_targets("ctc_loss", targets, target_lengths, classes, blank)
        target_lengths = read_lengths("ctc_loss", "target_lengths", target_lengths, batch, longest)
        longest = int(target_lengths.max(initial=0))
    if not batch and targets.ndim == 1 and len(targets):
        raise ArgumentError(_MESSAGES[2].format(value=0, bound=len(targets)))
    given = [upload(each, x.device).long().contiguous() for each in (targets, input_lengths, target_lengths)]
    table, keys = given[0].new_empty(batch, 3), given[0].new_full((given[0].numel(),), batch * classes)
    _lay_out[(batch,)](
        table, keys, *given, frames, classes, blank, targets.shape[-1], int(targets.ndim == 1),
        *reporting(x.device, _MESSAGES[0]), *map(faults.number_of, _MESSAGES[1:]), _BLOCK,
    )  # fmt: skip
    return Batch(table, keys, min(longest, frames))
