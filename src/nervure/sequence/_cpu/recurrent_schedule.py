"""The order in which samples of different lengths take their steps."""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nervure._runtime import memory
from nervure.sequence._cpu.recurrent_panels import TILE_ROWS

_BLOCK_ROWS = 64  # more, and a block's state pushes the weights out of cache
_SHORT = 2048  # rows up to which making a schedule is a noticeable part of a call


class Chunk(NamedTuple):
    """A run of steps. Its rows are the steps that samples really take, by step and then by rank."""

    rows: slice  # among the rows of all the chunks
    starts: np.ndarray  # each step's first row in the chunk, then the number of rows
    places: np.ndarray  # each row's place among the T * N of the user's arrays
    in_order: bool  # whether `places` is just `rows`
    bounds: np.ndarray  # of the blocks of ranks that threads claim

    def gather(self, array: np.ndarray) -> np.ndarray:
        """The chunk's rows of `array` (T, N, ...), contiguous. `array` may have any strides."""
        batch = array.shape[1]
        if self.in_order:
            steps = memory.contiguous(array[self.rows.start // batch : self.rows.stop // batch])
            return steps.reshape(len(self.places), *array.shape[2:])
        return memory.contiguous(array[np.divmod(self.places, batch)])

    def locate(self, array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A contiguous array that holds the chunk's rows of `array`, and their numbers in it."""
        if array.flags.c_contiguous:
            return array, self.places
        return self.gather(array), np.arange(len(self.places))

    def scatter(self, array: np.ndarray, rows: np.ndarray) -> None:
        array[np.divmod(self.places, array.shape[1])] = rows


def _blocks(counts: np.ndarray, threads: int) -> np.ndarray:
    """Bounds of runs of ranks, in whole tiles, that take about equally many steps."""
    batch = int(counts[0])
    blocks = min(-(-batch // TILE_ROWS), -(-batch // (_BLOCK_ROWS * threads)) * threads)
    edges = np.arange(0, batch + TILE_ROWS, TILE_ROWS)
    steps = np.searchsorted(-counts, -edges[:-1])  # of each tile
    ends = steps.cumsum()
    # A tile goes to the block in which the middle of its work falls.
    cuts = np.searchsorted((2 * ends - steps) * blocks, 2 * ends[-1] * np.arange(blocks + 1))
    return np.unique(np.minimum(edges[cuts], batch))


class Schedule:
    """The samples from the longest to the shortest. Each takes its steps in order, or last first."""

    def __init__(self, steps: int, lengths: np.ndarray, reverse: bool) -> None:
        self._order = np.argsort(-lengths, kind="stable")
        self._sorted, self._reverse = lengths[self._order], reverse
        self._ragged = len(lengths) > 0 and self._sorted[-1] < steps
        self.order = self._order if self._ragged else slice(None)  # the sample of each rank
        self._steps = int(self._sorted[0]) if len(lengths) else 0
        self._starts = np.zeros(self._steps + 1, np.int64)
        np.cumsum(np.searchsorted(-self._sorted, np.arange(0, -self._steps, -1)), out=self._starts[1:])
        self.rows = int(self._starts[-1])
        self._latest: tuple[tuple[int, ...], Chunk] | None = None

    def numbers(self, interval: int) -> range:
        return range(-(-self._steps // interval))

    def chunk(self, number: int, interval: int, threads: int) -> Chunk:
        key, latest = (number, interval, threads), self._latest  # read once: Python threads share schedules
        if latest is None or latest[0] != key:
            latest = self._latest = key, self._cut(number * interval, interval, threads)
        return latest[1]

    def _cut(self, first: int, interval: int, threads: int) -> Chunk:
        starts = self._starts[first : first + interval + 1]
        rows, starts, counts = slice(int(starts[0]), int(starts[-1])), starts - starts[0], np.diff(starts)
        bounds = _blocks(counts, threads)
        if not self._ragged and not self._reverse:
            return Chunk(rows, starts, np.arange(rows.start, rows.stop), True, bounds)
        step = np.repeat(np.arange(len(counts)), counts)
        rank = np.arange(len(step)) - starts[step]
        time = self._sorted[rank] - (1 + first) - step if self._reverse else first + step
        return Chunk(rows, starts, time * len(self._order) + self._order[rank], False, bounds)

    def clear_padding(self, array: np.ndarray) -> None:
        """Zero the places of `array` (T, N, ...) that no step writes."""
        if self._ragged:
            edges = [0, *(np.flatnonzero(np.diff(self._sorted)) + 1), len(self._order)]
            for first, stop in pairwise(edges):
                array[self._sorted[first] :, self._order[first:stop]] = 0


@lru_cache(maxsize=32)
def _remembered(steps: int, lengths: bytes, reverse: bool) -> Schedule:
    return Schedule(steps, np.frombuffer(lengths, np.int64), reverse)


def schedule_of(steps: int, lengths: np.ndarray, reverse: bool) -> Schedule:
    """For checked int64 `lengths`. Layers, passes and batches with the same lengths share a short one."""
    if max(1, steps) * len(lengths) <= _SHORT:
        return _remembered(steps, lengths.tobytes(), reverse)
    return Schedule(steps, lengths, reverse)
