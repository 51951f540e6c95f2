"""Compile one specialisation of a kernel into `void entry(int64 *job)`, or load it from the cache.

A job is a row of 64-bit words: the header below, then one word for each argument. Every thread that
takes part calls `entry`, which claims ranges until none is left. With no Python wrapper to build,
a kernel compiles in a fraction of the time that `numba.njit` takes.
"""

import gc
import inspect
import marshal
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils, compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from nervure._runtime import cache, cpu
from nervure._runtime.halves import HalfType
from nervure._runtime.precision import HALVES
from nervure._runtime.tracing import TileType
from nervure._runtime.values import I32, I64

COUNT, GRAIN, NEXT, SEATS, FAILED, HEADER = range(6)

_libraries: list[Any] = []  # machine code lives as long as its library

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit the lock and wait for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def _numba_type(kind: Any) -> Any:
    """`kind` is an argument as `Kernel` describes it: a dtype, a Python type, or a tagged tuple."""
    if isinstance(kind, np.dtype):
        return types.Array(HalfType(kind.name) if kind in HALVES else from_dtype(kind), 1, "C")
    if isinstance(kind, tuple):
        return TileType(*kind[1:]) if kind[0] == "tile" else _numba_type(kind[1])
    return {int: types.int64, float: types.float64, None: types.none}[kind]


def _word(builder: Any, base: Any, offset: Any, kind: Any = I64) -> Any:
    return builder.load(builder.inttoptr(builder.add(base, offset), kind.as_pointer()))


def _flat_array(context: Any, builder: Any, kind: Any, array: Any, seat: Any | None) -> Any:
    """Read a NumPy array's own C struct. With `seat`, take only that row of a 2-D scratch array."""
    head = object.__basicsize__
    data, shape = _word(builder, array, I64(head)), _word(builder, array, I64(head + 16))
    rank = builder.sext(_word(builder, array, I64(head + 8), I32), I64)
    size = cgutils.alloca_once_value(builder, I64(1))
    with cgutils.for_range(builder, rank, start=I64(0 if seat is None else 1)) as axis:
        length = _word(builder, shape, builder.mul(axis.index, I64(8)))
        builder.store(builder.mul(builder.load(size), length), size)
    element = context.get_data_type(kind.dtype)
    itemsize, count = I64(context.get_abi_sizeof(element)), builder.load(size)
    first = builder.inttoptr(data, element.as_pointer())
    if seat is not None:
        first = builder.gep(first, [builder.mul(seat, count)])
    view = context.make_array(kind)(context, builder)
    context.populate_array(
        view, data=first, shape=[count], strides=[itemsize], itemsize=itemsize, meminfo=None
    )
    return view._getvalue()


def _entry_module(context: Any, name: str, compiled: Any, kinds: tuple[Any, ...]) -> Any:
    module = context.create_module(name)
    entry = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64.as_pointer()]), name)
    builder = ir.IRBuilder(entry.append_basic_block())
    slots = [builder.gep(entry.args[0], [I64(i)]) for i in range(HEADER + len(kinds))]
    count, grain = builder.load(slots[COUNT]), builder.load(slots[GRAIN])
    seat = builder.atomic_rmw("add", slots[SEATS], I64(1), "monotonic")

    operands, signature = [], compiled.signature
    for kind, numba_type, slot in zip(kinds, signature.args[2:], slots[HEADER:], strict=False):
        word = builder.load(slot)
        if isinstance(numba_type, types.Array):
            word = _flat_array(context, builder, numba_type, word, seat if isinstance(kind, tuple) else None)
        elif kind is float:
            word = builder.bitcast(word, ir.DoubleType())
        elif kind is None:
            word = context.get_dummy_value()
        operands.append(word)
    for literal in signature.args[2 + len(kinds) :]:
        operands.append(context.get_constant(literal.literal_type, literal.literal_value))

    claim, work, done = (entry.append_basic_block(label) for label in ("claim", "work", "done"))
    builder.branch(claim)
    builder.position_at_end(claim)
    start = builder.atomic_rmw("add", slots[NEXT], grain, "monotonic")
    builder.cbranch(builder.icmp_signed("<", start, count), work, done)
    builder.position_at_end(work)
    end = builder.add(start, grain)
    stop = builder.select(builder.icmp_signed("<", end, count), end, count)
    body = context.declare_function(module, compiled.fndesc)
    status, _ = context.call_conv.call_function(
        builder, body, signature.return_type, signature.args, [start, stop, *operands]
    )
    with cgutils.if_unlikely(builder, status.is_error):
        builder.store(I64(1), slots[FAILED])
    builder.branch(claim)
    builder.position_at_end(done)
    builder.ret_void()
    return module


class _Library(JITCodeLibrary):
    """Runs LLVM's pipeline once. Numba runs two more first, to prune reference counts that kernels lack."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = str(self.codegen.target_data)

    def _optimize_final_module(self) -> None:
        passes, builder = self.codegen._module_pass_manager()
        passes.run(self._final_module, builder)


@contextmanager
def _uncollected() -> Iterator[None]:
    """Compiling makes so many objects that the collector would walk the whole heap several times."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _compile(function: Any, name: str, kinds: tuple[Any, ...], constants: dict[str, int]) -> Any:
    context = cpu_target.target_context
    codegen = context.codegen()
    # Numba is not pinned, and this name is private: a release without it compiles slower, but compiles.
    library = (_Library if hasattr(codegen, "_module_pass_manager") else JITCodeLibrary)(codegen, name)
    library.enable_object_caching()
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.forceinline = True  # into the entry, where the constants are known
    flags.nrt = False  # kernels allocate nothing, so arrays need no reference counts
    flags.error_model, flags.boundscheck = "numpy", cpu.CHECKED
    literals = [types.literal(constants[key]) for key in inspect.getfullargspec(function).kwonlyargs]
    operands = (types.int64, types.int64, *map(_numba_type, kinds), *literals)
    compiled = compiler.compile_extra(
        cpu_target.typing_context, context, function, operands, types.none, flags, {}, library
    )
    library.add_ir_module(_entry_module(context, name, compiled, kinds))
    library.get_function(compiled.fndesc.mangled_name).linkage = "internal"  # so it is optimised only once
    library.finalize()
    return library


@contextmanager
def _announced(label: str) -> Iterator[None]:
    terminal = sys.stderr is not None and sys.stderr.isatty()
    message = f"nervure: compiling {label} (once for this machine)"
    if terminal:
        print(message, end="", file=sys.stderr, flush=True)
    try:
        yield
    finally:
        if terminal:
            print("\r" + " " * len(message) + "\r", end="", file=sys.stderr, flush=True)


@global_compiler_lock
def entry_address(function: Callable[..., None], kinds: tuple[Any, ...], constants: dict[str, int]) -> int:
    specialisation = repr((function.__module__, function.__qualname__, kinds, sorted(constants.items())))
    name = f"{function.__name__}_{cache.key(Path(function.__code__.co_filename), specialisation)}"
    if stored := cache.read(name):
        library = cpu_target.target_context.codegen().unserialize_library(marshal.loads(stored))
    else:
        with _announced(function.__name__.strip("_")), _uncollected():
            library = _compile(function, name, kinds, constants)
        cache.write(name, marshal.dumps(library.serialize_using_object_code()))
    _libraries.append(library)
    return int(library.get_pointer_to_function(name))
