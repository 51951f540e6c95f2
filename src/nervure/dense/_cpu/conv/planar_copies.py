"""How the planar algorithm moves a box between an array and its padded copy."""

from typing import Any, NamedTuple

from nervure._runtime.loops import loop
from nervure._runtime.simd import full, item, lesser_of, load, prefetch, shuffle, store, where
from nervure._runtime.tracing import Memory
from nervure._runtime.values import Value
from nervure.dense._cpu.conv.geometry import pieces
from nervure.dense._cpu.conv.planar_plan import Box, Run


class Side(NamedTuple):
    """The inputs or the outputs of one box."""

    array: Memory
    first: Value  # the offset of the first channel
    pitch: Value
    channels: Value
    runs: Memory
    boxes: Memory
    words: Value  # where its words start in `boxes`

    def word(self, which: int) -> Value:
        return item(self.boxes, self.words + which)

    def each_run(self, skip: int = 0) -> Any:
        begin, end = self.word(Box.BEGIN) + skip, self.word(Box.END)
        return loop(self.runs, begin * Run.WORDS, end * Run.WORDS, Run.WORDS)


class Stream:
    """Prefetches a side in `rounds` of `steps` shares each, so that memory works during the products."""

    def __init__(self, side: Side, rounds: Value, steps: Value) -> None:
        self._side, self._first = side, side.first + side.word(Box.FIRST)
        self._line = side.array.per_line
        self._together = pieces(side.channels, rounds)
        self._span = side.word(Box.SPAN)
        self._share = pieces(self._span, steps * self._line) * self._line

    def fetch(self, round: Value, step: Value) -> None:
        array, low = self._side.array, round * self._together
        high = lesser_of(low + self._together, self._side.channels)
        with loop(array, low, where(step * self._share < self._span, high, low)) as channel:
            at = self._first + channel * self._side.pitch + step * self._share
            with loop(array, at, at + self._share, self._line) as line:
                prefetch(array, line)


def _gather_vectors(copy: Memory, place: Value, array: Memory, at: Value, count: Value, step: int) -> Value:
    """Returns how many elements it wrote: the last vector is filled up with zeros."""
    size = copy.lanes
    whole = count // (size * step) * size

    def move(i: Value, masked: bool) -> None:
        offsets = [i * step + part * size for part in range(step)]
        vectors = [load(array, at + offset, count - offset if masked else None) for offset in offsets]
        store(copy, place + i, shuffle(vectors[0], vectors[-1], list(range(0, size * step, step))))

    with loop(copy, 0, whole, size) as i:
        move(i, False)
    move(whole, True)
    return whole + size


def _weave_vectors(
    copy: Memory, place: Value, plane: Value, array: Memory, at: Value, count: Value, step: int
) -> None:
    size = copy.lanes

    def vector(i: Value) -> Value:
        if step == 1:
            return load(copy, place + i)
        even, odd = place + (i >> 1) + (i & 1) * plane, place + ((i + 1) >> 1) + (~i & 1) * plane
        return shuffle(load(copy, even), load(copy, odd), [j // 2 + j % 2 * size for j in range(size)])

    with copy.builder.if_else((count >= size).parts[0]) as (long, short):
        with long:
            with loop(copy, 0, count - size, size) as i:
                store(array, at + i, vector(i))
            store(array, at + count - size, vector(count - size))
        with short:
            store(array, at, vector(array.index(0)), count)


def copy_in(copy: Memory, to: Any, side: Side, channel: Any, step: int | Value) -> None:
    """Copy every `step`th element of one channel's runs, with zeros between them.

    A `step` of 1 or 2 is a constant, and moves whole vectors. A vector of zeros may spill past a run's
    room, so channels are copied in order.
    """
    array, runs, first, size = side.array, side.runs, side.first + channel * side.pitch, copy.lanes
    with side.each_run() as run:
        at, count = first + item(runs, run + Run.AT), item(runs, run + Run.COUNT)
        place = to + item(runs, run + Run.PLACE)
        if isinstance(step, int):
            done = _gather_vectors(copy, place, array, at, count, step)
        else:
            done = pieces(count, step)
            with loop(copy, 0, done) as i:
                store(copy, place + i, item(array, at + i * step))
        with loop(copy, done, item(runs, run + Run.ROOM), size) as i:
            store(copy, place + i, full(copy, 0))


def copy_out(copy: Memory, start: Any, plane: Any, side: Side, channel: Any, step: int | Value) -> None:
    """Copy one channel's runs back, weaving together `step` phases that are `plane` apart."""
    array, runs, first = side.array, side.runs, side.first + channel * side.pitch
    with side.each_run(skip=1) as run:
        at, count = first + item(runs, run + Run.AT), item(runs, run + Run.COUNT)
        place = start + item(runs, run + Run.PLACE)
        if isinstance(step, int):
            _weave_vectors(copy, place, plane, array, at, count, step)
        else:
            with loop(copy, 0, step) as phase, loop(copy, 0, pieces(count - phase, step)) as i:
                store(array, at + phase + i * step, item(copy, place + phase * plane + i))
