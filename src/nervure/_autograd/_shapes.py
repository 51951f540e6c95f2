"""Ops that rearrange elements. Their rules close over shapes only, never over a tensor."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from nervure._autograd import _gpu
from nervure._autograd._arrays import library
from nervure._autograd._creation import zeros
from nervure._autograd._operands import Axes, axis_index, axis_tuple, operand, result_type, together, wrap
from nervure._autograd._tape import mode, no_grad, record, track
from nervure._autograd._tensor import Tensor
from nervure.errors import ArgumentError


def view(name: str, data: Any, x: Tensor, rule: Callable[[Tensor], Tensor]) -> Tensor:
    """As `track`, for a result `data` that may share the memory of `x`."""
    out = wrap(data)
    if (np if isinstance(data, ndarray) else _gpu.arrays).may_share_memory(data, x._data):
        out._is_view, out._borrowed = True, x._borrowed
    return track(name, out, x, rule)


def sole(x: Tensor) -> Tensor:
    """Mark a view of a temporary as the only way to its memory, so that in-place ops accept it."""
    x._is_view = False
    return x


def reshape(x: Any, /, shape: Sequence[int], *, copy: bool | None = None) -> Tensor:
    """`x` in `shape`, of which one length may be -1: a view where the strides allow."""
    x = operand(x)
    before, data = x.shape, x._data
    try:
        data = (
            data.reshape(shape, copy=copy)
            if isinstance(data, ndarray)
            else _gpu.arrays.reshape(data, shape, copy)
        )
    except ValueError as error:
        raise ArgumentError(f"reshape from {before} to {shape}: {error}") from None
    return view("reshape", data, x, lambda g: reshape(g, before))


def permute_dims(x: Any, /, axes: Sequence[int]) -> Tensor:
    """A view whose axis `i` is axis `axes[i]` of `x`."""
    x = operand(x)
    order = axis_tuple("permute_dims", axes, x.ndim)
    if len(order) != x.ndim:
        raise ArgumentError(f"permute_dims: axes must name every axis of shape {x.shape}, got {axes}.")
    data = x._data.transpose(order) if isinstance(x._data, ndarray) else x._data.permute(order)
    return view("permute_dims", data, x, lambda g: permute_dims(g, [order.index(i) for i in range(g.ndim)]))


def matrix_transpose(x: Any, /) -> Tensor:
    """A view of `x` (..., M, N) as (..., N, M)."""
    x = operand(x)
    if x.ndim < 2:
        raise ArgumentError(f"matrix_transpose needs at least two axes, got shape {x.shape}.")
    return view("matrix_transpose", x._data.mT, x, matrix_transpose)


def moveaxis(x: Any, source: Axes, destination: Axes, /) -> Tensor:
    """A view with the axes `source` moved to `destination`."""
    x = operand(x)
    old, new = axis_tuple("moveaxis", source, x.ndim), axis_tuple("moveaxis", destination, x.ndim)
    if len(old) != len(new):
        raise ArgumentError(f"moveaxis: source {source} and destination {destination} differ in length.")
    return view("moveaxis", library(x._data).moveaxis(x._data, old, new), x, lambda g: moveaxis(g, new, old))


def broadcast_to(x: Any, /, shape: Sequence[int]) -> Tensor:
    """A read-only view of `x` repeated to `shape`."""
    x = operand(x)
    try:
        data = library(x._data).broadcast_to(x._data, shape)
    except ValueError:
        raise ArgumentError(f"broadcast_to: shape {x.shape} cannot be broadcast to {shape}.") from None
    return view("broadcast_to", data, x, lambda g: g)  # the walk sums over broadcast axes


def broadcast_arrays(*arrays: Any) -> list[Tensor]:
    """Views of `arrays` in their common shape."""
    shape = np.broadcast_shapes(*(operand(x).shape for x in arrays))
    return [broadcast_to(x, shape) for x in arrays]


def expand_dims(x: Any, /, axis: int = 0) -> Tensor:
    """A view with a new axis of length 1 at `axis`."""
    x = operand(x)
    axis = axis_index("expand_dims", axis, x.ndim + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def squeeze(x: Any, /, axis: Axes) -> Tensor:
    """A view without the given axes, which must have length 1."""
    x = operand(x)
    axes = axis_tuple("squeeze", axis, x.ndim)
    if any(x.shape[i] != 1 for i in axes):
        raise ArgumentError(f"squeeze: axis {axis} of shape {x.shape} must have length 1.")
    return reshape(x, [n for i, n in enumerate(x.shape) if i not in axes])


def flip(x: Any, /, *, axis: Axes = None) -> Tensor:
    """A view, or on a GPU a copy, reversed along `axis`."""
    x = operand(x)
    axes = axis_tuple("flip", axis, x.ndim)
    data = (
        np.asarray(np.flip(x._data, axes))
        if isinstance(x._data, ndarray)
        else _gpu.arrays.flip(x._data, axes)
    )
    return view("flip", data, x, lambda g: flip(g, axis=axes))


def roll(x: Any, /, shift: Any, *, axis: Any = None) -> Tensor:
    """`x` rotated by `shift` places along `axis`."""
    x = operand(x)
    out, back = wrap(library(x._data).roll(x._data, shift, axis)), np.negative(shift)
    return track("roll", out, x, lambda g: roll(g, back, axis=axis))


def tile(x: Any, repetitions: Sequence[int], /) -> Tensor:
    """`x` repeated `repetitions[i]` times along axis `i`, both counted from the end."""
    x = operand(x)
    pairs = list(itertools.zip_longest(reversed(repetitions), reversed(x.shape), fillvalue=1))[::-1]
    spaced = reshape(x, [n for _, length in pairs for n in (1, length)])
    repeated = broadcast_to(spaced, [n for pair in pairs for n in pair]).clone()
    return sole(reshape(repeated, [times * length for times, length in pairs]))


def concat(arrays: Sequence[Any], /, *, axis: int | None = 0) -> Tensor:
    """`arrays` joined along an existing axis, or flattened and joined if `axis` is None."""
    parts = together(*[reshape(x, (-1,)) if axis is None else operand(x) for x in arrays])
    if not parts:
        raise ArgumentError("concat and stack need at least one tensor, got none.")
    along = axis_index("concat", axis or 0, parts[0].ndim)
    try:
        out = wrap(
            library(parts[0]._data).concatenate([x._data for x in parts], along, dtype=result_type(*parts))
        )
    except ValueError as error:
        raise ArgumentError(f"concat along axis {axis}: {error}") from None
    if mode.enabled and any(x.requires_grad for x in parts):
        ends = itertools.accumulate((x.shape[along] for x in parts), initial=0)
        keys = [(*[slice(None)] * along, slice(*span)) for span in itertools.pairwise(ends)]

        def backward(grads: Any, saved: Any, needs: tuple[bool, ...]) -> list[Tensor | None]:
            return [grads[0][key] if need else None for key, need in zip(keys, needs, strict=True)]

        record("concat", (out,), parts, (), backward)
    return out


def stack(arrays: Sequence[Any], /, *, axis: int = 0) -> Tensor:
    """`arrays`, all of one shape, joined along a new axis."""
    return concat([expand_dims(x, axis) for x in arrays], axis=axis)


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The views of `x` at each position of `axis`. They share one node, so the gradient takes linear time."""
    x = operand(x)
    with no_grad():
        rows = moveaxis(x, axis, 0)
    outs = tuple(rows[i] for i in range(len(rows)))
    if x.requires_grad and mode.enabled:
        shape, dtype, device = rows.shape[1:], x.dtype, x.device

        def backward(grads: Any, saved: Any, needs: tuple[bool, ...]) -> list[Tensor]:
            zero = (
                broadcast_to(zeros((), dtype=dtype, device=device), shape)
                if any(g is None for g in grads)
                else None
            )
            return [stack([zero if g is None else g for g in grads], axis=axis)]

        record("unstack", outs, (x,), (), backward)
    return outs


def tril(x: Any, /, *, k: int = 0) -> Tensor:
    """`x` (..., M, N) with zeros above diagonal `k`."""
    x = operand(x)
    return track("tril", wrap(library(x._data).tril(x._data, k)), x, lambda g: tril(g, k=k))


def triu(x: Any, /, *, k: int = 0) -> Tensor:
    """`x` (..., M, N) with zeros below diagonal `k`."""
    x = operand(x)
    return track("triu", wrap(library(x._data).triu(x._data, k)), x, lambda g: triu(g, k=k))
