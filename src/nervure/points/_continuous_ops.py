"""The declared ops of continuous convolution. The derivatives of each are these ops again, to any order.

Each takes both sides of one list. Only the gradient of `x` reads the rows of `there`, so they may be absent.
"""

from typing import Any

import numpy as np

from nervure._frameworks import apply
from nervure._op import Array, Cost, Spec, any_float_dtype, float_dtype, op
from nervure._runtime.precision import HALVES, wide
from nervure.points._cpu import continuous
from nervure.points._cpu.continuous import Geometry, Side

Sizes = tuple[int, ...]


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


@op(cpu=_product_cpu, half=("x", "filters"), lowers=True, gpu="continuous.sampled_convolution")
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


@op(cpu=_gradient_cpu, half=("x", "upstream"), gpu="continuous.sampled_filter_gradient")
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
