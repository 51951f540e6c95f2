"""Convolution with 3 x 3 filters at stride 1 as 16 matrix products, one for each point of a tile."""

from typing import Any

from nervure._primitives._cpu.indirect_gemm_tile import fill_panel, planes_to_panel, strided_row, tile_rows
from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.loops import Sum, loop
from nervure._runtime.simd import (
    block,
    fma,
    full,
    item,
    lanes,
    lesser_of,
    load,
    prefetch_run,
    store,
    sum_lanes,
    where,
)
from nervure._runtime.tracing import Memory, traced
from nervure.dense._cpu.conv.geometry import pieces
from nervure.dense._cpu.conv.winograd_transforms import (
    POINTS,
    Window,
    both_axes,
    of_inputs,
    of_taps,
    read_box,
    square_at,
    tile_count,
    to_outputs,
    transform_box,
)

FILTER_CHANNELS = 16  # input channels in one item of the filters' transform


@traced
def _transform_filters(
    points: Memory, to: Any, pitch: Any, panel: Memory, weight: Memory, low: Any, left: Any,
    inputs: Any, outputs: Any, transposed: Any, parts: int,
) -> None:  # fmt: skip
    width, count = parts * weight.lanes, lesser_of(inputs - low, FILTER_CHANNELS)
    mirrored = transposed != 0
    with loop(weight, 0, where(mirrored, count, 1)) as c:
        first = where(mirrored, (low + c) * outputs + left, left * inputs + low) * 9
        apart, taps = where(mirrored, weight.index(9), inputs * 9), where(mirrored, 9, count * 9)
        with weight.builder.if_then(mirrored.parts[0]):
            prefetch_run(weight, first + 4 * 9 * outputs, 9 * width)
        planes_to_panel(panel, c * 9 * width, weight, first, apart, outputs - left, taps, parts)
    step = where(mirrored, weight.index(-width), width)
    with loop(weight, 0, count) as c:
        square = square_at(panel, (c * 9 + 8 * transposed) * width, step, 9, parts)
        for i, value in enumerate(both_axes(of_taps, square)):
            store(points, to + i * pitch + (low + c) * width, value)
    # The products run over whole vectors of channels.
    with loop(weight, 0, POINTS) as point:
        zeros = full(weight, 0, block(weight, parts))
        fill_panel(points, to + point * pitch + (low + count) * width, -count & (weight.lanes - 1), zeros)


@kernel
def transform_filters(
    start: int, stop: int, points: Floats, weight: Floats, panel: Floats,
    inputs: int, outputs: int, pitch: int, transposed: int, *, parts: int,
) -> None:  # fmt: skip
    # The result is (panels, points, channels, width), with `pitch` elements to a point.
    across = (inputs + FILTER_CHANNELS - 1) // FILTER_CHANNELS
    for task in range(start, stop):
        number, low = task // across, task % across * FILTER_CHANNELS
        to, left = number * POINTS * pitch, number * parts * lanes(weight)
        _transform_filters(points, to, pitch, panel, weight, low, left, inputs, outputs, transposed, parts)


@traced
def _transform_inputs(
    points: Memory, pitch: Any, panel: Memory, x: Memory, first: Any, planes: tuple[Any, ...], channels: Any,
    box: tuple[Any, ...], parts: int,
) -> None:  # fmt: skip
    """Lay a point out in the order that it is read: (blocks of tiles, vectors of channels, tiles, lanes)."""
    rows, size, count = tile_rows(parts), x.lanes, tile_count(box)
    padded = (channels + size - 1) & -size

    def place(tile: Any, channel: Any) -> Any:
        row = tile % rows
        return (tile - row) * padded + channel * rows + row * size

    transform_box(points, pitch, place, of_inputs, panel, x, first, planes, channels, padded, box)
    # What an earlier call left in the rest of the last block may be subnormal, and slow to multiply.
    with loop(x, count, pieces(count, rows) * rows) as tile, loop(x, 0, padded, size) as channel:
        for point in range(POINTS):
            store(points, point * pitch + place(tile, channel), full(x, 0))


@traced
def _multiply(
    products: Memory, products_pitch: Any, inputs: Memory, inputs_pitch: Any, filters: Memory, first: Any,
    filters_pitch: Any, channels: Any, box: tuple[Any, ...], parts: int,
) -> None:  # fmt: skip
    rows, size, tile = tile_rows(parts), inputs.lanes, block(inputs, parts)
    width, padded = parts * size, (channels + size - 1) & -size
    with loop(inputs, 0, POINTS) as point, loop(inputs, 0, tile_count(box), rows) as top:
        sums = [Sum(inputs, parts) for _ in range(rows)]
        with loop(inputs, 0, padded, size) as channel:
            a = point * inputs_pitch + top * padded + channel * rows
            b = first + point * filters_pitch + channel * width
            for lane in range(size):
                row = load(filters, b + lane * width, tile)
                for i, total in enumerate(sums):
                    total.set(fma(item(inputs, a + i * size + lane), row, total.get()))
        for i, total in enumerate(sums):
            store(products, point * products_pitch + (top + i) * width, total.get())


@traced
def _transform_outputs(
    y: Memory, first: Any, planes: tuple[Any, ...], columns: Any, bias: Memory, bias_at: Any,
    products: Memory, pitch: Any, panel: Memory, box: tuple[Any, ...], parts: int,
) -> Any:  # fmt: skip
    """Write one panel's channels of a box. The result is 0, or NaN if some value is not finite."""
    window, size, trouble = Window(panel, box, planes, 2), y.lanes, Sum(y, 1)
    with loop(y, 0, box[0]) as image, loop(y, 0, lesser_of(columns, parts * size), size) as left:
        offset = strided_row(bias, bias_at + left, 1, columns - left, 1)
        at = first + image * window.image_pitch + left * window.plane
        window.prefetch(y, at, size)
        with window.tiles(image) as (tile, offsets):
            values = both_axes(to_outputs, square_at(products, tile * parts * size + left, pitch, POINTS))
            for to, value in zip(offsets, values, strict=True):
                store(panel, to, value + offset)
            trouble.set(fma((values[0] + values[1]) + (values[2] + values[3]), 0, trouble.get()))
        window.write(y, at, lesser_of(columns - left, size))
    return sum_lanes(trouble.get())


@kernel
def convolve_tiles(
    start: int, stop: int, x: Floats, y: Floats, filters: Floats, bias: Floats, boxes: Ints, trouble: Floats,
    panel: Floats, points: Floats, products: Floats, inputs: int, outputs: int,
    height: int, width: int, rows: int, columns: int, above: int, before: int,
    points_pitch: int, filters_pitch: int, products_pitch: int, together: int, *, parts: int,
) -> None:  # fmt: skip
    # An item is `together` output channels of one box.
    across, step = (outputs + together - 1) // together, parts * lanes(x)
    source = inputs * height * width, height, width, above, before
    target = outputs * rows * columns, rows, columns, 0, 0
    for task in range(start, stop):
        (image, box), low = read_box(boxes, task // across), task % across * together
        _transform_inputs(points, points_pitch, panel, x, image * source[0], source, inputs, box, parts)
        found = 0.0
        for left in range(low, min(outputs, low + together), step):
            first = left // step * POINTS * filters_pitch
            _multiply(
                products, products_pitch, points, points_pitch, filters, first, filters_pitch,
                inputs, box, parts,
            )  # fmt: skip
            at = (image * outputs + left) * rows * columns
            found += _transform_outputs(
                y, at, target, outputs - left, bias, left, products, products_pitch, panel, box, parts
            )
        store(trouble, task, found)
