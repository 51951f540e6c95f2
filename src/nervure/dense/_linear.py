"""The fully connected layer's function."""

from nervure._frameworks.hosted import hosted
from nervure._op import Array
from nervure._primitives.matmul import matmul

__all__ = ["linear"]


@hosted
def linear(input: Array, weight: Array, bias: Array | None = None) -> Array:
    """`input` (..., I) times the transpose of `weight` (O, I), plus `bias` (O,). The result is (..., O)."""
    return matmul(input, weight, bias, flip_b=True)
