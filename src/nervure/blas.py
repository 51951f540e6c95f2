"""Find, choose and time the BLAS library that matrix products go to."""

import os
from time import perf_counter
from typing import NamedTuple

import numpy as np

from nervure._runtime import blas
from nervure._runtime.blas import Library
from nervure.errors import ArgumentError, DTypeError

__all__ = ["Library", "Timing", "available", "benchmark", "current", "use"]

_LARGEST_BENCHMARK = 8192


class Timing(NamedTuple):
    """The best time of one product on a library, and the rate that it amounts to."""

    library: Library
    seconds: float
    gflops: float


def available() -> list[Library]:
    """Every library that is found and passes its self-check, in the default order.

    Each file is checked in a process of its own, and none but SciPy's is loaded into this one.
    """
    return blas.available()


def current() -> Library:
    """The library in use: that of the last `use`, else of `NERVURE_BLAS`, else SciPy's."""
    return blas.chosen().library


def use(name: str | os.PathLike[str] | Library | None) -> Library:
    """Send this process's products to a library from now on, and return it.

    `name` is "scipy", "openblas", "mkl", "blis", "atlas" or "accelerate"; a vendor followed by "-lp64" or
    "-ilp64"; the path of a library file; an entry of `available()`; or None, for the default. A library
    that is missing or fails its self-check raises `BlasError`, and the choice stays as it was.
    """
    if name is None:
        blas.select(None)
        return current()
    if isinstance(name, os.PathLike):
        name = os.path.abspath(name)
    if not isinstance(name, str | Library):
        raise DTypeError(f"blas.use: name must be a string, a path, a Library or None, got {name!r}.")
    found = blas.find(name)
    blas.select(found)
    return found.library


def benchmark(size: int = 1024) -> list[Timing]:
    """Time a float32 product of two square matrices on each of `available()`, the fastest first.

    The products run as ours do, on `get_num_threads()` threads. The choice of library is left as it was.
    """
    from nervure._runtime import gemm  # loads Numba

    if not isinstance(size, int | np.integer) or not 1 <= size <= _LARGEST_BENCHMARK:
        raise ArgumentError(f"blas.benchmark: size must be from 1 to {_LARGEST_BENCHMARK}, got {size!r}.")
    a, b, out = np.random.default_rng(0).random((3, size, size), np.float32)
    bindings = [blas.find(library) for library in available()]
    best, before = dict.fromkeys(bindings, np.inf), blas.select(None)
    try:
        for binding in bindings * 8:  # in turns, so that a busy moment spoils no one library
            blas.select(binding)
            start = perf_counter()
            gemm.matmul(a, b, out=out)
            best[binding] = min(best[binding], perf_counter() - start)
    finally:
        blas.select(before)
    timings = (Timing(b.library, seconds, 2 * int(size) ** 3 / seconds / 1e9) for b, seconds in best.items())
    return sorted(timings, key=lambda timing: timing.seconds)
