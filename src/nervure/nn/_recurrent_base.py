"""What the recurrent layers and their cells share: weights, settings and the choice of op."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

from nervure._frameworks import bridge_of
from nervure._op import Array
from nervure.errors import ArgumentError, DTypeError
from nervure.nn._module import Module
from nervure.sequence import _recurrent
from nervure.sequence._arguments import integer, required
from nervure.sequence._cpu.recurrent_cells import CELLS

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "rnn": _recurrent.rnn,
    "lstm": _recurrent.lstm,
    "gru": _recurrent.gru,
}


class Recurrent(Module):
    _kind: ClassVar[str]
    _defaults: ClassVar[dict[str, Any]]  # the op's options that the layer keeps as attributes
    proj_size = 0

    def __init__(self, input_size: int, hidden_size: int, bias: bool, **options: Any) -> None:
        super().__init__()
        self.input_size = self._size("input_size", input_size, 1)
        self.hidden_size = self._size("hidden_size", hidden_size, 1)
        self.bias = bool(bias)
        checked = {name: value for name, value in options.items() if name not in ("reset_after", "recompute")}
        _recurrent.check_options(type(self).__name__, self._kind, **checked)
        for name, value in options.items():
            setattr(self, name, value)

    def _size(self, name: str, value: Any, least: int) -> int:
        if (size := integer(type(self).__name__, name, value)) < least:
            raise ArgumentError(f"{type(self).__name__}: {name} must be at least {least}, got {size}.")
        return size

    @property
    def _state_sizes(self) -> tuple[int, ...]:
        return (self.proj_size or self.hidden_size, self.hidden_size)[: 2 if self._kind == "lstm" else 1]

    def _add_weights(self, suffix: str, inputs: int, dtype: Any) -> list[str]:
        """Register one direction's parameters, in PyTorch's order, and return their names."""
        rows = CELLS[self._kind].gates * self.hidden_size
        shapes: dict[str, tuple[int, ...]] = {
            "weight_ih": (rows, inputs),
            "weight_hh": (rows, self._state_sizes[0]),
        }
        if self.bias:
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        if self.proj_size:
            shapes["weight_hr"] = (self.proj_size, self.hidden_size)
        for name, shape in shapes.items():
            self.register_parameter(name + suffix, self._parameter(shape, dtype))
        return [name + suffix for name in shapes]

    def reset_parameters(self) -> None:
        """Draw every weight and bias afresh, uniform in ±1/√hidden_size."""
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters(recurse=False):
            self._init.uniform_(parameter, -bound, bound)

    def _checked_input(self, input: Array, axes: str) -> Array:
        """`input` on this engine. `axes` names those before the features, and N may be absent."""
        caller, rank = type(self).__name__, axes.count(",") + 2
        required(caller, input=input)
        bridge_of(caller, input=input)
        if input.ndim not in (rank - 1, rank) or input.shape[-1] != self.input_size:
            raise ArgumentError(
                f"{caller}: input must have shape ({axes}, {self.input_size}), with or without N, "
                f"got {tuple(input.shape)}."
            )
        return self._array(input)

    def _checked_states(self, hx: Any, leading: tuple[int, ...]) -> list[Array]:
        """The arrays of `hx`, none if it is None."""
        if hx is None:
            return []
        caller, sizes = type(self).__name__, self._state_sizes
        if len(sizes) == 2 and not (isinstance(hx, (tuple, list)) and len(hx) == 2):
            raise DTypeError(f"{caller}: hx must be a pair (h, c) or None, got a {type(hx).__name__}.")
        states = {"hx[0]": hx[0], "hx[1]": hx[1]} if len(sizes) == 2 else {"hx": hx}
        required(caller, **states)
        bridge_of(caller, **states)
        for (name, state), size in zip(states.items(), sizes, strict=True):
            if tuple(state.shape) != (*leading, size):
                raise ArgumentError(
                    f"{caller}: {name} must have shape {(*leading, size)}, got {tuple(state.shape)}."
                )
        return [self._array(state) for state in states.values()]

    def _joined(self, states: list[Array]) -> Any:
        """`hx` from its arrays."""
        return None if not states else tuple(states) if self._kind == "lstm" else states[0]

    def _run(
        self, suffix: str, input: Array, states: list[Array], **options: Any
    ) -> tuple[Array, list[Array]]:
        names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")[: 4 if self.bias else 2]
        for name in self._defaults:
            options["activation" if name == "nonlinearity" else name] = getattr(self, name)
        if self.proj_size:
            options["weight_hr"] = getattr(self, "weight_hr" + suffix)
        weights = [getattr(self, name + suffix) for name in names]
        output, final = _FUNCTIONS[self._kind](input, self._joined(states), *weights, **options)
        return output, list(final) if self._kind == "lstm" else [final]

    def _operations(self, inputs: tuple[Array, ...], output: Any) -> int:
        x = inputs[0].data if hasattr(inputs[0], "batch_sizes") else inputs[0]
        rows = math.prod(x.shape) // self.input_size
        return rows * sum(p.ndim * math.prod(p.shape) for p in self.parameters(recurse=False))

    def _describe(self, **defaults: Any) -> str:
        settings = {name: getattr(self, name) for name in defaults | self._defaults}
        changed = [f"{k}={v!r}" for k, v in settings.items() if v != (defaults | self._defaults)[k]]
        return ", ".join([f"{self.input_size}, {self.hidden_size}", *changed])
