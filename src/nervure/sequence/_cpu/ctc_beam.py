"""CTC prefix beam search: one sample to a thread, in float64 probabilities that each frame rescales.

An entry of the beam is a node of the prefix tree with two probabilities: of its paths that end in a blank,
and of the rest. An extension is formed only if it beats a floor that `width` other candidates are known to
reach, which prunes most of them and loses nothing.

A language model would keep its state and its factor by node. The factor, at most 1 so that the floor holds,
enters in `_extension`, and its product along the prefix where the last beam is scored again.
"""

import math

import numpy as np

from nervure._op import FLOAT64, INT32
from nervure._runtime import maths
from nervure._runtime.kernel import Floats, Ints, Scratch, kernel, subroutine
from nervure._runtime.launch import launch
from nervure._runtime.simd import item, lanes, load, store, where
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value
from nervure.sequence._arguments import read_lengths
from nervure.sequence._cpu.ctc_prefixes import (
    NODE,
    PARENT,
    PLACE,
    SEEN,
    SMALLEST,
    SUMS,
    child,
    log_sum,
    plant,
    spell,
    sum_again,
)
from nervure.sequence._cpu.frames import (
    MOST_LANES,
    any_lane,
    class_of,
    located,
    peak_of,
    read_chances,
    refuse_invalid,
)
from nervure.sequence._cpu.ranking import append_if, last_place, rank

# An entry's probabilities, in `odds`. The best entry's total is 1.
_SILENT, _TOTAL, _SPOKEN, _ODDS = range(4)
# An entry's indices, in `links`: its node and last class, and the list of the entries that extend it.
_NODE, _END, _HEIR, _NEXT, _LINKS = range(5)
# A candidate has a score, and in `origins` an entry and the class that extends it, or -1 if none does.
_FROM, _TOKEN, _ORIGIN = range(3)


@traced
def _extension(odds: Memory, links: Memory, entry: Value, token: Value, chances: Memory) -> Value:
    """The probability that `token` adds to the prefix. Its own last class needs a blank in between."""
    repeated = item(links, _LINKS * entry + _END) == token
    return item(odds, _ODDS * entry + where(repeated, odds.index(_SILENT), _TOTAL)) * item(chances, token)


@subroutine
def _is_new(links: Ints, entry: int, token: int) -> bool:
    """Whether this extension of `entry` is not in the beam already."""
    heir = item(links, _LINKS * entry + _HEIR)
    while heir >= 0 and item(links, _LINKS * heir + _END) != token:
        heir = item(links, _LINKS * heir + _NEXT)
    return heir < 0


@subroutine
def _hold(
    scores: Floats,
    origins: Ints,
    odds: Floats,
    links: Ints,
    size: int,
    nodes: Ints,
    chances: Floats,
    blank: int,
) -> None:
    """Make each prefix a candidate: it stays silent, holds its last class, or is spelt anew by its parent."""
    for k in range(size):
        store(links, _LINKS * k + _HEIR, -1)
    for k in range(size):
        node, last = item(links, _LINKS * k + _NODE), item(links, _LINKS * k + _END)
        spoken = item(odds, _ODDS * k + _SPOKEN) * item(chances, last)
        parent = item(nodes, NODE * item(nodes, NODE * node + PARENT) + PLACE) if node else -1
        if parent >= 0:
            spoken += _extension(odds, links, parent, last, chances)
            store(links, _LINKS * k + _NEXT, item(links, _LINKS * parent + _HEIR))
            store(links, _LINKS * parent + _HEIR, k)
        store(odds, _ODDS * k + _SPOKEN, spoken)
        store(scores, k, spoken + item(odds, _ODDS * k + _TOTAL) * item(chances, blank))
        store(origins, _ORIGIN * k + _FROM, k)
        store(origins, _ORIGIN * k + _TOKEN, -1)


@subroutine
def _vouched(
    scores: Floats, odds: Floats, links: Ints, size: int, chances: Floats, likeliest: int, blank: int
) -> tuple[float, float]:
    """The least and the greatest of `size` different candidates, one for each entry."""
    least, greatest = math.inf, 0.0
    for k in range(size):
        own = item(scores, k)
        if likeliest != blank and _is_new(links, k, likeliest):
            own = max(own, _extension(odds, links, k, likeliest, chances))
        least, greatest = min(least, own), max(greatest, own)
    return least, greatest


@subroutine
def _useful(tokens: Ints, chances: Floats, classes: int, blank: int, floor: float) -> int:
    """List the classes that could lift the best entry to the floor."""
    count = 0
    for first in range(0, classes, lanes(chances)):
        if any_lane(load(chances, first) >= floor):
            for c in range(first, first + lanes(chances)):
                count = append_if((item(chances, c) >= floor) & (c != blank), tokens, count, c)
    return count


@subroutine
def _extend(
    scores: Floats, origins: Ints, count: int, odds: Floats, links: Ints, entry: int,
    chances: Floats, tokens: Ints, useful: int, floor: float,
) -> int:  # fmt: skip
    """Add the extensions of `entry` that reach the floor, and return the new count of candidates."""
    total, grown = item(odds, _ODDS * entry + _TOTAL), count
    for u in range(useful):
        token = item(tokens, u)
        if total * item(chances, token) >= floor:
            score = _extension(odds, links, entry, token, chances)
            store(origins, _ORIGIN * grown + _FROM, entry)
            store(origins, _ORIGIN * grown + _TOKEN, token)
            grown = append_if(_is_new(links, entry, token) & (score >= floor), scores, grown, score)
    return grown


@subroutine
def _prune(scores: Floats, origins: Ints, count: int, floor: float, ties: int) -> int:
    """Keep, in order, the candidates above the floor and the first `ties` on it."""
    kept, spare = 0, ties
    for i in range(count):
        score = item(scores, i)
        tied = (score == floor) & (spare > 0)
        spare -= tied
        store(origins, _ORIGIN * kept + _FROM, item(origins, _ORIGIN * i + _FROM))
        store(origins, _ORIGIN * kept + _TOKEN, item(origins, _ORIGIN * i + _TOKEN))
        kept = append_if((score > floor) | tied, scores, kept, score)
    return kept


@subroutine
def _admit(
    odds: Floats, links: Ints, size: int, nodes: Ints, made: int, scores: Floats, origins: Ints, count: int,
    silence: float, t: int,
) -> tuple[int, float]:  # fmt: skip
    """Make the candidates the beam. Returns the new count of nodes, and the score that has become 1."""
    # Extensions find their nodes first: the entries that stay then move down over their parents.
    best, grown = 0.0, made
    for i in range(count):
        best, token = max(best, item(scores, i)), item(origins, _ORIGIN * i + _TOKEN)
        if token >= 0:
            parent = item(links, _LINKS * item(origins, _ORIGIN * i + _FROM) + _NODE)
            node = child(nodes, parent, token, grown, t)
            grown += node == grown
            store(origins, _ORIGIN * i + _FROM, node)
    for k in range(size):
        store(nodes, NODE * item(links, _LINKS * k + _NODE) + PLACE, -1)
    scale = 1 / best
    for i in range(count):
        node, last = item(origins, _ORIGIN * i + _FROM), item(origins, _ORIGIN * i + _TOKEN)
        silent, spoken = 0.0, item(scores, i)
        if last < 0:
            silent, spoken = item(odds, _ODDS * node + _TOTAL) * silence, item(odds, _ODDS * node + _SPOKEN)
            node, last = item(links, _LINKS * node + _NODE), item(links, _LINKS * node + _END)
        store(odds, _ODDS * i + _SILENT, silent * scale)
        store(odds, _ODDS * i + _SPOKEN, spoken * scale)
        store(odds, _ODDS * i + _TOTAL, min(item(scores, i) * scale, 1.0))
        store(links, _LINKS * i + _NODE, node)
        store(links, _LINKS * i + _END, last)
        store(nodes, NODE * node + PLACE, i)
        store(nodes, NODE * node + SEEN, t)
    return grown, best


@kernel
def _search(
    start: int, stop: int, labels: Ints, lengths: Ints, log_probs: Floats, invalid: Ints, x: Floats,
    input_lengths: Ints, nodes: Ints, sums: Floats, active: Ints, links: Ints, odds: Floats, chances: Floats,
    tokens: Ints, scores: Floats, origins: Ints, sieve: Floats, frames: int, classes: int, frame_pitch: int,
    sample_pitch: int, blank: int, width: int, room: int, top: int, beam_ratio: float, token_ratio: float,
) -> None:  # fmt: skip
    for n in range(start, stop):
        plant(nodes, blank)
        links[_NODE], links[_END] = 0, blank
        odds[_SILENT], odds[_TOTAL], odds[_SPOKEN] = 1.0, 1.0, 0.0
        size, made, log_unit = 1, 1, 0.0
        for t in range(input_lengths[n]):
            row = t * frame_pitch + n * sample_pitch
            peak = peak_of(x, row, classes)
            if not -math.inf < peak < math.inf:
                invalid[n], size = -1 if peak < 0 else t, 0
                break
            read_chances(chances, x, row, classes, peak, token_ratio)
            _hold(scores, origins, odds, links, size, nodes, chances, blank)
            least, best = _vouched(scores, odds, links, size, chances, class_of(x, row, classes, peak), blank)
            floor = max(least if size == width else 0.0, best * beam_ratio, SMALLEST)
            useful, count = _useful(tokens, chances, classes, blank, floor), size
            for entry in range(size):
                count = _extend(scores, origins, count, odds, links, entry, chances, tokens, useful, floor)
                if count + useful > room or entry == size - 1:
                    least, ties = 0.0, count
                    if count > width:
                        least, ties = last_place(scores, count, width, sieve)
                    if beam_ratio:
                        for i in range(count):
                            floor = max(floor, item(scores, i) * beam_ratio)
                    floor, ties = max(floor, least), ties if least >= floor else count
                    count = _prune(scores, origins, count, floor, ties)
            made, best = _admit(
                odds, links, size, nodes, made, scores, origins, count, item(chances, blank), t
            )
            size, log_unit = count, log_unit + peak + maths.log(best)

        summed = input_lengths[n] if size else 0
        unit = sum_again(
            nodes, made, sums, active, chances, x, n * sample_pitch, frame_pitch, summed, classes, blank
        )
        for k in range(size):
            # Both are lower bounds, and the second is the greater unless it has underflowed.
            found = log_unit + maths.log(item(odds, _ODDS * k + _TOTAL))
            store(scores, k, max(found, unit + log_sum(sums, item(links, _LINKS * k + _NODE))))
        rank(origins, scores, size)
        for place in range(top):
            at, node, score = n * top + place, 0, -math.inf
            if place < size:
                node, score = (
                    item(links, _LINKS * item(origins, place) + _NODE),
                    item(scores, item(origins, place)),
                )
            lengths[at], log_probs[at] = spell(labels, at * frames, frames, nodes, node, blank), score


def workspace(frames: int, classes: int, width: int) -> tuple[int, list[Scratch]]:
    """The most candidates held at once, and one thread's arrays in the order that the kernel takes them."""
    room, nodes = 4 * width + classes, frames * width + 1
    return room, [
        Scratch(NODE * nodes, INT32),
        Scratch(SUMS * nodes, FLOAT64),
        Scratch(nodes, INT32),
        Scratch(_LINKS * width, INT32),
        Scratch(_ODDS * width, FLOAT64),
        Scratch(classes + MOST_LANES, FLOAT64),
        Scratch(classes + 1, INT32),
        Scratch(room + 1, FLOAT64),
        Scratch(_ORIGIN * (room + 1), INT32),
        Scratch(2 * room, FLOAT64),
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
