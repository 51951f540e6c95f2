"""The recurrent backward pass: chunks last first, each recomputed first if its gates were not kept."""

from typing import Any, NamedTuple

import numpy as np

from nervure._runtime import memory
from nervure.sequence._cpu.recurrent import Call, Operands, Saved, Walker, multiples, tables, zeros
from nervure.sequence._cpu.recurrent_panels import (
    GRADIENT_PARTS,
    PARTS,
    add_gradient,
    pack,
)
from nervure.sequence._cpu.recurrent_schedule import Chunk
from nervure.sequence._cpu.recurrent_steps import walk_backward


class _Part(NamedTuple):
    """A run of rows of the recurrent weights."""

    rows: slice
    slopes: np.ndarray
    first: int  # its first column in `slopes`
    plane: int  # of the history: what it multiplied


class _Backward:
    """Carries the gradient of the state, `carry`, back through chunks."""

    def __init__(self, call: Call, upstream: np.ndarray | None) -> None:
        self._call, sizes, dtype = call, call.sizes, call.dtype
        cell, hidden, self._upstream = sizes.cell, sizes.hidden, upstream
        self.carry = zeros((sizes.batch, cell.planes, sizes.padded_hidden), dtype)
        # Each sample has its own sum, so the bits do not depend on which samples share a block.
        self.bias = zeros((sizes.batch, cell.slopes, hidden), dtype)
        self.slopes, own = call.buffer(sizes.columns), call.buffer((cell.slopes - cell.gates) * hidden)
        self.d_scales, self._factors = call.buffer(1), call.buffer(sizes.padded_factor)
        self._parts = [_Part(slice(0, sizes.columns), self.slopes, 0, 0)]
        if cell.gates == 3:
            last = (own, 0, 0) if cell.slopes == 4 else (self.slopes, 2 * hidden, 1)
            self._parts = [
                _Part(slice(0, 2 * hidden), self.slopes, 0, 0),
                _Part(slice(2 * hidden, 3 * hidden), *last),
            ]
        panels = memory.empty((sizes.padded_hidden, sizes.columns), dtype)
        pack(panels, call.given.weight_hh, multiples(sizes.columns, 1), 0, hidden, PARTS)
        self._arguments = (
            panels,
            *tables(sizes.batch, sizes.columns, cell.planes * sizes.padded_hidden, sizes.width),
            *(self.carry, self.slopes, own, multiples(sizes.batch, hidden)),
            *(self.bias, self.d_scales),
        )

    def run(self, chunk: Chunk, saved: Saved) -> np.ndarray:
        if self._upstream is None:
            upstream = np.zeros(self._call.sizes.hidden, self._call.dtype), np.zeros_like(chunk.places)
        else:
            upstream = chunk.locate(self._upstream)
        self._call.walk(walk_backward, chunk, saved, (*self._arguments, *upstream), 1)
        return self.slopes[: len(chunk.places)]

    def add_input_gradient(self, out: np.ndarray, chunk: Chunk, fresh: bool) -> None:
        """The share of the chunk that has just run in the gradient of the input weights."""
        pack(self._factors, *chunk.locate(self._call.given.input), 0, out.shape[1], GRADIENT_PARTS)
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
    call = Call(Operands(*operands), backward=True, **form)
    schedule, sizes = call.schedule, call.sizes
    grads, wants = Operands._make((*out, None)), Operands._make((*wanted, 0))
    walker, hidden = _Backward(call, d_output), sizes.hidden
    for plane, final in enumerate((d_h, d_c)):
        if final is not None:
            walker.carry[:, plane, :hidden] = final[schedule.order]
    replay = Walker(call) if call.saves == "checkpoints" else None
    numbers = schedule.numbers(call.interval)
    if not numbers:
        grads.weight_ih[...] = grads.weight_hh[...] = 0
    for number in reversed(numbers):
        chunk = call.chunk(number)
        if replay is None:
            saved = memory.contiguous(gates[chunk.rows]), memory.contiguous(history[chunk.rows])
        else:
            replay.state[:, : sizes.cell.states] = history[number]
            saved = replay.run(chunk, None, (gates, history))
        slopes = walker.run(chunk, saved)
        if wants.weight_ih:
            walker.add_input_gradient(grads.weight_ih, chunk, number == numbers[-1])
        if wants.weight_hh:
            walker.add_recurrent_gradient(grads.weight_hh, saved[1], number == numbers[-1])
        if wants.input and chunk.in_order:
            rows = grads.input.reshape(schedule.rows, sizes.inputs)
            call.multiply(slopes, call.given.weight_ih, rows[chunk.rows])
        elif wants.input:
            shape, dtype = (len(slopes), sizes.inputs), grads.input.dtype
            chunk.scatter(
                grads.input, call.multiply(slopes, call.given.weight_ih, memory.empty(shape, dtype))
            )
        if wants.attention:
            chunk.scatter(grads.attention, -walker.d_scales[: len(slopes), 0])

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
