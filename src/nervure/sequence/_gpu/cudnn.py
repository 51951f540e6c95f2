"""The standard recurrent cells by cuDNN, in operations that PyTorch differentiates.

Packing would need the lengths on the host, and none that is zero. So every sample takes every step, and what
comes after its own steps is ignored.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nervure.sequence._cpu.recurrent import Operands
from nervure.sequence._gpu.lengths import running

_LAYERS: dict[Any, Any] = {
    ("lstm", "tanh"): torch.lstm,
    ("gru", "tanh"): torch.gru,
    ("rnn", "tanh"): torch.rnn_tanh,
    ("rnn", "relu"): torch.rnn_relu,
}
# Past a sample's end, an extra input saturates these gates: an LSTM then keeps its cell state exactly, and a
# plain RNN's state cannot overflow.
_HOLDS = {"lstm": (-1, 1, 0, 0), "rnn": (-1,)}
_EXTRA = 8  # inputs, to keep the alignment that tensor cores need


def covers(given: Operands, cell: str, activation: str, recurrent_activation: str) -> bool:
    standard = (cell, activation) in _LAYERS and recurrent_activation == "sigmoid" and given.attention is None
    return standard and given.input.numel() > 0 and given.weight_hh.numel() > 0


def _with_holds(x: Tensor, weight: Tensor, taken: Tensor, cell: str) -> tuple[Tensor, Tensor]:
    force = min(torch.finfo(x.dtype).max / 2, 1e15)
    column = weight.new_zeros(len(_HOLDS[cell]), len(weight) // len(_HOLDS[cell]), _EXTRA)
    for gate, sign in enumerate(_HOLDS[cell]):
        column[gate, :, 0].fill_(sign * force)
    flags = functional.pad((~taken).to(x.dtype), (0, _EXTRA - 1))
    return torch.cat([x, flags], 2), torch.cat([weight, column.flatten(0, 1)], 1)


def _adjacent(arrays: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Copies that lie end to end, as cuDNN wants its weights. PyTorch warns of any others."""
    parts = torch.cat([x.reshape(-1).to(dtype) for x in arrays]).split([x.numel() for x in arrays])
    return [part.view(x.shape) for part, x in zip(parts, arrays, strict=True)]


def _rows(x: Tensor, steps: Tensor) -> Tensor:
    """`x[steps[t, n], n]`."""
    return x.gather(0, steps[..., None].expand(-1, -1, x.shape[2]))


def run(given: Operands, cell: str, activation: str, reverse: bool) -> tuple[Tensor, ...]:
    """The outputs, then each final state. `given.lengths` has been checked."""
    x, weight, lengths = given.input, given.weight_ih, given.lengths
    (steps, batch, _), (columns, hidden) = x.shape, given.weight_hh.shape
    starts = [x.new_zeros(batch, hidden) if s is None else s for s in given[1 : 3 if cell == "lstm" else 2]]
    if lengths is not None:
        taken, t = running(lengths, steps)[..., None], torch.arange(steps, device=x.device)[:, None]
        mirror = torch.where(t < lengths, lengths - 1 - t, t) if reverse else t
        x = torch.where(taken, _rows(x, mirror) if reverse else x, 0)
        if cell in _HOLDS:
            x, weight = _with_holds(x, weight, taken, cell)
    elif reverse:
        x = x.flip(0)
    biases = [x.new_zeros(columns) if bias is None else bias for bias in (given.bias_ih, given.bias_hh)]
    weights = _adjacent([weight, given.weight_hh, *biases], x.dtype)
    state = [start.to(x.dtype)[None].contiguous() for start in starts]
    output, *finals = _LAYERS[cell, activation](
        x, state if cell == "lstm" else state[0], weights, True, 1, 0.0, torch.is_grad_enabled(), False, False
    )
    finals = [final[0] for final in finals]
    if lengths is None:
        return output.flip(0) if reverse else output, *finals
    finals[0] = _rows(output, (lengths - 1).clamp(min=0)[None])[0]
    finals = [torch.where(taken[0], final, start) for final, start in zip(finals, starts, strict=True)]
    return torch.where(taken, _rows(output, mirror) if reverse else output, 0), *finals
