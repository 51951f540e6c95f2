"""Reductions. Each takes `axis` (None for all) and `keepdims`."""

import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from nervure._autograd import _elementwise, _gpu
from nervure._autograd._arrays import FLOATING, add_up, library, quiet, reported
from nervure._autograd._elementwise import exp, isfinite, isnan, log, square, where
from nervure._autograd._operands import (
    FLOAT32,
    INT64,
    Axes,
    as_dtype,
    astype,
    axis_index,
    axis_tuple,
    floating,
    in_float32,
    operand,
    widened,
    wrap,
)
from nervure._autograd._shapes import broadcast_to, concat, flip, moveaxis, reshape, sole, squeeze
from nervure._autograd._tape import mode, track
from nervure._autograd._tensor import Tensor
from nervure._runtime.precision import HALVES
from nervure.errors import ArgumentError

_add_up = reported("sum", add_up)
_multiply_up: Callable[..., Any] = np.multiply.reduce


def _kept(shape: tuple[int, ...], axes: tuple[int, ...]) -> list[int]:
    return [1 if i in axes else n for i, n in enumerate(shape)]


def _count(name: str, x: Tensor, axis: Axes) -> int:
    return math.prod(x.shape[i] for i in axis_tuple(name, axis, x.ndim))


def _accumulated(x: Any, dtype: Any) -> Tensor:
    """`x` in the dtype in which it is added or multiplied up."""
    x = operand(x)
    if dtype is None and x.dtype.kind in FLOATING:
        return x
    return astype(x, INT64 if dtype is None else dtype, copy=False)


def _check_not_empty(name: str, x: Tensor, axis: Axes) -> None:
    if _count(name, x, axis) == 0:
        raise ArgumentError(f"{name} of no elements is not defined, got shape {x.shape} and axis {axis}.")


def _total(x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    """The sum, which for a half `x` is left in float32."""
    shape, dtype, axes = x.shape, x.dtype, axis_tuple("sum", axis, x.ndim)
    total = _add_up if isinstance(x._data, ndarray) else _gpu.arrays.add_up
    out = wrap(total(x._data, axes=axes, keepdims=keepdims))

    def rule(g: Tensor) -> Tensor:
        g = g if g.dtype is dtype else astype(g, dtype, copy=False)  # while it is still small
        return broadcast_to(reshape(g, _kept(shape, axes)), shape)

    return track("sum", out, x, rule)


def sum(x: Any, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The sum. Integers and booleans add up in int64, and half precision in float32."""
    x = operand(x)
    if dtype is not None and x.dtype in HALVES and as_dtype(dtype) == FLOAT32:
        return _total(x, axis, keepdims)
    x = _accumulated(x, dtype)
    total = _total(x, axis, keepdims)
    return astype(total, x.dtype) if x.dtype in HALVES else total


def mean(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean, which is NaN for no elements."""
    x = floating(x)
    out = _total(x, axis, keepdims) / _count("mean", x, axis)
    return astype(out, x.dtype) if x.dtype in HALVES else out


@in_float32
def var(x: Any, /, *, axis: Axes = None, correction: float = 0, keepdims: bool = False) -> Tensor:
    """The variance, with the count less `correction` as divisor."""
    x = floating(x)
    squares = sum(square(x - mean(x, axis=axis, keepdims=True)), axis=axis, keepdims=keepdims)
    return squares / builtins.max(_count("var", x, axis) - correction, 0)


def _root(x: Tensor, degree: float) -> Tensor:
    """A root whose gradient at 0 is 0, so that a constant row or a zero vector does not give NaN."""
    zero = x == 0
    return where(zero, 0, where(zero, 1, x) ** (1 / degree))


@in_float32
def std(x: Any, /, *, axis: Axes = None, correction: float = 0, keepdims: bool = False) -> Tensor:
    """The square root of `var`."""
    return _root(var(x, axis=axis, correction=correction, keepdims=keepdims), 2)


@in_float32
def vector_norm(x: Any, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """The norm of order `ord`, which is positive or infinite."""
    if isinstance(ord, str) or not ord > 0:
        raise ArgumentError(f"norm: the order must be a positive number or inf, got {ord!r}.")
    lengths = _elementwise.abs(floating(x))
    if ord == math.inf:
        return max(lengths, axis=axis, keepdims=keepdims)
    return _root(sum(lengths**ord, axis=axis, keepdims=keepdims), ord)


@quiet
def prod(x: Any, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The product."""
    x = _accumulated(x, dtype)
    if x.dtype in HALVES:
        return astype(prod(widened(x), axis=axis, keepdims=keepdims), x.dtype)
    axes, count = axis_tuple("prod", axis, x.ndim), _count("prod", x, axis)
    if not (x.requires_grad and mode.enabled):
        if not isinstance(x._data, ndarray):
            return wrap(_gpu.arrays.prod(x._data, axes, x.dtype, keepdims))
        return wrap(np.asarray(_multiply_up(x._data, axes, x.dtype, keepdims=keepdims)))
    if count <= 1:
        return sum(x, axis=axes, keepdims=keepdims) + (1 - count)
    # A tree of multiplications divides by nothing, so every derivative is right at zeros too.
    rest = [n for i, n in enumerate(x.shape) if i not in axes]
    rows = reshape(moveaxis(x, axes, tuple(range(len(axes)))), (count, *rest))
    while half := len(rows) // 2:
        rows = concat([rows[:half] * rows[half : 2 * half], rows[2 * half :]])
    return sole(reshape(rows, _kept(x.shape, axes) if keepdims else rest))


def _extreme(name: str, function: np.ufunc) -> Callable[..., Tensor]:
    @quiet
    def op(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
        x = operand(x)
        _check_not_empty(name, x, axis)
        axes = axis_tuple(name, axis, x.ndim)
        if isinstance(x._data, ndarray):
            out = wrap(np.asarray(function.reduce(x._data, axes, keepdims=keepdims)))
        else:
            out = wrap(_gpu.arrays.extreme(name, x._data, axes, keepdims))

        def rule(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
            kept = _kept(x.shape, axes)
            ties = (x == reshape(out, kept)) | isnan(x)
            share = widened(reshape(g, kept)) / sum(ties, axis=axes, keepdims=True)
            return where(ties, astype(share, x.dtype, copy=False), 0)

        return track(name, out, x, rule, x, out)

    return op


def _counted(function: Callable[..., Any], x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    if isinstance(x._data, ndarray):
        return wrap(np.asarray(function(x._data, axis=axis, keepdims=keepdims)))
    return wrap(getattr(_gpu.arrays, function.__name__)(x._data, axis, keepdims))


def _position(function: Callable[..., Any]) -> Callable[..., Tensor]:
    def op(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
        x = operand(x)
        _check_not_empty(function.__name__, x, axis)
        return _counted(function, x, axis, keepdims)

    return op


def _census(function: Callable[..., Any]) -> Callable[..., Tensor]:
    def op(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
        x = operand(x)
        return _counted(function, x, axis_tuple(function.__name__, axis, x.ndim), keepdims)

    return op


max, min = _extreme("max", np.maximum), _extreme("min", np.minimum)
argmax, argmin = _position(np.argmax), _position(np.argmin)
any, all, count_nonzero = _census(np.any), _census(np.all), _census(np.count_nonzero)


@in_float32
def logsumexp(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` without overflow."""
    x = floating(x)
    axes = axis_tuple("logsumexp", axis, x.ndim)
    shift: Any = 0
    if _count("logsumexp", x, axes):
        peak = max(x.detach(), axis=axes, keepdims=True)
        shift = where(isfinite(peak), peak, 0)
    out = log(sum(exp(x - shift), axis=axes, keepdims=True)) + shift
    return out if keepdims else sole(squeeze(out, axes))


@in_float32
def softmax(x: Tensor, axis: int, /) -> Tensor:
    """`exp(x)`, scaled to add up to 1 along `axis`."""
    weights = exp(x - max(x.detach(), axis=axis, keepdims=True))
    return weights / sum(weights, axis=axis, keepdims=True)


@in_float32
def log_softmax(x: Tensor, axis: int, /) -> Tensor:
    """`log(softmax(x))` without underflow."""
    shifted = x - max(x.detach(), axis=axis, keepdims=True)
    return shifted - log(sum(exp(shifted), axis=axis, keepdims=True))


@quiet
def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """Running sums along `axis`, after a leading zero if `include_initial`."""
    x = _accumulated(x, dtype)
    if x.dtype in HALVES:
        return astype(cumulative_sum(widened(x), axis=axis, include_initial=include_initial), x.dtype)
    if axis is None and x.ndim != 1:
        raise ArgumentError(f"cumulative_sum needs an axis for shape {x.shape}.")
    along = axis_index("cumulative_sum", axis or 0, x.ndim)
    running = library(x._data).cumulative_sum
    out = wrap(running(x._data, axis=along, dtype=x.dtype, include_initial=include_initial))
    key = (*[slice(None)] * along, slice(int(include_initial), None))

    def rule(g: Tensor) -> Tensor:
        return flip(cumulative_sum(flip(g[key], axis=along), axis=along), axis=along)

    return track("cumulative_sum", out, x, rule)
