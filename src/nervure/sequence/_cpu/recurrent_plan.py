"""How a recurrent call is cut into chunks of steps, and the memory that takes."""

from functools import lru_cache
from typing import NamedTuple

from nervure._runtime import cpu
from nervure.sequence._cpu.recurrent_cells import Cell
from nervure.sequence._cpu.recurrent_panels import GRADIENT_PARTS, PARTS, SLAB, STRIP

_CHUNK_BYTES = 16 << 20  # of gates; shorter chunks gained less from the cache than their launches cost
_CHUNK_ROWS = 512  # fewer, and the products with the input weights spend their time packing them
_CHECKPOINT_STEPS = 16  # fewer between checkpoints, and a large batch would save little
_INDEX_WORDS = 6  # that a row, a step or a sample costs while its place is worked out
_WIDENED_BYTES = 48 << 10  # of a limit, left to the products that widen blocks of half precision
_SUNDRIES = 24 << 10  # the tile's tables, and the alignment and header of each array


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


class Sizes(NamedTuple):
    cell: Cell
    steps: int
    batch: int
    inputs: int
    hidden: int
    itemsize: int  # of the state, the gates and all scratch
    half: bool  # whether the input, the weights and the output are half precision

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
    def saved_bytes(self) -> int:
        """What the backward pass needs of the forward one, unless it recomputes."""
        return self.steps * self.batch * (self.cell.gates + self.cell.planes) * self.hidden * self.itemsize

    def operations(self, products: int) -> int:
        """For `products` passes over each weight, beside the cell's own arithmetic."""
        return self.steps * self.batch * self.columns * (2 * products * (self.inputs + self.hidden) + 4)

    def _bytes(self, *, forward: bool, backward: bool, saved: bool) -> tuple[int, int]:
        """Scratch for the whole call, and for each step of a chunk."""
        cell, columns = self.cell, self.columns
        whole, sample, row = 0, 0, max(self.inputs, self.hidden) + 2  # one gathered array lives at a time
        if forward:
            whole += self.padded_columns * (self.hidden + 1) + columns
            sample += self.padded_columns + (cell.planes + 1) * self.hidden
            row += 0 if saved else columns + cell.planes * self.hidden
        if backward:
            slopes = cell.slopes * self.hidden
            whole += self.padded_hidden * columns + slopes + self.hidden + STRIP * (SLAB + self.padded_factor)
            sample += (cell.planes + 1) * self.padded_hidden + slopes
            row += slopes + self.padded_factor + 2
        indices = 8 * (_INDEX_WORDS * (self.steps + 2 * self.batch) + columns) + _SUNDRIES
        return (
            (whole + self.batch * sample) * self.itemsize + indices,
            max(1, self.batch * (row * self.itemsize + 8 * _INDEX_WORDS)),
        )

    @lru_cache(maxsize=256)  # noqa: B019 (a few integers live on)
    def chunks(self, limit: int | None, copied: int, backward: bool, saves: str, interval: int) -> "Chunks":
        """The longest chunks that suit the caches and fit in `limit`, or else single steps."""
        recomputes = saves == "checkpoints"
        whole, step = self._bytes(
            forward=recomputes or not backward, backward=backward, saved=saves == "steps"
        )
        whole += copied
        if not recomputes:
            rows = max(_CHUNK_BYTES // max(1, self.columns * self.itemsize), _CHUNK_ROWS)
            most = -(-rows // max(1, self.batch))
            interval = self._even(most, limit, whole, step)
        scratch = whole + interval * step
        return Chunks(interval, scratch, None if limit is None else max(0, limit - scratch))

    def checkpoint_interval(self, limit: int | None) -> int:
        """The steps between the states from which a backward pass that fits in `limit` recomputes."""
        whole, step = self._bytes(forward=True, backward=True, saved=False)
        whole += (
            self.columns * (self.inputs + self.hidden + 2) * self.itemsize
        )  # should the weights be strided
        most = max(_CHECKPOINT_STEPS, _CHUNK_ROWS // max(1, self.batch))
        return self._even(most, limit, whole, step)

    def _even(self, most: int, limit: int | None, whole: int, step: int) -> int:
        if limit is not None:
            most = min(most, (limit - whole - self.half * _WIDENED_BYTES) // step)
        steps = max(1, self.steps)
        return -(-steps // -(-steps // max(1, most)))


class Chunks(NamedTuple):
    steps: int
    scratch: int
    spare: int | None  # what the limit leaves for the products with the input weights
