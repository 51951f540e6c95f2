"""The declared ops of continuous convolution. The derivatives of each are these ops again, to any order.

`back` is the same list with a row for each input. Only the gradient of `x` reads it, so it may be empty.
"""

from typing import Any

import numpy as np

from nervure._frameworks import apply
from nervure._op import INT32, INT64, Array, Cost, Spec, float_dtype, op
from nervure._primitives._cpu.compress import compress
from nervure.errors import ArgumentError
from nervure.points._arguments import check_indices, checked_splits
from nervure.points._cpu import continuous
from nervure.points._cpu.continuous import Entries
from nervure.points._cpu.filter_coordinates import locate

Sizes = tuple[int, ...]


def _places_cpu(
    out: Any, index: np.ndarray, splits: np.ndarray, outputs: np.ndarray, inputs: np.ndarray,
    extents: np.ndarray, offset: np.ndarray, scale: np.ndarray | None, inp_splits: np.ndarray | None,
    *, caller: str, cells: Sizes, **geometry: Any,
) -> None:  # fmt: skip
    places, own_splits, own_index = out
    if max(len(index), len(outputs), len(inputs)) >= 2**31:
        raise ArgumentError(f"{caller}: the limit is 2**31 - 1 points and entries, got {len(index)} entries.")
    own_splits[:] = checked_splits(caller, "neighbors_row_splits", splits, len(index))
    check_indices(caller, "neighbors_index", index, len(inputs), "input points")
    if inp_splits is not None:
        checked_splits(caller, "inp_neighbors_row_splits", inp_splits, len(index))
    if not (extents > 0).all():
        raise ArgumentError(f"{caller}: extents must be above 0, got {extents[~(extents > 0)][0]}.")
    own_index[:] = index
    locate(places, own_splits, own_index, (outputs, inputs), extents, offset, scale, cells, **geometry)


@op(cpu=_places_cpu)
def filter_places(
    index: Spec, splits: Spec, outputs: Spec, inputs: Spec, extents: Spec, offset: Spec, scale: Spec | None,
    inp_splits: Spec | None, *, caller: str, cells: Sizes, transposed: bool, align_corners: bool,
    mapping: str, interpolation: str,
) -> tuple[Spec, Spec, Spec]:  # fmt: skip
    """Each entry's place in the filter and its factor, and a checked copy of the list."""
    real = float_dtype(caller, out_positions=outputs, inp_positions=inputs, importance=scale)
    return Spec((index.shape[0], 4), real), Spec(splits.shape, INT64), Spec(index.shape, INT32)


def _back_cpu(out: Any, splits: np.ndarray, index: np.ndarray, *, inputs: int) -> None:
    offsets, owners = np.empty(inputs + 1, INT32), np.arange(len(splits) - 1, dtype=INT32)
    compress((offsets, *out[1:]), index, np.repeat(owners, np.diff(splits)), rows=inputs)
    out[0][:] = offsets


@op(cpu=_back_cpu)
def entries_by_input(splits: Spec, index: Spec, *, inputs: int) -> tuple[Spec, Spec, Spec]:
    return Spec((inputs + 1,), INT64), Spec(index.shape, INT32), Spec(index.shape, INT32)


def _facing(filters: np.ndarray, swapped: bool) -> np.ndarray:
    return filters.swapaxes(3, 4) if swapped else filters


def _product_cpu(
    out: np.ndarray, x: np.ndarray, filters: np.ndarray, places: np.ndarray, entries: Entries, back: Entries,
    *, blends: bool, swapped: bool,
) -> None:  # fmt: skip
    continuous.convolve(out, x, _facing(filters, swapped), places, entries, blends)


@op(cpu=_product_cpu)
def sampled_convolution(
    x: Spec, filters: Spec, places: Spec, entries: Entries, back: Entries, *, blends: bool, swapped: bool
) -> Spec:
    """`blends` samples the filter linearly, and `swapped` exchanges its two axes of channels."""
    real = float_dtype("continuous convolution", features=x, filters=filters, positions=places)
    return Spec((entries.splits.shape[0] - 1, filters.shape[3 if swapped else 4]), real)


def _gradient_cpu(
    out: np.ndarray, x: np.ndarray, upstream: np.ndarray, places: np.ndarray, entries: Entries, back: Entries,
    *, cells: Sizes, blends: bool, swapped: bool,
) -> None:  # fmt: skip
    continuous.filter_gradient(_facing(out, swapped), x, upstream, places, entries, blends)


@op(cpu=_gradient_cpu)
def sampled_filter_gradient(
    x: Spec, upstream: Spec, places: Spec, entries: Entries, back: Entries, *, cells: Sizes, blends: bool,
    swapped: bool,
) -> Spec:  # fmt: skip
    real = float_dtype("continuous convolution", features=x, gradient=upstream, positions=places)
    channels = x.shape[1], upstream.shape[1]
    return Spec((*cells, *(channels[::-1] if swapped else channels)), real)


@sampled_convolution.cost
def _(filters: np.ndarray, entries: Entries, swapped: bool) -> Cost:
    return continuous.cost(entries, _facing(filters, swapped).shape, filters.itemsize, False)


@sampled_filter_gradient.cost
def _(x: np.ndarray, upstream: np.ndarray, entries: Entries, cells: Sizes) -> Cost:
    return continuous.cost(entries, (*cells, x.shape[1], upstream.shape[1]), x.itemsize, True)


@sampled_convolution.vjp("x")
def _(
    grad: Array, filters: Array, places: Array, entries: Entries, back: Entries, blends: bool, swapped: bool
) -> Array:
    return apply(
        sampled_convolution, grad, filters, places, back, entries, blends=blends, swapped=not swapped
    )


@sampled_convolution.vjp("filters")
def _(
    grad: Array, x: Array, filters_shape: Sizes, places: Array, entries: Entries, back: Entries, blends: bool,
    swapped: bool,
) -> Array:  # fmt: skip
    arrays = x, grad, places, entries, back
    return apply(sampled_filter_gradient, *arrays, cells=filters_shape[:3], blends=blends, swapped=swapped)


@sampled_filter_gradient.vjp("x")
def _(
    grad: Array, upstream: Array, places: Array, entries: Entries, back: Entries, blends: bool, swapped: bool
) -> Array:
    return apply(
        sampled_convolution, upstream, grad, places, back, entries, blends=blends, swapped=not swapped
    )


@sampled_filter_gradient.vjp("upstream")
def _(
    grad: Array, x: Array, places: Array, entries: Entries, back: Entries, blends: bool, swapped: bool
) -> Array:
    return apply(sampled_convolution, x, grad, places, entries, back, blends=blends, swapped=swapped)
