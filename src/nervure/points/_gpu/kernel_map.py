"""Kernel maps. They hold the same `Pairs` as the CPU's, in the same order."""

import math
from typing import Any

import numpy as np
import torch
import triton.language as tl
from torch import Tensor

from nervure._device.kernel import Block, Count, kernel, program
from nervure._device.ops import entry
from nervure._device.tensors import download, upload
from nervure.points._cpu.kernel_map import BLOCK, Pairs, blocks_of
from nervure.points._gpu.voxel_set import divided, ends_of, key_frame, keys_of, numbers, owners
from nervure.points._sparse_lattice import Window, lines_of


@kernel
def _find(
    ptr: Block, places: Block, sources: Block, keys: Block, order: Block, corners: Block, lines: Block,
    inputs: Count, outputs: Count, step: Count, line_count: Count, length: Count, size: tl.constexpr,
) -> None:  # fmt: skip
    # One search finds a line of `length` neighbouring cells. The corners rise, so the lanes of a warp take
    # nearly the same path through the keys, where a hash table would scatter them.
    # Without `places`, it only counts.
    place = tl.arange(0, size)
    output = program(0) // line_count * size + place
    live = output < outputs
    wanted = tl.load(corners + output, live, 0) + tl.load(lines + program(0) % line_count)
    at = tl.zeros([size], tl.int64)
    while step > 0:
        within = live & (at + step <= inputs)
        at += tl.where(within & (tl.load(keys + at + step - 1, within, 0) < wanted), step, 0)
        step = step >> 1
    for cell in range(length):
        group = program(0) * length + cell
        hit = tl.load(keys + at, live & (at < inputs), -1) == wanted + cell
        if places is None:
            tl.store(ptr + group + 1, tl.sum(hit.to(tl.int32)))
        else:
            slot = tl.load(ptr + group) + tl.cumsum(hit.to(tl.int32), 0) - 1
            tl.store(places + slot, place, hit)
            tl.store(sources + slot, tl.load(order + at, hit), hit)
        at += hit.to(tl.int64)


@entry("Triton")
def window_pairs(
    _: Any, inputs: Tensor, order: Tensor, outputs: Tensor, *, window: tuple[int, ...]
) -> tuple[Tensor, Tensor, Tensor]:
    shape, counts = Window.of(window), (inputs.shape[1], outputs.shape[1])
    ptr = inputs.new_zeros(blocks_of(counts[1]) * math.prod(shape.size) + 1)
    if 0 in counts:
        return ptr, ptr.new_empty(0), ptr.new_empty(0)
    # An output stands for the first cell of its window.
    stride, padding = np.c_[[1, *shape.stride]], np.c_[[0, *shape.padding]]
    fine, coarse = ends_of(inputs, outputs)
    low, steps = key_frame([fine, coarse * stride - padding], (0, *shape.reach))
    keys = keys_of(inputs, low, steps)
    corners = keys_of(outputs * upload(stride, ptr.device), low + padding[:, 0], steps)
    lines, length = lines_of(shape, steps[1:])
    search = keys, order, corners, upload(lines, ptr.device), *counts, 1 << (counts[0].bit_length() - 1)
    launch = _find[(blocks_of(counts[1]) * len(lines),)]
    launch(ptr, None, None, *search, len(lines), length, BLOCK)
    ptr = ptr.cumsum(0)
    sources = order.new_empty(int(download(ptr[-1])))
    places = torch.empty_like(sources, dtype=torch.int16)
    launch(ptr, places, sources, *search, len(lines), length, BLOCK)
    return ptr, places, sources


def dealt(
    rows: int, groups: int, positions: Tensor, members: Tensor | int, live: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`ptr`, `places` and the order of pairs whose outputs lie at `positions`. Those not `live` go last."""
    segments = blocks_of(rows) * groups
    block, places = divided(positions, BLOCK)
    keys = block * groups + members
    keys = keys if live is None else torch.where(live, keys, segments)
    keys, order = narrowed(keys, segments).sort(stable=True)
    ptr = torch.searchsorted(keys, numbers(segments + 1, keys, keys.dtype))
    return ptr, places.short()[order], order


def narrowed(keys: Tensor, most: int) -> Tensor:
    """A radix sort takes a pass for each byte of its keys."""
    return keys.short() if most < 2**15 - 1 else keys.int() if most < 2**31 - 1 else keys


def unpacked(pairs: Pairs) -> tuple[Tensor, Tensor]:
    """Each pair's place in `pairs.rows`, and its group. A list's padding lies beyond the last place."""
    block, members = divided(owners(pairs.ptr, len(pairs.sources)), len(pairs.taps))
    return block * BLOCK + pairs.places, members


def inverse(order: Tensor) -> Tensor:
    return torch.empty_like(order, dtype=torch.int64).scatter_(0, order.long(), numbers(len(order), order))


@entry("PyTorch")
def grouped_pairs(_: Any, targets: Tensor, *, inputs: int, count: int) -> tuple[Tensor, ...]:
    return numbers(inputs, targets), numbers(count, targets), *dealt(count, 1, targets, 0)


@entry("PyTorch")
def reversed_pairs(_: Any, order: Tensor, pairs: Pairs) -> tuple[Tensor, Tensor, Tensor]:
    positions, members = unpacked(pairs)
    ptr, places, turned = dealt(len(order), len(pairs.taps), inverse(order)[pairs.sources], members)
    return ptr, places, pairs.rows[positions[turned]]
