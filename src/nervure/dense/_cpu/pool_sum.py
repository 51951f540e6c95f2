"""Sum and average pooling, and their transposes. They are separable, so each pass pools one axis."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nervure._runtime import memory
from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import cast, fma, full, item, lanes, load, store, sum_lanes
from nervure.dense._cpu.pool_windows import all_spans

# Values of an op's `divisor` attribute that stand for a window's own size.
REAL_COUNT, PADDED_COUNT = "real", "padded"


class _Pass(NamedTuple):
    """Along one axis, output o is the sum of `x[i] * before[i]` over its span, divided by `after[o]`."""

    first: np.ndarray
    count: np.ndarray
    before: np.ndarray
    after: np.ndarray


@kernel
def _sum_inner_axis(
    start: int, stop: int, out: Floats, x: Floats, first: Ints, count: Ints, before: Floats, after: Floats,
    inner: int,
) -> None:  # fmt: skip
    sources, targets, step = len(before), len(after), lanes(x)
    end = stop * targets * inner
    for outer in range(start, stop):
        for o in range(targets):
            low, divisor = item(first, o), item(after, o)
            high = low + item(count, o)
            for column in range(0, inner, step):
                total, used = full(x, 0), min(step, inner - column)
                for i in range(low, high):
                    total = fma(load(x, (outer * sources + i) * inner + column, used), item(before, i), total)
                # A whole vector may spill into later rows of this range, which are written afterwards.
                at = (outer * targets + o) * inner + column
                store(out, at, total / divisor, min(step, end - at))


@kernel
def _sum_last_axis(
    start: int, stop: int, out: Floats, x: Floats, first: Ints, count: Ints, before: Floats, after: Floats
) -> None:
    sources, targets, step = len(before), len(after), lanes(x)
    for row in range(start, stop):
        base = row * sources
        for o in range(targets):
            i, total = item(first, o), 0.0
            end = i + item(count, o)
            if end - i >= step:
                totals = cast(full(x, 0), np.float64)
                while i < end:
                    used = min(step, end - i)
                    totals += cast(load(x, base + i, used) * load(before, i, used), np.float64)
                    i += step
                total = sum_lanes(totals)
            while i < end:
                total += item(x, base + i) * item(before, i)
                i += 1
            store(out, row * targets + o, total / item(after, o))


@lru_cache(maxsize=64)
def _passes(
    source: tuple[int, ...], target: tuple[int, ...], window: tuple[int, ...], counted: str, divisor: float,
    transposed: bool, dtype: np.dtype,
) -> list[tuple[int, _Pass]]:  # fmt: skip
    found = []
    for number, (span, size) in enumerate(zip(all_spans(source, target, window), source, strict=True)):
        sizes = {REAL_COUNT: span.count, PADDED_COUNT: span.padded}.get(counted, np.ones_like(span.count))
        divisors = (np.maximum(sizes, 1) * (1 if number else divisor)).astype(dtype)
        if transposed:  # both ends of the windows only ever advance, so those that hold an input are a span
            first = np.searchsorted(span.first + span.count, np.arange(size), "right")
            count = np.searchsorted(span.first, np.arange(size), "right") - first
            found.append((number, _Pass(first, count, 1 / divisors, np.ones(size, dtype))))
        else:
            found.append((number, _Pass(span.first, span.count, np.ones(size, dtype), divisors)))
    # The last axis is the slow one, so it gets the least data; and no step outgrows both input and result.
    shrinking = [entry for entry in found if len(entry[1].after) <= len(entry[1].before)]
    return shrinking + [entry for entry in reversed(found) if len(entry[1].after) > len(entry[1].before)]


def window_sums(
    out: np.ndarray, x: np.ndarray, *, source: tuple[int, ...], target: tuple[int, ...],
    window: tuple[int, ...], counted: str, divisor: float, transposed: bool,
) -> None:  # fmt: skip
    """Pool the last axes of `x` from the sizes `source` to `target`, or spread them back if `transposed`."""
    if not out.size or not x.size:
        out[...] = 0
        return
    if not window and math.prod(target) == 1:
        source, target = (math.prod(source),), (1,)
        if transposed:
            out.reshape(-1, *source)[...] = x.reshape(-1, 1) / source[0]
            return
    sizes = list(target if transposed else source)
    passes = _passes(source, target, window, counted, divisor, transposed, x.dtype)
    for number, tables in passes:
        inner = math.prod(sizes[number + 1 :])
        outer = x.size // (sizes[number] * inner)
        sizes[number] = len(tables.after)
        result = out if tables is passes[-1][1] else memory.empty((outer, sizes[number], inner), x.dtype)
        work = x.size + result.size
        if inner == 1:
            launch(_sum_last_axis, outer, 4 * work, result, x, *tables)
        else:
            launch(_sum_inner_axis, outer, work, result, x, *tables, inner)
        x = result
