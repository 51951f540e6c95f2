"""Planes turned so that a vector holds one element of each: any window is then whole vectors."""

import numpy as np

from nervure._op import FLOAT32, scratch_limit
from nervure._runtime import cpu
from nervure._runtime.kernel import Scratch
from nervure._runtime.precision import HALVES, wide
from nervure._runtime.simd import block
from nervure._runtime.tracing import Extent, Memory, traced

_MOST_BYTES = 64 << 20  # for each thread


def planes_in_vector(dtype: np.dtype) -> int:
    return cpu.VECTOR_BYTES // wide(dtype).itemsize


def room(planes: int, vectors: int, dtype: np.dtype) -> int:
    """The bytes of `vectors`, or 0 if turning the planes would waste most lanes or take too much memory."""
    needed, limit = vectors * cpu.VECTOR_BYTES, scratch_limit()
    fits = needed <= (_MOST_BYTES if limit is None else min(limit, _MOST_BYTES))
    return needed if fits and planes > 1 and 4 * planes > planes_in_vector(dtype) else 0


@traced
def strip(x: Memory, parts: int) -> Extent:
    """The tile of a panel with `parts` vectors in a row. With none, it is one plane, used where it lies."""
    return block(x, parts) if parts else Extent(1, 1, None)


def sums_for(out: np.ndarray, size: int) -> np.ndarray | Scratch:
    """Where a kernel adds up `out`: in place or, for half precision, `size` elements at a time in float32."""
    return Scratch(size, FLOAT32) if out.dtype in HALVES else out
