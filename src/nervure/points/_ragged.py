"""Ragged lists: values, and row splits that delimit their rows. No gradient passes through these ops.

The splits of a padded list end before its values do.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nervure._frameworks.hosted import hosted
from nervure._op import FLOAT32, FLOAT64, INT32, INT64, Array, Spec, op
from nervure._primitives._cpu.compress import compress
from nervure._runtime.precision import is_float
from nervure.errors import ArgumentError, DTypeError
from nervure.points._arguments import (
    allocate,
    check_indices,
    check_shape,
    count,
    differ,
    reaches,
    rows_of,
    run_detached,
)
from nervure.points._cpu.ragged import pad_rows
from nervure.points._padding import padded, unpadded


class InvertedNeighbors(NamedTuple):
    neighbors_index: Array
    neighbors_row_splits: Array
    neighbors_attributes: Array


def _rows(caller: str, values: Spec, splits: Spec) -> int:
    check_shape(caller, "row_splits", splits, "rows + 1")
    if not values.ndim or not (values.dtype.kind in "biu" or is_float(values.dtype)):
        raise ArgumentError(
            f"{caller}: values must be numbers with an axis, got {values.dtype} of shape {values.shape}."
        )
    return rows_of(splits)


def _invert_cpu(
    specs: Any, index: np.ndarray, splits: np.ndarray, attributes: np.ndarray, *, points: int
) -> Any:
    caller, length = "invert_neighbors_list", len(index)
    splits, index = unpadded(caller, "inp_neighbors_row_splits", splits, index)
    check_indices(caller, "inp_neighbors_index", index, points, "points")
    offsets, rows, order = (
        allocate(caller, "the list", (n,), INT32) for n in (points + 1, len(index), len(index))
    )
    owners = np.repeat(np.arange(len(splits) - 1, dtype=INT32), np.diff(splits))
    compress((offsets, rows, order), index.astype(INT32), owners, rows=points)
    return (
        padded(caller, rows, length, -1),
        offsets.astype(INT64),
        padded(caller, attributes.take(order, axis=0), length, 0) if len(attributes) else attributes.copy(),
    )


@op(cpu=_invert_cpu, gpu="ragged.inverted_list", allocates=True)
def inverted_list(index: Spec, splits: Spec, attributes: Spec, *, points: int) -> tuple[Spec, Spec, Spec]:
    caller = "invert_neighbors_list"
    check_shape(caller, "inp_neighbors_index", index, "entries")
    check_shape(caller, "inp_neighbors_row_splits", splits, "rows + 1")
    if not attributes.ndim or all(differ(attributes.shape[0], n) for n in (0, index.shape[0])):
        raise ArgumentError(
            f"{caller}: inp_neighbors_attributes needs 0 or {index.shape[0]} rows, got {attributes.shape}."
        )
    if reaches(2**31, points, index.shape[0], splits.shape[0]):
        raise ArgumentError(
            f"{caller}: the limit is 2**31 - 1 points, rows and entries, got {points}, {splits.shape[0] - 1} "
            f"and {index.shape[0]}. Work in blocks."
        )
    return Spec(index.shape, INT32), Spec((points + 1,), INT64), Spec(attributes.shape, attributes.dtype)


@hosted
def invert_neighbors_list(
    num_points: int, inp_neighbors_index: Array, inp_neighbors_row_splits: Array,
    inp_neighbors_attributes: Array | None = None,
) -> InvertedNeighbors:  # fmt: skip
    """Turn each entry `j` of row `i` into an entry `i` of row `j`, which takes its attribute along.

    The new rows are ascending. Attributes are [E, ...], or absent: None, or of length 0.
    """
    arrays = {
        "inp_neighbors_index": inp_neighbors_index,
        "inp_neighbors_row_splits": inp_neighbors_row_splits,
        "inp_neighbors_attributes": np.empty(0, np.float32)
        if inp_neighbors_attributes is None
        else inp_neighbors_attributes,
    }
    points = count("invert_neighbors_list", "num_points", num_points, least=0)
    return InvertedNeighbors(
        *run_detached("invert_neighbors_list", inverted_list, arrays, {"points": points})
    )


@np.errstate(all="ignore")
def _sum_cpu(out: np.ndarray, values: np.ndarray, splits: np.ndarray) -> None:
    splits, values = unpadded("reduce_subarrays_sum", "row_splits", splits, values, (0,))
    filled = splits[1:] > splits[:-1]  # reduceat would give an empty row the next value
    out.fill(0)
    out[filled] = np.add.reduceat(values, splits[:-1][filled], dtype=values.dtype)


@op(cpu=_sum_cpu, gpu="ragged.row_sums")
def row_sums(values: Spec, splits: Spec) -> Spec:
    if values.dtype not in (FLOAT32, FLOAT64, INT32, INT64):  # the sums of narrower ones would overflow
        raise DTypeError(
            f"reduce_subarrays_sum: values must be float32, float64, int32 or int64, got {values.dtype}. "
            "Cast it first."
        )
    return Spec((_rows("reduce_subarrays_sum", values, splits), *values.shape[1:]), values.dtype)


@hosted
def reduce_subarrays_sum(values: Array, row_splits: Array) -> Array:
    """The sum [R, ...] of each row of `values` [E, ...]. An empty row gives 0."""
    return run_detached("reduce_subarrays_sum", row_sums, {"values": values, "row_splits": row_splits}, {})


@np.errstate(invalid="ignore")
def check_default(default: np.ndarray, integers: np.dtype) -> None:
    if default.dtype == object or (default.astype(integers) != default).any():
        raise ArgumentError(
            f"ragged_to_dense: default_value is {default}, which values of {integers} cannot hold. "
            "Choose another, or cast the values."
        )


def _dense_cpu(
    spec: Spec, values: np.ndarray, splits: np.ndarray, default: np.ndarray, *, columns: int
) -> Any:
    real = is_float(values.dtype)
    splits, values = unpadded("ragged_to_dense", "row_splits", splits, values, (-1, 0) if real else (-1,))
    if not real:
        check_default(default, values.dtype)
    out = allocate("ragged_to_dense", "the result", *spec)
    pad_rows(out, values, splits, default)
    return out


@op(cpu=_dense_cpu, gpu="ragged.padded_rows", allocates=True)
def padded_rows(values: Spec, splits: Spec, default: Spec, *, columns: int) -> Spec:
    rows, each = _rows("ragged_to_dense", values, splits), tuple(values.shape[1:])
    fits = [default.ndim == len(s) and not any(map(differ, default.shape, s)) for s in ((), (1,), each)]
    if not any(fits):
        raise ArgumentError(
            f"ragged_to_dense: default_value must be one number or of shape {each}, got {default.shape}."
        )
    return Spec((rows, columns, *each), values.dtype)


@hosted
def ragged_to_dense(values: Array, row_splits: Array, out_col_size: int, default_value: Any) -> Array:
    """The rows of `values` [E, ...] as [R, out_col_size, ...], cut short or padded with `default_value`."""
    default = (
        np.array(default_value) if isinstance(default_value, (int, float, np.number, list)) else default_value
    )
    arrays = {"values": values, "row_splits": row_splits, "default_value": default}
    columns = count("ragged_to_dense", "out_col_size", out_col_size, least=0)
    return run_detached("ragged_to_dense", padded_rows, arrays, {"columns": columns})
