"""How the direct algorithm cuts a convolution into work.

Along one axis the outputs fall into a few runs, each of which meets the input with one set of taps. A product
of runs, one for each axis, is a plain matrix product of pixels by (channel, tap) pairs. So padding and the
holes of a transposed convolution are never stored or multiplied. Runs are cut at the borders of boxes, which
hold as many output pixels as stay in cache.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nervure._primitives._cpu.indirect_gemm_tile import tile_parts, tile_rows
from nervure.dense._cpu.conv.geometry import Geometry, chunks_for, even, items_for, partial_bytes, pieces

TABLE_SLACK = 16  # offsets are written a whole vector at a time

_BOX_BYTES = 128 << 10  # of sums: with the operands that go with them, they stay in a second-level cache
_ITEM_COLUMNS = 64
# In one pass, a row of weights counts one and a row of the input two: they share a first-level cache.
_DEPTH = 256
_GRADIENT_DEPTH = 576
_WIDENED_BYTES = 1 << 20  # of the input of one pass; a box that spans more reads half precision in place


class Run:
    """The words of a run. Outputs count from the start of the box."""

    PIXELS, SOURCE, SOURCE_STEP, TARGET, TARGET_STEP, TAPS, TAP_SOURCE_STEP, TAP, TAP_STEP, WORDS = range(10)


class Box:
    """The words of a box: a range of runs for each of three axes, then the pixels it writes and reads."""

    TARGET, PIXELS, SOURCE, SPAN, WORDS = range(6, 11)


class Layout(NamedTuple):
    rows: int  # of the register tile
    width: int
    groups: int  # one if depthwise, with all the channels as its outputs
    outputs: int
    box: tuple[int, ...]  # images, then outputs along each axis, computed together
    together: int  # panels in one item of work
    channels: int  # input channels in one pass
    copied: int  # elements in the copy of the input of one pass, if it has one
    chunks: int  # partial sums of a weight gradient
    items: int
    cycles: float
    scratch: int


class Tables(NamedTuple):
    runs: np.ndarray
    boxes: np.ndarray
    span: int  # input pixels from the first to the last that a box reads, in all its images


def _segments(
    count: int, origin: int, step: int, taps: int, reach: int, size: int
) -> Iterator[tuple[int, ...]]:
    """Cut `range(count)` where the taps `t` with `0 <= origin + i * step + t * reach < size` change.

    Yields the first `i`, their number, the first tap and the number of taps.
    """
    edges = {-((origin + t * reach - end) // step) for t in range(taps) for end in (0, size)}
    for first, stop in pairwise([0, *sorted(edge for edge in edges if 0 < edge < count), count]):
        low, high = -origin - first * step, size - 1 - origin - first * step
        low, high = (low, high) if reach > 0 else (high, low)
        tap = max(0, -(-low // reach))
        yield first, stop - first, tap, max(0, min(taps, high // reach + 1) - tap)


@lru_cache(maxsize=256)
def _axis_runs(
    source: int, target: int, kernel: int, stride: int, padding: int, dilation: int, transposed: bool
) -> np.ndarray:
    if not transposed:
        runs = [
            (count, first * stride - padding + tap * dilation, stride, first, 1, taps, dilation, tap, 1)
            for first, count, tap, taps in _segments(target, -padding, stride, kernel, dilation, source)
        ]
    else:
        # Outputs a stride apart meet the same taps, and for them this is a convolution of stride 1.
        common = math.gcd(stride, dilation)
        period, reach, runs = stride // common, -dilation // common, []
        first_taps = {(tap * dilation - padding) % stride: tap for tap in range(min(kernel, period))}
        for phase, base in sorted(pair for pair in first_taps.items() if pair[0] < target):
            origin, met = (phase + padding - base * dilation) // stride, len(range(base, kernel, period))
            outputs = range(phase, target, stride)
            for i, count, tap, taps in _segments(len(outputs), origin, 1, met, reach, source):
                pixels = count, origin + i + tap * reach, 1, outputs[i], stride
                runs.append((*pixels, taps, reach, base + tap * period, period))
    return np.array(runs, np.int64).reshape(-1, Run.WORDS)


def _runs(g: Geometry) -> list[np.ndarray]:
    axes = zip(g.source, g.target, g.kernel, g.stride, g.padding, g.dilation, strict=True)
    return [_axis_runs(*axis, g.transposed) for axis in axes]


def _bands(runs: np.ndarray, target: int, size: int, source: int) -> tuple[np.ndarray, np.ndarray]:
    """The runs cut into bands of `size` outputs; for each band, its runs, outputs and inputs as ranges."""
    low = np.arange(0, target, size)
    begin, end = (
        np.clip(-((runs[:, Run.TARGET] - edge[:, None]) // runs[:, Run.TARGET_STEP]), 0, runs[:, Run.PIXELS])
        for edge in (low, low + size)
    )
    band, run = np.nonzero((end > begin) & (runs[:, Run.TAPS] > 0))
    cut, skipped = runs[run], begin[band, run]
    cut[:, Run.PIXELS] = end[band, run] - skipped
    cut[:, Run.SOURCE] += skipped * cut[:, Run.SOURCE_STEP]
    cut[:, Run.TARGET] += skipped * cut[:, Run.TARGET_STEP] - low[band]
    reach = (cut[:, Run.TAPS] - 1) * cut[:, Run.TAP_SOURCE_STEP]
    least, most = np.full(len(low), source - 1), np.zeros(len(low), np.int64)
    np.minimum.at(least, band, cut[:, Run.SOURCE] + np.minimum(reach, 0))
    np.maximum.at(
        most,
        band,
        cut[:, Run.SOURCE] + np.maximum(reach, 0) + (cut[:, Run.PIXELS] - 1) * cut[:, Run.SOURCE_STEP],
    )
    limits = np.searchsorted(band, np.arange(len(low) + 1))
    least = np.minimum(least, most)
    return cut, np.stack(
        [limits[:-1], limits[1:], low, np.minimum(size, target - low), least, most - least], 1
    )


@lru_cache(maxsize=256)
def tables(g: Geometry, box: tuple[int, ...], width: int) -> Tables:
    """The runs and boxes of one image as offsets, for panels of `width` columns."""
    missing = 3 - len(g.target)
    tables = [np.array([[1, 0, 0, 0, 0, 1, 0, 0, 0]])]  # the run of an axis that is not there
    boxes = np.zeros((1, Box.WORDS), np.int64)
    boxes[0, 1 : 2 * missing : 2] = boxes[0, Box.PIXELS] = boxes[0, Box.SPAN] = 1
    for axis, runs in enumerate(_runs(g)):
        cut, bands = _bands(runs, g.target[axis], box[axis + 1], g.source[axis])
        source, target, tap = (math.prod(sizes[axis + 1 :]) for sizes in (g.source, g.target, g.kernel))
        cut[:, [Run.SOURCE, Run.SOURCE_STEP, Run.TAP_SOURCE_STEP]] *= source * (width if g.depthwise else 1)
        cut[:, [Run.TARGET, Run.TARGET_STEP]] *= target * width
        cut[:, [Run.TAP, Run.TAP_STEP]] *= tap * width
        boxes, bands = np.repeat(boxes, len(bands), 0), np.tile(bands, (len(boxes), 1))
        word = 2 * (missing + axis)
        boxes[:, word : word + 2] = bands[:, :2] + sum(map(len, tables))
        boxes[:, Box.TARGET] += bands[:, 2] * target
        boxes[:, Box.PIXELS] *= bands[:, 3]
        boxes[:, [Box.SOURCE, Box.SPAN]] += bands[:, 4:] * source
        tables.append(cut)
    span = box[0] * int(boxes[:, Box.SPAN].max())
    return Tables(np.concatenate(tables), boxes, span)


def _box(g: Geometry, pixels: int, rows: int) -> tuple[int, ...]:
    """About `pixels` outputs that are consecutive in each image."""
    sizes = (g.batch, *g.target)
    axis = next(axis for axis in range(len(sizes)) if math.prod(sizes[axis + 1 :]) <= pixels)
    if g.depthwise:
        # Its input is copied as one range, which is short only under a cut of the first long axis.
        axis = min(axis, next((axis for axis in range(1, len(sizes)) if sizes[axis] > 1), 0))
    most = pixels // math.prod(sizes[axis + 1 :])
    # Near a border few pixels share their taps, but with `rows` images they always fill the register tile.
    size = most // rows * rows if axis == 0 and rows <= most < g.batch else even(sizes[axis], most)
    return (*[1] * axis, size, *sizes[axis + 1 :])


def pairs(g: Geometry) -> int:
    """The pairs of an output pixel and a tap that meet the input."""
    return g.batch * math.prod(int(axis[:, Run.PIXELS] @ axis[:, Run.TAPS]) for axis in _runs(g))


def layout(g: Geometry, gradient: bool, thrift: int) -> Layout:
    groups, outputs = (1, g.groups) if g.depthwise else (g.groups, g.out_channels)
    parts, lanes = 2 if g.depthwise else tile_parts(outputs, g.itemsize), g.lanes
    rows, width, runs = tile_rows(parts, g.depthwise), parts * lanes, _runs(g)
    panels, pixels = groups * pieces(outputs, width), g.batch * math.prod(g.target)
    loads = (rows * parts if g.depthwise else rows) + parts
    step = max(rows * parts, 1.5 * loads) / 2
    products = pairs(g) * g.in_channels * panels * step / rows
    wanted = items_for(products)

    together = even(panels, _ITEM_COLUMNS // width // thrift)
    taps = [max(1, int(axis[:, Run.TAPS].max(initial=0))) for axis in runs]
    load = math.prod(taps[:-1]) * (taps[-1] + 2)
    channels = even(g.in_channels, (_GRADIENT_DEPTH // g.taps if gradient else _DEPTH // load) // thrift)
    passes = pieces(g.in_channels, channels)
    room = max(1, _BOX_BYTES // (together * width * g.itemsize * thrift))
    across = pieces(panels, together) * (passes if gradient else 1)
    # Items are no smaller than it takes to repay their tables and, in a large batch, to fill the tile.
    least = max(256, rows * math.prod(g.target) * (g.batch > 8 * rows))
    box = _box(g, min(room, max(least, pixels * across // wanted)), rows)
    boxes = math.prod(pieces(size, part) for size, part in zip((g.batch, *g.target), box, strict=True))

    span = tables(g, box, width).span if g.depthwise else 0
    copied = together * width * span
    if g.half and not g.depthwise:
        copied = min(together, groups) * channels * tables(g, box, width).span
        if copied * g.itemsize * thrift > _WIDENED_BYTES:
            copied, products = 0, 2 * products
    staged, depth = together * width * math.prod(box) + copied, channels * g.taps
    if gradient:
        chunks = chunks_for(g, boxes, wanted // across, thrift)
        staged += together * width * (depth + 1)
    else:
        chunks = 1
        staged += panels * width * g.in_channels * g.taps
    offsets = 2 * (math.prod(box) + depth + 2 * TABLE_SLACK)
    vectors = panels * parts * (pixels * (passes if gradient else 1) + boxes * span)
    reads = 0 if g.depthwise else g.batch * g.groups * g.in_channels * math.prod(g.source)
    cycles = 1.1 * products + 10 * vectors + (3 * reads + 12 * chunks * g.weights) / lanes
    scratch = staged * g.itemsize + 8 * offsets + gradient * partial_bytes(g, chunks)
    return Layout(
        rows, width, groups, outputs, box, together, channels, copied, chunks,
        across * (chunks if gradient else boxes), cycles, scratch,
    )  # fmt: skip
