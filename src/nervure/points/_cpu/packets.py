"""What the searches share. They walk the tree with a packet of neighbouring queries, one in each lane.

A box's distance takes the same operations as a point's, in the same order and with none fused. Rounding is
monotonic, so it never exceeds the computed distance of a point inside: a search loses no neighbour.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from nervure._runtime import cpu
from nervure._runtime.kernel import Scratch
from nervure._runtime.loops import Sum, loop
from nervure._runtime.simd import full, greater_of, iota, item, lesser_of, load, store, where
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import I64, Value
from nervure.points._cpu.tree import HIGH, LOW, Tree, roots

L2, L1, LINF = range(3)
METRICS = {"L2": L2, "L1": L1, "Linf": LINF}
POINT, NEAR_SIDE, FAR_SIDE = range(3)


def lanes_of(dtype: np.dtype) -> int:
    return cpu.VECTOR_BYTES // dtype.itemsize


def vectors(count: int, dtype: np.dtype) -> Scratch:
    return Scratch(count * lanes_of(dtype), dtype)


def packets(tree: Tree, queries: Tree) -> np.ndarray:
    """For each packet: where it starts among the queries' `coords`, its size, and the root to search."""
    lanes = lanes_of(tree.coords.dtype)
    if len(tops := roots(queries)) == 1:  # the same, in a third of the calls
        start, stop = queries.links[tops[0], LOW : HIGH + 1].tolist()
        work = np.empty((-(-(stop - start) // lanes), 3), np.int64)
        work[:, 0], work[:, 1], work[:, 2] = np.arange(start, stop, lanes), lanes, roots(tree)[0]
        work[-1:, 1] = (stop - start - 1) % lanes + 1
        return work
    low, high = queries.links[tops][:, [LOW, HIGH]].T.astype(np.int64)
    counts = -(-(high - low) // lanes)
    batch = np.repeat(np.arange(len(counts)), counts)
    first = low[batch] + (np.arange(len(batch)) - (np.cumsum(counts) - counts)[batch]) * lanes
    return np.stack([first, np.minimum(lanes, high[batch] - first), roots(tree)[batch]], axis=1)


def _axes(like: Memory, dims: int, width: Value) -> Iterator[Any]:
    if dims:
        yield from range(dims)
    else:
        with loop(like, 0, width) as axis:
            yield axis


@traced
def fill_packet(packet: Memory, coords: Memory, first: Value, used: Value, width: Value) -> Value:
    """Give `packet` a vector for each axis. The result is 0 in the lanes that hold a query, and else NaN."""
    with loop(packet, 0, packet.lanes) as lane, loop(packet, 0, width) as axis:
        store(
            packet,
            axis * packet.lanes + lane,
            item(coords, (first + lesser_of(lane, used - 1)) * width + axis),
        )
    zero = full(packet, 0)
    return where(iota(zero) < used, zero, np.nan)


@traced
def measure(
    metric: int, dims: int, part: int, packet: Memory, array: Memory, row: Value, width: Value
) -> Value:
    """Each query's distance from a row of `coords`, or from a side of a row of `boxes`."""
    total, size = Sum(packet, 1), dims or width
    total.set(full(packet, -0.0))
    for axis in _axes(packet, dims, width):
        query = load(packet, axis * packet.lanes)
        if part == POINT:
            gap = item(array, row * size + axis) - query
            gap = gap if metric == L2 else abs(gap)
        else:
            below = item(array, 2 * row * size + axis) - query
            above = query - item(array, (2 * row + 1) * size + axis)
            gap = greater_of(greater_of(below, above), 0) if part == NEAR_SIDE else -lesser_of(below, above)
        term = gap * gap if metric == L2 else gap
        total.set(greater_of(term, total.get()) if metric == LINF else total.get() + term)
    return total.get()


@traced
def lane_bits(mask: Value) -> Value:
    """A bit for each lane."""
    packed = mask.builder.bitcast(mask.parts[0], ir.IntType(mask.lanes))
    return Value(mask.builder, types.int64, [mask.builder.zext(packed, I64)])


@traced
def first_bit(bits: Value) -> Value:
    return Value(bits.builder, bits.dtype, [bits.builder.cttz(bits.parts[0], ir.IntType(1)(1))])


@traced
def bit_count(bits: Value) -> Value:
    return bits.intrinsic("ctpop")
