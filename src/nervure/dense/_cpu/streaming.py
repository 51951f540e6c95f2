"""Stores that bypass the cache, for results too large to stay there.

An ordinary store first reads the line that it overwrites, which is a third of the traffic of a one-pass op.
"""

from typing import Any

import numpy as np

from nervure._runtime import cpu
from nervure._runtime.simd import store
from nervure._runtime.tracing import Extent, Memory
from nervure._runtime.values import I32, Value

STREAMED_FROM = 16 << 20  # bytes


def streams(out: np.ndarray, run: int) -> int:
    """Whether to stream `out`, which is written in runs that start at multiples of `run` elements."""
    # On x86, the atomic add with which a thread claims its next range also publishes such stores.
    if not cpu.X86 or out.nbytes < STREAMED_FROM:
        return 0
    return int(out.ctypes.data % cpu.CACHE_LINE == 0 and run * out.itemsize % cpu.CACHE_LINE == 0)


def put(out: Memory, at: Value, value: Value, tile: Any, streamed: Value) -> None:
    """`store`, for traced functions. A tile must be whole vectors of a run; a count is never streamed."""
    if not isinstance(tile, Extent):
        store(out, at, value, tile)
        return
    builder = out.builder
    with builder.if_else((streamed != 0).parts[0]) as (past_the_cache, through_it):
        with past_the_cache:
            out.check(at, len(value.parts) * out.lanes)
            for number, part in enumerate(out.to_stored(value).parts):
                pointer = builder.bitcast(out.pointer(at + number * out.lanes), part.type.as_pointer())
                written = builder.store(part, pointer, align=out.lanes * out.stored.bitwidth // 8)
                written.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))
        with through_it:
            store(out, at, value, tile)
