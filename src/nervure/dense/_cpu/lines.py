"""Passes along one axis of an array, which is seen as (outer, length, inner).

When `inner` is 1, an item is one line, and vectors run along it. Otherwise an item is a strip of neighbouring
lines, one in each lane. Short lines also go in strips, by way of a panel in which they are transposed. The
same traced code serves all three: what belongs to a whole line is a scalar or a vector.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.core import cgutils

from nervure._op import Cost
from nervure._primitives._cpu.indirect_gemm_tile import panel_to_planes, planes_to_panel
from nervure._runtime import cpu
from nervure._runtime.kernel import Scratch, Tile
from nervure._runtime.loops import loop
from nervure._runtime.maths import exp_nonpositive
from nervure._runtime.precision import wide
from nervure._runtime.simd import (
    block,
    full,
    greater_of,
    iota,
    item,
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

_PARTS = 4  # independent accumulators, which hide the latency of an add
_SHORT = 48  # along a line up to this length, most of the time would go to its ends
_FARTHEST = 1 << 14  # elements to prefetch ahead: more would not stay in the cache
_SLOTS = 3  # the arrays that a panel holds


class Axis(NamedTuple):
    """The arguments of a kernel that describe its items. It hands them on as one tuple."""

    length: int
    across: int | None  # the lines that strips are cut from: `inner`, or all of them if there is a panel
    tile: Tile | None
    panel: Scratch | None


def cut(x: np.ndarray, axis: int) -> tuple[int, Axis]:
    """The number of items, and their form."""
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    length, lanes = x.shape[axis] if x.ndim else 1, cpu.VECTOR_BYTES // wide(x.dtype).itemsize
    if inner != 1:
        # Lines a power of two apart evict each other, so a strip takes all of each cache line that it loads.
        parts = _PARTS if inner % (_PARTS * lanes) == 0 else 1
        return outer * -(-inner // (parts * lanes)), Axis(length, inner, Tile(lanes, parts, 0), None)
    if length <= _SHORT:
        panel = Scratch(_SLOTS * length * lanes, wide(x.dtype))
        return -(-outer // lanes), Axis(length, outer, Tile(lanes, 1, 0), panel)
    return outer, Axis(length, None, None, None)


def cost(x: np.ndarray, axis: int, operations: int, own: Scratch | None = None) -> Cost:
    """The cost of passes that take `operations` for each element."""
    items, (length, _, tile, panel) = cut(x, axis)
    together = f"a line of {length}" if tile is None else f"{tile.lanes * tile.parts} lines of {length}"
    scratch = sum(array.size * array.dtype.itemsize for array in (panel, own) if array is not None)
    return Cost(operations * x.size, scratch=scratch, tiles=together, split=f"{items} tiles")


@traced
def locate(number: Value, axis: tuple[Any, ...]) -> tuple[Any, ...]:
    """An item's first element, first line and count of lines, then the strides across and along the lines."""
    length, across, tile, panel = axis
    if tile is None:
        return number * length, number, 1, 0, 1
    most = tile.lanes * tile.parts
    if panel is not None:
        return number * most * length, number * most, lesser_of(across - number * most, most), length, 1
    outer = number.map(number.builder.udiv, strips := (across + (most - 1)) >> (most.bit_length() - 1))
    column = (number - outer * strips) * most
    return (
        outer * length * across + column,
        outer * across + column,
        lesser_of(across - column, most),
        1,
        across,
    )


class Step(NamedTuple):
    """The elements that one turn of a pass covers."""

    find: Callable[[Memory], tuple[Memory, Value]]  # where an array's elements are
    tile: Any
    position: Value  # along the axis
    along: bool

    def load(self, array: Memory) -> Value:
        return load(*self.find(array), self.tile)

    def store(self, array: Memory, value: Value) -> None:
        store(*self.find(array), value, self.tile)

    def lookup(self, table: Memory) -> Value:
        """The entries of an array that has one for each index along the axis."""
        return load(table, self.position, self.tile) if self.along else item(table, self.position)


class Line:
    """Item `number` of `x`. For traced functions: each pass emits a loop.

    Passes may read the arrays named to `fetch`, and what they write reaches an array through `deliver`.
    `own` is an array that holds this item alone.
    """

    def __init__(self, x: Memory, number: Value, axis: tuple[Any, ...], own: Memory | None = None) -> None:
        self._x, self._own = x, own
        self._slots: dict[Memory, int] = {}
        self.length, self._across, tile, self._panel = axis
        self._first, self._number, self._count = locate(number, axis)[:3]
        self._parts = 0 if tile is None else tile.parts
        self._tile = None if tile is None else block(x, tile.parts) if tile.parts > 1 else self._count

    def _slot(self, array: Memory) -> Value:
        return self.length * (self._slots.setdefault(array, len(self._slots)) * self._x.lanes)

    def _move(self, move: Callable[..., None], array: Memory | None) -> None:
        if self._panel is not None and array is not None:
            move(self._panel, self._slot(array), array, self._first, self.length, self._count, self.length, 1)

    def fetch(self, *arrays: Memory | None) -> None:
        for array in arrays:
            self._move(planes_to_panel, array)

    def deliver(self, array: Memory) -> None:
        self._move(panel_to_planes, array)

    def read(self, array: Memory, offset: Value | int = 0) -> Value:
        """This item's entries of an array that has one for each line."""
        at = self._number + offset
        return load(array, at, self._tile) if self._parts else item(array, at)

    def write(self, array: Memory, offset: Value | int, value: Value | float) -> None:
        store(array, self._number + offset, value, self._tile)

    def _find(self, at: Value, own_at: Value) -> Callable[[Memory], tuple[Memory, Value]]:
        return lambda array: (array, own_at if array is self._own else at)

    def each(self, visit: Callable[[Step], None]) -> None:
        x, first, length = self._x, self._first, self.length
        if self._panel is not None:
            with loop(x, 0, length) as i:
                visit(Step(lambda array: (self._panel, self._slot(array) + i * x.lanes), None, i, False))
        elif self._parts:
            with loop(x, 0, length) as i:
                visit(
                    Step(
                        self._find(first + i * self._across, i * (self._parts * x.lanes)),
                        self._tile,
                        i,
                        False,
                    )
                )
        else:
            rest = length & -(_PARTS * x.lanes)
            with loop(x, 0, rest, _PARTS * x.lanes) as i:
                visit(Step(self._find(first + i, i), block(x, _PARTS), i, True))
            with loop(x, rest, length, x.lanes) as i:
                visit(Step(self._find(first + i, i), lesser_of(length - i, x.lanes), i, True))

    def _fold(self, term: Callable[[Step], Value], combine: Any, neutral: float, lanes: Any) -> Value:
        x, builder, along = self._x, self._x.builder, not self._parts
        start = full(x, neutral, block(x, self._parts or _PARTS))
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
        return lanes(total(_PARTS)) if along else total(self._parts)

    def _prefetch(self, step: Step) -> None:
        """Ask for the next item's share of this step, so that memory works while this item is computed."""
        if isinstance(step.tile, Extent):
            x, span = self._x, step.tile.lanes * step.tile.parts
            ahead = step.find(x)[1] + (lesser_of(self.length, _FARTHEST) if step.along else span)
            for offset in range(0, span, x.per_line):
                prefetch(x, ahead + offset)

    def sum(self, term: Callable[[Step], Value]) -> Value:
        return self._fold(term, Value.__add__, 0, sum_lanes)

    def peak(self) -> Value:
        """The greatest element that is not NaN. A NaN still reaches the result through its exponential."""
        return self._fold(lambda step: step.load(self._x), greater_of, -math.inf, max_lanes)

    def exponentials(self, peak: Value, keep: Memory | None = None) -> Value:
        """The sum of exp(x - peak), whose terms also go to `keep`."""

        def term(step: Step) -> Value:
            self._prefetch(step)
            value = exp_nonpositive(step.load(self._x) - peak)
            if keep is not None:
                step.store(keep, value)
            return value

        return self.sum(term)
