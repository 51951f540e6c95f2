"""How a convolution is cut into work, from its shapes alone.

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
from nervure._runtime import cpu
from nervure.errors import ArgumentError

# The words of a run. Outputs count from the start of the box.
PIXELS, SOURCE, SOURCE_STEP, TARGET, TARGET_STEP, TAPS, TAP_SOURCE_STEP, TAP, TAP_STEP, RUN_WORDS = range(10)
# The words of a box: for each axis its first run and its last plus one, then the pixels it writes and reads.
BOX_TARGET, BOX_PIXELS, BOX_SOURCE, BOX_SPAN, BOX_WORDS = range(6, 11)
TABLE_SLACK = 16  # offsets are written a whole vector at a time

_BOX_BYTES = 128 << 10  # of sums: with the operands that go with them, they stay in a second-level cache
_ITEM_COLUMNS = 64
_DEPTH = 288  # (channel, tap) pairs in one pass: their weights stay in the first-level cache
_GRADIENT_DEPTH = 576
_ITEMS = 32  # enough to share evenly among threads
_ITEM_WORK = 1 << 20  # multiply-adds below which an item does not repay its set-up
_PARTIAL_BYTES = 4 << 20


class Geometry(NamedTuple):
    """The shapes of a convolution. `padding` is that before each axis: `target` implies the rest."""

    batch: int
    groups: int
    in_channels: int  # in one group, like out_channels
    out_channels: int
    source: tuple[int, ...]
    target: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    transposed: bool
    itemsize: int

    @property
    def depthwise(self) -> bool:
        return self.groups > 1 and self.in_channels == self.out_channels == 1


class Plan(NamedTuple):
    tile: tuple[int, int]  # rows and columns held in registers
    box: tuple[int, ...]  # images, then outputs along each axis, computed together
    columns: int  # output channels in one item of work, counting those that fill a tile
    channels: int  # input channels in one pass
    chunks: int  # partial sums of a weight gradient
    items: int  # what threads share out
    shared_bytes: int  # scratch memory for the whole call
    thread_bytes: int  # and for each thread
    operations: int  # floating-point operations; padding takes none
    bytes: int  # of the operands and the result


class Layout(NamedTuple):
    """The tables that the kernels read, and the elements of their scratch arrays."""

    runs: np.ndarray
    boxes: np.ndarray
    pixels: int
    span: int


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
        for phase in range(min(stride, target)):
            base = first_taps.get(phase, kernel)
            origin, met = (phase + padding - base * dilation) // stride, len(range(base, kernel, period))
            runs += [
                (count, origin + i + tap * reach, 1, phase + i * stride, stride, taps, reach, base + tap * period, period)
                for i, count, tap, taps in _segments(len(range(phase, target, stride)), origin, 1, met, reach, source)
            ]  # fmt: skip
    return np.array(runs, np.int64).reshape(-1, RUN_WORDS)


def _runs(g: Geometry) -> list[np.ndarray]:
    axes = zip(g.source, g.target, g.kernel, g.stride, g.padding, g.dilation, strict=True)
    return [_axis_runs(*axis, g.transposed) for axis in axes]


def _bands(runs: np.ndarray, target: int, size: int, source: int) -> tuple[np.ndarray, np.ndarray]:
    """The runs cut into bands of `size` outputs; for each band, its runs, outputs and inputs as ranges."""
    low = np.arange(0, target, size)
    begin, end = (
        np.clip(-((runs[:, TARGET] - edge[:, None]) // runs[:, TARGET_STEP]), 0, runs[:, PIXELS])
        for edge in (low, low + size)
    )
    band, run = np.nonzero((end > begin) & (runs[:, TAPS] > 0))
    cut, skipped = runs[run], begin[band, run]
    cut[:, PIXELS] = end[band, run] - skipped
    cut[:, SOURCE] += skipped * cut[:, SOURCE_STEP]
    cut[:, TARGET] += skipped * cut[:, TARGET_STEP] - low[band]
    reach = (cut[:, TAPS] - 1) * cut[:, TAP_SOURCE_STEP]
    least, most = np.full(len(low), source - 1), np.zeros(len(low), np.int64)
    np.minimum.at(least, band, cut[:, SOURCE] + np.minimum(reach, 0))
    np.maximum.at(
        most, band, cut[:, SOURCE] + np.maximum(reach, 0) + (cut[:, PIXELS] - 1) * cut[:, SOURCE_STEP]
    )
    limits = np.searchsorted(band, np.arange(len(low) + 1))
    least = np.minimum(least, most)
    return cut, np.stack(
        [limits[:-1], limits[1:], low, np.minimum(size, target - low), least, most - least], 1
    )


@lru_cache(maxsize=256)
def layout(g: Geometry, box: tuple[int, ...], width: int) -> Layout:
    """The runs and boxes of one image as offsets, for panels of `width` columns."""
    missing = 3 - len(g.target)
    tables = [np.array([[1, 0, 0, 0, 0, 1, 0, 0, 0]])]  # the run of an axis that is not there
    boxes = np.zeros((1, BOX_WORDS), np.int64)
    boxes[0, 1 : 2 * missing : 2] = boxes[0, BOX_PIXELS] = boxes[0, BOX_SPAN] = 1
    for axis, runs in enumerate(_runs(g)):
        cut, bands = _bands(runs, g.target[axis], box[axis + 1], g.source[axis])
        source, target, tap = (math.prod(sizes[axis + 1 :]) for sizes in (g.source, g.target, g.kernel))
        cut[:, [SOURCE, SOURCE_STEP, TAP_SOURCE_STEP]] *= source * (width if g.depthwise else 1)
        cut[:, [TARGET, TARGET_STEP]] *= target * width
        cut[:, [TAP, TAP_STEP]] *= tap * width
        boxes, bands = np.repeat(boxes, len(bands), 0), np.tile(bands, (len(boxes), 1))
        word = 2 * (missing + axis)
        boxes[:, word : word + 2] = bands[:, :2] + sum(map(len, tables))
        boxes[:, BOX_TARGET] += bands[:, 2] * target
        boxes[:, BOX_PIXELS] *= bands[:, 3]
        boxes[:, [BOX_SOURCE, BOX_SPAN]] += bands[:, 4:] * source
        tables.append(cut)
    span = box[0] * int(boxes[:, BOX_SPAN].max()) if g.depthwise else 0
    return Layout(np.concatenate(tables), boxes, math.prod(box), span)


def _even(total: int, most: int) -> int:
    """The size, at most `most`, of the fewest and most nearly equal parts of `total`."""
    return -(-total // -(-total // max(1, most)))


def _box(g: Geometry, pixels: int) -> tuple[int, ...]:
    """About `pixels` outputs that are consecutive in each image."""
    sizes = (g.batch, *g.target)
    axis = next(axis for axis in range(len(sizes)) if math.prod(sizes[axis + 1 :]) <= pixels)
    if (
        g.depthwise
    ):  # its input is copied as one range, which is short only under a cut of the first long axis
        axis = min(axis, next((axis for axis in range(1, len(sizes)) if sizes[axis] > 1), 0))
    return (*[1] * axis, _even(sizes[axis], pixels // math.prod(sizes[axis + 1 :])), *sizes[axis + 1 :])


def _plan(g: Geometry, gradient: bool, thrift: int) -> Plan:
    """The plan with boxes, items and partial sums that are `thrift` times smaller than the fastest."""
    groups, outputs = (1, g.groups) if g.depthwise else (g.groups, g.out_channels)
    parts = 2 if g.depthwise else tile_parts(outputs, g.itemsize)
    width, taps, runs = parts * cpu.VECTOR_BYTES // g.itemsize, math.prod(g.kernel), _runs(g)
    panels, weights = groups * -(-outputs // width), g.groups * g.out_channels * g.in_channels * taps
    pairs = g.batch * math.prod(int(axis[:, PIXELS] @ axis[:, TAPS]) for axis in runs)
    work, pixels = pairs * g.groups * g.out_channels * g.in_channels, g.batch * math.prod(g.target)
    wanted = max(1, min(_ITEMS, pairs * panels * width * g.in_channels // _ITEM_WORK))

    together = _even(panels, _ITEM_COLUMNS // width // thrift)
    most_taps = max(1, math.prod(int(axis[:, TAPS].max()) for axis in runs))
    channels = _even(g.in_channels, (_GRADIENT_DEPTH // taps if gradient else _DEPTH // most_taps) // thrift)
    room = max(1, _BOX_BYTES // (together * width * g.itemsize * thrift))
    across = -(-panels // together) * (-(-g.in_channels // channels) if gradient else 1)
    box = _box(g, min(room, max(256, pixels * across // wanted)))
    boxes = math.prod(-(-size // part) for size, part in zip((g.batch, *g.target), box, strict=True))

    table = layout(g, box, width)
    staged = together * width * (table.pixels + table.span)
    if gradient:
        chunks = max(1, min(boxes, wanted // across, _PARTIAL_BYTES // (weights * g.itemsize * thrift)))
        chunks = -(-boxes // -(-boxes // chunks))
        shared, staged = chunks * weights * (chunks > 1), staged + together * width * (channels * taps + 1)
    else:
        chunks, shared = 1, panels * width * g.in_channels * taps
    offsets = 2 * (table.pixels + channels * taps + 2 * TABLE_SLACK)
    moved = g.batch * g.groups * g.in_channels * math.prod(g.source) + pixels * g.groups * g.out_channels
    return Plan(
        (tile_rows(parts, g.depthwise), width), box, together * width, channels, chunks,
        across * (chunks if gradient else boxes), shared * g.itemsize, staged * g.itemsize + 8 * offsets,
        2 * work, (moved + weights) * g.itemsize,
    )  # fmt: skip


@lru_cache(maxsize=256)
def plan(g: Geometry, *, gradient: bool = False, limit: int | None = None) -> Plan:
    """The plan of a convolution with no empty axis or, with `gradient`, of its weight gradient.

    `limit` bounds `shared_bytes + thread_bytes`. It leaves the number of threads out, as results must.
    """
    for thrift in range(16):
        found = _plan(g, gradient, 1 << thrift)
        if limit is None or found.shared_bytes + found.thread_bytes <= limit:
            return found
    raise ArgumentError(
        f"convolution: needs {found.shared_bytes + found.thread_bytes} bytes of scratch memory, "
        f"but the limit is {limit}. Raise the limit."
    )
