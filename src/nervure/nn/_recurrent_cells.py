"""Single steps of the recurrent layers, with PyTorch's parameters."""

from typing import Any, ClassVar

from nervure._frameworks import bridge_of
from nervure._op import Array
from nervure.errors import ArgumentError
from nervure.nn._recurrent_base import Recurrent
from nervure.sequence._recurrent_composed import Activation

__all__ = ["GRUCell", "LSTMCell", "RNNCell"]


class _Cell(Recurrent):
    def _build(self, dtype: Any) -> None:
        self._add_weights("", self.input_size, dtype)
        if not self.bias:
            self.register_parameter("bias_ih", None)
            self.register_parameter("bias_hh", None)
        self.reset_parameters()

    def forward(self, input: Array, hx: Any = None) -> Any:
        return self._step(self._checked_input(input, "N"), hx)

    def _step(self, x: Array, hx: Any, **options: Any) -> Any:
        states = self._checked_states(hx, tuple(x.shape[:-1]))
        if x.ndim == 2:
            return self._joined(self._run("", x[None], states, **options)[1])
        _, final = self._run("", x[None, None], [state[None] for state in states], **options)
        return self._joined([state[0] for state in final])

    def extra_repr(self) -> str:
        return self._describe(bias=True)


class LSTMCell(_Cell):
    """One step of `LSTM`: `forward(input, hx=None)` takes (N, input_size) and returns the new (h, c)."""

    _kind = "lstm"
    _defaults: ClassVar = {"gate_order": "ifgo", "activation": "tanh", "recurrent_activation": "sigmoid"}

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        *,
        gate_order: str = "ifgo",
        activation: Activation = "tanh",
        recurrent_activation: Activation = "sigmoid",
        dtype: Any = None,
    ) -> None:
        activations = {"activation": activation, "recurrent_activation": recurrent_activation}
        super().__init__(input_size, hidden_size, bias, gate_order=gate_order, **activations)
        self._build(dtype)


class GRUCell(_Cell):
    """One step of `GRU`: `forward(input, hx=None, *, attention=None)` returns h (N, hidden_size).

    `input` is (N, input_size) and `attention` is (N,).
    """

    _kind = "gru"
    _defaults: ClassVar = {
        "reset_after": True,
        "attention_on": "state",
        "gate_order": "rzn",
        "activation": "tanh",
        "recurrent_activation": "sigmoid",
    }

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        *,
        reset_after: bool = True,
        attention_on: str = "state",
        gate_order: str = "rzn",
        activation: Activation = "tanh",
        recurrent_activation: Activation = "sigmoid",
        dtype: Any = None,
    ) -> None:
        form = {"reset_after": reset_after, "attention_on": attention_on, "gate_order": gate_order}
        activations = {"activation": activation, "recurrent_activation": recurrent_activation}
        super().__init__(input_size, hidden_size, bias, **form, **activations)
        self._build(dtype)

    def forward(self, input: Array, hx: Array | None = None, *, attention: Array | None = None) -> Array:
        x = self._checked_input(input, "N")
        if attention is None:
            return self._step(x, hx)
        bridge_of("GRUCell", attention=attention)
        if tuple(attention.shape) != tuple(x.shape[:-1]):
            raise ArgumentError(
                f"GRUCell: attention must have shape {tuple(x.shape[:-1])}, got {tuple(attention.shape)}."
            )
        return self._step(x, hx, attention=attention[None] if x.ndim == 2 else attention[None, None])


class RNNCell(_Cell):
    """One step of `RNN`: `forward(input, hx=None)` takes (N, input_size) and returns h (N, hidden_size)."""

    _kind = "rnn"
    _defaults: ClassVar = {"nonlinearity": "tanh"}

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: Activation = "tanh",
        *,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, nonlinearity=nonlinearity)
        self._build(dtype)
