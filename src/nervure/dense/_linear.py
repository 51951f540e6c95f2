"""The fully connected layer's function."""

import math

import numpy as np

from nervure._frameworks import bridge_of
from nervure._op import Array, Cost, Spec, float_dtype, op
from nervure._primitives.matmul import matmul
from nervure._runtime import gemm, memory
from nervure.errors import ArgumentError

__all__ = ["linear"]


def _rows(x: Array) -> Array:
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _linear_cpu(out: np.ndarray, input: np.ndarray, weight: np.ndarray, bias: np.ndarray | None) -> None:
    gemm.matmul(
        _rows(input), weight.T, bias=None if bias is None else memory.contiguous(bias), out=_rows(out)
    )


# Not `matmul(input, weight.T)`, whose weight gradient would be transposed in memory and copied by each step.
@op(cpu=_linear_cpu, strided=True)
def fully_connected(input: Spec, weight: Spec, bias: Spec | None) -> Spec:
    dtype = float_dtype("linear", input=input, weight=weight, bias=bias)
    if weight.ndim != 2 or input.shape[-1:] != weight.shape[1:]:
        raise ArgumentError(
            "linear: input must have shape (..., in_features) and weight (out_features, in_features), "
            f"got {input.shape} and {weight.shape}."
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ArgumentError(f"linear: bias must have shape {weight.shape[:1]}, got {bias.shape}.")
    return Spec((*input.shape[:-1], weight.shape[0]), dtype)


@fully_connected.cost
def _(input: np.ndarray, weight: np.ndarray, bias: np.ndarray | None) -> Cost:
    return gemm.cost(_rows(input), weight.T, int(bias is not None))


@fully_connected.vjp("input")
def _(grad: Array, weight: Array) -> Array:
    return matmul(grad, weight)


@fully_connected.vjp("weight")
def _(grad: Array, input: Array) -> Array:
    return matmul(_rows(grad).T, _rows(input))


@fully_connected.vjp("bias")
def _(grad: Array) -> Array:
    return _rows(grad).sum(0)


def linear(input: Array, weight: Array, bias: Array | None = None) -> Array:
    """`input` (..., I) times the transpose of `weight` (O, I), plus `bias` (O,). The result is (..., O)."""
    bridge = bridge_of("linear", input=input, weight=weight, bias=bias)
    return bridge.run(fully_connected, (input, weight, bias), {})
