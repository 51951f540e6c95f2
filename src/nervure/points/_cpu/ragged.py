"""Copying ragged rows into a padded array."""

from __future__ import annotations

import numpy as np

from nervure._runtime.kernel import Ints, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import item, store


@kernel
def _pad_rows(start: int, stop: int, values: Ints, splits: Ints, size: int, padding: Ints, out: Ints) -> None:
    # Everything is bytes, `size` to an item, so one kernel serves every dtype.
    for row in range(start, stop):
        first, to = item(splits, row) * size, row * len(padding)
        used = min(item(splits, row + 1) * size - first, len(padding))
        for at in range(used):
            store(out, to + at, item(values, first + at))
        for at in range(used, len(padding)):
            store(out, to + at, item(padding, at))


def pad_rows(out: np.ndarray, values: np.ndarray, splits: np.ndarray, default: np.ndarray) -> None:
    if out.size:
        padding = np.full(out.shape[1:], default, out.dtype)
        source, fill, target = (x.reshape(-1).view(np.uint8) for x in (values, padding, out))
        launch(_pad_rows, len(out), out.size, source, splits, out[0, :1].nbytes, fill, target)
