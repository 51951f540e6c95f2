"""Ball queries without a tree. A query reads its item's points in order, and stops when its row is full."""

from __future__ import annotations

import numpy as np

from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import full, item, lanes, load, scalar, store
from nervure.points._cpu.packets import first_bit, lane_bits, lanes_of
from nervure.points._cpu.tree import fixed_dims

_SAMPLE = 32
# What the tree costs for each point, query and place of a row, in coordinates that a scan reads as vectors.
_PER_POINT, _PER_QUERY, _PER_PLACE = 120, 1000, 40


@kernel
def _scan(
    start: int, stop: int, every: int, columns: Floats, pitch: int, queries: Floats, per_item: int, axes: int,
    ball: float, k: int, out: Ints, read: Ints, *, dims: int,
) -> None:  # fmt: skip
    # The sum is that of `packets.measure`, step for step, so the tree would choose the same points.
    width, limit = dims if dims else axes, scalar(columns, ball)
    for number in range(start, stop):
        query = number * every
        first, row, found, at = query // per_item * width * pitch, query * k, 0, 0
        while at < pitch and found < k:
            distance = full(columns, 0)
            for axis in range(width):
                gap = load(columns, first + axis * pitch + at) - item(queries, query * width + axis)
                distance += gap * gap
            bits = lane_bits(distance < limit)
            while bits and found < k:
                store(out, row + found, at + first_bit(bits))
                found, bits = found + 1, bits & (bits - 1)
            at += lanes(columns)
        spare = item(out, row) if found else 0
        for place in range(row + found, row + k):
            store(out, place, spare)
        if number < len(read):
            store(read, number, at)


def scan_balls(out: np.ndarray, points: np.ndarray, queries: np.ndarray, ball: float) -> bool:
    """Fill `out` [B, M, k], which is not empty, unless a sample of the queries shows a tree to be quicker."""
    (items, size, width), (_, per_item, k), step = points.shape, out.shape, lanes_of(points.dtype)
    count, pitch = items * per_item, -(-size // step) * step
    columns = np.empty((items, width, pitch), points.dtype)
    columns[..., :size], columns[..., size:] = points.transpose(0, 2, 1), np.nan
    read = np.zeros(min(count, _SAMPLE), np.int64)

    def run(number: int, length: int) -> None:
        launch(
            _scan, number, number * (length * width // 4 + 4 * k), count // number, columns, pitch, queries,
            per_item, width, ball, k, out, read, dims=fixed_dims(width),
        )  # fmt: skip

    length, most = pitch, (_PER_POINT * size // per_item + _PER_QUERY + _PER_PLACE * k) * step // width
    if length > most:
        run(len(read), length)
        length = int(read.mean())
    if length <= most:
        run(count, length)
    return length <= most
