"""Column sums of a tall matrix, which is what the gradient of a bias is."""

import numpy as np

from nervure._runtime import cpu, memory
from nervure._runtime.kernel import Floats, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import lanes, load, store

_RUN = 512  # rows that are added in order; fixed, so that the bits do not depend on threads
_SMALLEST = 1 << 16


@kernel
def _sum_runs(start: int, stop: int, partial: Floats, x: Floats, rows: int, columns: int) -> None:
    step = lanes(x)
    for run in range(start, stop):
        top, bottom = run * _RUN, min(rows, (run + 1) * _RUN)
        for row in range(top, bottom, 2):
            for column in range(0, columns, step):
                count = min(step, columns - column)
                total = load(x, row * columns + column, count)
                if row + 1 < bottom:
                    total += load(x, (row + 1) * columns + column, count)
                # Rows of `partial` are whole vectors, which spares the masked stores.
                at = run * (-(-columns // step) * step) + column
                store(partial, at, total if row == top else total + load(partial, at))


@np.errstate(all="ignore")
def column_sums(x: np.ndarray, out: np.ndarray) -> None:
    """Add up the rows of `x` (M, N), which is float32 or float64 with any strides, into `out` (N,)."""
    rows, columns = x.shape
    if x.size >= _SMALLEST and rows > _RUN and columns > 1 and x.flags.c_contiguous:
        step, runs = cpu.VECTOR_BYTES // x.itemsize, -(-rows // _RUN)
        partial = memory.empty((runs, -(-columns // step) * step), x.dtype)
        launch(_sum_runs, runs, x.size, partial, x, rows, columns)
        x = partial[:, :columns]
    np.add.reduce(x, 0, out=out)
