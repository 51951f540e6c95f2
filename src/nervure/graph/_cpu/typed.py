"""Products in which each group of rows has its own matrix. `order` lists each group's rows, ascending."""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure._runtime import blas, memory
from nervure._runtime.convert import convert_into, widened
from nervure._runtime.gemm_blas import multiply
from nervure._runtime.kernel import Floats, Ints, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime.native import address
from nervure._runtime.precision import HALVES, wide
from nervure._runtime.simd import item
from nervure._runtime.staging import copy_run

_BATCH = 256  # rows gathered at a time, so that they are still in cache for BLAS
_ROWS_PER_PARTIAL = 16 * _BATCH


@kernel
def _multiply_groups(
    start: int, stop: int, gemm: int, blocks: Ints, order: Ints,
    a: Floats, b: Floats, depth: int, width: int, out: Floats, gathered: Floats, product: Floats,
    *, in_place: bool,
) -> None:  # fmt: skip
    for block in range(start, stop):
        group, low, high = blocks[3 * block], blocks[3 * block + 1], blocks[3 * block + 2]
        sizes, matrix = (high - low, width, depth), (address(b, group * depth * width), width, 1)
        # The rows ascend, so these are consecutive.
        if in_place and item(order, high - 1) - item(order, low) == high - low - 1:
            first = item(order, low)
            multiply(
                gemm, sizes, (address(a, first * depth), depth, 1), matrix, False, out, first * width, width
            )
            continue
        for i in range(high - low):
            copy_run(gathered, i * depth, a, item(order, low + i) * depth, depth)
        multiply(gemm, sizes, (address(gathered, 0), depth, 1), matrix, False, product, 0, width)
        for i in range(high - low):
            copy_run(out, item(order, low + i) * width, product, i * width, width)


@kernel
def _outer_groups(
    start: int, stop: int, gemm: int, blocks: Ints, order: Ints,
    a: Floats, b: Floats, depth: int, width: int, out: Floats, a_rows: Floats, b_rows: Floats,
) -> None:  # fmt: skip
    for block in range(start, stop):
        low, high = blocks[3 * block + 1], blocks[3 * block + 2]
        for begin in range(low, high, _BATCH):
            count = min(_BATCH, high - begin)
            for i in range(count):
                row = item(order, begin + i)
                copy_run(a_rows, i * depth, a, row * depth, depth)
                copy_run(b_rows, i * width, b, row * width, width)
            # At depth 1 the transpose is one contiguous row, and BLAS wants its length as its stride.
            left = address(a_rows, 0), 1 if depth > 1 else count, depth
            right = address(b_rows, 0), width, 1
            multiply(gemm, (depth, width, count), left, right, begin > low, out, block * depth * width, width)


def _blocks(ptr: np.ndarray, most: int) -> np.ndarray:
    """(group, low, high) for each run of at most `most` rows of one group."""
    counts = -(-np.diff(ptr).astype(np.int64) // most)
    group = np.repeat(np.arange(len(counts)), counts)
    low = ptr[group] + (np.arange(len(group)) - (np.cumsum(counts) - counts)[group]) * most
    return np.stack([group, low, np.minimum(low + most, ptr[group + 1])], axis=1)


def _run(
    function: kernel, blocks: np.ndarray, order: np.ndarray, a: np.ndarray, b: np.ndarray, out: np.ndarray,
    **constants: bool,
) -> None:  # fmt: skip
    depth, width, rows, dtype = a.shape[1], out.shape[-1], min(_BATCH, len(a)), wide(a.dtype)
    scratch = Scratch(rows * depth, dtype), Scratch(rows * width, dtype)
    with blas.single_threaded:
        gemm = blas.gemm_address(dtype)
        launch(
            function, len(blocks), a.size * (width // 8 + 2), gemm, blocks, order, a, b, depth, width, out,
            *scratch, **constants,
        )  # fmt: skip


def multiply_groups(out: np.ndarray, a: np.ndarray, b: np.ndarray, groups: Any) -> None:
    if a.size and out.size:
        blocks, in_place = _blocks(groups.in_ptr, _BATCH), a.dtype not in HALVES
        _run(_multiply_groups, blocks, groups.in_eid, a, widened(b), out, in_place=in_place)
    else:
        out.fill(0)


def outer_groups(out: np.ndarray, a: np.ndarray, b: np.ndarray, groups: Any) -> None:
    sums = memory.empty(out.shape, wide(out.dtype)) if out.dtype in HALVES else out
    sums.fill(0)
    if a.size and out.size:
        blocks = _blocks(groups.in_ptr, _ROWS_PER_PARTIAL)
        partial = memory.empty((len(blocks), *out.shape[1:]), sums.dtype)
        _run(_outer_groups, blocks, groups.in_eid, a, b, partial)
        with np.errstate(all="ignore"):
            for group, part in zip(blocks[:, 0], partial, strict=True):
                sums[group] += part
    if sums is not out:
        convert_into(out, sums)
