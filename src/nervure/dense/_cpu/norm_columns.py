"""Batch normalisation of a matrix: vectors span the channels, and chunks of rows go to threads."""

from typing import Any

import numpy as np

from nervure._runtime.kernel import Floats, kernel
from nervure._runtime.simd import cast, fma, full, lanes, load, store
from nervure._runtime.tracing import Extent, Memory, traced
from nervure._runtime.values import Value

_ROWS = 8  # summed in registers: more would be more streams than the prefetcher follows


@traced
def _accumulate(partial: Memory, at: Value, total: Value) -> None:
    tile = Extent(total.lanes, 1, None)
    store(partial, at, load(partial, at, tile) + total, tile)


@kernel
def sum_columns(
    start: int,
    stop: int,
    partial: Floats,
    x: Floats,
    grad: Floats,
    centre: Floats,
    per_chunk: int,
    pitch: int,
) -> None:
    """Add the float64 sums of d = x − centre, d², grad and grad·d to `partial` (chunks, 4, pitch)."""
    width, step = len(centre), lanes(x)
    for chunk in range(start, stop):
        end = min((chunk + 1) * per_chunk * width, len(x))
        for top in range(chunk * per_chunk * width, end, _ROWS * width):
            for column in range(0, width, step):
                count = min(step, width - column)
                origin = cast(load(centre, column, count), np.float64)
                sum_d = sum_dd = sum_g = sum_gd = cast(full(x, 0), np.float64)
                at = top + column
                while at < min(top + _ROWS * width, end):
                    d = cast(load(x, at, count), np.float64) - origin
                    sum_d, sum_dd = sum_d + d, fma(d, d, sum_dd)
                    if grad is not None:
                        g = cast(load(grad, at, count), np.float64)
                        sum_g, sum_gd = sum_g + g, fma(g, d, sum_gd)
                    at += width
                at = 4 * chunk * pitch + column
                _accumulate(partial, at, sum_d)
                _accumulate(partial, at + pitch, sum_dd)
                if grad is not None:
                    _accumulate(partial, at + 2 * pitch, sum_g)
                    _accumulate(partial, at + 3 * pitch, sum_gd)


@traced
def _combine(
    out: Memory, x: Any, grad: Any, terms: Memory, at: Value, column: Value, width: Value, tile: Any
) -> None:
    centre, gain, result, factor = (load(terms, row * width + column, tile) for row in range(4))
    if x is not None:
        result = fma(load(x, at, tile) - centre, gain, result)
    store(out, at, result if grad is None else fma(load(grad, at, tile), factor, result), tile)


@kernel
def combine_columns(start: int, stop: int, out: Floats, x: Floats, grad: Floats, terms: Floats) -> None:
    """out = (x − terms[0])·terms[1] + terms[2] + grad·terms[3], for each row. `x` or `grad` may be None."""
    width, step = len(terms) // 4, lanes(out)
    count = min(step, width)
    for row in range(start, stop):
        for column in range(0, width - step, step):
            _combine(out, x, grad, terms, row * width + column, column, width, None)
        _combine(out, x, grad, terms, (row + 1) * width - count, width - count, width, count)
