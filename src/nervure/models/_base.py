"""What the models share."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, TypeVar

from nervure.dense._conv import whole_number
from nervure.errors import ArgumentError
from nervure.nn._module import Module

_Plan = TypeVar("_Plan")


class Model(Module):
    @property
    def _models(self) -> Any:
        """The engine's models, which lie beside its layers."""
        return import_module("..models", self._kit.__name__)

    def _check_sizes(self, **sizes: int) -> None:
        for name, size in sizes.items():
            whole_number(type(self).__name__, name, size, 1)

    def _plan(self, plans: Mapping[int, _Plan], depth: int) -> _Plan:
        if not isinstance(depth, int) or depth not in plans:
            known = ", ".join(map(str, plans))
            raise ArgumentError(f"{type(self).__name__}: depth must be one of {known}; got {depth!r}.")
        return plans[depth]

    def _spread_filters(self) -> None:
        """He's initialisation, which keeps the size of the gradient through a deep stack of convolutions."""
        for layer in self.modules():
            if isinstance(layer, self._kit.Conv2d):
                self._init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
                if layer.bias is not None:
                    self._init.zeros_(layer.bias)
