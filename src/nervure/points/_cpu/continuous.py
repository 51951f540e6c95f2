"""Continuous convolution and its filter gradient on the indirect GEMM.

A block of rows first spreads its inputs over the filter's cells, in scratch memory that stays in cache. Each
cell is then one product, over only the rows that reached it. Places in the filter are computed on the
way, in every pass, so nothing is stored for an entry but the list itself.
"""

from __future__ import annotations

import math
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nervure._op import INT64, Array, Cost
from nervure._primitives._cpu.indirect_gemm_tile import accumulate, fill_panel, tile_parts
from nervure._runtime import cpu, memory
from nervure._runtime.convert import convert_into
from nervure._runtime.kernel import Floats, Ints, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime.loops import loop
from nervure._runtime.precision import wide
from nervure._runtime.simd import block, fma, full, item, lanes, lesser_of, load, store, where
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value
from nervure.points._cpu.filter_coordinates import (
    FACTOR,
    FIELDS,
    MAPPINGS,
    RADIAL,
    VOLUME,
    gather,
    radial,
    to_cells,
    volume_preserving,
)

_STAGED_BYTES = 384 << 10
_PARTIAL_BYTES = 2 << 20


class Side(NamedTuple):
    """The outputs or the inputs. Point `i` reads the other side's `sources[splits[i] : splits[i + 1]]`."""

    points: Array
    splits: Array = None
    sources: Array = None
    weights: Array = None


@traced
def _spread(
    blends: bool, places: Memory, lane: Value, sizes: Any, x: Memory, first: Value, inputs: Value,
    pitch: Value, staged: Memory, at: Value, reached: Memory, marks: Value,
) -> None:  # fmt: skip
    """Add one input row to the cells around its place. A corner outside the filter goes to a spare cell."""
    axes = []
    for axis, size in enumerate(sizes):
        u = item(places, axis * places.lanes + lane)
        low = u.intrinsic("floor")
        sides = [(low.cast(types.int64), 1 - (u - low)), (low.cast(types.int64) + 1, u - low)]
        axes.append([(cell, share, (cell >= 0) & (cell < size)) for cell, share in sides[: 1 + blends]])
    corners, factor = [], item(places, FACTOR * places.lanes + lane)
    for (k, c, deep), (j, b, high), (i, a, broad) in product(*axes[::-1]):
        cell = where(deep & high & broad, (k * sizes[1] + j) * sizes[0] + i, sizes[0] * sizes[1] * sizes[2])
        store(reached, marks + cell, 1)
        corners.append((at + cell * pitch, full(x, factor * c * b * a)))
    with loop(x, 0, inputs, x.lanes) as column:
        row = load(x, first + column, lesser_of(inputs - column, x.lanes))
        for to, weight in corners:
            store(staged, to + column, fma(weight, row, load(staged, to + column)))


@kernel
def _convolve(
    start: int, stop: int, x: Floats, y: Floats, filters: Floats, here: Floats, there: Floats, splits: Ints,
    sources: Ints, weights: Floats, weighted: int, sign: int, grid: Floats, mapping: int, size_x: int,
    size_y: int, size_z: int, channels: Ints, lines: Ints, outputs: int, height: int, chunks: int,
    places: Floats, staged_x: Floats, staged_y: Floats, reached: Ints, reads: Ints, writes: Ints,
    *, parts: int, blends: bool, gradient: bool,
) -> None:  # fmt: skip
    # An item is a run of blocks. It alone writes their outputs or, for the gradient, its copy of the filters.
    step, inputs, rows, cells = lanes(x), len(channels), len(splits) - 1, size_x * size_y * size_z
    width, pitch, blocks = parts * step, (inputs + step - 1) & -step, (rows + height - 1) // height
    panels, stride, zero = (outputs + width - 1) // width, (cells + 1) * pitch, full(x, 0, block(x, parts))
    for at in range(0, height * stride, step):
        store(staged_x, at, full(x, 0))
    for at in range(height * (cells + 1)):
        store(reached, at, 0)
    for chunk in range(start, stop):
        for top in range(chunk * blocks // chunks * height, (chunk + 1) * blocks // chunks * height, height):
            count = min(height, rows - top)
            fill_panel(staged_y, 0, panels * height, zero)
            for i in range(count):
                end = item(splits, top + i + 1)
                for first in range(item(splits, top + i), end, lanes(places)):
                    batch = min(lanes(places), end - first)
                    cube = gather(
                        places, here, top + i, there, sources, weights, weighted != 0, first, batch, sign
                    )
                    if mapping == RADIAL:
                        cube = radial(cube[0], cube[1], cube[2])
                    elif mapping == VOLUME:
                        cube = volume_preserving(cube[0], cube[1], cube[2])
                    to_cells(blends, places, cube, grid)
                    for lane in range(batch):
                        _spread(
                            blends, places, lane, (size_x, size_y, size_z), x,
                            item(sources, first + lane) * inputs, inputs, pitch, staged_x, i * stride,
                            reached, i * (cells + 1),
                        )  # fmt: skip
                for left in range(0, outputs if gradient else 0, step):
                    row = load(y, (top + i) * outputs + left, min(step, outputs - left))
                    store(staged_y, (left // width * height + i) * width + left % width, row)
            for cell in range(cells):
                used = 0
                for i in range(count):
                    store(reads, used, i * stride + cell * pitch)
                    store(writes, used, i * width)
                    used += item(reached, i * (cells + 1) + cell)
                    store(reached, i * (cells + 1) + cell, 0)
                for panel in range(panels if used else 0):
                    at = panel * height * width
                    tap = (((chunk if gradient else 0) * panels + panel) * cells + cell) * inputs * width
                    if gradient:
                        accumulate(
                            filters, tap, lines, staged_x, 0, channels, inputs, reads, staged_y, at, writes,
                            used, parts, False,
                        )  # fmt: skip
                    else:
                        accumulate(
                            staged_y, at, writes, staged_x, 0, reads, used, channels, filters, tap, lines,
                            inputs, parts, False,
                        )  # fmt: skip
                for column in range(0, pitch, step):
                    for i in range(used):
                        store(staged_x, item(reads, i) + column, full(x, 0))
            for i in range(0 if gradient else count):
                for left in range(0, outputs, step):
                    row = load(staged_y, (left // width * height + i) * width + left % width)
                    store(y, (top + i) * outputs + left, row, min(step, outputs - left))


class _Plan(NamedTuple):
    parts: int
    packed: tuple[int, int, int, int]  # panels, cells, input channels, and the columns of a panel
    height: int
    staged: int
    chunks: int


def _plan(rows: int, shape: tuple[int, ...], itemsize: int, gradient: bool) -> _Plan:
    (inputs, outputs), cells, step = shape[3:], math.prod(shape[:3]), cpu.VECTOR_BYTES // itemsize
    parts, stride = tile_parts(outputs, itemsize), (cells + 1) * -(-inputs // step) * step
    packed = -(-outputs // (parts * step)), cells, inputs, parts * step
    # Fewer than 24 rows would not repay reading the filters.
    height = max(1, min(rows, 64, max(24, _STAGED_BYTES // max(stride * itemsize, 1))))
    most = min(16, _PARTIAL_BYTES // max(math.prod(packed) * itemsize, 1)) if gradient else 64
    return _Plan(parts, packed, height, height * stride, max(1, min(-(-rows // height), max(most, 2))))


def cost(entries: Side, shape: tuple[int, ...], itemsize: int, gradient: bool) -> Cost:
    """The operations are the most that it can take: a row multiplies only the cells that it reaches."""
    rows, count = len(entries.splits) - 1, len(entries.sources)
    plan = _plan(rows, shape, itemsize, gradient)
    products = min(rows * plan.packed[1], 8 * count)
    return Cost(
        2 * shape[3] * (8 * count + products * shape[4]),
        scratch=(plan.staged + math.prod(plan.packed) * (plan.chunks + 1 if gradient else 2)) * itemsize,
        split=f"{plan.chunks} runs of blocks of {plan.height} rows",
    )


class Geometry(NamedTuple):
    here: Side
    there: Side
    grid: np.ndarray
    mapping: str
    blends: bool
    swapped: bool  # `here` is the inputs' side


def _run(
    plan: _Plan, shape: tuple[int, ...], arrays: tuple[np.ndarray, ...], how: Geometry, gradient: bool
) -> None:
    (panels, cells, inputs, width), channels = plan.packed, np.arange(shape[3])
    real, sums = how.grid.dtype, wide(arrays[0].dtype)  # of the geometry, and of the features
    (points, splits, sources, weights), table = how.here, Scratch(plan.height + 1, INT64)
    launch(
        _convolve, plan.chunks, len(sources) * inputs * (8 + shape[4] // 4) + arrays[1].size, *arrays, points,
        how.there.points, splits, sources, np.ones(1, real) if weights is None else weights,
        weights is not None, -1 if how.swapped else 1, how.grid, MAPPINGS.index(how.mapping), *shape[2::-1],
        channels, channels * width, shape[4], plan.height, plan.chunks,
        Scratch(FIELDS * cpu.VECTOR_BYTES // real.itemsize, real), Scratch(plan.staged, sums),
        Scratch(panels * plan.height * width, sums), Scratch(plan.height * (cells + 1), np.dtype(np.int8)),
        table, table, parts=plan.parts, blends=how.blends, gradient=gradient,
    )  # fmt: skip


def convolve(out: np.ndarray, x: np.ndarray, filters: np.ndarray, how: Geometry) -> None:
    """`filters` is [z, y, x, inputs, outputs], with any strides."""
    if not (out.size and filters.size):
        out.fill(0)
        return
    plan = _plan(len(out), filters.shape, wide(x.dtype).itemsize, False)
    panels, cells, inputs, width = plan.packed
    padded = np.zeros((*filters.shape[:4], panels * width), wide(x.dtype))
    padded[..., : out.shape[1]] = filters
    packed = memory.contiguous(padded.reshape(cells, inputs, panels, width).transpose(2, 0, 1, 3))
    _run(plan, filters.shape, (x, out, packed), how, False)


@np.errstate(all="ignore")
def filter_gradient(out: np.ndarray, x: np.ndarray, upstream: np.ndarray, how: Geometry) -> None:
    if out.size:
        plan = _plan(len(upstream), out.shape, wide(x.dtype).itemsize, True)
        partials = memory.empty((plan.chunks, *plan.packed), wide(x.dtype))
        partials.fill(0)
        _run(plan, out.shape, (x, upstream, partials), how, True)
        padded = partials.sum(0).transpose(1, 2, 0, 3).reshape(*out.shape[:4], -1)
        convert_into(out, padded[..., : out.shape[4]])


@kernel
def _turn_round(
    start: int, stop: int, splits: Ints, sources: Ints, weights: Floats, cursors: Ints, new_sources: Ints,
    new_weights: Floats,
) -> None:  # fmt: skip
    # `cursors[i + 1]` is first the count of row `i - 1`, then the cursor of row `i`, and so ends as its end.
    for entry in range(len(sources)):
        cursors[item(sources, entry) + 2] += 1
    for i in range(1, len(cursors)):
        store(cursors, i, item(cursors, i) + item(cursors, i - 1))
    for row in range(start, stop):
        for entry in range(item(splits, row), item(splits, row + 1)):
            to = item(cursors, item(sources, entry) + 1)
            store(cursors, item(sources, entry) + 1, to + 1)
            store(new_sources, to, row)
            if len(weights):
                store(new_weights, to, item(weights, entry))


def turn_round(out: tuple[np.ndarray, ...], side: Side) -> None:
    """The same list from its other side. Serial, since the threaded sort needs four times the memory."""
    cursors, weights = np.zeros(len(out[0]) + 1, INT64), out[2] if side.weights is None else side.weights
    _turn_round.serial(len(side.points), side.splits, side.sources, weights, cursors, *out[1:])
    out[0][:] = cursors[:-1]
