"""A convolution between two clouds, and the ops as which compilers see it.

The sizes of its results follow from those of its arguments, though the size of its kernel map does not. So
these ops take the positions, and find the map by their values, or build it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nervure._frameworks import apply
from nervure._frameworks.casts import rounded
from nervure._op import Array, Spec, any_float_dtype, float_dtype, op
from nervure._primitives.bias import bias_gradient
from nervure._primitives.checks import mixed_dtype
from nervure.errors import ArgumentError
from nervure.points._arguments import check_shape, number
from nervure.points._lists import present
from nervure.points._sparse_lattice import batch_splits
from nervure.points._sparse_maps import KernelMap
from nervure.points._sparse_neighbours import Cloud, Neighbourhood, cloud_of
from nervure.points._sparse_ops import convolve, pair_filter_gradient, pool, scaled_rows


class Clouds(NamedTuple):
    """The arguments of a layer that get no gradient. Splits are None without a batch."""

    inp_positions: Array
    out_positions: Array
    offset: Array
    voxel_size: Array
    importance: Array
    feature_splits: Array
    inp_splits: Array
    out_splits: Array


def _neighbourhood(
    caller: str, clouds: Clouds, owners: Sequence[Any], side: int, transposed: bool, kind: type[Cloud]
) -> Neighbourhood:
    sources, targets = clouds[:2]
    feature_splits = batch_splits(caller, "inp_features.row_splits", clouds.feature_splits, len(sources))
    inp_splits = batch_splits(caller, "inp_positions.row_splits", clouds.inp_splits, len(sources))
    out_splits = batch_splits(caller, "out_positions.row_splits", clouds.out_splits, len(targets))
    if not np.array_equal(feature_splits, inp_splits):
        raise ArgumentError(f"{caller}: inp_features and inp_positions must have the same row_splits.")
    if len(inp_splits) != len(out_splits):
        raise ArgumentError(
            f"{caller}: inp_positions has {len(inp_splits) - 1} items, but out_positions has "
            f"{len(out_splits) - 1}."
        )
    shift = clouds.offset.astype(np.float64)
    if shift.shape != (3,) or not np.isfinite(shift).all():
        raise ArgumentError(f"{caller}: offset must be three finite numbers, got {shift.tolist()}.")
    limits = np.finfo(float_dtype(caller, inp_positions=kind.spec(sources), out_positions=kind.spec(targets)))
    if (
        not float(limits.tiny)
        <= (size := number(caller, "voxel_size", clouds.voxel_size))
        <= float(limits.max)
    ):
        raise ArgumentError(f"{caller}: voxel_size must be a positive, finite {limits.dtype}, got {size}.")
    inputs = outputs = cloud_of(kind, owners[0], sources, inp_splits, size)
    if owners[0] is None or owners[0] is not owners[1] or not np.array_equal(inp_splits, out_splits):
        outputs = cloud_of(kind, owners[1], targets, out_splits, size)
    return outputs.around(inputs, side, shift) if transposed else inputs.around(outputs, side, shift)


def _shares(caller: str, near: Neighbourhood, like: Array) -> Array:
    """One over the number of points in each centre's window."""
    if near.merge_points is None:
        return near.pairs._beside(like).shares(like.dtype.itemsize)
    repeats = (1 / near.merge_points._beside(like).shares(8)).round()[:, None]
    return 1 / pool(caller, repeats, near.pairs, "sum")[:, 0].clip(1)


class Link:
    """The way from points to the centres of windows, or in `reverse` back, for features such as `like`.

    `clouds` holds NumPy arrays, but the importance and the positions of another `kind` may be on a GPU.
    `owners` are the user's arrays of positions, with which the map is kept.
    """

    def __init__(
        self, caller: str, clouds: Clouds, like: Array, side: int, normalize: bool, transposed: bool,
        owners: Sequence[Any] = (None, None), kind: type[Cloud] = Cloud,
    ) -> None:  # fmt: skip
        self._caller, self._near = caller, _neighbourhood(caller, clouds, owners, side, transposed, kind)
        self._size = (side,) * 3
        self._shares = _shares(caller, self._near, like) if normalize else None
        self._weights = present(clouds.importance)
        if self._weights is not None:
            name = "out_importance" if transposed else "inp_importance"
            check_shape(caller, name, self._weights, len(clouds[transposed]))

    def _merged(self, x: Array, merge: KernelMap | None, reverse: bool) -> Array:
        return x if merge is None else pool(self._caller, x, merge, "sum", reverse)

    def _entered(self, x: Array, centres: bool) -> Array:
        """Rows of the centres, or of the points, as those of the kernel map."""
        if centres:
            return scaled_rows(self._merged(x, self._near.merge_centres, False), self._shares)
        return self._merged(scaled_rows(x, self._weights), self._near.merge_points, False)

    def convolve(self, x: Array, kernel: Array, bias: Array | None, reverse: bool) -> Array:
        near, fused = self._near, bias if (self._weights if reverse else self._shares) is None else None
        y = convolve(self._caller, self._entered(x, reverse), kernel, fused, near.pairs, self._size, reverse)
        if reverse:
            y = scaled_rows(self._merged(y, near.merge_points, True), self._weights)
        else:
            y = self._merged(scaled_rows(y, self._shares), near.merge_centres, True)
        return y if fused is bias else rounded(y + bias, y)

    def filter_gradient(self, x: Array, upstream: Array, reverse: bool) -> Array:
        x, upstream, pairs = self._entered(x, reverse), self._entered(upstream, not reverse), self._near.pairs
        check_shape(self._caller, "inp_features", x, pairs.inputs(reverse), "channels")
        check_shape(self._caller, "the gradient", upstream, pairs.inputs(not reverse), "filters")
        sides = pairs.sides(reverse, False)
        return apply(pair_filter_gradient, x, upstream, None, *sides, kernel=self._size, transposed=False)


def _convolution_cpu(
    _: Spec, x: np.ndarray, kernel: np.ndarray, bias: np.ndarray | None, clouds: Clouds,
    *, caller: str, normalize: bool, transposed: bool, adjoint: bool,
) -> np.ndarray:  # fmt: skip
    link = Link(caller, clouds, x, len(kernel), normalize, transposed)
    return link.convolve(x, kernel.swapaxes(3, 4) if adjoint else kernel, bias, transposed != adjoint)


@op(
    cpu=_convolution_cpu,
    allocates=True,
    half=("x", "kernel"),
    lowers=True,
    gpu="positions.position_convolution",
)
def position_convolution(
    x: Spec, kernel: Spec, bias: Spec | None, clouds: Clouds,
    *, caller: str, normalize: bool, transposed: bool, adjoint: bool,
) -> Spec:  # fmt: skip
    """A layer's result or, if `adjoint`, the gradient of its features from that of its result."""
    dtype = mixed_dtype(caller, ("bias",), inp_features=x, kernel=kernel, bias=bias)
    return Spec((clouds[0 if adjoint else 1].shape[0], kernel.shape[3 if adjoint else 4]), dtype)


def _gradient_cpu(
    _: Spec, x: np.ndarray, upstream: np.ndarray, clouds: Clouds,
    *, caller: str, normalize: bool, transposed: bool, side: int,
) -> np.ndarray:  # fmt: skip
    return Link(caller, clouds, x, side, normalize, transposed).filter_gradient(x, upstream, transposed)


@op(cpu=_gradient_cpu, allocates=True, half=("x", "upstream"), gpu="positions.position_filter_gradient")
def position_filter_gradient(
    x: Spec, upstream: Spec, clouds: Clouds, *, caller: str, normalize: bool, transposed: bool, side: int
) -> Spec:
    """The gradient of a layer's kernel, from its features and the gradient of its result."""
    dtype = any_float_dtype(caller, inp_features=x, gradient=upstream)
    return Spec((side, side, side, x.shape[1], upstream.shape[1]), dtype)


@position_convolution.vjp("x")
def _(
    grad: Array, kernel: Array, clouds: Clouds, caller: str, normalize: bool, transposed: bool, adjoint: bool
) -> Array:
    layer = {"caller": caller, "normalize": normalize, "transposed": transposed}
    return apply(position_convolution, grad, kernel, None, clouds, **layer, adjoint=not adjoint)


@position_convolution.vjp("kernel")
def _(
    grad: Array, x: Array, kernel_shape: tuple[int, ...], clouds: Clouds,
    caller: str, normalize: bool, transposed: bool, adjoint: bool,
) -> Array:  # fmt: skip
    layer = {"caller": caller, "normalize": normalize, "transposed": transposed}
    operands = (grad, x) if adjoint else (x, grad)
    return apply(position_filter_gradient, *operands, clouds, **layer, side=kernel_shape[0])


@position_convolution.vjp("bias")
def _(grad: Array) -> Array:
    return bias_gradient(grad)


@position_filter_gradient.vjp("x")
def _(grad: Array, upstream: Array, clouds: Clouds, caller: str, normalize: bool, transposed: bool) -> Array:
    layer = {"caller": caller, "normalize": normalize, "transposed": transposed}
    return apply(position_convolution, upstream, grad, None, clouds, **layer, adjoint=True)


@position_filter_gradient.vjp("upstream")
def _(grad: Array, x: Array, clouds: Clouds, caller: str, normalize: bool, transposed: bool) -> Array:
    layer = {"caller": caller, "normalize": normalize, "transposed": transposed}
    return apply(position_convolution, x, grad, None, clouds, **layer, adjoint=False)
