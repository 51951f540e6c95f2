"""A group of attention heads that a kernel takes together, for traced functions.

Whatever is one number a head, such as a score or a weight, is one vector with a lane for each head.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nervure._runtime import cpu
from nervure._runtime.kernel import Scratch
from nervure._runtime.loops import Sum, loop
from nervure._runtime.simd import fma, full, load, shuffle, store
from nervure._runtime.tracing import Memory
from nervure._runtime.values import Value

_MOST_HEADS = 8


def group_size(heads: int, itemsize: int) -> int:
    most = min(_MOST_HEADS, cpu.VECTOR_BYTES // itemsize)
    return next(size for size in range(most, 0, -1) if heads % size == 0)


def sums_scratch(size: int, width: int, dtype: np.dtype) -> Scratch:
    """Room for the `Sums` of a group of heads."""
    lanes = cpu.VECTOR_BYTES // dtype.itemsize
    return Scratch(size * -(-width // lanes) * lanes, dtype)


class Place(NamedTuple):
    """One vector of one head: where it starts, and how many lanes it has if it is the head's last."""

    head: int
    column: Value
    used: Value | None


@dataclass
class Row:
    """The group's part of one node's row."""

    array: Memory
    at: Value
    width: Value

    def __getitem__(self, place: Place) -> Value:
        return load(self.array, self.at + place.head * self.width + place.column, place.used)

    def __setitem__(self, place: Place, value: Value) -> None:
        store(self.array, self.at + place.head * self.width + place.column, value, place.used)


@dataclass
class Target:
    """Where a piece's result goes: to a row of the output or, if it is part of a hub, to one of the carry."""

    out: Row
    carry: Row
    hub: Value

    def __setitem__(self, place: Place, value: Value) -> None:
        with value.builder.if_else(self.hub.parts[0], likely=False) as (part, whole):
            with part:
                self.carry[place] = value
            with whole:
                self.out[place] = value


class Sums:
    """Running totals in the shape of a `Row`. They stay in the first-level cache, in whole vectors."""

    def __init__(self, group: Group, scratch: Memory, clear: Value | None = None) -> None:
        """`clear` is the width to set to zero."""
        self._scratch, self._size = scratch, group.size
        if clear is not None:
            group.sweep(clear, lambda place: self.__setitem__(place, full(scratch, 0)))

    def _at(self, place: Place) -> Value:
        return place.column * self._size + place.head * self._scratch.lanes

    def __getitem__(self, place: Place) -> Value:
        return load(self._scratch, self._at(place))

    def __setitem__(self, place: Place, value: Value) -> None:
        store(self._scratch, self._at(place), value)

    def add(self, place: Place, vector: Value, per_head: Value) -> None:
        self[place] = fma(vector, lane(per_head, place), self[place])


def lane(per_head: Value, place: Place) -> Value:
    """The number of that place's head, in every lane."""
    return shuffle(per_head, per_head, [place.head] * per_head.lanes)


def _sum_each(vectors: list[Value]) -> Value:
    """The vector whose lane `i` is the sum of `vectors[i]`. Each round halves the lanes that one occupies."""
    lanes, zero = vectors[0].lanes, vectors[0].like(0)
    even, odd = list(range(0, 2 * lanes, 2)), list(range(1, 2 * lanes, 2))
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(vectors[::2], [*vectors[1::2], zero], strict=False)
        vectors = [shuffle(a, b, even) + shuffle(a, b, odd) for a, b in pairs]
    return vectors[0]


class Group:
    """`size` heads from `first` on, out of `heads`."""

    def __init__(self, like: Memory, size: int, first: Value, heads: Value) -> None:
        self._like, self.size, self.first, self.heads = like, size, first, heads

    def at(self, node: Any, width: Any = 1) -> Value:
        return (node * self.heads + self.first) * width

    def row(self, array: Memory, node: Any, width: Value) -> Row:
        return Row(array, self.at(node, width), width)

    def target(self, out: Memory, carry: Memory, home: Value, hub: Value, width: Value) -> Target:
        """`home` is the row, in whichever of the two arrays `hub` picks."""
        return Target(self.row(out, home, width), self.row(carry, home, width), hub)

    def load(self, array: Memory, node: Any) -> Value:
        """One number a head, from an array of shape (nodes, heads)."""
        return load(array, self.at(node), self.size)

    def store(self, array: Memory, node: Any, per_head: Value) -> None:
        store(array, self.at(node), per_head, self.size)

    def total(self) -> Sum:
        return Sum(self._like, 1)

    def sweep(self, width: Value, visit: Callable[[Place], None]) -> None:
        """Visit every vector of heads that are `width` wide, which must be at least 1."""
        lead = (width - 1) & -self._like.lanes
        with loop(self._like, 0, lead, self._like.lanes) as column:
            for head in range(self.size):
                visit(Place(head, column, None))
        for head in range(self.size):
            visit(Place(head, lead, width - lead))

    def dot(self, width: Value, factors: Callable[[Place], tuple[Value, Value]]) -> Value:
        """Each head's sum of products."""
        totals = [self.total() for _ in range(self.size)]
        self.sweep(
            width, lambda place: totals[place.head].set(fma(*factors(place), totals[place.head].get()))
        )
        return _sum_each([total.get() for total in totals])
