"""Column sums of a tall matrix, which is what the gradient of a bias is."""

import math

import numpy as np

from nervure._runtime import cpu, memory
from nervure._runtime.convert import convert_into
from nervure._runtime.kernel import Floats, kernel
from nervure._runtime.launch import launch
from nervure._runtime.precision import wide
from nervure._runtime.simd import full, lanes, load, store, sum_lanes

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
    """Add up the rows of `x` (M, N), which has any strides, into `out` (N,). Half is added as float32."""
    (rows, columns), dtype = x.shape, wide(x.dtype)
    long = rows > _RUN or x.dtype != dtype  # NumPy widens one element at a time
    if x.size >= _SMALLEST and long and columns > 1 and x.flags.c_contiguous:
        step, runs = cpu.VECTOR_BYTES // dtype.itemsize, -(-rows // _RUN)
        partial = memory.empty((runs, -(-columns // step) * step), dtype)
        launch(_sum_runs, runs, x.size, partial, x, rows, columns)
        x = partial[:, :columns]
    if out.dtype == dtype:
        np.add.reduce(x, 0, dtype, out=out)
    else:
        convert_into(out, np.add.reduce(x, 0, dtype))


@kernel
def _sum_planes(start: int, stop: int, partial: Floats, x: Floats, size: int) -> None:
    step = lanes(x)
    for plane in range(start, stop):
        total = full(x, 0)
        for low in range(0, size, _RUN * step):
            run = full(x, 0)
            for at in range(low, min(size, low + _RUN * step), step):
                run += load(x, plane * size + at, min(step, size - at))
            total += run
        store(partial, plane, sum_lanes(total))


def channel_sums(x: np.ndarray, out: np.ndarray) -> None:
    """Add up the contiguous `x` (M, N, ...) over all axes but N, into `out` (N,)."""
    size = math.prod(x.shape[2:])
    if size != 1:
        partial = memory.empty(x.shape[:2], wide(x.dtype))
        launch(_sum_planes, partial.size, x.size, partial, x, size)
        x = partial
    column_sums(x.reshape(x.shape[:2]), out)
