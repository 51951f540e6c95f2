"""Linear systems, inverses and Cholesky factors. Their gradients are written in these same functions."""

from typing import Any

import numpy as np

from nervure._autograd import _gpu
from nervure._autograd._creation import eye
from nervure._autograd._operands import floating, promote, widened, wrap
from nervure._autograd._products import matmul
from nervure._autograd._shapes import sole, tril
from nervure._autograd._tape import mode, record, track
from nervure._autograd._tensor import Tensor
from nervure._watch import Cost, watched
from nervure.errors import ArgumentError, DTypeError


def _raised(x: Any) -> Any:
    """`x` as autocast would have it: LAPACK has no half precision."""
    return x if mode.low is None or not isinstance(x, Tensor) else widened(x)


def _check_square(name: str, x: Tensor) -> None:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ArgumentError(f"{name}: the matrix must have shape (..., N, N), got {x.shape}.")
    if x.dtype.char not in "fd":
        raise DTypeError(f"{name}: the matrix must be float32 or float64, got {x.dtype}. Use float().")


def _factorised(name: str, operands: list[Any], per_matrix: int, fault: str) -> Tensor:
    if not isinstance(operands[0], np.ndarray):
        return wrap(_gpu.linalg.factorised(name, operands, fault))
    from nervure._runtime.blas import lapack

    def cost(result: tuple[np.ndarray, np.ndarray]) -> Cost:
        moved = sum(x.nbytes for x in (*operands, result[0]))
        return Cost(per_matrix * result[1].size, moved, tiles=f"by LAPACK ({lapack.provider().library.name})")

    out, failed = watched(name, lapack.cholesky if name == "cholesky" else lapack.solve, operands, cost)
    if failed.any():
        place = f" at index {tuple(np.argwhere(failed)[0].tolist())}" if failed.ndim else ""
        raise ArgumentError(f"{name}: the matrix{place} is {fault}. Add a small multiple of the identity.")
    return wrap(out)


def _solved(name: str, a: np.ndarray, b: np.ndarray) -> Tensor:
    n, k = b.shape[-2:]
    return _factorised(name, [a, b], 2 * n**3 // 3 + 2 * n * n * k, "singular")


def solve(x1: Any, x2: Any, /) -> Tensor:
    """The X for which `x1 @ X` is `x2`, from `x1` (..., N, N) and `x2` (..., N, K) or (N,)."""
    a, b = promote(_raised(x1), _raised(x2), to_float=True)
    _check_square("solve", a)
    stacks = zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)
    if b.shape[-2:][:1] != a.shape[-1:] or any(m != n and 1 not in (m, n) for m, n in stacks):
        raise ArgumentError(
            f"solve: shapes {a.shape} and {b.shape} must be (..., N, N) and either (..., N, K) or (N,)."
        )
    if b.ndim == 1:
        return sole(solve(a, b.unsqueeze(1)).squeeze(-1))
    out = _solved("solve", a._data, b._data)
    if (a._node is not None or b._node is not None) and mode.enabled:
        record("solve", (out,), (a, b), (a, out if a._node else None), _solve_backward)
    return out


def _solve_backward(grads: Any, saved: Any, needs: tuple[bool, ...]) -> list[Tensor | None]:
    a, out = saved
    by_b = solve(a.mT, grads[0])
    return [-matmul(by_b, out.mT) if needs[0] else None, by_b]


def inv(x: Any, /) -> Tensor:
    """The inverse of each matrix of `x` (..., N, N)."""
    x = floating(_raised(x))
    _check_square("inv", x)
    out = _solved("inv", x._data, eye(x.shape[-1], dtype=x.dtype, device=x.device)._data)
    return track("inv", out, x, lambda g, out: -(out.mT @ g @ out.mT), out)


def cholesky(x: Any, /, *, upper: bool = False) -> Tensor:
    """The lower triangular L for which `L @ L.mT` is `x` (..., N, N), or with `upper` its transpose.

    `x` is taken to be symmetric: only the triangle of the result is read, and the gradient is symmetric.
    """
    x = floating(_raised(x))
    _check_square("cholesky", x)
    if upper:
        return sole(cholesky(x.mT).mT)
    out = _factorised("cholesky", [x._data], x.shape[-1] ** 3 // 3, "not positive definite")
    return track("cholesky", out, x, _cholesky_backward, out)


def _cholesky_backward(g: Tensor, factor: Tensor) -> Tensor:
    product = factor.mT @ g
    middle = (tril(product) + tril(product, k=-1).mT) / 2
    return solve(factor.mT, solve(factor.mT, middle).mT)
