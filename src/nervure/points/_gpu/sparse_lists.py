"""A convolution's neighbour list, checked and made ready at each call with no wait of the host."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from nervure._device import checks
from nervure._device.ops import entry
from nervure._device.tensors import spec_of
from nervure._op import Spec
from nervure.points._arguments import check_integers
from nervure.points._gpu.kernel_map import dealt, narrowed
from nervure.points._gpu.sparse_pool import row_sums
from nervure.points._gpu.voxel_set import numbers, owners
from nervure.points._lists import present
from nervure.points._sparse_lattice import check_rows


def _integers(caller: str, name: str, array: Tensor) -> Tensor:
    check_integers(caller, name, spec_of(array))
    return array.long()


def _rising(splits: Tensor) -> Tensor:
    return torch.cat([splits[:1] == 0, splits[1:] >= splits[:-1]])


class Entries(NamedTuple):
    """A list that is safe to read. If the caller's was not, that is reported later."""

    caller: str
    splits: Tensor
    live: Tensor  # false for the padding
    neighbours: Tensor
    rows: Tensor

    @staticmethod
    def of(caller: str, splits: Tensor, index: Tensor, inputs: int) -> "Entries":
        check_rows(caller, max(len(index), len(splits), inputs))
        splits, index = (
            _integers(caller, "neighbors_row_splits", splits),
            _integers(caller, "neighbors_index", index),
        )
        valid = _rising(splits) & (splits <= len(index))
        checks.later(
            valid,
            f"{caller}: neighbors_row_splits[{{position}}] is out of order. They must rise from 0 to the "
            "list's length.",
        )
        splits = torch.where(valid.all(), splits, 0)
        rows = owners(splits, len(index))
        live = rows < len(splits) - 1
        checks.later(
            live | (index == -1),
            f"{caller}: neighbors_row_splits end before neighbors_index[{{position}}]. Only padding of -1 "
            "may follow the last row.",
        )
        found = Entries(caller, splits, live, index, rows)
        return found._replace(neighbours=found.indices("neighbors_index", index, inputs)).unless_none(inputs)

    def indices(self, name: str, array: Tensor, count: int) -> Tensor:
        """A checked index below `count` for each entry, and 0 for the padding."""
        array = torch.where(self.live, _integers(self.caller, name, array), 0)
        if count:
            return checks.indices(self.caller, name, array, count)
        checks.later(~self.live, f"{self.caller}: {name}[{{position}}] is an index into nothing. Give none.")
        return torch.zeros_like(array)

    def unless_none(self, count: int) -> "Entries":
        """An empty list if `count` is 0, since no index into nothing is harmless."""
        if count:
            return self
        return self._replace(splits=torch.zeros_like(self.splits), live=torch.zeros_like(self.live))

    def inverse_lengths(self, inp_splits: Tensor) -> Tensor:
        """The lengths of the inverted list's rows. Nothing is read through them."""
        inp_splits = _integers(self.caller, "inp_neighbors_row_splits", inp_splits)
        valid = _rising(inp_splits)
        valid[-1:] &= inp_splits[-1:] == self.splits[-1:]
        checks.later(
            valid,
            f"{self.caller}: inp_neighbors_row_splits[{{position}}] is out of order. They must rise from 0 "
            "to the list's length.",
        )
        return inp_splits.diff()

    def normalisers(self, points: int, weights: Tensor | None, by_input: bool) -> Tensor:
        """The sum of the `weights` of each point's entries, or their number."""
        splits, order = by_source(self.neighbours, self.live, points) if by_input else (self.splits, None)
        if weights is None:
            return splits.diff()
        return row_sums(weights.double()[:, None], splits, order, torch.float64)[:, 0]


def by_source(index: Tensor, live: Tensor, inputs: int) -> tuple[Tensor, Tensor]:
    """The splits of the list with a row for each input, and the order of its entries. Padding goes last."""
    keys, order = narrowed(torch.where(live, index, inputs), inputs).sort(stable=True)
    return torch.searchsorted(keys, numbers(inputs + 1, keys, keys.dtype)), order


def divisors(sums: Tensor) -> Tensor:
    sums = sums.double()
    return torch.where(sums == 0, 1, sums)


@entry("Triton")
def listed_pairs(
    _: Any, index: Tensor, members: Tensor, splits: Tensor, inp_index: Tensor | None,
    inp_splits: Tensor | None, *, caller: str, inputs: int, elements: int, reverse: bool, upstream: Any,
) -> tuple[Tensor, ...]:  # fmt: skip
    found, outputs = Entries.of(caller, splits, index, inputs), len(splits) - 1
    members = found.indices("neighbors_kernel_index", members, elements)
    if (inp_index := present(inp_index)) is not None:
        found.indices("inp_neighbors_index", inp_index, outputs)
    if (inp_splits := present(inp_splits)) is not None:
        found.inverse_lengths(inp_splits)
    rows, live = inputs if reverse else outputs, found.unless_none(elements).live
    targets, sources = (found.neighbours, found.rows) if reverse else (found.rows, found.neighbours)
    ptr, places, order = dealt(rows, elements, targets, members, live)
    return numbers(rows, ptr), numbers(elements, ptr), ptr, places, sources[order], order


@entry("Triton", strided=True)
def listed_scale(
    spec: Spec, x: Tensor, index: Tensor, splits: Tensor, weights: Any, importance: Any, sums: Any,
    inp_splits: Any, *, caller: str, normalize: bool, transposed: bool,
) -> Tensor:  # fmt: skip
    weights, importance, sums, inp_splits = map(present, (weights, importance, sums, inp_splits))
    found, outputs = Entries.of(caller, splits.contiguous(), index, len(x)), len(splits) - 1
    if not (len(x) and outputs):
        return x.new_zeros(spec.shape)
    ends = found.rows.clamp(max=outputs - 1), found.neighbours
    factors = found.live.double() if weights is None else weights.double()
    if importance is not None:
        factors = factors * importance[ends[not transposed]]
    if normalize:
        if sums is None and weights is None and inp_splits is not None:
            sums = found.inverse_lengths(inp_splits)
        if sums is None:
            weights = None if weights is None else weights.contiguous()
            sums = found.normalisers(len(x) if transposed else outputs, weights, transposed)
        factors = factors / divisors(sums)[ends[transposed]]
    return torch.where(found.live, factors, 0)
