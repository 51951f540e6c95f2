"""Rows of a feature by id, whatever its dtype."""

import numpy as np

from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import item, lanes, load, prefetch_run, store
from nervure.errors import ArgumentError

_AHEAD = 8  # rows


@kernel
def _gather(start: int, stop: int, out: Floats, table: Floats, ids: Ints, width: int) -> None:
    for row in range(start, stop):
        # Past its first lines, the processor fetches a long row by itself.
        prefetch_run(table, item(ids, min(row + _AHEAD, stop - 1)) * width, min(width, 128))
        source = item(ids, row) * width
        for column in range(0, width, lanes(out)):
            count = min(lanes(out), width - column)
            store(out, row * width + column, load(table, source + column, count), count)


def gather(out: np.ndarray, table: np.ndarray, ids: np.ndarray) -> None:
    if ids.size and (ids.min() < 0 or ids.max() >= len(table)):
        raise ArgumentError(
            f"row {ids.max()} is wanted of a feature that now has {len(table)}. Set it again."
        )
    if not out.size:
        return
    if table.flags.c_contiguous and table.flags.aligned and table[0].nbytes % 4 == 0:
        words, source = out.reshape(-1).view(np.float32), table.reshape(-1).view(np.float32)
        ids = np.ascontiguousarray(ids, np.int64)
        launch(_gather, ids.size, words.size, words, source, ids, words.size // ids.size)
    else:
        out[...] = table[ids]
