"""Atomic words and calls through function pointers, for the thread pool and for BLAS."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from nervure._runtime import cpu
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import I64, Value, call_intrinsic


def _update(how: str, words: Memory, at: Value | int, operand: Value | int) -> Value:
    words.check(at, 1)
    before = words.builder.atomic_rmw(how, words.pointer(at), words.index(operand).parts[0], "seq_cst")
    return Value(words.builder, types.int64, [before])


@traced
def atomic_add(words: Memory, at: Value | int, amount: Value | int) -> Value:
    return _update("add", words, at, amount)


@traced
def atomic_swap(words: Memory, at: Value | int, value: Value | int) -> Value:
    return _update("xchg", words, at, value)


@traced
def atomic_load(words: Memory, at: Value | int) -> Value:
    words.check(at, 1)
    return Value(words.builder, types.int64, [words.builder.load_atomic(words.pointer(at), "seq_cst", 8)])


@traced
def pause(words: Memory) -> None:
    """Tell the processor that this loop is only waiting for `words` to change."""
    if cpu.X86:
        call_intrinsic(words.builder, "llvm.x86.sse2.pause", ir.VoidType())


@traced
def address(array: Memory, at: Value | int) -> Value:
    return Value(array.builder, types.int64, [array.builder.ptrtoint(array.pointer(at), I64)])


@traced
def reference(value: Value) -> Value:
    """The address of a copy of a scalar on the stack, as Fortran takes its arguments."""
    slot = cgutils.alloca_once_value(value.builder, value.parts[0])
    return Value(value.builder, types.int64, [value.builder.ptrtoint(slot, I64)])


@traced
def call(function: Value, *operands: Any) -> None:
    """Call the C function at an address. Integers and addresses pass as 64-bit words."""
    values = [operand.parts[0] if isinstance(operand, Value) else I64(operand) for operand in operands]
    kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
    function.builder.call(function.builder.inttoptr(function.parts[0], kind.as_pointer()), values)
