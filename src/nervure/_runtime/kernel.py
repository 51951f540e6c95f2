"""A kernel is a serial function over a range. This module specialises it and packs its arguments."""

import ctypes
import struct
from array import array
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nervure._runtime import compiler, cpu, memory

# A kernel's arrays are flat, whatever their shape outside it.
Floats: TypeAlias = Any
Ints: TypeAlias = Any

_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # calling it releases the GIL
_DOUBLE, _WORD = struct.Struct("d"), struct.Struct("q")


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
    lanes = cpu.VECTOR_BYTES // itemsize
    vectors = -(-width // lanes)
    parts = -(-vectors // -(-vectors // most))
    return Tile(lanes, parts, min(width, parts * lanes))


class Entry(NamedTuple):
    address: int
    run: Callable[[int], None]


class Kernel:
    """`function(start, stop, *arguments, **constants)`, compiled when each specialisation is first used.

    Arguments are C-contiguous arrays, ints, floats, None, `Tile`s and `Scratch`es. Keyword-only parameters
    are integer or boolean compile-time constants. A kernel cannot allocate or return anything.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        self._entries: dict[tuple[Any, ...], Entry] = {}

    def prepare(
        self, count: int, grain: int, threads: int, arguments: tuple[Any, ...], constants: dict[str, int]
    ) -> tuple[Entry, array, list[np.ndarray]]:
        """The machine code, its job, and scratch arrays that must outlive the job, as `arguments` must."""
        kinds: list[Any] = []
        words, scratch = [count, grain, 0, 0, 0], []
        for argument in arguments:
            kind = type(argument)
            if kind is np.ndarray:
                if not argument.flags.c_contiguous:
                    raise RuntimeError(f"kernel {self._function.__name__} was given a strided array")
                kinds.append(argument.dtype)
                words.append(id(argument))
            elif argument is None:
                kinds.append(None)
                words.append(0)
            elif kind is Tile:
                kinds.append(("tile", argument.lanes, argument.parts))
                words.append(argument.used)
            elif kind is Scratch:
                padded = -(-argument.size // cpu.CACHE_LINE) * cpu.CACHE_LINE  # threads share no line
                scratch.append(memory.empty((threads, padded), argument.dtype))
                kinds.append(("scratch", argument.dtype))
                words.append(id(scratch[-1]))
            elif kind is not int and isinstance(argument, float | np.floating):
                kinds.append(float)
                words.append(_WORD.unpack(_DOUBLE.pack(argument))[0])
            else:
                kinds.append(int)
                words.append(argument)
        key = (*kinds, *constants.items())
        entry = self._entries.get(key)
        if entry is None:
            address = compiler.entry_address(self._function, tuple(kinds), constants)
            entry = self._entries[key] = Entry(address, _ENTRY(address))
        return entry, array("q", words), scratch

    def check(self, job: array) -> None:
        if job[compiler.FAILED]:
            raise IndexError(f"kernel {self._function.__name__} reached outside an array")

    def serial(self, count: int, *arguments: Any, **constants: int) -> None:
        """Run the whole range `0:count` on the calling thread."""
        entry, job, _scratch = self.prepare(count, count or 1, 1, arguments, constants)
        entry.run(job.buffer_info()[0])
        self.check(job)


kernel = Kernel
