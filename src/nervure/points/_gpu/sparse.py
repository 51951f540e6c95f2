"""Sparse convolution and its filter gradient, as products on tensor cores that gather their own rows.

No gathered row is stored, each output has one writer, and sums have a fixed order.
"""

import math

import torch
import triton.language as tl
from torch import Tensor

from nervure._device.kernel import (
    Block,
    Count,
    blocks,
    dot_precision,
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
from nervure.points._cpu.kernel_map import Pairs
from nervure.points._gpu import sparse_plans as plans
from nervure.points._gpu.sparse_pool import row_sums

_LINE_BYTES = 128  # of a gathered row, in one turn: a cache line
_TALL_FROM = 1 << 15  # rows. Fewer leave multiprocessors idle in tiles of 128.
_PROGRAMS = 512  # of the filter gradient: a few for each multiprocessor
_SHORTEST_PIECE = 512  # pairs. Fewer would not repay writing their partial sum.


def scaled_precision(dtype: torch.dtype) -> str:
    """For rows that are scaled in float32 first. TF32 has float16's digits, and does not overflow."""
    return "tf32" if dtype.itemsize == 2 else dot_precision(dtype)


@helper
def gathered(x: Block, rows: Block, live: Block, columns: Block, channels: tl.constexpr) -> Block:
    at = rows.to(tl.int64)[:, None] * channels + columns[None, :]
    return tl.load(x + at, live[:, None] & (columns < channels)[None, :], 0)


@helper
def _matrix(
    filters: Block, element: Block, k: Block, columns: Block, inputs: tl.constexpr, outputs: tl.constexpr,
    transposed: tl.constexpr,
) -> Block:  # fmt: skip
    first = filters + element.to(tl.int64) * (inputs * outputs)
    if transposed:
        at = first + k[:, None] + columns.to(tl.int64)[None, :] * inputs
    else:
        at = first + k.to(tl.int64)[:, None] * outputs + columns[None, :]
    return tl.load(at, (k < inputs)[:, None] & (columns < outputs)[None, :], 0)


@helper
def _store_rows(
    out: Block, total: Block, bias: Block, rows: Block, live: Block, columns: Block, outputs: tl.constexpr
) -> None:
    if bias is not None:
        total += widened(tl.load(bias + columns, columns < outputs, 0))[None, :]
    at = rows.to(tl.int64)[:, None] * outputs + columns[None, :]
    tl.store(out + at, total, live[:, None] & (columns < outputs)[None, :])


@kernel
def _convolve_tiles(
    out: Block, x: Block, filters: Block, bias: Block, rows: Block, counts: Block, elements: Block,
    sources: Block, length: Count, groups: tl.constexpr, inputs: tl.constexpr, outputs: tl.constexpr,
    transposed: tl.constexpr, height: tl.constexpr, width: tl.constexpr, depth: tl.constexpr,
    precision: tl.constexpr,
) -> None:  # fmt: skip
    # Steps and channels share one loop with no branch, so that the next gathers overlap each product.
    across: tl.constexpr = (outputs + width - 1) // width
    turns: tl.constexpr = (inputs + depth - 1) // depth
    tile, lane = program(0) // across, tl.arange(0, height)
    columns = tl.program_id(0) % across * width + tl.arange(0, width)
    total = sums([height, width], x)
    for turn in range(tl.load(counts + tile) * turns):
        step, k = tile * groups + turn // turns, turn % turns * depth + tl.arange(0, depth)
        source = tl.load(sources + step * height + lane)
        left = gathered(x, source, source >= 0, k, inputs)
        right = _matrix(filters, tl.load(elements + step), k, columns, inputs, outputs, transposed)
        total = tl.dot(left, right, total, precision, out_dtype=total.dtype)
    slot = tile * height + lane
    _store_rows(out, total, bias, tl.load(rows + slot, slot < length, 0), slot < length, columns, outputs)


@kernel
def _convolve_list(
    out: Block, x: Block, filters: Block, bias: Block, scale: Block, splits: Block, taps: Block,
    sources: Block, length: Count, groups: tl.constexpr, inputs: tl.constexpr, outputs: tl.constexpr,
    transposed: tl.constexpr, height: tl.constexpr, width: tl.constexpr, depth: tl.constexpr,
    precision: tl.constexpr,
) -> None:  # fmt: skip
    # The inputs that reach an output through one element are summed first, and cost one row of the product.
    across: tl.constexpr = (outputs + width - 1) // width
    row = program(0) // across * height + tl.arange(0, height)
    columns = tl.program_id(0) % across * width + tl.arange(0, width)
    total = sums([height, width], x)
    for group in range(groups):
        first = splits + row * groups + group
        low, high = tl.load(first, row < length, 0), tl.load(first + 1, row < length, 0)
        most = tl.max(high - low)
        for channel in range(0, tl.where(most > 0, inputs, 0), depth):
            k, left = channel + tl.arange(0, depth), sums([height, depth], x)
            for repeat in range(most):
                pair = low + repeat
                values = widened(gathered(x, tl.load(sources + pair, pair < high, 0), pair < high, k, inputs))
                if scale is not None:
                    values *= widened(tl.load(scale + pair, pair < high, 0))[:, None]
                left += values
            right = widened(_matrix(filters, tl.load(taps + group), k, columns, inputs, outputs, transposed))
            total = tl.dot(left, right, total, precision, out_dtype=total.dtype)
    _store_rows(out, total, bias, row, row < length, columns, outputs)


def _depth(inputs: int, itemsize: int) -> int:
    """The channels of one turn: a cache line, or half of one if the last would be mostly padding."""
    line = _LINE_BYTES // itemsize
    return power_of_two(inputs, 16, line // 2 if inputs > line and 0 < inputs % line <= line // 2 else line)


def _widest(itemsize: int) -> int:
    return 256 // itemsize


def _scale(scale: Tensor | None, listed: plans.Listed) -> Tensor | None:
    return None if scale is None else scale[listed.edges]


@entry("Triton")
def pair_convolution(
    spec: Spec, x: Tensor, filters: Tensor, bias: Tensor | None, scale: Tensor | None, pairs: Pairs,
    back: Pairs, *, transposed: bool,
) -> Tensor:  # fmt: skip
    out, (rows, outputs), inputs, size = empty(spec, x.device), spec.shape, x.shape[1], x.element_size()
    if not (out.numel() and x.numel() and filters.numel() and len(pairs.sources)):
        return out.zero_() if bias is None else out.copy_(bias)
    shape = rows, len(pairs.taps), inputs, outputs, transposed
    if pairs.edges is not None:
        listed, width = plans.by_output(pairs, True), power_of_two(outputs, 16, _widest(max(size, 4)))
        _convolve_list[(blocks(rows, 32) * blocks(outputs, width),)](
            out, x, filters, bias, _scale(scale, listed), listed.splits, pairs.taps, listed.sources, *shape,
            32, width, _depth(inputs, max(size, 4)), scaled_precision(x.dtype), num_stages=1,
        )  # fmt: skip
        return out
    height, width = 128 if rows >= _TALL_FROM and size == 2 else 64, power_of_two(outputs, 16, _widest(size))
    tiles = plans.tiles(pairs, height)
    # Triton divides the stages between the indices and the rows, so five keep two gathers in flight.
    _convolve_tiles[(len(tiles.counts) * blocks(outputs, width),)](
        out, x, filters, bias, tiles.rows, tiles.counts, plans.tile_elements(pairs, height, pairs.taps),
        tiles.sources, *shape, height, width, _depth(inputs, size), dot_precision(x.dtype),
        num_warps=8 if height * width > 8192 else 4, num_stages=5,
    )  # fmt: skip
    return out


@kernel
def _sum_outer_products(
    partials: Block, bounds: Block, scale: Block, x: Block, x_rows: Block, x_channels: tl.constexpr, y: Block,
    y_rows: Block, y_channels: tl.constexpr, height: tl.constexpr, width: tl.constexpr, depth: tl.constexpr,
    precision: tl.constexpr,
) -> None:  # fmt: skip
    # A piece is a run of one element's pairs, with no gaps, so no product is spent on an empty tap.
    down: tl.constexpr = (x_channels + height - 1) // height
    across: tl.constexpr = (y_channels + width - 1) // width
    piece = program(0) // (down * across)
    lines = tl.program_id(0) // across % down * height + tl.arange(0, height)
    columns = tl.program_id(0) % across * width + tl.arange(0, width)
    low, high = tl.load(bounds + piece), tl.load(bounds + piece + 1)
    total = sums([height, width], x)
    for first in range(0, (high - low).to(tl.int32), depth):
        pair = low + first + tl.arange(0, depth)
        left = gathered(x, tl.load(x_rows + pair, pair < high, 0), pair < high, lines, x_channels)
        right = gathered(y, tl.load(y_rows + pair, pair < high, 0), pair < high, columns, y_channels)
        if scale is not None:
            left = widened(left)
            right = widened(right) * widened(tl.load(scale + pair, pair < high, 0))[:, None]
        total = tl.dot(tl.trans(left), right, total, precision, out_dtype=total.dtype)
    _store_rows(partials, total, None, piece * x_channels + lines, lines < x_channels, columns, y_channels)


@entry("Triton")
def pair_filter_gradient(
    spec: Spec, x: Tensor, upstream: Tensor, scale: Tensor | None, pairs: Pairs, back: Pairs,
    *, kernel: tuple[int, ...], transposed: bool,
) -> Tensor:  # fmt: skip
    elements, (lines, columns), count = math.prod(kernel), spec.shape[-2:], len(pairs.sources)
    if not (elements and x.numel() and upstream.numel() and count):
        return x.new_zeros(spec.shape)
    size = x.element_size() if scale is None else max(x.element_size(), 4)
    height, width = power_of_two(lines, 16, _widest(size)), power_of_two(columns, 16, _widest(size))
    tiles, depth = blocks(lines, height) * blocks(columns, width), _LINE_BYTES // size
    length = power_of_two(count * tiles // (2 * _PROGRAMS), _SHORTEST_PIECE)
    listed = plans.by_element(pairs, elements, pairs.taps)
    bounds, splits = plans.element_pieces(pairs, elements, pairs.taps, length)
    partials = x.new_empty((len(bounds) - 1, lines * columns), dtype=wide(x.dtype))
    inputs, outputs = (x, listed.sources, x.shape[1]), (upstream, listed.targets, upstream.shape[1])
    _sum_outer_products[(len(partials) * tiles,)](
        partials, bounds, _scale(scale, listed), *(outputs + inputs if transposed else inputs + outputs),
        height, width, depth, dot_precision(x.dtype) if scale is None else scaled_precision(x.dtype),
        num_warps=8 if height * width > 8192 else 4 if height * width > 512 else 2, num_stages=5,
    )  # fmt: skip
    return row_sums(partials, splits, None, x.dtype).view(spec.shape)
