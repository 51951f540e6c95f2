"""Convolution and its weight gradient on the indirect GEMM, as `_conv_plan` lays them out.

The input is read where it lies, through tables of offsets. Output channels run along the vectors, so a box of
the output (or of its gradient) is transposed between planes and panels while it is in cache. A depthwise
convolution has its input channels along the vectors too, and transposes that as well.
"""

import math
from typing import Any

import numpy as np

from nervure._primitives._cpu.indirect_gemm_tile import (
    Sum,
    accumulate,
    fill_panel,
    loop,
    panel_to_planes,
    planes_to_panel,
    strided_row,
)
from nervure._runtime import cpu, memory
from nervure._runtime.kernel import Floats, Ints, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import block, full, item, lanes, load, prefetch_run, store
from nervure._runtime.tracing import Memory, traced
from nervure.dense._cpu.conv_plan import (
    BOX_PIXELS,
    BOX_SOURCE,
    BOX_SPAN,
    BOX_TARGET,
    BOX_WORDS,
    PIXELS,
    RUN_WORDS,
    SOURCE,
    SOURCE_STEP,
    TABLE_SLACK,
    TAP,
    TAP_SOURCE_STEP,
    TAP_STEP,
    TAPS,
    TARGET,
    TARGET_STEP,
    Geometry,
    Plan,
    layout,
)


def _write_offsets(table: Memory, first: Any, axes: list[tuple[Any, Any]]) -> Any:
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


@traced
def _multiply_box(
    tables: tuple[Memory, ...], runs: Memory, boxes: Memory, box: Any, images: Any, channels: Any, taps: Any,
    x: Memory, x_at: Any, image_pitch: Any, channel_pitch: Any, starts: Memory, panels: Any,
    weights: Memory, weights_at: Any, weights_pitch: Any, outputs: Memory, parts: int, depthwise: bool, gradient: bool,
) -> None:  # fmt: skip
    """Add one box's products to `outputs` or, for the gradient, to `weights`. Panel `p` reads `x` from `starts[p]`."""
    sources, targets, reaches, rows = tables
    width = parts * x.lanes
    image = item(boxes, box + BOX_PIXELS) * width
    with (
        loop(x, item(boxes, box), item(boxes, box + 1)) as plane,
        loop(x, item(boxes, box + 2), item(boxes, box + 3)) as line,
        loop(x, item(boxes, box + 4), item(boxes, box + 5)) as run,
    ):

        def words(word: int) -> list[Any]:
            return [item(runs, number * RUN_WORDS + word) for number in (run, line, plane)]

        def write(table: Memory, first: Any, counts: int, steps: int, outer: tuple[Any, Any]) -> Any:
            return _write_offsets(table, first, [*zip(words(counts), words(steps), strict=True), outer])

        pixels = write(sources, sum(words(SOURCE)), PIXELS, SOURCE_STEP, (images, image_pitch))
        write(targets, sum(words(TARGET)), PIXELS, TARGET_STEP, (images, image))
        depth = write(reaches, x_at, TAPS, TAP_SOURCE_STEP, (channels, channel_pitch))
        write(rows, sum(words(TAP)), TAPS, TAP_STEP, (channels, taps * width))
        with loop(x, 0, panels) as panel:
            by_pixel, by_tap = (
                (outputs, panel * images * image, targets),
                (weights, weights_at + panel * weights_pitch, rows),
            )
            at = item(starts, panel)
            if gradient:
                accumulate(*by_tap, x, at, reaches, depth, sources, *by_pixel, pixels, parts, depthwise)
            else:
                accumulate(*by_pixel, x, at, sources, pixels, reaches, *by_tap, depth, parts, depthwise)


@traced
def _add_rows(totals: Memory, to: Any, panel: Memory, at: Any, count: Any, parts: int) -> None:
    total, tile, width = Sum(panel, parts), block(panel, parts), parts * panel.lanes
    with loop(panel, at, at + count * width, width) as here:
        total.set(total.get() + load(panel, here, tile))
    store(totals, to, load(totals, to, tile) + total.get())


@kernel
def _pack(
    start: int,
    stop: int,
    packed: Floats,
    weight: Floats,
    outputs: int,
    depth: int,
    pieces: int,
    *,
    parts: int,
) -> None:
    # The weight is (groups, pieces, outputs, depth), and each panel (pieces, depth, width).
    width = parts * lanes(packed)
    per_group = (outputs + width - 1) // width
    for panel in range(start, stop):
        group, left = panel // per_group, panel % per_group * width
        for piece in range(pieces):
            at, first = (
                (panel * pieces + piece) * depth * width,
                ((group * pieces + piece) * outputs + left) * depth,
            )
            planes_to_panel(packed, at, weight, first, depth, min(width, outputs - left), depth, parts)


@kernel
def _convolve(
    start: int, stop: int, x: Floats, y: Floats, weights: Floats, bias: Floats, runs: Ints, boxes: Ints,
    staged_x: Floats, staged_y: Floats, sums: Floats, starts: Ints, sources: Ints, targets: Ints, reaches: Ints, rows: Ints,
    batch: int, groups: int, inputs: int, outputs: int, source: int, target: int, taps: int,
    box_images: int, together: int, pass_channels: int, chunk_boxes: int,
    *, parts: int, depthwise: bool, gradient: bool,
) -> None:  # fmt: skip
    # An item is a few panels of one box through all passes or, for the gradient, of one pass through a chunk
    # of boxes. Either way it alone writes its sums, in a fixed order.
    width, tables = parts * lanes(x), (sources, targets, reaches, rows)
    per_group, per_image = (outputs + width - 1) // width, len(boxes) // BOX_WORDS
    across, passes = (
        (groups * per_group + together - 1) // together,
        (inputs + pass_channels - 1) // pass_channels,
    )
    all_boxes = (batch + box_images - 1) // box_images * per_image
    x_channels = outputs if depthwise else groups * inputs
    for task in range(start, stop):
        first_panel, chunk = task % across * together, task // across
        panels = min(together, groups * per_group - first_panel)
        low, high, sums_pitch = 0, inputs, (pass_channels * taps + 1) * width
        if gradient:
            low, chunk = chunk % passes * pass_channels, chunk // passes
            high = min(inputs, low + pass_channels)
            fill_panel(sums, 0, panels * (pass_channels * taps + 1), full(x, 0, block(x, parts)))
        for number in range(chunk * chunk_boxes, min(all_boxes, (chunk + 1) * chunk_boxes)):
            box, first_image = number % per_image * BOX_WORDS, number // per_image * box_images
            images = min(box_images, batch - first_image)
            pixels, span, x_first = (
                item(boxes, box + BOX_PIXELS),
                item(boxes, box + BOX_SPAN),
                item(boxes, box + BOX_SOURCE),
            )
            x_at = first_image * x_channels * source
            y_at = first_image * groups * outputs * target + item(boxes, box + BOX_TARGET)
            for panel in range(panels):
                group, left = (first_panel + panel) // per_group, (first_panel + panel) % per_group * width
                column, columns, at = (
                    group * outputs + left,
                    min(width, outputs - left),
                    panel * images * pixels * width,
                )
                store(
                    starts,
                    panel,
                    (panel * images * span - x_first) * width
                    if depthwise
                    else x_at + group * inputs * source,
                )
                for image in range(images):
                    if depthwise:
                        first = x_at + (image * x_channels + column) * source + x_first
                        planes_to_panel(
                            staged_x,
                            (panel * images + image) * span * width,
                            x,
                            first,
                            source,
                            columns,
                            span,
                            parts,
                        )
                    if gradient:
                        first = y_at + (image * groups * outputs + column) * target
                        planes_to_panel(
                            staged_y, at + image * pixels * width, y, first, target, columns, pixels, parts
                        )
                if not gradient:
                    fill_panel(staged_y, at, images * pixels, strided_row(bias, column, 1, columns, parts))
                elif low == 0:
                    _add_rows(sums, (panel + 1) * sums_pitch - width, staged_y, at, images * pixels, parts)
            for channel in range(low, high, pass_channels):
                channels = min(pass_channels, high - channel)
                if not depthwise and 64 <= span <= 8 * pixels:
                    for image in range(images):
                        for c in range(channel, channel + channels):
                            prefetch_run(
                                x, item(starts, 0) + (image * x_channels + c) * source + x_first, span
                            )
                _multiply_box(
                    tables, runs, boxes, box, images, channels, taps,
                    staged_x if depthwise else x, channel * source, span * width if depthwise else x_channels * source, source, starts, panels,
                    sums if gradient else weights, 0 if gradient else (first_panel * inputs + channel) * taps * width,
                    sums_pitch if gradient else inputs * taps * width, staged_y, parts, depthwise, gradient,
                )  # fmt: skip
            if not gradient:
                for panel in range(panels):
                    group, left = (
                        (first_panel + panel) // per_group,
                        (first_panel + panel) % per_group * width,
                    )
                    for image in range(images):
                        first = y_at + ((image * groups + group) * outputs + left) * target
                        panel_to_planes(
                            staged_y,
                            (panel * images + image) * pixels * width,
                            y,
                            first,
                            target,
                            min(width, outputs - left),
                            pixels,
                            parts,
                        )
        if gradient:
            for panel in range(panels):
                group, left = (first_panel + panel) // per_group, (first_panel + panel) % per_group * width
                column, columns = (chunk * groups + group) * outputs + left, min(width, outputs - left)
                panel_to_planes(
                    sums,
                    panel * sums_pitch,
                    weights,
                    (column * inputs + low) * taps,
                    inputs * taps,
                    columns,
                    (high - low) * taps,
                    parts,
                )
                for j in range(columns if low == 0 else 0):
                    store(bias, column + j, item(sums, (panel + 1) * sums_pitch - width + j))


def _run(
    g: Geometry,
    how: Plan,
    gradient: bool,
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray,
) -> None:
    width, taps, index = how.tile[1], math.prod(g.kernel), np.dtype(np.int64)
    table, depth = layout(g, how.box, width), how.channels * taps
    groups, outputs = (1, g.groups) if g.depthwise else (g.groups, g.out_channels)
    boxes = -(-g.batch // how.box[0]) * len(table.boxes)
    by_pixel, by_tap = Scratch(table.pixels + TABLE_SLACK, index), Scratch(depth + TABLE_SLACK, index)
    launch(
        _convolve, how.items, how.operations // 16 + x.size + y.size, x, y, weights, bias, table.runs, table.boxes,
        Scratch(how.columns * table.span, x.dtype), Scratch(how.columns * table.pixels, x.dtype),
        Scratch(how.columns * (depth + 1) * gradient, x.dtype), Scratch(how.columns // width, index), by_pixel, by_pixel, by_tap, by_tap,
        g.batch, groups, g.in_channels, outputs, math.prod(g.source), math.prod(g.target), taps,
        how.box[0], how.columns // width, how.channels, -(-boxes // how.chunks) if gradient else 1,
        parts=width * g.itemsize // cpu.VECTOR_BYTES, depthwise=g.depthwise, gradient=gradient,
    )  # fmt: skip


def convolve(
    g: Geometry, how: Plan, out: np.ndarray, x: np.ndarray, weight: np.ndarray, bias: np.ndarray
) -> None:
    width, taps = how.tile[1], math.prod(g.kernel)
    packed = memory.empty(
        (how.shared_bytes // (g.in_channels * taps * width * g.itemsize), g.in_channels * taps, width),
        x.dtype,
    )
    depth, pieces = (taps, g.in_channels) if g.transposed else (g.in_channels * taps, 1)
    launch(
        _pack, len(packed), 2 * packed.size, packed, weight, g.groups if g.depthwise else g.out_channels, depth, pieces,
        parts=width * g.itemsize // cpu.VECTOR_BYTES,
    )  # fmt: skip
    _run(g, how, False, x, out, packed, bias)


def weight_gradient(
    g: Geometry, how: Plan, out: tuple[np.ndarray, np.ndarray], x: np.ndarray, upstream: np.ndarray
) -> None:
    if how.chunks == 1:
        _run(g, how, True, x, upstream, *out)
        return
    partials = [memory.empty((how.chunks, *result.shape), x.dtype) for result in out]
    _run(g, how, True, x, upstream, *partials)
    with np.errstate(all="ignore"):
        for partial, result in zip(partials, out, strict=True):
            np.add.reduce(partial, axis=0, out=result)
