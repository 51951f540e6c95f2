"""Layers for the activations, softmax and dropout. None has parameters, and each keeps its input's shape."""

from collections.abc import Callable
from typing import ClassVar

from nervure._op import Array
from nervure.dense import _activations, _dropout, _softmax
from nervure.nn._module import Module
from nervure.nn._settings import number, probability


class _Function(Module):
    """Calls `_function` with the attributes that `_options` names."""

    _function: ClassVar[Callable[..., Array]]
    _options: ClassVar[tuple[str, ...]] = ()

    def forward(self, input: Array) -> Array:
        return type(self)._function(
            self._array(input), **{name: getattr(self, name) for name in self._options}
        )

    def _operations(self, inputs: tuple[Array, ...], output: Array) -> int:
        return output.numel()

    def extra_repr(self) -> str:
        shown = [name for name in self._options if name != "inplace" or self.inplace]
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in shown if name != "training")


class ReLU(_Function):
    """max(x, 0)."""

    _function, _options = _activations.relu, ("inplace",)

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace


class LeakyReLU(_Function):
    """x where it is positive, and `negative_slope` * x elsewhere."""

    _function, _options = _activations.leaky_relu, ("negative_slope", "inplace")

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__()
        self.negative_slope, self.inplace = number(self, "negative_slope", negative_slope), inplace


class ELU(_Function):
    """x where it is positive, and `alpha` * (exp(x) - 1) elsewhere."""

    _function, _options = _activations.elu, ("alpha", "inplace")

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.alpha, self.inplace = number(self, "alpha", alpha), inplace


class Sigmoid(_Function):
    """1 / (1 + exp(-x))."""

    _function = _activations.sigmoid


class Hardsigmoid(_Function):
    """`slope` * x + 1/2, clipped to [0, 1]."""

    _function, _options = _activations.hardsigmoid, ("slope", "inplace")

    def __init__(self, inplace: bool = False, *, slope: float = 1 / 6) -> None:
        super().__init__()
        self.inplace, self.slope = inplace, number(self, "slope", slope)


class Tanh(_Function):
    """The hyperbolic tangent."""

    _function = _activations.tanh


class Softsign(_Function):
    """x / (1 + |x|)."""

    _function = _activations.softsign


class Softplus(Module):
    """log(1 + exp(`beta` * x)) / `beta`, or x itself where `beta` * x is above `threshold`."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta, self.threshold = number(self, "beta", beta), number(self, "threshold", threshold)

    def forward(self, input: Array) -> Array:
        x, xp = self._array(input), self._xp
        scaled = x * self.beta
        return xp.where(scaled > self.threshold, x, xp.logaddexp(scaled, xp.zeros_like(scaled)) / self.beta)

    def extra_repr(self) -> str:
        return f"beta={self.beta}, threshold={self.threshold}"


class GELU(_Function):
    """x times the normal distribution function of x, or an approximation with `approximate="tanh"`."""

    _function, _options = _activations.gelu, ("approximate",)

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate


class SiLU(_Function):
    """x * sigmoid(x)."""

    _function, _options = _activations.silu, ("inplace",)

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace


class Softmax(_Function):
    """exp(x), scaled so that it sums to `scale` along `dim`."""

    _function, _options = _softmax.softmax, ("dim", "scale")

    def __init__(self, dim: int | None = None, *, scale: float = 1.0) -> None:
        super().__init__()
        self.dim, self.scale = dim, number(self, "scale", scale)


class LogSoftmax(_Function):
    """The logarithm of the softmax along `dim`."""

    _function, _options = _softmax.log_softmax, ("dim",)

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim


class Dropout(_Function):
    """In training mode, zeroes each element with probability `p` and divides the others by 1 - `p`."""

    _function, _options = _dropout.dropout, ("p", "training", "inplace")

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        self.p, self.inplace = probability(self, "p", p), inplace
