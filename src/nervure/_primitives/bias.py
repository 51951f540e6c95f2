"""What products share about a bias, which may stay float32 beside half-precision operands."""

import math

import numpy as np

from nervure._frameworks import apply, bridge_of
from nervure._op import Array, Cost, Spec, any_float_dtype, op
from nervure._runtime.precision import wide
from nervure._runtime.sums import channel_sums


@op(cpu=lambda out, x: channel_sums(x, out), gpu="products.channel_totals", half=("x",))
def channel_totals(x: Spec) -> Spec:
    return Spec(x.shape[1:2], wide(any_float_dtype("the gradient of a bias", gradient=x)))


@channel_totals.cost
def _(x: np.ndarray) -> Cost:
    return Cost(math.prod(x.shape))


@channel_totals.vjp("x")
def _(grad: Array, x_shape: tuple[int, ...]) -> Array:
    spread = grad.reshape(x_shape[1], *[1] * (len(x_shape) - 2))
    return bridge_of("backward", grad=spread).namespace.broadcast_to(spread, x_shape)


def bias_gradient(grad: Array) -> Array:
    """The sum of `grad` (N, C, ...) over all axes but C. NumPy would add half precision in half precision."""
    if grad.dtype.itemsize == 2:
        return apply(channel_totals, grad)
    return grad.sum((0, *range(2, grad.ndim)))
