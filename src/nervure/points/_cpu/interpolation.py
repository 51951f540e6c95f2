"""Weighted gathers along the last axis, and their adjoint. A range owns whole channels of one item."""

from __future__ import annotations

import numpy as np

from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import fma, item, scalar, store


@kernel
def _blend(
    start: int, stop: int, channels: int, sources: int, targets: int, index: Ints, weights: Floats, x: Floats,
    out: Floats, *, taps: int, adjoint: bool,
) -> None:  # fmt: skip
    for row in range(start, stop):
        first = row // channels * targets * taps
        for source in range(sources if adjoint else 0):
            store(out, row * sources + source, 0)
        for target in range(targets):
            total = item(x, row * targets + target) if adjoint else scalar(out, 0)
            for tap in range(first + target * taps, first + (target + 1) * taps):
                at = row * sources + item(index, tap)
                if adjoint:
                    store(out, at, fma(item(weights, tap), total, item(out, at)))
                else:
                    total = fma(item(weights, tap), item(x, at), total)
            if not adjoint:
                store(out, row * targets + target, total)


def blend(
    out: np.ndarray, x: np.ndarray, index: np.ndarray, weights: np.ndarray, sources: int, adjoint: bool
) -> None:
    (items, channels, _), (_, targets, taps) = x.shape, index.shape
    launch(
        _blend, items * channels, 2 * channels * index.size + out.size, channels, sources, targets,
        index.astype(np.int32, copy=False), weights, x, out, taps=taps, adjoint=adjoint,
    )  # fmt: skip
