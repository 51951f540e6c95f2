"""Sum and average pooling, and their transposes. They are separable, so each pass pools one axis."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nervure._primitives._cpu.indirect_gemm_tile import panel_to_planes, planes_to_panel
from nervure._runtime import memory
from nervure._runtime.kernel import Floats, Ints, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime.precision import wide
from nervure._runtime.simd import cast, fma, full, item, lanes, load, store, sum_lanes
from nervure._runtime.tracing import traced
from nervure._runtime.values import Value
from nervure.dense._cpu import panels
from nervure.dense._cpu.lines import Line
from nervure.dense._cpu.pool_windows import all_spans

# Values of an op's `divisor` attribute that stand for a window's own size.
REAL_COUNT, PADDED_COUNT = "real", "padded"

_LONGEST_SUM = 1024  # terms that one lane adds in its own dtype


class _Pass(NamedTuple):
    """Along one axis, output o is the sum of `x[i] * before[i]` over its span, divided by `after[o]`."""

    first: np.ndarray
    taps: np.ndarray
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


@kernel
def _sum_panels(
    start: int, stop: int, out: Floats, x: Floats, panel: Floats, shapes: Ints, first: Ints, count: Ints,
    before: Floats, after: Floats, size: int, outputs: int, half: int,
) -> None:  # fmt: skip
    """Every pass over a strip of planes, between the two halves of `panel`. Tables are laid end to end."""
    width = lanes(x)
    for plane in range(start * width, stop * width, width):
        planes = min(width, len(x) // size - plane)
        planes_to_panel(panel, 0, x, plane * size, size, planes, size, 1)
        source = inputs = results = 0
        for number in range(0, len(shapes), 4):
            sources, targets, pitch = shapes[number + 1], shapes[number + 2], shapes[number + 3] * width
            at = half - source
            for outer in range(shapes[number]):
                for o in range(results, results + targets):
                    low, divisor = item(first, o), item(after, o)
                    row, high = source + outer * sources * pitch, low + item(count, o)
                    end = row + pitch
                    while row < end:
                        total, i = full(x, 0), low
                        while i < high:
                            total = fma(load(panel, row + i * pitch), item(before, inputs + i), total)
                            i += 1
                        store(panel, at, total / divisor)
                        row, at = row + width, at + width
            source, inputs, results = half - source, inputs + sources, results + targets
        panel_to_planes(panel, source, out, plane * outputs, outputs, planes, outputs, 1)


@traced
def _mean_of_line(
    means: Any, field: Any, number: Value, length: Value, scale: Value, transposed: bool
) -> None:
    line = Line(field, number, (length, None, None, None))
    if transposed:
        share = line.read(means) / length
        line.each(lambda step: step.store(field, full(field, share, step.tile)))
    else:
        line.write(means, 0, line.sum(lambda step: step.load(field) * scale) / (scale * length))


@kernel
def _means(
    start: int, stop: int, means: Floats, field: Floats, length: int, scale: float, *, transposed: bool
) -> None:
    for number in range(start, stop):
        _mean_of_line(means, field, number, length, scale, transposed)


def _headroom(terms: int) -> float:
    """A power of two. Scaled by it, which is exact, a mean's terms cannot overflow when they are summed."""
    return 0.5 ** max(terms - 1, 0).bit_length()


class _Plan(NamedTuple):
    shapes: list[tuple[int, int, int, int]]  # of each pass over a plane: (outer, sources, targets, inner)
    passes: list[_Pass]
    joined: tuple[np.ndarray, ...]  # all of that, as `_sum_panels` takes it
    largest: int  # the most elements of a plane at any stage
    longest: int  # the longest span


@lru_cache(maxsize=64)
def _plan(
    source: tuple[int, ...], target: tuple[int, ...], window: tuple[int, ...], counted: str, divisor: float,
    transposed: bool, dtype: np.dtype,
) -> _Plan:  # fmt: skip
    found = []
    for number, (span, size) in enumerate(zip(all_spans(source, target, window), source, strict=True)):
        counts = {REAL_COUNT: span.taps, PADDED_COUNT: span.padded}.get(counted, np.ones_like(span.taps))
        divisors = (np.maximum(counts, 1) * (1 if number else divisor)).astype(dtype)
        if transposed:  # both ends of the windows only ever advance, so those that hold an input are a span
            first = np.searchsorted(span.first + span.taps, np.arange(size), "right")
            count = np.searchsorted(span.first, np.arange(size), "right") - first
            found.append((number, _Pass(first, count, 1 / divisors, np.ones(size, dtype))))
        else:
            scale = _headroom(int(span.taps.max())) if counted else 1
            found.append(
                (number, _Pass(span.first, span.taps, np.full(size, scale, dtype), divisors * scale))
            )
    # The last axis is the slow one, so it gets the least data; and no step outgrows both input and result.
    order = [entry for entry in found if len(entry[1].after) <= len(entry[1].before)]
    order += [entry for entry in reversed(found) if len(entry[1].after) > len(entry[1].before)]
    sizes, shapes, passes = list(target if transposed else source), [], [tables for _, tables in order]
    for number, tables in order:
        shapes.append(
            (math.prod(sizes[:number]), sizes[number], len(tables.after), math.prod(sizes[number + 1 :]))
        )
        sizes[number] = len(tables.after)
    joined = np.array(shapes), *map(np.concatenate, zip(*passes, strict=True))
    return _Plan(shapes, passes, joined, max(math.prod(source), math.prod(target)), int(joined[2].max()))


def _is_global(target: tuple[int, ...], window: tuple[int, ...]) -> bool:
    return not window and math.prod(target) == 1


def _room(x: np.ndarray, plan: _Plan) -> int:
    outer, sources, _, inner = plan.shapes[0]
    planes = x.size // (outer * sources * inner)
    return panels.room(planes, 2 * plan.largest, x.dtype) if plan.longest <= _LONGEST_SUM else 0


def scratch(x: np.ndarray, source: tuple[int, ...], target: tuple[int, ...], *options: Any) -> int:
    """The bytes of a thread's panel, or else of the arrays between passes. The arguments are `_plan`'s."""
    if not x.size or 0 in target or _is_global(target, options[0]):
        return 0
    plan = _plan(source, target, *options, wide(x.dtype))
    sizes = [outer * sources * inner for outer, sources, _, inner in plan.shapes]
    return _room(x, plan) or x.size // sizes[0] * wide(x.dtype).itemsize * sum(sorted(sizes[1:])[-2:])


def window_sums(
    out: np.ndarray, x: np.ndarray, *, source: tuple[int, ...], target: tuple[int, ...],
    window: tuple[int, ...], counted: str, divisor: float, transposed: bool,
) -> None:  # fmt: skip
    """Pool the last axes of `x` from the sizes `source` to `target`, or spread them back if `transposed`."""
    if not out.size or not x.size:
        out[...] = 0
        return
    size, outputs = map(math.prod, (target, source) if transposed else (source, target))
    planes, width, dtype = x.size // size, panels.planes_in_vector(x.dtype), wide(x.dtype)
    if _is_global(target, window):
        source, target = (math.prod(source),), (1,)
        if transposed or size <= _LONGEST_SUM * 4 * width:
            arrays = (x, out) if transposed else (out, x)
            work = x.size + out.size + 16 * planes
            launch(_means, planes, work, *arrays, *source, _headroom(size), transposed=transposed)
            return
    plan = _plan(source, target, window, counted, divisor, transposed, dtype)
    if _room(x, plan):
        half, work = plan.largest * width, 2 * (x.size + out.size)
        panel = Scratch(2 * half, dtype)
        launch(_sum_panels, -(-planes // width), work, out, x, panel, *plan.joined, size, outputs, half)
        return
    for (outer, _, targets, inner), tables in zip(plan.shapes, plan.passes, strict=True):
        result = out if tables is plan.passes[-1] else memory.empty((planes * outer, targets, inner), dtype)
        work = x.size + result.size
        if inner == 1:
            launch(_sum_last_axis, planes * outer, 4 * work, result, x, *tables)
        else:
            launch(_sum_inner_axis, planes * outer, work, result, x, *tables, inner)
        x = result
