"""Activations and softmax, by PyTorch's kernels. The table is that of `_cpu.activations`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from nervure._device.ops import entry
from nervure._device.tensors import wide
from nervure._op import Spec

aten = torch.ops.aten
_TANH_SCALE = math.sqrt(8 / math.pi)


class _Formula(NamedTuple):
    value: Callable[[Tensor, float], Tensor]
    pulled: Callable[[Tensor, Tensor, float], Tensor]  # a gradient times the slope at a point
    bend: Callable[[Tensor, float], Tensor] | None = None  # the slope's derivative, unless that is zero


def _hardsigmoid(x: Tensor, edge: float) -> Tensor:
    return functional.hardsigmoid(x if edge == 3 else x * (3 / edge))


def _hardsigmoid_pulled(grad: Tensor, x: Tensor, edge: float) -> Tensor:
    if edge == 3 and x.dtype is not torch.float64:  # PyTorch's sixth is a float32
        return aten.hardsigmoid_backward(grad, x)
    return torch.where(x.abs() < edge, grad * (0.5 / edge), 0)


def _gated_bend(x: Tensor, linear: float, cubic: float) -> Tensor:
    """Of x * sigmoid(linear * x + cubic * x**3)."""
    x = x.clamp(-1000, 1000)
    inner, rate = x * (linear + cubic * x * x), linear + 3 * cubic * x * x
    gate, rest = inner.sigmoid(), (-inner).sigmoid()
    return gate * rest * (2 * rate + x * (6 * cubic * x + rate * rate * (rest - gate)))


def _gelu_bend(x: Tensor, _: float) -> Tensor:
    square = x.clamp(-40, 40).square()
    return (-0.5 * square).exp() * (2 - square) / math.sqrt(2 * math.pi)


_FORMULAS = {
    "relu": _Formula(lambda x, _: x.relu(), lambda grad, y, _: aten.threshold_backward(grad, y, 0)),
    "leaky_relu": _Formula(
        functional.leaky_relu, lambda grad, x, slope: aten.leaky_relu_backward(grad, x, slope, False)
    ),
    "hardsigmoid": _Formula(_hardsigmoid, _hardsigmoid_pulled),
    "sigmoid": _Formula(
        lambda x, _: x.sigmoid(), lambda grad, y, _: aten.sigmoid_backward(grad, y), lambda y, _: 1 - 2 * y
    ),
    "tanh": _Formula(
        lambda x, _: x.tanh(), lambda grad, y, _: aten.tanh_backward(grad, y), lambda y, _: -2 * y
    ),
    "elu": _Formula(
        functional.elu,
        lambda grad, x, alpha: aten.elu_backward(grad, alpha, 1, 1, False, x),
        lambda x, alpha: torch.where(x > 0, 0, alpha * x.exp()),
    ),
    "softsign": _Formula(
        lambda x, _: functional.softsign(x),
        lambda grad, x, _: grad / (x.to(wide(x.dtype)).abs() + 1).square(),
        lambda x, _: -2 * (x.abs() + 1).pow(-3).copysign(x),
    ),
    "gelu": _Formula(
        lambda x, _: functional.gelu(x), lambda grad, x, _: aten.gelu_backward(grad, x), _gelu_bend
    ),
    "gelu_tanh": _Formula(
        lambda x, _: functional.gelu(x, approximate="tanh"),
        lambda grad, x, _: aten.gelu_backward(grad, x, approximate="tanh"),
        lambda x, _: _gated_bend(x, _TANH_SCALE, 0.044715 * _TANH_SCALE),
    ),
    "silu": _Formula(
        lambda x, _: functional.silu(x),
        lambda grad, x, _: aten.silu_backward(grad, x),
        lambda x, _: _gated_bend(x, 1, 0),
    ),
}


@entry("PyTorch", strided=True)
def activation(spec: Spec, input: Tensor, *, kind: str, parameter: float) -> Tensor:
    return _FORMULAS[kind].value(input, parameter)


@entry("PyTorch", strided=True)
def activation_derivative(
    spec: Spec, point: Tensor, factor: Tensor, *, kind: str, parameter: float, order: int
) -> Tensor:
    _, pulled, bend = _FORMULAS[kind]
    if order == 1:
        return pulled(factor, point, parameter)
    return torch.zeros_like(point) if bend is None else factor * bend(point.to(wide(point.dtype)), parameter)


@entry("PyTorch")
def axis_softmax(spec: Spec, input: Tensor, *, axis: int, scale: float, log: bool) -> Tensor:
    if log:
        return input.log_softmax(axis)
    return input.softmax(axis) if scale == 1 else input.softmax(axis, wide(input.dtype)).mul_(scale)


@entry("PyTorch")
def axis_softmax_grad(
    spec: Spec, result: Tensor, upstream: Tensor, *, axis: int, scale: float, log: bool
) -> Tensor:
    if log:
        return aten._log_softmax_backward_data(upstream, result, axis, result.dtype)
    if scale != 1:
        result, upstream = result.to(wide(result.dtype)) / scale, upstream.to(wide(result.dtype)) * scale
    return aten._softmax_backward_data(upstream, result, axis, result.dtype)
