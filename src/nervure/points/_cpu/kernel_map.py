"""Kernel maps: which input row meets which output row through which element of a filter."""

from typing import NamedTuple

import numpy as np

from nervure._op import INT32, INT64, Array
from nervure._runtime import memory
from nervure._runtime.kernel import Ints, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import item, store

# Output rows whose sums stay in cache together. Longer blocks fill the register tiles better.
BLOCK = 512
_TABLE_ENTRIES = 1 << 22  # the most that the search holds at once
_LOOKAHEAD = 4


class Pairs(NamedTuple):
    """One direction of a kernel map. Output rows are cut into blocks, and a block's pairs into groups.

    The pairs of group `g` in block `b` are `ptr[b * len(taps) + g]` up to the next entry.
    """

    rows: Array  # the output rows, in the order in which they fill the blocks
    taps: Array  # the filter element of each group
    ptr: Array
    places: Array  # each pair's output, counted from the start of its block
    sources: Array  # each pair's input row
    edges: Array = None  # each pair's place in a user's list; without it, no group holds an output twice


NO_PAIRS = Pairs(*(np.zeros(0, dtype) for dtype in (INT32, INT32, INT64, INT32, INT32)))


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
                    hit = np.int64(item(keys, found) == key + cell)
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
    slab = max(1, _TABLE_ENTRIES // (groups * BLOCK)) * BLOCK
    ptr = np.zeros(blocks_of(len(wanted)) * groups + 1, INT64)
    pieces = []
    for low in range(0, max(len(wanted), 1), slab):
        part = wanted[low : low + slab]
        blocks, first = blocks_of(len(part)), low // BLOCK * groups
        table, ends = memory.empty((blocks, groups, BLOCK), INT32), np.zeros(blocks * groups + 1, INT64)
        launch(_find, blocks, 8 * table.size, keys, part, lines, length, table, ends[1:])
        np.cumsum(ends, out=ends)
        pieces.append(memory.empty((2, int(ends[-1])), INT32))
        launch(_compact, blocks * groups, 4 * table.size, table, ends, order, *pieces[-1])
        ptr[first : first + len(ends)] = ptr[first] + ends
    places, sources = pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=1)
    return ptr, places, sources


@kernel
def _deal(
    start: int, stop: int, targets: Ints, inputs: Ints, members: Ints, groups: int,
    ptr: Ints, places: Ints, sources: Ints, edges: Ints,
) -> None:  # fmt: skip
    # A stable counting sort. `ptr[g + 1]` is first a group's count, then its cursor, and so ends as its end.
    for at in range(len(ptr)):
        store(ptr, at, 0)
    for edge in range(len(targets)):
        at = item(targets, edge) // BLOCK * groups + item(members, edge) + 1
        store(ptr, at, item(ptr, at) + 1)
    total = 0
    for at in range(len(ptr)):
        count = item(ptr, at)
        store(ptr, at, total)
        total += count
    for edge in range(len(targets)):
        at = item(targets, edge) // BLOCK * groups + item(members, edge) + 1
        slot = item(ptr, at)
        store(ptr, at, slot + 1)
        store(places, slot, item(targets, edge) % BLOCK)
        store(sources, slot, item(inputs, edge))
        if len(edges):
            store(edges, slot, edge)


def deal(
    out: tuple[np.ndarray, ...], targets: np.ndarray, sources: np.ndarray, members: np.ndarray, groups: int
) -> None:
    """Fill `ptr`, `places`, `sources` and `edges`, which may be empty, from a checked list of pairs.

    `targets` are places in the blocks' order of rows, and `members` holds each pair's group.
    """
    lists = [np.ascontiguousarray(each, INT32) for each in (targets, sources, members)]
    _deal.serial(1, *lists, groups, *out)


def grouped(
    rows: np.ndarray, taps: np.ndarray, targets: np.ndarray, sources: np.ndarray, members: np.ndarray,
    repeats: bool = False,
) -> Pairs:  # fmt: skip
    """The `Pairs` of a checked list. It has `edges` if an output may meet one element again: `repeats`."""
    out = np.empty(blocks_of(len(rows)) * len(taps) + 1, INT64), *memory.empty((2, len(targets)), INT32)
    edges = memory.empty((repeats * len(targets),), INT32)
    deal((*out, edges), targets, sources, members, len(taps))
    return Pairs(rows, taps, *out, edges if repeats else None)


def reverse(pairs: Pairs, order: np.ndarray) -> Pairs:
    """The same pairs seen from their inputs, which fill the blocks in `order`."""
    sizes, ranks = np.diff(pairs.ptr), np.empty_like(order)
    ranks[order] = np.arange(len(order), dtype=INT32)
    block, member = np.divmod(np.arange(len(sizes), dtype=INT32), len(pairs.taps))
    targets = pairs.rows.take(np.repeat(block * BLOCK, sizes) + pairs.places)
    listed = pairs.edges is not None
    back = grouped(order, pairs.taps, ranks.take(pairs.sources), targets, np.repeat(member, sizes), listed)
    return back._replace(edges=pairs.edges.take(back.edges)) if listed else back
