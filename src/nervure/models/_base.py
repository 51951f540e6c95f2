"""What the models share."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any, TypeVar

from nervure._frameworks import tracing
from nervure._op import Array
from nervure.dense._conv import whole_number
from nervure.dense._norm import batch_norm, traced_batch_norm
from nervure.errors import ArgumentError
from nervure.nn._module import Module

_Plan = TypeVar("_Plan")


def cloud_norm(norm: Any, x: Array) -> Array:
    """A small cloud shrinks to one row, which has no statistics of its own: it takes the running ones."""
    if not norm.training:
        return norm(x)
    state = norm.running_mean, norm.running_var, norm.weight, norm.bias
    if not tracing() or norm.all_reduce is not None:
        return batch_norm(x, *state, eps=norm.eps) if x.shape[0] == 1 else norm(x)
    # A compiler cannot branch on the number of rows.
    batches = norm.num_batches_tracked
    momentum = 1 / (batches + 1).to(state[0].dtype) if norm.momentum is None else norm.momentum
    batches += batches.new_full((), x.shape[0]) != 1
    return traced_batch_norm(x, *state, momentum, norm.eps, norm.unbiased, fall_back=True)


class Model(Module):
    @property
    def _models(self) -> Any:
        """The engine's models, which lie beside its layers."""
        return import_module("..models", self._kit.__name__)

    def _check_sizes(self, **sizes: int) -> None:
        for name, size in sizes.items():
            whole_number(type(self).__name__, name, size, 1)

    def _checked_widths(self, widths: Sequence[int]) -> tuple[int, ...]:
        if not isinstance(widths, Sequence) or not widths:
            raise ArgumentError(
                f"{type(self).__name__}: widths must list the channels of each level, got {widths!r}."
            )
        self._check_sizes(**{f"widths[{level}]": width for level, width in enumerate(widths)})
        return tuple(widths)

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
