"""Stacks of recurrent layers, in one direction or both, with PyTorch's parameters."""

from typing import Any, ClassVar

import numpy as np

from nervure._frameworks import bridge_of
from nervure._op import Array
from nervure.dense._dropout import dropout as drop
from nervure.errors import ArgumentError
from nervure.nn._recurrent_base import Recurrent
from nervure.sequence._arguments import integers
from nervure.sequence._recurrent_composed import Activation

__all__ = ["GRU", "LSTM", "RNN"]


class _Stack(Recurrent):
    def _build(
        self, num_layers: int, batch_first: bool, dropout: float, bidirectional: bool, dtype: Any
    ) -> None:
        number = isinstance(dropout, (int, float, np.number)) and not isinstance(dropout, bool)
        if not number or not 0 <= dropout <= 1:
            raise ArgumentError(f"{type(self).__name__}: dropout must be between 0 and 1, got {dropout!r}.")
        self.num_layers = self._size("num_layers", num_layers, 1)
        self.batch_first, self.dropout, self.bidirectional = (
            bool(batch_first),
            float(dropout),
            bool(bidirectional),
        )
        inner = len(self._directions) * self._state_sizes[0]
        self._all_weights = [
            self._add_weights(f"_l{layer}{direction}", inner if layer else self.input_size, dtype)
            for layer in range(self.num_layers)
            for direction in self._directions
        ]
        # PyTorch's base class maintains these lists for cuDNN whenever a twin is moved or copied.
        vars(self).update(_flat_weights_names=[], _flat_weights=[], _flat_weight_refs=[])
        self.reset_parameters()

    @property
    def _directions(self) -> tuple[str, ...]:
        return ("", "_reverse") if self.bidirectional else ("",)

    def flatten_parameters(self) -> None:
        """Nothing: the kernels read each weight where it is. Scripts written for cuDNN call it."""

    def forward(self, input: Any, hx: Any = None, *, lengths: Any = None) -> tuple[Any, Any]:
        return self._forward(input, hx, lengths)

    def _forward(self, input: Any, hx: Any, lengths: Any, attention: Array | None = None) -> tuple[Any, Any]:
        if hasattr(input, "batch_sizes") and self._framework == "torch":
            return self._forward_packed(input, hx, lengths, attention)
        caller = type(self).__name__
        x = self._checked_input(input, "N, T" if self.batch_first else "T, N")
        lengths, batched = integers(caller, "lengths", lengths), x.ndim == 3
        bridge_of(caller, lengths=lengths, attention=attention)
        if attention is not None and tuple(attention.shape) != tuple(x.shape[:-1]):
            raise ArgumentError(
                f"{caller}: attention must have shape {tuple(x.shape[:-1])}, got {tuple(attention.shape)}."
            )
        if not batched and lengths is not None:
            lengths = lengths.reshape(-1)
        x, attention = self._time_first(x, batched), self._time_first(attention, batched)
        output, final = self._layers(x, hx, lengths, attention, batched)
        return (self._time_first(output, True) if batched else output[:, 0]), final

    def _time_first(self, x: Array | None, batched: bool) -> Array:
        if x is None or (batched and not self.batch_first):
            return x
        return self._array(x).transpose(0, 1) if batched else x[:, None]

    def _forward_packed(self, packed: Any, hx: Any, lengths: Any, attention: Any) -> tuple[Any, Any]:
        if lengths is not None or attention is not None:
            raise ArgumentError(
                f"{type(self).__name__}: give lengths or attention with a padded input, not a packed one."
            )
        x, lengths = self._kit.utils.rnn.pad_packed_sequence(packed)
        output, final = self._layers(self._checked_input(x, "T, N"), hx, lengths, None, True)
        running = self._xp.arange(x.shape[1]) < packed.batch_sizes[:, None]
        ranked = output if packed.sorted_indices is None else output[:, packed.sorted_indices]
        return type(packed)(ranked[running], *packed[1:]), final

    def _layers(
        self, x: Array, hx: Any, lengths: Any, attention: Array | None, batched: bool
    ) -> tuple[Array, Any]:
        count, xp = self.num_layers * len(self._directions), self._xp
        states = self._checked_states(hx, (count, x.shape[1]) if batched else (count,))
        initial = [xp.unstack(state if batched else state[:, None]) for state in states]
        options = {"lengths": lengths} | ({} if attention is None else {"attention": attention})
        finals: list[list[Array]] = []
        for layer in range(self.num_layers):
            x, outputs = drop(x, self.dropout, self.training and layer > 0), []
            for direction in self._directions:
                starts = [state[len(finals)] for state in initial]
                output, final = self._run(
                    f"_l{layer}{direction}", x, starts, reverse=bool(direction), **options
                )
                outputs.append(output)
                finals.append(final)
            x = xp.concat(outputs, axis=2) if self.bidirectional else outputs[0]
        join = xp.stack if batched else xp.concat
        return x, self._joined([join(parts) for parts in zip(*finals, strict=True)])

    def extra_repr(self) -> str:
        return self._describe(
            proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False
        )


class LSTM(_Stack):
    """`torch.nn.LSTM`, with its parameters. The options after them are those of `nervure.sequence.lstm`.

    `forward(input, hx=None, *, lengths=None)` takes (T, N, input_size) and returns `output, (h, c)`. With D
    directions, `output` is (T, N, D * hidden_size) and each state is (num_layers * D, N, hidden_size).
    `batch_first` swaps T and N in `input` and `output`. Sample n takes only its first `lengths[n]` steps.
    """

    _kind = "lstm"
    _defaults: ClassVar = {
        "gate_order": "ifgo",
        "activation": "tanh",
        "recurrent_activation": "sigmoid",
        "recompute": False,
    }

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        *,
        gate_order: str = "ifgo",
        activation: Activation = "tanh",
        recurrent_activation: Activation = "sigmoid",
        recompute: bool = False,
        dtype: Any = None,
    ) -> None:
        activations = {"activation": activation, "recurrent_activation": recurrent_activation}
        super().__init__(
            input_size, hidden_size, bias, gate_order=gate_order, recompute=recompute, **activations
        )
        self.proj_size = self._size("proj_size", proj_size, 0)
        self._build(num_layers, batch_first, dropout, bidirectional, dtype)


class GRU(_Stack):
    """`torch.nn.GRU`, with its parameters. The options after them are those of `nervure.sequence.gru`.

    `forward(input, hx=None, *, lengths=None, attention=None)` returns `output, h`, in the shapes of `LSTM`.
    `attention` has the shape of `input` without its last axis, and every layer and direction uses it.
    """

    _kind = "gru"
    _defaults: ClassVar = {
        "reset_after": True,
        "attention_on": "state",
        "gate_order": "rzn",
        "activation": "tanh",
        "recurrent_activation": "sigmoid",
        "recompute": False,
    }

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        reset_after: bool = True,
        attention_on: str = "state",
        gate_order: str = "rzn",
        activation: Activation = "tanh",
        recurrent_activation: Activation = "sigmoid",
        recompute: bool = False,
        dtype: Any = None,
    ) -> None:
        form = {"reset_after": reset_after, "attention_on": attention_on, "gate_order": gate_order}
        activations = {"activation": activation, "recurrent_activation": recurrent_activation}
        super().__init__(input_size, hidden_size, bias, recompute=recompute, **form, **activations)
        self._build(num_layers, batch_first, dropout, bidirectional, dtype)

    def forward(
        self, input: Any, hx: Array | None = None, *, lengths: Any = None, attention: Array | None = None
    ) -> tuple[Any, Array]:
        return self._forward(input, hx, lengths, attention)


class RNN(_Stack):
    """`torch.nn.RNN`, with its parameters. `nonlinearity` is any activation of `nervure.sequence.rnn`.

    `forward(input, hx=None, *, lengths=None)` returns `output, h`, in the shapes of `LSTM`.
    """

    _kind = "rnn"
    _defaults: ClassVar = {"nonlinearity": "tanh", "recompute": False}

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: Activation = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        recompute: bool = False,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, nonlinearity=nonlinearity, recompute=recompute)
        self._build(num_layers, batch_first, dropout, bidirectional, dtype)
