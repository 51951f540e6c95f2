"""Elementwise functions, as a table of a forward function and one gradient rule for each operand.

A rule takes the gradient `g`, then by name whichever it needs of the operands `a`, `b` and the result `out`.
Only those are saved, and only for operands that require grad.
"""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from nervure._autograd import _gpu, _half
from nervure._autograd._arrays import POOLED_BYTES, Array, empty, library, quiet, reported, select
from nervure._autograd._operands import (
    BOOL,
    astype,
    floating,
    in_float32,
    operand,
    promote,
    together,
    unrounded,
    wrap,
)
from nervure._autograd._tape import mode, record, track
from nervure._autograd._tensor import Tensor
from nervure._device import is_resident
from nervure._runtime.precision import HALVES
from nervure.errors import ArgumentError, DTypeError

Rule = Callable[..., Tensor]
Unary = Callable[[Any], Tensor]

# These do not round a number beside a half tensor first: `x / 100_000` must not divide by infinity.
_ARITHMETIC = (np.add, np.subtract, np.multiply, np.divide, np.power)

_select = reported("where", select)


def _uses(rule: Rule | None, names: tuple[str, ...]) -> list[int]:
    """The places in `names` of what `rule` takes after the gradient."""
    return (
        [] if rule is None else [names.index(name) for name in list(inspect.signature(rule).parameters)[1:]]
    )


def _in_half(name: str, forward: Any, is_test: bool) -> dict[np.dtype[Any], Callable[..., Array]]:
    return {dtype: reported(name, _half.elementwise(forward, BOOL if is_test else dtype)) for dtype in HALVES}


def _undefined(name: str, dtype: np.dtype[Any], error: TypeError) -> DTypeError:
    message = f"{name} is not defined for {dtype}. Convert with to(dtype)."
    return error if isinstance(error, DTypeError) else DTypeError(message)


def _unary(forward: Any, rule: Rule | None = None, *, to_float: bool = False) -> Unary:
    name, uses = forward.__name__.lstrip("_"), _uses(rule, ("a", "out"))
    halved = _in_half(name, forward, rule is None)
    convert, on_host = floating if to_float else operand, reported(name, forward)

    @quiet
    def op(x: Any, /) -> Tensor:
        x = convert(x)
        a = x._data
        try:
            if not isinstance(a, ndarray):
                out = wrap(_gpu.elementwise.unary(forward, a))
            elif a.dtype in halved:
                out = wrap(halved[a.dtype](a))
            elif a.nbytes >= POOLED_BYTES and rule is not None and a.flags.c_contiguous:
                out = wrap(on_host(a, out=empty(a.shape, a.dtype)))
            else:
                out = wrap(np.asarray(on_host(a)))
        except TypeError as error:
            raise _undefined(name, x.dtype, error) from None
        if rule is None or x._node is None:
            return out
        return track(name, out, x, rule, *[(x, out)[i] for i in uses])

    op.__name__ = op.__qualname__ = name
    return op


def _binary(forward: Any, *rules: Rule, to_float: bool = False) -> Callable[[Any, Any], Tensor]:
    name, uses = forward.__name__, [_uses(rule, ("a", "b", "out")) for rule in rules]
    halved, arithmetic = _in_half(name, forward, not rules), forward in _ARITHMETIC
    on_host = reported(name, forward)

    def backward(grads: Any, saved: Any, needs: tuple[bool, ...]) -> list[Tensor | None]:
        return [rules[k](grads[0], *[saved[i] for i in uses[k]]) if needs[k] else None for k in (0, 1)]

    @quiet
    def op(first: Any, second: Any, /) -> Tensor:
        x1, x2 = promote(first, second, to_float)
        a, b = x1._data, x2._data
        try:
            if not (isinstance(a, ndarray) and isinstance(b, ndarray)):
                if (dtype := x1.dtype) in halved and arithmetic:
                    x1, x2 = together(unrounded(first, x1), unrounded(second, x2))
                out = wrap(_gpu.elementwise.binary(forward, dtype, x1._data, x2._data))
            elif a.dtype in halved:
                if arithmetic:
                    x1, x2 = unrounded(first, x1), unrounded(second, x2)
                out = wrap(halved[a.dtype](x1._data, x2._data))
            elif (a.nbytes >= POOLED_BYTES or b.nbytes >= POOLED_BYTES) and rules and a.dtype.kind == "f":
                out = wrap(on_host(a, b, out=empty(np.broadcast_shapes(a.shape, b.shape), a.dtype)))
            else:
                out = wrap(np.asarray(on_host(a, b)))
        except ValueError as error:
            raise ArgumentError(f"{name} of shapes {x1.shape} and {x2.shape}: {error}") from None
        except TypeError as error:
            raise _undefined(name, x1.dtype, error) from None
        if (x1._node is not None or x2._node is not None) and rules and mode.enabled:
            kept = (uses[0] if x1._node else []) + (uses[1] if x2._node else [])
            saved = kept and (
                x1 if 0 in kept else None,
                x2 if 1 in kept else None,
                out if 2 in kept else None,
            )
            record(name, (out,), (x1, x2), saved or (), backward)
        return out

    op.__name__ = op.__qualname__ = name
    return op


def _reaches_gpu(x: Any) -> bool:
    return not isinstance(x._data, ndarray) if isinstance(x, Tensor) else is_resident(x)


@quiet
def where(condition: Any, x1: Any, x2: Any, /) -> Tensor:
    """Elements of `x1` where `condition` holds and of `x2` elsewhere, all three broadcast together."""
    condition, choose = operand(condition), _select
    if _reaches_gpu(condition) or _reaches_gpu(x1) or _reaches_gpu(x2):
        branches = [x if np.isscalar(x) else operand(x) for x in (x1, x2)]
        (condition, x1, x2), choose = together(condition, *branches), _gpu.elementwise.select
    if condition.dtype != BOOL:
        condition = astype(condition, BOOL)
    x1, x2 = promote(x1, x2)
    try:
        out = wrap(choose(condition._data, x1._data, x2._data))
    except ValueError:
        shapes = f"{condition.shape}, {x1.shape} and {x2.shape}"
        raise ArgumentError(f"where: shapes {shapes} cannot be broadcast together.") from None
    if (x1._node is not None or x2._node is not None) and mode.enabled:
        record("where", (out,), (x1, x2), (condition,), _where_backward)
    return out


def _where_backward(grads: Any, saved: Any, needs: tuple[bool, ...]) -> list[Tensor | None]:
    (g,), (condition,) = grads, saved
    return [where(condition, g, 0) if needs[0] else None, where(condition, 0, g) if needs[1] else None]


def clip(x: Any, /, min: Any = None, max: Any = None) -> Tensor:
    """`x` held between `min` and `max`. On a bound, the gradient goes to `x`."""
    if min is None and max is None:
        return operand(x).clone()
    x = x if min is None else _clip_below(x, min)
    return x if max is None else _clip_above(x, max)


@in_float32
def rsqrt(x: Tensor, /) -> Tensor:
    """`1 / sqrt(x)`."""
    return reciprocal(sqrt(x))


def _sigmoid(a: Array, out: Array | None = None) -> Array:
    return np.reciprocal(1 + np.exp(-a), out=out)


def _relu(a: Array, out: Array | None = None) -> Array:
    return np.maximum(a, a.dtype.type(0), out=out)


def _flat(g: Tensor) -> Tensor:
    return wrap(library(g._data).zeros_like(g._data))


def _share(g: Tensor, loses: Tensor, ties: Tensor) -> Tensor:
    return where(loses, 0, where(ties, g / 2, g))


def _pow_base(g: Tensor, a: Tensor, b: Tensor) -> Tensor:
    # Both forms avoid 0 * 0 ** -1, which would be NaN where the derivative is 0.
    if b.ndim or b.requires_grad or _reaches_gpu(b):
        return g * b * a ** where((a == 0) & (b == 0), 0, b - 1)
    exponent = b.item()
    return _flat(g) if exponent == 0 else g * exponent * (a if exponent == 2 else a ** (exponent - 1))


add = _binary(np.add, lambda g: g, lambda g: g)
subtract = _binary(np.subtract, lambda g: g, lambda g: -g)
multiply = _binary(np.multiply, lambda g, b: g * b, lambda g, a: g * a)
divide = _binary(np.divide, lambda g, b: g / b, lambda g, a, b: -g * (a / b / b), to_float=True)
floor_divide = _binary(np.floor_divide, _flat, _flat)
remainder = _binary(np.remainder, lambda g: g, lambda g, a, b: -g * (a // b))
pow = _binary(np.power, _pow_base, lambda g, a, b, out: g * out * log(where((a == 0) & (b >= 0), 1, a)))
maximum = _binary(
    np.maximum, lambda g, a, b: _share(g, a < b, a == b), lambda g, a, b: _share(g, a > b, a == b)
)
minimum = _binary(
    np.minimum, lambda g, a, b: _share(g, a > b, a == b), lambda g, a, b: _share(g, a < b, a == b)
)
_clip_below = _binary(np.maximum, lambda g, a, b: where(a >= b, g, 0), lambda g, a, b: where(a < b, g, 0))
_clip_above = _binary(np.minimum, lambda g, a, b: where(a <= b, g, 0), lambda g, a, b: where(a > b, g, 0))
logaddexp = _binary(
    np.logaddexp, lambda g, a, b: g * sigmoid(a - b), lambda g, a, b: g * sigmoid(b - a), to_float=True
)
atan2 = _binary(
    np.arctan2,
    lambda g, a, b: g * b / (a * a + b * b),
    lambda g, a, b: -g * a / (a * a + b * b),
    to_float=True,
)

equal, not_equal = _binary(np.equal), _binary(np.not_equal)
less, less_equal = _binary(np.less), _binary(np.less_equal)
greater, greater_equal = _binary(np.greater), _binary(np.greater_equal)
logical_and, logical_or, logical_xor = map(_binary, (np.logical_and, np.logical_or, np.logical_xor))
bitwise_and, bitwise_or, bitwise_xor = map(_binary, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))

positive = _unary(np.positive, lambda g: g)
negative = _unary(np.negative, lambda g: -g)
abs = _unary(np.abs, lambda g, a: g * sign(a))
relu = _unary(_relu, lambda g, out: where(out != 0, g, 0))
square = _unary(np.square, lambda g, a: g * 2 * a)
sqrt = _unary(np.sqrt, lambda g, out: g / (2 * out), to_float=True)
reciprocal = _unary(np.reciprocal, lambda g, out: -g * out * out, to_float=True)
exp = _unary(np.exp, lambda g, out: g * out, to_float=True)
expm1 = _unary(np.expm1, lambda g, out: g * (out + 1), to_float=True)
log: Unary = _unary(np.log, lambda g, a: g / a, to_float=True)
log1p = _unary(np.log1p, lambda g, a: g / (1 + a), to_float=True)
log2 = _unary(np.log2, lambda g, a: g / (a * math.log(2)), to_float=True)
log10 = _unary(np.log10, lambda g, a: g / (a * math.log(10)), to_float=True)
sin = _unary(np.sin, lambda g, a: g * cos(a), to_float=True)
cos: Unary = _unary(np.cos, lambda g, a: -g * sin(a), to_float=True)
tan = _unary(np.tan, lambda g, out: g * (1 + out * out), to_float=True)
asin = _unary(np.arcsin, lambda g, a: g / sqrt(1 - a * a), to_float=True)
acos = _unary(np.arccos, lambda g, a: -g / sqrt(1 - a * a), to_float=True)
atan = _unary(np.arctan, lambda g, a: g / (1 + a * a), to_float=True)
sinh = _unary(np.sinh, lambda g, a: g * cosh(a), to_float=True)
cosh: Unary = _unary(np.cosh, lambda g, a: g * sinh(a), to_float=True)
tanh = _unary(np.tanh, lambda g, out: g * (1 - out * out), to_float=True)
sigmoid: Unary = _unary(_sigmoid, lambda g, out: g * out * (1 - out), to_float=True)
sign: Unary = _unary(np.sign, _flat)
floor, ceil = _unary(np.floor, _flat), _unary(np.ceil, _flat)
round, trunc = _unary(np.round, _flat), _unary(np.trunc, _flat)

isnan, isinf, isfinite = _unary(np.isnan), _unary(np.isinf), _unary(np.isfinite)
logical_not, bitwise_invert = _unary(np.logical_not), _unary(np.invert)
