"""What Open3D's `SparseConv` and `SparseConvTranspose` compute: a convolution between two clouds."""

import math
from typing import Any, NamedTuple

import numpy as np

from nervure._frameworks import Bridge, bridge_of
from nervure._frameworks.abstract import Abstract
from nervure._frameworks.eager import eager
from nervure._frameworks.hosted import hosted, is_tensor_type
from nervure._op import Array, float_dtype
from nervure.errors import ArgumentError, DTypeError
from nervure.points._arguments import check_shape, checked_splits, number
from nervure.points._sparse_lattice import check_rows
from nervure.points._sparse_neighbours import Cloud, Neighbourhood, cloud_of
from nervure.points._sparse_ops import convolve, pool, scaled_rows, threads_of


class _Batch(NamedTuple):
    values: Array
    row_splits: Array


def _taken_apart(array: Any) -> Any:
    """A ragged tensor, ours or TensorFlow's, as a tuple of arrays. Anything else is returned as it is."""
    return _Batch(array.values, array.row_splits) if hasattr(array, "row_splits") else array


def _values(array: Any) -> Array:
    return array.values if isinstance(array, _Batch) else array


def _unpacked(caller: str, given: dict[str, Any]) -> tuple[dict[str, Array], dict[str, np.ndarray]]:
    """The values and the checked row splits of arguments that are all ragged, or all plain."""
    ragged = [name for name, array in given.items() if isinstance(array, _Batch)]
    if 0 < len(ragged) < len(given):
        raise DTypeError(
            f"{caller}: {', '.join(given)} must all be RaggedTensors or none, got only {ragged}."
        )
    values, splits = {name: array.values if ragged else array for name, array in given.items()}, {}
    bridge = bridge_of(caller, **values)
    for name, array in values.items():
        if array is None:
            raise DTypeError(f"{caller}: {name} must be an array, got None.")
        check_shape(caller, name, array, "points", "channels" if name == "inp_features" else 3)
        check_rows(caller, len(array))
        ends = bridge.to_numpy(given[name].row_splits) if ragged else np.array([0, len(array)])
        splits[name] = checked_splits(caller, f"{name}.row_splits", ends, len(array))
    if len(values["inp_features"]) != len(values["inp_positions"]):
        raise ArgumentError(
            f"{caller}: inp_features has {len(values['inp_features'])} rows, but inp_positions has "
            f"{len(values['inp_positions'])}. Give one of each for a point."
        )
    if not np.array_equal(splits["inp_features"], splits["inp_positions"]):
        raise ArgumentError(f"{caller}: inp_features and inp_positions must have the same row_splits.")
    items = len(splits["inp_positions"]) - 1, len(splits["out_positions"]) - 1
    if items[0] != items[1]:
        raise ArgumentError(
            f"{caller}: inp_positions has {items[0]} items, but out_positions has {items[1]}."
        )
    return values, splits


def _clouds(
    caller: str, bridge: Bridge, values: dict[str, Array], splits: dict[str, np.ndarray], voxel_size: Any,
    owned: bool,
) -> list[Cloud]:  # fmt: skip
    positions: dict[str, Any] = {
        name: bridge.to_numpy(values[name]) for name in ("inp_positions", "out_positions")
    }
    limits, size = np.finfo(float_dtype(caller, **positions)), number(caller, "voxel_size", voxel_size)
    if not float(limits.tiny) <= size <= float(limits.max):
        raise ArgumentError(f"{caller}: voxel_size must be a positive, finite {limits.dtype}, got {size}.")

    def cloud(name: str) -> Cloud:
        return cloud_of(values[name] if owned else None, positions[name], splits[name], size)

    inputs = cloud("inp_positions")
    same = values["inp_positions"] is values["out_positions"]
    return [
        inputs,
        inputs if same and np.array_equal(inputs.splits, splits["out_positions"]) else cloud("out_positions"),
    ]


def _importance(caller: str, name: str, importance: Any, rows: int) -> np.ndarray | None:
    importance = _values(importance)
    bridge = bridge_of(caller, **{name: importance})
    if importance is None or not math.prod(importance.shape):
        return None
    check_shape(caller, name, importance, rows)
    return bridge.to_numpy(importance)


def _shares(caller: str, near: Neighbourhood) -> np.ndarray:
    """One over the number of points in each centre's window."""
    counts = near.pairs.counts
    if near.merge_points is not None:
        counts = pool(caller, near.merge_points.counts[:, None].astype(np.float64), near.pairs, "sum")[:, 0]
    return 1 / np.maximum(counts, 1)


def _describe(
    caller: str, features: Any, inp_positions: Any, out_positions: Any, voxel_size: Any, importance: Any,
    kernel: Array, bias: Array | None, *_: Any,
) -> Array:  # fmt: skip
    x, outputs = _values(features), _values(out_positions)
    check_shape(caller, "inp_features", x, "points", kernel.shape[3])
    check_shape(caller, "out_positions", outputs, "points", 3)
    sources = [getattr(array, "sources", ()) for array in (x, kernel, bias)]
    return Abstract((outputs.shape[0], kernel.shape[4]), x.dtype, frozenset().union(*sources))


@hosted(describe=_describe)
def _convolve_positions(
    caller: str, features: Any, inp_positions: Any, out_positions: Any, voxel_size: Any, importance: Any,
    kernel: Array, bias: Array | None, offset: Array, normalize: bool, transposed: bool, owned: bool,
) -> Array:  # fmt: skip
    given = {"inp_features": features, "inp_positions": inp_positions, "out_positions": out_positions}
    values, splits = _unpacked(caller, given)
    bridge = bridge_of(caller, **values, kernel=kernel)
    x, shift = bridge.from_numpy(values["inp_features"]), bridge.to_numpy(offset).astype(np.float64)
    check_shape(caller, "inp_features", x, "points", kernel.shape[3])
    operands: dict[str, Any] = {"inp_features": bridge.to_numpy(x), "kernel": bridge.to_numpy(kernel)}
    float_dtype(caller, **operands)
    if shift.shape != (3,) or not np.isfinite(shift).all():
        raise ArgumentError(f"{caller}: offset must be three finite numbers, got {shift.tolist()}.")
    inputs, outputs = _clouds(caller, bridge, values, splits, voxel_size, owned)
    points, centres = (outputs, inputs) if transposed else (inputs, outputs)
    name = "out_importance" if transposed else "inp_importance"
    weights = _importance(caller, name, importance, len(points.positions))
    with threads_of(bridge):
        near = points.around(centres, kernel.shape[0], shift)

    def merged(x: Array, merge: Any, reverse: bool) -> Array:
        return x if merge is None else pool(caller, x, merge, "sum", reverse)

    def scaled(x: Array, factors: np.ndarray | None) -> Array:
        return x if factors is None else scaled_rows(x, factors)

    shares = _shares(caller, near) if normalize else None
    fused = bias if (weights if transposed else shares) is None else None
    if transposed:
        x = scaled(merged(x, near.merge_centres, False), shares)
        x = scaled(
            merged(convolve(caller, x, kernel, fused, near.pairs, True), near.merge_points, True), weights
        )
    else:
        x = merged(scaled(x, weights), near.merge_points, False)
        x = merged(scaled(convolve(caller, x, kernel, fused, near.pairs), shares), near.merge_centres, True)
    return x if fused is bias else x + bias


@eager
def convolve_positions(
    caller: str, features: Any, inp_positions: Any, out_positions: Any, voxel_size: Any, importance: Any,
    kernel: Array, bias: Array | None, offset: Array, normalize: bool, transposed: bool,
) -> Array:  # fmt: skip
    """The result's values [M, filters]. Windows lie around the outputs or, if `transposed`, the inputs.

    A batch is given as objects with `values` and `row_splits`, such as TensorFlow's ragged tensors or ours.
    """
    x, inputs, outputs, importance = map(_taken_apart, (features, inp_positions, out_positions, importance))
    owned = not any(is_tensor_type(type(_values(positions))) for positions in (inputs, outputs))
    return _convolve_positions(
        caller, x, inputs, outputs, voxel_size, importance, kernel, bias, offset, normalize, transposed, owned
    )
