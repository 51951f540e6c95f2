"""The declared ops of continuous convolution. The derivatives of each are these ops again, to any order.

Each takes both sides of one list. Only the gradient of `x` reads the rows of `there`, so they may be absent.
"""

from typing import Any

import numpy as np

from nervure._frameworks import apply
from nervure._op import INT32, INT64, Array, Cost, Spec, any_float_dtype, float_dtype, op
from nervure._runtime.precision import HALVES, wide
from nervure.errors import ArgumentError
from nervure.points._arguments import check_indices, check_reals, checked_splits
from nervure.points._cpu import continuous
from nervure.points._cpu.continuous import Geometry, Side
from nervure.points._cpu.filter_coordinates import EXTENTS, FACTOR, FIELDS, grid_of
from nervure.points._cpu.importance import weight_sums

Sizes = tuple[int, ...]


@np.errstate(all="ignore")
def _sides_cpu(
    out: Any, index: np.ndarray, splits: np.ndarray, weights: Any, outputs: np.ndarray, inputs: np.ndarray,
    extents: np.ndarray, offset: np.ndarray, importance: Any, sums: Any, inp_splits: Any, *, caller: str,
    cells: Sizes, transposed: bool, normalize: bool, align_corners: bool, border: bool,
) -> None:  # fmt: skip
    there, here, own_splits, own_index, own_weights, grid = out
    if max(len(outputs), len(inputs)) >= 2**31:
        raise ArgumentError(f"{caller}: the limit is 2**31 - 1 points, got {len(inputs)} and {len(outputs)}.")
    own_splits[:] = checked_splits(caller, "neighbors_row_splits", splits, len(index))
    check_indices(caller, "neighbors_index", index, len(inputs), "input points")
    if inp_splits is not None:
        lengths = np.diff(checked_splits(caller, "inp_neighbors_row_splits", inp_splits, len(index)))
        sums = lengths if sums is None and weights is None else sums
    if not (extents > 0).all():
        raise ArgumentError(f"{caller}: extents must be above 0, got {extents[~(extents > 0)][0]}.")
    own_index[:], own_weights[:] = index, 1 if weights is None else weights
    grid[:] = grid_of(cells, offset, align_corners, border)
    here[:, :FACTOR], there[:, :FACTOR], here[:, FACTOR:], there[:, FACTOR:] = outputs, inputs, 1, 1
    # The filter sits on one end, which has the extents and the normaliser. The other has the importance.
    owner, other = (there, here) if transposed else (here, there)
    owner[:, EXTENTS:] = -extents if transposed else extents
    if importance is not None:
        other[:, FACTOR] = importance
    if normalize:
        sums = (
            weight_sums(len(owner), own_splits, own_index, own_weights, transposed) if sums is None else sums
        )
        owner[:, FACTOR] = 1 / np.where(sums == 0, 1, sums)


@op(cpu=_sides_cpu)
def list_sides(
    index: Spec, splits: Spec, weights: Spec | None, outputs: Spec, inputs: Spec, extents: Spec, offset: Spec,
    importance: Spec | None, sums: Spec | None, inp_splits: Spec | None, *, caller: str, cells: Sizes,
    transposed: bool, normalize: bool, align_corners: bool, border: bool,
) -> tuple[Spec, Spec, Spec, Spec, Spec, Spec]:  # fmt: skip
    """Checked copies: the inputs' points, the outputs' whole `Side`, and the filter's grid."""
    real = float_dtype(caller, out_positions=outputs, inp_positions=inputs, neighbors_importance=weights)
    check_reals(caller, "extents", extents)
    check_reals(caller, "offset", offset)
    return (
        Spec((inputs.shape[0], FIELDS), real),
        Spec((outputs.shape[0], FIELDS), real),
        Spec(splits.shape, INT64),
        Spec(index.shape, INT32),
        Spec((0,) if weights is None else index.shape, real),
        Spec((3, 4), real),
    )


@op(cpu=lambda out, side, inputs: continuous.turn_round(out, side))
def other_side(side: Side, *, inputs: int) -> tuple[Spec, Spec, Spec]:
    weights = Spec((0,) if side.weights is None else side.weights.shape, side.points.dtype)
    return Spec((inputs + 1,), INT64), Spec(side.sources.shape, INT32), weights


def _features_dtype(grid: Spec, **arrays: Spec) -> np.dtype:
    """Half precision goes with positions of either dtype. Any other features must have the positions'."""
    caller = "continuous convolution"
    if arrays["features"].dtype not in HALVES:
        return any_float_dtype(caller, **arrays, positions=grid)
    float_dtype(caller, positions=grid)
    return any_float_dtype(caller, **arrays)


def _facing(filters: np.ndarray, swapped: bool) -> np.ndarray:
    return filters.swapaxes(3, 4) if swapped else filters


def _product_cpu(out: np.ndarray, x: np.ndarray, filters: np.ndarray, *sides: Any, **flags: Any) -> None:
    continuous.convolve(out, x, _facing(filters, flags["swapped"]), Geometry(*sides, **flags))


@op(cpu=_product_cpu, half=("x", "filters"), lowers=True)
def sampled_convolution(
    x: Spec, filters: Spec, here: Side, there: Side, grid: Spec, *, mapping: str, blends: bool, swapped: bool
) -> Spec:
    """`blends` samples the filter linearly, and `swapped` runs from the outputs to the inputs."""
    real = _features_dtype(grid, features=x, filters=filters)
    return Spec((here.points.shape[0], filters.shape[3 if swapped else 4]), real)


def _gradient_cpu(
    out: np.ndarray, x: np.ndarray, upstream: np.ndarray, *sides: Any, cells: Sizes, **flags: Any
) -> None:
    continuous.filter_gradient(_facing(out, flags["swapped"]), x, upstream, Geometry(*sides, **flags))


@op(cpu=_gradient_cpu, half=("x", "upstream"))
def sampled_filter_gradient(
    x: Spec, upstream: Spec, here: Side, there: Side, grid: Spec, *, cells: Sizes, mapping: str, blends: bool,
    swapped: bool,
) -> Spec:  # fmt: skip
    real = _features_dtype(grid, features=x, gradient=upstream)
    channels = x.shape[1], upstream.shape[1]
    return Spec((*cells, *(channels[::-1] if swapped else channels)), real)


@sampled_convolution.cost
def _(filters: np.ndarray, here: Side, swapped: bool) -> Cost:
    return continuous.cost(here, _facing(filters, swapped).shape, wide(filters.dtype).itemsize, False)


@sampled_filter_gradient.cost
def _(x: np.ndarray, upstream: np.ndarray, here: Side, cells: Sizes) -> Cost:
    return continuous.cost(here, (*cells, x.shape[1], upstream.shape[1]), wide(x.dtype).itemsize, True)


@sampled_convolution.vjp("x")
def _(
    grad: Array,
    filters: Array,
    here: Side,
    there: Side,
    grid: Array,
    mapping: str,
    blends: bool,
    swapped: bool,
) -> Array:
    flags = {"mapping": mapping, "blends": blends, "swapped": not swapped}
    return apply(sampled_convolution, grad, filters, there, here, grid, **flags)


@sampled_convolution.vjp("filters")
def _(
    grad: Array, x: Array, filters_shape: Sizes, here: Side, there: Side, grid: Array, mapping: str,
    blends: bool, swapped: bool,
) -> Array:  # fmt: skip
    flags = {"mapping": mapping, "blends": blends, "swapped": swapped}
    return apply(sampled_filter_gradient, x, grad, here, there, grid, cells=filters_shape[:3], **flags)


@sampled_filter_gradient.vjp("x")
def _(
    grad: Array,
    upstream: Array,
    here: Side,
    there: Side,
    grid: Array,
    mapping: str,
    blends: bool,
    swapped: bool,
) -> Array:
    flags = {"mapping": mapping, "blends": blends, "swapped": not swapped}
    return apply(sampled_convolution, upstream, grad, there, here, grid, **flags)


@sampled_filter_gradient.vjp("upstream")
def _(
    grad: Array, x: Array, here: Side, there: Side, grid: Array, mapping: str, blends: bool, swapped: bool
) -> Array:
    flags = {"mapping": mapping, "blends": blends, "swapped": swapped}
    return apply(sampled_convolution, x, grad, here, there, grid, **flags)
