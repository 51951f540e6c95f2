"""Convolution with pixels along the vectors, for groups of few channels and for 1 x 1 filters.

Nothing is transposed, and no lane waits for a channel that is not there.
"""

import math
from functools import partial
from typing import Any, NamedTuple

from nervure._primitives._cpu.indirect_gemm_tile import fill_panel
from nervure._runtime import memory
from nervure._runtime.convert import widened
from nervure._runtime.kernel import Floats, Ints, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime.loops import Sum, loop
from nervure._runtime.simd import (
    block,
    fma,
    full,
    item,
    lesser_of,
    load,
    store,
    sum_lanes,
)
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value
from nervure.dense._cpu.conv.geometry import Geometry, Plan, all_finite, pieces, spelt, sum_of_chunks
from nervure.dense._cpu.conv.planar_copies import Side, Stream, copy_in, copy_out
from nervure.dense._cpu.conv.planar_plan import Box, Layout, layout, tables

_ANY_STEP = 3  # larger strides share one kernel
_MOST_PHASES = 1024
_STRETCH = 16  # vectors of a gradient's pixels between two shares of prefetching


class _Operands(NamedTuple):
    """The arguments of the kernel."""

    x: Memory
    y: Memory
    weights: Memory  # packed or, for the gradient, a plain array for each chunk
    bias: Memory
    runs: Memory
    boxes: Memory
    phases: Memory
    reaches: Memory
    staged_x: Memory
    staged_y: Memory
    sums: Memory
    batch: Value
    groups: Value
    inputs: Value
    outputs: Value
    source: Value
    target: Value
    image_boxes: Value
    chunk_boxes: Value
    source_pitch: Value
    plane: Value
    target_phases: Value
    stride: Value  # along the last axis


def _sides(o: _Operands, owner: Value, box: Value) -> tuple[Side, Side]:
    """The inputs and the outputs of a box, whose owner is an image and a group."""
    at = box * Box.WORDS
    return (
        Side(o.x, owner * o.inputs * o.source, o.source, o.inputs, o.runs, o.boxes, at + Box.SOURCE),
        Side(o.y, owner * o.outputs * o.target, o.target, o.outputs, o.runs, o.boxes, at + Box.TARGET),
    )


def _stage(o: _Operands, inputs: Side, step: int | Value) -> None:
    with loop(o.x, 0, o.inputs) as channel:
        copy_in(o.staged_x, channel * o.source_pitch, inputs, channel, step)


def _convolve_item(o: _Operands, task: Value, rows: int, parts: int, steps: list[Any]) -> None:
    """One box of every output channel of a group."""
    owner, box, count = task // o.image_boxes, task % o.image_boxes, o.target_phases
    inputs, outputs = _sides(o, owner, box)
    following, _ = _sides(o, (task + 1) // o.image_boxes, (task + 1) % o.image_boxes)
    group, depth, width = owner % o.groups, item(o.phases, count), parts * o.x.lanes
    down, across = pieces(o.outputs, rows), pieces(item(o.boxes, box * Box.WORDS + Box.LENGTH), width)
    streams = [Stream(side, down, count * across) for side in (following, outputs)]
    _stage(o, inputs, steps[0])
    with loop(o.x, 0, down) as band:
        top, weights = band * rows, (group * down + band) * rows * depth
        real = lesser_of(o.outputs - top, rows)
        with loop(o.x, 0, count) as phase, loop(o.x, 0, across) as column:
            for stream in streams:
                stream.fetch(band, phase * across + column)
            pixel, sums = column * width, [Sum(o.x, parts) for _ in range(rows)]
            with loop(o.x, item(o.phases, phase), item(o.phases, phase + 1)) as term:
                row = load(o.staged_x, pixel + item(o.reaches, term), block(o.x, parts))
                for i, total in enumerate(sums):
                    total.set(fma(item(o.weights, weights + term * rows + i), row, total.get()))
            for i, total in enumerate(sums):
                offset = item(o.bias, group * o.outputs + top + lesser_of(real - 1, i))
                store(o.staged_y, (i * count + phase) * o.plane + pixel, total.get() + offset)
        with loop(o.x, 0, real) as each:
            copy_out(o.staged_y, each * count * o.plane, o.plane, outputs, top + each, steps[1])


def _correlate_box(
    o: _Operands, outputs: Side, following: tuple[Side, Side], length: Value, rows: int, columns: int
) -> None:
    """Add the staged box to `sums`, where an output channel has a vector for each term and its bias."""
    size, depth = o.x.lanes, item(o.phases, 1)
    down, across, stretches = pieces(o.outputs, rows), pieces(depth, columns), pieces(length, _STRETCH * size)
    streams = [Stream(side, down, across * stretches) for side in following]

    def upstream(pixel: Value) -> list[Value]:
        return [load(o.staged_y, i * o.plane + pixel) for i in range(rows)]

    def add(top: Value, column: Value, totals: list[Sum]) -> None:
        for i, total in enumerate(totals):
            at = ((top + i) * (across * columns + 1) + column) * size
            store(o.sums, at, load(o.sums, at) + total.get())

    with loop(o.x, 0, down) as band:
        with loop(o.x, 0, rows) as i:
            copy_in(o.staged_y, i * o.plane, outputs, lesser_of(band * rows + i, o.outputs - 1), 1)
        with loop(o.x, 0, across) as column:
            offsets = [item(o.reaches, lesser_of(column * columns + j, depth - 1)) for j in range(columns)]
            totals = [[Sum(o.x, 1) for _ in range(rows)] for _ in offsets]
            with loop(o.x, 0, stretches) as stretch:
                for stream in streams:
                    stream.fetch(band, column * stretches + stretch)
                low = stretch * _STRETCH * size
                with loop(o.x, low, lesser_of(low + _STRETCH * size, length), size) as pixel:
                    factors = upstream(pixel)
                    for offset, sums in zip(offsets, totals, strict=True):
                        value = load(o.staged_x, offset + pixel)
                        for factor, total in zip(factors, sums, strict=True):
                            total.set(fma(factor, value, total.get()))
            for j, sums in enumerate(totals):
                add(band * rows, column * columns + j, sums)
        biases = [Sum(o.x, 1) for _ in range(rows)]
        with loop(o.x, 0, length, size) as pixel:
            for value, total in zip(upstream(pixel), biases, strict=True):
                total.set(total.get() + value)
        add(band * rows, across * columns, biases)


def _correlate_item(o: _Operands, task: Value, rows: int, columns: int, steps: list[Any]) -> None:
    """One group's weights, through a chunk of boxes."""
    chunk, group, depth, size = task // o.groups, task % o.groups, item(o.phases, 1), o.x.lanes
    pitch = pieces(depth, columns) * columns + 1
    fill_panel(o.sums, 0, pieces(o.outputs, rows) * rows * pitch, full(o.x, 0))

    def sides(number: Value) -> tuple[Side, Side]:
        return _sides(o, number // o.image_boxes * o.groups + group, number % o.image_boxes)

    last = lesser_of(o.batch * o.image_boxes, (chunk + 1) * o.chunk_boxes)
    with loop(o.x, chunk * o.chunk_boxes, last) as number:
        (inputs, outputs), length = sides(number), number % o.image_boxes * Box.WORDS + Box.LENGTH
        _stage(o, inputs, steps[0])
        _correlate_box(o, outputs, sides(number + 1), item(o.boxes, length), rows, columns)
    with loop(o.x, 0, o.outputs) as row:
        channel, at = task * o.outputs + row, row * pitch * size
        with loop(o.x, 0, depth) as term:
            store(o.weights, channel * depth + term, sum_lanes(load(o.sums, at + term * size)))
        store(o.bias, channel, sum_lanes(load(o.sums, at + (pitch - 1) * size)))


@traced
def _item(
    operands: tuple[Any, ...], task: Value, rows: int, parts: int, step: int, weave: int, gradient: bool
) -> None:
    o = _Operands(*operands)
    steps = [o.stride if each == _ANY_STEP else each for each in (step, weave)]
    (_correlate_item if gradient else _convolve_item)(o, task, rows, parts, steps)


@kernel
def _convolve_planes(
    start: int, stop: int, x: Floats, y: Floats, weights: Floats, bias: Floats,
    runs: Ints, boxes: Ints, phases: Ints, reaches: Ints, staged_x: Floats, staged_y: Floats, sums: Floats,
    batch: int, groups: int, inputs: int, outputs: int, source: int, target: int,
    image_boxes: int, chunk_boxes: int, source_pitch: int, plane: int, target_phases: int, stride: int,
    *, rows: int, parts: int, step: int, weave: int, gradient: bool,
) -> None:  # fmt: skip
    operands = (
        x, y, weights, bias, runs, boxes, phases, reaches, staged_x, staged_y, sums,
        batch, groups, inputs, outputs, source, target,
        image_boxes, chunk_boxes, source_pitch, plane, target_phases, stride,
    )  # fmt: skip
    for task in range(start, stop):
        _item(operands, task, rows, parts, step, weave, gradient)


@kernel
def _pack(
    start: int, stop: int, packed: Floats, weight: Floats, slots: Ints, outputs: int, pitch: int, rows: int
) -> None:
    depth, tiles = len(slots), (outputs + rows - 1) // rows
    for tile in range(start, stop):
        for i in range(rows):
            first = tile // tiles * outputs * depth + min(tile % tiles * rows + i, outputs - 1) * pitch
            for term in range(depth):
                store(packed, (tile * depth + term) * rows + i, item(weight, first + item(slots, term)))


def _run(
    g: Geometry, how: Layout, gradient: bool, x: Floats, y: Floats, weights: Floats, bias: Floats
) -> None:
    table, (rows, parts) = tables(g, how), how.tile
    copies = g.in_channels * how.source_pitch, rows * how.target_phases * how.target_plane
    stride = min(g.stride[-1], _ANY_STEP)
    step, weave = (1, stride) if g.transposed else (stride, 1)
    launch(
        _convolve_planes, how.items, int(how.cycles), x, y, weights, bias,
        table.runs, table.boxes, table.phases, table.reaches,
        *[Scratch(size + g.lanes, g.dtype) for size in copies], Scratch(how.sums, g.dtype),
        g.batch, g.groups, g.in_channels, g.out_channels, math.prod(g.source), math.prod(g.target),
        how.boxes, pieces(g.batch * how.boxes, how.chunks), how.source_pitch, how.target_plane,
        how.target_phases, g.stride[-1], rows=rows, parts=parts, step=step, weave=weave, gradient=gradient,
    )  # fmt: skip


def _forward(g: Geometry, how: Layout, x: Floats, y: Floats, weight: Floats, bias: Floats) -> bool:
    weight = widened(weight)
    if (g.taps > 1 or any(g.padding) or g.source != g.target) and not all_finite(weight):
        return False  # it would multiply the zeros around the input
    slots, rows = tables(g, how).slots, how.tile[0]
    packed = memory.empty((g.groups * pieces(g.out_channels, rows), len(slots), rows), g.dtype)
    pitch = g.taps if g.transposed else len(slots)
    launch(_pack, len(packed), 3 * packed.size, packed, weight, slots, g.out_channels, pitch, rows)
    _run(g, how, False, x, y, packed, bias)
    return True


def _gradient(g: Geometry, how: Layout, x: Floats, y: Floats, weight: Floats, bias: Floats) -> bool:
    sum_of_chunks(how.chunks, partial(_run, g, how, True, x, y), weight, bias)
    return all_finite(weight)


def plan(g: Geometry, gradient: bool, thrift: int) -> Plan | None:
    if math.prod(g.stride) > _MOST_PHASES:
        return None
    how = layout(g, gradient, thrift)
    (rows, parts), box = how.tile, spelt(how.box[3 - len(g.kernel) :])
    return Plan(
        how.cycles,
        how.scratch,
        f"planar, {rows} channels x " + (f"{parts} taps" if gradient else f"{parts * g.lanes} pixels"),
        f"{how.items} {'sums over ' * gradient}boxes of {box}",
        partial(_gradient if gradient else _forward, g, how),
    )
