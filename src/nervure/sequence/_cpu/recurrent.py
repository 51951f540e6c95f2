"""The recurrent passes. For each chunk of steps, BLAS does every product that need not wait for the state."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nervure._op import scratch_limit
from nervure._runtime import gemm, memory, threads
from nervure._runtime.kernel import Kernel
from nervure._runtime.launch import launch
from nervure.sequence._arguments import read_lengths
from nervure.sequence._cpu import recurrent_steps as kernels
from nervure.sequence._cpu.recurrent_cells import ACTIVATIONS, CELLS
from nervure.sequence._cpu.recurrent_plan import Chunk, Schedule, Sizes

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


@lru_cache(maxsize=16)
def _tables(batch: int, a_pitch: int, c_pitch: int, width: int) -> tuple[np.ndarray, ...]:
    rows, depth = np.arange(batch), np.arange(kernels.DEPTH)
    return rows * a_pitch, rows * c_pitch, depth, depth * width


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

    def panels(self, packer: Kernel, columns: int, depth: int) -> np.ndarray:
        sizes = self.sizes
        count = columns // sizes.width if sizes.packed else 0
        panels = memory.empty((count, depth, sizes.width), self.dtype)
        if count:
            launch(packer, count, panels.size, panels, self.given.weight_hh, sizes.hidden)
        return panels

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
        self._operands = (
            call.panels(kernels.pack_transposed, sizes.padded_columns, sizes.hidden),
            *_tables(sizes.batch, sizes.cell.planes * sizes.hidden, sizes.padded_columns, sizes.width),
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
        call.walk(kernels.walk_forward, chunk, saved, arguments, 0, self._product)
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


class _Backward:
    """Carries the gradient of the state, `carry`, back through chunks."""

    def __init__(self, call: _Call, upstream: np.ndarray | None) -> None:
        self._call, sizes, dtype = call, call.sizes, call.dtype
        self.carry = _zeros((sizes.batch, sizes.cell.planes, sizes.padded_hidden), dtype)
        # Each sample has its own sum, so the bits do not depend on which samples share a block.
        self.bias = _zeros((sizes.batch, sizes.slope_pitch), dtype)
        self.slopes, self.d_scales = call.buffer(sizes.slope_pitch), call.buffer(1)
        self._arguments = (
            call.panels(kernels.pack, sizes.padded_hidden, sizes.columns),
            *_tables(sizes.batch, sizes.slope_pitch, sizes.cell.planes * sizes.padded_hidden, sizes.width),
            *(self.carry, self.slopes, sizes.slope_pitch),
            *((np.zeros(sizes.hidden, dtype), 0) if upstream is None else (upstream, sizes.hidden)),
            *(self.bias, self.d_scales),
        )

    def run(self, chunk: Chunk, saved: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        self._call.walk(kernels.walk_backward, chunk, saved, self._arguments, 1, self._product)
        return self.slopes[: len(chunk.places)]

    def _product(self, phase: int, samples: int) -> None:
        sizes, weight = self._call.sizes, self._call.given.weight_hh
        for gates, slopes, plane in _recurrent_parts(sizes):
            if plane == sizes.cell.phases - 1 - phase:
                part = gemm.matmul(self.slopes[:samples, slopes], weight[gates])
                self.carry[:samples, plane, : sizes.hidden] += part


def _recurrent_parts(sizes: Sizes) -> list[tuple[slice, slice, int]]:
    """Runs of rows of the recurrent weights, with the columns of their slopes and the plane they met."""
    cell, hidden = sizes.cell, sizes.hidden
    if cell.gates != 3:
        return [(slice(sizes.columns), slice(sizes.columns), 0)]
    last = slice((cell.slopes - 1) * hidden, cell.slopes * hidden)
    return [(slice(2 * hidden), slice(2 * hidden), 0), (slice(2 * hidden, None), last, cell.phases - 1)]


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
        inputs = call.inputs(chunk)
        if replay is None:
            saved = gates[chunk.rows], history[chunk.rows]
        else:
            replay.state[:, : sizes.cell.states] = history[number]
            saved = replay.run(chunk, inputs, None, (gates, history))
        slopes = walker.run(chunk, saved)
        _add_weight_gradients(sizes, grads, wants, slopes, inputs, saved[1], fresh=number == numbers[-1])
        if wants.input:
            rows = _rows(grads.input)
            target = rows[chunk.rows] if chunk.in_order else call.input_buffer(chunk)
            gemm.matmul(slopes[:, : sizes.columns], call.given.weight_ih, out=target)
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
    bias = walker.bias.sum(0)
    if wants.bias_ih:
        grads.bias_ih[...] = bias[: sizes.columns]
    for rows, columns, _ in _recurrent_parts(sizes) if wants.bias_hh else ():
        grads.bias_hh[rows] = bias[columns]


def _add_weight_gradients(
    sizes: Sizes, grads: Operands, wants: Operands, slopes: np.ndarray, inputs: np.ndarray,
    history: np.ndarray, *, fresh: bool,
) -> None:  # fmt: skip
    products = [(grads.weight_ih, slice(sizes.columns), inputs)] if wants.weight_ih else []
    for rows, columns, plane in _recurrent_parts(sizes) if wants.weight_hh else ():
        factor = history[:, plane * sizes.hidden : (plane + 1) * sizes.hidden]
        products.append((grads.weight_hh[rows], columns, factor))
    for total, columns, factor in products:
        gemm.matmul(slopes[:, columns].T, factor, addend=None if fresh else total, out=total)
