"""The BLAS that products go to: the one that SciPy ships, called single-threaded inside our own ranges."""

import os
import threading
from functools import cache
from typing import Any

import numpy as np
import threadpoolctl
from numba.extending import get_cython_function_address


@cache
def gemm_address(dtype: np.dtype) -> int:
    """The Fortran `sgemm` or `dgemm`, with 32-bit integers."""
    return int(
        get_cython_function_address("scipy.linalg.cython_blas", "sgemm" if dtype == np.float32 else "dgemm")
    )


@cache
def _controllers() -> list[Any]:
    gemm_address(np.dtype(np.float32))
    loaded = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    # Wheels of NumPy and SciPy each bundle a copy; the user's NumPy products keep their threads.
    return [library for library in loaded if "numpy" not in os.path.dirname(library.filepath)[-14:]]


def describe() -> str:
    found = [f"{library.internal_api} {library.version}" for library in _controllers()]
    return f"{', '.join(found) or 'the system library'}, through SciPy"


class _SingleThreaded:
    """Holds the library at one thread while any of our products runs, then restores the user's setting."""

    def __init__(self) -> None:
        self.lock, self.users = threading.Lock(), 0
        self.before: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.before = [(library, library.get_num_threads()) for library in _controllers()]
                for library, _ in self.before:
                    library.set_num_threads(1)
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                for library, count in self.before:
                    library.set_num_threads(count)


single_threaded = _SingleThreaded()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _SingleThreaded.__init__(single_threaded))
