"""Cross entropy over axis 1, which keeps a few numbers for each sample and nothing for each class.

A sample's loss is the sum over classes of share * -log(probability). Smoothing and probability targets give
every class a share, which takes a vector pass; a label adds to one class's share, which takes one element.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from nervure._runtime import maths
from nervure._runtime.convert import widened
from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.launch import launch
from nervure._runtime.precision import is_float
from nervure._runtime.simd import fma, item, scalar, store, where
from nervure._runtime.tracing import traced
from nervure._runtime.values import Value
from nervure.dense._checks import check_labels
from nervure.dense._cpu.lines import Line, Step, cut, locate

# The rows of the statistics. The first two are summed; a sample that is left out is zero in the first three.
LOSS, COUNT, KEPT, PEAK, LOG_SUM, SHARES = range(6)
STATISTICS = 6

_ones = lru_cache(maxsize=8)(np.ones)  # stands for no weights, which saves compiling the kernels twice
_NO_LABELS, _NO_MASK = np.empty(0, np.int64), np.empty(0, np.uint8)


def _share(step: Step, line: Line, x: Any, soft: Any, weight: Any, smoothing: Value) -> Value:
    share = scalar(x, smoothing / line.length)
    if soft is not None:
        share = fma(step.load(soft), 1 - smoothing, share)
    return step.load(x).like(share * step.lookup(weight))


@traced
def _measure(
    stats: Any, samples: Value, x: Any, soft: Any, weight: Any, number: Value, axis: Any,
    smoothing: Value, logits: bool, spread: bool,
) -> None:  # fmt: skip
    line = Line(x, number, axis)
    line.fetch(x if logits or spread else None, soft)
    peak = line.peak() if logits else scalar(x, 0)
    log_sum = maths.log(line.exponentials(peak)) if logits else 0

    def term(step: Step) -> Value:
        share = _share(step, line, x, soft, weight, smoothing)
        return where(share == 0, 0, share * (peak - step.load(x) + log_sum))  # a logit may be -inf

    loss = line.sum(term) if spread else 0
    shares = line.sum(lambda step: _share(step, line, x, soft, weight, smoothing)) if spread else 0
    for row, value in ((LOSS, loss), (PEAK, peak), (LOG_SUM, log_sum), (SHARES, shares)):
        line.write(stats, row * samples, value)


@kernel
def _forward(
    start: int, stop: int, stats: Floats, failed: Ints, x: Floats, labels: Ints, soft: Floats, weight: Floats,
    mask: Ints, classes: int, across: int | None, tile: Any, panel: Floats, ignored: int, smoothing: float,
    *, logits: bool, spread: bool,
) -> None:  # fmt: skip
    samples, axis = len(stats) // STATISTICS, (classes, across, tile, panel)
    for number in range(start, stop):
        first, line, lines, beside, along = locate(number, axis)
        measured = False
        for lane in range(lines):
            sample = line + lane
            label = item(labels, sample) if len(labels) else 0
            kept = not (len(labels) and label == ignored) and not (len(mask) and item(mask, sample) == 0)
            if kept and not 0 <= label < classes:
                failed[0], kept = 1, False
            loss = count = scalar(x, 0)
            if kept:
                if not measured:
                    _measure(stats, samples, x, soft, weight, number, axis, smoothing, logits, spread)
                    measured = True
                loss, count = item(stats, LOSS * samples + sample), scalar(x, 1)
                if len(labels):
                    count = item(weight, label)
                    share = count * scalar(x, 1 - smoothing)
                    gap = item(stats, PEAK * samples + sample) - item(
                        x, first + lane * beside + label * along
                    )
                    loss += share * (gap + item(stats, LOG_SUM * samples + sample))
                    stats[SHARES * samples + sample] += share
                stats[LOSS * samples + sample] = loss
            stats[COUNT * samples + sample], stats[KEPT * samples + sample] = count, kept
        for sample in range(line, line + lines):
            if item(stats, KEPT * samples + sample) == 0:
                for row in range(STATISTICS):
                    stats[row * samples + sample] = 0


@traced
def _spread_gradient(
    out: Any, stats: Any, samples: Value, x: Any, soft: Any, weight: Any, factors: Any, number: Value,
    axis: Any, smoothing: Value, logits: bool, spread: bool,
) -> None:  # fmt: skip
    line = Line(x, number, axis)
    line.fetch(x if logits else None, soft)
    kept, peak, log_sum, shares = (line.read(stats, row * samples) for row in (KEPT, PEAK, LOG_SUM, SHARES))
    factor, pull = line.read(factors), shares * maths.exp_nonpositive(-log_sum)

    def visit(step: Step) -> None:
        value = step.load(x)
        value = maths.exp_nonpositive(value - peak) * pull if logits else value.like(0)
        if spread:
            value -= _share(step, line, x, soft, weight, smoothing)
        step.store(out, where(kept != 0, value * factor, 0))

    line.each(visit)
    line.deliver(out)


@traced
def _unrounded(
    out: Any, at: Value, stats: Any, samples: Value, x: Any, sample: Value, factor: Value, share: Value,
    logits: bool,
) -> Value:  # fmt: skip
    """`out[at]` as it was before half precision rounded it. The label's share will cancel most of it."""
    if not out.half:
        return item(out, at)
    peak, log_sum, shares = (item(stats, row * samples + sample) for row in (PEAK, LOG_SUM, SHARES))
    pulled = maths.exp_nonpositive(item(x, at) - peak - log_sum) * shares if logits else 0
    return (pulled - share) * factor


@kernel
def _backward(
    start: int, stop: int, out: Floats, stats: Floats, x: Floats, labels: Ints, soft: Floats, weight: Floats,
    factors: Floats, classes: int, across: int | None, tile: Any, panel: Floats, smoothing: float,
    *, logits: bool, spread: bool,
) -> None:  # fmt: skip
    samples, axis = len(factors), (classes, across, tile, panel)
    for number in range(start, stop):
        first, line, lines, beside, along = locate(number, axis)
        _spread_gradient(
            out, stats, samples, x, soft, weight, factors, number, axis, smoothing, logits, spread
        )
        for lane in range(lines if len(labels) else 0):
            sample = line + lane
            label = item(labels, sample)
            if item(stats, KEPT * samples + sample) != 0 and 0 <= label < classes:
                at, factor = first + lane * beside + label * along, item(factors, sample)
                even = item(weight, label) * scalar(x, smoothing / classes)
                share = item(weight, label) * scalar(x, 1 - smoothing)
                before = _unrounded(out, at, stats, samples, x, sample, factor, even, logits)
                store(out, at, before - share * factor)


def _targets(target: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    return (_NO_LABELS, target) if is_float(target.dtype) else (target.astype(np.int64, copy=False), None)


def forward(
    out: tuple[np.ndarray, ...], x: np.ndarray, target: np.ndarray, weight: np.ndarray | None,
    mask: np.ndarray | None, *, logits: bool, ignore_index: int, smoothing: float, reduction: str,
) -> None:  # fmt: skip
    (loss, stats, divisor), (labels, soft), failed = out, _targets(target), np.zeros(1, np.int64)
    items, form = cut(x, 1)
    weight = _ones(form.length, stats.dtype) if weight is None else widened(weight)
    launch(
        _forward, items, (2 * x.size if logits else 0) + 32 * stats.shape[1],
        stats, failed, x, labels, soft, weight, _NO_MASK if mask is None else mask.view(np.uint8),
        *form, ignore_index, smoothing,
        logits=logits, spread=soft is not None or smoothing > 0,
    )  # fmt: skip
    if failed[0]:
        kept = labels != ignore_index if mask is None else (labels != ignore_index) & mask
        check_labels("cross_entropy" if logits else "nll_loss", "target", target, kept, form.length)
    if reduction == "none":
        loss[...], divisor[()] = stats[LOSS].reshape(loss.shape), 1
        return
    with np.errstate(all="ignore"):
        total, count = np.add.reduce(stats[: COUNT + 1], 1, np.float64)
        divisor[()] = count = count if reduction == "mean" else 1
        loss[()] = total / count


def backward(
    out: np.ndarray, x: np.ndarray, target: np.ndarray, weight: np.ndarray | None, stats: np.ndarray,
    divisor: np.ndarray, grad: np.ndarray, *, logits: bool, smoothing: float,
) -> None:  # fmt: skip
    (labels, soft), (items, form) = _targets(target), cut(x, 1)
    weight = _ones(form.length, stats.dtype) if weight is None else widened(weight)
    factors = np.empty(stats.shape[1], stats.dtype)
    with np.errstate(all="ignore"):
        np.divide(grad.reshape(-1), divisor, factors)
    launch(
        _backward, items, 2 * x.size + 16 * len(factors), out, stats, x, labels, soft, weight, factors,
        *form, smoothing, logits=logits, spread=soft is not None or smoothing > 0,
    )  # fmt: skip
