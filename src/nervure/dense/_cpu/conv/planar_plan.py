"""How the planar algorithm cuts a convolution into boxes, and lays each one out.

A box of the input is copied with its padding, and split into the phases of the stride. Its outputs get the
same pitches, so a tap is one offset for all of them and a vector may run over the end of a row. The lanes
that fall between rows are wasted, and dropped when the outputs are copied back.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nervure._runtime import cpu
from nervure.dense._cpu.conv.geometry import (
    Geometry,
    chunks_for,
    even,
    items_for,
    odd_pitch,
    partial_bytes,
    pieces,
)

_NEAR_BYTES = 24 << 10  # a box this small stays in the first-level cache
_FAR_BYTES = 128 << 10
_LEAST_PIXELS = 256  # fewer do not repay the rows that neighbouring boxes both copy


class Run:
    """The words of a run: COUNT elements from AT, their PLACE in the copy, and the ROOM up to the next."""

    AT, COUNT, PLACE, ROOM, WORDS = range(5)


class Box:
    """The words of a box: four for its inputs, four for its outputs, and the LENGTH of the outputs' copy.

    The four are a range of runs, and the range of a channel that is worth prefetching.
    """

    BEGIN, END, FIRST, SPAN = range(4)
    SOURCE, TARGET, LENGTH, WORDS = 0, 4, 8, 9


class Axis(NamedTuple):
    """Position `i` counts outputs or, transposed, whole strides of them."""

    positions: int
    phases: list[int]  # of each tap: the offset within a stride that it reads or, transposed, writes
    shifts: list[int]  # of each tap: at position `i` it reads place `i + shift` of the copy
    origin: int  # the input at place 0 of the first box, in strides unless transposed
    source: int
    target: int
    stride: int


class Layout(NamedTuple):
    tile: tuple[int, int]  # output channels, by vectors of pixels or, for the gradient, by taps
    box: tuple[int, ...]  # positions along three axes
    boxes: int  # in one image
    pitches: tuple[int, ...]
    source_plane: int  # elements in the copy of one phase of an input channel
    source_pitch: int  # and of all its phases
    target_plane: int
    target_phases: int
    sums: int  # elements of a gradient's running totals
    chunks: int
    items: int
    cycles: float
    scratch: int


class Tables(NamedTuple):
    runs: np.ndarray
    boxes: np.ndarray
    phases: np.ndarray  # for each phase of the output, where its terms start
    reaches: np.ndarray  # for each term, which is a channel and a tap: its offset in the copy of the input
    slots: np.ndarray  # and in the weight


def _axes(g: Geometry) -> list[Axis]:
    axes = [Axis(1, [0], [0], 0, 1, 1, 1)] * (3 - len(g.kernel))
    settings = g.source, g.target, g.kernel, g.stride, g.padding, g.dilation
    for source, target, kernel, stride, padding, dilation in zip(*settings, strict=True):
        offsets = [tap * dilation - padding for tap in range(kernel)]
        moves = [-(offset // stride) if g.transposed else offset // stride for offset in offsets]
        origin, positions = min(moves), pieces(target, stride) if g.transposed else target
        phases, shifts = [offset % stride for offset in offsets], [move - origin for move in moves]
        axes.append(Axis(positions, phases, shifts, origin, source, target, stride))
    return axes


def _source_phases(g: Geometry, axis: Axis) -> tuple[list[int], int]:
    """The phases of the input that are copied, and the step between the elements of one."""
    return ([0], 1) if g.transposed else (sorted(set(axis.phases)), axis.stride)


def _row_pitch(g: Geometry, axis: Axis, size: int) -> int:
    """The zeros after one whole row serve as those before the next."""
    extent, (phases, step) = size + max(axis.shifts), _source_phases(g, axis)
    after = extent + axis.origin - pieces(axis.source - phases[0], step)
    return max(size, extent - max(0, min(-axis.origin, after))) if size == axis.positions else extent


def _tile(g: Geometry, gradient: bool) -> tuple[int, int]:
    if gradient:
        return (3, 3) if g.out_channels > 1 else (1, 9)
    shapes = [(rows, min(4, (cpu.REGISTERS - 1) // (rows + 1))) for rows in (6, 4, 3)] + [(1, 6)]
    return min(shapes, key=lambda tile: pieces(g.out_channels, tile[0]) * _step_cycles(*tile) / tile[1])


def _step_cycles(rows: int, parts: int) -> float:
    """Multiply-adds or loads, whichever bind. A vector that is not aligned often spans two cache lines."""
    return max(rows * parts, rows + 1.6 * parts) / 2


def _box(axes: list[Axis], pixels: int, width: int) -> tuple[int, ...]:
    """About `pixels` positions: whole rows and planes, if they are no larger than those that taps reach."""
    depth, height, length = (axis.positions for axis in axes)
    deep, high = (min(axis.positions, 1 + 2 * max(axis.shifts)) for axis in axes[:2])
    length = min(length, width * even(pieces(length, width), max(pixels // (deep * high * width), 2)))
    height = even(height, max(high, pixels // (deep * length)))
    return even(depth, max(deep, pixels // (height * length))), height, length


def layout(g: Geometry, gradient: bool, thrift: int) -> Layout:
    axes, (rows, parts), lanes = _axes(g), _tile(g, gradient), g.lanes
    width, line = lanes if gradient else lanes * parts, cpu.CACHE_LINE // g.itemsize
    source_phases = math.prod(len(_source_phases(g, axis)[0]) for axis in axes)
    target_phases = math.prod(g.stride) if g.transposed else 1
    depth, tiles, images = g.in_channels * g.taps, pieces(g.out_channels, rows), g.batch * g.groups
    positions = math.prod(axis.positions for axis in axes)
    wanted = items_for(images * positions * tiles * rows * depth / lanes)

    pixel_bytes = (g.in_channels * source_phases + rows * target_phases) * g.itemsize
    pixels = min(max(_NEAR_BYTES // pixel_bytes, _LEAST_PIXELS), _FAR_BYTES // pixel_bytes)
    box = _box(axes, max(4 * width, min(pixels, images * positions // wanted)) // thrift, width)
    boxes = math.prod(pieces(axis.positions, size) for axis, size in zip(axes, box, strict=True))
    row = _row_pitch(g, axes[2], box[2])
    pitches = (row * (box[1] + max(axes[1].shifts)), row, 1)
    length = 1 + sum((size - 1) * pitch for size, pitch in zip(box, pitches, strict=True))
    target_plane = pieces(length, width) * width
    reach = sum(max(axis.shifts) * pitch for axis, pitch in zip(axes, pitches, strict=True))
    source_plane = pieces(target_plane + reach, lanes) * lanes
    source_pitch = odd_pitch(source_phases * source_plane, line)

    staged = g.in_channels * source_pitch + rows * target_phases * target_plane + 2 * lanes
    if gradient:
        chunks = chunks_for(g, g.batch * boxes, wanted // g.groups, thrift)
        sums = tiles * rows * (pieces(depth, parts) * parts + 1) * lanes
        scratch = (staged + sums) * g.itemsize + partial_bytes(g, chunks)
        products = pieces(depth, parts) * (_step_cycles(rows, parts) * target_plane / lanes + 30)
        products *= 1.2 if (staged + sums) * g.itemsize < 2 * _NEAR_BYTES else 1.6
    else:
        chunks, sums = 1, 0
        scratch = (staged + g.groups * tiles * rows * depth + g.half * g.weights) * g.itemsize
        products = (depth * _step_cycles(rows, parts) + 24 * target_phases) * target_plane / width
    source_rows = source_phases * (box[0] + max(axes[0].shifts)) * (box[1] + max(axes[1].shifts))
    copies = g.in_channels * (2 * source_pitch / lanes + 10 * source_rows + 10)
    copies += g.out_channels * target_phases * (2 * target_plane / lanes + 6 * box[0] * box[1] + 10)
    if g.stride[-1] > 2:  # then elements move one at a time
        moved = g.out_channels * target_phases * length if g.transposed else g.in_channels * source_pitch
        copies += 2 * moved
    cycles = images * boxes * (tiles * products + copies + 40) + 3 * g.weights
    return Layout(
        (rows, parts), box, boxes, pitches, source_plane, source_pitch, target_plane, target_phases,
        sums, chunks, g.groups * chunks if gradient else images * boxes, cycles, scratch,
    )  # fmt: skip


def _runs(
    firsts: list[np.ndarray], extents: list[np.ndarray], steps: list[int], sizes: list[int],
    pitches: tuple[int, ...], plane: int,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """The rows of every box that lie inside an array of shape `sizes`, and each box's words.

    Along an axis, band `b` has `extents[b]` places for each phase `p`, from element `firsts[b, p]`.
    """
    counts = [first.shape[0] for first in firsts] + [first.shape[1] for first in firsts]
    grid = np.indices([*counts, extents[0][0], extents[1][0]], sparse=True)
    starts = [first[grid[axis], grid[3 + axis]] for axis, first in enumerate(firsts)]
    places = [grid[6], grid[7], np.maximum(0, -(starts[2] // steps[2]))]
    inside: np.ndarray = np.ones((), bool)
    at = 0
    place = ((grid[3] * counts[4] + grid[4]) * counts[5] + grid[5]) * plane
    for axis in range(3):
        element, left = starts[axis] + places[axis] * steps[axis], extents[axis][grid[axis]] - places[axis]
        inside = inside & (element >= 0) & (element < sizes[axis]) & (left > 0)
        at, place = at * sizes[axis] + element, place + places[axis] * pitches[axis]
    count = np.minimum(sizes[2] - element, left * steps[2])
    words = np.stack(np.broadcast_arrays(at, count, place, 0), -1)
    boxes, inside = math.prod(counts[:3]), np.broadcast_to(inside, words.shape[:-1])
    words, inside = words.reshape(boxes, -1, Run.WORDS), inside.reshape(boxes, -1)
    # Each box starts with an empty run, whose room is the zeros before the first row.
    words = np.concatenate([np.zeros_like(words[:, :1]), words], 1)
    inside = np.concatenate([np.ones_like(inside[:, :1]), inside], 1)
    runs, limits = words[inside], np.concatenate([[0], inside.sum(1).cumsum()])
    ends = np.roll(runs[:, Run.PLACE], -1)
    ends[limits[1:] - 1] = math.prod(counts[3:]) * plane
    runs[:, Run.ROOM] = ends - runs[:, Run.PLACE]
    first = np.minimum.reduceat(np.where(runs[:, Run.COUNT], runs[:, Run.AT], math.prod(sizes)), limits[:-1])
    span = np.maximum.reduceat(runs[:, Run.AT] + runs[:, Run.COUNT], limits[:-1]) - first
    dense = (span > 0) & (span <= 2 * np.add.reduceat(runs[:, Run.COUNT], limits[:-1]))
    return runs, np.stack([limits[:-1], limits[1:], first, span * dense], 1)


@lru_cache(maxsize=256)
def tables(g: Geometry, how: Layout) -> Tables:
    axes = _axes(g)
    lows = [np.arange(0, axis.positions, size) for axis, size in zip(axes, how.box, strict=True)]
    extents = [np.minimum(size, a.positions - low) for a, size, low in zip(axes, how.box, lows, strict=True)]
    phases, steps = zip(*[_source_phases(g, axis) for axis in axes], strict=True)
    sources, source_words = _runs(
        [(lows[i][:, None] + axes[i].origin) * steps[i] + phases[i] for i in range(3)],
        [extents[i] + max(axes[i].shifts) for i in range(3)],
        list(steps), [axis.source for axis in axes], how.pitches, how.source_plane,
    )  # fmt: skip
    # The phases of a transposed convolution's last axis are woven into one run.
    strides = [axis.stride if g.transposed else 1 for axis in axes]
    targets, target_words = _runs(
        [lows[i][:, None] * strides[i] + np.arange(strides[i] if i < 2 else 1) for i in range(3)],
        extents, strides, [axis.target for axis in axes], how.pitches, how.target_plane * strides[2],
    )  # fmt: skip
    target_words[:, [Box.BEGIN, Box.END]] += len(sources)
    lengths = 1 + sum((size - 1) * pitch for size, pitch in zip(np.ix_(*extents), how.pitches, strict=True))

    phase, reach = np.zeros(1, np.int64), np.zeros(1, np.int64)
    for axis, copied, stride, pitch in zip(axes, phases, strides, how.pitches, strict=True):
        numbers = axis.phases if g.transposed else np.searchsorted(copied, axis.phases)
        phase = np.add.outer(phase * stride * len(copied), numbers).ravel()
        reach = np.add.outer(reach, np.multiply(axis.shifts, pitch)).ravel()
    if not g.transposed:
        reach, phase = reach + phase * how.source_plane, np.zeros_like(phase)
    order = np.argsort(np.tile(phase, g.in_channels), kind="stable")
    channel, tap = np.divmod(order, g.taps)
    return Tables(
        np.concatenate([sources, targets]),
        np.column_stack([source_words, target_words, np.ravel(lengths)]),
        np.searchsorted(phase[tap], np.arange(how.target_phases + 1)),
        channel * how.source_pitch + reach[tap],
        channel * g.taps * (g.out_channels if g.transposed else 1) + tap,
    )
