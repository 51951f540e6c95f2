"""Matrix and vector products."""

import math
from typing import Any

from nervure._autograd import _arrays
from nervure._autograd._autocast import lowered
from nervure._autograd._operands import astype, operand, promote, result_type, together, widened, wrap
from nervure._autograd._shapes import sole
from nervure._autograd._tape import mode, record
from nervure._autograd._tensor import Tensor
from nervure._runtime.precision import HALVES
from nervure.errors import ArgumentError


def matmul(x1: Any, x2: Any, /) -> Tensor:
    """The product of (..., M, K) and (..., K, N). Leading axes broadcast; a vector's axis is dropped."""
    if mode.low is not None:
        x1, x2 = lowered(x1, x2)
    a, b = promote(x1, x2)
    if not (a.ndim and b.ndim and a.shape[-1] == b.shape[-min(b.ndim, 2)]):
        raise ArgumentError(f"matmul: shapes {a.shape} and {b.shape} must be (..., M, K) and (..., K, N).")
    if b.ndim == 1:
        return sole(matmul(a, b.unsqueeze(1)).squeeze(-1))
    if a.ndim == 1:
        return sole(matmul(a.unsqueeze(0), b).squeeze(-2))
    if a.ndim > 2 and b.ndim == 2:  # one tall product, so that the gradient of b is one product too
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return sole(matmul(rows, b).reshape(*a.shape[:-1], b.shape[1]))
    try:
        out = wrap(_arrays.matmul(a._data, b._data))
    except ValueError as error:
        raise ArgumentError(f"matmul of shapes {a.shape} and {b.shape}: {error}") from None
    if (a._node is not None or b._node is not None) and mode.enabled:
        record("matmul", (out,), (a, b), (a if b._node else None, b if a._node else None), _backward)
    return out


def _backward(grads: Any, saved: Any, needs: tuple[bool, ...]) -> list[Tensor | None]:
    (g,), (a, b) = grads, saved
    return [matmul(g, b.mT) if needs[0] else None, matmul(a.mT, g) if needs[1] else None]


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """Dot products along `axis`."""
    a, b = together(operand(x1), operand(x2))
    if a.dtype in HALVES or b.dtype in HALVES:
        return astype((widened(a) * widened(b)).sum(axis), result_type(a, b), copy=False)
    return (a * x2).sum(axis)
