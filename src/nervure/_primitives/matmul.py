"""The matrix product, with a bias and an addend folded in."""

import math

import numpy as np

from nervure._frameworks import apply
from nervure._op import Array, Cost, Spec, float_dtype, op
from nervure._runtime import gemm, memory
from nervure.errors import ArgumentError


def _affine_cpu(
    out: np.ndarray, a: np.ndarray, b: np.ndarray, bias: np.ndarray | None, addend: np.ndarray | None
) -> None:
    bias, addend = (None if x is None else memory.contiguous(x) for x in (bias, addend))
    gemm.matmul(a, b, bias=bias, addend=addend, out=out)


@op(cpu=_affine_cpu, strided=True)
def affine(a: Spec, b: Spec, bias: Spec | None, addend: Spec | None) -> Spec:
    dtype = float_dtype("linear", input=a, weight=b, bias=bias, addend=addend)
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
        raise ArgumentError(
            f"linear: cannot multiply an input of shape {a.shape} by a matrix of shape {b.shape}."
        )
    shape = (a.shape[0], b.shape[1])
    if bias is not None and bias.shape != shape[1:]:
        raise ArgumentError(f"linear: bias must have shape {shape[1:]}, got {bias.shape}.")
    if addend is not None and addend.shape != shape:
        raise ArgumentError(f"linear: cannot add an array of shape {addend.shape} to one of shape {shape}.")
    return Spec(shape, dtype)


@affine.cost
def _(a: np.ndarray, b: np.ndarray, bias: np.ndarray | None, addend: np.ndarray | None) -> Cost:
    return gemm.cost(a, b, (bias is not None) + (addend is not None))


def matmul(a: Array, b: Array, bias: Array | None = None, addend: Array | None = None) -> Array:
    """`a` (..., K) times `b` (K, N), plus `bias` (N,) and `addend` (..., N), in one pass over the result."""
    if a.ndim in (0, 2):
        return apply(affine, a, b, bias, addend)
    rows = math.prod(a.shape[:-1])
    addend = None if addend is None else addend.reshape(rows, addend.shape[-1])
    out = apply(affine, a.reshape(rows, a.shape[-1]), b, bias, addend)
    return out.reshape(*a.shape[:-1], out.shape[1])


@affine.vjp("a")
def _(grad: Array, b: Array) -> Array:
    return matmul(grad, b.T)


@affine.vjp("b")
def _(grad: Array, a: Array) -> Array:
    return matmul(a.T, grad)


@affine.vjp("bias")
def _(grad: Array) -> Array:
    return grad.sum(0)


@affine.vjp("addend")
def _(grad: Array) -> Array:
    return grad
