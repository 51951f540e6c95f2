"""Kernel maps: which input row meets which output row through which element of a filter."""

from typing import Any, NamedTuple

import numpy as np

from nervure._op import INT32, INT64, Array
from nervure._runtime import memory, threads
from nervure._runtime.kernel import Ints, Kernel, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import item, store
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value

INT16 = np.dtype(np.int16)

# Output rows whose sums stay in cache together. Longer blocks fill the register tiles better.
_BLOCK_BITS = 9
BLOCK = 1 << _BLOCK_BITS
_TABLE_ENTRIES = 1 << 19  # that the search holds at once
_LOOKAHEAD = 4
_COUNTING = -(1 << 62)  # a cursor that starts here never reaches a slot


class Pairs(NamedTuple):
    """One direction of a kernel map. Output rows are cut into blocks, and a block's pairs into groups.

    The pairs of group `g` in block `b` are `ptr[b * len(taps) + g]` up to the next entry.
    """

    rows: Array  # the output rows, in the order in which they fill the blocks
    taps: Array  # the filter element of each group
    ptr: Array
    places: Array  # each pair's output, counted from the start of its block
    sources: Array  # each pair's input row
    # Each pair's place in a neighbour list, if it has weights, and else empty. None for a lattice, in whose
    # groups no output comes twice.
    edges: Array = None


NO_PAIRS = Pairs(*(np.zeros(0, dtype) for dtype in (INT32, INT32, INT64, INT16, INT32)))
NO_EDGES = np.zeros(0, INT32)


def blocks_of(rows: int) -> int:
    return (rows + BLOCK - 1) // BLOCK


@kernel
def _find(
    start: int, stop: int, keys: Ints, wanted: Ints, lines: Ints, length: int, table: Ints, counts: Ints
) -> None:
    # Both lists of keys rise, so one merge finds a line of `length` neighbouring cells for a whole block.
    for block in range(start, stop):
        low = block * BLOCK
        size = min(BLOCK, len(wanted) - low)
        for line in range(len(lines)):
            offset, group = item(lines, line), (block * len(lines) + line) * length
            at, beyond = 0, len(keys) - _LOOKAHEAD
            while at < beyond:
                middle = (at + beyond) >> 1
                if item(keys, middle) < item(wanted, low) + offset:
                    at = middle + 1
                else:
                    beyond = middle
            for i in range(size):
                key, passed = item(wanted, low + i) + offset, _LOOKAHEAD
                while passed == _LOOKAHEAD:  # short steps are the rule, and a branch on each would be a guess
                    passed = 0
                    for ahead in range(_LOOKAHEAD):
                        passed += item(keys, at + ahead) < key
                    at += passed
                found = at
                for cell in range(length):
                    hit = int(item(keys, found) == key + cell)
                    store(table, (group + cell) * BLOCK + i, found | (hit - 1))
                    found += hit
            for cell in range(length):
                count = 0
                for i in range(size):
                    count += item(table, (group + cell) * BLOCK + i) >= 0
                store(counts, group + cell, count)


@kernel
def _compact(start: int, stop: int, table: Ints, ptr: Ints, order: Ints, places: Ints, sources: Ints) -> None:
    # A miss is overwritten by the next entry. The walk ends on the last hit, so it never leaves its group.
    for group in range(start, stop):
        at, end, i = item(ptr, group), item(ptr, group + 1), 0
        while at < end:
            found = item(table, group * BLOCK + i)
            store(places, at, i)
            store(sources, at, found)
            at += found >= 0
            i += 1
        for at in range(item(ptr, group), end):
            store(sources, at, item(order, item(sources, at)))


def match(
    keys: np.ndarray, order: np.ndarray, wanted: np.ndarray, lines: np.ndarray, length: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`ptr`, `places` and `sources` of the pairs with `keys[j] == wanted[i] + lines[l] + c`, `c < length`.

    `keys` and `wanted` rise strictly, `order[j]` is the row of `keys[j]`, and the group is `l * length + c`.
    """
    keys = np.concatenate([keys, np.full(_LOOKAHEAD, np.iinfo(INT64).max)])
    groups = len(lines) * length
    slab = max(2 * threads.get_num_threads(), _TABLE_ENTRIES // (groups * BLOCK)) * BLOCK
    ptr = np.zeros(blocks_of(len(wanted)) * groups + 1, INT64)
    table = memory.empty((blocks_of(min(slab, len(wanted))), groups, BLOCK), INT32)
    places, sources = [], []
    for low in range(0, max(len(wanted), 1), slab):
        part = wanted[low : low + slab]
        blocks, first = blocks_of(len(part)), low // BLOCK * groups
        ends = np.zeros(blocks * groups + 1, INT64)
        launch(_find, blocks, 8 * groups * len(part), keys, part, lines, length, table, ends[1:])
        np.cumsum(ends, out=ends)
        places.append(np.empty(ends[-1], INT16))
        sources.append(np.empty(ends[-1], INT32))
        launch(_compact, blocks * groups, 4 * groups * len(part), table, ends, order, places[-1], sources[-1])
        ptr[first : first + len(ends)] = ptr[first] + ends
    return ptr, np.concatenate(places), np.concatenate(sources)


@traced
def _place(
    cursors: Memory, groups: Any, member: Any, target: Any, source: Any, places: Memory, sources: Memory
) -> Value:
    """Give a pair the next slot of its group. While the cursors are negative, only count it."""
    at = (target >> _BLOCK_BITS) * groups + member
    slot = item(cursors, at)
    store(cursors, at, slot + 1)
    with places.builder.if_then((slot >= 0).parts[0]):
        store(places, slot, target & (BLOCK - 1))
        store(sources, slot, source)
    return slot


@kernel
def _deal_list(
    start: int, stop: int, cursors: Ints, places: Ints, sources: Ints, groups: int,
    splits: Ints, index: Ints, members: Ints, edges: Ints, reverse: int,
) -> None:  # fmt: skip
    for row in range(start * BLOCK, min(stop * BLOCK, len(splits) - 1)):
        for edge in range(item(splits, row), item(splits, row + 1)):
            target, source = (item(index, edge), row) if reverse else (row, item(index, edge))
            slot = _place(cursors, groups, item(members, edge), target, source, places, sources)
            if slot >= 0 and len(edges):
                store(edges, slot, edge)


@kernel
def _deal_back(
    start: int, stop: int, cursors: Ints, places: Ints, sources: Ints, groups: int,
    rows: Ints, ptr: Ints, old_places: Ints, old_sources: Ints, ranks: Ints,
) -> None:  # fmt: skip
    for group in range(start, stop):
        first, member = group // groups * BLOCK, group % groups
        for pair in range(item(ptr, group), item(ptr, group + 1)):
            target, source = item(ranks, item(old_sources, pair)), item(rows, first + item(old_places, pair))
            _place(cursors, groups, member, target, source, places, sources)


def _counting_sort(pairs: Pairs, walk: Kernel, count: int, work: int, *arguments: Any) -> None:
    """Fill `pairs` by two walks, in the same order. With no `work`, they stay on one thread."""
    cursors = np.full(len(pairs.ptr) - 1, _COUNTING)
    launch(walk, count, work, cursors, pairs.places, pairs.sources, len(pairs.taps), *arguments)
    pairs.ptr[0] = 0
    np.cumsum(cursors - _COUNTING, out=pairs.ptr[1:])
    cursors[:] = pairs.ptr[:-1]
    launch(walk, count, work, cursors, pairs.places, pairs.sources, len(pairs.taps), *arguments)


def deal(pairs: Pairs, splits: np.ndarray, index: np.ndarray, members: np.ndarray, reverse: bool) -> None:
    """Fill `pairs`, whose rows are in their own order, from a checked list with a group for each entry.

    The list's rows are the outputs and its entries the inputs, or in `reverse` the other way round.
    """
    lists = splits, np.asarray(index, INT32), np.asarray(members, INT16), pairs.edges
    work = 0 if reverse else 8 * len(index)  # only a block of outputs has its cursors to itself
    _counting_sort(pairs, _deal_list, blocks_of(len(splits) - 1), work, *lists, reverse)


def _blank(rows: np.ndarray, taps: np.ndarray, count: int, edges: np.ndarray | None) -> Pairs:
    ptr = np.empty(blocks_of(len(rows)) * len(taps) + 1, INT64)
    return Pairs(rows, taps, ptr, np.empty(count, INT16), np.empty(count, INT32), edges)


def of_list(
    outputs: int, elements: int, splits: np.ndarray, index: np.ndarray, members: np.ndarray, reverse: bool
) -> Pairs:
    """What `deal` makes of a list without weights."""
    pairs = _blank(np.arange(outputs, dtype=INT32), np.arange(elements, dtype=INT32), len(index), NO_EDGES)
    deal(pairs, splits, index, members, reverse)
    return pairs


def reverse(pairs: Pairs, order: np.ndarray) -> Pairs:
    """Pairs without weights, seen from their inputs, which fill the blocks in `order`."""
    back, ranks = _blank(order, pairs.taps, len(pairs.sources), pairs.edges), np.empty_like(order)
    ranks[order] = np.arange(len(order), dtype=INT32)
    _counting_sort(back, _deal_back, len(pairs.ptr) - 1, 0, pairs.rows, *pairs[2:5], ranks)
    return back
