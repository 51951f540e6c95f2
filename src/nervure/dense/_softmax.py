"""Softmax and log-softmax."""

import math

import numpy as np

from nervure._frameworks import apply, bridge_of
from nervure._frameworks.casts import widened
from nervure._frameworks.hosted import hosted
from nervure._op import Array, Cost, Spec, any_float_dtype, op
from nervure.dense._activations import overwrite
from nervure.dense._checks import axis_of, check_saved, real
from nervure.dense._cpu import lines
from nervure.dense._cpu import softmax as cpu
from nervure.errors import ArgumentError


@op(cpu=cpu.forward, gpu="activations.axis_softmax", half=("input",))
def axis_softmax(input: Spec, *, axis: int, scale: float, log: bool) -> Spec:
    return Spec(input.shape, any_float_dtype("log_softmax" if log else "softmax", input=input))


@op(cpu=cpu.backward, gpu="activations.axis_softmax_grad", half=("result", "upstream"))
def axis_softmax_grad(result: Spec, upstream: Spec, *, axis: int, scale: float, log: bool) -> Spec:
    check_saved("softmax", upstream, result.shape, any_float_dtype("softmax", input=result))
    return Spec(result.shape, result.dtype)


@axis_softmax.cost
def _(input: np.ndarray, axis: int, log: bool) -> Cost:
    return lines.cost(input, axis, 5, cpu.exponentials_room(input, lines.cut(input, axis)[1], log))


@axis_softmax_grad.cost
def _(result: np.ndarray, axis: int) -> Cost:
    return lines.cost(result, axis, 4)


@axis_softmax.vjp("input")
def _(grad: Array, out: Array, axis: int, scale: float, log: bool) -> Array:
    bridge = bridge_of("softmax", grad=grad)
    if not (bridge.needs_grad(out) or bridge.needs_grad(grad)):
        return apply(axis_softmax_grad, out, grad, axis=axis, scale=scale, log=log)
    axes, grad, out = (axis,) if out.ndim else (), widened(grad), widened(out)
    if log:
        return grad - out.exp() * grad.sum(axes, keepdim=True)
    return out * (grad - (grad * out).sum(axes, keepdim=True) / scale)


def _run(caller: str, input: Array, dim: int | None, scale: float, log: bool, inplace: bool) -> Array:
    if inplace:
        return overwrite(caller, input, lambda x: _run(caller, x, dim, scale, log, False), keeps_input=False)
    bridge = bridge_of(caller, input=input)
    if dim is None and input.ndim > 2:
        raise ArgumentError(f"{caller}: give dim for an input of shape {tuple(input.shape)}, such as dim=-1.")
    axis = axis_of(caller, -1 if dim is None else dim, input.shape)
    return bridge.run(axis_softmax, (input,), {"axis": axis, "scale": scale, "log": log})


@hosted
def softmax(input: Array, dim: int | None = None, *, scale: float = 1.0, inplace: bool = False) -> Array:
    """exp(x) divided by its sum along `dim`, in the shape of `input`. The sums of the result are `scale`.

    `dim` may be left out for a vector or a matrix, and is then the last. A line that holds NaN or +inf, or
    nothing but -inf, becomes NaN.
    """
    if not 0 < real("softmax", "scale", scale) < math.inf:
        raise ArgumentError(f"softmax: scale must be positive and finite, got {scale}.")
    return _run("softmax", input, dim, float(scale), False, inplace)


@hosted
def log_softmax(input: Array, dim: int | None = None, *, inplace: bool = False) -> Array:
    """The logarithm of `softmax(input, dim)`, which stays finite where the softmax itself is 0."""
    return _run("log_softmax", input, dim, 1.0, True, inplace)
