"""One interface of one loaded library: its routines, its threads and its self-check."""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, islice, repeat
from typing import Any, NamedTuple

import numpy as np

from nervure.errors import BlasError

BLAS_ROUTINES = ("sgemm", "dgemm")
LAPACK_ROUTINES = ("sgesv", "dgesv", "spotrf", "dpotrf")


@dataclass(frozen=True)
class Library:
    """A BLAS that was found and passed its self-check. `use` takes it, its `name` or its `path`."""

    name: str  # such as "scipy", "mkl" or "openblas-ilp64"
    vendor: str  # "OpenBLAS", "MKL", "BLIS", "ATLAS", "Accelerate" or "unknown"
    version: str  # with the processor's kernel set, where the library tells it
    integer_bits: int  # 32 for LP64, 64 for ILP64
    lapack: bool
    threading: str  # what the library's own threads are built on
    path: str

    def __str__(self) -> str:
        facts = ("LP64" if self.integer_bits == 32 else "ILP64", "LAPACK" if self.lapack else "no LAPACK")
        return f"{self.name}: {f'{self.vendor} {self.version}'.strip()}, {', '.join(facts)}, {self.path}"


class Threads(NamedTuple):
    """The C functions that read and set a library's thread count."""

    get: Callable[[], int]
    set: Callable[[int], object]
    per_thread: bool = False  # whether the count belongs to the calling thread


class Binding:
    def __init__(self, library: Library, routines: dict[str, int], threads: Threads | None) -> None:
        self.library, self.routines, self.threads = library, routines, threads
        self._shared = threads if threads is not None and not threads.per_thread else None
        self._gemms: dict[np.dtype, Any] = {}
        self._reset()
        _bindings.add(self)

    def _reset(self) -> None:
        self._lock, self._users, self._before = threading.Lock(), 0, 1

    def __enter__(self) -> "Binding":
        """Hold the library at one thread while any of our calls runs, then restore the user's setting."""
        if self._shared is not None:
            with self._lock:
                if not self._users:
                    self._before = self._shared.get()
                    if self._before != 1:
                        self._shared.set(1)
                self._users += 1
        return self

    def __exit__(self, *_: object) -> None:
        if self._shared is not None:
            with self._lock:
                self._users = max(0, self._users - 1)
                if not self._users and self._before != 1:
                    self._shared.set(self._before)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """As `with self`, for routines that this very thread calls."""
        if self.threads is None or not self.threads.per_thread:
            with self:
                yield
            return
        before = self.threads.get()
        self.threads.set(1)
        try:
            yield
        finally:
            self.threads.set(before)

    def gemm_address(self, dtype: np.dtype) -> int:
        """A Fortran `sgemm` or `dgemm` that stays on the thread that calls it, inside `with self`."""
        found = self._gemms.get(dtype)
        if found is None:
            address, owner = self.routines[_prefix(dtype) + "gemm"], None
            if self.threads is not None and self.threads.per_thread:
                owner = _confined(address, self.threads)
                address = owner.address
            found = self._gemms.setdefault(dtype, (address, owner))
        return int(found[0])

    def call(self, routine: str, dtype: np.dtype, *arguments: np.ndarray | int | str, times: int = 1) -> None:
        """Call a Fortran routine `times` over, each time on the next equal part of each array's memory.

        Integers go as little-endian 64-bit words, which serve both widths.
        """
        held = [
            x if isinstance(x, np.ndarray) else np.array(ord(x) if isinstance(x, str) else x, np.int64)
            for x in arguments
        ]
        columns: list[Iterable[int]] = [
            count(x.ctypes.data, x.nbytes // times if x is given else 0)
            for x, given in zip(held, arguments, strict=True)
        ]
        columns += [repeat(1) for x in arguments if isinstance(x, str)]  # Fortran's hidden lengths
        kind = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(columns))
        function = kind(self.routines[_prefix(dtype) + routine])
        for words in islice(zip(*columns, strict=False), times):
            function(*words)

    def check_products(self, size: int = 96) -> None:
        """Small whole numbers make every product exact, so any difference is the library's."""
        rng = np.random.default_rng(0)
        m, n, k = size + 1, size - 3, size + 7
        a, b, c = (rng.integers(-4, 5, shape) for shape in ((k, m), (k, n), (m, n)))
        expected = 2 * np.einsum("km,kn->mn", a, b) + 3 * c  # integers never go through a BLAS
        for dtype in map(np.dtype, "fd"):
            left, right, out = (np.asfortranarray(x, dtype) for x in (a, b, c))
            two, three = np.array(2, dtype), np.array(3, dtype)
            self.call("gemm", dtype, "T", "N", m, n, k, two, left, k, right, k, three, out, m)
            if not np.array_equal(out, expected):
                raise BlasError(f"its {_prefix(dtype)}gemm gave a wrong product in the self-check")

    def check(self) -> None:
        """Raise unless the routines give right answers, called as we call them."""
        with self.alone():
            self.check_products()
            for dtype in map(np.dtype, "fd" if self.library.lapack else ""):
                a, b = np.array([[0, 2], [4, 2]], dtype, order="F"), np.array([6, 10], dtype)
                spd, info = np.array([[4, 2], [2, 10]], dtype), np.zeros(1, np.int64)
                self.call("gesv", dtype, 2, 1, a, 2, np.zeros(2, np.int64), b, 2, info)
                self.call("potrf", dtype, "U", 2, spd, 2, info)
                if not (np.allclose(b, [1, 3]) and np.allclose(np.tril(spd), [[2, 0], [1, 3]])):
                    raise BlasError("its LAPACK gave a wrong solution in the self-check")


def _prefix(dtype: np.dtype) -> str:
    return {"f": "s", "d": "d"}[dtype.char]


def _confined(address: int, threads: Threads) -> Any:
    """`gemm`, wrapped to set its caller's own thread count: Python cannot reach that of our workers."""
    import numba

    gemm = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 13)(address)
    get_count, set_count = threads.get, threads.set

    def confined(ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        before = get_count()
        set_count(1)
        gemm(ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)
        set_count(before)

    return numba.cfunc(numba.void(*[numba.types.voidptr] * 13))(confined)


_bindings: "weakref.WeakSet[Binding]" = weakref.WeakSet()


def _after_fork() -> None:
    for binding in _bindings:  # the threads that held them are gone
        binding._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
