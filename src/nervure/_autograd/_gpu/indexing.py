"""NumPy's indexing on a GPU.

PyTorch's differs: it has no negative step, places the axes of integers otherwise, waits for a 0-D index, lets
any of several writes to one place stay, and ends the process's use of the GPU at a bad index. So a key is
taken apart here into a view, checked index arrays, and the axes to reverse.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from nervure._autograd._gpu import arrays, memory
from nervure._autograd._gpu.memory import bits, guarded, labelled, resident
from nervure._device import faults, load
from nervure._device.tensors import download, upload, wide
from nervure.errors import DTypeError

_aten = torch.ops.aten


@dataclass
class Trusted:
    """An int64 index that we made, and that is in bounds."""

    ids: torch.Tensor


def _is_mask(part: Any) -> bool:
    if isinstance(part, np.ndarray):
        return part.dtype.kind == "b"
    return isinstance(part, torch.Tensor) and part.dtype is torch.bool


def _axes_read(part: Any) -> int:
    return 0 if part is None or part is Ellipsis else part.ndim if _is_mask(part) else 1


def _out_of_bounds(index: Any, axis: int, size: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")


def _checked(part: Any, axis: int, size: int, device: torch.device) -> torch.Tensor:
    if isinstance(part, Trusted):
        return part.ids
    if isinstance(part, np.ndarray):
        low, high = (part.min(), part.max()) if part.size else (0, -1)
        if low < -size or high >= size:
            raise _out_of_bounds(low if low < -size else high, axis, size)
        return upload(part % size if low < 0 else part, device)
    if part.is_floating_point():
        raise DTypeError(
            f"An index array must hold integers or booleans, got {memory.NUMPY_DTYPES[part.dtype]}."
        )
    if part.numel() and not size:
        raise IndexError(f"axis {axis} has size 0, so every index is out of bounds")
    faults.poll()
    with memory.launching(device):
        return load("indexing", "nervure._autograd._gpu._wrapping").wrapped(part, size)


class Key:
    """An index into tensors of one shape. Its parts are NumPy's, or tensors on the same device."""

    @guarded
    def __init__(
        self, parts: Sequence[Any], shape: tuple[int, ...], device: torch.device, keep: bool
    ) -> None:
        parts = [np.asarray(part) if isinstance(part, bool) else part for part in parts]
        spare = len(shape) - sum(map(_axes_read, parts))
        if spare < 0:
            raise IndexError(f"too many indices: {len(shape) - spare} for a tensor of shape {shape}")
        if sum(part is Ellipsis for part in parts) > 1:
            raise IndexError("an index can only have a single ellipsis ('...')")
        self._device = device
        self._basic: list[Any] = []  # makes the view, in which each indexed axis is whole
        self._arrays: list[torch.Tensor] = []  # masks and checked integers
        self._indexed: list[int] = []  # axes of the view
        self._backwards: list[int] = []
        advanced = []  # the place of each integer and array, in the key and in the view
        axis = made = 0
        for place, part in enumerate(parts):
            read = spare if part is Ellipsis else _axes_read(part)
            if part is None:
                added: list[Any] = [None]
            elif part is Ellipsis:
                added = [slice(None)] * spare
            elif isinstance(part, slice):
                added = [self._forwards(range(shape[axis])[part], made)]
            elif isinstance(part, int | np.integer):
                if not -shape[axis] <= part < shape[axis]:
                    raise _out_of_bounds(part, axis, shape[axis])
                advanced.append((place, made))
                self._basic.append(int(part))
                added = []
            else:
                advanced.append((place, made))
                added = [slice(None)] * read or [None]
                self._indexed += range(made, made + len(added))
                self._arrays += self._array(part, axis, shape[axis : axis + read], keep)
            self._basic += added
            axis, made = axis + read, made + len(added)
        # The axes of the index arrays take their place if they are neighbours, and otherwise come first.
        together = self._arrays and advanced[-1][0] - advanced[0][0] < len(advanced)
        self._at = advanced[0][1] if together else 0

    def _forwards(self, span: range, axis: int) -> slice:
        if len(span) < 2:
            return slice(span.start, span.start + 1) if span else slice(0)
        if span.step < 0:
            self._backwards.append(axis)
            span = span[::-1]
        return slice(span.start, span.stop, span.step)

    def _array(self, part: Any, axis: int, sizes: tuple[int, ...], keep: bool) -> list[torch.Tensor]:
        if not _is_mask(part):
            return [_checked(part, axis, sizes[0], self._device)]
        if tuple(part.shape) != sizes:
            raise IndexError(
                f"a mask of shape {tuple(part.shape)} does not match the axes {sizes} from {axis}"
            )
        if isinstance(part, np.ndarray):
            return [upload(ids, self._device) for ids in np.atleast_1d(part).nonzero()]
        return [torch.atleast_1d(part.clone() if keep else part)]

    @property
    def _is_mask(self) -> bool:
        return len(self._arrays) == 1 and _is_mask(self._arrays[0])

    @cached_property
    def _indices(self) -> tuple[list[torch.Tensor], tuple[int, ...]]:
        """One of at least one axis for each indexed axis, and their common shape. A mask waits here."""
        found = [ids for a in self._arrays for ids in (a.nonzero(as_tuple=True) if _is_mask(a) else (a,))]
        shapes = [tuple(ids.shape) for ids in found]
        try:
            shape = np.broadcast_shapes(*shapes) if len(found) > 1 else shapes[0]
        except ValueError:
            raise IndexError(f"index arrays of shapes {shapes} cannot be broadcast together") from None
        return [ids if ids.ndim else ids[None] for ids in found], shape

    def _view(self, a: torch.Tensor) -> torch.Tensor:
        view = bits(a)[(*self._basic, ...)]
        places = [*range(self._at, self._at + len(self._indexed))]
        return view if places == self._indexed else view.movedim(self._indexed, places)

    def _flipped(self, picked: torch.Tensor) -> torch.Tensor:
        if not self._backwards:
            return picked
        ranks = [axis - sum(i < axis for i in self._indexed) for axis in self._backwards]
        added = len(self._indices[1]) if self._arrays else 0
        return picked.flip([rank if rank < self._at else rank + added for rank in ranks])

    def _sides(self, view: torch.Tensor) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The axes before and after the indexed ones."""
        return view.shape[: self._at], view.shape[self._at + len(self._indexed) :]

    def _spread(self, values: torch.Tensor, view: torch.Tensor) -> torch.Tensor:
        """`values` in the shape and order in which `view` takes them."""
        before, after = self._sides(view)
        shape = (*before, *(self._indices[1] if self._arrays else ()), *after)
        if values.shape != shape:
            values = arrays.broadcast_to(values.squeeze(tuple(range(values.ndim - len(shape)))), shape)
        values = self._flipped(values)
        return values.unsqueeze(self._at) if self._arrays and not self._indices[1] else values

    def _put(self, view: torch.Tensor, values: torch.Tensor, add: bool) -> None:
        if self._arrays:
            _aten.index_put_(view, [None] * self._at + self._indices[0], values, add)
        else:
            view.copy_(values)

    def _last_writers(self, view: torch.Tensor) -> torch.Tensor:
        """For each element of the flattened indices, the last that names the same place."""
        sizes = view.shape[self._at : self._at + len(self._indexed)]
        places, *others = self._indices[0]
        for ids, size in zip(others, sizes[1:], strict=True):
            places = places * size + ids
        places = places.reshape(-1)
        turns = torch.arange(len(places), device=self._device)
        last = turns.new_empty(math.prod(sizes)).scatter_reduce_(0, places, turns, "amax", include_self=False)
        return last.index_select(0, places)

    @property
    def repeats(self) -> bool:
        """Whether it can name an element twice."""
        return not all(map(_is_mask, self._arrays))

    @guarded
    def gather(self, a: torch.Tensor) -> torch.Tensor:
        picked = self._view(a)
        if self._arrays:
            indices, shape = self._indices
            picked = _aten.index.Tensor(picked, [None] * self._at + indices)
            picked = picked if shape else picked.squeeze(self._at)
        return labelled(self._flipped(picked), a)

    @guarded
    def scatter_add(self, values: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
        """Zeros with `values` added at this key. PyTorch sorts the indices, so the order is fixed."""
        added = values.to(wide(values.dtype)) if self.repeats else values
        out = added.new_zeros(shape)
        view = self._view(out)
        self._put(view, self._spread(added, view), self.repeats)
        return out.to(values.dtype)

    @guarded
    def store(self, a: torch.Tensor, values: Any) -> None:
        view, values = self._view(a), resident(values, self._device)
        values = bits(values.to(a.dtype, copy=arrays.may_share_memory(values, a)))
        if self._is_mask and not values.ndim:  # needs no count, and so no wait
            mask = self._arrays[0][(..., *[None] * len(self._sides(view)[1]))]
            view.copy_(torch.where(mask, values, view))
            return
        single, values = values.numel() == 1, self._spread(values, view)
        if self.repeats and not single and (count := math.prod(self._indices[1])) > 1:
            # Writes to one place race, so each writes the value of the last.
            before, after = self._sides(view)
            rows = values.reshape(*before, count, *after).index_select(self._at, self._last_writers(view))
            values = rows.reshape(values.shape)
        self._put(view, values, False)

    @guarded
    def stayed(self, a: torch.Tensor) -> torch.Tensor:
        """Which of the values stored in a tensor like `a` were not overwritten, to broadcast against them."""
        view = self._view(a)
        last = self._last_writers(view)
        stays = last == torch.arange(len(last), device=self._device)
        return stays.reshape((*self._indices[1], *[1] * len(self._sides(view)[1])))


@guarded
def grid(shape: tuple[int, ...], device: torch.device) -> list[Any]:
    """As `np.indices(shape, sparse=True)`."""
    return [
        Trusted(torch.arange(n, device=device).reshape(n, *[1] * (len(shape) - 1 - axis)))
        for axis, n in enumerate(shape)
    ]


@guarded
def repeated(length: int, counts: Any, device: torch.device) -> Trusted:
    """As `np.repeat(np.arange(length), counts)`. The size is that of the counts, so those on a GPU wait."""
    counts = counts if isinstance(counts, np.ndarray) else download(counts)
    each = np.broadcast_to(counts, length)
    if counts.min(initial=0) < 0:
        raise ValueError("repeats may not contain negative values.")
    if counts.size == 1:
        return Trusted(torch.arange(length * counts.item(), device=device) // max(counts.item(), 1))
    each = each.astype(np.int64)
    return Trusted(torch.repeat_interleave(upload(each, device), output_size=int(each.sum())))
