"""Softmax and log-softmax along any axis, and their gradients."""

from typing import Any

import numpy as np

from nervure._runtime import maths
from nervure._runtime.kernel import Floats, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import fma, scalar
from nervure._runtime.tracing import traced
from nervure._runtime.values import Value
from nervure.dense._cpu.lines import Line, cut, locate


@traced
def _normalise(out: Any, x: Any, place: Any, scale: Value, log: bool) -> None:
    line = Line(x, place)
    peak = line.peak()
    if log:
        # Subtracted one after the other, since a huge peak would swallow the logarithm.
        shift = maths.log(line.exponentials(peak))
        line.each(lambda step: step.store(out, step.load(x) - peak - shift))
    else:
        factor = scalar(x, scale) / line.exponentials(peak, out)
        line.each(lambda step: step.store(out, step.load(out) * factor))


@traced
def _pull_back(out: Any, y: Any, grad: Any, place: Any, scale: Value, log: bool) -> None:
    line = Line(y, place)
    if log:
        total = line.sum(lambda step: step.load(grad))
        line.each(
            lambda step: step.store(out, fma(maths.exp_nonpositive(step.load(y)), -total, step.load(grad)))
        )
    else:
        mean = line.sum(lambda step: step.load(grad) * step.load(y)) / scalar(y, scale)
        line.each(lambda step: step.store(out, step.load(y) * (step.load(grad) - mean)))


@kernel
def _forward(
    start: int, stop: int, out: Floats, x: Floats, length: int, inner: int | None, scale: float, *, log: bool
) -> None:
    for number in range(start, stop):
        _normalise(out, x, locate(x, number, length, inner), scale, log)


@kernel
def _backward(
    start: int, stop: int, out: Floats, y: Floats, grad: Floats, length: int, inner: int | None, scale: float,
    *, log: bool,
) -> None:  # fmt: skip
    for number in range(start, stop):
        _pull_back(out, y, grad, locate(y, number, length, inner), scale, log)


def forward(out: np.ndarray, x: np.ndarray, *, axis: int, scale: float, log: bool) -> None:
    if x.size:
        items, length, inner = cut(x, axis)
        launch(_forward, items, 3 * x.size + 32 * items, out, x, length, inner, scale, log=log)


def backward(out: np.ndarray, y: np.ndarray, grad: np.ndarray, *, axis: int, scale: float, log: bool) -> None:
    if y.size:
        items, length, inner = cut(y, axis)
        launch(_backward, items, 2 * y.size + 32 * items, out, y, grad, length, inner, scale, log=log)
