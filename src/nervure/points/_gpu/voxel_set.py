"""Sets of voxels. They hold what the CPU's do, so a set may be built on either device and moved."""

from dataclasses import astuple
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nervure._device import checks
from nervure._device.ops import UseHost, entry
from nervure._device.tensors import download, upload
from nervure.points import _sparse_lattice as lattice
from nervure.points._sparse_lattice import LARGEST_COORDINATE, Window
from nervure.points._voxel_set_ops import voxel_sizes


def numbers(count: int, like: Tensor, dtype: torch.dtype = torch.int64) -> Tensor:
    return torch.arange(count, dtype=dtype, device=like.device)


def divided(x: Tensor, divisor: int) -> tuple[Tensor, Tensor]:
    quotients = x // divisor
    return quotients, x.sub(quotients, alpha=divisor)


def owners(splits: Tensor, count: int) -> Tensor:
    """The row of each of `count` entries. Those beyond the last row get the number of rows."""
    return torch.searchsorted(splits[1:], numbers(count, splits), right=True)


def ends_of(*sets: Tensor) -> list[np.ndarray]:
    """The least and the greatest coordinates [4, 2] of each set, none of which is empty."""
    ends = torch.stack([end for cells in sets for end in torch.aminmax(cells, dim=1)], 1)
    return np.split(download(ends), len(sets), axis=1)


def key_frame(ends: list[np.ndarray], reach: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The lowest corner of the sets' box, and the step of a key along each axis."""
    low, sides = lattice.box(ends, reach)
    if (steps := lattice.key_steps(sides)) is None:
        raise UseHost("for voxels whose box holds over 2**62 cells")
    return low, steps


def keys_of(cells: Tensor, low: np.ndarray, steps: np.ndarray) -> Tensor:
    origin, factors = upload(np.stack([low, steps])[..., None], cells.device)
    return ((cells - origin) * factors).sum(0)


def _sort(cells: Tensor) -> tuple[Tensor, Tensor]:
    """The columns in order, and which of those start a new cell."""
    fresh = torch.ones(cells.shape[1], dtype=torch.bool, device=cells.device)
    if not len(fresh):
        return numbers(0, cells), fresh
    ends = ends_of(cells)
    if np.abs(ends).max() > LARGEST_COORDINATE:
        raise UseHost("for these values")  # the CPU's kernel words the error
    keys, order = keys_of(cells, *key_frame(ends, (0,) * 4)).sort(stable=True)
    torch.ne(keys[1:], keys[:-1], out=fresh[1:])
    return order, fresh


def _known(array: Any) -> Any:
    return download(array) if isinstance(array, Tensor) else array


def _columns(caller: str, places: Tensor, row_splits: Any) -> Tensor:
    """The cells of whole float64 `places`."""
    splits = lattice.batch_splits(caller, "row_splits", _known(row_splits), len(places))
    checks.now((places.abs() <= LARGEST_COORDINATE).all())
    return torch.cat([owners(upload(splits, places.device), len(places))[None], places.T.long()])


@entry("PyTorch", on_host=("row_splits",))
def sorted_voxels(_: Any, coordinates: Tensor, row_splits: Any) -> tuple[Tensor, Tensor]:
    cells = _columns("VoxelSet", coordinates.double(), row_splits)
    order, fresh = _sort(cells)
    checks.now(fresh.all())
    return cells[:, order], order


@entry("PyTorch", on_host=("voxel_size", "row_splits"))
def occupied_voxels(_: Any, points: Tensor, voxel_size: Any, row_splits: Any) -> tuple[Tensor, ...]:
    # The divisor is a tensor: given a number, CUDA would multiply by its rounded inverse.
    sizes = upload(voxel_sizes(_known(voxel_size)).T, points.device)
    cells = _columns("Voxelization", (points.double() / sizes).floor(), row_splits)
    order, fresh = _sort(cells)
    cells = cells[:, order[fresh]]
    return (
        cells,
        numbers(cells.shape[1], cells),
        torch.empty_like(order).scatter_(0, order, fresh.cumsum(0) - 1),
    )


@entry("PyTorch")
def reached_voxels(
    _: Any, cells: Tensor, *, caller: str, window: tuple[int, ...], transposed: bool
) -> tuple[Tensor, Tensor]:
    # An axis at a time, so that a cell has `size` candidates, and not the cube of that.
    for axis, (size, stride, padding, dilation) in enumerate(
        zip(*astuple(Window.of(window)), strict=True), 1
    ):
        count = cells.shape[1]
        shifts = torch.arange(-padding, size * dilation - padding, dilation, device=cells.device)[:, None]
        if transposed:
            cells, moved = cells.repeat(1, size), (cells[axis] * stride + shifts).ravel()
        elif size == stride and dilation == 1:  # the windows tile the axis
            cells, moved = cells.clone(), (cells[axis] + padding) // stride
        else:
            moved, misses = divided(cells[axis] - shifts, stride)
            taps, columns = (misses == 0).nonzero(as_tuple=True)
            cells, moved = cells[:, columns], moved[taps, columns]
        cells[axis] = moved
        lattice.check_rows(caller, len(moved))
        if axis == 3 or len(moved) > count:
            order, fresh = _sort(cells)
            cells = cells[:, order[fresh]]
    return cells, numbers(cells.shape[1], cells)


@entry("PyTorch")
def voxel_coordinates(_: Any, cells: Tensor, order: Tensor) -> Tensor:
    return cells.new_empty(len(order), 3).index_copy_(0, order.long(), cells[1:].T)


@entry("PyTorch")
def voxel_row_splits(_: Any, cells: Tensor, *, items: int) -> Tensor:
    return torch.searchsorted(cells[0], numbers(items + 1, cells))


@entry("Triton")
def matching_rows(
    _: Any, cells: Tensor, order: Tensor, other_cells: Tensor, other_order: Tensor,
    *, items: tuple[int, ...], complaint: str,
) -> Tensor:  # fmt: skip
    if items[0] != items[1] or len(order) != len(other_order):
        raise UseHost("for these values")
    same = (cells == other_cells).all(0) & (order == other_order)
    checks.later(same, complaint.format("VoxelSet", "VoxelSet"))
    return numbers(len(order), order)
