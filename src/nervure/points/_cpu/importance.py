"""Every importance and normaliser of a neighbour list's entries, as one factor for each.

A point's importance belongs to one end of an entry, and the normaliser to the other. Empty means absent.
"""

import numpy as np

from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import item, store


@kernel
def _add_weights(
    start: int, stop: int, splits: Ints, index: Ints, weights: Floats, by_input: int, sums: Floats
) -> None:
    for row in range(start, stop):
        for entry in range(item(splits, row), item(splits, row + 1)):
            at = item(index, entry) if by_input else row
            store(sums, at, item(sums, at) + (item(weights, entry) if len(weights) else 1.0))


@kernel
def _factors(
    start: int, stop: int, splits: Ints, index: Ints, weights: Floats, importance: Floats, transposed: int,
    sums: Floats, out: Floats,
) -> None:  # fmt: skip
    for row in range(start, stop):
        for entry in range(item(splits, row), item(splits, row + 1)):
            normalised, weighted = (item(index, entry), row) if transposed else (row, item(index, entry))
            factor = item(weights, entry) if len(weights) else 1.0
            factor *= item(importance, weighted) if len(importance) else 1.0
            total = item(sums, normalised) if len(sums) else 1.0
            store(out, entry, factor / total if total else factor)


def weight_sums(
    points: int, splits: np.ndarray, index: np.ndarray, weights: np.ndarray, by_input: bool
) -> np.ndarray:
    sums = np.zeros(points)
    _add_weights.serial(len(splits) - 1 if points else 0, splits, index, weights, by_input, sums)
    return sums


def fill_factors(
    out: np.ndarray, splits: np.ndarray, index: np.ndarray, weights: np.ndarray | None,
    importance: np.ndarray | None, sums: np.ndarray | int, transposed: bool,
) -> None:  # fmt: skip
    """`sums` are the normalisers, or how many to compute from `weights`: 0 for none."""
    weights, importance = (out[:0] if x is None else np.ascontiguousarray(x) for x in (weights, importance))
    index, rows = np.ascontiguousarray(index, np.int64 if index.itemsize > 4 else np.int32), len(splits) - 1
    totals = (
        weight_sums(sums, splits, index, weights, transposed) if isinstance(sums, int) else sums.astype(float)
    )
    launch(_factors, rows, 8 * len(index), splits, index, weights, importance, transposed, totals, out)
