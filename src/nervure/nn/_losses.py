"""Losses as layers. Each is called with `(input, target)`, and keeps its weights as buffers."""

from collections.abc import Callable
from typing import Any, ClassVar

from nervure import dense
from nervure._op import Array
from nervure.dense._checks import check_reduction
from nervure.nn._module import Module


class _Loss(Module):
    """Calls `_function` with the buffers and the options that it was built with."""

    _function: ClassVar[Callable[..., Array]]

    def __init__(self, buffers: dict[str, Array | None], **options: Any) -> None:
        super().__init__()
        check_reduction(type(self).__name__, options["reduction"])
        self._shown, self._held = tuple(options), tuple(buffers)
        for name, value in options.items():
            setattr(self, name, value)
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def _loss(self, input: Array, target: Array, **extra: Any) -> Array:
        options = {name: getattr(self, name) for name in (*self._held, *self._shown)}
        return type(self)._function(self._array(input), self._array(target), **options, **extra)

    def forward(self, input: Array, target: Array) -> Array:
        return self._loss(input, target)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)


class _ClassLoss(_Loss):
    def forward(self, input: Array, target: Array, mask: Array | None = None) -> Array:
        return self._loss(input, target, mask=mask)


class CrossEntropyLoss(_ClassLoss):
    """`cross_entropy` of logits (N, C, ...) against labels (N, ...) or probabilities, and maybe a mask."""

    _function = dense.cross_entropy

    def __init__(
        self,
        weight: Array | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(
            {"weight": weight},
            ignore_index=ignore_index,
            reduction=reduction,
            label_smoothing=label_smoothing,
        )


class NLLLoss(_ClassLoss):
    """`nll_loss` of log-probabilities (N, C, ...) against labels (N, ...), with an optional mask."""

    _function = dense.nll_loss

    def __init__(
        self, weight: Array | None = None, *, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        super().__init__({"weight": weight}, ignore_index=ignore_index, reduction=reduction)


class MSELoss(_Loss):
    """`mse_loss` of two arrays of one shape."""

    _function = dense.mse_loss

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__({}, reduction=reduction)


class L1Loss(_Loss):
    """`l1_loss` of two arrays of one shape."""

    _function = dense.l1_loss

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__({}, reduction=reduction)


class BCELoss(_Loss):
    """`binary_cross_entropy` of two arrays of probabilities of one shape."""

    _function = dense.binary_cross_entropy

    def __init__(self, weight: Array | None = None, *, reduction: str = "mean") -> None:
        super().__init__({"weight": weight}, reduction=reduction)


class BCEWithLogitsLoss(_Loss):
    """`binary_cross_entropy_with_logits` of logits against probabilities of the same shape."""

    _function = dense.binary_cross_entropy_with_logits

    def __init__(
        self, weight: Array | None = None, *, reduction: str = "mean", pos_weight: Array | None = None
    ) -> None:
        super().__init__({"weight": weight, "pos_weight": pos_weight}, reduction=reduction)
