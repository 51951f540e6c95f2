"""float16 and bfloat16 in registers: bit patterns to float32, and back to the nearest even."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from nervure._runtime import cpu
from nervure._runtime.values import Value, select


class HalfType(types.Type):
    """An element of a half-precision array. It has no arithmetic, so `x[i] + 1` fails to compile."""


@register_model(HalfType)
class _HalfModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: HalfType) -> None:
        super().__init__(manager, kind, ir.IntType(16))


def _half_vector(x: Value) -> Any:
    return ir.VectorType(ir.HalfType(), x.lanes) if x.lanes else ir.HalfType()


def widen(bits: Value, kind: HalfType) -> Value:
    """The float32 values of uint16 patterns. It is exact."""
    if kind.name == "bfloat16":
        return (bits.cast(types.uint32) << 16).view(types.float32)
    if cpu.CONVERTS_FLOAT16:
        builder, single = bits.builder, bits.part_type(types.float32)
        return bits.map(
            lambda part: builder.fpext(builder.bitcast(part, _half_vector(bits)), single), dtype=types.float32
        )
    word = bits.cast(types.uint32)
    shifted = (word & 0x7FFF) << 13
    # Scaling moves the exponent's bias, and normalises a subnormal on the way.
    finite = (shifted.view(types.float32) * 2.0**112).view(types.uint32)
    magnitude = select(shifted >= 0x7C00 << 13, shifted | 0x7F800000, finite)
    return (magnitude | ((word & 0x8000) << 16)).view(types.float32)


def narrow(x: Value, kind: HalfType) -> Value:
    """The uint16 patterns nearest to float32 values. NaN stays NaN, and too large a value is infinite."""
    word = x.view(types.uint32)
    if kind.name == "bfloat16":
        rounded = (word + 0x7FFF + ((word >> 16) & 1)) >> 16
        return select(x != x, word.like(0x7FC0), rounded).cast(types.uint16)
    if cpu.CONVERTS_FLOAT16:
        builder, patterns = x.builder, x.part_type(types.uint16)
        return x.map(
            lambda part: builder.bitcast(builder.fptrunc(part, _half_vector(x)), patterns), dtype=types.uint16
        )
    magnitude = word & 0x7FFFFFFF
    normal = (magnitude - (112 << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13
    # In [0.5, 1) a float32's last place is a float16's smallest step, so the addition does the rounding.
    subnormal = (abs(x) + 0.5).view(types.uint32) - 0x3F000000
    beyond = select(x != x, word.like(0x7E00), word.like(0x7C00))
    pattern = select(magnitude >= 143 << 23, beyond, select(magnitude < 113 << 23, subnormal, normal))
    return (pattern | ((word >> 16) & 0x8000)).cast(types.uint16)
