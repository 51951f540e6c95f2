"""The tree of every prefix that has been in the beam, and the second pass, which sums their paths anew.

Equal prefixes are one node, so they merge exactly. Nodes are numbered as they are born, parents first.

The search loses the paths that reach a prefix before it enters the beam or leave it after it has dropped out.
That costs some labels more than others, so the last beam is not in its true order. The second pass runs the
recursion over that beam's ancestors alone, and keeps each for `MARGIN` frames more on either side.
"""

from nervure._runtime import maths
from nervure._runtime.kernel import Floats, Ints, subroutine
from nervure._runtime.simd import item, store
from nervure.sequence._cpu.frames import peak_of, read_chances

# A node: its parent, its last class, its first child, its next sibling, its place in the beam or -1, and the
# first and the last frame that it was there.
PARENT, LAST, _CHILD, _SIBLING, PLACE, _BORN, SEEN, NODE = range(8)
# In the second pass, the probability of a node's paths that end in a blank, and of the rest.
_SILENT, _SPOKEN, SUMS = range(3)

MARGIN = 16
SMALLEST = 1e-300  # beside the best prefix; subnormal numbers are slow


@subroutine
def plant(nodes: Ints, blank: int) -> None:
    """Start a tree with node 0, the empty prefix."""
    nodes[PARENT], nodes[LAST], nodes[_CHILD], nodes[PLACE], nodes[_BORN], nodes[SEEN] = 0, blank, -1, 0, 0, 0


@subroutine
def child(nodes: Ints, parent: int, token: int, made: int, t: int) -> int:
    """The node that extends `parent` by `token`. If it is new, it is node `made`."""
    node = item(nodes, NODE * parent + _CHILD)
    while node >= 0 and item(nodes, NODE * node + LAST) != token:
        node = item(nodes, NODE * node + _SIBLING)
    if node < 0:
        node = made
        store(nodes, NODE * node + PARENT, parent)
        store(nodes, NODE * node + LAST, token)
        store(nodes, NODE * node + _CHILD, -1)
        store(nodes, NODE * node + _SIBLING, item(nodes, NODE * parent + _CHILD))
        store(nodes, NODE * node + _BORN, t)
        store(nodes, NODE * parent + _CHILD, node)
    return node


@subroutine
def spell(labels: Ints, at: int, frames: int, nodes: Ints, node: int, blank: int) -> int:
    """Write a node's prefix, fill up to `frames` with the blank, and return the prefix's length."""
    length, above = 0, node
    while above:
        above, length = item(nodes, NODE * above + PARENT), length + 1
    for i in range(length, frames):
        store(labels, at + i, blank)
    above = node
    for i in range(length - 1, -1, -1):
        store(labels, at + i, item(nodes, NODE * above + LAST))
        above = item(nodes, NODE * above + PARENT)
    return length


@subroutine
def sum_again(
    nodes: Ints, made: int, sums: Floats, active: Ints, chances: Floats,
    x: Floats, first_row: int, frame_pitch: int, frames: int, classes: int, blank: int,
) -> float:  # fmt: skip
    """Fill `sums` for the nodes in the beam, and return the logarithm of the unit that they are in."""
    # The ancestors queue at the end of `active`, oldest first, and move to its front while they are summed.
    waiting = made
    for node in range(made - 1, -1, -1):
        if item(nodes, NODE * node + PLACE) >= 0:
            store(nodes, NODE * item(nodes, NODE * node + PARENT) + PLACE, 0)
            waiting -= 1
            store(active, waiting, node)
            store(sums, SUMS * node + _SILENT, 0.0 if node else 1.0)
            store(sums, SUMS * node + _SPOKEN, 0.0)
    size, log_unit, best = 0, 0.0, 1.0
    for t in range(frames):
        kept = 0
        for k in range(size):
            node = item(active, k)
            store(active, kept, node)
            if item(nodes, NODE * node + SEEN) + MARGIN >= t:
                kept += 1
            else:
                store(sums, SUMS * node + _SILENT, 0.0)
                store(sums, SUMS * node + _SPOKEN, 0.0)
        while waiting < made and item(nodes, NODE * item(active, waiting) + _BORN) - MARGIN <= t:
            store(active, kept, item(active, waiting))
            kept, waiting = kept + 1, waiting + 1
        row = first_row + t * frame_pitch
        peak = peak_of(x, row, classes)
        read_chances(chances, x, row, classes, peak, 0.0)
        log_unit += peak + maths.log(best)
        size, scale, best = kept, 1 / best, SMALLEST
        silence = item(chances, blank) * scale
        for k in range(size - 1, -1, -1):  # children first: they read their parents' last frame
            node = item(active, k)
            parent, last = item(nodes, NODE * node + PARENT), item(nodes, NODE * node + LAST)
            held, onward = item(sums, SUMS * node + _SPOKEN), item(sums, SUMS * parent + _SPOKEN)
            onward = 0.0 if item(nodes, NODE * parent + LAST) == last else onward
            onward += item(sums, SUMS * parent + _SILENT)
            silent = (item(sums, SUMS * node + _SILENT) + held) * silence
            spoken = (held + onward) * (item(chances, last) * scale) if node else 0.0
            store(sums, SUMS * node + _SILENT, 0.0 if silent < SMALLEST else silent)
            store(sums, SUMS * node + _SPOKEN, 0.0 if spoken < SMALLEST else spoken)
            best = max(best, silent + spoken)
    return log_unit


@subroutine
def log_sum(sums: Floats, node: int) -> float:
    total = item(sums, SUMS * node + _SILENT) + item(sums, SUMS * node + _SPOKEN)
    return maths.log(total)
