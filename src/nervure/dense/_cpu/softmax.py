"""Softmax and log-softmax along any axis, and their gradients."""

from typing import Any

import numpy as np

from nervure._op import FLOAT32
from nervure._runtime import maths
from nervure._runtime.kernel import Floats, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime.precision import HALVES
from nervure._runtime.simd import fma, scalar
from nervure._runtime.tracing import traced
from nervure._runtime.values import Value
from nervure.dense._cpu.lines import Axis, Line, cut

_MOST_KEPT = 1 << 17  # exponentials; more would leave the cache, and are quicker to compute again


@traced
def _normalise(out: Any, x: Any, kept: Any, number: Value, axis: Any, scale: Value, log: bool) -> None:
    line = Line(x, number, axis, kept)
    line.fetch(x)
    peak = line.peak()
    if log:
        # Subtracted one after the other, since a huge peak would swallow the logarithm.
        shift = maths.log(line.exponentials(peak))
        line.each(lambda step: step.store(out, step.load(x) - peak - shift))
    else:
        # The exponentials wait for their sum in `out` or its panel, unless that would round them.
        kept = kept if out.half and axis[-1] is None else out
        factor = scalar(x, scale) / line.exponentials(peak, kept)
        if kept is None:
            line.each(lambda step: step.store(out, maths.exp_nonpositive(step.load(x) - peak) * factor))
        else:
            line.each(lambda step: step.store(out, step.load(kept) * factor))
    line.deliver(out)


@traced
def _pull_back(out: Any, y: Any, grad: Any, number: Value, axis: Any, scale: Value, log: bool) -> None:
    line = Line(y, number, axis)
    line.fetch(y, grad)
    if log:
        total = line.sum(lambda step: step.load(grad))
        line.each(
            lambda step: step.store(out, fma(maths.exp_nonpositive(step.load(y)), -total, step.load(grad)))
        )
    else:
        mean = line.sum(lambda step: step.load(grad) * step.load(y)) / scalar(y, scale)
        line.each(lambda step: step.store(out, step.load(y) * (step.load(grad) - mean)))
    line.deliver(out)


@kernel
def _forward(
    start: int, stop: int, out: Floats, x: Floats, length: int, across: int | None, tile: Any, panel: Floats,
    kept: Floats, scale: float, *, log: bool,
) -> None:  # fmt: skip
    for number in range(start, stop):
        _normalise(out, x, kept, number, (length, across, tile, panel), scale, log)


@kernel
def _backward(
    start: int, stop: int, out: Floats, y: Floats, grad: Floats, length: int, across: int | None, tile: Any,
    panel: Floats, scale: float, *, log: bool,
) -> None:  # fmt: skip
    for number in range(start, stop):
        _pull_back(out, y, grad, number, (length, across, tile, panel), scale, log)


def exponentials_room(x: np.ndarray, form: Axis, log: bool) -> Scratch | None:
    """Where one item's exponentials are kept, if the result is too narrow for them."""
    if x.dtype not in HALVES or log or form.panel is not None:
        return None
    size = form.length * (1 if form.tile is None else form.tile.lanes * form.tile.parts)
    return Scratch(size, FLOAT32) if size <= _MOST_KEPT else None


def forward(out: np.ndarray, x: np.ndarray, *, axis: int, scale: float, log: bool) -> None:
    if x.size:
        items, form = cut(x, axis)
        kept = exponentials_room(x, form, log)
        launch(_forward, items, 3 * x.size + 32 * items, out, x, *form, kept, scale, log=log)


def backward(out: np.ndarray, y: np.ndarray, grad: np.ndarray, *, axis: int, scale: float, log: bool) -> None:
    if y.size:
        items, form = cut(y, axis)
        launch(_backward, items, 2 * y.size + 32 * items, out, y, grad, *form, scale, log=log)
