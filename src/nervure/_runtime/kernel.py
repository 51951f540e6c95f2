"""A kernel is a serial function over a range. This module specialises it and packs its arguments."""

import ctypes
import struct
from array import array
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba.extending import register_jitable

from nervure._runtime import compiler, cpu, memory

# A kernel's arrays are flat, whatever their shape outside it.
Floats: TypeAlias = Any
Ints: TypeAlias = Any

_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # calling it releases the GIL


class Tile(NamedTuple):
    """A run of columns held in `parts` vectors, the last one masked. `len(tile)` is `used` in a kernel."""

    lanes: int
    parts: int
    used: int


class Scratch(NamedTuple):
    """Stands for an uninitialised array of which each thread gets its own."""

    size: int
    dtype: np.dtype


@lru_cache(maxsize=1024)
def tile_for(width: int, itemsize: int, most: int = 8) -> Tile:
    """The tile of at most `most` vectors that covers `width` columns in the fewest passes.

    When there are several passes, the last starts at `width - len(tile)` and overlaps the one before.
    """
    if width <= 1:
        return Tile(1, 1, 1)
    lanes = cpu.VECTOR_BYTES // max(itemsize, 4)  # half precision is float32 in registers
    vectors = -(-width // lanes)
    parts = -(-vectors // -(-vectors // most))
    return Tile(lanes, parts, min(width, parts * lanes))


class Entry(NamedTuple):
    address: int
    run: Callable[[int], None]


class _Form(NamedTuple):
    """What the classes of a call's arguments settle, worked out once so that numbers cost nothing to pass."""

    pack: Callable[..., bytes]
    arrays: list[int]  # places in the job
    others: list[int]  # of each None, `Tile` and `Scratch`
    entries: dict[tuple[Any, ...], Entry]


def _form(types: tuple[type, ...]) -> _Form:
    codes = ["d" if issubclass(kind, float | np.floating) else "q" for kind in types]
    places = list(enumerate(types, compiler.HEADER))
    return _Form(
        struct.Struct("q" * compiler.HEADER + "".join(codes)).pack,
        [at for at, kind in places if kind is np.ndarray],
        [at for at, kind in places if kind in (type(None), Tile, Scratch)],
        {},
    )


def _kind(argument: Any) -> Any:
    if type(argument) is np.ndarray:
        return argument.dtype
    if type(argument) is Tile:
        return "tile", argument.lanes, argument.parts
    if type(argument) is Scratch:
        return "scratch", argument.dtype
    return None if argument is None else float if isinstance(argument, float | np.floating) else int


class Kernel:
    """`function(start, stop, *arguments, **constants)`, compiled when each specialisation is first used.

    Arguments are C-contiguous arrays, ints, floats, None, `Tile`s and `Scratch`es. Keyword-only parameters
    are integer or boolean compile-time constants. A kernel cannot allocate or return anything.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        self._entries: dict[tuple[Any, ...], Entry] = {}
        self._forms: dict[tuple[type, ...], _Form] = {}

    def prepare(
        self, count: int, grain: int, threads: int, arguments: tuple[Any, ...], constants: dict[str, int]
    ) -> tuple[Entry, array, list[np.ndarray]]:
        """The machine code, its job, and scratch arrays that must outlive the job, as `arguments` must."""
        types = tuple(map(type, arguments))
        form = self._forms.get(types) or self._forms.setdefault(types, _form(types))
        key: list[Any] = [*constants.items()]
        words: list[Any] = [count, grain, 0, 0, 0, *arguments]
        scratch = []
        for at in form.arrays:
            argument = words[at]
            if not argument.flags.c_contiguous:
                raise RuntimeError(f"kernel {self._function.__name__} was given a strided array")
            key.append(argument.dtype)
            words[at] = id(argument)
        for at in form.others:
            argument = words[at]
            if argument is None:
                words[at] = 0
            elif type(argument) is Tile:
                key.append(argument[:2])
                words[at] = argument.used
            else:
                padded = -(-argument.size // cpu.CACHE_LINE) * cpu.CACHE_LINE  # threads share no line
                scratch.append(memory.empty((threads, padded), argument.dtype))
                key.append(argument.dtype)
                words[at] = id(scratch[-1])
        entry = form.entries.get(variant := tuple(key))
        if entry is None:
            kinds = tuple(map(_kind, arguments))
            # Forms that differ only in the class of a number share their code.
            whole = (*kinds, *constants.items())
            if whole not in self._entries:
                address = compiler.entry_address(self._function, kinds, constants)
                self._entries[whole] = Entry(address, _ENTRY(address))
            entry = form.entries[variant] = self._entries[whole]
        return entry, array("q", form.pack(*words)), scratch

    def check(self, job: array) -> None:
        if job[compiler.FAILED]:
            raise IndexError(f"kernel {self._function.__name__} reached outside an array")

    def serial(self, count: int, *arguments: Any, **constants: int) -> None:
        """Run the whole range `0:count` on the calling thread."""
        entry, job, _scratch = self.prepare(count, count or 1, 1, arguments, constants)
        entry.run(job.buffer_info()[0])
        self.check(job)


kernel = Kernel
# A part of a kernel that branches on values, as a traced function cannot.
subroutine = register_jitable(_nrt=False, error_model="numpy", forceinline=True, no_cfunc_wrapper=True)
