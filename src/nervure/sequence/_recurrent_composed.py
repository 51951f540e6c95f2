"""The recurrent cells written in other ops, for second derivatives, projections and a user's activations."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from nervure._frameworks import bridge_of
from nervure._frameworks.abstract import derived
from nervure._frameworks.casts import rounded, widened
from nervure._frameworks.hosted import hosted
from nervure._op import Array
from nervure._primitives.constants import brought, placing
from nervure._primitives.matmul import matmul
from nervure.sequence._cpu.recurrent import Operands
from nervure.sequence._scan import run_cell

Activation: TypeAlias = str | Callable[[Array], Array]
OPERANDS = Operands._fields


def _hard(slope: float, xp: Any, x: Array) -> Array:
    y = x * slope + 0.5
    return xp.where(y <= 0, xp.zeros_like(y), xp.where(y >= 1, xp.ones_like(y), y))


def _sigmoid(xp: Any, x: Array) -> Array:
    return x.sigmoid() if hasattr(x, "sigmoid") else xp.exp(-xp.logaddexp(0, -x))


_NAMED: dict[str, Callable[[Any, Array], Array]] = {
    "tanh": lambda xp, x: xp.tanh(x),
    "sigmoid": _sigmoid,
    "relu": lambda xp, x: xp.where(x <= 0, xp.zeros_like(x), x),
    "hardsigmoid": partial(_hard, 1 / 6),
    "hardsigmoid_0.2": partial(_hard, 0.2),
    "softsign": lambda xp, x: x / (xp.abs(x) + 1),
    "identity": lambda xp, x: x,
}


def _describe(given: Operands, weight_hr: Array | None = None, *, cell: str, **_: Any) -> tuple[Array, ...]:
    (steps, batch, _width), (columns, hidden) = given.input.shape, given.weight_hh.shape
    shapes = [(steps, batch, hidden), (batch, hidden), (batch, columns // 4)][: 3 if cell == "lstm" else 2]
    return tuple(derived(shape, given.input.dtype, *given, weight_hr) for shape in shapes)


@hosted(describe=_describe)
def composed(
    given: Operands,
    weight_hr: Array | None = None,
    *,
    cell: str,
    activation: Activation,
    recurrent_activation: Activation,
    attention_on: str,
    reverse: bool,
) -> tuple[Array, ...]:
    """The outputs, then each final state. The shapes have been checked.

    Half precision is widened: the weights and the state once, and the input a step at a time.
    """
    caller = cell.partition("_")[0]
    bridge = bridge_of(caller, **dict(zip(OPERANDS, given, strict=True)), weight_hr=weight_hr)
    xp, given = bridge.namespace, Operands(*[bridge.from_numpy(brought(x, given.input)) for x in given])

    likes = [given.input if x is None else x for x in given[:3]]  # whose dtype each result has
    given = Operands(*[given.input, *map(widened, given[1:-1]), given.lengths])
    weight_hr = widened(bridge.from_numpy(brought(weight_hr, given.input)))
    squash, gate = (
        partial(_NAMED[f], xp) if isinstance(f, str) else f for f in (activation, recurrent_activation)
    )
    recurrent, bias = given.weight_hh.T, given.bias_hh

    def split(gates: Array, count: int) -> Any:
        return xp.unstack(gates.reshape(gates.shape[0], count, gates.shape[1] // count), axis=1)

    def rnn(x: Array, _: None, h: Array) -> tuple[Array, ...]:
        return (squash(matmul(h, recurrent, bias, x)),)

    def lstm(x: Array, _: None, h: Array, c: Array) -> tuple[Array, ...]:
        i, f, g, o = split(matmul(h, recurrent, bias, x), 4)
        c = gate(f) * c + gate(i) * squash(g)
        h = gate(o) * squash(c)
        return h if weight_hr is None else matmul(h, weight_hr.T), c

    def gru(x: Array, attention: Array | None, h: Array) -> tuple[Array, ...]:
        (x_r, x_z, x_n), (h_r, h_z, h_n) = split(x, 3), split(matmul(h, recurrent, bias), 3)
        reset, kept = gate(x_r + h_r), gate(x_z + h_z)
        if cell == "gru":
            candidate = squash(x_n + reset * h_n)
        else:
            last = 2 * h.shape[1]
            candidate = squash(
                matmul(reset * h, recurrent[:, last:], None if bias is None else bias[last:], x_n)
            )
        if attention is not None:
            kept = (
                kept * (1 - attention[:, None]) if attention_on == "state" else 1 - kept * attention[:, None]
            )
        return (kept * h + (1 - kept) * candidate,)

    formula: Callable[..., tuple[Array, ...]] = rnn if cell == "rnn" else lstm if cell == "lstm" else gru

    def step(inputs: tuple[Array, Array], state: tuple[Array, ...]) -> tuple[Array, tuple[Array, ...]]:
        state = formula(matmul(widened(inputs[0]), given.weight_ih.T, given.bias_ih), inputs[1], *state)
        return rounded(state[0], likes[0]), state

    initial = [(given.h0, given.weight_hh.shape[1]), (given.c0, given.weight_hh.shape[0] // 4)]
    alike = {"dtype": given.input.dtype, **placing(given.input)}
    state = tuple(
        widened(xp.zeros((given.input.shape[1], size), **alike)) if array is None else array
        for array, size in initial[: 2 if cell == "lstm" else 1]
    )
    output, state = run_cell(caller, step, (given.input, given.attention), state, given.lengths, reverse)
    return output, *map(rounded, state, likes[1:])
