"""Every activation and its first two derivatives, from one table and one kernel."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nervure._runtime import maths
from nervure._runtime.kernel import Floats, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import block, fma, greater_of, lanes, lesser_of, load, where
from nervure._runtime.tracing import traced
from nervure._runtime.values import Value
from nervure.dense._cpu.streaming import put, streams

# A formula gives the value, the slope and the slope's derivative; the compiler drops the two that are unused.
Formula = Callable[[Value, Value], tuple[Any, Any, Any]]

# These take their derivatives from their result, which the next layer keeps anyway.
FROM_OUTPUT = ("relu", "sigmoid", "tanh")
PIECEWISE_LINEAR = ("relu", "leaky_relu", "hardsigmoid")

_SATURATED = 1000.0  # every gate is exactly 0 or 1 out here, and clipping to it avoids infinity times zero
_CHUNK = 256
_PARTS = 4  # a formula is one long chain, so several run side by side


def _relu(x: Value, _: Value) -> tuple[Any, Any, Any]:
    return greater_of(0, x), where(x <= 0, 0, x.like(1)), 0


def _leaky_relu(x: Value, slope: Value) -> tuple[Any, Any, Any]:
    return where(x > 0, x, x * slope), where(x > 0, 1, slope), 0


def _hardsigmoid(x: Value, edge: Value) -> tuple[Any, Any, Any]:
    return maths.clip(x + edge, 0, 2 * edge) / (2 * edge), where(abs(x) < edge, 0.5 / edge, 0), 0


def _sigmoid(x: Value, _: Value) -> tuple[Any, Any, Any]:
    return maths.sigmoid(x), x * (1 - x), 1 - 2 * x


def _tanh(x: Value, _: Value) -> tuple[Any, Any, Any]:
    return maths.tanh(x), fma(-x, x, 1), -2 * x


def _elu(x: Value, alpha: Value) -> tuple[Any, Any, Any]:
    bend = alpha * maths.exp_nonpositive(lesser_of(0, x))
    return where(x > 0, x, alpha * maths.expm1(x)), where(x > 0, 1, bend), where(x > 0, 0, bend)


def _softsign(x: Value, _: Value) -> tuple[Any, Any, Any]:
    finite, inverse = maths.clip(x, -1e30, 1e30), 1 / (abs(x) + 1)
    return finite / (abs(finite) + 1), inverse * inverse, -2 * maths.copysign(inverse, x) * inverse * inverse


def _gelu(x: Value, _: Value) -> tuple[Any, Any, Any]:
    # The tail comes from erfc, so it keeps the digits that 1 + erf would cancel.
    end = 14.0 if x.bits == 32 else 39.0  # the density is zero beyond it
    size = lesser_of(end, abs(x))
    # The tail is `bell * ratio`. That is `maths.erfcx`, with its scales folded into the constants.
    pivot = maths._ERFC_PIVOT[x.bits] * math.sqrt(2)
    inverse, coefficients = 1 / (size + pivot), [c * math.sqrt(0.5) for c in maths._ERFC[x.bits]]
    ratio = maths.polynomial(fma(inverse, -2 * pivot, 1), coefficients) * inverse
    bell, height = maths.exp_nonpositive(-0.5 * size * size), (2 * math.pi) ** -0.5
    slope = bell * fma(size, -height, ratio)  # at -size
    value = fma(-size * bell, ratio, greater_of(0, x))
    return value, where(x < 0, slope, 1 - slope), bell * fma(-height * size, size, 2 * height)


def _gated(linear: float, cubic: float) -> Formula:
    """x * sigmoid(linear * x + cubic * x**3)."""

    def formula(x: Value, _: Value) -> tuple[Any, Any, Any]:
        floored = greater_of(-_SATURATED, x)
        near = lesser_of(_SATURATED, floored)
        inner = near * fma(near * near, cubic, linear) if cubic else near * linear
        rate = fma(near * near, 3 * cubic, linear) if cubic else near.like(linear)
        odds = maths.exp_nonpositive(-abs(inner))
        larger = 1 / (odds + 1)
        gate, spread = where(x > 0, larger, odds * larger), odds * larger * larger
        bend = 2 * rate + near * (6 * cubic * near + rate * rate * (1 - 2 * gate))
        return floored * gate, fma(near * rate, spread, gate), spread * bend

    return formula


FORMULAS: dict[str, Formula] = {
    "relu": _relu,
    "leaky_relu": _leaky_relu,
    "hardsigmoid": _hardsigmoid,
    "sigmoid": _sigmoid,
    "tanh": _tanh,
    "elu": _elu,
    "softsign": _softsign,
    "gelu": _gelu,
    "gelu_tanh": _gated(math.sqrt(8 / math.pi), 0.044715 * math.sqrt(8 / math.pi)),
    "silu": _gated(1, 0),
}
_NUMBERS = {name: number for number, name in enumerate(FORMULAS)}


@traced
def _evaluate(
    out: Any,
    x: Any,
    grad: Any,
    at: Value,
    tile: Any,
    parameter: Value,
    streamed: Value,
    kind: int,
    order: int,
) -> None:
    name, value = list(FORMULAS)[kind], load(x, at, tile)
    result = value.like(FORMULAS[name](value, value.like(parameter))[order])
    if order:
        product = result * load(grad, at, tile)
        # A flat piece stops even an infinite gradient.
        result = where(result == 0, 0, product) if name in PIECEWISE_LINEAR else product
    put(out, at, result, tile, streamed)


@kernel
def _activate(
    start: int, stop: int, out: Floats, x: Floats, grad: Floats, parameter: float, streamed: int,
    *, kind: int, order: int,
) -> None:  # fmt: skip
    first, end, tile = start * _CHUNK, min(stop * _CHUNK, len(x)), block(x, _PARTS)
    rest = end - (end - first) % len(tile)
    for at in range(first, rest, len(tile)):
        _evaluate(out, x, grad, at, tile, parameter, streamed, kind, order)
    for at in range(rest, end, lanes(x)):
        _evaluate(out, x, grad, at, min(lanes(x), end - at), parameter, streamed, kind, order)


def activate(
    out: np.ndarray,
    x: np.ndarray,
    grad: np.ndarray | None = None,
    *,
    kind: str,
    parameter: float,
    order: int = 0,
) -> None:
    """The function itself, or `grad` times its derivative of that order."""
    work = x.size if kind in PIECEWISE_LINEAR else 3 * x.size
    chunks, streamed = -(-x.size // _CHUNK), streams(out, _CHUNK)
    launch(_activate, chunks, work, out, x, grad, parameter, streamed, kind=_NUMBERS[kind], order=order)
