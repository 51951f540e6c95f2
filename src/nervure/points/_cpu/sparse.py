"""Sparse convolution and its filter gradient on the indirect GEMM.

A block of output rows lives in panels, and each of its groups is one product with one filter element. The
rows of `x` are read where they lie. Only a neighbour list, whose pairs may have weights and repeat, is
staged: the inputs that reach an output through one element are summed, and cost one row of the product.
Half-precision rows are staged too, to be widened once for all the products that read them.
"""

from typing import Any, NamedTuple

import numpy as np

from nervure._op import INT64, Cost
from nervure._primitives._cpu.indirect_gemm_tile import accumulate, fill_panel, tile_parts, tile_rows
from nervure._runtime import cpu, memory
from nervure._runtime.convert import convert_into
from nervure._runtime.kernel import Floats, Ints, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime.loops import loop
from nervure._runtime.precision import HALVES, wide
from nervure._runtime.simd import block, fma, item, lanes, lesser_of, load, prefetch, scalar, store
from nervure._runtime.staging import copy_run, in_place_or, is_half
from nervure._runtime.tracing import Memory, traced
from nervure.points._cpu.kernel_map import BLOCK, NO_EDGES, Pairs, blocks_of

_ROW_BYTES = 256  # of an output row, that one item computes while the input rows are in cache
_PAIRS_AHEAD, _LINES_AHEAD = 32, 4  # the processor fetches the rest of a longer row by itself
_GRADIENT_ITEMS = 16
_PARTIAL_BYTES = 16 << 20


class Plan(NamedTuple):
    parts: int
    width: int
    panels: int
    together: int  # panels in one item
    chunks: int  # runs of blocks, each with its own items and, for the gradient, its own sums


def plan(rows: int, elements: int, inputs: int, outputs: int, itemsize: int, gradient: bool) -> Plan:
    parts = tile_parts(outputs, itemsize)
    width = parts * cpu.VECTOR_BYTES // itemsize
    panels, chunks = max(1, -(-outputs // width)), blocks_of(rows)
    together = min(panels, max(1, _ROW_BYTES // (width * itemsize)))
    if gradient:
        fit = _PARTIAL_BYTES // max(1, panels * elements * inputs * width * itemsize)
        chunks = min(chunks, _GRADIENT_ITEMS * together // panels, fit)
    return Plan(parts, width, panels, together, max(1, chunks))


def cost(pairs: Pairs, elements: int, inputs: int, outputs: int, dtype: np.dtype, gradient: bool) -> Cost:
    half, itemsize = dtype in HALVES, wide(dtype).itemsize
    how = plan(len(pairs.rows), elements, inputs, outputs, itemsize, gradient)
    filters = how.panels * elements * inputs * how.width * (how.chunks + 1 if gradient else 1 + half)
    staged = BLOCK * (how.together * how.width + (half or pairs.edges is not None) * inputs)
    return Cost(
        2 * len(pairs.sources) * inputs * outputs,
        scratch=(filters + staged) * itemsize + 3 * BLOCK * INT64.itemsize,
        tiles=f"{tile_rows(how.parts)} x {how.width} in registers",
        split=f"{how.chunks} runs of rows by {-(-how.panels // how.together)} runs of channels",
    )


@traced
def _add_scaled(to: Memory, at: Any, source: Memory, first: Any, count: Any, factor: Any) -> None:
    """The rows of `to` are whole vectors long."""
    with loop(to, 0, count, to.lanes) as j:
        row = load(source, first + j, lesser_of(count - j, to.lanes))
        store(to, at + j, fma(factor, row, load(to, at + j)))


@traced
def _add_group(sums: tuple[Any, ...], product: tuple[Any, ...], parts: int, soon: tuple[Any, ...]) -> None:
    """`accumulate`, with each tile asking for as many later rows of some arrays as it has rows itself.

    `soon` holds (array, row numbers, first, last, row length). In one burst, the requests would stall.
    """

    def ahead(top: Any, height: int) -> None:
        for array, numbers, first, last, length in soon:
            with loop(array, first + top, lesser_of(first + top + height, last)) as i:
                start = item(numbers, i) * length
                with loop(array, 0, lesser_of(length, _LINES_AHEAD * array.per_line), array.per_line) as j:
                    prefetch(array, start + j)

    accumulate(*sums, *product, parts, False, False, ahead)


@kernel
def _multiply(
    start: int, stop: int, x: Floats, y: Floats, filters: Floats, bias: Floats, scale: Floats,
    rows: Ints, taps: Ints, ptr: Ints, places: Ints, sources: Ints, edges: Ints, channels: Ints, lines: Ints,
    staged_y: Floats, staged_x: Floats, slots: Ints, reads: Ints, writes: Ints,
    listed: int, outputs: int, elements: int, together: int, chunks: int, *, parts: int, gradient: bool,
) -> None:  # fmt: skip
    # An item is a few panels of a run of blocks. It alone writes those outputs or, for the gradient, its own
    # copy of those panels of the filters, and adds in storage order: the bits do not depend on the threads.
    width, inputs, blocks = parts * lanes(x), len(channels), (len(rows) + BLOCK - 1) // BLOCK
    panels, pitch = (outputs + width - 1) // width, (inputs + lanes(x) - 1) & -lanes(x)
    across, operand = (panels + together - 1) // together, staged_x if listed else in_place_or(x, staged_x)
    for task in range(start, stop):
        first, chunk = task % across * together, task // across
        count, base = min(together, panels - first), chunk * panels + first if gradient else first
        for number in range(chunk * blocks // chunks, (chunk + 1) * blocks // chunks):
            size = min(BLOCK, len(rows) - number * BLOCK)
            for panel in range(count):
                left, at = (first + panel) * width, panel * BLOCK * width
                if not gradient or left + width > outputs:
                    fill_panel(staged_y, at, size, load(bias, left, block(x, parts)))
                if gradient:
                    for i in range(size):
                        row = item(rows, number * BLOCK + i) * outputs
                        copy_run(staged_y, at + i * width, y, row + left, min(width, outputs - left))
            for group in range(len(taps)):
                low, high = item(ptr, number * len(taps) + group), item(ptr, number * len(taps) + group + 1)
                used = high - low
                if listed:
                    used = 0
                    for pair in range(low, high):
                        store(slots, item(places, pair), -1)
                    for pair in range(low, high):
                        place = item(places, pair)
                        if item(slots, place) < 0:
                            store(slots, place, used * pitch)
                            store(reads, used, used * pitch)
                            store(writes, used, place * width)
                            for j in range(0, pitch, lanes(x)):
                                store(staged_x, used * pitch + j, 0, block(x, 1))
                            used += 1
                        factor = item(scale, item(edges, pair)) if len(scale) else scalar(x, 1)
                        row = item(sources, pair) * inputs
                        _add_scaled(staged_x, item(slots, place), x, row, inputs, factor)
                else:
                    for i in range(used):
                        row = item(sources, low + i) * inputs
                        if is_half(x):
                            copy_run(staged_x, i * pitch, x, row, inputs)
                        store(reads, i, i * pitch if is_half(x) else row)
                        store(writes, i, item(places, low + i) * width)
                for panel in range(count if used else 0):
                    at = panel * BLOCK * width
                    tap = ((base + panel) * elements + item(taps, group)) * inputs * width
                    if gradient:
                        accumulate(
                            filters, tap, lines, operand, 0, channels, inputs,
                            reads, staged_y, at, writes, used, parts, False,
                        )  # fmt: skip
                    else:
                        done = low - item(ptr, number * len(taps))  # pairs of this block
                        later_x = (
                            x,
                            sources,
                            low + _PAIRS_AHEAD,
                            0 if listed or panel else len(sources),
                            inputs,
                        )
                        later_y = y, rows, number * BLOCK + done, number * BLOCK + size, outputs
                        product = operand, 0, reads, used, channels, filters, tap, lines, inputs
                        _add_group((staged_y, at, writes), product, parts, (later_x, later_y))
            if not gradient:
                for i in range(size):
                    row = item(rows, number * BLOCK + i) * outputs
                    for panel in range(count):
                        left = (first + panel) * width
                        copy_run(
                            y, row + left, staged_y, (panel * BLOCK + i) * width, min(width, outputs - left)
                        )


def _run(
    how: Plan, gradient: bool, x: np.ndarray, y: np.ndarray, filters: np.ndarray, bias: np.ndarray | None,
    scale: np.ndarray | None, pairs: Pairs,
) -> None:  # fmt: skip
    inputs, outputs, listed = x.shape[1], y.shape[1], pairs.edges is not None
    dtype, staged = wide(x.dtype), listed or x.dtype in HALVES
    padded_bias, channels = np.zeros(how.panels * how.width, dtype), np.arange(inputs, dtype=INT64)
    if bias is not None:
        padded_bias[:outputs] = bias
    table = Scratch(BLOCK, INT64)
    launch(
        _multiply, how.chunks * -(-how.panels // how.together),
        len(pairs.sources) * inputs * outputs // 8 + y.size,
        x, y, filters, padded_bias, np.empty(0, dtype) if scale is None else scale,
        *pairs[:5], pairs.edges if listed else NO_EDGES, channels, channels * how.width,
        Scratch(BLOCK * how.together * how.width, dtype),
        Scratch(staged * BLOCK * (inputs + cpu.VECTOR_BYTES // dtype.itemsize), dtype), table, table, table,
        listed, outputs, filters.shape[-3], how.together, how.chunks, parts=how.parts, gradient=gradient,
    )  # fmt: skip


def convolve(
    out: np.ndarray, x: np.ndarray, filters: np.ndarray, bias: np.ndarray | None, scale: np.ndarray | None,
    pairs: Pairs,
) -> None:  # fmt: skip
    """`filters` is (elements, inputs, outputs), with any strides."""
    (elements, inputs, outputs), dtype = filters.shape, wide(x.dtype)
    how = plan(len(out), elements, inputs, outputs, dtype.itemsize, False)
    packed = memory.empty((how.panels, *filters.shape[:2], how.width), dtype)
    packed[-1] = 0
    for panel, left in enumerate(range(0, out.shape[1], how.width)):
        packed[panel, ..., : out.shape[1] - left] = filters[..., left : left + how.width]
    _run(how, False, x, out, packed, bias, scale, pairs)


def filter_gradient(
    out: np.ndarray, x: np.ndarray, upstream: np.ndarray, scale: np.ndarray | None, pairs: Pairs
) -> None:
    """`out` is (elements, inputs, outputs), with any strides."""
    (elements, inputs, outputs), dtype = out.shape, wide(x.dtype)
    how = plan(len(upstream), elements, inputs, outputs, dtype.itemsize, True)
    partials = memory.empty((how.chunks, how.panels, *out.shape[:2], how.width), dtype)
    partials.fill(0)
    _run(how, True, x, upstream, partials, None, scale, pairs)
    with np.errstate(all="ignore"):
        sums = partials[0] if how.chunks == 1 else np.add.reduce(partials, axis=0)
    for panel, left in enumerate(range(0, out.shape[2], how.width)):
        convert_into(out[..., left : left + how.width], sums[panel, ..., : out.shape[2] - left])
