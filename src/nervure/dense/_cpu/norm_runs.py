"""Normalisation of values that lie in contiguous runs: one kernel, forwards and backwards.

Each statistic is measured and then applied while its values are in cache. The backward pass measures it
again in the sweep that it needs anyway, so the forward pass saves none.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from nervure._runtime.kernel import Floats, kernel
from nervure._runtime.simd import (
    block,
    cast,
    fma,
    full,
    greater_of,
    iota,
    item,
    lanes,
    lesser_of,
    load,
    max_lanes,
    prefetch,
    split,
    store,
    sum_lanes,
    where,
)
from nervure._runtime.tracing import Extent, Memory, traced
from nervure._runtime.values import Value
from nervure.dense._cpu.streaming import put

# Mean squares between these bounds leave room, in float32, for the squares of the smallest differences.
SMALL, LARGE = 2.0**-40, 2.0**40
_PIECE = 2048  # values summed in their own dtype before the sums move to float64
_ATTEMPTS = 6  # one to rescale, three to find a constant exactly, and two to spare

_Step = Callable[[Value, Any, Callable[[Value], Value], list[Value]], list[Value]]


def _sweep(x: Memory, length: Value, sums: int, step: _Step) -> list[Value]:
    """Emit a loop of `step(at, tile, fresh, totals)` over `0:length`, and return its `sums` totals.

    The last vector overlaps the one before, to avoid a masked store. `fresh` zeroes the lanes seen already.
    """
    builder = x.builder

    def loop(start: Value, stop: Value, stride: int, totals: list[Value], body: Any) -> list[Value]:
        slots = [[cgutils.alloca_once_value(builder, part) for part in total.parts] for total in totals]

        def current() -> list[Value]:
            return [Value(builder, x.dtype, map(builder.load, slot), x.lanes) for slot in slots]  # type: ignore[arg-type]

        bounds = (start.parts[0], stop.parts[0], x.index(stride).parts[0])
        with cgutils.for_range_slice(builder, *bounds) as (at, _):
            for slot, total in zip(slots, body(Value(builder, types.int64, [at]), current()), strict=True):
                for pointer, part in zip(slot, total.parts, strict=True):
                    builder.store(part, pointer)
        return current()

    def last(done: Value, totals: list[Value]) -> list[Value]:
        count, lane = lesser_of(length, x.lanes), iota(full(x, 0))
        at = lesser_of(done, length - count)
        unseen = (lane >= done - at) & (lane < count)
        return step(at, count, lambda value: where(unseen, value, 0), totals)

    pair, whole = block(x, 2), length & -(2 * x.lanes)
    zeros = [full(x, 0, pair)] * sums
    totals = loop(x.index(0), whole, 2 * x.lanes, zeros, lambda at, sums: step(at, pair, lambda v: v, sums))
    return loop(whole, length, x.lanes, [a + b for a, b in map(split, totals)], last)


def _parameter(array: Memory, channel: Value, at: Value, tile: Any, per_element: bool) -> Value:
    return load(array, channel + at, tile) if per_element else item(array, channel)


@traced
def _no_sums(x: Memory, grad: Memory | None) -> tuple[Value, ...]:
    return (full(x, 0).cast(types.float64),) * (2 if grad is None else 4)


@traced
def _measure(
    sums: tuple[Value, ...], x: Memory, grad: Memory | None, weight: Memory, base: Value, channel: Value,
    length: Value, scale: Value, centre: Value, per_element: bool,
) -> tuple[Value, ...]:  # fmt: skip
    """Add one run to the sums of d, d², g and g·d, where d = x·scale − centre and g = grad·weight."""

    def step(at: Value, tile: Any, fresh: Any, totals: list[Value]) -> list[Value]:
        d = fresh(fma(load(x, base + at, tile), scale, -centre))
        found = [totals[0] + d, fma(d, d, totals[1])]
        if grad is None:
            return found
        g = fresh(load(grad, base + at, tile) * _parameter(weight, channel, at, tile, per_element))
        return [*found, totals[2] + g, fma(g, d, totals[3])]

    totals = _sweep(x, length, len(sums), step)
    return tuple(old + new.cast(types.float64) for old, new in zip(sums, totals, strict=True))


@traced
def _totals(sums: tuple[Value, ...]) -> tuple[Value, ...]:
    found = [sum_lanes(vector) for vector in sums]
    return (*found, *found)[:4]


@traced
def _power_of_two_below(value: Value) -> Value:
    return (value.view(types.int64) & (0x7FF << 52)).view(types.float64)


@traced
def _write(
    out: Memory, x: Memory, grad: Memory | None, weight: Memory, bias: Memory, partial: Memory | None,
    base: Value, channel: Value, slot: Value, width: Value, length: Value, terms: tuple[Value, ...],
    streamed: Value, ahead: Value, per_element: bool, given: bool,
) -> None:  # fmt: skip
    """One run of the result; backwards, also its share of the weight's and the bias's gradients."""
    scale, centre, offset, gain, inverse, level, tilt = terms

    def step(at: Value, tile: Any, fresh: Any, totals: list[Value]) -> list[Value]:
        for array in (x,) if grad is None else (x, grad):
            for line in range(0, 2 * x.lanes if isinstance(tile, Extent) else 1, x.per_line):
                prefetch(array, base + at + ahead + line)
        white = fma(fma(load(x, base + at, tile), scale, -centre), gain, -offset * gain)
        factor = _parameter(weight, channel, at, tile, per_element)
        if grad is None:
            shift = _parameter(bias, channel, at, tile, per_element)
            put(out, base + at, fma(white, factor, shift), tile, streamed)
            return []
        g = load(grad, base + at, tile)
        slope = g * factor if given else fma(white, -tilt, fma(g, factor, -level))
        put(out, base + at, slope * inverse, tile, streamed)
        shares = [fresh(g * white), fresh(g)]
        if not per_element:
            return [total + share for total, share in zip(totals, shares, strict=True)]
        for place, share in zip((slot + at, slot + width + at), shares, strict=True):
            store(partial, place, load(partial, place, tile) + share, tile)
        return []

    totals = _sweep(x, length, 0 if grad is None or per_element else 2, step)
    for place, total in zip((slot, slot + width), totals, strict=False):
        store(partial, place, item(partial, place) + sum_lanes(total))


@kernel
def normalise_runs(
    start: int, stop: int, out: Floats, stats: Floats, partial: Floats, x: Floats, grad: Floats,
    weight: Floats, bias: Floats, per_chunk: int, runs: int, groups: int, length: int, period: int,
    eps: float, divisor: int, centred: int, tiny: float, pitch: int, streamed: int, ahead: int,
    *, per_element: bool, given: bool,
) -> None:  # fmt: skip
    """`x` is (B, runs, groups, length), with one statistic for each (B, groups); an item is a chunk of them.

    Run r has parameter r % period, or with `per_element` the (r % period)-th run of parameters. `stats` has
    rows of means, unbiased variances and inverse deviations. If they are `given`, the backward pass replaces
    the first and the last by their gradients. Each chunk has `pitch` elements of `partial`, which start with
    its sums for the weight and then those for the bias.
    """
    count, statistics, width = runs * length, len(stats) // 3, len(weight)
    share, stride = 1 / count, groups * length
    channel_stride = 0 if groups == period else groups
    # Forwards, no weight enters the sums, so neighbouring runs are measured as one.
    measured_runs, measured_length = (1, count) if grad is None and groups == 1 else (runs, length)
    for chunk in range(start, stop):
        if partial is not None:
            for at in range(chunk * pitch, chunk * pitch + 2 * width):
                store(partial, at, 0)
        for s in range(chunk * per_chunk, min((chunk + 1) * per_chunk, statistics)):
            row = s if groups == 1 and runs == 1 else s // groups * runs * groups + s % groups
            base, channel = row * length, row % period * (length if per_element else 1)
            scale, centre = 1.0, np.float64(stats[s]) if given else 0.0
            offset = variance = sum_g = sum_gd = 0.0

            # Sums about a centre lose over two bits only if it is far from the mean: then move it and retry.
            for attempt in range(0 if given and grad is None else _ATTEMPTS):
                sums = _no_sums(x, grad)
                for run in range(measured_runs):
                    for at in range(0, measured_length, _PIECE):
                        sums = _measure(
                            sums, x, grad, weight, base + run * stride + at,
                            channel + (at if per_element else run * channel_stride),
                            min(_PIECE, measured_length - at), scale, centre, per_element,
                        )  # fmt: skip
                sum_d, sum_dd, sum_g, sum_gd = _totals(sums)
                if given:
                    break
                offset = sum_d * share if centred else 0.0
                variance = sum_dd * share - offset * offset
                if attempt == 0 and not SMALL < sum_dd * share < LARGE:
                    peaks = full(x, 0)
                    for run in range(runs):
                        for at in range(0, length, lanes(x)):
                            values = load(x, base + run * stride + at, min(lanes(x), length - at))
                            peaks = greater_of(abs(values), peaks)
                    peak = np.float64(max_lanes(peaks))
                    if 0 < peak < np.inf:
                        scale = 1 / _power_of_two_below(min(max(peak, tiny), 1 / tiny))
                        continue
                moved = np.float64(cast(centre + offset, x))
                if not offset * offset > 3 * variance or moved == centre or attempt == _ATTEMPTS - 1:
                    break
                centre = moved

            if given:
                inverse = gain = 1.0 * stats[2 * statistics + s]  # in float64
                if grad is not None:
                    stats[s], stats[2 * statistics + s] = -inverse * sum_g, sum_gd
            else:
                spread = variance * (count / divisor)
                if scale == 1:
                    inverse = gain = 1 / math.sqrt(spread + eps)
                else:
                    inverse = 1 / math.hypot(math.sqrt(spread) / scale, math.sqrt(eps))
                    gain = inverse / scale if variance != 0 else inverse  # a huge constant would overflow it
                if grad is None:
                    unscale = 1.0 if scale == 1 else 1 / scale
                    stats[s], stats[2 * statistics + s] = (centre + offset) * unscale, inverse
                    stats[statistics + s] = variance * (count / max(count - 1, 1)) * unscale * unscale
            level = sum_g * share if centred else 0.0
            terms = (scale, centre, offset, gain, inverse, level, (sum_gd - offset * sum_g) * gain / divisor)
            for run in range(runs if len(out) else 0):
                own = channel + (0 if per_element else run * channel_stride)
                _write(
                    out, x, grad, weight, bias, partial, base + run * stride, own, chunk * pitch + own,
                    width, length, terms, streamed, ahead, per_element, given,
                )  # fmt: skip
