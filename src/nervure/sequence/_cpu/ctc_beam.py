"""CTC prefix beam search: one sample to a thread, in float64 probabilities that each frame rescales.

Every prefix that has been in the beam is one node of a tree, so equal prefixes are equal numbers and merge
exactly. An entry of the beam is a node with two probabilities: of its paths that end in a blank, and of the
rest. An extension is formed only if it beats a floor that `width` other candidates are known to reach,
which prunes most of them and loses nothing.

A language model would keep its state by node, and multiply in its factor where `_extension` is called.
"""

import math
from typing import Any

import numpy as np

from nervure._op import FLOAT64, INT32
from nervure._runtime import maths
from nervure._runtime.kernel import Floats, Ints, Scratch, kernel
from nervure._runtime.launch import launch
from nervure._runtime.simd import full, item, lanes, load, store, sum_lanes, where
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value
from nervure.sequence._arguments import read_lengths
from nervure.sequence._cpu.frames import located, peak_of, refuse_invalid

# A node: its parent, its last class, its first child, its next sibling, and its place in the beam or -1.
_PARENT, _LAST, _CHILD, _SIBLING, _PLACE, NODE = range(6)
# An entry's numbers. Candidates are laid out alike, and the first of them are the entries kept as they are.
_BLANK, _TOTAL, _SPOKEN, _ODDS = range(4)
# An entry's indices: its node and last class, and the lists of the entries that extend each entry.
_NODE, _END, _HEIR, _NEXT, _LINKS = range(5)
_SMALLEST = 1e-300  # beside the best prefix; subnormal numbers are slow


@traced
def _extension(odds: Memory, links: Memory, entry: Value, token: Value, chances: Memory) -> Value:
    """The probability that `token` adds to the prefix. Its own last class needs a blank in between."""
    repeated = item(links, _LINKS * entry + _END) == token
    return item(odds, _ODDS * entry + where(repeated, odds.index(_BLANK), _TOTAL)) * item(chances, token)


@traced
def _copy_if(keep: Value, target: Memory, at: Value, value: Value) -> Any:
    """Append without a branch, which would be mispredicted half of the time."""
    store(target, at, value)
    return at + target.index(keep)


@kernel
def _search(
    start: int, stop: int, labels: Ints, lengths: Ints, log_probs: Floats, invalid: Ints, x: Floats,
    input_lengths: Ints, nodes: Ints, links: Ints, odds: Floats, chances: Floats, tokens: Ints,
    scores: Floats, origins: Ints, sieve: Floats, frames: int, classes: int, frame_pitch: int,
    sample_pitch: int, blank: int, width: int, room: int, top: int, beam_ratio: float, token_ratio: float,
) -> None:  # fmt: skip
    for n in range(start, stop):
        nodes[_PARENT], nodes[_LAST], nodes[_CHILD], nodes[_PLACE] = -1, blank, -1, 0
        links[_NODE], links[_END] = 0, blank
        odds[_BLANK], odds[_TOTAL], odds[_SPOKEN] = 1.0, 1.0, 0.0
        size, made, log_scale = 1, 1, 0.0
        for t in range(input_lengths[n]):
            row = t * frame_pitch + n * sample_pitch
            peak, likeliest = np.float64(peak_of(x, row, classes)), blank
            if peak == -math.inf:
                size, peak = 0, 0.0
            for c in range(classes):
                chances[c] = item(x, row + c)
            mass = full(chances, 0)
            for c in range(0, classes, lanes(chances)):
                count = min(lanes(chances), classes - c)
                chance = maths.exp_nonpositive(load(chances, c, count) - peak)
                chance = where(chance < token_ratio, 0, chance)
                store(chances, c, chance, count)
                mass += load(chances, c, count)
            if math.isnan(sum_lanes(mass)):
                invalid[n], size = t, 0
                break
            for c in range(classes):
                if item(chances, c) == 1:
                    likeliest = c

            # Each prefix as it is: it stays silent, holds its last class, or is spelt anew by its parent.
            for k in range(size):
                store(links, _LINKS * k + _HEIR, -1)
            for k in range(size):
                node, last = item(links, _LINKS * k + _NODE), item(links, _LINKS * k + _END)
                spoken = item(odds, _ODDS * k + _SPOKEN) * item(chances, last)
                parent = item(nodes, NODE * item(nodes, NODE * node + _PARENT) + _PLACE) if node else -1
                if parent >= 0:
                    spoken += _extension(odds, links, parent, last, chances)
                    store(links, _LINKS * k + _NEXT, item(links, _LINKS * parent + _HEIR))
                    store(links, _LINKS * parent + _HEIR, k)
                store(odds, _ODDS * k + _SPOKEN, spoken)
                store(scores, k, spoken + item(odds, _ODDS * k + _TOTAL) * item(chances, blank))
                store(origins, 2 * k, k)
                store(origins, 2 * k + 1, -1)

            # Each entry vouches for one candidate of its own, so a full beam's least is a floor.
            floor, best = math.inf, 0.0
            for k in range(size):
                own = item(scores, k)
                if likeliest != blank:
                    heir = item(links, _LINKS * k + _HEIR)
                    while heir >= 0 and item(links, _LINKS * heir + _END) != likeliest:
                        heir = item(links, _LINKS * heir + _NEXT)
                    if heir < 0:
                        own = max(own, _extension(odds, links, k, likeliest, chances))
                floor, best = min(floor, own), max(best, own)
            floor = max(floor if size == width else 0.0, best * beam_ratio, _SMALLEST)
            useful = 0
            for c in range(classes):  # no entry is above 1
                useful = _copy_if((item(chances, c) >= floor) & (c != blank), tokens, useful, c)

            count, entry = size, 0
            while True:
                while entry < size and count + useful <= room:
                    total = item(odds, _ODDS * entry + _TOTAL)
                    for u in range(useful):
                        token = item(tokens, u)
                        if total * item(chances, token) >= floor:
                            heir = item(links, _LINKS * entry + _HEIR)
                            while heir >= 0 and item(links, _LINKS * heir + _END) != token:
                                heir = item(links, _LINKS * heir + _NEXT)
                            score = _extension(odds, links, entry, token, chances)
                            store(origins, 2 * count, entry)
                            store(origins, 2 * count + 1, token)
                            count = _copy_if((heir < 0) & (score >= floor), scores, count, score)
                    entry += 1

                # Raise the floor to the last score that has a place, by a selection without branches.
                ties = count
                if count > width:
                    for i in range(count):
                        store(sieve, i, item(scores, i))
                    left, wanted, source = count, width, 0
                    while True:
                        a, b = item(sieve, source), item(sieve, source + left // 2)
                        pivot = max(min(a, b), min(max(a, b), item(sieve, source + left - 1)))
                        high, low = source, (room if source == 0 else 0)
                        other = low
                        for i in range(source, source + left):
                            score = item(sieve, i)
                            high = _copy_if(score > pivot, sieve, high, score)
                            low = _copy_if(score < pivot, sieve, low, score)
                        above, below = high - source, low - other
                        if wanted <= above:
                            left = above
                        elif wanted <= left - below:
                            break
                        else:
                            left, wanted, source = below, wanted - (left - below), other
                    if pivot >= floor:
                        floor, ties = pivot, wanted - above
                kept = 0
                for i in range(count):
                    score = item(scores, i)
                    tied = (score == floor) & (ties > 0)
                    ties -= tied
                    store(origins, 2 * kept, item(origins, 2 * i))
                    store(origins, 2 * kept + 1, item(origins, 2 * i + 1))
                    kept = _copy_if((score > floor) | tied, scores, kept, score)
                count = kept
                if entry == size:
                    break

            # Extensions find their nodes first: the entries that stay then move down over their parents.
            best = 0.0
            for i in range(count):
                best = max(best, item(scores, i))
                token = item(origins, 2 * i + 1)
                if token >= 0:
                    parent = item(links, _LINKS * item(origins, 2 * i) + _NODE)
                    node = item(nodes, NODE * parent + _CHILD)
                    while node >= 0 and item(nodes, NODE * node + _LAST) != token:
                        node = item(nodes, NODE * node + _SIBLING)
                    if node < 0:
                        node, made = made, made + 1
                        store(nodes, NODE * node + _PARENT, parent)
                        store(nodes, NODE * node + _LAST, token)
                        store(nodes, NODE * node + _CHILD, -1)
                        store(nodes, NODE * node + _SIBLING, item(nodes, NODE * parent + _CHILD))
                        store(nodes, NODE * parent + _CHILD, node)
                    store(origins, 2 * i, node)
            for k in range(size):
                store(nodes, NODE * item(links, _LINKS * k + _NODE) + _PLACE, -1)
            size, scale = 0, 1 / best
            for i in range(count):
                node, last = item(origins, 2 * i), item(origins, 2 * i + 1)
                silent, spoken = 0.0, item(scores, i)
                if spoken < best * beam_ratio:
                    continue
                if last < 0:
                    silent = item(odds, _ODDS * node + _TOTAL) * item(chances, blank)
                    spoken = item(odds, _ODDS * node + _SPOKEN)
                    node, last = item(links, _LINKS * node + _NODE), item(links, _LINKS * node + _END)
                store(odds, _ODDS * size + _BLANK, silent * scale)
                store(odds, _ODDS * size + _SPOKEN, spoken * scale)
                store(odds, _ODDS * size + _TOTAL, min(item(scores, i) * scale, 1.0))
                store(links, _LINKS * size + _NODE, node)
                store(links, _LINKS * size + _END, last)
                store(nodes, NODE * node + _PLACE, size)
                size += 1
            log_scale += peak + maths.log(best)

        for path in range(n * top, (n + 1) * top):
            winner, best, length, node = -1, 0.0, 0, 0
            for k in range(size):
                if odds[_ODDS * k + _TOTAL] > best:
                    winner, best = k, odds[_ODDS * k + _TOTAL]
            log_probs[path] = -math.inf
            if winner >= 0:
                log_probs[path], odds[_ODDS * winner + _TOTAL] = log_scale + maths.log(best), 0.0
                node = item(links, _LINKS * winner + _NODE)
            above = node
            while above:
                above, length = item(nodes, NODE * above + _PARENT), length + 1
            lengths[path] = length
            for i in range(frames - 1, -1, -1):
                labels[path * frames + i] = item(nodes, NODE * node + _LAST) if i < length else blank
                if i < length:
                    node = item(nodes, NODE * node + _PARENT)


def workspace(frames: int, classes: int, width: int) -> tuple[int, list[Scratch]]:
    """The most candidates held at once, and one thread's arrays in the order that the kernel takes them."""
    room = 4 * width + classes
    return room, [
        Scratch(NODE * (frames * width + 1), INT32),
        Scratch(_LINKS * width, INT32),
        Scratch(_ODDS * width, FLOAT64),
        Scratch(classes, FLOAT64),
        Scratch(classes + 1, INT32),
        Scratch(room + 1, FLOAT64),
        Scratch(2 * (room + 1), INT32),
        Scratch(2 * room + 1, FLOAT64),
    ]


def search(
    out: tuple[np.ndarray, ...], x: np.ndarray, input_lengths: np.ndarray | None,
    *, beam_width: int, top_paths: int, blank: int, beam_threshold: float, token_threshold: float,
) -> None:  # fmt: skip
    (frames, batch, classes), (scores, *pitches) = x.shape, located(x)
    lengths = read_lengths("ctc_beam_search", "input_lengths", input_lengths, batch, frames)
    (room, scratch), invalid = workspace(frames, classes, beam_width), np.full(batch, -1)
    launch(
        _search, batch, int(lengths.sum()) * (100 * beam_width + 8 * classes), *out, invalid, scores, lengths,
        *scratch, frames, classes, *pitches, blank, beam_width, room, top_paths,
        math.exp(-beam_threshold), math.exp(-token_threshold),
    )  # fmt: skip
    refuse_invalid("ctc_beam_search", invalid)
