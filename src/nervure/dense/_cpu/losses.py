"""Losses that compare two arrays element by element, summed in the same pass."""

from typing import Any

import numpy as np

from nervure._runtime import maths
from nervure._runtime.kernel import Floats, kernel
from nervure._runtime.launch import launch
from nervure._runtime.precision import HALVES
from nervure._runtime.simd import full, greater_of, iota, item, lanes, load, scalar, store, sum_lanes, where
from nervure._runtime.tracing import traced
from nervure._runtime.values import Value
from nervure.dense._checks import first_wrong
from nervure.errors import ArgumentError

_CHUNK = 1024  # elements in each partial sum
LEAST_VARIANCE = 1e-12  # this and the next are PyTorch's limits for probabilities of exactly 0 or 1
_LEAST_LOG = -100


# Each formula gives the loss and its slope in x; the compiler drops the one that is unused.
def _squared(x: Value, target: Value, _: Value) -> tuple[Value, Value]:
    return (x - target) * (x - target), 2 * (x - target)


def _absolute(x: Value, target: Value, _: Value) -> tuple[Value, Value]:
    return abs(x - target), where(x > target, 1, where(x < target, -1, x.like(0)))


def _binary(x: Value, target: Value, _: Value) -> tuple[Value, Value]:
    yes, no = greater_of(_LEAST_LOG, maths.log(x)), greater_of(_LEAST_LOG, maths.log1p(-x))
    return (target - 1) * no - target * yes, (x - target) / greater_of(LEAST_VARIANCE, x * (1 - x))


def _binary_logits(x: Value, target: Value, positive: Value) -> tuple[Value, Value]:
    negative, odds = 1 - target, maths.exp_nonpositive(-abs(x))
    # The weights of the class that the logit is for, and of the one that it is against.
    favoured, opposed = where(x > 0, positive, negative), where(x > 0, negative, positive)
    loss = (positive + negative) * maths.log1p(odds) + where(opposed == 0, 0, opposed * abs(x))
    slope = (opposed - favoured * odds) / (odds + 1)
    return loss, where(x > 0, slope, -slope)


_FORMULAS = {
    "mse_loss": _squared,
    "l1_loss": _absolute,
    "binary_cross_entropy": _binary,
    "binary_cross_entropy_with_logits": _binary_logits,
}
_NUMBERS = {name: number for number, name in enumerate(_FORMULAS)}


@traced
def _evaluate(x: Any, target: Any, positive: Any, at: Value, count: Value, kind: int, order: int) -> Value:
    operands = (load(array, at, count) for array in (x, target, target if positive is None else positive))
    return list(_FORMULAS.values())[kind](*operands)[order]


@kernel
def _forward(
    start: int,
    stop: int,
    out: Floats,
    x: Floats,
    target: Floats,
    positive: Floats,
    summed: bool,
    *,
    kind: int,
) -> None:
    for chunk in range(start, stop):
        total, end = full(x, 0), min((chunk + 1) * _CHUNK, len(x))
        for at in range(chunk * _CHUNK, end, lanes(x)):
            count = min(lanes(x), end - at)
            loss = _evaluate(x, target, positive, at, count, kind, 0)
            total += where(iota(loss) < count, loss, 0)
            if not summed:
                store(out, at, loss, count)
        if summed:
            store(out, chunk, sum_lanes(total))


@kernel
def _backward(
    start: int, stop: int, out: Floats, x: Floats, target: Floats, positive: Floats, grad: Floats,
    scale: float, *, kind: int,
) -> None:  # fmt: skip
    end, shared = min(stop * _CHUNK, len(x)), full(x, item(grad, 0) * scalar(x, scale))
    for at in range(start * _CHUNK, end, lanes(x)):
        count = min(lanes(x), end - at)
        factor = load(grad, at, count) if len(grad) > 1 else shared
        store(out, at, factor * _evaluate(x, target, positive, at, count, kind, 1), count)


@np.errstate(invalid="ignore")
def _check_probabilities(name: str, array: np.ndarray) -> None:
    # NumPy compares halves slowly, but those from +0 to 1 are in the order of their bits.
    if array.dtype in HALVES and array.view(np.uint16).max(initial=0) <= array.dtype.type(1).view(np.uint16):
        return
    if not (array.min(initial=0) >= 0 and array.max(initial=0) <= 1):
        found = first_wrong(name, array, ~((array >= 0) & (array <= 1)))
        hint = " For logits, use binary_cross_entropy_with_logits." if name == "input" else ""
        raise ArgumentError(f"binary_cross_entropy: {found}, but must be between 0 and 1.{hint}")


def forward(
    out: np.ndarray, x: np.ndarray, target: np.ndarray, positive: np.ndarray | None,
    *, kind: str, reduction: str,
) -> None:  # fmt: skip
    if kind == "binary_cross_entropy":
        _check_probabilities("input", x)
        _check_probabilities("target", target)
    chunks, summed = -(-x.size // _CHUNK), reduction != "none"
    results = np.empty(chunks, out.dtype) if summed else out
    launch(_forward, chunks, 2 * x.size, results, x, target, positive, summed, kind=_NUMBERS[kind])
    if reduction == "mean" and np.isinf(results).any():  # a partial sum may overflow where the mean does not
        results = np.empty(x.shape, out.dtype)
        launch(_forward, chunks, 2 * x.size, results, x, target, positive, False, kind=_NUMBERS[kind])
        with np.errstate(all="ignore"):
            out[()] = np.divide(results, x.size, dtype=np.float64).sum()
    elif summed:
        with np.errstate(all="ignore"):
            out[()] = results.sum(dtype=np.float64) / (x.size if reduction == "mean" else 1)


def backward(
    out: np.ndarray, x: np.ndarray, target: np.ndarray, positive: np.ndarray | None, grad: np.ndarray,
    *, kind: str, reduction: str,
) -> None:  # fmt: skip
    if x.size:
        chunks, scale = -(-x.size // _CHUNK), 1 / x.size if reduction == "mean" else 1.0
        launch(_backward, chunks, 3 * x.size, out, x, target, positive, grad, scale, kind=_NUMBERS[kind])
