"""Results padded to a `size` that the caller chose, so that their shapes do not depend on the data.

An op has `size` as an attribute, which is `UNKNOWN` for no padding.
"""

from typing import Any

import numpy as np

from nervure._op import UNKNOWN
from nervure.errors import ArgumentError
from nervure.points._arguments import allocate, checked_splits, count


def size_of(caller: str, size: int | None) -> int:
    return UNKNOWN if size is None else count(caller, "size", size, least=0)


def splits_size(size: int) -> int:
    """The length of the row splits of `size` rows."""
    return UNKNOWN if type(size) is int and size == UNKNOWN else size + 1


def room(caller: str, what: str, needed: int, size: int) -> int:
    """The length of a result that holds `needed` of `what`."""
    if 0 <= size < needed:
        raise ArgumentError(
            f"{caller}: found {needed} {what}, but size is {size}. Pass size={needed} or more."
        )
    return max(needed, size)


def padded(caller: str, array: np.ndarray, length: int, fill: Any) -> np.ndarray:
    """`array` with at least `length` rows. In an unsigned one, a `fill` of -1 is the largest number."""
    if length <= len(array):
        return array
    out = allocate(caller, "the padded result", (length, *array.shape[1:]), array.dtype)
    out[: len(array)], out[len(array) :] = array, np.array(fill).astype(array.dtype)
    return out


def unpadded(
    caller: str, name: str, splits: np.ndarray, values: np.ndarray, fills: tuple[int, ...] = (-1,)
) -> tuple[np.ndarray, np.ndarray]:
    """Checked row splits, and the `values` that they cover. Any after those must all be one of `fills`."""
    if splits.ndim == 1 and len(splits) and 0 <= splits[-1] < len(values):
        end = int(splits[-1])
        values = values[:end] if any((values[end:] == fill).all() for fill in fills) else values
    return checked_splits(caller, name, splits, len(values)), values
