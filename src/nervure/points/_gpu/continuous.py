"""Continuous convolution and its filter gradient.

A row's patch [cells, channels] is the product of its entries' shares in the cells with their input rows,
which one program takes on tensor cores, with no atomics. cuBLAS multiplies a slab of patches at a time.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from nervure._device.kernel import (
    Block,
    Count,
    blocks,
    exact_kernel,
    helper,
    kernel,
    power_of_two,
    program,
    sums,
    widened,
)
from nervure._device.ops import entry
from nervure._device.tensors import empty, wide
from nervure._op import Spec
from nervure.points._cpu import filter_coordinates
from nervure.points._cpu.continuous import Side
from nervure.points._gpu.sparse import gathered, scaled_precision
from nervure.points._gpu.voxel_set import owners

_SLAB_BYTES = 256 << 20
_ENTRIES = 256

_FACTOR = tl.constexpr(filter_coordinates.FACTOR)
_EXTENTS = tl.constexpr(filter_coordinates.EXTENTS)
_FIELDS = tl.constexpr(filter_coordinates.FIELDS)
_RADIAL = tl.constexpr(filter_coordinates.RADIAL)
_VOLUME = tl.constexpr(filter_coordinates.VOLUME)
_PER_ANGLE = tl.constexpr(4 / math.pi)


# Triton's own float32 quotient and root are approximate, and could put a point in another cell than the CPU.
@helper
def _over(a: Block, b: Block) -> Block:
    return tl.div_rn(a, b) if a.dtype == tl.float32 else a / b


@helper
def _root(a: Block) -> Block:
    return tl.sqrt_rn(a) if a.dtype == tl.float32 else tl.sqrt(a)


@helper
def _radial(x: Block, y: Block, z: Block) -> tuple[Block, Block, Block]:
    longest = tl.maximum(tl.maximum(tl.abs(x), tl.abs(y)), tl.abs(z))
    stretch = tl.where(longest < 5e-9, 0, _over(_root(x * x + y * y + z * z), longest))
    return x * stretch, y * stretch, z * stretch


@helper
def _atan(t: Block) -> Block:
    """For `t` from -1 to 1. Halving the angle twice leaves a series whose terms shrink 25-fold."""
    t = _over(t, 1 + _root(1 + t * t))
    t = _over(t, 1 + _root(1 + t * t))
    series = tl.zeros_like(t)
    for k in tl.static_range(10 if t.dtype == tl.float64 else 5, -1, -1):
        series = 1 / (2 * k + 1) - series * (t * t)
    return 4 * t * series


@helper
def _volume_preserving(x: Block, y: Block, z: Block) -> tuple[Block, Block, Block]:
    """The ball to a cylinder, then its disc to a square."""
    length, across = _root(x * x + y * y + z * z), _root(x * x + y * y)
    polar, broad = 1.25 * z * z > across * across, tl.abs(y) <= tl.abs(x)
    radius = tl.where(polar, across * _root(_over(3 * length, length + tl.abs(z))), length)
    major, minor = tl.where(broad, x, y), tl.where(broad, y, x)
    side = tl.where(radius < 5e-7, 0, tl.where(major < 0, -radius, radius))
    along = tl.where(radius < 5e-7, 0, side * _PER_ANGLE * _atan(_over(minor, major)))
    height = tl.where(length < 5e-7, 0, tl.where(polar, tl.where(z < 0, -length, length), 1.5 * z))
    return tl.where(broad, side, along), tl.where(broad, along, side), height


@helper
def _offset(own: Block, theirs: Block, live: Block, axis: tl.constexpr) -> Block:
    extent = tl.load(theirs + _EXTENTS + axis, live, 1) * tl.load(own + _EXTENTS + axis, live, 1)
    return _over(tl.load(theirs + axis, live, 0) - tl.load(own + axis, live, 0), extent)


@helper
def _in_cells(c: Block, grid: Block, blends: tl.constexpr) -> Block:
    u, low, high = c * tl.load(grid) + tl.load(grid + 1), tl.load(grid + 2), tl.load(grid + 3)
    u = tl.where(u > low, u, low)
    u = tl.where(u < high, u, high)
    if not blends:
        u = tl.floor(u + 0.5)
    return u


@exact_kernel
def _place(
    places: Block, here: Block, there: Block, rows: Block, sources: Block, weights: Block, grid: Block,
    length: Count, mapping: tl.constexpr, blends: tl.constexpr, swapped: tl.constexpr, size: tl.constexpr,
) -> None:  # fmt: skip
    # `places` is [4, length]: each entry's x, y and z in cells, and its factor.
    at = program(0) * size + tl.arange(0, size)
    source = tl.load(sources + at, at < length, -1).to(tl.int64)
    live = source >= 0
    own, theirs = here + tl.load(rows + at, live, 0) * _FIELDS, there + source * _FIELDS
    x, y, z = _offset(own, theirs, live, 0), _offset(own, theirs, live, 1), _offset(own, theirs, live, 2)
    if swapped:
        x, y, z = -x, -y, -z
    factor = tl.load(theirs + _FACTOR, live, 0)
    if weights is not None:
        factor *= tl.load(weights + at, live, 0)
    factor = factor * tl.load(own + _FACTOR, live, 0) + 0 * (x + y + z)  # NaN, if there is no place
    if mapping == _RADIAL:
        x, y, z = _radial(x, y, z)
    elif mapping == _VOLUME:
        x, y, z = _volume_preserving(x, y, z)
    tl.store(places + at, _in_cells(x, grid, blends), live)
    tl.store(places + length + at, _in_cells(y, grid + 4, blends), live)
    tl.store(places + 2 * length + at, _in_cells(z, grid + 8, blends), live)
    tl.store(places + 3 * length + at, factor, live)


@helper
def _share(places: Block, live: Block, cell: Block) -> Block:
    """Of each entry in each cell, on one axis: linear between the two nearest, and all of a whole one."""
    return tl.maximum(1 - tl.abs(tl.load(places, live, 0)[None, :] - cell[:, None]), 0)


@kernel
def _spread(
    patches: Block, x: Block, places: Block, splits: Block, sources: Block, top: Count, length: Count,
    size_z: tl.constexpr, size_y: tl.constexpr, size_x: tl.constexpr, channels: tl.constexpr,
    height: tl.constexpr, width: tl.constexpr, depth: tl.constexpr, precision: tl.constexpr,
) -> None:  # fmt: skip
    cells: tl.constexpr = size_z * size_y * size_x
    down: tl.constexpr = (cells + height - 1) // height
    across: tl.constexpr = (channels + width - 1) // width
    row = program(0) // (down * across)
    cell = tl.program_id(0) // across % down * height + tl.arange(0, height)
    columns = tl.program_id(0) % across * width + tl.arange(0, width)
    low, high = tl.load(splits + top + row), tl.load(splits + top + row + 1)
    total = sums([height, width], x)
    for first in range(low, high, depth):
        at = first + tl.arange(0, depth).to(tl.int64)
        live = at < high
        shares = tl.load(places + 3 * length + at, live, 0)[None, :]
        shares *= _share(places + 2 * length + at, live, cell // (size_y * size_x))
        shares *= _share(places + length + at, live, cell // size_x % size_y)
        shares *= _share(places + at, live, cell % size_x)
        values = widened(gathered(x, tl.load(sources + at, live, 0), live, columns, channels))
        total = tl.dot(shares.to(total.dtype), values, total, precision, out_dtype=total.dtype)
    to = (row * cells + cell)[:, None] * channels + columns[None, :]
    tl.store(patches + to, total, (cell < cells)[:, None] & (columns < channels)[None, :])


def _slabs(
    x: Tensor, cells: tuple[int, ...], here: Side, there: Side, grid: Tensor,
    *, mapping: str, blends: bool, swapped: bool,
) -> Iterator[tuple[slice, Tensor]]:  # fmt: skip
    """Runs of rows, and their patches [rows, cells * channels], which last until the next."""
    rows, length, channels, count = len(here.points), len(here.sources), x.shape[1], math.prod(cells)
    places = grid.new_empty(4, length)
    _place[(blocks(length, _ENTRIES),)](
        places, here.points, there.points, owners(here.splits, length), here.sources, here.weights, grid,
        length, filter_coordinates.MAPPINGS.index(mapping), blends, swapped, _ENTRIES,
    )  # fmt: skip
    most = 32 if x.dtype is torch.float64 else 64
    height, width = power_of_two(count, 16, most), power_of_two(channels, 16, most)
    slab = x.new_empty(
        max(1, min(rows, _SLAB_BYTES // (count * channels * x.element_size()))), count * channels
    )
    for top in range(0, rows, len(slab)):
        patches = slab[: rows - top]
        _spread[(len(patches) * blocks(count, height) * blocks(channels, width),)](
            patches, x, places, here.splits, here.sources, top, length, *cells, channels, height, width, 16,
            scaled_precision(x.dtype), num_warps=max(1, height // 16), num_stages=1,
        )  # fmt: skip
        yield slice(top, top + len(patches)), patches


@entry("Triton")
def sampled_convolution(spec: Spec, x: Tensor, filters: Tensor, *sides: Any, **flags: Any) -> Tensor:
    out = empty(spec, x.device)
    if not (out.numel() and x.numel()):
        return out.zero_()
    matrix = (filters.mT if flags["swapped"] else filters).reshape(-1, out.shape[1])
    for rows, patches in _slabs(x, tuple(filters.shape[:3]), *sides, **flags):
        torch.mm(patches, matrix, out=out[rows])
    return out


@entry("Triton")
def sampled_filter_gradient(
    spec: Spec, x: Tensor, upstream: Tensor, *sides: Any, cells: tuple[int, ...], **flags: Any
) -> Tensor:
    total = x.new_zeros((*cells, x.shape[1], upstream.shape[1]), dtype=wide(x.dtype))
    if x.numel() and upstream.numel():
        for rows, patches in _slabs(x, cells, *sides, **flags):
            total += torch.mm(patches.T, upstream[rows]).view(total.shape)
    return total.mT if flags["swapped"] else total
