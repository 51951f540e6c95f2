"""Fill a tensor in place, as `torch.nn.init` does. Each function returns the tensor and records nothing.

Draws come from the generator that `nervure.manual_seed` seeds, or from `generator`, a NumPy one. They are
made on the host, so a seed gives the same weights on every device.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nervure._autograd import Tensor, mark_written
from nervure._runtime import random
from nervure._runtime.precision import wide
from nervure.errors import ArgumentError, DTypeError

__all__ = [
    "calculate_gain",
    "constant_",
    "diagonal_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "mask_",
    "normal_",
    "ones_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_LINEAR = ("linear", "sigmoid", *(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)))
_GAINS = {**dict.fromkeys(_LINEAR, 1.0), "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}


def _shape(tensor: Tensor) -> tuple[int, ...]:
    if not isinstance(tensor, Tensor):
        raise DTypeError(
            f"nn.init fills a nervure Tensor, got {type(tensor).__module__}.{type(tensor).__name__}. "
            "For a PyTorch tensor, use torch.nn.init."
        )
    return tensor.shape


def _fill(tensor: Tensor, values: Any) -> Tensor:
    _shape(tensor)
    if tensor.is_cpu:
        tensor._data[...] = values
        mark_written(tensor)
    else:
        tensor.detach().copy_(values)
    return tensor


def _draw(tensor: Tensor, method: str, scale: float, shift: float, generator: Any) -> Tensor:
    shape = _shape(tensor)
    if wide(tensor.dtype) not in (np.float32, np.float64):
        raise DTypeError(f"nn.init draws floating values, but the tensor is {tensor.dtype}.")
    values = getattr(generator or random.generator(), method)(shape, dtype=wide(tensor.dtype))
    values *= scale
    values += shift
    return _fill(tensor, values)


def _fans(tensor: Tensor) -> dict[str, int]:
    shape = _shape(tensor)
    if len(shape) < 2:
        raise ArgumentError(f"Xavier and Kaiming fills need a tensor of 2 or more axes, got shape {shape}.")
    return {"fan_in": math.prod(shape[1:]), "fan_out": shape[0] * math.prod(shape[2:])}


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_fans(tensor).values()), 1))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    fans = _fans(tensor)
    if mode not in fans:
        raise ArgumentError(f"mode must be 'fan_in' or 'fan_out', got {mode!r}.")
    return calculate_gain(nonlinearity, a) / math.sqrt(max(fans[mode], 1))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance through a nonlinearity. `param` is the slope of "leaky_relu"."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ArgumentError(
            f"nonlinearity must be one of leaky_relu, {', '.join(_GAINS)}; got {nonlinearity!r}."
        )
    return _GAINS[nonlinearity]


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Any = None) -> Tensor:
    """Draw uniformly between `a` and `b`."""
    if not a <= b:
        raise ArgumentError(f"uniform_: a must not exceed b, got a={a} and b={b}.")
    return _draw(tensor, "random", b - a, a, generator)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Any = None) -> Tensor:
    """Draw from a normal distribution."""
    if not std >= 0:
        raise ArgumentError(f"normal_: std must be 0 or more, got {std}.")
    return _draw(tensor, "standard_normal", std, mean, generator)


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with `val`."""
    return _fill(tensor, val)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with 0."""
    return _fill(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with 1."""
    return _fill(tensor, 1)


def mask_(tensor: Tensor, p: float, val: float = 1.0, generator: Any = None) -> Tensor:
    """Make each element `val` with probability `p`, and 0 otherwise."""
    if not 0 <= p <= 1:
        raise ArgumentError(f"mask_: p must be between 0 and 1, got {p}.")
    return _fill(tensor, np.where((generator or random.generator()).random(_shape(tensor)) < p, val, 0))


def diagonal_(tensor: Tensor, values: float | Sequence[float]) -> Tensor:
    """Make a matrix (M, N) zero but for its diagonal, which takes one value or min(M, N) of them."""
    shape, diagonal = _shape(tensor), np.asarray(values, tensor.dtype)
    if len(shape) != 2:
        raise ArgumentError(f"A diagonal fill needs a matrix, got shape {shape}.")
    if diagonal.shape not in ((), (min(shape),)):
        raise ArgumentError(
            f"diagonal_: values must be one number or {min(shape)}, got shape {diagonal.shape}."
        )
    places = np.arange(min(shape))
    zeros_(tensor).detach()[places, places] = diagonal
    return tensor


def eye_(tensor: Tensor) -> Tensor:
    """Make a matrix (M, N) the identity."""
    return diagonal_(tensor, 1)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Draw a weight (out, in, ...) uniformly, with variance 2·gain² / (fan_in + fan_out)."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Draw a weight (out, in, ...) normally, with variance 2·gain² / (fan_in + fan_out)."""
    return normal_(tensor, 0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    """Draw a weight (out, in, ...) uniformly, with variance gain² / fan. `a` is the slope of "leaky_relu"."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    """Draw a weight (out, in, ...) normally, with variance gain² / fan. `a` is the slope of "leaky_relu"."""
    return normal_(tensor, 0, _kaiming_std(tensor, a, mode, nonlinearity), generator)
