"""Loops, running totals and transposes inside traced functions, from which register tiles are built."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from nervure._runtime.simd import block, full, shuffle
from nervure._runtime.tracing import Memory
from nervure._runtime.values import I64, Value


@contextmanager
def loop(array: Memory, start: Any, stop: Any, step: Any = 1) -> Iterator[Value]:
    """`for i in range(start, stop, step)` in a traced function, for a positive step.

    LLVM may not unroll it: that would multiply the compile time, and most of these loops are short.
    """
    builder, module = array.builder, array.builder.module
    start, stop, before = array.index(start), array.index(stop), builder.block
    body, after = builder.append_basic_block("loop"), builder.append_basic_block("loop.end")
    builder.cbranch((start < stop).parts[0], body, after)
    builder.position_at_end(body)
    index = Value(builder, types.int64, [builder.phi(I64)])
    yield index
    following = index + step
    index.parts[0].add_incoming(start.parts[0], before)
    index.parts[0].add_incoming(following.parts[0], builder.block)
    hint = ir.MDValue(module, [], name=str(len(module.metadata)))
    hint.operands = (hint, module.add_metadata(["llvm.loop.unroll.disable"]))
    builder.cbranch((following < stop).parts[0], body, after).set_metadata("llvm.loop", hint)
    builder.position_at_end(after)


def opaque(index: Value) -> Value:
    """`index`, hidden from LLVM, which would otherwise turn each address that it enters into a counter."""
    hidden = index.builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", index.parts, side_effect=False)
    return Value(index.builder, index.dtype, [hidden])


class Sum:
    """A running total of vectors that outlives the turns of a `loop`."""

    def __init__(self, array: Memory, parts: int) -> None:
        self._zero = full(array, 0, block(array, parts))
        self._slots = [cgutils.alloca_once(array.builder, part.type) for part in self._zero.parts]
        self.set(self._zero)

    def get(self) -> Value:
        zero = self._zero
        return Value(zero.builder, zero.dtype, [zero.builder.load(slot) for slot in self._slots], zero.lanes)

    def set(self, value: Value) -> None:
        for part, slot in zip(value.parts, self._slots, strict=True):
            value.builder.store(part, slot)


def transposed(vectors: list[Value]) -> list[Value]:
    """Swap the off-diagonal blocks of a square of vectors, then those of each block, down to single lanes."""
    size = span = len(vectors)
    while span := span // 2:
        low = [size + j - span if j & span else j for j in range(size)]
        high = [size + j if j & span else j + span for j in range(size)]
        vectors = [
            shuffle(vectors[i & ~span], vectors[i | span], high if i & span else low) for i in range(size)
        ]
    return vectors
