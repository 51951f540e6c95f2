"""Products in which each group of rows has its own matrix, on tensor cores. `order` lists a group's rows."""

import torch
import triton.language as tl

from nervure._device.kernel import Block, Count, blocks, dot_precision, kernel, power_of_two, program, sums
from nervure._device.ops import entry
from nervure._device.tensors import empty
from nervure._op import Spec
from nervure.graph._gpu.pieces import entries, last_start, pieces_of, put
from nervure.graph._gpu.reducers import merge_hubs
from nervure.graph._relation import Edges

Tensor = torch.Tensor

_TILES = {2: (128, 128, 64), 4: (64, 64, 32), 8: (64, 32, 16)}  # by item size: a result's sides, and a step
_LEAST_SPAN = 256
_PARTS = 1024  # tiles of partial products, which bounds their memory and fills a GPU


@kernel
def _multiply_groups(
    out: Block, a: Block, b: Block, ptr: Block, order: Block, groups: Count, turns: Count,
    depth: tl.constexpr, width: tl.constexpr, tall: tl.constexpr, broad: tl.constexpr, step: tl.constexpr,
    precision: tl.constexpr,
) -> None:  # fmt: skip
    bands: tl.constexpr = (width + broad - 1) // broad
    tile, column = program(0) // bands, program(0) % bands * broad + tl.arange(0, broad)[None, :]
    group = last_start(ptr, groups, turns, tile, tall)
    low, high = tl.load(ptr + group).to(tl.int64), tl.load(ptr + group + 1)
    low += (tile - low // tall - group) * tall
    if low < high:
        slot = low + tl.arange(0, tall)
        row, live = tl.load(order + slot, slot < high, 0).to(tl.int64)[:, None], (slot < high)[:, None]
        total = sums([tall, broad], a)
        for first in range(0, depth, step):
            k = first + tl.arange(0, step)
            left = tl.load(a + row * depth + k[None, :], live & (k < depth)[None, :], 0.0)
            places = (group * depth + k[:, None]) * width + column
            right = tl.load(b + places, (k < depth)[:, None] & (column < width), 0.0)
            total = tl.dot(left, right, total, input_precision=precision, out_dtype=total.dtype)
        tl.store(out + row * width + column, total, live & (column < width))


@kernel
def _outer_groups(
    out: Block, carry: Block, a: Block, b: Block, table: Block, count: Count, order: Block,
    depth: tl.constexpr, width: tl.constexpr, tall: tl.constexpr, broad: tl.constexpr, step: tl.constexpr,
    precision: tl.constexpr,
) -> None:  # fmt: skip
    bands: tl.constexpr = (width + broad - 1) // broad
    tiles: tl.constexpr = (depth + tall - 1) // tall * bands
    group, low, length, home = entries(table, count, program(0) // tiles)
    k = program(0) % tiles // bands * tall + tl.arange(0, tall)
    column = program(0) % bands * broad + tl.arange(0, broad)[None, :]
    if length >= 0:
        total = sums([tall, broad], a)
        for done in range(0, length, step):
            at = done + tl.arange(0, step)
            row, live = (
                tl.load(order + low + at, at < length, 0).to(tl.int64)[:, None],
                (at < length)[:, None],
            )
            left = tl.load(a + row * depth + k[None, :], live & (k < depth)[None, :], 0.0)
            right = tl.load(b + row * width + column, live & (column < width), 0.0)
            total = tl.dot(tl.trans(left), right, total, input_precision=precision, out_dtype=total.dtype)
        used = (k < depth)[:, None] & (column < width)
        put(
            out,
            carry,
            group,
            tl.full([1, 1], home, tl.int64),
            k[:, None] * width + column,
            depth * width,
            total,
            used,
        )


def _warps(tall: int, broad: int) -> int:
    return 8 if tall * broad > 8192 else 4


@entry("Triton")
def multiply_groups(spec: Spec, a: Tensor, b: Tensor, groups: Edges) -> Tensor:
    out, (count, depth, width) = empty(spec, a.device), b.shape
    if not (a.numel() and out.numel()):
        return out.zero_()
    tall, broad, step = _TILES[a.element_size()]
    broad, step = power_of_two(width, 16, broad), power_of_two(depth, 16, step)
    _multiply_groups[((len(a) // tall + count) * blocks(width, broad),)](
        out, a, b, groups.in_ptr, groups.in_eid, count, count.bit_length(), depth, width, tall, broad, step,
        dot_precision(a.dtype), num_warps=_warps(tall, broad),
    )  # fmt: skip
    return out


@entry("Triton")
def outer_groups(spec: Spec, a: Tensor, b: Tensor, groups: Edges) -> Tensor:
    out, (_, depth, width) = empty(spec, a.device), spec.shape
    if not (a.numel() and out.numel()):
        return out.zero_()
    tall, broad, step = _TILES[a.element_size()]
    tall, broad = power_of_two(depth, 16, tall), power_of_two(width, 16, broad)
    tiles = blocks(depth, tall) * blocks(width, broad)
    pieces = pieces_of(groups.in_ptr, len(a), power_of_two(len(a) * tiles // _PARTS, _LEAST_SPAN))
    carry = pieces.carry(out, depth, width)
    _outer_groups[(pieces.size * tiles,)](
        out, carry, a, b, pieces.table, pieces.size, groups.in_eid, depth, width, tall, broad, step,
        dot_precision(a.dtype), num_warps=_warps(tall, broad),
    )  # fmt: skip
    merge_hubs(pieces, out, carry)
    return out
