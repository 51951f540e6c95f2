"""One pass over a parameter, its gradient and its state. State that an option turns off is empty.

An item is `RUN` elements, a whole number of vectors at any width, so only the very last vector is partial.
"""

from typing import Any

import numpy as np

from nervure._runtime.kernel import Floats, Kernel, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import fma, lanes, load, maximum, sqrt, store, where
from nervure._runtime.tracing import traced

RUN = 64
_ABSENT = {np.dtype(dtype): np.empty(0, dtype) for dtype in (np.float32, np.float64)}


def update(rule: Kernel, weight: np.ndarray, *arguments: Any) -> None:
    """Run `rule`. Every array has the size and dtype of `weight`, or is None."""
    absent = _ABSENT[weight.dtype]  # so that options share one compiled kernel
    launch(
        rule,
        -(-weight.size // RUN),
        3 * weight.size,
        weight,
        *[absent if a is None else a for a in arguments],
    )


@traced
def _gradient(g: Any, w: Any, sign: Any, decay: Any) -> Any:
    # With no decay an infinite weight must not turn its gradient into NaN.
    return where(decay != 0, fma(w, decay, g * sign), g * sign)


@kernel
def sgd(
    start: int, stop: int, weight: Floats, grad: Floats, velocity: Floats,
    sign: float, decay: float, lr: float, momentum: float, share: float, nesterov: int,
) -> None:  # fmt: skip
    for at in range(start * RUN, min(stop * RUN, len(weight)), lanes(weight)):
        count = min(lanes(weight), len(weight) - at)
        w = load(weight, at, count)
        g = _gradient(load(grad, at, count), w, sign, decay)
        if len(velocity):
            v = fma(g, share, load(velocity, at, count) * momentum)
            store(velocity, at, v, count)
            g = fma(v, momentum, g) if nesterov else v
        store(weight, at, fma(g, -lr, w), count)


@kernel
def adagrad(
    start: int, stop: int, weight: Floats, grad: Floats, total: Floats,
    sign: float, decay: float, lr: float, eps: float,
) -> None:  # fmt: skip
    for at in range(start * RUN, min(stop * RUN, len(weight)), lanes(weight)):
        count = min(lanes(weight), len(weight) - at)
        w = load(weight, at, count)
        g = _gradient(load(grad, at, count), w, sign, decay)
        s = fma(g, g, load(total, at, count))
        store(total, at, s, count)
        store(weight, at, w - g * lr / (sqrt(s) + eps), count)


@kernel
def rmsprop(
    start: int, stop: int, weight: Floats, grad: Floats, square: Floats, mean: Floats, velocity: Floats,
    sign: float, decay: float, lr: float, alpha: float, eps: float, momentum: float,
) -> None:  # fmt: skip
    for at in range(start * RUN, min(stop * RUN, len(weight)), lanes(weight)):
        count = min(lanes(weight), len(weight) - at)
        w = load(weight, at, count)
        g = _gradient(load(grad, at, count), w, sign, decay)
        s = fma(g * (1 - alpha), g, load(square, at, count) * alpha)
        store(square, at, s, count)
        if len(mean):
            m = load(mean, at, count)
            m = fma(g - m, 1 - alpha, m)
            store(mean, at, m, count)
            s = s - m * m
        g = g / (sqrt(s) + eps)
        if len(velocity):
            g = fma(load(velocity, at, count), momentum, g)
            store(velocity, at, g, count)
        store(weight, at, fma(g, -lr, w), count)


@kernel
def adam(
    start: int, stop: int, weight: Floats, grad: Floats, mean: Floats, square: Floats, largest: Floats,
    sign: float, decay: float, shrink: float, lr: float, beta1: float, beta2: float, unbias: float,
    eps: float,
) -> None:  # fmt: skip
    for at in range(start * RUN, min(stop * RUN, len(weight)), lanes(weight)):
        count = min(lanes(weight), len(weight) - at)
        w, m = load(weight, at, count), load(mean, at, count)
        g = _gradient(load(grad, at, count), w, sign, decay)
        m = fma(g - m, 1 - beta1, m)
        s = fma(g * (1 - beta2), g, load(square, at, count) * beta2)
        store(mean, at, m, count)
        store(square, at, s, count)
        if len(largest):
            s = maximum(s, load(largest, at, count))
            store(largest, at, s, count)
        store(weight, at, w * shrink - m * lr / fma(sqrt(s), unbias, eps), count)
