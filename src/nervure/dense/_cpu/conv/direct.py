"""Convolution and its weight gradient on the indirect GEMM, as `direct_plan` lays them out.

The input is read where it lies, through tables of offsets. Output channels run along the vectors, so a box of
the output (or of its gradient) is transposed between planes and panels while it is in cache. A depthwise
convolution has its input channels along the vectors too, and transposes that as well. Half precision
is widened a pass at a time, as one range of each channel, unless that range is too long.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nervure._primitives._cpu.indirect_gemm_tile import (
    accumulate,
    fill_panel,
    panel_to_planes,
    planes_to_panel,
    strided_row,
)
from nervure._runtime import memory
from nervure._runtime.kernel import Floats, Ints, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime.loops import Sum, loop
from nervure._runtime.simd import block, full, item, lanes, lesser_of, load, prefetch_run, store, where
from nervure._runtime.staging import copy_run
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value
from nervure.dense._cpu.conv.direct_plan import TABLE_SLACK, Box, Layout, Run, layout, tables
from nervure.dense._cpu.conv.geometry import Geometry, Plan, pieces, spelt, sum_of_chunks

_INDEX = np.dtype(np.int64)
_IN_PLACE, _DEPTHWISE, _WIDENED = range(3)  # how the input is read


class _Operands(NamedTuple):
    """The arguments of the kernel. A depthwise convolution is one group with one input channel."""

    x: Memory
    y: Memory
    weights: Memory  # in panels or, for the gradient, a plain array for each chunk
    bias: Memory
    runs: Memory
    boxes: Memory
    staged_x: Memory
    staged_y: Memory
    sums: Memory
    sources: Memory  # for each pixel of a run, its offset in the input
    targets: Memory  # and in `staged_y`
    reaches: Memory  # for each channel and tap, its offset in the input
    rows: Memory  # and in a panel of the weights
    batch: Value
    groups: Value
    inputs: Value
    outputs: Value
    source: Value
    target: Value
    taps: Value
    image_boxes: Value
    box_images: Value
    together: Value  # panels in an item
    pass_channels: Value
    chunk_boxes: Value


def _write_offsets(table: Memory, first: Any, axes: list[tuple[Any, Any]]) -> Value:
    """Write `first` plus every sum of multiples of the axes' steps, and give their number.

    `axes` holds (count, step), the fastest first. Each repeats what is there, a vector at a time and from the
    end, so that the lanes which run over are overwritten.
    """
    store(table, 0, full(table, first))
    size = table.index(1)
    for count, step in axes:
        with loop(table, 0, size, table.lanes) as back:
            at = ((size - 1) & -table.lanes) - back
            offsets = load(table, at)
            with loop(table, 1, count) as i:
                store(table, at + i * size, offsets + i * step)
        size = size * count
    return size


class _Panels:
    """The panels of output channels that an item of work owns. `rest` numbers the item among their others."""

    def __init__(self, o: _Operands, task: Value, parts: int) -> None:
        self._o, self.parts, self.width = o, parts, parts * o.x.lanes
        self._per_group = pieces(o.outputs, self.width)
        across = pieces(o.groups * self._per_group, o.together)
        self.first, self.rest = task % across * o.together, task // across
        self._count = lesser_of(o.together, o.groups * self._per_group - self.first)

    def group(self, panel: Any) -> Value:
        return (self.first + panel) // self._per_group

    def groups(self) -> tuple[Value, Value]:
        """The range of groups that the panels belong to."""
        return self.group(0), self.group(self._count - 1) + 1

    @contextmanager
    def each(self) -> Iterator[tuple[Value, Value, Value]]:
        """Yields a panel's number in the item, its first output channel, and how many it has."""
        o = self._o
        with loop(o.x, 0, self._count) as panel:
            left = (self.first + panel) % self._per_group * self.width
            yield panel, self.group(panel) * o.outputs + left, lesser_of(o.outputs - left, self.width)


class _Box:
    """Some consecutive outputs of a few images, in the panels of one item."""

    def __init__(self, o: _Operands, panels: _Panels, number: Value, reading: int) -> None:
        self._o, self._panels = o, panels
        self._depthwise, self._widened = reading == _DEPTHWISE, reading == _WIDENED
        at, self._first = number % o.image_boxes * Box.WORDS, number // o.image_boxes * o.box_images
        self._words = [item(o.boxes, at + word) for word in range(Box.WORDS)]
        self._images = lesser_of(o.box_images, o.batch - self._first)
        self._x_pitch = (o.outputs if self._depthwise else o.groups * o.inputs) * o.source
        self.pixels = self._images * self._words[Box.PIXELS]

    def move_outputs(self, move: Any, panel: Value, column: Value, columns: Value) -> None:
        """`move` is `planes_to_panel` or its inverse."""
        o, count, panels = self._o, self._words[Box.PIXELS], self._panels
        with loop(o.x, 0, self._images) as image:
            at = (panel * self.pixels + image * count) * panels.width
            first = ((self._first + image) * o.groups * o.outputs + column) * o.target
            move(o.staged_y, at, o.y, first + self._words[Box.TARGET], o.target, columns, count, panels.parts)

    def fetch_inputs(self, low: Value, channels: Value) -> None:
        o, panels, span = self._o, self._panels, self._words[Box.SPAN]
        with loop(o.x, 0, self._images) as image:
            first = (self._first + image) * self._x_pitch + self._words[Box.SOURCE]
            if self._depthwise:
                with panels.each() as (panel, column, columns):
                    at, plane = (panel * self._images + image) * span * panels.width, column * o.source
                    planes_to_panel(o.staged_x, at, o.x, first + plane, o.source, columns, span, panels.parts)
            elif self._widened:
                with loop(o.x, *panels.groups()) as group, loop(o.x, 0, channels) as channel:
                    at = (((group - panels.group(0)) * self._images + image) * channels + channel) * span
                    copy_run(o.staged_x, at, o.x, first + (group * o.inputs + low + channel) * o.source, span)
            else:
                worthwhile = (span >= 16) & (span <= 8 * self._words[Box.PIXELS])
                with loop(o.x, low, low + where(worthwhile, channels, 0)) as channel:
                    prefetch_run(o.x, first + (panels.group(0) * o.inputs + channel) * o.source, span)

    def multiply(
        self, low: Value, channels: Value, weights: Memory, at: Any, pitch: Any, gradient: bool
    ) -> None:
        """Add the products of some input channels to `staged_y` or, for the gradient, to `weights`."""
        o, panels, words, width = self._o, self._panels, self._words, self._panels.width
        x, x_pitch = (o.staged_x, words[Box.SPAN] * width) if self._depthwise else (o.x, self._x_pitch)
        skipped, pitch_of_channels = low * o.source, o.source
        if self._widened:
            x, x_pitch = o.staged_x, channels * words[Box.SPAN]
            skipped, pitch_of_channels = 0 - words[Box.SOURCE], words[Box.SPAN]
        with loop(x, *words[0:2]) as plane, loop(x, *words[2:4]) as line, loop(x, *words[4:6]) as run:

            def word(which: int) -> list[Value]:
                return [item(o.runs, number * Run.WORDS + which) for number in (run, line, plane)]

            def write(table: Memory, first: Any, counts: int, steps: int, *outer: Any) -> Value:
                return _write_offsets(table, first, [*zip(word(counts), word(steps), strict=True), outer])

            image = words[Box.PIXELS] * width
            pixels = write(
                o.sources, sum(word(Run.SOURCE)), Run.PIXELS, Run.SOURCE_STEP, self._images, x_pitch
            )
            write(o.targets, sum(word(Run.TARGET)), Run.PIXELS, Run.TARGET_STEP, self._images, image)
            depth = write(o.reaches, skipped, Run.TAPS, Run.TAP_SOURCE_STEP, channels, pitch_of_channels)
            write(o.rows, sum(word(Run.TAP)), Run.TAPS, Run.TAP_STEP, channels, o.taps * width)
            with panels.each() as (panel, _, _):
                if self._depthwise:
                    start = panel * self._images * x_pitch - words[Box.SOURCE] * width
                elif self._widened:
                    start = (panels.group(panel) - panels.group(0)) * self._images * x_pitch
                else:
                    start = self._first * x_pitch + panels.group(panel) * o.inputs * o.source
                by_pixel = o.staged_y, panel * self.pixels * width, o.targets
                by_tap, tile = (weights, at + panel * pitch, o.rows), (panels.parts, self._depthwise)
                if gradient:
                    accumulate(*by_tap, x, start, o.reaches, depth, o.sources, *by_pixel, pixels, *tile)
                else:
                    accumulate(*by_pixel, x, start, o.sources, pixels, o.reaches, *by_tap, depth, *tile)


def _convolve_item(o: _Operands, panels: _Panels, reading: int) -> None:
    """A few panels of one box, through all passes."""
    box, row = _Box(o, panels, panels.rest, reading), o.taps * panels.width
    with panels.each() as (panel, column, columns):
        bias = strided_row(o.bias, column, 1, columns, panels.parts)
        fill_panel(o.staged_y, panel * box.pixels * panels.width, box.pixels, bias)
    with loop(o.x, 0, o.inputs, o.pass_channels) as low:
        channels = lesser_of(o.pass_channels, o.inputs - low)
        box.fetch_inputs(low, channels)
        box.multiply(low, channels, o.weights, (panels.first * o.inputs + low) * row, o.inputs * row, False)
    with panels.each() as panel_columns:
        box.move_outputs(panel_to_planes, *panel_columns)


def _correlate_item(o: _Operands, panels: _Panels, reading: int) -> None:
    """A few panels of one pass, through a chunk of boxes. The last row of a panel's sums is the bias's."""
    passes, width, tile = pieces(o.inputs, o.pass_channels), panels.width, block(o.x, panels.parts)
    low, chunk = panels.rest % passes * o.pass_channels, panels.rest // passes
    channels, rows = lesser_of(o.pass_channels, o.inputs - low), o.pass_channels * o.taps + 1
    fill_panel(o.sums, 0, o.together * rows, full(o.x, 0, tile))
    last = lesser_of(pieces(o.batch, o.box_images) * o.image_boxes, (chunk + 1) * o.chunk_boxes)
    with loop(o.x, chunk * o.chunk_boxes, last) as number:
        box = _Box(o, panels, number, reading)
        with panels.each() as (panel, column, columns):
            box.move_outputs(planes_to_panel, panel, column, columns)
            total, at = Sum(o.x, panels.parts), ((panel + 1) * rows - 1) * width
            with loop(o.x, 0, where(low == 0, box.pixels, 0)) as pixel:
                total.set(total.get() + load(o.staged_y, (panel * box.pixels + pixel) * width, tile))
            store(o.sums, at, load(o.sums, at, tile) + total.get())
        box.fetch_inputs(low, channels)
        box.multiply(low, channels, o.sums, 0, rows * width, True)
    with panels.each() as (panel, column, columns):
        column, depth = chunk * o.groups * o.outputs + column, o.inputs * o.taps
        at, first = panel * rows * width, column * depth + low * o.taps
        panel_to_planes(o.sums, at, o.weights, first, depth, columns, channels * o.taps, panels.parts)
        with loop(o.x, 0, where(low == 0, columns, 0)) as j:
            store(o.bias, column + j, item(o.sums, at + (rows - 1) * width + j))


@traced
def _item(operands: tuple[Any, ...], task: Value, parts: int, reading: int, gradient: bool) -> None:
    o = _Operands(*operands)
    (_correlate_item if gradient else _convolve_item)(o, _Panels(o, task, parts), reading)


@kernel
def _convolve(
    start: int, stop: int, x: Floats, y: Floats, weights: Floats, bias: Floats, runs: Ints, boxes: Ints,
    staged_x: Floats, staged_y: Floats, sums: Floats, sources: Ints, targets: Ints, reaches: Ints, rows: Ints,
    batch: int, groups: int, inputs: int, outputs: int, source: int, target: int, taps: int,
    image_boxes: int, box_images: int, together: int, pass_channels: int, chunk_boxes: int,
    *, parts: int, reading: int, gradient: bool,
) -> None:  # fmt: skip
    # An item alone writes its results, and adds to them in a fixed order.
    operands = (
        x, y, weights, bias, runs, boxes, staged_x, staged_y, sums, sources, targets, reaches, rows,
        batch, groups, inputs, outputs, source, target, taps,
        image_boxes, box_images, together, pass_channels, chunk_boxes,
    )  # fmt: skip
    for task in range(start, stop):
        _item(operands, task, parts, reading, gradient)


@kernel
def _pack(
    start: int, stop: int, packed: Floats, weight: Floats, outputs: int, depth: int, slabs: int, *, parts: int
) -> None:
    # The weight is (groups, slabs, outputs, depth), and each panel (slabs, depth, width).
    width = parts * lanes(packed)
    per_group = (outputs + width - 1) // width
    for task in range(start, stop):
        # Panels come fastest, so that the weight is read in order.
        slab, left = task // per_group, task % per_group * width
        at = ((slab // slabs * per_group + left // width) * slabs + slab % slabs) * depth * width
        columns = min(width, outputs - left)
        planes_to_panel(packed, at, weight, (slab * outputs + left) * depth, depth, columns, depth, parts)


def _run(
    g: Geometry, how: Layout, gradient: bool, x: Floats, y: Floats, weights: Floats, bias: Floats
) -> None:
    table, depth = tables(g, how.box, how.width), how.channels * g.taps
    pixels, columns = math.prod(how.box), how.together * how.width
    copies = [
        Scratch(size, g.dtype) for size in (how.copied, columns * pixels, columns * (depth + 1) * gradient)
    ]
    offsets = [Scratch(size + TABLE_SLACK, _INDEX) for size in (pixels, pixels, depth, depth)]
    boxes = pieces(g.batch, how.box[0]) * len(table.boxes)
    reading = _DEPTHWISE if g.depthwise else _WIDENED if how.copied else _IN_PLACE
    launch(
        _convolve, how.items, int(how.cycles), x, y, weights, bias, table.runs, table.boxes, *copies,
        *offsets, g.batch, how.groups, g.in_channels, how.outputs, math.prod(g.source), math.prod(g.target),
        g.taps, len(table.boxes), how.box[0], how.together, how.channels, pieces(boxes, how.chunks),
        parts=how.width // g.lanes, reading=reading, gradient=gradient,
    )  # fmt: skip


def _forward(g: Geometry, how: Layout, x: Floats, y: Floats, weight: Floats, bias: Floats) -> bool:
    panels, parts = how.groups * pieces(how.outputs, how.width), how.width // g.lanes
    depth, slabs = (g.taps, g.in_channels) if g.transposed else (g.in_channels * g.taps, 1)
    packed = memory.empty((panels, slabs, depth, how.width), g.dtype)
    launch(_pack, panels * slabs, 2 * packed.size, packed, weight, how.outputs, depth, slabs, parts=parts)
    _run(g, how, False, x, y, packed, bias)
    return True


def _gradient(g: Geometry, how: Layout, x: Floats, y: Floats, weight: Floats, bias: Floats) -> bool:
    sum_of_chunks(how.chunks, partial(_run, g, how, True, x, y), weight, bias)
    return True


def plan(g: Geometry, gradient: bool, thrift: int) -> Plan:
    how = layout(g, gradient, thrift)
    return Plan(
        how.cycles,
        how.scratch,
        f"direct, {how.rows} {'taps' if gradient else 'pixels'} x {how.width} channels",
        f"{how.items} {'sums over ' * gradient}boxes of {spelt(how.box)}",
        partial(_gradient if gradient else _forward, g, how),
    )
