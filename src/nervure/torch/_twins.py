"""The mixin that puts `torch.nn.Module` between a layer and its built-in base."""

from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import torch

from nervure._autograd import Tensor
from nervure._frameworks import torch as bridge
from nervure._op import Array
from nervure.errors import DTypeError
from nervure.nn._module import Module as BuiltinModule
from nervure.nn._module import builtin_member


class Module(torch.nn.Module, BuiltinModule):  # type: ignore[misc]
    """A `torch.nn.Module` that refuses built-in layers and loads NumPy arrays. The base of every twin."""

    _framework = "torch"
    _xp = bridge.namespace
    _no_grad = torch.no_grad

    def __init__(self) -> None:
        # Not super(): next in a twin's order is PyTorch's layer of the same name, with its own arguments.
        torch.nn.Module.__init__(self)

    @property
    def _kit(self) -> Any:
        return import_module("nervure.torch.nn")

    @property
    def _init(self) -> Any:
        return torch.nn.init

    def _array(self, x: Array) -> Array:
        return bridge.from_numpy(x)

    def _empty_parameter(self, shape: tuple[int, ...], dtype: Any) -> Any:
        if dtype is not None and not isinstance(dtype, torch.dtype):
            dtype = getattr(torch, np.dtype(dtype).name)
        return torch.nn.Parameter(torch.empty(shape, dtype=dtype))

    def __setattr__(self, name: str, value: Any) -> None:
        if not torch.compiler.is_compiling():
            _refuse_builtin(self, name, value)
        torch.nn.Module.__setattr__(self, name, value)

    def add_module(self, name: str, module: Any) -> None:
        _refuse_builtin(self, name, module)
        super().add_module(name, module)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        super().register_buffer(name, self._array(tensor), persistent)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any, **options: Any) -> None:
        # This is PyTorch's copy of the user's dict, from which it goes on to load the sub-layers.
        for key, value in state_dict.items():
            if isinstance(value, (np.ndarray, Tensor)):
                state_dict[key] = bridge.from_numpy(
                    value.numpy(force=True) if isinstance(value, Tensor) else value
                )
        super()._load_from_state_dict(state_dict, prefix, *rest, **options)

    def extra_repr(self) -> str:
        return ""  # PyTorch's layer of the same name may read attributes that ours lacks


def _refuse_builtin(holder: Module, name: str, value: Any) -> None:
    if (stray := builtin_member(value)) is not None:
        raise DTypeError(
            f"{type(holder).__name__}.{name}: a PyTorch module cannot train the built-in "
            f"{type(stray).__name__}. Take every layer from nervure.nn, or every layer from "
            "nervure.torch.nn and torch.nn."
        )


def twins(source: ModuleType, home: str) -> dict[str, type]:
    """The twin of each public layer of `source`. The module `home` must keep them, for pickle to find."""
    made = {}
    for name in source.__all__:
        layer = getattr(source, name)
        if (
            isinstance(layer, type)
            and issubclass(layer, BuiltinModule)
            and name not in vars(import_module(home))
        ):
            namesake = (getattr(torch.nn, name),) if hasattr(torch.nn, name) else ()
            made[name] = type(
                name, (layer, Module, *namesake), {"__module__": home, "__doc__": layer.__doc__}
            )
    return made
