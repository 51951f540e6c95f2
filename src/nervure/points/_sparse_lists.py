"""Open3D's sparse convolutions, which take a neighbour list that names a filter element for each entry.

The list has one row for each output point. `filters` is [..., in_channels, out_channels], and its leading
axes, flattened, number the elements. An importance is absent, and counts as ones, if it is None or empty.
Only `filters` and `inp_features` get gradients. `max_temp_mem_MB` and `allow_tf32` change nothing.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nervure._frameworks import bridge_of
from nervure._frameworks.hosted import hosted
from nervure._frameworks.placement import bare
from nervure._op import INT32, INT64, Array, Cost, Spec, any_float_dtype, float_dtype, op
from nervure._runtime.precision import wide
from nervure.points._arguments import check_indices, checked_splits, constant
from nervure.points._cpu import kernel_map
from nervure.points._cpu.importance import fill_factors
from nervure.points._cpu.kernel_map import INT16, Pairs
from nervure.points._lists import check_lengths, checked_entries, given_arrays, present, upstream_shape
from nervure.points._sparse_lattice import check_rows
from nervure.points._sparse_maps import absent
from nervure.points._sparse_ops import pair_convolution, pair_filter_gradient


def _pairs_cpu(
    out: Any, index: np.ndarray, members: np.ndarray, splits: np.ndarray, inp_index: Any, inp_splits: Any,
    *, caller: str, inputs: int, elements: int, reverse: bool, upstream: tuple[int, ...],
) -> None:  # fmt: skip
    check_rows(caller, max(len(index), len(splits), inputs))
    splits, index = checked_entries(caller, splits, index, inputs)
    used = len(index)
    check_indices(caller, "neighbors_kernel_index", members[:used], elements, "filter elements")
    if present(inp_index) is not None:
        check_indices(caller, "inp_neighbors_index", inp_index[:used], len(splits) - 1, "output points")
    if present(inp_splits) is not None:
        checked_splits(caller, "inp_neighbors_row_splits", inp_splits, used)
    for numbers in out[:2]:
        numbers[:] = np.arange(len(numbers), dtype=INT32)
    for entries in out[3:]:
        entries[used:] = 0
    kernel_map.deal(Pairs(*out), splits, index, members[:used], reverse)


@op(cpu=_pairs_cpu, gpu="sparse_lists.listed_pairs")
def listed_pairs(
    index: Spec, members: Spec, splits: Spec, inp_index: Spec | None, inp_splits: Spec | None,
    *, caller: str, inputs: int, elements: int, reverse: bool, upstream: tuple[int, ...],
) -> tuple[Spec, Spec, Spec, Spec, Spec, Spec]:  # fmt: skip
    """The `Pairs` of a list. Its inverse, `inp_*`, is only checked."""
    outputs = check_lengths(
        caller, index, splits, inputs, upstream, neighbors_kernel_index=members,
        inp_neighbors_index=present(inp_index), inp_neighbors_row_splits=present(inp_splits),
    )  # fmt: skip
    rows, entries = inputs if reverse else outputs, Spec(index.shape, INT32)
    ptr = Spec((kernel_map.blocks_of(rows) * elements + 1,), INT64)
    return Spec((rows,), INT32), Spec((elements,), INT32), ptr, Spec(index.shape, INT16), entries, entries


@listed_pairs.cost
def _(index: np.ndarray) -> Cost:
    return Cost(0, scratch=(INT32.itemsize + INT16.itemsize) * len(index))


def _scale_cpu(
    out: np.ndarray, x: np.ndarray, index: np.ndarray, splits: np.ndarray, weights: Any,
    importance: Any, sums: Any, inp_splits: Any,
    *, caller: str, normalize: bool, transposed: bool,
) -> None:  # fmt: skip
    weights, importance, sums, inp_splits = map(present, (weights, importance, sums, inp_splits))
    check_rows(caller, len(x))
    splits, index = checked_entries(caller, splits, index, len(x))
    out[len(index) :] = 0
    if sums is None and weights is None and inp_splits is not None:
        sums = np.diff(inp_splits)
    points = len(x) if transposed else len(splits) - 1
    normalisers = 0 if not normalize else points if sums is None else sums
    fill_factors(out, splits, index, weights, importance, normalisers, transposed)


@op(cpu=_scale_cpu, strided=True, half=("x",), gpu="sparse_lists.listed_scale")
def listed_scale(
    x: Spec, index: Spec, splits: Spec, weights: Spec | None, importance: Spec | None, sums: Spec | None,
    inp_splits: Spec | None, *, caller: str, normalize: bool, transposed: bool,
) -> Spec:  # fmt: skip
    """Every importance and normaliser of an entry, as one factor. Of `x`, only the shape and dtype count."""
    named = {"neighbors_importance": present(weights), "inp_neighbors_importance_sum": present(sums)}
    named["out_importance" if transposed else "inp_importance"] = present(importance)
    check_lengths(
        caller, index, splits, x.shape[0], (), inp_neighbors_row_splits=present(inp_splits), **named
    )
    real = wide(any_float_dtype(caller, inp_features=x))
    name = "inp_features" if real == x.dtype else "inp_features, once widened,"
    return Spec(index.shape, float_dtype(caller, **{name: Spec(x.shape, real)}, **named))


def _run(caller: str, normalize: bool, **arrays: Any) -> Array:
    """The convolution or, given `out_features_gradient`, the gradient of its filters."""
    bridge, given = bridge_of(caller, **arrays), given_arrays(caller, arrays)
    filters, x, transposed = given["filters"], given["inp_features"], "out_importance" in arrays

    def constants(*names: str) -> list[Any]:
        return [constant(bridge, given.get(name)) for name in names]

    def pairs(reverse: bool) -> Pairs:
        lists = constants(
            "neighbors_index", "neighbors_kernel_index", "neighbors_row_splits", "inp_neighbors_index",
            "inp_neighbors_row_splits",
        )  # fmt: skip
        sizes = {
            "inputs": x.shape[0],
            "elements": math.prod(filters.shape[:-2]),
            "upstream": upstream_shape(given),
        }
        found = bridge.run(listed_pairs, lists, {"caller": caller, "reverse": reverse, **sizes})
        return Pairs(*[bare(bridge.constant(array)) for array in found])

    forward, scale = pairs(False), None
    sides = forward, pairs(True) if bridge.needs_grad(x) else absent(forward)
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


@hosted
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


@hosted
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


@hosted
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


@hosted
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
