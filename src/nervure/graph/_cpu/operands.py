"""What the message kernels share: the operators, and how broadcast operands are read."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from nervure._runtime import cpu
from nervure._runtime.kernel import Tile, tile_for
from nervure._runtime.precision import wide
from nervure._runtime.simd import (
    fma,
    full,
    iota,
    item,
    lesser_of,
    load,
    prefetch,
    prefetch_run,
    sum_lanes,
    where,
)
from nervure._runtime.tracing import Extent, Memory, traced
from nervure._runtime.values import Value
from nervure.graph._cpu.pairs import load_pairs

COPY, ADD, SUB, MUL, DIV = range(5)
OPERATORS = {"copy": COPY, "add": ADD, "sub": SUB, "mul": MUL, "div": DIV}

_FOLD_PARTS = 4  # independent sums, enough to hide the latency of a multiply-add


class Layout(NamedTuple):
    """Any broadcast of two rows into a third, as runs that a kernel can take in vectors.

    The last axes make runs of `inner` elements, along which an operand either advances or repeats one
    value. The result has `groups` runs (single sums if `folded`), each the sum of `terms` products, and
    `offsets[group, term]` is where the two operands' runs start.
    """

    lhs_width: int
    rhs_width: int
    width: int
    inner: int
    groups: int
    terms: int
    offsets: np.ndarray
    lhs_runs: bool
    rhs_runs: bool
    folded: bool


@lru_cache(maxsize=256)
def layout(lhs: tuple[int, ...], rhs: tuple[int, ...], out: tuple[int, ...]) -> Layout:
    whole = np.broadcast_shapes(lhs, rhs, out)
    padded = [(1,) * (len(whole) - len(shape)) + shape for shape in (lhs, rhs, out)]
    # Neighbouring axes that the same arrays have are one axis.
    sizes: list[int] = []
    owners: list[tuple[bool, ...]] = []
    for axis, size in enumerate(whole):
        has = tuple(shape[axis] != 1 for shape in padded)
        if owners and has == owners[-1]:
            sizes[-1] *= size
        elif size != 1:
            sizes.append(size)
            owners.append(has)
    sizes, owners = sizes or [1], owners or [(True, True, True)]

    shapes = [[size if has[i] else 1 for size, has in zip(sizes, owners, strict=True)] for i in range(3)]
    outer = range(len(sizes) - 1)
    order = sorted(outer, key=lambda axis: not owners[axis][2])  # kept axes, then summed ones
    starts = [
        np.arange(np.prod(shape[:-1], dtype=np.int64)).reshape(shape[:-1]) * shape[-1] for shape in shapes[:2]
    ]
    offsets = np.stack([np.broadcast_to(start, sizes[:-1]).transpose(order) for start in starts], axis=-1)
    groups = int(np.prod(shapes[2][:-1]))
    lhs_width, rhs_width, width = (int(np.prod(shape)) for shape in shapes)
    terms = offsets.size // 2 // max(groups, 1)
    lhs_runs, rhs_runs, kept = owners[-1]
    return Layout(
        lhs_width, rhs_width, width, sizes[-1], groups, terms, offsets.ravel(), lhs_runs, rhs_runs, not kept
    )


def lookahead(run_bytes: int) -> int:
    """How many edges lie between a prefetch and its use: enough lines in flight to cover a trip to memory."""
    return min(32, max(16, 4096 // max(run_bytes, 1)))


def tail_for(width: int, dtype: np.dtype) -> Tile:
    """The tile that ends a run which `fold` sums."""
    block = _FOLD_PARTS * cpu.VECTOR_BYTES // wide(dtype).itemsize
    return tile_for((width - 1) % block + 1, dtype.itemsize)


def fold(array: Memory, count: Value, tail: Extent, add: Callable[[Value, Value, Extent], Value]) -> Value:
    """A sum over `count` columns, for traced functions. `add(sums, column, tile)` adds one tile of them."""
    builder, body = array.builder, Extent(array.lanes, _FOLD_PARTS, None)
    lead, zeros = count - tail.count, full(array, 0, body)
    total = cgutils.alloca_once_value(builder, sum_lanes(add(full(array, 0, tail), lead, tail)).parts[0])
    with builder.if_then((lead > 0).parts[0]):
        slots = [cgutils.alloca_once_value(builder, part) for part in zeros.parts]

        def sums() -> Value:
            return Value(builder, array.dtype, map(builder.load, slots), body.lanes)  # type: ignore[arg-type]

        start, step = lead.like(0).parts[0], lead.like(body.lanes * body.parts).parts[0]
        with cgutils.for_range_slice(builder, start, lead.parts[0], step) as (column, _):
            added = add(sums(), Value(builder, types.int64, [column]), body)
            for part, slot in zip(added.parts, slots, strict=True):
                builder.store(part, slot)
        builder.store(builder.fadd(builder.load(total), sum_lanes(sums()).parts[0]), total)
    return Value(builder, array.dtype, [builder.load(total)])


@traced
def read(
    array: Memory | None, at: Value, column: Value, runs: bool, tile: Extent, paired: bool = False
) -> Value | None:
    """One tile of an operand's run that starts at `at`."""
    if array is None:
        return None
    if not runs:
        return full(array, item(array, at), tile)
    return (load_pairs if paired else load)(array, at + column, tile)


@traced
def combine(operator: int, a: Value, b: Any) -> Value:
    if operator == COPY:
        return a
    return a + b if operator == ADD else a - b if operator == SUB else a * b if operator == MUL else a / b


@traced
def add_message(sums: Value, operator: int, a: Value, b: Any, weight: Value | None) -> Value:
    if weight is not None:
        return fma(combine(operator, a, b), weight, sums)
    return fma(a, b, sums) if operator == MUL else sums + combine(operator, a, b)


@traced
def fold_message(
    operator: int, lhs: Memory, lhs_at: Value, rhs: Memory | None, rhs_at: Value, count: Value, tail: Extent
) -> Value:
    """The sum of one run of messages. Every operand advances along a run that is summed."""

    def add(sums: Value, column: Value, tile: Extent) -> Value:
        a, b = read(lhs, lhs_at, column, True, tile), read(rhs, rhs_at, column, True, tile)
        if operator == DIV and tile.count is not None:
            b = where(iota(b) < tile.count, b, 1)  # lanes outside the tile would give 0 / 0
        return add_message(sums, operator, a, b, None)

    return fold(lhs, count, tail, add)


@traced
def reciprocal(norm: Memory | None, index: Memory | None, slot: Value) -> Value | None:
    """One over the norm of the node that a slot names, or None if there are no norms."""
    return None if norm is None else 1 / item(norm, slot if index is None else item(index, slot))


@traced
def divided(value: Value, norm: Memory | None, index: Memory | None, slot: Value) -> Value:
    """`value` over the norm of the node that a slot names, if there are norms."""
    return value if norm is None else value / item(norm, slot if index is None else item(index, slot))


@traced
def look_ahead(
    array: Memory | None, index: Memory | None, slot: Value, last: Value, width: Value, offset: Any,
    extent: Any,
) -> None:  # fmt: skip
    """Prefetch a tile, or `extent` elements, from `offset` in the row that a coming slot will read."""
    if array is None or index is None:
        return
    at = item(index, lesser_of(slot, last)) * width + offset
    if not isinstance(extent, Extent):
        prefetch_run(array, at, extent)
        return
    for line in range(0, extent.lanes * extent.parts, array.per_line):
        prefetch(array, at + line)
    if extent.lanes > 1:
        prefetch(array, at + extent.count - 1)  # a run that starts inside a line ends inside one more


@traced
def read_soon(
    array: Memory | None, index: Memory | None, slot: Value, last: Value, width: Value,
    at: Any, column: Any, runs: bool, tile: Extent,
) -> None:  # fmt: skip
    """Prefetch what `read` will read for a coming slot."""
    if tile.parts * tile.lanes * 4 < cpu.CACHE_LINE:
        return  # a loop this short runs far enough ahead of its loads by itself
    look_ahead(array, index, slot, last, width, *((at + column, tile) if runs else (at, Extent(1, 1, None))))
