"""The best of each line, and the best k through a heap whose root is the worst that is kept so far."""

import math
from typing import Any

import numpy as np

from nervure._runtime.convert import widened
from nervure._runtime.kernel import Floats, Ints, kernel
from nervure._runtime.launch import launch
from nervure._runtime.precision import HALVES
from nervure._runtime.simd import item, store
from nervure._runtime.tracing import traced
from nervure._runtime.values import Value

_BLOCK, _LARGEST_BLOCK = 1 << 17, 1 << 22  # elements that are widened at once


def extreme(out: np.ndarray, x: np.ndarray, *, caller: str, axis: int) -> None:
    """NumPy's argmax or argmin. It compares halves up to 20 times slower, so it gets blocks in float32."""
    find, slab = getattr(np, caller), math.prod(x.shape[axis:])
    if x.dtype not in HALVES or not x.flags.c_contiguous or not 0 < slab <= _LARGEST_BLOCK:
        find(x, axis, out=out)
        return
    trailing, step = x.shape[axis + 1 :], max(_BLOCK // slab, 1)
    slabs, places = x.reshape(-1, x.shape[axis], *trailing), out.reshape(-1, *trailing)
    for at in range(0, len(slabs), step):
        find(widened(slabs[at : at + step]), 1, out=places[at : at + step])


@traced
def _beats(a: Value, b: Value, largest: bool) -> Value:
    """Whether `a` ranks strictly before `b`, with NaN above every number."""
    high, low = (a, b) if largest else (b, a)
    return ~(high <= low) & (low == low)


@traced
def _before(values: Any, ids: Any, at: Value, value: Value, index: Value, largest: bool) -> Value:
    """Whether the entry `at` of the heap ranks before (`value`, `index`). Ties go to the lower index."""
    held = item(values, at)
    return _beats(held, value, largest) | (~_beats(value, held, largest) & (item(ids, at) < index))


@traced
def _place(values: Any, ids: Any, at: Value, value: Value, index: Value) -> None:
    store(values, at, value)
    store(ids, at, index)


@kernel
def _select(
    start: int, stop: int, values: Floats, ids: Ints, x: Floats, length: int, k: int, *, largest: bool
) -> None:
    for row in range(start, stop):
        heap, first, index = row * k, row * length, k
        # One sift serves three stages: build the heap from the bottom, offer it the rest of the row, and
        # empty it from the back, which leaves it sorted.
        unbuilt, size = k, k
        while unbuilt or size > 1 or index < length:
            if unbuilt:
                unbuilt -= 1
                hole, value, place = unbuilt, item(x, first + unbuilt), unbuilt
            elif index < length:
                worst = item(values, heap)
                while index < length and not _beats(item(x, first + index), worst, largest):
                    index += 1
                if index == length:
                    continue
                hole, value, place = 0, item(x, first + index), index
                index += 1
            else:
                size -= 1
                hole, value, place = 0, item(values, heap + size), item(ids, heap + size)
                _place(values, ids, heap + size, item(values, heap), item(ids, heap))
            while 2 * hole + 1 < size:
                child = heap + 2 * hole + 1
                if child + 1 < heap + size:
                    child += _before(
                        values, ids, child, item(values, child + 1), item(ids, child + 1), largest
                    )
                if _before(values, ids, child, value, place, largest):
                    break
                _place(values, ids, heap + hole, item(values, child), item(ids, child))
                hole = child - heap
            _place(values, ids, heap + hole, value, place)


def top(out: tuple[np.ndarray, np.ndarray], x: np.ndarray, *, k: int, largest: bool) -> None:
    if out[0].size:
        launch(
            _select, out[0].size // k, 4 * x.size + 64 * out[0].size, *out, x, x.shape[-1], k, largest=largest
        )


def scatter(out: np.ndarray, grad: np.ndarray, indices: np.ndarray, *, length: int) -> None:
    out.fill(0)
    np.put_along_axis(out, indices, grad, -1)
