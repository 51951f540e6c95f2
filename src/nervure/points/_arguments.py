"""The checks that the point-cloud ops share."""

import math
import numbers
from typing import Any

import numpy as np

from nervure._frameworks import Bridge, bridge_of, owner, tracing
from nervure._op import Array, Op, Spec
from nervure._runtime import memory
from nervure._runtime.memory import PHYSICAL
from nervure._runtime.precision import is_float
from nervure.errors import ArgumentError, DTypeError, TooLargeError


def allocate(caller: str, what: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An uninitialised result. The system grants one that is too large, then kills whoever fills it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size > PHYSICAL:
        raise TooLargeError(
            f"{caller}: {what} would have shape {shape} and take {size / 1e9:,.1f} GB, but this machine has "
            f"{PHYSICAL / 1e9:,.1f} GB. Ask for less, or work in blocks."
        )
    return memory.empty(shape, dtype)


def constant(bridge: Bridge, array: Array) -> Any:
    """`array` cut off from any gradient, for an input that gets none."""
    return None if array is None else bridge.constant(array)


def number(caller: str, name: str, value: Any) -> float:
    """A Python number, or an array of one element, as a float."""
    if not isinstance(value, numbers.Real) and math.prod(getattr(value, "shape", (0,))) != 1:
        raise DTypeError(f"{caller}: {name} must be one number, got {value!r}.")
    return float(value if isinstance(value, numbers.Real) else value.item())


def scalar(caller: str, name: str, value: Any) -> Array:
    """As `number`, but as an array with no axes, for an op to read. So the value may be a traced one."""
    if (bridge := owner(value)) is None or math.prod(value.shape) != 1:
        return np.array(number(caller, name, value))
    return bridge.constant(value).reshape(())


def count(caller: str, name: str, value: Any, least: int = 1) -> int:
    """A Python integer, or an integer array of one element, as an int of at least `least`."""
    whole = value
    if not isinstance(value, int) and hasattr(value, "shape"):
        whole = value.item() if math.prod(value.shape) == 1 else None
    elif not isinstance(value, int) and hasattr(value, "__index__") and tracing():
        return value  # a symbolic size
    if not isinstance(whole, int):
        raise DTypeError(f"{caller}: {name} must be an integer, got {value!r}.")
    if whole < least or (not tracing() and whole >= 2**63):  # a compiler may know no upper bound
        raise ArgumentError(f"{caller}: {name} must be from {least} to 2**63 - 1, got {whole}.")
    return whole


def differ(first: int, second: int) -> bool:
    """For an op's declaration: False while a size is symbolic. It is asked again when the op runs."""
    return type(first) is int and type(second) is int and first != second


def reaches(limit: int, *sizes: int) -> bool:
    """Whether a size is `limit` or more. As `differ`, it waits for sizes that are not known yet."""
    return any(type(size) is int and size >= limit for size in sizes)


def rows_of(splits: Spec) -> int:
    length = splits.shape[0]
    return 0 if type(length) is int and length == 0 else length - 1


def check_shape(caller: str, name: str, array: Spec | Array, *sizes: int | str) -> None:
    """`sizes` has a number for each axis that is fixed, and a letter for each that is free."""
    if array is None:
        raise DTypeError(f"{caller}: {name} must be an array, got None.")
    shape, declared = tuple(array.shape), isinstance(array, Spec)
    if len(shape) != len(sizes) or any(
        not isinstance(size, str) and (differ(size, got) if declared else size != got)
        for size, got in zip(sizes, shape, strict=True)
    ):
        raise ArgumentError(f"{caller}: {name} must have shape [{', '.join(map(str, sizes))}], got {shape}.")


def check_integers(caller: str, name: str, array: Spec | np.ndarray) -> None:
    if array.dtype.kind not in "iu":
        raise DTypeError(f"{caller}: {name} must hold integers, got {array.dtype}. Cast it first.")


def check_reals(caller: str, name: str, array: Spec | np.ndarray) -> None:
    if array.dtype.kind not in "iu" and not is_float(array.dtype):
        raise DTypeError(f"{caller}: {name} must hold real numbers, got {array.dtype}. Cast it first.")


def checked_splits(caller: str, name: str, splits: np.ndarray, total: int) -> np.ndarray:
    """Row splits of a list of `total` entries, as contiguous int64. Call it inside an op: it reads values."""
    check_shape(caller, name, splits, "rows + 1")
    check_integers(caller, name, splits)
    if not len(splits) or splits[0] != 0 or splits[-1] != total:
        ends = f"{splits[0]} to {splits[-1]}" if len(splits) else "none"
        raise ArgumentError(f"{caller}: {name} must run from 0 to {total}, the list's length, got {ends}.")
    if (falls := splits[1:] < splits[:-1]).any():
        at = int(falls.argmax())
        raise ArgumentError(
            f"{caller}: {name} must never decrease, but entry {at + 1} is {splits[at + 1]} < {splits[at]}."
        )
    return np.ascontiguousarray(splits, np.int64)


def check_indices(caller: str, name: str, indices: np.ndarray, limit: int, what: str) -> None:
    """Every index is below `limit`, the number of `what`. Call it inside an op: it reads values."""
    check_integers(caller, name, indices)
    if indices.size and (indices.min() < 0 or indices.max() >= limit):
        at = np.argwhere((indices < 0) | (indices >= limit))[0]
        raise ArgumentError(
            f"{caller}: {name}{at.tolist()} is {indices[tuple(at)]}, but there are {limit} {what}. "
            "Indices start at 0."
        )


def as_array(values: Any) -> Any:
    return np.array(values) if isinstance(values, (list, tuple)) else values


def required(caller: str, **arrays: Any) -> dict[str, Array]:
    """The same arguments, none of which may be None, with lists made into arrays."""
    for name, array in arrays.items():
        if array is None:
            raise DTypeError(f"{caller}: {name} must be an array, got None.")
    return {name: as_array(x) for name, x in arrays.items()}


def run_detached(caller: str, declaration: Op, arrays: dict[str, Any], attributes: dict[str, Any]) -> Any:
    """Run an op that has no gradient on `arrays`, which are all required, in their framework."""
    arrays = required(caller, **arrays)
    bridge = bridge_of(caller, **arrays)
    return bridge.run(declaration, [bridge.constant(x) for x in arrays.values()], attributes)
