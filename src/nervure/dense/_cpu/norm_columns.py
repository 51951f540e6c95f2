"""Batch normalisation of a matrix: vectors span the channels, and chunks of rows go to threads."""

import math
from typing import Any

import numpy as np

from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.simd import block, cast, fma, full, item, lanes, load, prefetch, store
from nervure._runtime.tracing import Extent, Memory, traced
from nervure._runtime.values import Value
from nervure.dense._cpu.norm_runs import LARGE, SMALL
from nervure.dense._cpu.streaming import put

_ROWS = 8  # summed in registers: more would be more streams than the prefetcher follows
_LONG_ROW = 2048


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
    """The float64 sums of d = x − centre, d², grad and grad·d, in `partial` (chunks, 4, pitch)."""
    width, step = len(centre), lanes(x)
    # The hardware follows long rows, but not several short ones side by side.
    ahead = _ROWS * width if width < _LONG_ROW else 8 * step
    for chunk in range(start, stop):
        for at in range(4 * chunk * pitch, 4 * (chunk + 1) * pitch):
            store(partial, at, 0)
        end = min((chunk + 1) * per_chunk * width, len(x))
        for top in range(chunk * per_chunk * width, end, _ROWS * width):
            for column in range(0, width, step):
                count = min(step, width - column)
                origin = cast(load(centre, column, count), np.float64)
                sum_d = sum_dd = sum_g = sum_gd = cast(full(x, 0), np.float64)
                at = top + column
                while at < min(top + _ROWS * width, end):
                    prefetch(x, at + ahead)
                    d = cast(load(x, at, count), np.float64) - origin
                    sum_d, sum_dd = sum_d + d, fma(d, d, sum_dd)
                    if grad is not None:
                        prefetch(grad, at + ahead)
                        g = cast(load(grad, at, count), np.float64)
                        sum_g, sum_gd = sum_g + g, fma(g, d, sum_gd)
                    at += width
                at = 4 * chunk * pitch + column
                _accumulate(partial, at, sum_d)
                _accumulate(partial, at + pitch, sum_dd)
                if grad is not None:
                    _accumulate(partial, at + 2 * pitch, sum_g)
                    _accumulate(partial, at + 3 * pitch, sum_gd)


@kernel
def settle_columns(
    start: int, stop: int, terms: Floats, stats: Floats, gradients: Floats, unsafe: Ints, partial: Floats,
    weight: Floats, bias: Floats, pitch: int, length: int, count: int, divisor: int, eps: float,
    backward: int, given: int,
) -> None:  # fmt: skip
    """From the sums about `terms[0]` to each channel's statistics, gradients and columns of `terms`."""
    channels, width = len(weight), len(weight) * length
    for channel in range(start, stop):
        first = channel * length
        sum_d = sum_dd = sum_g = sum_gd = offset = 0.0
        for chunk in range(0, len(partial), 4 * pitch):
            for at in range(chunk + first, chunk + first + length):
                sum_d, sum_dd = sum_d + item(partial, at), sum_dd + item(partial, at + pitch)
                sum_g, sum_gd = sum_g + item(partial, at + 2 * pitch), sum_gd + item(partial, at + 3 * pitch)
        centre = np.float64(item(terms, first))
        if given:
            inverse = 1.0 * item(stats, 2 * channels + channel)  # in float64
        else:
            shift = sum_d / count
            squares = sum_dd - sum_d * shift
            inverse = 1 / math.sqrt(squares / divisor + eps)
            if not SMALL < inverse < LARGE:
                unsafe[0] = 1
            mean = np.float64(cast(centre + shift, terms))
            centre, offset, sum_gd = mean, shift - (mean - centre), sum_gd - shift * sum_g
            store(stats, channel, mean)
            store(stats, channels + channel, squares / max(count - 1, 1))
            store(stats, 2 * channels + channel, inverse)
        gain = inverse * item(weight, channel)
        slope, level = gain, item(bias, channel) - (0.0 if given else offset * gain)
        if backward:
            store(gradients, channel, sum_gd * inverse)
            store(gradients, channels + channel, sum_g)
            slope = -gain * inverse * (sum_gd * inverse) / divisor
            level = 0.0 if given else -offset * slope - gain * sum_g / count
            if given:
                store(stats, channel, -gain * sum_g)
                store(stats, 2 * channels + channel, item(weight, channel) * sum_gd)
        for at in range(first, first + length):
            store(terms, at, centre)
            store(terms, width + at, slope)
            store(terms, 2 * width + at, level)
            store(terms, 3 * width + at, gain)


@traced
def _combine(
    out: Memory, x: Any, grad: Any, terms: Memory, at: Value, column: Value, width: Value, tile: Any,
    streamed: Value,
) -> None:  # fmt: skip
    centre, gain, result, factor = (load(terms, row * width + column, tile) for row in range(4))
    if x is not None:
        result = fma(load(x, at, tile) - centre, gain, result)
    put(out, at, result if grad is None else fma(load(grad, at, tile), factor, result), tile, streamed)


@kernel
def combine_columns(
    start: int, stop: int, out: Floats, x: Floats, grad: Floats, terms: Floats, streamed: int
) -> None:
    """out = (x − terms[0])·terms[1] + terms[2] + grad·terms[3], for each row. `x` or `grad` may be None."""
    width, step = len(terms) // 4, lanes(out)
    count, whole = min(step, width), width - width % step
    for row in range(start, stop):
        for column in range(0, whole, step):
            _combine(out, x, grad, terms, row * width + column, column, width, block(out, 1), streamed)
        if whole < width:
            _combine(out, x, grad, terms, (row + 1) * width - count, width - count, width, count, streamed)
