"""The fully connected layer, and the two layers that only pass their input on."""

import math
from typing import Any

from nervure._op import Array
from nervure._primitives.matmul import matmul
from nervure.errors import ArgumentError
from nervure.nn._module import Module

__all__ = ["Flatten", "Identity", "Linear"]


class Identity(Module):
    """Returns its input."""

    def forward(self, input: Array) -> Array:
        return self._array(input)


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`, both included: (N, C, H, W) becomes (N, C·H·W)."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Array) -> Array:
        return self._array(input).flatten(self.start_dim, self.end_dim)

    def extra_repr(self) -> str:
        return f"start_dim={self.start_dim}, end_dim={self.end_dim}"


class Linear(Module):
    """`input @ weight.T + bias`, from (..., in_features) to (..., out_features).

    `weight` is (out_features, in_features) and `bias` is (out_features,). Both start uniform in
    ±1/√in_features.
    """

    def __init__(self, in_features: int, out_features: int, bias: bool = True, *, dtype: Any = None) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = self._parameter((out_features, in_features), dtype)
        self.register_parameter("bias", self._parameter((out_features,), dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias afresh."""
        self._init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        if self.bias is not None:
            bound = 1 / math.sqrt(self.in_features) if self.in_features else 0
            self._init.uniform_(self.bias, -bound, bound)

    def forward(self, input: Array) -> Array:
        return self._affine(self._array(input), None)

    def _affine(self, x: Array, addend: Array | None) -> Array:
        weight = self.weight
        if hasattr(x, "shape") and tuple(x.shape[-1:]) == (weight.shape[1],):
            return matmul(x, weight, self.bias, addend, flip_b=True)
        got = f"shape {tuple(x.shape)}" if hasattr(x, "shape") else f"a {type(x).__name__}"
        raise ArgumentError(f"Linear: input must be an array of shape (..., {weight.shape[1]}), got {got}.")

    def _hooked(self) -> bool:
        return bool(self._forward_pre_hooks or self._forward_hooks)

    def _operations(self, inputs: tuple[Array, ...], output: Array) -> int:
        return math.prod(output.shape) * (2 * self.in_features + (self.bias is not None))

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"
        )


def is_plain(layer: Any) -> bool:
    """Whether `layer` is a `Linear` whose weights may be used without calling it."""
    return isinstance(layer, Linear) and type(layer).forward is Linear.forward and not layer._hooked()


def linear_plus(layer: Any, x: Array, addend: Array) -> Array:
    """`layer(x) + addend`, in one pass unless a user has replaced, subclassed or hooked the layer."""
    if is_plain(layer) and tuple(addend.shape) == (*x.shape[:-1], layer.out_features):
        return layer._affine(layer._array(x), layer._array(addend))
    return layer(x) + addend
