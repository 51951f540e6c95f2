"""Vector types for Numba, and `traced`, which makes a straight-line Python function part of a kernel.

A traced function runs once, while its caller is being compiled, on `Value`s. That costs no Numba
compilation of its own, is always inlined, and may branch and loop freely on compile-time constants.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from nervure._runtime import cpu, halves
from nervure._runtime.values import I64, Value, constant, element_type


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int, parts: int) -> None:
        self.dtype, self.lanes, self.parts = dtype, lanes, parts
        super().__init__(name=f"Vector({dtype}, {lanes}, {parts})")


class TileType(types.Type):
    """`parts` vectors of `lanes` lanes. Its run-time value is the number of lanes in use."""

    def __init__(self, lanes: int, parts: int) -> None:
        self.lanes, self.parts = lanes, parts
        super().__init__(name=f"Tile({lanes}, {parts})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        part = ir.VectorType(element_type(kind.dtype), kind.lanes)
        super().__init__(manager, kind, ir.ArrayType(part, kind.parts))


@register_model(TileType)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: TileType) -> None:
        super().__init__(manager, kind, I64)


@dataclass
class Extent:
    """A tile as a traced function sees it. Only the last part may be partly filled."""

    lanes: int
    parts: int
    count: Value | None  # None when every lane is known to be in use


class Memory:
    """A flat array as a traced function sees it.

    `dtype` is that of the values loaded from it, and `stored` that of its elements. They differ for half
    precision, which is float32 in registers and uint16 in memory.
    """

    def __init__(self, context: Any, builder: Any, kind: Any, array: Any, checked: bool) -> None:
        self._context, self._checked = context, checked
        self._array = context.make_array(kind)(context, builder, array)
        self.builder = builder
        self.half = kind.dtype if isinstance(kind.dtype, halves.HalfType) else None
        self.stored = (
            types.uint16 if self.half else types.uint8 if kind.dtype == types.boolean else kind.dtype
        )
        self.dtype = types.float32 if self.half else self.stored
        self.lanes = cpu.VECTOR_BYTES * 8 // self.dtype.bitwidth
        self.per_line = cpu.CACHE_LINE * 8 // self.stored.bitwidth

    def from_stored(self, parts: list[Any], lanes: int = 0) -> Value:
        """The value of elements that were read through `pointer`."""
        value = Value(self.builder, self.stored, parts, lanes)
        return halves.widen(value, self.half) if self.half else value

    def to_stored(self, value: Value) -> Value:
        """`value` as elements that can be written through `pointer`."""
        value = value.cast(self.dtype)
        return halves.narrow(value, self.half) if self.half else value

    def index(self, at: Value | int) -> Value:
        return at.cast(types.int64) if isinstance(at, Value) else constant(self.builder, types.int64, at)

    def pointer(self, at: Value | int) -> Any:
        return self.builder.gep(self._array.data, self.index(at).parts)

    def check(self, at: Value | int, count: Value | int) -> None:
        if self._checked:
            start, size = self.index(at), Value(self.builder, types.int64, [self._array.nitems])
            with cgutils.if_unlikely(self.builder, ((start < 0) | (start + count > size)).parts[0]):
                self._context.call_conv.return_user_exc(self.builder, IndexError, ("out of bounds",))


def _to_traced(context: Any, builder: Any, kind: Any, value: Any, checked: bool) -> Any:
    if isinstance(kind, types.Literal):
        return kind.literal_value
    if kind == types.none:
        return None
    if isinstance(kind, types.NumberClass):
        return kind.instance_type
    if isinstance(kind, types.Array):
        return Memory(context, builder, kind, value, checked)
    if isinstance(kind, TileType):
        return Extent(kind.lanes, kind.parts, Value(builder, types.int64, [value]))
    if isinstance(kind, VectorType):
        return Value(builder, kind.dtype, cgutils.unpack_tuple(builder, value), kind.lanes)
    if isinstance(kind, types.BaseTuple):
        items = zip(kind, cgutils.unpack_tuple(builder, value, len(kind)), strict=True)
        return tuple(_to_traced(context, builder, *item, checked) for item in items)
    return Value(builder, kind, [value])


def _from_traced(context: Any, builder: Any, result: Any) -> tuple[Any, Any]:
    if result is None:
        return types.none, context.get_dummy_value()
    if isinstance(result, int):
        return types.int64, I64(result)
    if isinstance(result, Extent):
        used = result.lanes * result.parts if result.count is None else result.count
        return TileType(result.lanes, result.parts), _from_traced(context, builder, used)[1]
    if isinstance(result, tuple):
        kinds, values = zip(*(_from_traced(context, builder, item) for item in result), strict=True)
        kind = types.Tuple(kinds)
        return kind, context.make_tuple(builder, kind, values)
    if result.lanes:
        kind = VectorType(result.dtype, result.lanes, len(result.parts))
        return kind, cgutils.pack_array(builder, result.parts)
    return result.dtype, result.parts[0]


def _emit(function: Any, context: Any, builder: Any, kinds: Any, values: Any, checked: bool) -> Any:
    operands = [_to_traced(context, builder, *item, checked) for item in zip(kinds, values, strict=True)]
    return _from_traced(context, builder, function(*operands))


@cache
def _result_type(function: Any, kinds: tuple[Any, ...]) -> Any:
    """Numba wants the type before the code, so trace once into a function that is thrown away."""
    if getattr(function, "__annotations__", {}).get("return", Any) in (None, "None"):
        return types.none
    context = cpu_target.target_context
    kind = ir.FunctionType(ir.VoidType(), [context.get_value_type(kind) for kind in kinds])
    scratch = ir.Function(ir.Module(), kind, "scratch")
    return _emit(function, context, ir.IRBuilder(scratch.append_basic_block()), kinds, scratch.args, False)[0]


def _register(callee: Any, function: Any, accepts: Callable[[Any], bool], patterns: list[Any]) -> None:
    class Typing(AbstractTemplate):
        key, prefer_literal = callee, True

        def generic(self, kinds: Any, keywords: Any) -> Any:
            return _result_type(function, tuple(kinds))(*kinds) if accepts(kinds) and not keywords else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit(function, context, builder, signature.args, values, cpu.CHECKED)[1]

    infer_global(callee, types.Function(Typing))
    for pattern in patterns:
        lower_builtin(callee, *pattern)(lower)


def traced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make `function` callable, with positional arguments, from kernels and from other traced functions.

    It receives `Value`, `Memory` and `Extent` objects, and plain Python values for compile-time constants.
    """
    _register(function, function, lambda kinds: True, [(types.VarArg(types.Any),)])
    return function


def _has_vector(kinds: Any) -> bool:
    return any(isinstance(kind, VectorType) for kind in kinds)


def _register_operators() -> None:
    pairs = [(VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]
    arithmetic = ("add", "sub", "mul", "truediv", "and_", "or_", "xor", "lshift", "rshift")
    for name in (*arithmetic, "lt", "le", "gt", "ge", "eq", "ne"):
        _register(getattr(operator, name), getattr(operator, name), _has_vector, pairs)
    for name in arithmetic:
        _register(getattr(operator, f"i{name.rstrip('_')}"), getattr(operator, name), _has_vector, pairs)
    for unary in (operator.neg, operator.invert, abs):
        _register(unary, unary, _has_vector, [(VectorType,)])
    _register(len, lambda tile: tile.count, lambda kinds: isinstance(kinds[0], TileType), [(TileType,)])


_register_operators()
