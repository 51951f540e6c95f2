"""Explicit SIMD for kernels: vectors that live in registers, from one source on AVX-512, AVX2 and NEON.

Vectors take the usual operators, with a scalar on either side. Arrays are flat, and `at` counts elements.
A `tile` says how many lanes move: leave it out for one full machine vector, give a number for the first
lanes of one, or pass a `Tile` (several vectors, the last one masked). Lanes outside it load as zero.

A float16 or bfloat16 array behaves as a float32 one: `load` and `item` widen, `store` rounds, and a vector
has float32's lanes. Plain `x[i]` does not compile for it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from nervure._runtime import cpu
from nervure._runtime.tracing import Extent, Memory, traced
from nervure._runtime.values import I32, Value, alike, call_intrinsic, constant, element_type, mangled, select


def _extent(array: Memory, tile: Extent | Value | int | None) -> Extent:
    if isinstance(tile, Extent):
        return Extent(1, 1, None) if tile.lanes == 1 else tile
    return Extent(array.lanes, 1, None if tile is None else array.index(tile))


def _tail(tile: Extent, count: Value) -> tuple[Any, Any]:
    """Whether the last part is full, and which of its lanes are in use."""
    used = (count - tile.lanes * (tile.parts - 1)).cast(types.int32)
    return (used >= tile.lanes).parts[0], (_lane_numbers(used, tile.lanes, 1) < used).parts[0]


def _lane_numbers(scalar: Value, lanes: int, parts: int) -> Value:
    kind = ir.VectorType(element_type(scalar.dtype), lanes)
    runs = [kind(list(range(part * lanes, (part + 1) * lanes))) for part in range(parts)]
    return Value(scalar.builder, scalar.dtype, runs, lanes)


def _pointers(array: Memory, at: Value | int, tile: Extent) -> list[Any]:
    array.check(at, tile.lanes * tile.parts if tile.count is None else tile.count)
    kind = ir.VectorType(element_type(array.stored), tile.lanes).as_pointer()
    return [array.builder.bitcast(array.pointer(at + i * tile.lanes), kind) for i in range(tile.parts)]


@traced
def lanes(array: Memory) -> int:
    """The lanes of one machine vector of this array's dtype."""
    return array.lanes


@traced
def block(array: Memory, parts: int) -> Extent:
    """A tile of `parts` full vectors of this array's dtype; `parts` is a compile-time constant."""
    return Extent(array.lanes, parts, None)


@traced
def item(array: Memory, at: Value | int) -> Value:
    """`array[at]` without the test for a negative index. Signed integers come back as int64."""
    array.check(at, 1)
    value = array.from_stored([array.builder.load(array.pointer(at))])
    return value.cast(types.int64) if value.is_signed else value


@traced
def load(array: Memory, at: Value | int, tile: Any = None) -> Value:
    builder, tile = array.builder, _extent(array, tile)
    kind = ir.VectorType(element_type(array.stored), tile.lanes)
    *whole, last = _pointers(array, at, tile)
    parts = [builder.load(pointer, typ=kind, align=1) for pointer in whole]
    if tile.count is None:
        return array.from_stored([*parts, builder.load(last, typ=kind, align=1)], tile.lanes)

    full, mask = _tail(tile, tile.count)
    name = f"llvm.masked.load.{mangled(kind)}.p0"
    if cpu.HAS_MASKED_HALVES if array.half else cpu.HAS_MASKED_LOADS and array.dtype.bitwidth >= 32:
        tail = call_intrinsic(builder, name, kind, last, I32(1), mask, kind(None))
    else:  # LLVM emulates the mask lane by lane, so keep full vectors away from it
        slot = cgutils.alloca_once(builder, kind)
        with builder.if_else(full, likely=True) as (then, otherwise):
            with then:
                builder.store(builder.load(last, typ=kind, align=1), slot)
            with otherwise:
                builder.store(call_intrinsic(builder, name, kind, last, I32(1), mask, kind(None)), slot)
        tail = builder.load(slot)
    return array.from_stored([*parts, tail], tile.lanes)


@traced
def store(array: Memory, at: Value | int, value: Value, tile: Any = None) -> None:
    """Write a vector or a scalar, converted to the array's dtype."""
    builder = array.builder
    value = array.to_stored(value if isinstance(value, Value) else constant(builder, array.dtype, value))
    if tile is None and not value.lanes:
        array.check(at, 1)
        builder.store(value.parts[0], array.pointer(at))
        return
    if isinstance(tile, Extent) or not value.lanes:
        tile = _extent(array, tile)
    else:
        tile = Extent(value.lanes, len(value.parts), None if tile is None else array.index(tile))
    *whole, last = zip(value.spread(tile.lanes, tile.parts).parts, _pointers(array, at, tile), strict=True)
    for part, pointer in whole if tile.count is not None else [*whole, last]:
        builder.store(part, pointer, align=1)
    if tile.count is not None:
        full, mask = _tail(tile, tile.count)
        # A masked store is microcoded on AMD's AVX2, and twenty times slower than a plain one.
        with builder.if_else(full, likely=True) as (then, otherwise):
            with then:
                builder.store(*last, align=1)
            with otherwise:
                name = f"llvm.masked.store.{mangled(last[0].type)}.p0"
                call_intrinsic(builder, name, ir.VoidType(), *last, I32(1), mask)


@traced
def prefetch(array: Memory, at: Value | int) -> None:
    """Ask for the cache line of `array[at]`. Any offset is safe: nothing is read."""
    pointer = array.builder.bitcast(array.pointer(at), cgutils.voidptr_t)
    call_intrinsic(array.builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))


@traced
def prefetch_run(array: Memory, at: Value | int, count: Value | int) -> None:
    """Ask for every cache line of `array[at : at + count]`."""
    builder, step = array.builder, array.index(array.per_line)
    start, stop = array.index(at), array.index(at + count)
    with cgutils.for_range_slice(builder, start.parts[0], stop.parts[0], step.parts[0]) as (line, _):
        prefetch(array, Value(builder, types.int64, [line]))
    prefetch(array, stop - 1)  # a run that starts inside a line ends inside one more


@traced
def full(array: Memory, value: Value | float, tile: Any = None) -> Value:
    """`value` in every lane of a vector like those that `load(array, at, tile)` gives."""
    tile = _extent(array, tile)
    return constant(array.builder, array.dtype, 0).spread(tile.lanes, tile.parts).like(value)


@traced
def scalar(array: Memory, value: Value | float) -> Value:
    """`value` in this array's dtype, which keeps float32 arithmetic out of float64."""
    return constant(array.builder, array.dtype, 0).like(value)


@traced
def cast(value: Value, dtype: Any) -> Value:
    """Convert every lane to a dtype such as `np.float64`, or to the dtype of an array or a value."""
    return value.cast(dtype.dtype if isinstance(dtype, Memory | Value) else dtype)


@traced
def iota(like: Value) -> Value:
    """0, 1, 2, ... as int32, in the shape of the vector `like`."""
    return _lane_numbers(constant(like.builder, types.int32, 0), like.lanes, len(like.parts))


@traced
def fma(a: Any, b: Any, c: Any) -> Value:
    """`a * b + c`, rounded once where the processor can."""
    a, b, c = alike(a, b, c)
    return a.intrinsic("fmuladd", b, c)


@traced
def where(mask: Value, a: Any, b: Any) -> Value:
    a, b = (value.spread(mask.lanes, len(mask.parts)) for value in alike(a, b))
    return select(mask.spread(a.lanes, len(a.parts)), a, b)


@traced
def sqrt(x: Value) -> Value:
    return x.intrinsic("sqrt")


@traced
def greater_of(a: Any, b: Any) -> Value:
    """`a` if `a > b`, else `b`: one instruction, which gives `b` when either is NaN."""
    a, b = alike(a, b)
    return where(a > b, a, b)


@traced
def lesser_of(a: Any, b: Any) -> Value:
    """`a` if `a < b`, else `b`: one instruction, which gives `b` when either is NaN."""
    a, b = alike(a, b)
    return where(a < b, a, b)


def _or_nan(chosen: Value, other: Value) -> Value:
    if not chosen.is_float:
        return chosen
    # All bits set is a NaN, and an OR is cheaper than a blend.
    integer = types.Integer.from_bitwidth(chosen.bits)
    return (chosen.view(integer) | -(other != other).cast(integer)).view(chosen.dtype)


@traced
def maximum(a: Any, b: Any) -> Value:
    """The larger of the two, or NaN if either is."""
    a, b = alike(a, b)
    return _or_nan(greater_of(b, a), b)


@traced
def minimum(a: Any, b: Any) -> Value:
    """The smaller of the two, or NaN if either is."""
    a, b = alike(a, b)
    return _or_nan(lesser_of(b, a), b)


def shuffle(a: Value, b: Value, picks: list[int]) -> Value:
    """Lanes picked from each part of `a` followed by the same part of `b`. For traced functions."""
    order = ir.VectorType(I32, len(picks))(picks)
    parts = [a.builder.shuffle_vector(x, y, order) for x, y in zip(a.parts, b.parts, strict=True)]
    return Value(a.builder, a.dtype, parts, len(picks))


def split(x: Value) -> list[Value]:
    """The machine vectors of `x`. For traced functions."""
    return [Value(x.builder, x.dtype, [part], x.lanes) for part in x.parts]


def _fold(x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    # A fixed tree, so the bits do not depend on what the optimiser feels like.
    parts = split(x)
    while len(parts) > 1:
        parts = [*parts[2:], combine(parts[0], parts[1])]
    x = parts[0]
    while x.lanes > 1:
        half = x.lanes // 2
        x = combine(shuffle(x, x, list(range(half))), shuffle(x, x, list(range(half, x.lanes))))
    return Value(x.builder, x.dtype, [x.builder.extract_element(x.parts[0], I32(0))])


@traced
def sum_lanes(x: Value) -> Value:
    return _fold(x, Value.__add__)


@traced
def max_lanes(x: Value) -> Value:
    return _fold(x, maximum)


@traced
def min_lanes(x: Value) -> Value:
    return _fold(x, minimum)
