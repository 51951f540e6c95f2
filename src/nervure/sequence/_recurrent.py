"""LSTM, GRU and the plain RNN: one layer in one direction, over whole sequences."""

from typing import Any

from nervure._frameworks import Bridge, bridge_of, tracing
from nervure._frameworks.hosted import hosted
from nervure._frameworks.placement import gpu_of
from nervure._op import Array, scratch_limit
from nervure._primitives.constants import brought
from nervure.errors import ArgumentError, DTypeError
from nervure.sequence._arguments import integers, required
from nervure.sequence._cpu.recurrent import Operands, sizes_of
from nervure.sequence._cpu.recurrent_cells import ACTIVATIONS
from nervure.sequence._recurrent_composed import OPERANDS, Activation, composed
from nervure.sequence._recurrent_ops import check_shapes, recurrence

__all__ = ["gru", "lstm", "rnn"]

_GATES = {
    "rnn": ("", ""),
    "lstm": ("ifgo", "input, forget, candidate, output"),
    "gru": ("rzn", "reset, update, candidate"),
}


def check_options(
    caller: str, kind: str, gate_order: str = "", attention_on: str = "state", **activations: Activation
) -> None:
    letters, meaning = _GATES[kind]
    if not isinstance(gate_order, str) or sorted(gate_order) != sorted(letters):
        raise ArgumentError(
            f"{caller}: gate_order must be the letters of {letters!r} ({meaning}) in any order, "
            f"got {gate_order!r}."
        )
    if attention_on not in ("state", "candidate"):
        raise ArgumentError(f"{caller}: attention_on must be 'state' or 'candidate', got {attention_on!r}.")
    for name, activation in activations.items():
        if not callable(activation) and not (isinstance(activation, str) and activation in ACTIVATIONS):
            raise ArgumentError(
                f"{caller}: {name} must be a function or one of {', '.join(ACTIVATIONS)}, got {activation!r}."
            )


def _reordered(bridge: Bridge, array: Array | None, order: str, letters: str) -> Array | None:
    if array is None:
        return None
    array, size = bridge.from_numpy(array), array.shape[0] // len(order)
    starts = [order.index(letter) * size for letter in letters]
    return bridge.namespace.concat([array[start : start + size] for start in starts])


def _saving(bridge: Bridge, cell: str, given: Operands, recompute: bool) -> dict[str, Any]:
    if not any(bridge.needs_grad(array) for array in given):
        return {"saves": "", "interval": 0}
    if gpu_of(given.input) is not None:
        return {"saves": "checkpoints", "interval": given.input.shape[0] + (not recompute) or 1}
    limit = None if tracing() else scratch_limit()
    if recompute or limit is not None:
        sizes = sizes_of(cell, given.input, given.weight_hh, given.input.dtype.itemsize)
        if recompute or (limit is not None and sizes.saved_bytes > limit):
            return {"saves": "checkpoints", "interval": sizes.checkpoint_interval(limit)}
    return {"saves": "steps", "interval": 0}


def _run(
    cell: str,
    given: Operands,
    *,
    reverse: bool,
    recompute: bool,
    activation: Activation,
    recurrent_activation: Activation = "sigmoid",
    gate_order: str = "",
    attention_on: str = "state",
    weight_hr: Array | None = None,
) -> tuple[Array, ...]:
    caller, activations = (
        cell.partition("_")[0],
        {"activation": activation, "recurrent_activation": recurrent_activation},
    )
    check_options(caller, caller, gate_order, attention_on, **activations)
    required(caller, input=given.input, weight_ih=given.weight_ih, weight_hh=given.weight_hh)
    given = Operands(*given[:-1], integers(caller, "lengths", given.lengths))
    bridge = bridge_of(caller, **dict(zip(OPERANDS, given, strict=True)), weight_hr=weight_hr)
    check_shapes(cell, given, weight_hr)
    if gate_order != (letters := _GATES[caller][0]):
        weights = [
            _reordered(bridge, brought(array, given.input), gate_order, letters) for array in given[3:7]
        ]
        given = Operands(*[*given[:3], *weights, *given[7:]])
    form: dict[str, Any] = {"cell": cell, **activations, "reverse": bool(reverse)}
    form["attention_on"] = "" if given.attention is None else attention_on
    if weight_hr is not None or callable(activation) or callable(recurrent_activation):
        return composed(given, weight_hr, **form)
    return bridge.run(recurrence, tuple(given), form | _saving(bridge, cell, given, recompute))


@hosted
def lstm(
    input: Array,
    hx: tuple[Array, Array] | None,
    weight_ih: Array,
    weight_hh: Array,
    bias_ih: Array | None = None,
    bias_hh: Array | None = None,
    *,
    weight_hr: Array | None = None,
    lengths: Any = None,
    reverse: bool = False,
    gate_order: str = "ifgo",
    activation: Activation = "tanh",
    recurrent_activation: Activation = "sigmoid",
    recompute: bool = False,
) -> tuple[Array, tuple[Array, Array]]:
    """An LSTM over `input` (T, N, I). Returns the outputs (T, N, H) and the final (h, c), each (N, H).

    `hx` is the initial (h, c), or None for zeros. The weights are PyTorch's: `weight_ih` (4H, I), `weight_hh`
    (4H, H), and biases (4H,), with the gates in `gate_order`. `weight_hr` (P, H) projects h to P values.

    Sample n takes its first `lengths[n]` steps, which may be none, and with `reverse` takes them last first.
    Its outputs past them are zero, and its inputs there are never read. `recurrent_activation` opens the
    gates and `activation` squashes the candidate and the cell. With `recompute`, the backward pass repeats
    the forward one from a few saved states, instead of keeping every gate.
    """
    if hx is not None and not (isinstance(hx, (tuple, list)) and len(hx) == 2):
        raise DTypeError(f"lstm: hx must be a pair (h, c) or None, got a {type(hx).__name__}.")
    h0, c0 = (None, None) if hx is None else hx
    output, h, c, *_ = _run(
        "lstm",
        Operands(input, h0, c0, weight_ih, weight_hh, bias_ih, bias_hh, None, lengths),
        weight_hr=weight_hr,
        reverse=reverse,
        gate_order=gate_order,
        activation=activation,
        recurrent_activation=recurrent_activation,
        recompute=recompute,
    )
    return output, (h, c)


@hosted
def gru(
    input: Array,
    hx: Array | None,
    weight_ih: Array,
    weight_hh: Array,
    bias_ih: Array | None = None,
    bias_hh: Array | None = None,
    *,
    lengths: Any = None,
    reverse: bool = False,
    reset_after: bool = True,
    attention: Array | None = None,
    attention_on: str = "state",
    gate_order: str = "rzn",
    activation: Activation = "tanh",
    recurrent_activation: Activation = "sigmoid",
    recompute: bool = False,
) -> tuple[Array, Array]:
    """A GRU over `input` (T, N, I). Returns the outputs (T, N, H) and the final state (N, H).

    The weights are (3H, I), (3H, H) and (3H,). The reset gate scales the state's product with its weights,
    as in PyTorch, or with `reset_after=False` the state before that product.

    `attention` (T, N) makes it an AUGRU. For the update gate z, the state keeps a share (1 - a) z of itself
    if `attention_on` is "state", and the candidate gets a share a z if it is "candidate". The other arguments
    are those of `lstm`.
    """
    output, h, *_ = _run(
        "gru" if reset_after else "gru_reset_before",
        Operands(input, hx, None, weight_ih, weight_hh, bias_ih, bias_hh, attention, lengths),
        reverse=reverse,
        attention_on=attention_on,
        gate_order=gate_order,
        activation=activation,
        recurrent_activation=recurrent_activation,
        recompute=recompute,
    )
    return output, h


@hosted
def rnn(
    input: Array,
    hx: Array | None,
    weight_ih: Array,
    weight_hh: Array,
    bias_ih: Array | None = None,
    bias_hh: Array | None = None,
    *,
    lengths: Any = None,
    reverse: bool = False,
    activation: Activation = "tanh",
    recompute: bool = False,
) -> tuple[Array, Array]:
    """h = activation(x W.T + h U.T + biases) over `input` (T, N, I). Returns (T, N, H) and the final (N, H).

    The weights are (H, I), (H, H) and (H,). The other arguments are those of `lstm`.
    """
    given = Operands(input, hx, None, weight_ih, weight_hh, bias_ih, bias_hh, None, lengths)
    output, h, *_ = _run("rnn", given, reverse=reverse, activation=activation, recompute=recompute)
    return output, h
