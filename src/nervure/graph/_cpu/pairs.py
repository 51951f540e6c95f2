"""bfloat16 read two to a lane, which takes half the loads and no shuffle.

A 32-bit lane holds two neighbouring columns: a shift makes the even one float32, and a mask the odd one. So
each pair of vectors has its even columns in the first and its odd ones in the second, until `in_order`.
"""

from __future__ import annotations

import numpy as np
from llvmlite import ir
from numba import types

from nervure._runtime.kernel import Tile
from nervure._runtime.precision import BFLOAT16
from nervure._runtime.simd import shuffle, split
from nervure._runtime.tracing import Extent, Memory, traced
from nervure._runtime.values import I32, Value


def fits_pairs(dtype: np.dtype, tile: Tile) -> bool:
    return tile.parts % 2 == 0 and tile.used == tile.parts * tile.lanes and dtype == BFLOAT16


def load_pairs(array: Memory, at: Value, tile: Extent) -> Value:
    """A tile that `fits_pairs`, for traced functions."""
    builder, kind, parts = array.builder, ir.VectorType(I32, tile.lanes), []
    array.check(at, tile.lanes * tile.parts)
    for part in range(0, tile.parts, 2):
        pointer = builder.bitcast(array.pointer(at + part * tile.lanes), kind.as_pointer())
        words = Value(builder, types.uint32, [builder.load(pointer, typ=kind, align=1)], tile.lanes)
        parts += [*(words << 16).parts, *(words & 0xFFFF0000).parts]
    return Value(builder, types.uint32, parts, tile.lanes).view(types.float32)


@traced
def in_order(x: Value, paired: bool) -> Value:
    """What was computed from `load_pairs`, if it is `paired`, with its columns in order."""
    if not paired:
        return x
    vectors, parts = split(x), []
    picks = [lane // 2 + lane % 2 * x.lanes for lane in range(2 * x.lanes)]
    for even, odd in zip(vectors[::2], vectors[1::2], strict=True):
        parts += [*shuffle(even, odd, picks[: x.lanes]).parts, *shuffle(even, odd, picks[x.lanes :]).parts]
    return Value(x.builder, x.dtype, parts, x.lanes)
