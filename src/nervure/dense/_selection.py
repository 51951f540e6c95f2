"""The places of the greatest and least elements. NaN ranks as in PyTorch, and ties go to the lowest index."""

from typing import NamedTuple

import numpy as np

from nervure._frameworks import apply, bridge_of
from nervure._frameworks.hosted import hosted
from nervure._op import INT64, Array, Cost, Spec, op
from nervure._runtime.precision import is_float
from nervure.dense._checks import axis_of, check_whole
from nervure.dense._cpu import selection as cpu
from nervure.errors import ArgumentError, DTypeError


class TopK(NamedTuple):
    values: Array
    indices: Array


def _check_dtype(caller: str, input: Spec) -> None:
    if not (input.dtype.kind in "iu" or is_float(input.dtype)) or not input.dtype.isnative:
        raise DTypeError(
            f"{caller}: input must be float16, bfloat16, float32, float64 or integers, got {input.dtype}."
        )


@op(cpu=cpu.extreme, gpu="selection.extreme_place", strided=True, half=("input",))
def extreme_place(input: Spec, *, caller: str, axis: int) -> Spec:
    _check_dtype(caller, input)
    if input.shape[axis] == 0:
        raise ArgumentError(
            f"{caller}: there is nothing to choose from, as axis {axis} of the input is empty."
        )
    return Spec((*input.shape[:axis], *input.shape[axis + 1 :]), INT64)


@op(cpu=cpu.top, gpu="selection.top_of_rows", half=("input",))
def top_of_rows(input: Spec, *, k: int, largest: bool) -> tuple[Spec, Spec]:
    _check_dtype("topk", input)
    if not 0 <= k <= input.shape[-1]:
        raise ArgumentError(f"topk: k must be from 0 to the axis's length, {input.shape[-1]}, got {k}.")
    return Spec((*input.shape[:-1], k), input.dtype), Spec((*input.shape[:-1], k), INT64)


@op(cpu=cpu.scatter, gpu="selection.scatter_in_rows", half=("upstream",))
def scatter_in_rows(upstream: Spec, indices: Spec, *, length: int) -> Spec:
    return Spec((*upstream.shape[:-1], length), upstream.dtype)


@extreme_place.cost
@top_of_rows.cost
def _(input: np.ndarray) -> Cost:
    return Cost(input.size)


@scatter_in_rows.cost
def _() -> Cost:
    return Cost(0)


@top_of_rows.vjp("input")
def _(grad: tuple[Array, ...], out_1: Array, input_shape: tuple[int, ...]) -> Array:
    return apply(scatter_in_rows, grad[0], out_1, length=input_shape[-1])


@scatter_in_rows.vjp("upstream")
def _(grad: Array, indices: Array) -> Array:
    return grad.gather(-1, indices)


def _extreme(caller: str, input: Array, dim: int | None, keepdim: bool) -> Array:
    bridge = bridge_of(caller, input=input)
    axis = 0 if dim is None else axis_of(caller, dim, input.shape)
    x = bridge.detach(input)
    x = x.reshape(-1) if dim is None or x.ndim == 0 else x
    found = bridge.run(extreme_place, (x,), {"caller": caller, "axis": axis})
    if not keepdim:
        return found
    return found.reshape([1 if dim is None or i == axis else size for i, size in enumerate(input.shape)])


@hosted
def argmax(input: Array, dim: int | None = None, keepdim: bool = False) -> Array:
    """The int64 index of the first greatest element along `dim`, or of the first NaN if there is one.

    The result lacks that axis, unless `keepdim` leaves it with length 1. With no `dim`, it is an index into
    the flattened input.
    """
    return _extreme("argmax", input, dim, keepdim)


@hosted
def argmin(input: Array, dim: int | None = None, keepdim: bool = False) -> Array:
    """The index of the first least element along `dim`, or of the first NaN, in the shape of `argmax`."""
    return _extreme("argmin", input, dim, keepdim)


def _swap_with_last(x: Array, axis: int) -> Array:
    if axis == x.ndim - 1:
        return x
    order = [*range(axis), x.ndim - 1, *range(axis + 1, x.ndim - 1), axis]
    return bridge_of("topk", input=x).namespace.permute_dims(x, tuple(order))


@hosted
def topk(input: Array, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> TopK:
    """`(values, indices)` of the `k` greatest or least elements along `dim`, which has length `k` in both.

    NaN is greater than every number. Of equal elements, the one with the lowest index is chosen and listed
    first. The best comes first; `sorted=False` allows any order. `values` has a gradient.
    """
    bridge = bridge_of("topk", input=input)
    check_whole("topk", "k", k)
    axis, options = axis_of("topk", dim, input.shape), {"k": k, "largest": bool(largest)}
    if input.ndim == 0:
        found = bridge.run(top_of_rows, (input.reshape(1),), options)
        return TopK(*[x.reshape(()) if k else x for x in found])
    found = bridge.run(top_of_rows, (_swap_with_last(input, axis),), options)
    return TopK(*[_swap_with_last(x, axis) for x in found])
