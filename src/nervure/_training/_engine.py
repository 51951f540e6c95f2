"""All that the trainer does differently for a built-in model and a PyTorch one."""

import copy
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from nervure import _autograd
from nervure._frameworks import named, owner
from nervure._frameworks.placement import gpu_of
from nervure._frameworks.transfer import transferred
from nervure.errors import ArgumentError, DTypeError
from nervure.nn import utils
from nervure.nn._module import Module, builtin_member
from nervure.optim import Optimizer

_PRECISIONS = ("float32", "bfloat16", "float16")


def memory_of(tensor: Any) -> Any:
    """The NumPy array or the plain PyTorch tensor that holds the elements of a tensor of either engine."""
    return tensor._data if isinstance(tensor, _autograd.Tensor) else tensor.detach()


class Engine:
    def __init__(self, caller: str, model: Any, precision: str = "float32") -> None:
        if not isinstance(precision, str) or precision not in _PRECISIONS:
            raise ArgumentError(
                f"{caller}: precision must be 'float32', 'bfloat16' or 'float16', got {precision!r}."
            )
        torch = sys.modules.get("torch")
        self.caller, self.model, self.precision = caller, model, precision
        self.torch: Any = torch if torch is not None and isinstance(model, torch.nn.Module) else None
        if self.torch is None and not isinstance(model, Module):
            raise DTypeError(
                f"{caller}: model must be a nervure or PyTorch Module, got {type(model).__name__}."
            )
        if self.torch is not None and (stray := builtin_member(model)) is not None:
            raise DTypeError(
                f"{caller}: this PyTorch model holds the built-in {type(stray).__name__}, "
                "which it cannot train. Take that from nervure.torch.nn."
            )
        self.bridge = named("torch" if self.torch else "nervure")
        self.no_grad = (self.torch or _autograd).no_grad
        self.clip = (self.torch.nn.utils if self.torch else utils).clip_grad_norm_
        places = set(map(gpu_of, model.parameters()))
        self.gpu = places.pop() if len(places) == 1 else None  # a model that is spread places its own inputs

    def check_optimizer(self, optimizer: Any) -> None:
        home, kind = (
            ("torch.optim", self.torch.optim.Optimizer) if self.torch else ("nervure.optim", Optimizer)
        )
        if not isinstance(optimizer, kind):
            raise DTypeError(
                f"fit: this model needs an optimizer from {home}, got {type(optimizer).__name__} "
                f"from {type(optimizer).__module__}."
            )
        held = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
        if held.isdisjoint(map(id, self.model.parameters())):
            raise ArgumentError(
                "fit: the optimizer has none of this model's parameters. Give it model.parameters()."
            )

    def check_master_weights(self) -> None:
        """Half-precision weights would lose their small updates, and autocast leaves float64 alone."""
        for name, parameter in () if self.precision == "float32" else self.model.named_parameters():
            if parameter.requires_grad and parameter.dtype != self.bridge.namespace.float32:
                raise DTypeError(
                    f"fit: precision={self.precision!r} trains float32 parameters, but {name!r} is "
                    f"{parameter.dtype}. Call model.float() first."
                )

    def tensors(self, value: Any) -> Any:
        """`value` with the NumPy arrays in its dicts and lists as tensors of this engine."""
        if isinstance(value, Mapping):
            return {key: self.tensors(item) for key, item in value.items()}
        return [*map(self.tensors, value)] if isinstance(value, list) else self.bridge.from_numpy(value)

    def placed(self, value: Any) -> Any:
        """`value` on the model's GPU, if it has one. A NumPy array becomes a tensor of this engine."""
        return (
            self.bridge.from_numpy(value) if self.gpu is None else transferred(value, self.gpu, self.bridge)
        )

    def forward(self, inputs: Any) -> Any:
        """The model's output. Under mixed precision it is made float32, for losses and metrics."""
        given = inputs if isinstance(inputs, tuple) else (inputs,)
        arguments = [*map(self.placed, given)]
        if self.precision == "float32":
            return self.model(*arguments)
        with self._autocast():
            return self._widened(self.model(*arguments))

    def _autocast(self) -> AbstractContextManager[Any]:
        if self.torch is None:
            return _autograd.autocast(self.precision)
        device = next((parameter.device.type for parameter in self.model.parameters()), "cpu")
        return self.torch.autocast(device, getattr(self.torch, self.precision))

    def _widened(self, output: Any) -> Any:
        if isinstance(output, tuple | list):
            return getattr(type(output), "_make", type(output))([*map(self._widened, output)])
        if isinstance(output, dict):
            output = copy.copy(output)
            for key, item in list(output.items()):
                output[key] = self._widened(item)
        elif owner(output) is self.bridge and output.is_floating_point() and output.element_size() < 4:
            return output.float()
        return output

    @contextmanager
    def mode(self, training: bool) -> Iterator[None]:
        """Switch the model for a while, and then give each layer its own mode back."""
        before = [(module, module.training) for module in self.model.modules()]
        self.model.train(training)
        try:
            yield
        finally:
            for module, was in before:
                vars(module)["training"] = was
