"""The indirect GEMM over pairs of rows, and the gradient of its matrices. Callers check the indices."""

from itertools import pairwise

import numpy as np

from nervure._primitives._cpu.indirect_gemm_tile import accumulate, fill_panel, loop, tile_parts
from nervure._runtime import cpu, memory
from nervure._runtime.convert import convert_into
from nervure._runtime.kernel import Floats, Ints, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime.precision import wide
from nervure._runtime.simd import block, full, item, lanes, lesser_of, load, prefetch_run, store
from nervure._runtime.staging import copy_run, in_place_or, is_half
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value

_SUMS_BYTES = 128 << 10  # of one item: they stay in a second-level cache
_BATCH = 96  # pairs whose rows stay in a first-level cache through all panels; whole tiles of any height
_ITEMS = 32  # enough to share evenly among threads
_LEAST_ROWS, _LEAST_PAIRS = 64, 2048  # in an item, to repay reading the matrices or adding a partial sum
_INDEX = np.dtype(np.int64)


@traced
def _row_to_panels(
    panels: Memory, at: Value, pitch: Value, matrix: Memory, first: Value, columns: Value, parts: int
) -> None:
    """Spread one row of a matrix over panels that are `pitch` apart, with zeros after its end."""
    size = matrix.lanes
    with loop(matrix, 0, (columns + parts * size - 1) // (parts * size)) as panel:
        for part in range(parts):
            left = lesser_of((panel * parts + part) * size, columns)
            store(
                panels,
                at + panel * pitch + part * size,
                load(matrix, first + left, lesser_of(columns - left, size)),
            )


@traced
def _panels_to_row(
    panels: Memory, at: Value, pitch: Value, matrix: Memory, first: Value, columns: Value, parts: int
) -> None:
    size, width = matrix.lanes, parts * matrix.lanes
    with loop(matrix, 0, columns, size) as left:
        value = load(panels, at + left // width * pitch + left % width)
        store(matrix, first + left, value, lesser_of(columns - left, size))


@traced
def _fetch_row(staged: Memory, slot: Value, a: Memory, row: Value, depth: Value) -> Value:
    """Where the tile finds a row: in `a` itself or, widened, in `staged`."""
    if not a.half:
        return row * depth
    copy_run(staged, slot * depth, a, row * depth, depth)
    return slot * depth


@kernel
def _pack(
    start: int, stop: int, packed: Floats, weight: Floats, depth: int, columns: int, *, parts: int
) -> None:
    width = parts * lanes(weight)
    padded = (columns + width - 1) // width * width
    for group in range(start, stop):
        for k in range(depth):
            at = group * depth * padded + k * width
            _row_to_panels(packed, at, depth * width, weight, (group * depth + k) * columns, columns, parts)


@kernel
def _multiply_pairs(
    start: int, stop: int, out: Floats, a: Floats, packed: Floats, source: Ints, target: Ints, limits: Ints,
    steps: Ints, panel_rows: Ints, sums: Floats, staged: Floats, a_rows: Ints, c_rows: Ints,
    groups: int, rows: int, columns: int, height: int, *, parts: int,
) -> None:  # fmt: skip
    # An item owns `height` rows of the result, and adds their pairs in storage order.
    width, depth = parts * lanes(a), len(steps)
    panels = (columns + width - 1) // width
    for task in range(start, stop):
        top = task * height
        fill_panel(sums, 0, panels * height, full(a, 0, block(a, parts)))
        for group in range(groups):
            end = item(limits, (task + 1) * groups + group)
            for first in range(item(limits, task * groups + group), end, _BATCH):
                count = min(_BATCH, end - first)
                for i in range(count):
                    store(a_rows, i, _fetch_row(staged, i, a, item(source, first + i), depth))
                    if is_half(a):
                        prefetch_run(a, item(source, min(first + i + 8, end - 1)) * depth, depth)
                    store(c_rows, i, (item(target, first + i) - top) * width)
                for panel in range(panels):
                    matrix = (group * panels + panel) * depth * width
                    accumulate(
                        sums, panel * height * width, c_rows, in_place_or(a, staged), 0, a_rows, count,
                        steps, packed, matrix, panel_rows, depth, parts, False,
                    )  # fmt: skip
        for row in range(min(height, rows - top)):
            _panels_to_row(sums, row * width, height * width, out, (top + row) * columns, columns, parts)


@kernel
def _outer_pairs(
    start: int, stop: int, out: Floats, a: Floats, b: Floats, source: Ints, target: Ints, cuts: Ints,
    steps: Ints, panel_rows: Ints, sums: Floats, gathered: Floats, staged: Floats, a_rows: Ints,
    depth: int, columns: int, *, parts: int,
) -> None:  # fmt: skip
    width = parts * lanes(a)
    panels = (columns + width - 1) // width
    for task in range(start, stop):
        end = item(cuts, task + 1)
        fill_panel(sums, 0, panels * depth, full(a, 0, block(a, parts)))
        for first in range(item(cuts, task), end, _BATCH):
            count = min(_BATCH, end - first)
            for i in range(count):
                store(a_rows, i, _fetch_row(staged, i, a, item(source, first + i), depth))
                prefetch_run(a, item(source, min(first + i + 8 * is_half(a), end - 1)) * depth, depth)
                _row_to_panels(
                    gathered, i * width, _BATCH * width, b, item(target, first + i) * columns, columns, parts
                )
            for panel in range(panels):
                accumulate(
                    sums, panel * depth * width, panel_rows, in_place_or(a, staged), 0, steps, depth,
                    a_rows, gathered, panel * _BATCH * width, panel_rows, count, parts, False,
                )  # fmt: skip
        for k in range(depth):
            _panels_to_row(sums, k * width, depth * width, out, (task * depth + k) * columns, columns, parts)


def _panels(columns: int, itemsize: int) -> tuple[int, int, int]:
    """The vectors and the columns of one panel, and the columns of all."""
    parts = tile_parts(columns, itemsize)
    width = parts * cpu.VECTOR_BYTES // itemsize
    return parts, width, -(-columns // width) * width


def _staged(a: np.ndarray) -> Scratch:
    return Scratch(_BATCH * a.shape[1] * (a.dtype != wide(a.dtype)), wide(a.dtype))


def multiply_pairs(
    out: np.ndarray,
    a: np.ndarray,
    weight: np.ndarray,
    ptr: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
) -> None:
    if not (weight.size and len(source)):
        out.fill(0)
        return
    (groups, depth, columns), rows, dtype = weight.shape, len(out), wide(a.dtype)
    parts, width, padded = _panels(columns, dtype.itemsize)
    packed, steps = memory.empty((groups, depth, padded), dtype), np.arange(depth)
    launch(_pack, groups, packed.size, packed, weight, depth, columns, parts=parts)
    height = max(_LEAST_ROWS, min(_SUMS_BYTES // (padded * dtype.itemsize), -(-rows // _ITEMS)))
    tops = np.arange(0, rows + height, height)
    limits = [low + np.searchsorted(target[low:high], tops) for low, high in pairwise(ptr)]
    launch(
        _multiply_pairs, len(tops) - 1, len(source) * depth * padded // 8 + out.size,
        out, a, packed, source, target, np.stack(limits, 1), steps, steps * width,
        Scratch(height * padded, dtype), _staged(a), Scratch(_BATCH, _INDEX), Scratch(_BATCH, _INDEX),
        groups, rows, columns, height, parts=parts,
    )  # fmt: skip


def outer_pairs(
    out: np.ndarray, a: np.ndarray, b: np.ndarray, ptr: np.ndarray, source: np.ndarray, target: np.ndarray
) -> None:
    out.fill(0)
    if not (out.size and len(source)):
        return
    (_, depth, columns), dtype = out.shape, wide(a.dtype)
    parts, width, padded = _panels(columns, dtype.itemsize)
    cuts = np.union1d(ptr, np.arange(0, len(source), max(_LEAST_PAIRS, len(source) // _ITEMS)))
    partials, steps = memory.empty((len(cuts) - 1, depth, columns), dtype), np.arange(max(depth, _BATCH))
    launch(
        _outer_pairs, len(partials), len(source) * depth * padded // 8,
        partials, a, b, source, target, cuts, steps, steps * width,
        Scratch(depth * padded, dtype), Scratch(_BATCH * padded, dtype), _staged(a), Scratch(_BATCH, _INDEX),
        depth, columns, parts=parts,
    )  # fmt: skip
    totals = out if out.dtype == dtype else np.zeros(out.shape, dtype)
    with np.errstate(all="ignore"):
        for group, partial in zip(np.searchsorted(ptr, cuts[:-1], "right") - 1, partials, strict=True):
            totals[group] += partial
    if totals is not out:
        convert_into(out, totals)
