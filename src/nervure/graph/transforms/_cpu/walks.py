"""Traversals. Each is one serial walk, since the order of discovery is part of its result."""

from __future__ import annotations

from nervure._runtime.kernel import Ints, kernel
from nervure._runtime.simd import item, store

FORWARD, REVERSE, NONTREE = range(3)


@kernel
def level_by_level(
    start: int, sources: int, ptr: Ints, others: Ints, eids: Ints, waiting: Ints, queue: Ints, via: Ints,
    ends: Ints,
) -> None:  # fmt: skip
    """From the first `sources` of `queue`, append each node once `waiting[node]` edges have reached it.

    `via` gets the last of those edges, and `ends` the number of levels and then where each one ends.
    """
    head, tail, levels = start, sources, 0
    while head < tail:
        levels += 1
        store(ends, levels, tail)
        while head < item(ends, levels):
            node = item(queue, head)
            head += 1
            for at in range(item(ptr, node), item(ptr, node + 1)):
                other = item(others, at)
                left = item(waiting, other)
                if left:
                    store(waiting, other, left - 1)
                    if left == 1:
                        store(queue, tail, other)
                        store(via, tail, item(eids, at))
                        tail += 1
    store(ends, 0, levels)


@kernel
def depth_first(
    start: int, stop: int, source: int, stamp: int, ptr: Ints, others: Ints, eids: Ints, reverse: int,
    nontree: int, seen: Ints, stack: Ints, trace: Ints,
) -> None:  # fmt: skip
    """Write the number of steps to `trace`, and then `4 * edge + label` for each.

    A node has been seen if it bears `stamp`. `stack` holds the slots of the edges from the source to here.
    """
    store(seen, source, stamp)
    node, at, depth, steps = source, item(ptr, source), 0, 0
    while depth or at < item(ptr, node + 1):
        if at == item(ptr, node + 1):
            depth -= 1
            at = item(stack, depth)
            node = item(others, item(stack, depth - 1)) if depth else source
            step, listed = 4 * item(eids, at) + REVERSE, reverse
            at += 1
        elif item(seen, item(others, at)) == stamp:
            step, listed = 4 * item(eids, at) + NONTREE, nontree
            at += 1
        else:
            step, listed = 4 * item(eids, at) + FORWARD, 1
            store(stack, depth, at)
            depth += 1
            node = item(others, at)
            store(seen, node, stamp)
            at = item(ptr, node)
        if listed:
            steps += 1
            store(trace, steps, step)
    store(trace, 0, steps)
