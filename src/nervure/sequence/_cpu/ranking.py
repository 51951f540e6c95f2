"""Choosing the best of a beam's candidates. Of equal scores the earlier wins."""

from typing import Any

from nervure._runtime.kernel import Floats, Ints, subroutine
from nervure._runtime.simd import item, store
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value


@traced
def append_if(keep: Value, target: Memory, at: Any, value: Value) -> Value:
    """Append without a branch, which would be mispredicted half of the time. Returns the new length."""
    store(target, at, value)
    return at + target.index(keep)


@subroutine
def last_place(scores: Floats, count: int, places: int, sieve: Floats) -> tuple[float, int]:
    """The least of the best `places` scores, and how many of them equal it. `sieve` holds twice `count`."""
    for i in range(count):
        store(sieve, i, item(scores, i))
    left, wanted, source = count, places, 0
    while True:
        a, b = item(sieve, source), item(sieve, source + left // 2)
        pivot = max(min(a, b), min(max(a, b), item(sieve, source + left - 1)))
        other = count - source
        high, low = source, other
        for i in range(source, source + left):
            score = item(sieve, i)
            high = append_if(score > pivot, sieve, high, score)
            low = append_if(score < pivot, sieve, low, score)
        above, below = high - source, low - other
        if wanted <= above:
            left = above
        elif wanted <= left - below:
            return pivot, wanted - above
        else:
            left, wanted, source = below, wanted - (left - below), other


@traced
def _ahead(scores: Memory, a: Value, b: Value) -> Value:
    return (item(scores, a) > item(scores, b)) | ((item(scores, a) == item(scores, b)) & (a < b))


@subroutine
def rank(order: Ints, scores: Floats, count: int) -> None:
    """Fill `order` with the indices of `scores`, best first, by a heap sort."""
    for i in range(count):
        store(order, i, i)
    # The first turns build a heap with the worst on top, and the rest move its top to the end.
    for turn in range(count + count // 2 - 1, 0, -1):
        hole, size = max(turn - count, 0), min(turn, count)
        sinking = item(order, hole if turn >= count else turn)
        if turn < count:
            store(order, turn, item(order, 0))
        while 2 * hole + 1 < size:
            below = 2 * hole + 1
            if below + 1 < size and _ahead(scores, item(order, below), item(order, below + 1)):
                below += 1
            if _ahead(scores, item(order, below), sinking):
                break
            store(order, hole, item(order, below))
            hole = below
        store(order, hole, sinking)
