"""Results whose length depends on the data. With a `size` to pad to, the host never learns that length."""

from typing import Any

import numpy as np
import torch
import triton.language as tl

from nervure._device import checks
from nervure._device.checks import report
from nervure._device.kernel import Block, Count, kernel
from nervure._device.tensors import download, spec_of, upload
from nervure._op import UNKNOWN
from nervure.points._arguments import check_integers, check_shape, checked_splits

_SIGNED = {getattr(torch, f"uint{bits}"): getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)}


@kernel
def _find_overflow(needed: Block, size: Count, claim: Block, note: Block, number: Count) -> None:
    at = tl.arange(0, 1)
    value = tl.load(needed + at)
    report(claim, note, number, value > size, at, value, size)


def room(caller: str, what: str, needed: torch.Tensor, size: int) -> int:
    """The length of a result that holds `needed` of `what`. A `size` that is too small is reported later."""
    if size == UNKNOWN:
        return int(download(needed))
    message = f"{caller}: found {{value}} {what}, but size is {{bound}}. Pass size={{value}} or more."
    _find_overflow[(1,)](needed, size, *checks.reporting(needed.device, message))
    return size


def running(counts: torch.Tensor) -> torch.Tensor:
    """The row splits of rows of these lengths. Of flags, the number that are set before each place."""
    splits = counts.new_zeros(len(counts) + 1, dtype=torch.int64)
    torch.cumsum(counts, 0, dtype=torch.int64, out=splits[1:])
    return splits


def owners(splits: torch.Tensor, length: int) -> torch.Tensor:
    """The row of each of the first `length` entries, or the number of rows for one past their end.

    For the `running` count of flags, these are the places of the flags that are set.
    """
    return torch.searchsorted(splits[1:], torch.arange(length, device=splits.device), right=True)


def signed(x: torch.Tensor) -> torch.Tensor:
    """The same bits, in a dtype that PyTorch can index."""
    return x.view(_SIGNED.get(x.dtype, x.dtype))


def taken(x: torch.Tensor, rows: torch.Tensor, fill: float) -> torch.Tensor:
    """`x[rows]`, with `fill` where a row is out of range. If unsigned, -1 is the largest number."""
    if not len(x):
        return signed(x).new_full((len(rows), *x.shape[1:]), fill).view(x.dtype)
    inside = rows.clamp(0, len(x) - 1)
    absent = (inside != rows).view(-1, *[1] * (x.ndim - 1))
    return signed(x).index_select(0, inside).masked_fill_(absent, fill).view(x.dtype)


def _check_form(caller: str, name: str, splits: torch.Tensor) -> None:
    check_shape(caller, name, splits, "rows + 1")
    check_integers(caller, name, spec_of(splits))


def row_splits(caller: str, name: str, splits: Any, values: torch.Tensor) -> torch.Tensor:
    """Splits that cover `values`, or None for one row. Those on the host are checked at once."""
    if splits is None or isinstance(splits, np.ndarray):
        given = np.array([0, len(values)]) if splits is None else splits
        return upload(checked_splits(caller, name, given, len(values)), values.device)
    _check_form(caller, name, splits)
    return checks.offsets(caller, name, splits, len(values))


def unpadded(
    caller: str, name: str, splits: torch.Tensor, values: torch.Tensor, fills: tuple[int, ...] = (-1,)
) -> torch.Tensor:
    """Row splits that stay within `values`. Any values after their end must all be one of `fills`."""
    _check_form(caller, name, splits)
    if not len(splits):
        return checks.offsets(caller, name, splits, len(values))
    splits, total = splits.long(), len(values)
    covered = (torch.arange(total, device=values.device) < splits[-1]).view(-1, *[1] * (values.ndim - 1))
    ends = splits[-1:] == total
    for fill in fills:
        if fill >= 0 or values.dtype.is_signed:
            ends |= (covered | (signed(values) == fill)).all() & (splits[-1:] < total)
    checks.later(ends, f"{caller}: {name} must end at the list's length, or where its padding begins.")
    return checks.offsets(caller, name, torch.cat([splits, splits.new_full((1,), total)]), total)[:-1]
