"""The weight gradient of Winograd's algorithm: its transpose, with 16 products summed over the tiles."""

from typing import Any

from nervure._primitives._cpu.indirect_gemm_tile import accumulate, fill_panel, panel_to_planes
from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.loops import Sum, loop
from nervure._runtime.simd import (
    block,
    full,
    item,
    lanes,
    lesser_of,
    load,
    store,
    where,
)
from nervure._runtime.tracing import Memory, traced
from nervure.dense._cpu.conv.winograd_transforms import (
    BOX_WORDS,
    POINTS,
    TOTAL,
    both_axes,
    of_inputs,
    of_outputs,
    read_box,
    square_at,
    tile_count,
    to_taps,
    transform_box,
)


@traced
def _correlate(
    sums: Memory, sums_pitch: Any, points: Memory, points_pitch: Any, upstream: Memory, upstream_pitch: Any,
    panel: Memory, tables: tuple[Memory, ...], x: Memory, x_at: Any, source: tuple[Any, ...], inputs: Any,
    y: Memory, y_at: Any, target: tuple[Any, ...], outputs: Any, box: tuple[Any, ...], parts: int,
) -> None:  # fmt: skip
    """Add a box to `sums`, which is (panels, points, input channels and one for the bias, width)."""
    channel_rows, channel_starts, tile_starts, tile_offsets, most = tables
    width, count = parts * x.lanes, tile_count(box)

    def input_place(tile: Any, channel: Any) -> Any:
        return channel * most + tile * x.lanes

    def output_place(tile: Any, channel: Any) -> Any:
        return tile * width + channel

    transform_box(points, points_pitch, input_place, of_inputs, panel, x, x_at, source, inputs, inputs, box)
    with loop(x, 0, outputs, width) as left:
        at, first = y_at + left * target[1] * target[2], left // width * POINTS * sums_pitch
        transform_box(
            upstream, upstream_pitch, output_place, of_outputs,
            panel, y, at, target, outputs - left, width, box,
        )  # fmt: skip
        with loop(x, 0, POINTS) as point:
            accumulate(
                sums, first + point * sums_pitch, channel_rows, points, point * points_pitch, channel_starts,
                inputs, tile_starts, upstream, point * upstream_pitch, tile_offsets, count, parts, False,
            )  # fmt: skip
        total, at = Sum(x, parts), first + sums_pitch - width
        with loop(x, 0, count) as tile:
            total.set(total.get() + load(upstream, TOTAL * upstream_pitch + tile * width, block(x, parts)))
        store(sums, at, load(sums, at, block(x, parts)) + total.get())


@traced
def _write_gradients(
    weight: Memory, bias: Memory, column: Any, all_inputs: Any, low: Any, sums: Memory, pitch: Any,
    panel: Memory, inputs: Any, outputs: Any, parts: int,
) -> None:  # fmt: skip
    size, width = sums.lanes, parts * sums.lanes
    with loop(sums, 0, outputs, size) as left:
        first = left // width * POINTS * pitch + left % width
        columns = lesser_of(outputs - left, size)
        with loop(sums, 0, inputs) as c:
            square = square_at(sums, first + c * width, pitch, POINTS)
            for tap, value in enumerate(both_axes(to_taps, square)):
                store(panel, (c * 9 + tap) * size, value)
        at = ((column + left) * all_inputs + low) * 9
        panel_to_planes(panel, 0, weight, at, all_inputs * 9, columns, inputs * 9, 1)
        with loop(sums, 0, where(low == 0, columns, 0)) as j:
            store(bias, column + left + j, item(sums, first + pitch - width + j))


@kernel
def correlate_tiles(
    start: int, stop: int, x: Floats, y: Floats, weight: Floats, bias: Floats, boxes: Ints,
    channel_rows: Ints, channel_starts: Ints, tile_starts: Ints, tile_offsets: Ints,
    panel: Floats, points: Floats, upstream: Floats, sums: Floats, inputs: int, outputs: int,
    height: int, width: int, rows: int, columns: int, above: int, before: int,
    points_pitch: int, sums_pitch: int, upstream_pitch: int, together: int, chunk_boxes: int, *, parts: int,
) -> None:  # fmt: skip
    # An item is a block of input channels by `together` output channels, through a chunk of boxes.
    tables = (channel_rows, channel_starts, tile_starts, tile_offsets, len(tile_starts))
    most, step = len(channel_rows), parts * lanes(x)
    down, across = (inputs + most - 1) // most, (outputs + together - 1) // together
    source = inputs * height * width, height, width, above, before
    target = outputs * rows * columns, rows, columns, 0, 0
    for task in range(start, stop):
        chunk, low, left = task // (down * across), task // across % down * most, task % across * together
        channels, filters = min(most, inputs - low), min(together, outputs - left)
        fill_panel(sums, 0, together // step * POINTS * sums_pitch // step, full(x, 0, block(x, parts)))
        for number in range(chunk * chunk_boxes, min(len(boxes) // BOX_WORDS, (chunk + 1) * chunk_boxes)):
            image, box = read_box(boxes, number)
            _correlate(
                sums, sums_pitch, points, points_pitch, upstream, upstream_pitch, panel, tables,
                x, (image * inputs + low) * height * width, source, channels,
                y, (image * outputs + left) * rows * columns, target, filters, box, parts,
            )  # fmt: skip
        column = chunk * outputs + left
        _write_gradients(weight, bias, column, inputs, low, sums, sums_pitch, panel, channels, filters, parts)
