"""The recurrent passes. Products that need not wait for the state are done for a chunk of steps at once."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nervure._op import scratch_limit
from nervure._runtime import gemm, memory, threads
from nervure._runtime.kernel import Kernel
from nervure._runtime.launch import launch
from nervure.sequence._arguments import read_lengths
from nervure.sequence._cpu.recurrent_cells import ACTIVATIONS, CELLS
from nervure.sequence._cpu.recurrent_panels import (
    DEPTH,
    GRADIENT_PARTS,
    PARTS,
    add_gradient,
    pack,
    pack_transposed,
)
from nervure.sequence._cpu.recurrent_plan import Chunk, Schedule, Sizes
from nervure.sequence._cpu.recurrent_steps import walk_backward, walk_forward

_SHARE_BYTES = 1 << 20  # of the weights: less does not repay a launch for each stage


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
    return Sizes(CELLS[cell], steps, batch, inputs, weight_hh.shape[1], itemsize)


def _rows(array: np.ndarray) -> np.ndarray:
    return array.reshape(array.shape[0] * array.shape[1], array.shape[2])


def _zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    array = memory.empty(shape, dtype)
    array.fill(0)
    return array


@lru_cache(maxsize=64)
def _multiples(count: int, pitch: int) -> np.ndarray:
    return np.arange(count) * pitch


def _tables(rows: int, a_pitch: int, c_pitch: int, width: int) -> tuple[np.ndarray, ...]:
    """The tables of the indirect tile, for plain matrices."""
    return (
        _multiples(rows, a_pitch),
        _multiples(rows, c_pitch),
        _multiples(DEPTH, 1),
        _multiples(DEPTH, width),
    )


class _Call:
    """What the two passes of one call share."""

    def __init__(
        self, given: Operands, *, backward: bool, cell: str, activation: str, recurrent_activation: str,
        attention_on: str, reverse: bool, saves: str, interval: int,
    ) -> None:  # fmt: skip
        self.given, self.dtype, self.saves = given, given.input.dtype, saves
        self.sizes = sizes = sizes_of(cell, given.input, given.weight_hh, self.dtype.itemsize)
        lengths = read_lengths(cell.partition("_")[0], "lengths", given.lengths, sizes.batch, sizes.steps)
        self.schedule = Schedule(sizes.steps, lengths if sizes.hidden else 0 * lengths, reverse)
        self.interval = sizes.chunks(scratch_limit(), backward=backward, saves=saves, interval=interval).steps
        self._base = float(attention_on == "candidate")
        self._form = {
            "cell": list(CELLS).index(cell),
            "squash": list(ACTIVATIONS).index(activation),
            "gate": list(ACTIVATIONS).index(recurrent_activation),
        }
        self._gathered: np.ndarray | None = None

    def buffer(self, columns: int) -> np.ndarray:
        """Room for the rows of any chunk."""
        return memory.empty((self.interval * self.sizes.batch, columns), self.dtype)

    def input_buffer(self, chunk: Chunk) -> np.ndarray:
        if self._gathered is None:
            self._gathered = self.buffer(self.sizes.inputs)
        return self._gathered[: len(chunk.places)]

    def inputs(self, chunk: Chunk) -> np.ndarray:
        rows = _rows(self.given.input)
        if chunk.in_order:
            return rows[chunk.rows]
        return np.take(rows, chunk.places, axis=0, out=self.input_buffer(chunk), mode="clip")

    def panels(self, columns: int, depth: int) -> np.ndarray:
        """Room for the recurrent weights, if they are packed."""
        return memory.empty((columns * depth * self.sizes.packed,), self.dtype)

    def walk(
        self, kernel: Kernel, chunk: Chunk, saved: tuple[np.ndarray, np.ndarray], arguments: tuple[Any, ...],
        product_stage: int, by_blas: Callable[[int, int], None],
    ) -> None:  # fmt: skip
        """Run every stage of a chunk. `by_blas(phase, samples)` is the product when nothing is packed."""
        sizes, attention, count = self.sizes, self.given.attention, threads.get_num_threads()
        rows, stages = len(chunk.places), 2 * sizes.cell.phases * (len(chunk.starts) - 1)
        if attention is None:
            scales = np.ones(rows, self.dtype)
        else:
            scales = (1 - self._base) - attention.reshape(-1)[chunk.places]
        bounds, weights = chunk.blocks(count), sizes.columns * sizes.hidden
        blocks, batch = len(bounds) - 1, int(bounds[-1])
        shares = min(count // blocks, weights * sizes.itemsize // _SHARE_BYTES)
        arguments = bounds, chunk.starts, chunk.places, *saved, scales, self._base, sizes.hidden, *arguments
        if sizes.packed and shares < 2:
            work = rows * (weights // 8 + 4 * sizes.columns)
            launch(kernel, blocks, work, 0, stages, 1, *arguments, **self._form)
            return
        for stage in range(stages):
            if stage % 2 != product_stage:
                launch(
                    kernel, blocks, 4 * batch * sizes.columns, stage, stage + 1, 1, *arguments, **self._form
                )
            elif sizes.packed:
                launch(kernel, blocks * shares, weights, stage, stage + 1, shares, *arguments, **self._form)
            else:
                by_blas(stage // 2, batch)


class _Forward:
    """Carries `state`, whose rows are in the schedule's order, through chunks."""

    def __init__(self, call: _Call) -> None:
        self._call, sizes, given, dtype = call, call.sizes, call.given, call.dtype
        self.state = _zeros((sizes.batch, sizes.cell.planes, sizes.hidden), dtype)
        self._products = memory.empty((sizes.batch, sizes.padded_columns), dtype)
        self._bias_ih = np.zeros(sizes.columns, dtype) if given.bias_ih is None else given.bias_ih
        self._bias_hh = np.zeros(sizes.padded_columns, dtype)
        if given.bias_hh is not None:
            self._bias_hh[: sizes.columns] = given.bias_hh
        panels, pitch = call.panels(sizes.padded_columns, sizes.hidden), sizes.padded_columns
        if panels.size:
            pack_transposed(panels, given.weight_hh)
        self._operands = (
            panels,
            *_tables(sizes.batch, sizes.cell.planes * sizes.hidden, pitch, sizes.width),
        )
        if call.saves != "steps":
            self._own = call.buffer(sizes.columns), call.buffer(sizes.cell.planes * sizes.hidden)

    def run(
        self,
        chunk: Chunk,
        inputs: np.ndarray,
        output: np.ndarray | None,
        saved: tuple[np.ndarray, np.ndarray],
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the chunk's gates and history, which are rows of `saved` if every step is kept."""
        call = self._call
        if call.saves == "steps":
            saved = saved[0][chunk.rows], saved[1][chunk.rows]
        else:
            saved = self._own[0][: len(inputs)], self._own[1][: len(inputs)]
        gemm.matmul(inputs, call.given.weight_ih.T, out=saved[0])
        arguments = *self._operands, self.state, self._products, self._bias_ih, self._bias_hh
        # With no output, each hidden state is written over itself.
        arguments += (self.state, True) if output is None else (output, False)
        call.walk(walk_forward, chunk, saved, arguments, 0, self._product)
        return saved

    def _product(self, phase: int, samples: int) -> None:
        sizes = self._call.sizes
        span = slice(*(gate * sizes.hidden for gate in sizes.cell.span(phase)))
        self._products[:samples, span] = gemm.matmul(
            self.state[:samples, phase], self._call.given.weight_hh[span].T, bias=self._bias_hh[span]
        )


def forward(out: tuple[np.ndarray, ...], *operands: np.ndarray | None, **form: Any) -> None:
    output, h, c, gates, history = out
    call = _Call(Operands(*operands), backward=False, **form)
    schedule, states, walker = call.schedule, call.sizes.cell.states, _Forward(call)
    for plane, initial in enumerate((call.given.h0, call.given.c0)):
        if initial is not None:
            walker.state[:, plane] = initial[schedule.order]
    numbers = schedule.numbers(call.interval)
    for number in numbers:
        chunk = schedule.chunk(number, call.interval)
        if call.saves == "checkpoints":
            history[number] = walker.state[:, :states]
        walker.run(chunk, call.inputs(chunk), output, (gates, history))
    for plane, final in enumerate((h, c)[:states]):
        final[schedule.order] = walker.state[:, plane]
    schedule.clear_padding(output)
    gates[schedule.rows :] = history[schedule.rows if call.saves == "steps" else len(numbers) :] = 0


class _Part(NamedTuple):
    """A run of rows of the recurrent weights."""

    rows: slice
    slopes: np.ndarray
    first: int  # its first column in `slopes`
    plane: int  # of the history: what it multiplied


class _Backward:
    """Carries the gradient of the state, `carry`, back through chunks."""

    def __init__(self, call: _Call, upstream: np.ndarray | None) -> None:
        self._call, sizes, dtype = call, call.sizes, call.dtype
        cell, hidden = sizes.cell, sizes.hidden
        self.carry = _zeros((sizes.batch, cell.planes, sizes.padded_hidden), dtype)
        # Each sample has its own sum, so the bits do not depend on which samples share a block.
        self.bias = _zeros((sizes.batch, cell.slopes, hidden), dtype)
        self.slopes, own = call.buffer(sizes.columns), call.buffer((cell.slopes - cell.gates) * hidden)
        self.d_scales, self._factors = call.buffer(1), call.buffer(sizes.padded_factor)
        self._parts = [_Part(slice(0, sizes.columns), self.slopes, 0, 0)]
        if cell.gates == 3:
            last = (own, 0, 0) if cell.slopes == 4 else (self.slopes, 2 * hidden, 1)
            self._parts = [
                _Part(slice(0, 2 * hidden), self.slopes, 0, 0),
                _Part(slice(2 * hidden, 3 * hidden), *last),
            ]
        panels = call.panels(sizes.padded_hidden, sizes.columns)
        if panels.size:
            pack(panels, call.given.weight_hh, _multiples(sizes.columns, 1), 0, hidden, PARTS)
        self._arguments = (
            panels,
            *_tables(sizes.batch, sizes.columns, cell.planes * sizes.padded_hidden, sizes.width),
            *(self.carry, self.slopes, own, _multiples(sizes.batch, hidden)),
            *((np.zeros(hidden, dtype), 0) if upstream is None else (upstream, hidden)),
            *(self.bias, self.d_scales),
        )

    def run(self, chunk: Chunk, saved: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        self._call.walk(walk_backward, chunk, saved, self._arguments, 1, self._product)
        return self.slopes[: len(chunk.places)]

    def _product(self, phase: int, samples: int) -> None:
        sizes = self._call.sizes
        for rows, slopes, first, plane in self._parts:
            if plane == sizes.cell.phases - 1 - phase:
                weight = self._call.given.weight_hh[rows]
                passed = gemm.matmul(slopes[:samples, first : first + len(weight)], weight)
                self.carry[:samples, plane, : sizes.hidden] += passed

    def add_input_gradient(self, out: np.ndarray, chunk: Chunk, fresh: bool) -> None:
        """The share of the chunk that has just run in the gradient of the input weights."""
        pack(self._factors, self._call.given.input, chunk.places, 0, out.shape[1], GRADIENT_PARTS)
        add_gradient(out, self.slopes, 0, self._factors, len(chunk.places), fresh)

    def add_recurrent_gradient(self, out: np.ndarray, history: np.ndarray, fresh: bool) -> None:
        hidden, packed = self._call.sizes.hidden, None
        for rows, slopes, first, plane in self._parts:
            if plane != packed:
                pack(self._factors, history, np.arange(len(history)), plane * hidden, hidden, GRADIENT_PARTS)
                packed = plane
            add_gradient(out[rows], slopes, first, self._factors, len(history), fresh)


@np.errstate(all="ignore")
def backward(
    out: tuple[np.ndarray, ...], d_output: np.ndarray | None, d_h: np.ndarray | None, d_c: np.ndarray | None,
    gates: np.ndarray, history: np.ndarray, *operands: Any, wanted: tuple[int, ...], **form: Any,
) -> None:  # fmt: skip
    call = _Call(Operands(*operands), backward=True, **form)
    schedule, sizes, grads, wants = (
        call.schedule,
        call.sizes,
        Operands._make((*out, None)),
        Operands._make((*wanted, 0)),
    )
    walker, hidden = _Backward(call, d_output), sizes.hidden
    for plane, final in enumerate((d_h, d_c)):
        if final is not None:
            walker.carry[:, plane, :hidden] = final[schedule.order]
    replay = _Forward(call) if call.saves == "checkpoints" else None
    numbers = schedule.numbers(call.interval)
    if not numbers:
        grads.weight_ih[...] = grads.weight_hh[...] = 0
    for number in reversed(numbers):
        chunk = schedule.chunk(number, call.interval)
        if replay is None:
            saved = gates[chunk.rows], history[chunk.rows]
        else:
            replay.state[:, : sizes.cell.states] = history[number]
            saved = replay.run(chunk, call.inputs(chunk), None, (gates, history))
        slopes = walker.run(chunk, saved)
        if wants.weight_ih:
            walker.add_input_gradient(grads.weight_ih, chunk, number == numbers[-1])
        if wants.weight_hh:
            walker.add_recurrent_gradient(grads.weight_hh, saved[1], number == numbers[-1])
        if wants.input:
            rows = _rows(grads.input)
            target = rows[chunk.rows] if chunk.in_order else call.input_buffer(chunk)
            gemm.matmul(slopes, call.given.weight_ih, out=target)
            if not chunk.in_order:
                rows[chunk.places] = target
        if wants.attention:
            grads.attention.reshape(-1)[chunk.places] = -walker.d_scales[: len(slopes), 0]

    for want, grad in ((wants.input, grads.input), (wants.attention, grads.attention)):
        if want:
            schedule.clear_padding(grad)
    for plane, (want, grad) in enumerate(((wants.h0, grads.h0), (wants.c0, grads.c0))):
        if want:
            grad[schedule.order] = walker.carry[:, plane, :hidden]
    bias, gate_count = walker.bias.sum(0), sizes.cell.gates
    if wants.bias_ih:
        grads.bias_ih[...] = bias[:gate_count].reshape(-1)
    if wants.bias_hh:
        bias[gate_count - 1] = bias[-1]  # the last gate's own slope, if it has one
        grads.bias_hh[...] = bias[:gate_count].reshape(-1)
