"""The checks on the neighbour list of a convolution.

A wrapper checks ranks and channels. Its ops check lengths, which a compiler may not know after a search.
"""

import math
from typing import Any

import numpy as np

from nervure._frameworks import tracing
from nervure._op import INT64, Spec
from nervure.errors import ArgumentError, DTypeError
from nervure.points._arguments import check_indices, check_shape, differ
from nervure.points._padding import unpadded
from nervure.points._sparse_lattice import MOST_ELEMENTS

_REQUIRED = (
    "filters", "inp_features", "neighbors_index", "neighbors_kernel_index", "neighbors_row_splits",
    "out_features_gradient",
)  # fmt: skip


def present(array: Any) -> Any:
    """None for an empty array, which is how Open3D leaves one out."""
    return None if array is None or any(type(n) is int and n == 0 for n in array.shape) else array


def given_arrays(caller: str, arrays: dict[str, Any]) -> dict[str, Any]:
    """Check the filters against the features, and leave out the arrays that are known to be absent."""
    for name in _REQUIRED:
        if name in arrays and arrays[name] is None:
            raise DTypeError(f"{caller}: {name} must be an array, got None.")
    shape = tuple(arrays["filters"].shape)
    if len(shape) < 2 or math.prod(shape[:-2]) > MOST_ELEMENTS:
        raise ArgumentError(
            f"{caller}: filters must have shape [..., in_channels, out_channels], with at most "
            f"{MOST_ELEMENTS} elements, got {shape}."
        )
    check_shape(caller, "inp_features", arrays["inp_features"], "N", shape[-2])
    if "out_features_gradient" in arrays:
        check_shape(caller, "out_features_gradient", arrays["out_features_gradient"], "M", shape[-1])
    traced = tracing()
    return {
        name: array
        for name, array in arrays.items()
        if name in _REQUIRED or (array if traced else present(array)) is not None
    }


def upstream_shape(given: dict[str, Any]) -> tuple[int, ...]:
    return tuple(given["out_features_gradient"].shape) if "out_features_gradient" in given else ()


def check_lengths(
    caller: str, index: Spec, splits: Spec, inputs: int, upstream: tuple[int, ...], **others: Spec | None
) -> int:
    """The number of outputs. `upstream` is the shape of their gradient, if it is given."""
    check_shape(caller, "neighbors_index", index, "entries")
    check_shape(caller, "neighbors_row_splits", splits, "outputs + 1")
    if present(splits) is None:
        raise ArgumentError(f"{caller}: neighbors_row_splits is empty. For no output points, give [0].")
    entries, outputs = index.shape[0], splits.shape[0] - 1
    if upstream and differ(upstream[0], outputs):
        check_shape(caller, "out_features_gradient", Spec(upstream, INT64), outputs, upstream[1])
    lengths = {
        "neighbors_kernel_index": entries,
        "neighbors_importance": entries,
        "inp_neighbors_index": entries,
        "inp_importance": inputs,
        "inp_neighbors_importance_sum": inputs,
        "inp_neighbors_row_splits": inputs + 1,
        "out_importance": outputs,
    }
    for name, array in others.items():
        if array is not None:
            check_shape(caller, name, array, lengths[name])
    return outputs


def checked_entries(
    caller: str, splits: np.ndarray, index: np.ndarray, inputs: int
) -> tuple[np.ndarray, np.ndarray]:
    """The row splits, and the index without its padding."""
    splits, index = unpadded(caller, "neighbors_row_splits", splits, index)
    check_indices(caller, "neighbors_index", index, inputs, "input points")
    return splits, index
