"""Checks of the lengths, scores and labels that the sequence ops share."""

import operator
from typing import Any

import numpy as np

from nervure._frameworks import bridge_of, tracing
from nervure._op import Array, Op, Spec, any_float_dtype
from nervure._runtime.precision import wide
from nervure.errors import ArgumentError, DTypeError

LARGEST = 2**31 - 1  # kernels hold classes and counts in 32 bits


def integer(caller: str, name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise DTypeError(f"{caller}: {name} must be an integer, got {value!r}.") from None


def integers(caller: str, name: str, value: Any) -> Array:
    """An array or None as it is, and a number or a list of numbers as a NumPy array."""
    if not isinstance(value, (int, np.integer, list, tuple, range)):
        return value
    if tracing():
        return np.asarray(value, np.int64)
    try:
        array = np.asarray(value)
    except ValueError:
        raise ArgumentError(f"{caller}: the rows of {name} differ in length. Pad them.") from None
    return array if array.size else array.astype(np.int64)


def required(caller: str, **arrays: Any) -> None:
    for name, array in arrays.items():
        if array is None:
            raise DTypeError(f"{caller}: {name} must be an array, got None.")


def run_detached(caller: str, op: Op, log_probs: Array, options: dict[str, Any], **counts: Any) -> Any:
    """Run a decoder, whose results have no gradient."""
    required(caller, log_probs=log_probs)
    counts = {name: integers(caller, name, value) for name, value in counts.items()}
    bridge = bridge_of(caller, log_probs=log_probs, **counts)
    return bridge.run(op, (bridge.detach(log_probs), *counts.values()), options)


def check_integers(caller: str, name: str, array: Spec) -> None:
    if array.dtype.kind not in "iu":
        raise DTypeError(f"{caller}: {name} must hold integers, got {array.dtype}. Cast it first.")


def check_lengths(caller: str, name: str, lengths: Spec | None, batch: int) -> None:
    if lengths is None:
        return
    check_integers(caller, name, lengths)
    if lengths.shape != (batch,):
        raise ArgumentError(
            f"{caller}: {name} must have one entry for each of the {batch} samples, got shape "
            f"{lengths.shape}. The input is time first, (T, N, ...)."
        )


def read_lengths(caller: str, name: str, lengths: np.ndarray | None, batch: int, most: int) -> np.ndarray:
    """A checked int64 copy of `lengths`. None gives every sample the `most`."""
    if lengths is None:
        return np.full(batch, most, np.int64)
    wrong = (lengths < 0) | (lengths > most)
    if wrong.any():
        sample = wrong.argmax()
        raise ArgumentError(
            f"{caller}: {name} is {lengths[sample]} for sample {sample}, but must be from 0 to {most}, "
            "which is all that the array holds."
        )
    return lengths.astype(np.int64)


def check_scores(caller: str, log_probs: Spec, input_lengths: Spec | None, blank: int) -> np.dtype:
    """The dtype of the losses and log-probabilities that come of these scores."""
    dtype = wide(any_float_dtype(caller, log_probs=log_probs))
    if log_probs.ndim != 3 or not 1 <= log_probs.shape[2] <= LARGEST:
        raise ArgumentError(
            f"{caller}: log_probs must have shape (T, N, C) with C from 1 to {LARGEST}, "
            f"got {log_probs.shape}."
        )
    if not 0 <= blank < log_probs.shape[2]:
        raise ArgumentError(f"{caller}: blank must be a class, 0 to {log_probs.shape[2] - 1}, got {blank}.")
    check_lengths(caller, "input_lengths", input_lengths, log_probs.shape[1])
    return dtype


def check_targets(caller: str, targets: Spec, target_lengths: Spec, batch: int) -> None:
    check_integers(caller, "targets", targets)
    if targets.ndim != 1 and (targets.ndim != 2 or targets.shape[0] != batch):
        raise ArgumentError(
            f"{caller}: targets must be padded, ({batch}, S), or concatenated in one axis, got shape "
            f"{targets.shape}. log_probs is time first, (T, N, C)."
        )
    check_lengths(caller, "target_lengths", target_lengths, batch)


def read_targets(
    caller: str, targets: np.ndarray, target_lengths: np.ndarray, classes: int, blank: int
) -> tuple[np.ndarray, np.ndarray]:
    """The checked labels of all the samples end to end, and their int64 lengths."""
    lengths = read_lengths(caller, "target_lengths", target_lengths, len(target_lengths), targets.shape[-1])
    if targets.ndim == 2:
        labels = targets[np.arange(targets.shape[1]) < lengths[:, None]]
    elif lengths.sum() == len(targets):
        labels = targets.copy()
    else:
        raise ArgumentError(
            f"{caller}: target_lengths add up to {lengths.sum()}, but the concatenated targets hold "
            f"{len(targets)} labels."
        )
    wrong = (labels < 0) | (labels >= classes) | (labels == blank)
    if wrong.any():
        first, ends = wrong.argmax(), lengths.cumsum()
        sample = np.searchsorted(ends, first, "right")
        raise ArgumentError(
            f"{caller}: label {first - ends[sample] + lengths[sample]} of sample {sample} is "
            f"{labels[first]}, but must be from 0 to {classes - 1} and not the blank, {blank}."
        )
    return labels, lengths
