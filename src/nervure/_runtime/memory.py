"""Aligned output arrays. Large ones reuse freed blocks, since a fresh page costs more than filling it."""

import ctypes
import math
import os
from collections import deque
from typing import Any

import numpy as np

from nervure.errors import TooLargeError

ALIGNMENT = 64
# The machine's bytes, where the system tells them.
PHYSICAL = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf
_HUGE_PAGE = 2 << 20
_POOLED_FROM = 128 << 10
_TURNED_FROM = 1 << 15  # elements
_MOST_IDLE = 1 << 30
_IDLE_SLACK = 32 << 20  # idle bytes that a new block does not push out

# Oldest first. Blocks come back from finalisers, at any moment and on any thread, so there is no lock:
# a block belongs to whoever removes it, and each deque call is atomic.
_idle: deque["_Block"] = deque()


def _aligned(size: int, alignment: int) -> tuple[np.ndarray, int, int]:
    raw = np.empty(size + alignment, np.uint8)  # NumPy asks for huge pages from 4 MiB up
    address = ctypes.addressof(ctypes.c_char.from_buffer(raw.data))
    return raw, address, -address % alignment


class _Block:
    def __init__(self, size: int) -> None:
        self.raw, address, offset = _aligned(size, _HUGE_PAGE if size >= 2 * _HUGE_PAGE else ALIGNMENT)
        self.size, self.address = size, address + offset


def _trim(keep: int, idle: deque[_Block] = _idle) -> None:
    excess = sum(block.size for block in idle.copy()) - keep
    try:
        while excess > 0:
            excess -= idle.popleft().size
    except IndexError:  # another thread got there first
        pass


class _Lease:
    """The base of a pooled array: it dies with the array's last view."""

    def __init__(self, block: _Block, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.block = block
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": dtype.str,
            "data": (block.address, False),
        }

    # Defaults, because module globals are gone by the time the last arrays die at exit.
    def __del__(self, idle: deque[_Block] = _idle, trim: Any = _trim, most: int = _MOST_IDLE) -> None:
        idle.append(self.block)
        trim(most)


def _take(size: int) -> _Block:
    idle = _idle.copy()
    for block in reversed(idle):  # newest first: it may still be in cache
        if size <= block.size <= size + size // 8:
            try:
                _idle.remove(block)
            except (ValueError, IndexError):  # another thread got there first
                continue
            return block
    # Give back as much as is about to be taken, so that idle blocks do not raise the peak.
    _trim(max(_IDLE_SLACK, sum(block.size for block in idle) - size))
    return _Block(size)


def empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An uninitialised C-contiguous array that starts on a 64-byte boundary."""
    dtype = np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    if size >= _POOLED_FROM:
        if size >> 62:  # for which NumPy raises no MemoryError
            raise TooLargeError(
                f"a result of shape {tuple(shape)} fits in no machine. Ask for a smaller one."
            )
        array = np.asarray(_Lease(_take(size), tuple(shape), dtype))
        return array.view(dtype) if dtype.kind == "V" else array  # the interface cannot name bfloat16
    raw, _, offset = _aligned(size, ALIGNMENT)
    return np.ndarray(shape, dtype, raw, offset)


def contiguous(array: np.ndarray) -> np.ndarray:
    """`array` itself if kernels can read it, otherwise a packed copy."""
    if array.flags.c_contiguous:
        return array
    packed = empty(array.shape, array.dtype)
    if array.size >= _TURNED_FROM and array.strides[-1] > array.itemsize:
        from nervure._runtime.turning import turn_into  # loads Numba

        if turn_into(packed, array):
            return packed
    np.copyto(packed, array)
    return packed


def empty_cache() -> None:
    """Return the memory of freed results, of which up to 1 GiB is kept for reuse, to the system."""
    _idle.clear()
