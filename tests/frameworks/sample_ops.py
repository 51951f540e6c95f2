"""Ops written in NumPy, so that the bridges are tested with no kernel in the way."""

from typing import NamedTuple

import numpy as np

from nervure._frameworks import apply
from nervure._op import Spec, float_dtype, op


def _scaled_product_cpu(out, a, b, *, scale):
    assert all(type(x) is np.ndarray and x.flags.c_contiguous for x in (a, b))
    out[...] = scale * a * b


@op(cpu=_scaled_product_cpu)
def sample_product(a: Spec, b: Spec, *, scale: float) -> Spec:
    return Spec(a.shape, float_dtype("product", a=a, b=b))


def product(a, b, scale=1.0):
    return apply(sample_product, a, b, scale=scale)


@sample_product.vjp("a")
def _(grad, b, scale):
    return product(grad, b, scale)


@sample_product.vjp("b")
def _(grad, a, scale):
    return product(grad, a, scale)


def _exp_and_peak_cpu(out, x):
    out[0][...], out[1][...], out[2][...] = np.exp(x), 2 * x, x.argmax()


@op(cpu=_exp_and_peak_cpu)
def sample_three(x: Spec) -> tuple[Spec, Spec, Spec]:
    return Spec(x.shape, x.dtype), Spec(x.shape, x.dtype), Spec((), np.dtype(np.int64))


@sample_three.vjp("x")
def _(grad, out_0):
    return (0 if grad[0] is None else product(grad[0], out_0)) + (0 if grad[1] is None else 2 * grad[1])


class Shuffle(NamedTuple):
    forward: np.ndarray
    back: np.ndarray


@op(cpu=lambda out, x, order: np.take(x, order.forward, 0, out))
def sample_shuffle(x: Spec, order: Shuffle) -> Spec:
    return Spec(x.shape, x.dtype)


@sample_shuffle.vjp("x")
def _(grad, order):
    return apply(sample_shuffle, grad, Shuffle(order.back, order.forward))


@op(cpu=lambda out, x, y, *, form: np.add(x, y, out))
def sample_partial(x: Spec, y: Spec, *, form: str) -> Spec:
    """No derivative for `y`, and one for `x` in two forms, of which "once" has no derivative itself."""
    return Spec(x.shape, x.dtype)


@sample_partial.vjp("x", form=("smooth",))
def _(grad):
    return grad


@sample_partial.vjp("x", form=("once",))
def _(grad):
    return apply(sample_partial, grad, np.zeros(grad.shape), form="never")
