"""The structure of consecutive groups of rows, from their lengths."""

from typing import Any

import torch
import triton.language as tl

from nervure._device.checks import literal, report, reporting
from nervure._device.faults import number_of
from nervure._device.kernel import Block, Count, blocks, kernel, program
from nervure._device.ops import UseHost, entry
from nervure._device.tensors import empty
from nervure.graph._gpu.pieces import last_start

Tensor = torch.Tensor

_BLOCK = 512


@kernel
def _number_rows(
    ptr: Block, segment: Block, order: Block, lengths: Block, ends: Block, count: Count, turns: Count,
    rows: Count, claim: Block, note: Block, bad_length: Count, bad_sum: Count, size: tl.constexpr,
) -> None:  # fmt: skip
    # Whatever the lengths are, the offsets rise from 0 to `rows`, and each row's segment agrees with them.
    at = program(0) * size + tl.arange(0, size)
    start = tl.load(ends + at - 1, (at > 0) & (at <= count), 0)
    tl.store(ptr + at, tl.where(at == count, rows, tl.minimum(start, rows)), at <= count)
    tl.store(segment + at, last_start(ends - 1, count, turns, at, 0), at < rows)
    tl.store(order + at, at, at < rows)
    length = tl.load(lengths + at, at < count, 0)
    report(claim, note, bad_length, (length < 0) | (length > rows), at, length, rows)
    report(claim, note, bad_sum, (at == count) & (start != rows), at, start, rows)


@entry("Triton")
def segment_rows(specs: Any, lengths: Tensor, *, rows: int, name: str) -> tuple[Tensor, ...]:
    count, lengths, name = len(lengths), lengths.long(), literal(name)
    if rows and not count:
        raise UseHost("without segments")
    results = tuple(empty(spec, lengths.device) for spec in specs)
    bad_length = f"{name}[{{position}}] is {{value}}, but a length must be from 0 to the {{bound}} rows."
    bad_sum = f"{name} sums to {{value}}, but there are {{bound}} rows. Give lengths, not offsets."
    _number_rows[(blocks(max(count + 1, rows), _BLOCK),)](
        *results, lengths, lengths.clamp(0, rows).cumsum(0), count, count.bit_length(), rows,
        *reporting(lengths.device, bad_length), number_of(bad_sum), _BLOCK,
    )  # fmt: skip
    return results
