"""The points inside boxes: one program lists those of a box, and others copy them."""

from typing import Any

import torch
import triton.language as tl

from nervure._device.kernel import Block, Count, blocks, exact_kernel, kernel, power_of_two, program
from nervure._device.ops import entry
from nervure._device.tensors import empty

_STEP = 1024  # points


@exact_kernel
def _list_inside(
    members: Block, counts: Block, xyz: Block, boxes: Block, turns: Block, count: Count, per_item: Count,
    samples: Count, size: tl.constexpr,
) -> None:  # fmt: skip
    box, first = boxes + 7 * program(0), program(0) // per_item * count
    x, y, z, end = tl.load(box), tl.load(box + 1), tl.load(box + 2), first + count
    bottom, across, along = y - tl.load(box + 3), tl.load(box + 4), tl.load(box + 5)
    cos, sin, found = tl.load(turns + 2 * program(0)), tl.load(turns + 2 * program(0) + 1), count * 0
    while (first < end) & (found < samples):
        at = first + tl.arange(0, size)
        point, used = xyz + 3 * at, at < end
        dx, height, dz = (
            tl.load(point, used, 0) - x,
            tl.load(point + 1, used, 0),
            tl.load(point + 2, used, 0) - z,
        )
        inside = (2 * tl.abs(dx * cos - dz * sin) <= along) & (2 * tl.abs(dx * sin + dz * cos) <= across)
        inside &= used & (height >= bottom) & (height <= y)
        more = tl.sum(inside.to(tl.int32))
        if more > 0:
            rank = found + tl.cumsum(inside.to(tl.int32), 0) - 1
            tl.store(members + program(0) * samples + rank, at, inside & (rank < samples))
        first, found = first + size, found + more
    tl.store(counts + program(0), found)


@kernel
def _copy_members(
    out: Block, members: Block, counts: Block, xyz: Block, features: Block, rows: Count, samples: Count,
    channels: tl.constexpr, size: tl.constexpr, columns: tl.constexpr,
) -> None:  # fmt: skip
    row = program(0) * size + tl.arange(0, size)[:, None]
    box, used = row // samples, row < rows
    found = tl.load(counts + box, used, 0)
    point = tl.load(members + box * samples + row % samples % tl.maximum(found, 1), found > 0, 0)
    target, axis = out + row * (3 + channels), tl.arange(0, 4)[None, :]
    tl.store(target + axis, tl.load(xyz + 3 * point + axis, (found > 0) & (axis < 3), 0), used & (axis < 3))
    for first in range(0, channels, columns):
        column = first + tl.arange(0, columns)[None, :]
        values = tl.load(features + point * channels + column, (found > 0) & (column < channels), 0)
        tl.store(target + 3 + column, values, used & (column < channels))


@entry("Triton")
def points_in_boxes(
    specs: Any, xyz: torch.Tensor, boxes: torch.Tensor, features: torch.Tensor, *, samples: int
) -> tuple[torch.Tensor, torch.Tensor]:
    out, counts = empty(specs[0], xyz.device), xyz.new_empty(specs[1].shape, dtype=torch.int64)
    members, channels = counts.new_empty(counts.numel() * samples), features.shape[2]
    turns = torch.stack([boxes[..., 6].cos(), boxes[..., 6].sin()], -1)
    launch = _list_inside[(counts.numel(),)]
    launch(members, counts, xyz, boxes, turns, xyz.shape[1], boxes.shape[1], samples, _STEP)
    columns = power_of_two(channels, 4, 128)
    size = 1024 // columns
    launch = _copy_members[(blocks(len(members), size),)]
    launch(out, members, counts, xyz, features, len(members), samples, channels, size, columns)
    return out, counts == 0
