"""Open3D's sparse convolutions, which take a neighbour list that names a filter element for each entry.

The list has one row for each output point. `filters` is [..., in_channels, out_channels], and its leading
axes, flattened, number the elements. An importance is absent, and counts as ones, if it is None or empty.
Only `filters` and `inp_features` get gradients. `max_temp_mem_MB` and `allow_tf32` change nothing on a CPU.
"""

import math
from typing import Any

import numpy as np

from nervure._frameworks import Bridge, bridge_of
from nervure._op import INT32, INT64, Array, Cost, Spec, float_dtype, op
from nervure.errors import ArgumentError, DTypeError
from nervure.points._arguments import check_indices, check_shape, checked_splits, constant
from nervure.points._cpu import kernel_map
from nervure.points._cpu.importance import fill_factors
from nervure.points._cpu.kernel_map import INT16, NO_PAIRS, Pairs
from nervure.points._sparse_lattice import MOST_ELEMENTS, check_rows
from nervure.points._sparse_ops import pair_convolution, pair_filter_gradient

_REQUIRED = (
    "filters", "inp_features", "neighbors_index", "neighbors_kernel_index", "neighbors_row_splits",
    "out_features_gradient",
)  # fmt: skip


def _pairs_cpu(
    out: Any, index: np.ndarray, members: np.ndarray, splits: np.ndarray, inp_index: np.ndarray | None,
    inp_splits: np.ndarray | None, *, caller: str, inputs: int, elements: int, reverse: bool,
) -> None:  # fmt: skip
    check_rows(caller, max(len(index), len(splits), inputs))
    splits = checked_splits(caller, "neighbors_row_splits", splits, len(index))
    check_indices(caller, "neighbors_index", index, inputs, "input points")
    check_indices(caller, "neighbors_kernel_index", members, elements, "filter elements")
    if inp_index is not None:
        check_indices(caller, "inp_neighbors_index", inp_index, len(splits) - 1, "output points")
    if inp_splits is not None:
        checked_splits(caller, "inp_neighbors_row_splits", inp_splits, len(index))
    for numbers in out[:2]:
        numbers[:] = np.arange(len(numbers), dtype=INT32)
    kernel_map.deal(Pairs(*out), splits, index, members, reverse)


@op(cpu=_pairs_cpu)
def listed_pairs(
    index: Spec, members: Spec, splits: Spec, inp_index: Spec | None, inp_splits: Spec | None,
    *, caller: str, inputs: int, elements: int, reverse: bool,
) -> tuple[Spec, Spec, Spec, Spec, Spec, Spec]:  # fmt: skip
    """The `Pairs` of a list. Its inverse, `inp_*`, is only checked."""
    rows, entries = inputs if reverse else splits.shape[0] - 1, Spec(index.shape, INT32)
    ptr = Spec((kernel_map.blocks_of(rows) * elements + 1,), INT64)
    return Spec((rows,), INT32), Spec((elements,), INT32), ptr, Spec(index.shape, INT16), entries, entries


@listed_pairs.cost
def _(index: np.ndarray) -> Cost:
    return Cost(0, scratch=(INT32.itemsize + INT16.itemsize) * len(index))


def _scale_cpu(
    out: np.ndarray, x: np.ndarray, index: np.ndarray, splits: np.ndarray, weights: np.ndarray | None,
    importance: np.ndarray | None, sums: np.ndarray | None, inp_splits: np.ndarray | None,
    *, caller: str, normalize: bool, transposed: bool,
) -> None:  # fmt: skip
    splits = checked_splits(caller, "neighbors_row_splits", splits, len(index))
    check_rows(caller, len(x))
    check_indices(caller, "neighbors_index", index, len(x), "input points")
    if sums is None and weights is None and inp_splits is not None:
        sums = np.diff(inp_splits)
    points = len(x) if transposed else len(splits) - 1
    normalisers = 0 if not normalize else points if sums is None else sums
    fill_factors(out, splits, index, weights, importance, normalisers, transposed)


@op(cpu=_scale_cpu, strided=True)
def listed_scale(
    x: Spec, index: Spec, splits: Spec, weights: Spec | None, importance: Spec | None, sums: Spec | None,
    inp_splits: Spec | None, *, caller: str, normalize: bool, transposed: bool,
) -> Spec:  # fmt: skip
    """Every importance and normaliser of an entry, as one factor. Of `x`, only the shape and dtype count."""
    named = {"neighbors_importance": weights, "inp_neighbors_importance_sum": sums}
    named["out_importance" if transposed else "inp_importance"] = importance
    return Spec(index.shape, float_dtype(caller, inp_features=x, **named))


def checked_lists(caller: str, arrays: dict[str, Any]) -> tuple[Bridge, dict[str, Any]]:
    """Check the shapes, and leave out the arrays that are absent."""
    bridge = bridge_of(caller, **arrays)
    for name in _REQUIRED:
        if name in arrays and arrays[name] is None:
            raise DTypeError(f"{caller}: {name} must be an array, got None.")
    given = {
        name: array
        for name, array in arrays.items()
        if name in _REQUIRED or (array is not None and math.prod(array.shape) != 0)
    }
    shape = tuple(given["filters"].shape)
    if len(shape) < 2 or math.prod(shape[:-2]) > MOST_ELEMENTS:
        raise ArgumentError(
            f"{caller}: filters must have shape [..., in_channels, out_channels], with at most "
            f"{MOST_ELEMENTS} elements, got {shape}."
        )
    check_shape(caller, "inp_features", given["inp_features"], "N", shape[-2])
    check_shape(caller, "neighbors_index", given["neighbors_index"], "entries")
    check_shape(caller, "neighbors_row_splits", given["neighbors_row_splits"], "outputs + 1")
    inputs, entries = given["inp_features"].shape[0], given["neighbors_index"].shape[0]
    outputs = given["neighbors_row_splits"].shape[0] - 1
    if outputs < 0:
        raise ArgumentError(f"{caller}: neighbors_row_splits is empty. For no output points, give [0].")
    shapes = {
        "neighbors_kernel_index": (entries,),
        "neighbors_importance": (entries,),
        "inp_neighbors_index": (entries,),
        "inp_importance": (inputs,),
        "inp_neighbors_importance_sum": (inputs,),
        "inp_neighbors_row_splits": (inputs + 1,),
        "out_importance": (outputs,),
        "out_features_gradient": (outputs, shape[-1]),
    }
    for name, sizes in shapes.items():
        if name in given:
            check_shape(caller, name, given[name], *sizes)
    return bridge, given


def _run(caller: str, normalize: bool, **arrays: Any) -> Array:
    """The convolution or, given `out_features_gradient`, the gradient of its filters."""
    bridge, given = checked_lists(caller, arrays)
    filters, x, transposed = given["filters"], given["inp_features"], "out_importance" in arrays

    def constants(*names: str) -> list[Any]:
        return [constant(bridge, given.get(name)) for name in names]

    def pairs(reverse: bool) -> Pairs:
        lists = constants(
            "neighbors_index", "neighbors_kernel_index", "neighbors_row_splits", "inp_neighbors_index",
            "inp_neighbors_row_splits",
        )  # fmt: skip
        sizes = {"inputs": x.shape[0], "elements": math.prod(filters.shape[:-2])}
        found = bridge.run(listed_pairs, lists, {"caller": caller, "reverse": reverse, **sizes})
        return Pairs(*[bridge.to_numpy(array) for array in found])

    sides, scale = (pairs(False), pairs(True) if bridge.needs_grad(x) else NO_PAIRS), None
    if normalize or any(name.endswith("importance") for name in given):
        factors = constants(
            "inp_features", "neighbors_index", "neighbors_row_splits", "neighbors_importance",
            "out_importance" if transposed else "inp_importance", "inp_neighbors_importance_sum",
            "inp_neighbors_row_splits",
        )  # fmt: skip
        attributes = {"caller": caller, "normalize": bool(normalize), "transposed": transposed}
        scale = bridge.run(listed_scale, factors, attributes)
    if "out_features_gradient" not in given:
        return bridge.run(pair_convolution, (x, filters, None, scale, *sides), {"transposed": False})
    operands = x, given["out_features_gradient"], scale, *sides
    return bridge.run(
        pair_filter_gradient, operands, {"kernel": tuple(filters.shape[:-2]), "transposed": False}
    )


def sparse_conv(
    filters: Array, inp_features: Array, inp_importance: Array | None, neighbors_index: Array,
    neighbors_kernel_index: Array, neighbors_importance: Array | None, neighbors_row_splits: Array,
    normalize: bool = False, max_temp_mem_MB: int = 64, allow_tf32: bool = False,
) -> Array:  # fmt: skip
    """Row `i` of the result [M, out_channels] sums, over the entries `e` of row `i` of the list,

        neighbors_importance[e] * inp_importance[j] * inp_features[j] @ filters[neighbors_kernel_index[e]]

    where `j` is `neighbors_index[e]`. `normalize` divides it by the row's sum of `neighbors_importance`,
    unless that is 0. A row may name an element or a point several times.
    """
    return _run(
        "sparse_conv", normalize, filters=filters, inp_features=inp_features, inp_importance=inp_importance,
        neighbors_index=neighbors_index, neighbors_kernel_index=neighbors_kernel_index,
        neighbors_importance=neighbors_importance, neighbors_row_splits=neighbors_row_splits,
    )  # fmt: skip


def sparse_conv_backprop_filter(
    filters: Array, inp_features: Array, inp_importance: Array | None, neighbors_index: Array,
    neighbors_kernel_index: Array, neighbors_importance: Array | None, neighbors_row_splits: Array,
    out_features_gradient: Array, normalize: bool = False, max_temp_mem_MB: int = 64,
    allow_tf32: bool = False,
) -> Array:  # fmt: skip
    """The gradient of `sparse_conv`'s `filters`, of which only the shape counts."""
    return _run(
        "sparse_conv_backprop_filter", normalize, filters=filters, inp_features=inp_features,
        inp_importance=inp_importance, neighbors_index=neighbors_index,
        neighbors_kernel_index=neighbors_kernel_index, neighbors_importance=neighbors_importance,
        neighbors_row_splits=neighbors_row_splits, out_features_gradient=out_features_gradient,
    )  # fmt: skip


def sparse_conv_transpose(
    filters: Array, out_importance: Array | None, inp_features: Array, inp_neighbors_index: Array | None,
    inp_neighbors_importance_sum: Array | None, inp_neighbors_row_splits: Array | None,
    neighbors_index: Array, neighbors_kernel_index: Array, neighbors_importance: Array | None,
    neighbors_row_splits: Array, normalize: bool = False, max_temp_mem_MB: int = 64, allow_tf32: bool = False,
) -> Array:  # fmt: skip
    """As `sparse_conv`, but the importance is the output point's, and the normaliser the input point's.

    That is `inp_neighbors_importance_sum`, or else the sum of `neighbors_importance` over its entries.
    `inp_neighbors_*`, the same list with a row for each input point, may be left out.
    """
    return _run(
        "sparse_conv_transpose", normalize, filters=filters, out_importance=out_importance,
        inp_features=inp_features, inp_neighbors_index=inp_neighbors_index,
        inp_neighbors_importance_sum=inp_neighbors_importance_sum,
        inp_neighbors_row_splits=inp_neighbors_row_splits, neighbors_index=neighbors_index,
        neighbors_kernel_index=neighbors_kernel_index, neighbors_importance=neighbors_importance,
        neighbors_row_splits=neighbors_row_splits,
    )  # fmt: skip


def sparse_conv_transpose_backprop_filter(
    filters: Array, out_importance: Array | None, inp_features: Array,
    inp_neighbors_importance_sum: Array | None, inp_neighbors_row_splits: Array | None,
    neighbors_index: Array, neighbors_kernel_index: Array, neighbors_importance: Array | None,
    neighbors_row_splits: Array, out_features_gradient: Array, normalize: bool = False,
    max_temp_mem_MB: int = 64, allow_tf32: bool = False,
) -> Array:  # fmt: skip
    """The gradient of `sparse_conv_transpose`'s `filters`, of which only the shape counts."""
    return _run(
        "sparse_conv_transpose_backprop_filter", normalize, filters=filters, out_importance=out_importance,
        inp_features=inp_features, inp_neighbors_importance_sum=inp_neighbors_importance_sum,
        inp_neighbors_row_splits=inp_neighbors_row_splits, neighbors_index=neighbors_index,
        neighbors_kernel_index=neighbors_kernel_index, neighbors_importance=neighbors_importance,
        neighbors_row_splits=neighbors_row_splits, out_features_gradient=out_features_gradient,
    )  # fmt: skip
