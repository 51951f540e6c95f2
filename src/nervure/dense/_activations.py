"""Elementwise non-linearities. Each takes an array of any shape and returns one of the same shape."""

import math
from collections.abc import Callable

import numpy as np

from nervure._frameworks import apply, bridge_of
from nervure._frameworks.hosted import hosted
from nervure._op import Array, Cost, Spec, any_float_dtype, op
from nervure.dense._checks import check_saved, real
from nervure.dense._cpu.activations import FORMULAS, FROM_OUTPUT, PIECEWISE_LINEAR, activate
from nervure.errors import ArgumentError


@op(cpu=activate, gpu="activations.activation", half=("input",))
def activation(input: Spec, *, kind: str, parameter: float) -> Spec:
    return Spec(input.shape, any_float_dtype(kind, input=input))


@op(cpu=activate, gpu="activations.activation_derivative", half=("point", "factor"))
def activation_derivative(point: Spec, factor: Spec, *, kind: str, parameter: float, order: int) -> Spec:
    """`factor` times a derivative at `point`, which is the output for the kinds in `FROM_OUTPUT`."""
    check_saved(kind, factor, point.shape, any_float_dtype(kind, input=point))
    return Spec(point.shape, point.dtype)


@activation.cost
def _(input: np.ndarray) -> Cost:
    return Cost(input.size, scratch=0)


@activation_derivative.cost
def _(point: np.ndarray) -> Cost:
    return Cost(2 * point.size, scratch=0)


@activation.vjp("input", kind=FROM_OUTPUT)
def _(grad: Array, out: Array, kind: str, parameter: float) -> Array:
    return apply(activation_derivative, out, grad, kind=kind, parameter=parameter, order=1)


@activation.vjp("input", kind=tuple(kind for kind in FORMULAS if kind not in FROM_OUTPUT))
def _(grad: Array, input: Array, kind: str, parameter: float) -> Array:
    return apply(activation_derivative, input, grad, kind=kind, parameter=parameter, order=1)


@activation_derivative.vjp("factor")
def _(grad: Array, point: Array, kind: str, parameter: float, order: int) -> Array:
    return apply(activation_derivative, point, grad, kind=kind, parameter=parameter, order=order)


@activation_derivative.vjp("point", order=(1,))
@activation_derivative.vjp("point", order=(2,), kind=PIECEWISE_LINEAR)
def _(grad: Array, point: Array, factor: Array, kind: str, parameter: float) -> Array:
    return apply(activation_derivative, point, grad * factor, kind=kind, parameter=parameter, order=2)


def overwrite(caller: str, input: Array, function: Callable[[Array], Array], *, keeps_input: bool) -> Array:
    """Assign `function(input)` to `input`, by the framework's own recorded assignment."""
    bridge = bridge_of(caller, input=input)
    bridge.assign(input, function(input * 1 if keeps_input and bridge.needs_grad(input) else input))
    return input


def _run(kind: str, input: Array, parameter: float = 0.0, inplace: bool = False) -> Array:
    if inplace:
        return overwrite(kind, input, lambda x: _run(kind, x, parameter), keeps_input=kind not in FROM_OUTPUT)
    return bridge_of(kind, input=input).run(activation, (input,), {"kind": kind, "parameter": parameter})


@hosted
def relu(input: Array, inplace: bool = False) -> Array:
    """max(x, 0) for each element. The slope at 0 is 0."""
    if inplace and bridge_of("relu", input=input).NAME == "torch":
        return input.relu_()  # PyTorch's recorded copy, forwards and backwards, takes several times as long
    return _run("relu", input, 0.0, inplace)


@hosted
def leaky_relu(input: Array, negative_slope: float = 0.01, inplace: bool = False) -> Array:
    """x where it is positive, and `negative_slope` * x elsewhere."""
    return _run("leaky_relu", input, real("leaky_relu", "negative_slope", negative_slope), inplace)


@hosted
def elu(input: Array, alpha: float = 1.0, inplace: bool = False) -> Array:
    """x where it is positive, and `alpha` * (exp(x) - 1) elsewhere."""
    return _run("elu", input, real("elu", "alpha", alpha), inplace)


@hosted
def sigmoid(input: Array, *, inplace: bool = False) -> Array:
    """1 / (1 + exp(-x)) for each element."""
    return _run("sigmoid", input, 0.0, inplace)


@hosted
def hardsigmoid(input: Array, inplace: bool = False, *, slope: float = 1 / 6) -> Array:
    """`slope` * x + 1/2, clipped to [0, 1]. popnn's slope is 0.2. At the two corners the gradient is 0."""
    if not 0 < real("hardsigmoid", "slope", slope) < math.inf:
        raise ArgumentError(f"hardsigmoid: slope must be positive and finite, got {slope}.")
    return _run("hardsigmoid", input, 0.5 / slope, inplace)


@hosted
def tanh(input: Array, *, inplace: bool = False) -> Array:
    """The hyperbolic tangent of each element."""
    return _run("tanh", input, 0.0, inplace)


@hosted
def softsign(input: Array) -> Array:
    """x / (1 + |x|) for each element."""
    return _run("softsign", input)


@hosted
def gelu(input: Array, approximate: str = "none", *, inplace: bool = False) -> Array:
    """x times the normal distribution function of x, or an approximation with `approximate="tanh"`."""
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}.")
    return _run("gelu" if approximate == "none" else "gelu_tanh", input, 0.0, inplace)


@hosted
def silu(input: Array, inplace: bool = False) -> Array:
    """x * sigmoid(x) for each element, also called swish."""
    return _run("silu", input, 0.0, inplace)
