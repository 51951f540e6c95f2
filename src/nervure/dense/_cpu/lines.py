"""Passes along one axis of an array, which is seen as (outer, length, inner).

When `inner` is 1, an item is one line, and vectors run along it. Otherwise an item is a vector's worth of
neighbouring lines, one in each lane. The same traced code serves both: what belongs to a whole line is a
scalar in the first case and a vector in the second.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.core import cgutils

from nervure._runtime import cpu
from nervure._runtime.maths import exp_nonpositive
from nervure._runtime.simd import (
    block,
    full,
    greater_of,
    iota,
    item,
    lesser_of,
    load,
    max_lanes,
    split,
    store,
    sum_lanes,
    where,
)
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value

_PARTS = 4  # independent accumulators, which hide the latency of an add


def cut(x: np.ndarray, axis: int) -> tuple[int, int, int | None]:
    """The number of items, and the `length` and `inner` that `locate` takes."""
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    length = x.shape[axis] if x.ndim else 1
    return outer * -(-inner * x.itemsize // cpu.VECTOR_BYTES), length, None if inner == 1 else inner


@traced
def locate(x: Memory, number: Value, length: Value, inner: Value | None) -> tuple[Any, ...]:
    """An item's place: its first element, its first line, its count of lines, `length` and `inner`."""
    if inner is None:
        return number * length, number, 1, length, None
    outer = number.map(x.builder.udiv, strips := (inner + (x.lanes - 1)) >> (x.lanes.bit_length() - 1))
    column = (number - outer * strips) * x.lanes
    width = lesser_of(inner - column, x.lanes)
    return outer * length * inner + column, outer * inner + column, width, length, inner


class Step(NamedTuple):
    """The elements that one turn of a pass covers."""

    at: Value
    tile: Any
    index: Value  # along the axis
    along: bool

    def load(self, array: Memory) -> Value:
        return load(array, self.at, self.tile)

    def store(self, array: Memory, value: Value) -> None:
        store(array, self.at, value, self.tile)

    def lookup(self, table: Memory) -> Value:
        """The entries of an array that has one for each index along the axis."""
        return load(table, self.index, self.tile) if self.along else item(table, self.index)


class Line:
    """The item of `x` at `place`. For traced functions: each pass emits a loop."""

    def __init__(self, x: Memory, place: tuple[Any, ...]) -> None:
        self._x = x
        self._first, self._number, self._width, self.length, self._inner = place

    def read(self, array: Memory, offset: Value | int = 0) -> Value:
        """This item's entries of an array that has one for each line."""
        at = self._number + offset
        return item(array, at) if self._inner is None else load(array, at, self._width)

    def write(self, array: Memory, offset: Value | int, value: Value | float) -> None:
        store(array, self._number + offset, value, None if self._inner is None else self._width)

    def _loop(self, start: Value, stop: Value, stride: int, body: Callable[[Value], None]) -> None:
        bounds = (self._x.index(bound).parts[0] for bound in (start, stop, stride))
        with cgutils.for_range_slice(self._x.builder, *bounds) as (index, _):
            body(Value(self._x.builder, stop.dtype, [index]))

    def each(self, visit: Callable[[Step], None]) -> None:
        x, first, length, zero = self._x, self._first, self.length, self._x.index(0)
        if self._inner is not None:
            self._loop(zero, length, 1, lambda i: visit(Step(first + i * self._inner, self._width, i, False)))
            return
        rest = length & -(_PARTS * x.lanes)
        self._loop(zero, rest, _PARTS * x.lanes, lambda i: visit(Step(first + i, block(x, _PARTS), i, True)))
        self._loop(
            rest, length, x.lanes, lambda i: visit(Step(first + i, lesser_of(length - i, x.lanes), i, True))
        )

    def _fold(self, term: Callable[[Step], Value], combine: Any, neutral: float, lanes: Any) -> Value:
        x, builder, along = self._x, self._x.builder, self._inner is None
        start = full(x, neutral, block(x, _PARTS if along else 1))
        slots = [cgutils.alloca_once_value(builder, part) for part in start.parts]

        def total(count: int) -> Value:
            return Value(builder, x.dtype, [builder.load(slot) for slot in slots[:count]], x.lanes)

        def visit(step: Step) -> None:
            value = term(step)
            if along and isinstance(step.tile, Value):
                value = where(iota(value) < step.tile, value, neutral)
            for slot, part in zip(slots, split(combine(value, total(len(value.parts)))), strict=False):
                builder.store(part.parts[0], slot)

        self.each(visit)
        return lanes(total(_PARTS)) if along else total(1)

    def sum(self, term: Callable[[Step], Value]) -> Value:
        return self._fold(term, Value.__add__, 0, sum_lanes)

    def peak(self) -> Value:
        """The greatest element that is not NaN. A NaN still reaches the result through its exponential."""
        return self._fold(lambda step: step.load(self._x), greater_of, -math.inf, max_lanes)

    def exponentials(self, peak: Value, keep: Memory | None = None) -> Value:
        """The sum of exp(x - peak), whose terms also go to `keep`."""

        def term(step: Step) -> Value:
            value = exp_nonpositive(step.load(self._x) - peak)
            if keep is not None:
                step.store(keep, value)
            return value

        return self.sum(term)
