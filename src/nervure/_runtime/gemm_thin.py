"""The product of a few rows with a matrix, which is read once and where it lies: packing could not repay."""

from typing import Any

import numpy as np

from nervure._runtime.kernel import Floats, kernel
from nervure._runtime.launch import launch
from nervure._runtime.loops import Sum, loop
from nervure._runtime.simd import fma, full, item, lanes, lesser_of, load, store, sum_lanes
from nervure._runtime.tracing import Memory, traced

MOST_ROWS, SHORTEST = 4, 128  # the second is of the matrix's sides
DEEPEST = 8192  # a longer sum loses digits, unless it is cut into slabs
_STREAMS = 4  # runs of the matrix that are read side by side
_COLUMNS = 512  # in one item, unless the matrix is stored by columns


@traced
def _add_dots(out: Memory, at: Any, count: Any, a: Memory, row: Any, b: Memory, first: Any, k: Any) -> None:
    """Add one row's products with `count` columns, which are `k` apart. Spare streams repeat the last."""
    starts = [first + lesser_of(b.index(j), count - 1) * k for j in range(_STREAMS)]
    sums, whole = [Sum(out, 1) for _ in starts], k & -a.lanes

    def step(depth: Any, used: Any) -> None:
        factor = load(a, row + depth, used)
        for start, total in zip(starts, sums, strict=True):
            total.set(fma(factor, load(b, start + depth, used), total.get()))

    with loop(a, 0, whole, a.lanes) as depth:
        step(depth, None)
    step(whole, k - whole)
    for j, total in enumerate(sums):
        with out.builder.if_then((count > j).parts[0]):
            store(out, at + j, item(out, at + j) + sum_lanes(total.get()))


@traced
def _add_rows(
    out: Memory, at: Any, count: Any, a: Memory, row: Any, b: Memory, first: Any, n: Any, streams: int
) -> None:
    """Add `streams` rows of the matrix, which are `n` apart, each times its element of one row of `a`."""
    factors, whole = [full(a, item(a, row + i)) for i in range(streams)], count & -out.lanes

    def step(column: Any, used: Any) -> None:
        terms = factors[0] * load(b, first + column, used)
        for i in range(1, streams):
            terms = fma(factors[i], load(b, first + i * n + column, used), terms)
        store(out, at + column, load(out, at + column, used) + terms, used)

    with loop(out, 0, whole, out.lanes) as column:
        step(column, None)
    with out.builder.if_then((whole < count).parts[0]):
        step(whole, count - whole)


@kernel
def _multiply_thin(
    start: int, stop: int, out: Floats, a: Floats, b: Floats, bias: Floats, addend: Floats,
    m: int, n: int, k: int, columns: int, *, flipped: bool,
) -> None:  # fmt: skip
    for left in range(start * columns, min(stop * columns, n), columns):
        count = min(columns, n - left)
        for i in range(m):
            for j in range(left, left + count, lanes(out)):
                used = min(lanes(out), left + count - j)
                seed = load(addend, i * n + j, used) if len(addend) else full(out, 0)
                store(out, i * n + j, seed + load(bias, j, used) if len(bias) else seed, used)
        if flipped:
            for j in range(left, left + count, _STREAMS):
                for i in range(m):
                    _add_dots(out, i * n + j, min(_STREAMS, left + count - j), a, i * k, b, j * k, k)
        else:
            for depth in range(0, k & -_STREAMS, _STREAMS):
                for i in range(m):
                    _add_rows(out, i * n + left, count, a, i * k + depth, b, depth * n + left, n, _STREAMS)
            for depth in range(k & -_STREAMS, k):
                for i in range(m):
                    _add_rows(out, i * n + left, count, a, i * k + depth, b, depth * n + left, n, 1)


def multiply(out: np.ndarray, a: np.ndarray, b: np.ndarray, bias: np.ndarray, addend: np.ndarray) -> None:
    """`out = a @ b + bias + addend`, of one dtype. The last two may be empty, and `b` stored by columns."""
    (m, k), n, flipped = a.shape, b.shape[1], not b.flags.c_contiguous
    columns = 8 * _STREAMS if flipped else _COLUMNS
    arguments = out, a, b.T if flipped else b, bias, addend, m, n, k, columns
    launch(_multiply_thin, -(-n // columns), m * n * k // 2, *arguments, flipped=flipped)
