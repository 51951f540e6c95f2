"""The two convolution ops. The derivatives of each are the two ops again, to any order."""

import numpy as np

from nervure._frameworks import apply, bridge_of
from nervure._op import Array, Cost, Spec, any_float_dtype, op
from nervure._primitives.bias import bias_gradient
from nervure._primitives.checks import mixed_dtype
from nervure._runtime.convert import convert_into, widened
from nervure._runtime.precision import HALVES, wide
from nervure.dense._cpu.conv import choice
from nervure.dense._cpu.conv.geometry import Geometry
from nervure.errors import ArgumentError

Sizes = tuple[int, ...]


def geometry(
    x: Spec | np.ndarray, channels: int, size: Sizes, kernel: Sizes,
    stride: Sizes, padding: Sizes, dilation: Sizes, groups: int, transposed: bool,
) -> Geometry:  # fmt: skip
    """What a plan depends on, for the input `x` and an output of shape (batch, channels, *size)."""
    return Geometry(
        x.shape[0], groups, x.shape[1] // groups, channels // groups, x.shape[2:], size, kernel,
        stride, padding, dilation, transposed, wide(x.dtype).itemsize, x.dtype in HALVES,
    )  # fmt: skip


def _convolution_cpu(
    out: np.ndarray, x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None,
    *, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int, transposed: bool,
) -> None:  # fmt: skip
    bias = np.zeros(out.shape[1], wide(out.dtype)) if bias is None else widened(bias)
    if out.size and x.size:
        g = geometry(x, out.shape[1], size, weight.shape[2:], stride, padding, dilation, groups, transposed)
        choice.run(g, False, x, out, weight, bias)
    else:
        convert_into(out, np.broadcast_to(bias.reshape(len(bias), *[1] * len(size)), out.shape))


@op(cpu=_convolution_cpu, gpu="conv.convolution", half=("x", "weight"), lowers=True)
def convolution(
    x: Spec, weight: Spec, bias: Spec | None,
    *, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int, transposed: bool,
) -> Spec:  # fmt: skip
    """Output `o` meets input `o * stride - padding + tap * dilation`; transposed, the two change places.

    `size` is the output's spatial shape, which is free: whatever lies outside an array takes no part.
    """
    name = f"conv{'_transpose' * transposed}{len(size)}d"
    dtype = mixed_dtype(name, ("bias",), input=x, weight=weight, bias=bias)
    inputs, outputs = weight.shape[1] * groups, weight.shape[0]
    if transposed:
        inputs, outputs = outputs, inputs
    if weight.shape[0] % groups:
        raise ArgumentError(
            f"{name}: groups={groups} must divide the first axis of weight, of shape {weight.shape}."
        )
    if x.shape[1] != inputs:
        raise ArgumentError(
            f"{name}: a weight of shape {weight.shape} with groups={groups} needs an input of "
            f"{inputs} channels, got {x.shape[1]}. Channels come before the spatial axes."
        )
    if bias is not None and bias.shape != (outputs,):
        raise ArgumentError(f"{name}: bias must have shape {(outputs,)}, got {bias.shape}.")
    return Spec((x.shape[0], outputs, *size), dtype)


@convolution.cost
def _(
    x: np.ndarray, weight: np.ndarray, out: Spec,
    stride: Sizes, padding: Sizes, dilation: Sizes, groups: int, transposed: bool,
) -> Cost:  # fmt: skip
    g = geometry(
        x, out.shape[1], out.shape[2:], weight.shape[2:], stride, padding, dilation, groups, transposed
    )
    return choice.cost(g, False)


def _weight_gradient_cpu(
    out: tuple[np.ndarray, np.ndarray], x: np.ndarray, upstream: np.ndarray,
    *, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int,
) -> None:  # fmt: skip
    if x.size and upstream.size:
        g = geometry(
            x, upstream.shape[1], upstream.shape[2:], kernel, stride, padding, dilation, groups, False
        )
        choice.run(g, True, x, upstream, *out)
    else:
        out[0][...], out[1][...] = 0, upstream.sum((0, *range(2, upstream.ndim)), out[1].dtype)


@op(cpu=_weight_gradient_cpu, gpu="conv.convolution_weight_gradient", half=("x", "upstream"))
def convolution_weight_gradient(
    x: Spec, upstream: Spec, *, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int
) -> tuple[Spec, Spec]:
    """The gradients of a plain convolution's weight and bias, from its input and its output's gradient."""
    dtype = any_float_dtype("convolution", input=x, gradient=upstream)
    weight = Spec((upstream.shape[1], x.shape[1] // groups, *kernel), dtype)
    return weight, Spec(upstream.shape[1:2], wide(dtype))


@convolution_weight_gradient.cost
def _(
    x: np.ndarray, upstream: np.ndarray, kernel: Sizes,
    stride: Sizes, padding: Sizes, dilation: Sizes, groups: int,
) -> Cost:  # fmt: skip
    g = geometry(x, upstream.shape[1], upstream.shape[2:], kernel, stride, padding, dilation, groups, False)
    return choice.cost(g, True)


@convolution.vjp("x")
def _(
    grad: Array, weight: Array, x_shape: Sizes,
    stride: Sizes, padding: Sizes, dilation: Sizes, groups: int, transposed: bool,
) -> Array:  # fmt: skip
    return apply(
        convolution, grad, weight, None, transposed=not transposed,
        size=x_shape[2:], stride=stride, padding=padding, dilation=dilation, groups=groups,
    )  # fmt: skip


@convolution.vjp("weight", "bias")
def _(
    grad: Array, x: Array, weight_shape: Sizes, needs: tuple[bool, bool],
    stride: Sizes, padding: Sizes, dilation: Sizes, groups: int, transposed: bool,
) -> tuple[Array, Array]:  # fmt: skip
    weight = bias = None
    if needs[0]:
        weight, bias = apply(
            convolution_weight_gradient, *((grad, x) if transposed else (x, grad)),
            kernel=weight_shape[2:], stride=stride, padding=padding, dilation=dilation, groups=groups,
        )  # fmt: skip
    if needs[1] and (transposed or not needs[0]):
        bias = bias_gradient(grad)
    return weight, bias


@convolution_weight_gradient.vjp("x")
def _(
    grad: tuple[Array, Array], upstream: Array, x_shape: Sizes,
    stride: Sizes, padding: Sizes, dilation: Sizes, groups: int,
) -> Array:  # fmt: skip
    if grad[0] is None:
        return None
    return apply(
        convolution, upstream, grad[0], None,
        size=x_shape[2:], stride=stride, padding=padding, dilation=dilation, groups=groups, transposed=True,
    )  # fmt: skip


@convolution_weight_gradient.vjp("upstream")
def _(
    grad: tuple[Array, Array], x: Array, upstream_shape: Sizes,
    stride: Sizes, padding: Sizes, dilation: Sizes, groups: int,
) -> Array:  # fmt: skip
    size = upstream_shape[2:]
    if grad[0] is None:
        spread = grad[1].reshape(upstream_shape[1], *[1] * len(size))
        return bridge_of("backward", grad=spread).namespace.broadcast_to(spread, upstream_shape)
    return apply(
        convolution, x, *grad,
        size=size, stride=stride, padding=padding, dilation=dilation, groups=groups, transposed=False,
    )  # fmt: skip
