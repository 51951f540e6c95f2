"""Panels for the recurrent kernels, and the product that gives the gradient of a weight.

That product is long in its inner side alone, and its operands are gathered rows and runs of columns. On the
indirect tile it needs no copy of them but the panels, and no partial results from slabs.
"""

from functools import lru_cache

import numpy as np

from nervure._primitives._cpu.indirect_gemm_tile import accumulate, planes_to_panel, tile_rows
from nervure._runtime import cpu, threads
from nervure._runtime.kernel import Floats, Ints, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import full, item, lanes, load, prefetch, store

# Tiles of 4 rows in 16 registers and of 8 rows in 32 divide the usual batches. Intel's gain more from 6.
PARTS = 4 if cpu.INTEL_512 else 3 if cpu.REGISTERS == 16 else 2
TILE_ROWS = tile_rows(PARTS)
DEPTH = 256  # rows of a panel that stay in the first cache while the other operand passes over them
GRADIENT_PARTS = 4 if cpu.INTEL_512 else 2  # divides the usual widths; a gradient has rows for any tile
STRIP = 48  # the most rows of a gradient that are summed together
_GRADIENT_ROWS = tile_rows(GRADIENT_PARTS)
SLAB = 128  # their terms at a time, which share the first cache with a panel


@kernel
def _pack_transposed(start: int, stop: int, panels: Floats, weight: Floats, hidden: int) -> None:
    width = PARTS * lanes(panels)
    for panel in range(start, stop):
        at = panel * width * hidden
        planes_to_panel(panels, at, weight, at, hidden, len(weight) // hidden - panel * width, hidden, PARTS)


def pack_transposed(panels: np.ndarray, weight: np.ndarray) -> None:
    """Cut `weight.T` into panels."""
    count = panels.nbytes // (weight.shape[1] * PARTS * cpu.VECTOR_BYTES)
    launch(_pack_transposed, count, panels.size, panels, weight, weight.shape[1])


@kernel
def _pack(
    start: int,
    stop: int,
    panels: Floats,
    source: Floats,
    rows: Ints,
    pitch: int,
    first: int,
    columns: int,
    *,
    parts: int,
) -> None:
    step = lanes(panels)
    for k in range(start, stop):
        at = item(rows, k) * pitch + first
        for left in range(0, columns, parts * step):
            for j in range(0, parts * step, step):
                column = min(left + j, columns)
                part = load(source, at + column, min(step, columns - column))
                store(panels, left * len(rows) + k * parts * step + j, part)


def pack(
    panels: np.ndarray, source: np.ndarray, rows: np.ndarray, first: int, columns: int, parts: int
) -> None:
    """Cut `source[rows, first : first + columns]` into panels, padded with zeros."""
    launch(
        _pack,
        len(rows),
        len(rows) * columns,
        panels,
        source,
        rows,
        source.shape[-1],
        first,
        columns,
        parts=parts,
    )


@lru_cache(maxsize=64)
def _tables(padded_columns: int, itemsize: int) -> tuple[np.ndarray, ...]:
    """A strip is kept as columns one vector wide, so that a tile reads its factors from consecutive lines."""
    step, rows, depth = cpu.VECTOR_BYTES // itemsize, np.arange(STRIP), np.arange(SLAB)
    return (
        rows // step * step * SLAB + rows % step,
        rows * padded_columns,
        depth * step,
        depth * step * GRADIENT_PARTS,
    )


@kernel
def _add_strips(
    start: int, stop: int, out: Floats, fresh: int, slopes: Floats, pitch: int, first: int, rows: int,
    strips: int, panels: Floats, depth: int, columns: int, strip: Floats, sums: Floats,
    a_rows: Ints, c_rows: Ints, a_depth: Ints, b_depth: Ints,
) -> None:  # fmt: skip
    step, line = lanes(out), cpu.CACHE_LINE // out.itemsize
    width = GRADIENT_PARTS * step
    count = -(-columns // width)
    tiles = -(-rows // _GRADIENT_ROWS)
    for number in range(start, stop):
        top = tiles * number // strips * _GRADIENT_ROWS
        height = min(rows, tiles * (number + 1) // strips * _GRADIENT_ROWS) - top
        for at in range(0, height * count * width, step):
            store(sums, at, full(sums, 0))
        for front in range(0, depth, SLAB):
            size, corner = min(SLAB, depth - front), front * pitch + first + top
            for k in range(size):
                for j in range(0, height, step):
                    part = load(slopes, corner + k * pitch + j, min(step, height - j))
                    store(strip, j * SLAB + k * step, part)
            for panel in range(count):
                # The next strip is too scattered for the processor to fetch by itself.
                for k in range(SLAB + panel, 2 * SLAB, count):
                    for j in range(0, height + line - 1, line):
                        prefetch(slopes, corner + k * pitch + j)
                accumulate(
                    sums, panel * width, c_rows, strip, 0, a_rows, height, a_depth,
                    panels, (panel * depth + front) * width, b_depth, size, GRADIENT_PARTS, False,
                )  # fmt: skip
        for i in range(height):
            for j in range(0, columns, step):
                at, used, total = (top + i) * columns + j, min(step, columns - j), load(sums, c_rows[i] + j)
                store(out, at, total if fresh else total + load(out, at, used), used)


def add_gradient(
    out: np.ndarray, slopes: np.ndarray, first: int, panels: np.ndarray, depth: int, fresh: bool
) -> None:
    """Add `slopes[:depth, first : first + len(out)].T` times the panels to `out`, or if `fresh` to zero."""
    (rows, columns), count = out.shape, threads.get_num_threads()
    width = GRADIENT_PARTS * cpu.VECTOR_BYTES // out.itemsize
    padded = -(-columns // width) * width
    # Where the strips are cut changes no sum, so each thread can have equally many.
    strips = min(-(-rows // (STRIP * count)) * count, -(-rows // _GRADIENT_ROWS))
    launch(
        _add_strips, strips, out.size * (depth // 8 + 1), out, fresh, slopes, slopes.shape[1], first, rows,
        strips, panels, depth, columns, Scratch(SLAB * STRIP, out.dtype), Scratch(STRIP * padded, out.dtype),
        *_tables(padded, out.itemsize),
    )  # fmt: skip
