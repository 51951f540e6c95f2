"""Max pooling of images with small windows, a vector of outputs at a time.

The winner is kept as one byte: its place in the window, in row-major order. Vectors run past the ends of
rows. What they load there is masked, and what they store there is overwritten later by the same thread.
"""

from __future__ import annotations

import math
from typing import Any

from numba import types
from numba.core import cgutils

from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.simd import full, greater_of, iota, item, lanes, lesser_of, load, shuffle, store, where
from nervure._runtime.tracing import Extent, Memory, traced
from nervure._runtime.values import I32, Value


def _load_near(array: Memory, at: Value, count: int, size: Value) -> Value:
    """`count` lanes from `at`. Those outside the array's `size` elements hold any of them."""
    builder = array.builder
    blank = full(array, 0, Extent(count, 1, None))
    slot = cgutils.alloca_once(builder, blank.parts[0].type)
    with builder.if_else(((at >= 0) & (at + count <= size)).parts[0], likely=True) as (inside, outside):
        with inside:
            builder.store(load(array, at, Extent(count, 1, None)).parts[0], slot)
        with outside:
            vector = blank.parts[0]
            for lane in range(count):
                value = item(array, lesser_of(greater_of(at + lane, 0), size - 1))
                vector = builder.insert_element(vector, value.parts[0], I32(lane))
            builder.store(vector, slot)
    return Value(builder, array.dtype, [builder.load(slot)], count)


def _counting(array: Memory) -> Value:
    """0, 1, 2, ... in integers as wide as the array's elements, so that their masks need no conversion."""
    return iota(full(array, 0)).cast(types.Integer.from_bitwidth(array.dtype.bitwidth))


@traced
def _first_place(x: Memory, top: Value, left: Value, width: int, across: int) -> Value:
    """The place of each window's first real element, which wins if nothing exceeds minus infinity."""
    return greater_of(-(_counting(x) * across + left), 0) + top * width


@traced
def _scan_row(
    x: Memory, size: Value, row: Value, left: Value, columns: Value, place: Value, best: Value, winner: Value,
    width: int, across: int, padded: bool,
) -> tuple[Value, Value]:  # fmt: skip
    """Take one input row into the maxima of a vector of windows, the first of which starts at `left`."""
    column = _counting(x) * across + left
    for tap in range(width):
        phase = tap % across
        if not phase:
            loaded = [
                _load_near(x, row + left + tap + part * x.lanes, x.lanes, size) for part in range(across)
            ]
        value = shuffle(loaded[0], loaded[-1], list(range(phase, across * x.lanes, across)))
        if padded:
            value = where((column >= -tap) & (column < columns - tap), value, -math.inf)
        wins = (value > best) | (value != value)
        best, winner = where(wins, value, best), where(wins, place + tap, winner)
    return best, winner


@kernel
def small_maxima(
    start: int, stop: int, out: Floats, places: Ints, x: Floats, rows: int, columns: int, out_rows: int,
    out_columns: int, above: int, *, height: int, width: int, down: int, across: int, before: int,
    padded: bool,
) -> None:  # fmt: skip
    """`above` and `before` pad the top and the left. `padded` says that windows cross the ends of rows."""
    step, end = lanes(x), stop * out_rows * out_columns
    for plane in range(start, stop):
        for out_row in range(out_rows):
            top = out_row * down - above
            for column in range(0, out_columns, step):
                left = column * across - before
                best, winner = full(x, -math.inf), _first_place(x, max(-top, 0), left, width, across)
                for tap in range(height):
                    if 0 <= top + tap < rows:
                        best, winner = _scan_row(
                            x, len(x), (plane * rows + top + tap) * columns, left, columns, tap * width, best,
                            winner, width, across, padded,
                        )  # fmt: skip
                at = (plane * out_rows + out_row) * out_columns + column
                store(out, at, best, min(step, end - at))
                store(places, at, winner, min(step, end - at))


@traced
def _no_gradient(grad: Memory, across: int) -> tuple[Value, ...]:
    return (full(grad, 0),) * across


@traced
def _collect_row(
    totals: tuple[Value, ...], grad: Memory, places: Memory, size: Value, row: Value, column: Value,
    columns: Value, place: Value, width: int, across: int, before: int,
) -> tuple[Value, ...]:  # fmt: skip
    """Add what one output row sends to an input row. `totals[p]` is for input columns `p` modulo `across`."""
    found, loaded, counting = list(totals), {}, _counting(grad)
    for tap in reversed(range(width)):
        back, phase = divmod(tap - before, across)
        if back not in loaded:
            own, at = counting + (column - back), row + column - back
            value = where((own >= 0) & (own < columns), _load_near(grad, at, grad.lanes, size), 0)
            loaded[back] = value, _load_near(places, at, grad.lanes, size).cast(counting.dtype)
        value, winner = loaded[back]
        found[phase] = found[phase] + where(winner == place + tap, value, 0)
    return tuple(found)


@traced
def _store_interleaved(out: Memory, at: Value, end: Value, totals: Any) -> None:
    across = len(totals)
    order = [phase * out.lanes + lane for lane in range(out.lanes) for phase in range(across)]
    for part in range(across):
        vector = shuffle(totals[0], totals[-1], order[part * out.lanes : (part + 1) * out.lanes])
        here = lesser_of(at + part * out.lanes, end)
        store(out, here, vector, lesser_of(end - here, out.lanes))


@kernel
def spread_small(
    start: int, stop: int, out: Floats, places: Ints, grad: Floats, rows: int, columns: int, out_rows: int,
    out_columns: int, above: int, *, height: int, width: int, down: int, across: int, before: int,
) -> None:  # fmt: skip
    """The gradient of `small_maxima`: each input gathers from the windows that cover it."""
    step, end = lanes(grad), stop * rows * columns
    for plane in range(start, stop):
        for row in range(rows):
            lowest, highest = (
                max((row + above - height) // down + 1, 0),
                min((row + above) // down, out_rows - 1),
            )
            for column in range(0, (columns + across - 1) // across, step):
                totals, out_row = _no_gradient(grad, across), lowest
                while out_row <= highest:
                    totals = _collect_row(
                        totals, grad, places, len(grad), (plane * out_rows + out_row) * out_columns, column,
                        out_columns, (row + above - out_row * down) * width, width, across, before,
                    )  # fmt: skip
                    out_row += 1
                _store_interleaved(out, (plane * rows + row) * columns + column * across, end, totals)
