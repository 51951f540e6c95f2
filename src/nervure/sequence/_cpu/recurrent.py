"""The recurrent forward pass, and what the backward one shares with it.

Products that need not wait for the state are done for a chunk of steps at once. In half precision only the
input, the weights and the output are half: the state, the gates and their gradients are float32.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nervure._op import scratch_limit
from nervure._runtime import gemm, memory, threads
from nervure._runtime.convert import converted, widened
from nervure._runtime.kernel import Kernel
from nervure._runtime.launch import launch
from nervure._runtime.precision import wide
from nervure._watch import limited
from nervure.sequence._arguments import read_lengths
from nervure.sequence._cpu.recurrent_cells import ACTIVATIONS, CELLS
from nervure.sequence._cpu.recurrent_panels import (
    DEPTH,
    pack_transposed,
)
from nervure.sequence._cpu.recurrent_plan import Sizes
from nervure.sequence._cpu.recurrent_schedule import Chunk, schedule_of
from nervure.sequence._cpu.recurrent_steps import walk_forward

_SHARE_BYTES = 1 << 20  # of the weights: less does not repay a launch for each stage

Saved: TypeAlias = tuple[np.ndarray, np.ndarray]  # gates and history


class Operands(NamedTuple):
    input: Any
    h0: Any
    c0: Any
    weight_ih: Any
    weight_hh: Any
    bias_ih: Any
    bias_hh: Any
    attention: Any
    lengths: Any


def sizes_of(cell: str, input: Any, weight_hh: Any, itemsize: int) -> Sizes:
    steps, batch, inputs = input.shape
    return Sizes(CELLS[cell], steps, batch, inputs, weight_hh.shape[1], max(itemsize, 4), itemsize == 2)


def copied(weights: Iterable[np.ndarray | None]) -> int:
    """Strided weights and biases are copied whole. Sequences are not: each chunk gathers its own rows."""
    return sum(array.nbytes for array in weights if array is not None and not array.flags.c_contiguous)


def zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    array = memory.empty(shape, dtype)
    array.fill(0)
    return array


@lru_cache(maxsize=64)
def multiples(count: int, pitch: int) -> np.ndarray:
    return np.arange(count) * pitch


def tables(rows: int, a_pitch: int, c_pitch: int, width: int) -> tuple[np.ndarray, ...]:
    """The tables of the indirect tile, for plain matrices."""
    return (
        multiples(rows, a_pitch),
        multiples(rows, c_pitch),
        multiples(DEPTH, 1),
        multiples(DEPTH, width),
    )


class Call:
    """What the two passes of one call share."""

    def __init__(
        self, given: Operands, *, backward: bool, cell: str, activation: str, recurrent_activation: str,
        attention_on: str, reverse: bool, saves: str, interval: int,
    ) -> None:  # fmt: skip
        self.dtype, self.saves = wide(given.input.dtype), saves
        self.sizes = sizes = sizes_of(cell, given.input, given.weight_hh, given.input.itemsize)
        lengths = read_lengths(cell.partition("_")[0], "lengths", given.lengths, sizes.batch, sizes.steps)
        self.schedule = schedule_of(sizes.steps, lengths if sizes.hidden else 0 * lengths, reverse)
        chunks = sizes.chunks(scratch_limit(), copied(given[3:7]), backward, saves, interval)
        self.interval, self._spare = chunks.steps, chunks.spare
        weights = (None if array is None else memory.contiguous(array) for array in given[3:7])
        self.given = Operands._make((*given[:3], *weights, *given[7:]))
        self._base = float(attention_on == "candidate")
        self._form = {
            "cell": list(CELLS).index(cell),
            "squash": list(ACTIVATIONS).index(activation),
            "gate": list(ACTIVATIONS).index(recurrent_activation),
        }

    def buffer(self, columns: int) -> np.ndarray:
        """Room for the rows of any chunk."""
        return memory.empty((self.interval * self.sizes.batch, columns), self.dtype)

    def multiply(self, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> np.ndarray:
        with limited(self._spare):
            return gemm.matmul(a, b, out=out)

    def chunk(self, number: int) -> Chunk:
        return self.schedule.chunk(number, self.interval, threads.get_num_threads())

    def walk(
        self, kernel: Kernel, chunk: Chunk, saved: Saved, arguments: tuple[Any, ...], product_stage: int
    ) -> None:
        """Run every stage of a chunk. `product_stage` is 0 if the even ones are products, else 1."""
        sizes, attention = self.sizes, self.given.attention
        rows, stages = len(chunk.places), 2 * sizes.cell.phases * (len(chunk.starts) - 1)
        if attention is None:
            scales = np.ones(rows, self.dtype)
        else:
            scales = 1 - self._base - widened(chunk.gather(attention))
        blocks, weights = len(chunk.bounds) - 1, sizes.columns * sizes.hidden
        shares = min(threads.get_num_threads() // blocks, weights * sizes.itemsize // _SHARE_BYTES)
        common = chunk.bounds, chunk.starts, *saved, scales, self._base, sizes.hidden
        arguments = *common, *arguments
        if shares < 2:
            work = rows * (weights // 8 + 4 * sizes.columns)
            launch(kernel, blocks, work, 0, stages, 1, *arguments, **self._form)
            return
        for stage in range(stages):
            ways, work = (
                (shares, weights) if stage % 2 == product_stage else (1, 4 * sizes.batch * sizes.columns)
            )
            launch(kernel, blocks * ways, work, stage, stage + 1, ways, *arguments, **self._form)


class Walker:
    """Carries `state`, whose rows are in the schedule's order, through chunks."""

    def __init__(self, call: Call) -> None:
        self._call, sizes, given, dtype = call, call.sizes, call.given, call.dtype
        self.state = zeros((sizes.batch, sizes.cell.planes, sizes.hidden), dtype)
        self._products = memory.empty((sizes.batch, sizes.padded_columns), dtype)
        self._bias_ih = np.zeros(sizes.columns, dtype) if given.bias_ih is None else widened(given.bias_ih)
        self._bias_hh = np.zeros(sizes.padded_columns, dtype)
        if given.bias_hh is not None:
            self._bias_hh[: sizes.columns] = given.bias_hh
        panels, pitch = memory.empty((sizes.padded_columns, sizes.hidden), dtype), sizes.padded_columns
        if panels.size:
            pack_transposed(panels, given.weight_hh)
        self._operands = (panels, *tables(sizes.batch, sizes.cell.planes * sizes.hidden, pitch, sizes.width))
        if call.saves != "steps":
            self._own = call.buffer(sizes.columns), call.buffer(sizes.cell.planes * sizes.hidden)

    def run(self, chunk: Chunk, output: np.ndarray | None, saved: Saved) -> Saved:
        """Return the chunk's gates and history, which are rows of `saved` if every step is kept."""
        call = self._call
        if call.saves == "steps":
            saved = saved[0][chunk.rows], saved[1][chunk.rows]
        else:
            saved = self._own[0][: len(chunk.places)], self._own[1][: len(chunk.places)]
        call.multiply(chunk.gather(call.given.input), call.given.weight_ih.T, saved[0])
        arguments: tuple[Any, ...] = self._operands
        arguments += self.state, self._products, self._bias_ih, self._bias_hh
        # With no output, each hidden state is written over itself.
        arguments += chunk.places, *((self.state, True) if output is None else (output, False))
        call.walk(walk_forward, chunk, saved, arguments, 0)
        return saved


def forward(out: tuple[np.ndarray, ...], *operands: np.ndarray | None, **form: Any) -> None:
    output, h, c, gates, history = out
    call = Call(Operands(*operands), backward=False, **form)
    schedule, states, walker = call.schedule, call.sizes.cell.states, Walker(call)
    for plane, initial in enumerate((call.given.h0, call.given.c0)):
        if initial is not None:
            walker.state[:, plane] = initial[schedule.order]
    numbers = schedule.numbers(call.interval)
    for number in numbers:
        chunk = call.chunk(number)
        if call.saves == "checkpoints":
            history[number] = walker.state[:, :states]
        walker.run(chunk, output, (gates, history))
    for plane, final in enumerate((h, c)[:states]):
        final[schedule.order] = converted(walker.state[:, plane], final.dtype)
    schedule.clear_padding(output)
    gates[schedule.rows :] = history[schedule.rows if call.saves == "steps" else len(numbers) :] = 0
