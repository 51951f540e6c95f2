"""How a recurrent call is cut into chunks of steps and blocks of samples, and the memory that takes."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nervure._primitives._cpu.indirect_gemm_tile import tile_rows
from nervure._runtime import cpu
from nervure.sequence._cpu.recurrent_cells import Cell
from nervure.sequence._cpu.recurrent_panels import DEPTH, GRADIENT_PARTS, PARTS, SLAB, STRIP

TILE_ROWS = tile_rows(PARTS)
_CHUNK_BYTES = 16 << 20  # of gates; shorter chunks gained less from the cache than their launches cost
_CHUNK_ROWS = 512  # fewer, and the products with the input weights spend their time packing them
_BLOCK_ROWS = 64  # more, and a block's state pushes the weights out of cache
_INDEX_WORDS = 6  # that a row, a step or a sample costs while its place is worked out


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


class Sizes(NamedTuple):
    cell: Cell
    steps: int
    batch: int
    inputs: int
    hidden: int
    itemsize: int

    @property
    def width(self) -> int:
        """The columns of a panel."""
        return PARTS * cpu.VECTOR_BYTES // self.itemsize

    @property
    def columns(self) -> int:
        return self.cell.gates * self.hidden

    @property
    def padded_columns(self) -> int:
        return _round_up(self.columns, self.width)

    @property
    def padded_hidden(self) -> int:
        return _round_up(self.hidden, self.width)

    @property
    def padded_factor(self) -> int:
        """The wider of the input and the state, in whole panels."""
        return _round_up(max(self.inputs, self.hidden), self.width // PARTS * GRADIENT_PARTS)

    @property
    def packed(self) -> bool:
        """A single step goes to BLAS, since it would not repay packing the weights."""
        return self.steps > 1

    @property
    def saved_bytes(self) -> int:
        """What the backward pass needs of the forward one, unless it recomputes."""
        return self.steps * self.batch * (self.cell.gates + self.cell.planes) * self.hidden * self.itemsize

    def operations(self, products: int) -> int:
        """For `products` passes over each weight, beside the cell's own arithmetic."""
        return self.steps * self.batch * self.columns * (2 * products * (self.inputs + self.hidden) + 4)

    def _bytes(self, *, forward: bool, backward: bool, saved: bool) -> tuple[int, int]:
        """Scratch for the whole call, and for each step of a chunk."""
        cell, columns = self.cell, self.columns
        whole, sample, row = 0, 0, self.inputs + 2
        if forward:
            whole += self.padded_columns * (self.hidden + 1) + columns
            sample += self.padded_columns + (cell.planes + 1) * self.hidden
            row += 0 if saved else columns + cell.planes * self.hidden
        if backward:
            slopes = cell.slopes * self.hidden
            whole += self.padded_hidden * columns + slopes + self.hidden + STRIP * (SLAB + self.padded_factor)
            sample += (cell.planes + 1) * self.padded_hidden + slopes
            row += slopes + self.padded_factor + 2
        indices = 8 * (_INDEX_WORDS * (self.steps + 2 * self.batch) + 2 * DEPTH)
        return (
            (whole + self.batch * sample) * self.itemsize + indices,
            max(1, self.batch * (row * self.itemsize + 8 * _INDEX_WORDS)),
        )

    def chunks(self, limit: int | None, *, backward: bool, saves: str, interval: int) -> "Chunks":
        """The longest chunks that suit the caches and fit in `limit`, or else single steps."""
        recomputes = saves == "checkpoints"
        whole, step = self._bytes(
            forward=recomputes or not backward, backward=backward, saved=saves == "steps"
        )
        if not recomputes:
            most = max(
                _CHUNK_BYTES // max(1, self.batch * self.columns * self.itemsize),
                -(-_CHUNK_ROWS // max(1, self.batch)),
            )
            interval = self._even(most if limit is None else min(most, (limit - whole) // step))
        return Chunks(interval, whole + interval * step)

    def checkpoint_interval(self, limit: int | None) -> int:
        """The steps between the states from which a backward pass that fits in `limit` recomputes."""
        whole, step = self._bytes(forward=True, backward=True, saved=False)
        most = max(math.isqrt(self.steps) // 2, _CHUNK_ROWS // max(1, self.batch))
        return self._even(most if limit is None else min(most, (limit - whole) // step))

    def _even(self, most: int) -> int:
        steps = max(1, self.steps)
        return -(-steps // -(-steps // max(1, most)))


class Chunks(NamedTuple):
    steps: int
    scratch: int


class Chunk(NamedTuple):
    """A run of steps. Its rows are the steps that samples really take, by step and then by rank."""

    number: int
    rows: slice  # among the rows of all the chunks
    starts: np.ndarray  # each step's first row in the chunk, then the number of rows
    places: np.ndarray  # each row's place among the T * N of the user's arrays
    in_order: bool  # whether `places` is just `rows`

    def blocks(self, threads: int) -> np.ndarray:
        """Bounds of runs of ranks, in whole tiles, that take about equally many steps."""
        batch = int(self.starts[1])
        count = min(-(-batch // TILE_ROWS), _round_up(-(-batch // _BLOCK_ROWS), threads))
        if count == 1:
            return np.array([0, batch])
        edges = np.arange(0, batch + TILE_ROWS, TILE_ROWS)
        counts = self.starts[:-1] - self.starts[1:]
        done = np.concatenate([[0], np.searchsorted(counts, -edges[:-1]).cumsum()])
        middles = (done[:-1] + done[1:]) * count
        cuts = np.searchsorted(middles, 2 * done[-1] * np.arange(count + 1))
        return np.unique(np.minimum(edges[cuts], batch))


class Schedule:
    """The samples from the longest to the shortest. Each takes its steps in order, or last first."""

    def __init__(self, steps: int, lengths: np.ndarray, reverse: bool) -> None:
        self.order = np.argsort(-lengths, kind="stable")
        self._sorted, self._reverse = lengths[self.order], reverse
        self._ragged = len(lengths) > 0 and self._sorted[-1] < steps
        self._steps = int(self._sorted[0]) if len(lengths) else 0
        self._starts = np.zeros(self._steps + 1, np.int64)
        np.cumsum(np.searchsorted(-self._sorted, np.arange(0, -self._steps, -1)), out=self._starts[1:])
        self.rows = int(self._starts[-1])

    def numbers(self, interval: int) -> range:
        return range(-(-self._steps // interval))

    def chunk(self, number: int, interval: int) -> Chunk:
        first = number * interval
        starts = self._starts[first : first + interval + 1]
        rows, starts = slice(int(starts[0]), int(starts[-1])), starts - starts[0]
        if not self._ragged and (not self._reverse or self._steps == 1):
            return Chunk(number, rows, starts, np.arange(rows.start, rows.stop), True)
        step = np.repeat(np.arange(len(starts) - 1), starts[1:] - starts[:-1])
        rank = np.arange(len(step)) - starts[step]
        time = self._sorted[rank] - (1 + first) - step if self._reverse else first + step
        return Chunk(number, rows, starts, time * len(self.order) + self.order[rank], False)

    def clear_padding(self, array: np.ndarray) -> None:
        """Zero the places of `array` (T, N, ...) that no step writes."""
        if self._ragged:
            edges = [0, *(np.flatnonzero(np.diff(self._sorted)) + 1), len(self.order)]
            for first, stop in pairwise(edges):
                array[self._sorted[first] :, self.order[first:stop]] = 0
