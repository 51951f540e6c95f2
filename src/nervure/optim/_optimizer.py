"""What every optimiser shares: parameter groups, state, and the checks that keep its kernel in bounds."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from nervure._autograd import Tensor, mark_written
from nervure._autograd import namespace as xp
from nervure._autograd._arrays import is_writable
from nervure._frameworks import owner
from nervure._op import FLOAT32, FLOAT64
from nervure._runtime import memory
from nervure._runtime.precision import HALVES
from nervure.errors import ArgumentError, DTypeError
from nervure.optim._cpu import rules

Group = dict[str, Any]
State = dict[str, Any]
# The name of a rule in `_cpu` and `_gpu`, its state arrays (None where an option is off) and its numbers.
Update = tuple[str, tuple[Any, ...], tuple[float, ...]]

_MIXED = (
    " Half precision would round most steps away: keep the model float32, "
    "and use nervure.autocast() or fit(precision=...)."
)
_NUMBERS = (
    "lr",
    "lr_decay",
    "weight_decay",
    "momentum",
    "dampening",
    "alpha",
    "eps",
    "initial_accumulator_value",
)


class Optimizer:
    """The base of the optimisers. `params` is an iterable of tensors, or of dicts of "params" and options.

    `param_groups` holds the options in force, and `state` what has been gathered for each parameter.
    """

    def __init__(self, params: Iterable[Any], defaults: Mapping[str, Any]) -> None:
        self.defaults = dict(defaults)
        self.param_groups: list[Group] = []
        self.state: defaultdict[Tensor, State] = defaultdict(dict)
        if owner(params) is not None or not isinstance(params, Iterable) or hasattr(params, "parameters"):
            raise DTypeError(
                f"{self._name}: params must be a list of tensors, got a {type(params).__name__}. "
                "Pass model.parameters()."
            )
        listed = list(params)
        if not listed:
            raise ArgumentError(f"{self._name}: params is empty. Pass a fresh model.parameters().")
        for group in listed if isinstance(listed[0], Mapping) else [{"params": listed}]:
            self.add_param_group(group)

    @property
    def _name(self) -> str:
        return type(self).__name__

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Add the tensors under "params". Options that the dict leaves out take this optimiser's defaults."""
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise ArgumentError(f"{self._name}: each parameter group must be a dict with the key 'params'.")
        params = param_group["params"]
        params = [params] if owner(params) is not None else list(params)
        seen = set(self._parameters())
        for parameter in params:
            self._check_parameter(parameter)
            if parameter in seen:
                raise ArgumentError(f"{self._name}: a parameter of shape {parameter.shape} is listed twice.")
            seen.add(parameter)
        group = {**self.defaults, **param_group, "params": params}
        self._check_options(group)
        self.param_groups.append(group)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _check_parameter(self, parameter: Any) -> None:
        if not isinstance(parameter, Tensor):
            if getattr(owner(parameter), "NAME", None) == "torch":
                raise DTypeError(f"{self._name}: these are PyTorch parameters. Use torch.optim.{self._name}.")
            raise DTypeError(f"{self._name}: a parameter must be a Tensor, got {type(parameter).__name__}.")
        if not parameter.is_leaf:
            raise ArgumentError(f"{self._name}: a parameter must be a leaf, not the result of an op.")

    def _check_options(self, group: Group) -> None:
        for name in _NUMBERS:
            value = group[name] if name in self.defaults else 0
            if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
                raise ArgumentError(f"{self._name}: {name} must be a number of 0 or more, got {value!r}.")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or replace it with zeros."""
        for parameter in self._parameters():
            if parameter._grad is not None:
                parameter._grad = None if set_to_none else xp.zeros_like(parameter)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. `closure` is called first, and its result returned."""
        loss = None if closure is None else closure()
        queued: list[tuple[Any, Any, Update]] = []  # a GPU takes many parameters in one launch
        try:
            for group in self.param_groups:
                for parameter in group["params"]:
                    if parameter._grad is not None:
                        self._step(parameter, parameter._grad, group, queued)
        finally:
            if queued:
                from nervure.optim._gpu.rules import update

                update(queued)
        return loss

    def _step(self, parameter: Tensor, gradient: Tensor, group: Group, queued: list[Any]) -> None:
        data, dtype = parameter._data, parameter.dtype
        if dtype not in (FLOAT32, FLOAT64) or not is_writable(data):
            advice = _MIXED if dtype in HALVES else ""
            raise DTypeError(
                f"{self._name}: parameters must be writable float32 or float64, but one of shape "
                f"{parameter.shape} is {'' if is_writable(data) else 'read-only '}{dtype}.{advice}"
            )
        grad = self._matched("gradient", gradient, parameter)
        rule, slots, numbers = update = self._update(parameter, self.state[parameter], group)
        if isinstance(data, np.ndarray):
            weight = memory.contiguous(data)
            rules.update(getattr(rules, rule), weight, grad, *slots, *numbers)
            if weight is not data:
                data[...] = weight
        else:
            queued.append((data, grad, update))
        mark_written(parameter)

    def _update(self, weight: Tensor, state: State, group: Group) -> Update:
        raise NotImplementedError(f"{self._name} defines no step method.")

    def _matched(self, name: str, tensor: Tensor, weight: Tensor) -> Any:
        """The memory of `tensor`, made like that of `weight` if a user has converted or moved either."""
        data, like = tensor._data, weight._data
        if data.shape != like.shape:
            raise ArgumentError(
                f"{self._name}: a parameter has shape {weight.shape}, but its {name} {tensor.shape}."
            )
        if type(data) is not type(like) or data.dtype != like.dtype:
            fits = False
        elif isinstance(data, np.ndarray):
            fits = data.flags.carray
        else:
            fits = data.device == like.device and data.is_contiguous()
        if not fits:
            data = tensor._data = tensor.detach().to(weight).clone()._data
        return data

    def _slot(self, state: State, name: str, weight: Tensor, start: float = 0) -> Any:
        """The state array `name`, made and filled with `start` on first use."""
        if state.get(name) is None:
            if weight.is_cpu:
                state[name] = Tensor._wrap(memory.empty(weight.shape, weight.dtype))
                state[name]._data.fill(start)
            else:
                state[name] = xp.full_like(weight, start)
        return self._matched(name, state[name], weight)

    def state_dict(self) -> dict[str, Any]:
        """The "state" and "param_groups", with parameters numbered. Arrays share the optimiser's memory."""
        numbers = {parameter: number for number, parameter in enumerate(self._parameters())}
        return {
            "state": {number: dict(self.state[p]) for p, number in numbers.items() if self.state.get(p)},
            "param_groups": [{**g, "params": [numbers[p] for p in g["params"]]} for g in self.param_groups],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copy in a state of this optimiser or of its namesake in PyTorch. A failure changes nothing."""
        if not isinstance(state_dict, Mapping) or not {"state", "param_groups"} <= state_dict.keys():
            raise ArgumentError(f"{self._name}: a state dict must have the keys 'state' and 'param_groups'.")
        # Before PyTorch 2.6 this was no option, but the difference between Adam and AdamW.
        implied = {key: value for key, value in self.defaults.items() if key == "decoupled_weight_decay"}
        saved = [implied | dict(group) for group in state_dict["param_groups"]]
        theirs, ours = ([len(group["params"]) for group in groups] for groups in (saved, self.param_groups))
        if theirs != ours:
            raise ArgumentError(f"{self._name}: the state has groups of {theirs} parameters, not {ours}.")
        for group in saved:
            if missing := self.defaults.keys() - group.keys():
                raise ArgumentError(
                    f"{self._name}: the state has no {min(missing)!r}, so it is another optimiser's."
                )
            self._check_options(group)
        numbers = (number for group in saved for number in group["params"])
        state = {
            parameter: {k: self._restored(k, v, parameter) for k, v in state_dict["state"][number].items()}
            for number, parameter in zip(numbers, self._parameters(), strict=True)
            if number in state_dict["state"]
        }
        self.state = defaultdict(dict, state)
        self.param_groups = [
            {**new, "params": old["params"]} for new, old in zip(saved, self.param_groups, strict=True)
        ]

    def _restored(self, name: str, value: Any, parameter: Tensor) -> Any:
        if name == "step":
            return int(value)
        if (bridge := owner(value)) is None:
            return value
        tensor = (
            value.detach().clone()
            if isinstance(value, Tensor)
            else Tensor._wrap(bridge.to_numpy(value).copy())
        )
        self._matched(f"saved {name}", tensor, parameter)
        return tensor

    def __repr__(self) -> str:
        groups = (", ".join(f"{k}={v}" for k, v in g.items() if k != "params") for g in self.param_groups)
        return f"{self._name}({'; '.join(groups)})"
