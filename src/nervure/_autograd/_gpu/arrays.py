"""Shapes, reductions and products on a GPU. A function with a name of NumPy's has NumPy's meaning."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from nervure._autograd._gpu import memory
from nervure._autograd._gpu.memory import bits, computable, guarded, labelled, outline, reported
from nervure._device.tensors import DTYPES, wide

Axes = tuple[int, ...]

_TERMS = 1 << 24  # products of integers held at a time

moveaxis = torch.movedim


def may_share_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.untyped_storage() is b.untyped_storage() and a.numel() > 0


@guarded
def reshape(a: torch.Tensor, shape: Any, copy: bool | None) -> torch.Tensor:
    shape = outline(a.shape).reshape(shape).shape
    out = (a.clone(memory_format=torch.contiguous_format) if copy else a).reshape(shape)
    if copy is False and a.numel() and not may_share_memory(out, a):
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return out


def broadcast_to(a: torch.Tensor, shape: Any) -> torch.Tensor:
    return a.expand(np.broadcast_to(outline(a.shape), shape).shape)


@guarded
def zeros_like(a: torch.Tensor) -> torch.Tensor:
    return labelled(torch.zeros_like(bits(a)), a)


@guarded
def arange(start: int, stop: int, step: int, dtype: np.dtype[Any], device: torch.device) -> torch.Tensor:
    stop = start + step * len(range(start, stop, step))  # PyTorch refuses a range that runs backwards
    return torch.arange(start, stop, step, device=device).to(DTYPES[dtype])


@guarded
def flip(a: torch.Tensor, axes: Axes) -> torch.Tensor:
    """A copy, as PyTorch has no negative strides."""
    return labelled(bits(a).flip(axes), a)


@guarded
def roll(a: torch.Tensor, shift: Any, axis: Any) -> torch.Tensor:
    if axis is None:
        return roll(a.reshape(-1), shift, 0).reshape(a.shape)
    axes = np.lib.array_utils.normalize_axis_tuple(axis, a.ndim, allow_duplicate=True)
    shifts, axes = (x.tolist() for x in np.broadcast_arrays(np.atleast_1d(shift), axes))
    return labelled(bits(a).roll(shifts, axes), a) if axes else a.clone()


def _triangle(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @guarded
    def call(a: torch.Tensor, k: int) -> torch.Tensor:
        return labelled(function(bits(a.expand(len(a), -1) if a.ndim == 1 else a), k), a)

    return call


tril, triu = _triangle(torch.tril), _triangle(torch.triu)


@guarded
def concatenate(parts: Sequence[torch.Tensor], axis: int, dtype: np.dtype[Any]) -> torch.Tensor:
    if len({(a.ndim, a.shape[:axis], a.shape[axis + 1 :]) for a in parts}) > 1:
        raise ValueError(f"the other axes must match, got shapes {[tuple(a.shape) for a in parts]}.")
    parts = [a.to(DTYPES[dtype]) for a in parts]
    return labelled(torch.cat([*map(bits, parts)], axis), parts[0])


@guarded
def nonzero(a: torch.Tensor) -> tuple[torch.Tensor, ...]:
    if not a.ndim:
        raise ValueError("nonzero needs at least one axis. Use reshape(1).")
    return bits(a).nonzero(as_tuple=True)


@guarded
def argsort(a: torch.Tensor, axis: int, descending: bool) -> torch.Tensor:
    if a.is_floating_point():
        a = torch.where(a.isnan(), math.nan, a)  # a radix sort would put a NaN whose sign is set first
    a = a.view(torch.uint8) if a.dtype is torch.bool else computable("argsort", a)
    return a.argsort(dim=axis, descending=descending, stable=True)


def _over(function: Callable[..., torch.Tensor], a: torch.Tensor, axes: Axes, keepdims: bool) -> torch.Tensor:
    # To PyTorch no axes means all of them.
    return function(a, axes, keepdims) if axes else function(a.unsqueeze(0), (0,), False)


@guarded
def add_up(a: torch.Tensor, axes: Axes, keepdims: bool) -> torch.Tensor:
    def total(a: torch.Tensor) -> torch.Tensor:
        if a.is_floating_point():
            return _over(partial(torch.sum, dtype=wide(a.dtype)), a, axes, keepdims)
        return _over(torch.sum, a.long(), axes, keepdims).to(a.dtype)

    return reported("sum", total, a)


@guarded
def prod(a: torch.Tensor, axis: Axes, dtype: np.dtype[Any], keepdims: bool) -> torch.Tensor:
    out = a if a.is_floating_point() else a.long()
    for one in sorted(axis, reverse=True):
        out = out.prod(one, keepdims)
    return out.to(DTYPES[dtype], copy=not axis)


@guarded
def cumulative_sum(a: torch.Tensor, axis: int, dtype: np.dtype[Any], include_initial: bool) -> torch.Tensor:
    out = (a if a.is_floating_point() else a.long()).cumsum(axis)
    if include_initial:
        out = torch.cat([out.new_zeros((*a.shape[:axis], 1, *a.shape[axis + 1 :])), out], axis)
    return out.to(DTYPES[dtype])


@guarded
def extreme(name: str, a: torch.Tensor, axes: Axes, keepdims: bool) -> torch.Tensor:
    return _over(getattr(torch, f"a{name}"), computable(name, a), axes, keepdims).to(a.dtype)


def _position(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @guarded
    def call(a: torch.Tensor, axis: int | None, keepdims: bool) -> torch.Tensor:
        a = a.view(torch.uint8) if a.dtype is torch.bool else computable(function.__name__, a)
        if axis is None:
            return function(a).reshape((1,) * a.ndim * keepdims)
        return function(a, axis, keepdims)

    return call


def _census(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    return guarded(lambda a, axis, keepdims: _over(function, bits(a).bool(), axis, keepdims))


argmax, argmin = _position(torch.argmax), _position(torch.argmin)
any, all, count_nonzero = _census(torch.any), _census(torch.all), _census(torch.sum)


def _integer_product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """cuBLAS has none, and a product in floats would round."""
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    out = torch.zeros(shape, dtype=torch.int64, device=a.device)
    step = max(1, _TERMS // max(1, out.numel()))
    for k in range(0, a.shape[-1], step):
        out += (a[..., k : k + step, None].long() * b[..., None, k : k + step, :].long()).sum(-2)
    return out.to(a.dtype)


@guarded
def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    if a.shape[:-2] != b.shape[:-2]:
        np.broadcast_shapes(a.shape[:-2], b.shape[:-2])  # for its error
    product = torch.matmul if a.is_floating_point() else _integer_product
    return reported("matmul", product, a, b, terms=a.shape[-1])


def eye(rows: int, columns: int, k: int, dtype: np.dtype[Any], device: torch.device) -> torch.Tensor:
    out = memory.full((rows, columns), np.zeros((), dtype), device)
    bits(out).diagonal(k).fill_(1)
    return out
