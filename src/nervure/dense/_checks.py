"""Checks of arguments that the activations, losses and metrics share."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from nervure._frameworks import tracing
from nervure._op import FLOAT32, Spec, any_float_dtype
from nervure._runtime.precision import HALVES
from nervure.errors import ArgumentError, DTypeError, TooLargeError

_MOST_POSITIONS = 2**40


def check_given(caller: str, input: object, target: object) -> None:
    """A data set without labels gives None for the target."""
    if input is None or target is None:
        raise DTypeError(f"{caller}: {'input' if input is None else 'target'} must be an array, got None.")


def check_whole(caller: str, name: str, value: object) -> None:
    if not isinstance(value, (int, Integral)):
        raise DTypeError(f"{caller}: {name} must be an integer, got {value!r}.")


def as_label(caller: str, name: str, value: Any) -> int:
    """An integer that kernels compare with int64 labels. None stands for one that no label has."""
    if value is None:
        return -(2**63)
    if not isinstance(value, int) and getattr(value, "ndim", 0) == 0 and hasattr(value, "__float__"):
        value = int(value) if float(value).is_integer() else value
    check_whole(caller, name, value)
    if not -(2**63) <= value < 2**63:
        raise ArgumentError(f"{caller}: {name} must fit in int64, got {value}.")
    return int(value)


def check_extent(caller: str, size: Sequence[int]) -> None:
    """Refuse a spatial size of an output that no machine holds. Symbolic sizes pass."""
    if not tracing() and type(count := math.prod(size)) is int and count > _MOST_POSITIONS:
        raise TooLargeError(
            f"{caller}: the output would have the size {tuple(size)} in each channel, but the limit is "
            "2**40 values. Check the padding, the stride and the other sizes."
        )


def real(caller: str, name: str, value: Any) -> float:
    if not isinstance(value, (int, float)) and not hasattr(value, "__float__"):
        raise DTypeError(f"{caller}: {name} must be a number, such as 0.5, got {value!r}.")
    return float(value)


def axis_of(caller: str, dim: int, shape: tuple[int, ...]) -> int:
    """`dim` counted from the front. A scalar has one axis for this purpose, as in PyTorch."""
    check_whole(caller, "dim", dim)
    rank = max(len(shape), 1)
    if not -rank <= dim < rank:
        raise ArgumentError(
            f"{caller}: dim must be from {-rank} to {rank - 1} for shape {tuple(shape)}, got {dim}."
        )
    return dim % rank


def check_reduction(caller: str, reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f"{caller}: reduction must be 'mean', 'sum' or 'none', got {reduction!r}.")


def check_mask(caller: str, mask: Spec | None, samples: tuple[int, ...]) -> None:
    if mask is not None and (mask.dtype.kind != "b" or mask.shape != samples):
        raise ArgumentError(
            f"{caller}: mask must be booleans of shape {samples}, got {mask.dtype} of shape {mask.shape}."
        )


def input_dtype(caller: str, input: Spec, **others: Spec | None) -> np.dtype:
    """The floating dtype of `input`. The `others` share it, or beside half precision may be float32."""
    if input.dtype in HALVES:
        others = {name: x for name, x in others.items() if x is not None and x.dtype != FLOAT32}
    return any_float_dtype(caller, input=input, **others)


def check_saved(caller: str, array: Spec, shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Check an operand of a backward op, which a compiled graph can call by itself."""
    if array.shape != shape or array.dtype != dtype:
        raise ArgumentError(
            f"{caller}: the backward pass needs {dtype} of shape {shape}, "
            f"got {array.dtype} of shape {array.shape}."
        )


def first_wrong(name: str, array: np.ndarray, wrong: np.ndarray) -> str:
    """The first element that `wrong` marks, as in "target[3] is 12"."""
    place = np.unravel_index(wrong.argmax(), wrong.shape)
    return f"{name}[{', '.join(map(str, place))}] is {array[place]}"


def check_labels(caller: str, name: str, labels: np.ndarray, kept: np.ndarray, classes: int) -> None:
    wrong = kept & ((labels < 0) | (labels >= classes))
    if wrong.any():
        raise ArgumentError(
            f"{caller}: {first_wrong(name, labels, wrong)}, but the classes are 0 to {classes - 1}. "
            "To leave a label out, give it as ignore_index."
        )
