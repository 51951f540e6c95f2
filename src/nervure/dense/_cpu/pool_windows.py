"""Where the windows of a pooling lie. Kernels read through these tables, and so stay inside their input."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np


class Axis(NamedTuple):
    """The windows along one axis. Negative padding crops."""

    kernel: int
    stride: int
    dilation: int
    lower: int
    upper: int


class Spans(NamedTuple):
    """Output o covers the inputs `first[o] + step * (0, 1, ..., taps[o] - 1)`."""

    first: np.ndarray
    taps: np.ndarray
    step: int
    padded: np.ndarray  # the count with padding included


def axes(window: tuple[int, ...]) -> list[Axis]:
    """An op's `window` attribute, which lists the fields of each axis. It is empty for adaptive pooling."""
    return [Axis(*window[at : at + 5]) for at in range(0, len(window), 5)]


def spans(size: int, outputs: int, axis: Axis | None) -> Spans:
    o = np.arange(outputs)
    if axis is None:
        first = o * size // max(outputs, 1)
        count = -(-(o + 1) * size // max(outputs, 1)) - first
        return Spans(first, count, 1, count)
    origin, step = o * axis.stride - axis.lower, axis.dilation

    def taps_before(end: int) -> np.ndarray:
        return np.clip(-((origin - end) // step), 0, axis.kernel)

    skipped = taps_before(0)
    count = np.maximum(taps_before(size + min(axis.upper, 0)) - skipped, 0)
    return Spans(np.clip(origin + skipped * step, 0, size), count, step, taps_before(size + axis.upper))


def all_spans(source: tuple[int, ...], target: tuple[int, ...], window: tuple[int, ...]) -> list[Spans]:
    each: Sequence[Axis | None] = axes(window) if window else [None] * len(source)
    return list(map(spans, source, target, each))


class Rows(NamedTuple):
    """Output row r reads the input rows that start at `starts[bounds[r] : bounds[r + 1]]` of a plane."""

    bounds: np.ndarray
    starts: np.ndarray
    first: np.ndarray  # the last axis, as in `Spans`
    taps: np.ndarray
    step: int


@lru_cache(maxsize=64)
def rows(source: tuple[int, ...], target: tuple[int, ...], window: tuple[int, ...]) -> Rows:
    """The windows of any number of axes, each in row-major order."""
    *leading, last = all_spans(source, target, window)
    owner, start = np.zeros(1, np.int64), np.zeros(1, np.int64)
    for span, size in zip(leading, source, strict=False):
        own = np.repeat(np.arange(len(span.taps)), span.taps)
        tap = np.arange(len(own)) - (np.cumsum(span.taps) - span.taps)[own]
        owner = np.add.outer(owner * len(span.taps), own).ravel()
        start = np.add.outer(start * size, span.first[own] + tap * span.step).ravel()
    order = np.argsort(owner, kind="stable")
    bounds = np.searchsorted(owner[order], np.arange(np.prod(target[:-1], dtype=np.int64) + 1))
    return Rows(bounds, start[order] * source[-1], *last[:3])
