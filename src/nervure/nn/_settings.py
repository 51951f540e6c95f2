"""Checks of a layer's constructor arguments. Each returns what it was given."""

from numbers import Integral, Real
from typing import Any

from nervure._frameworks import owner
from nervure.errors import ArgumentError, DTypeError


def number(layer: Any, name: str, value: Any) -> Any:
    """A real number, or an array, which may be a trained one."""
    if not isinstance(value, Real) and owner(value) is None:
        raise DTypeError(f"{type(layer).__name__}: {name} must be a number, such as 0.5, got {value!r}.")
    return value


def probability(layer: Any, name: str, value: Any) -> Any:
    if not 0 <= number(layer, name, value) <= 1:
        raise ArgumentError(f"{type(layer).__name__}: {name} must be between 0 and 1, got {value}.")
    return value


def size(layer: Any, name: str, value: Any, least: int = 1) -> Any:
    if not isinstance(value, Integral) or value < least:
        raise ArgumentError(
            f"{type(layer).__name__}: {name} must be an integer of {least} or more, got {value!r}."
        )
    return value


def function(layer: Any, name: str, value: Any, *, optional: bool = True) -> Any:
    """A function or a layer. If it is `optional`, False stands for None."""
    if optional and (value is None or value is False):
        return None
    if isinstance(value, type) or not callable(value):
        fix = f"{value.__name__}()" if isinstance(value, type) else "a layer, such as nn.ReLU()"
        raise DTypeError(
            f"{type(layer).__name__}: {name} must be a function or a layer, got {value!r}. Pass {fix}."
        )
    return value
