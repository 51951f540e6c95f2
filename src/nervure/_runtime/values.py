"""Scalars and vectors while code is being generated: Python operators on them emit LLVM instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

I32 = ir.IntType(32)
I64 = ir.IntType(64)


def element_type(dtype: Any) -> Any:
    if isinstance(dtype, types.Float):
        return ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType()
    return ir.IntType(1 if dtype == types.boolean else dtype.bitwidth)


def mangled(kind: Any) -> str:
    """A type as it is spelt in the name of an overloaded LLVM intrinsic."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return str(kind.intrinsic_name)


def call_intrinsic(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def _arithmetic(floating: str, signed: str, *, flip: bool = False) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        a, b = alike(other, self) if flip else alike(self, other)
        return a.map(getattr(a.builder, floating if a.is_float else signed), b)

    return apply


def _comparison(symbol: str) -> Callable[[Value, Any], Any]:
    def apply(self: Value, other: Any) -> Value:
        a, b = alike(self, other)
        if a.is_float:
            compare = a.builder.fcmp_unordered if symbol == "!=" else a.builder.fcmp_ordered
        else:
            compare = a.builder.icmp_signed if a.is_signed else a.builder.icmp_unsigned
        return a.map(lambda x, y: compare(symbol, x, y), b, dtype=types.boolean)

    return apply


class Value:
    """A scalar (`lanes` is 0), or a run of `len(parts)` machine vectors that is treated as one.

    The parts stay separate LLVM values because LLVM scalarises a vector whose length is not a power of two.
    """

    def __init__(self, builder: Any, dtype: Any, parts: Sequence[Any], lanes: int = 0) -> None:
        self.builder, self.dtype, self.parts, self.lanes = builder, dtype, list(parts), lanes

    @property
    def is_float(self) -> bool:
        return isinstance(self.dtype, types.Float)

    @property
    def is_signed(self) -> bool:
        return bool(getattr(self.dtype, "signed", False))

    @property
    def bits(self) -> int:
        return 1 if self.dtype == types.boolean else int(self.dtype.bitwidth)

    def part_type(self, dtype: Any) -> Any:
        element = element_type(dtype)
        return ir.VectorType(element, self.lanes) if self.lanes else element

    def map(self, emit: Callable[..., Any], *others: Value, dtype: Any = None) -> Value:
        parts = [emit(*group) for group in zip(self.parts, *(o.parts for o in others), strict=True)]
        return Value(self.builder, self.dtype if dtype is None else dtype, parts, self.lanes)

    def intrinsic(self, name: str, *others: Value) -> Value:
        kind = self.part_type(self.dtype)
        name = f"llvm.{name}.{mangled(kind)}"
        return self.map(lambda *parts: call_intrinsic(self.builder, name, kind, *parts), *others)

    def cast(self, dtype: Any) -> Value:
        """The same numbers in another dtype."""
        if dtype == self.dtype:
            return self
        to = Value(self.builder, dtype, [], self.lanes)
        if self.is_float:
            resize = "fpext" if to.bits > self.bits else "fptrunc"
            how = resize if to.is_float else "fptosi" if to.is_signed else "fptoui"
        elif to.is_float:
            how = "sitofp" if self.is_signed else "uitofp"
        elif to.bits > self.bits:
            how = "sext" if self.is_signed else "zext"
        else:
            how = "trunc" if to.bits < self.bits else "bitcast"
        return self.map(lambda part: getattr(self.builder, how)(part, self.part_type(dtype)), dtype=dtype)

    def view(self, dtype: Any) -> Value:
        """The same bits in another dtype of the same size."""
        return self.map(lambda part: self.builder.bitcast(part, self.part_type(dtype)), dtype=dtype)

    def spread(self, lanes: int, parts: int) -> Value:
        """A scalar in every lane."""
        if self.lanes or not lanes:
            return self
        empty = ir.Constant(ir.VectorType(self.parts[0].type, lanes), None)
        first = self.builder.insert_element(empty, self.parts[0], I32(0))
        every = self.builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(I32, lanes), None))
        return Value(self.builder, self.dtype, [every] * parts, lanes)

    def like(self, other: Any) -> Value:
        """A number or a value, in this one's dtype and shape."""
        value = other if isinstance(other, Value) else constant(self.builder, self.dtype, other)
        return value.cast(self.dtype).spread(self.lanes, len(self.parts))

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__ = _arithmetic("fsub", "sub")
    __rsub__ = _arithmetic("fsub", "sub", flip=True)
    __truediv__ = _arithmetic("fdiv", "")
    __rtruediv__ = _arithmetic("fdiv", "", flip=True)
    __floordiv__, __mod__ = _arithmetic("", "udiv"), _arithmetic("", "urem")  # of integers from 0 up
    __and__ = __rand__ = _arithmetic("", "and_")
    __or__ = __ror__ = _arithmetic("", "or_")
    __xor__ = __rxor__ = _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl")
    __lt__, __le__, __eq__ = _comparison("<"), _comparison("<="), _comparison("==")
    __gt__, __ge__, __ne__ = _comparison(">"), _comparison(">="), _comparison("!=")

    def __rshift__(self, other: Any) -> Value:
        return self.map(self.builder.ashr if self.is_signed else self.builder.lshr, self.like(other))

    def __neg__(self) -> Value:
        return self.map(self.builder.fneg) if self.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return self.intrinsic("fabs")

    def __bool__(self) -> bool:
        raise TypeError("a traced function cannot branch on a run-time value: use simd.where")


def constant(builder: Any, dtype: Any, number: float) -> Value:
    number = float(number) if isinstance(dtype, types.Float) else int(number)
    return Value(builder, dtype, [ir.Constant(element_type(dtype), number)])


def alike(*operands: Any) -> list[Value]:
    """The operands in one dtype and shape. A vector decides, so a scalar never widens one."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    leader = max(values, key=lambda value: (value.lanes > 0, value.is_float, value.bits))
    return [leader.like(operand) for operand in operands]


def select(mask: Value, a: Value, b: Value) -> Value:
    """`simd.where`, for three values of one shape."""
    return mask.map(mask.builder.select, a, b, dtype=a.dtype)
