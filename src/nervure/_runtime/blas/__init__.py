"""The BLAS that products go to, called single-threaded inside our own ranges."""

from nervure._runtime.blas._binding import Binding, Library
from nervure._runtime.blas._choice import (
    available,
    chosen,
    describe,
    find,
    gemm_address,
    is_named,
    select,
    single_threaded,
)

__all__ = [
    "Binding",
    "Library",
    "available",
    "chosen",
    "describe",
    "find",
    "gemm_address",
    "is_named",
    "select",
    "single_threaded",
]
