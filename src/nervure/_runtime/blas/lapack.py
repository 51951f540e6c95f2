"""Factorisations of stacks of matrices, by the chosen library or, if it has no LAPACK, by SciPy's."""

import numpy as np

from nervure._runtime import memory
from nervure._runtime.blas._binding import Binding
from nervure._runtime.blas._choice import chosen, find


def provider() -> Binding:
    binding = chosen()
    return binding if binding.library.lapack else find("scipy")


def _by_columns(x: np.ndarray, stack: tuple[int, ...]) -> np.ndarray:
    """A copy of `x` broadcast to `stack`, each matrix stored as Fortran does, for LAPACK to overwrite."""
    out = memory.empty((*stack, x.shape[-1], x.shape[-2]), x.dtype).mT
    out[...] = x
    return out


def _each(routine: str, status: np.ndarray, *arguments: np.ndarray | int | str) -> None:
    """Call `routine` once for each entry of `status`, with the matching matrix of each stack."""
    binding = provider()
    dtype = next(x.dtype for x in arguments if isinstance(x, np.ndarray))
    with binding.alone():
        binding.call(routine, dtype, *arguments, status, times=status.size)


def solve(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The solution of `a` (..., N, N) and `b` (..., N, K), and for each system whether it is singular."""
    stack, (n, k) = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), b.shape[-2:]
    x, status = _by_columns(b, stack), np.zeros(stack, np.int64)
    if x.size:
        pivots = np.empty((*stack, n), np.int64)  # wide enough for either interface, and never read
        _each("gesv", status, n, k, _by_columns(a, stack), n, pivots, x, n)
    return memory.contiguous(x), status != 0


def cholesky(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lower factor from the lower triangle of `a` (..., N, N), and for each whether there is none."""
    factor, status = _by_columns(a, a.shape[:-2]), np.zeros(a.shape[:-2], np.int64)
    if factor.size:
        _each("potrf", status, "L", a.shape[-1], factor, a.shape[-1])
    # Some libraries report NaN as a failure and some let it through.
    failed = (status != 0) | np.isnan(np.linalg.diagonal(factor)).any(-1)
    return np.ascontiguousarray(np.tril(factor)), failed
