"""What each recurrent cell does to one vector of units of one sample, forward and backward.

Gates are in PyTorch's order. Going forward, a cell turns the input's share of each gate into the gate itself,
in place, and writes a row of history: the hidden state that the step began with, and one more plane.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from nervure._runtime import maths
from nervure._runtime.simd import fma, greater_of, load, prefetch, store, where
from nervure._runtime.tracing import Memory
from nervure._runtime.values import Value


class Activation(NamedTuple):
    value: Callable[[Value], Value]
    chain: Callable[[Value, Value], Value]  # a gradient times the slope, which is found from the result


def _hard(slope: float) -> Activation:
    return Activation(
        lambda x: maths.clip(x * slope + 0.5, 0, 1), lambda d, y: where((y > 0) & (y < 1), d * slope, 0)
    )


def _softsign(x: Value) -> Value:
    finite = maths.clip(x, -1e30, 1e30)
    return finite / (abs(finite) + 1)


ACTIVATIONS = {
    "tanh": Activation(maths.tanh, lambda d, y: d * fma(-y, y, 1)),
    "sigmoid": Activation(maths.sigmoid, lambda d, y: d * (y * (1 - y))),
    "relu": Activation(lambda x: greater_of(0, x), lambda d, y: where(y <= 0, 0, d)),
    "hardsigmoid": _hard(1 / 6),
    "hardsigmoid_0.2": _hard(0.2),
    "softsign": Activation(_softsign, lambda d, y: d * ((1 - abs(y)) * (1 - abs(y)))),
    "identity": Activation(lambda x: x, lambda d, y: d),
}


class Planes:
    """The same vector of units in each of the planes, `pitch` apart, that make up a row of an array."""

    def __init__(self, array: Memory, at: Any, pitch: Any, count: Value) -> None:
        self._array, self._at, self._pitch, self._count = array, at, pitch, count

    def __getitem__(self, plane: int) -> Value:
        return load(self._array, self._at + plane * self._pitch, self._count)

    def __setitem__(self, plane: int, value: Any) -> None:
        store(self._array, self._at + plane * self._pitch, value, self._count)

    def fetch(self, planes: int) -> None:
        """Ask for these units of the next row. Planes are too short for the processor to see a stream."""
        for plane in range(planes, 2 * planes):
            prefetch(self._array, self._at + plane * self._pitch)


class Step(NamedTuple):
    """What both passes know of a step. A GRU keeps the share `base + scale * update` of its state."""

    gates: Planes
    history: Planes
    squash: Activation
    gate: Activation
    base: Value
    scale: Value


class Forward(NamedTuple):
    state: Planes
    product: Planes  # the state's share of each gate, with its bias
    bias: Planes
    output: Planes


class Backward(NamedTuple):
    carry: Planes  # the gradient of the state; the product that follows adds the part that passed the weights
    upstream: Planes
    slopes: Planes  # the gradient of each gate before its activation
    own: Planes  # the slope of the state's share of a gate, where it differs from that of the input's share
    bias: Planes  # the sample's running sum of all of those

    def emit(self, plane: int, slope: Value) -> None:
        self.slopes[plane] = slope
        self.bias[plane] += slope


def _open(step: Step, io: Forward, plane: int, activation: Activation) -> Value:
    gate = activation.value(step.gates[plane] + io.bias[plane] + io.product[plane])
    step.gates[plane] = gate
    return gate


def _rnn(step: Step, io: Forward) -> None:
    step.history[0] = io.state[0]
    io.state[0] = io.output[0] = _open(step, io, 0, step.squash)


def _rnn_back(step: Step, io: Backward) -> None:
    io.emit(0, step.squash.chain(io.carry[0] + io.upstream[0], step.gates[0]))
    io.carry[0] = 0


def _lstm(step: Step, io: Forward) -> None:
    i, f, g, o = (_open(step, io, k, step.squash if k == 2 else step.gate) for k in range(4))
    before = io.state[1]
    step.history[0], step.history[1] = io.state[0], before
    io.state[1] = cell = fma(f, before, i * g)
    io.state[0] = io.output[0] = o * step.squash.value(cell)


def _lstm_back(step: Step, io: Backward) -> None:
    i, f, g, o = (step.gates[k] for k in range(4))
    before, d_hidden = step.history[1], io.carry[0] + io.upstream[0]
    squashed = step.squash.value(fma(f, before, i * g))
    d_cell = io.carry[1] + step.squash.chain(d_hidden * o, squashed)
    io.emit(0, step.gate.chain(d_cell * g, i))
    io.emit(1, step.gate.chain(d_cell * before, f))
    io.emit(2, step.squash.chain(d_cell * i, g))
    io.emit(3, step.gate.chain(d_hidden * squashed, o))
    io.carry[0], io.carry[1] = 0, d_cell * f


def _blend(step: Step, io: Forward, update: Value, candidate: Value) -> None:
    before = step.history[0] = io.state[0]
    kept = fma(update, step.scale, step.base)
    # Not candidate + kept * (before - candidate), which would not hold a state exactly when kept is 1.
    io.state[0] = io.output[0] = fma(kept, before, (1 - kept) * candidate)


def _blend_back(step: Step, io: Backward) -> tuple[Value, Value]:
    """The slope of the candidate, and the gradient of `scale`."""
    update, candidate, d_hidden = step.gates[1], step.gates[2], io.carry[0] + io.upstream[0]
    kept, d_kept = fma(update, step.scale, step.base), d_hidden * (step.history[0] - candidate)
    d_candidate = step.squash.chain(d_hidden * (1 - kept), candidate)
    io.emit(1, step.gate.chain(d_kept * step.scale, update))
    io.emit(2, d_candidate)
    io.carry[0] = d_hidden * kept
    return d_candidate, d_kept * update


def _gru(step: Step, io: Forward) -> None:
    reset, update = _open(step, io, 0, step.gate), _open(step, io, 1, step.gate)
    product = step.history[1] = io.product[2]
    candidate = step.gates[2] = step.squash.value(fma(reset, product, step.gates[2] + io.bias[2]))
    _blend(step, io, update, candidate)


def _gru_back(step: Step, io: Backward) -> Value:
    reset, (d_candidate, d_scale) = step.gates[0], _blend_back(step, io)
    io.emit(0, step.gate.chain(d_candidate * step.history[1], reset))
    io.own[0] = own = d_candidate * reset
    io.bias[3] += own
    return d_scale


def _reset(step: Step, io: Forward) -> None:
    _open(step, io, 1, step.gate)
    io.state[1] = step.history[1] = _open(step, io, 0, step.gate) * io.state[0]


def _reset_back(step: Step, io: Backward) -> None:
    reset, d_product = step.gates[0], io.carry[1]
    io.emit(0, step.gate.chain(d_product * step.history[0], reset))
    io.carry[0] = fma(d_product, reset, io.carry[0])


def _update(step: Step, io: Forward) -> None:
    _blend(step, io, step.gates[1], _open(step, io, 2, step.squash))


def _update_back(step: Step, io: Backward) -> Value:
    io.carry[1] = 0
    return _blend_back(step, io)[1]


class Cell(NamedTuple):
    """Sizes count planes of H units. A step has one product with the recurrent weights for each phase."""

    gates: int
    states: int  # handed from step to step
    planes: int  # in a row of the history, of the working state and of the carry
    slopes: int
    forward: tuple[Callable[[Step, Forward], None], ...]
    backward: tuple[Callable[[Step, Backward], Value | None], ...]

    @property
    def phases(self) -> int:
        return len(self.forward)

    def span(self, phase: Any) -> tuple[Any, Any]:
        """The gates whose product a forward phase needs. Its other operand is plane `phase` of the state."""
        return (0, self.gates) if self.phases == 1 else (2 * phase, 2 + phase)


CELLS = {
    "rnn": Cell(1, 1, 1, 1, (_rnn,), (_rnn_back,)),
    "lstm": Cell(4, 2, 2, 4, (_lstm,), (_lstm_back,)),
    "gru": Cell(3, 1, 2, 4, (_gru,), (_gru_back,)),
    "gru_reset_before": Cell(3, 1, 2, 3, (_reset, _update), (_update_back, _reset_back)),
}
