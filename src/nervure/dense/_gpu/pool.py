"""Pooling, by PyTorch's kernels where they have the geometry, and otherwise by gathering every window."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nervure._device.ops import UseHost, entry
from nervure._device.tensors import upload, wide
from nervure._op import Spec
from nervure.dense._cpu.pool_sum import PADDED_COUNT, REAL_COUNT
from nervure.dense._cpu.pool_windows import all_spans, axes

aten = torch.ops.aten
Sizes = tuple[int, ...]
_ONE_ROW = (1, 1, 1, 0, 0)  # the window that makes a sequence an image


class _Sliding(NamedTuple):
    """The arguments of PyTorch's max pooling."""

    kernel: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes
    ceil_mode: bool


def _lifted(sizes: Sizes) -> Sizes:
    return sizes if len(sizes) > 1 else (1, *sizes)


def _kernel(name: str, source: Sizes) -> torch._ops.OpOverloadPacket:
    return getattr(aten, name.format(len(_lifted(source))))


@lru_cache(maxsize=256)
def _sliding(source: Sizes, target: Sizes, window: Sizes) -> _Sliding | None:
    """The arguments with which PyTorch's windows hold the same elements, if there are any."""
    if not window or len(source) > 3 or not all(s.taps.all() for s in all_spans(source, target, window)):
        return None
    each, floors, ceilings = axes(_ONE_ROW * (len(source) == 1) + window), [], []
    for size, (kernel, stride, dilation, lower, upper) in zip(_lifted(source), each, strict=True):
        if not 0 <= lower <= kernel // 2 or upper < 0 or kernel > size:
            return None
        room = size + 2 * lower - (kernel - 1) * dilation - 1
        floors.append(room // stride + 1)
        ceilings.append(-(-room // stride) + (-(-room // stride) * stride < size + lower))
    if [*_lifted(target)] not in (floors, ceilings):
        return None
    kernels, strides, dilations, lowers, _ = zip(*each, strict=True)
    return _Sliding(kernels, strides, lowers, dilations, [*_lifted(target)] != floors)


def _places(source: Sizes, target: Sizes, window: Sizes, device: torch.device) -> Tensor:
    """The elements of each window in row-major order, (outputs, taps). The plane's size stands for none."""
    size = math.prod(source)
    places = torch.zeros((1, 1), dtype=torch.int64, device=device)
    for length, span in zip(source, all_spans(source, target, window), strict=True):
        tap = np.arange(max(span.taps.max(), 1))
        along = upload(
            np.where(tap < span.taps[:, None], span.first[:, None] + tap * span.step, size), device
        )
        places = (places[:, None, :, None] * length + along[:, None]).clamp_(max=size)
        places = places.flatten(2).flatten(0, 1)
    return places


def _gathered(x: Tensor, source: Sizes, places: Tensor) -> Tensor:
    """(planes, outputs, taps), with zero where a window has no element."""
    return torch.nn.functional.pad(x.view(-1, math.prod(source)), (0, 1))[:, places]


def _scattered(values: Tensor, source: Sizes, places: Tensor) -> Tensor:
    """The transpose of `_gathered`."""
    sums = values.new_zeros(len(values), math.prod(source) + 1)
    return sums.index_add_(1, places.view(-1), values.expand(-1, *places.shape).flatten(1))[:, :-1]


def _shaped(x: Tensor, spec: Spec) -> Tensor:
    return x.reshape(spec.shape).detach()


def _library_sums(
    x: Tensor, source: Sizes, target: Sizes, window: Sizes, counted: str, divisor: float, transposed: bool
) -> Tensor | None:
    if not window and math.prod(target) == 1:
        size = math.prod(source)
        return (x / size).view(-1, 1).expand(-1, size) if transposed else x.view(-1, size).mean(1)
    x = x.view(-1, *_lifted(target if transposed else source))
    unread = x.new_empty(len(x), *_lifted(source)) if transposed else None
    if not window and len(source) <= 3:
        if transposed:
            return _kernel("_adaptive_avg_pool{}d_backward", source)(x, unread)
        return _kernel("_adaptive_avg_pool{}d", source)(x, _lifted(target))
    form = _sliding(source, target, window)
    if form is None or not (divisor.is_integer() and 0 < divisor < 2**31):
        return None
    if counted == PADDED_COUNT and any(axis.lower != axis.upper for axis in axes(window)):
        return None
    options = *form[:3], form.ceil_mode, counted != REAL_COUNT, None if counted else int(divisor)
    if transposed:
        return _kernel("avg_pool{}d_backward", source)(x, unread, *options)
    return _kernel("avg_pool{}d", source)(x, *options)


@entry("PyTorch")
def pool_sums(
    spec: Spec, x: Tensor,
    *, source: Sizes, target: Sizes, window: Sizes, counted: str, divisor: float, transposed: bool,
) -> Tensor:  # fmt: skip
    if not x.numel() or 0 in spec.shape:
        return x.new_zeros(spec.shape)
    x = x.to(wide(x.dtype)) if len(source) > 2 else x  # PyTorch's gradients of volumes add up in place
    if (out := _library_sums(x, source, target, window, counted, divisor, transposed)) is not None:
        return _shaped(out, spec)
    x, places, counts = x.to(wide(x.dtype)), _places(source, target, window, x.device), np.full(1, divisor)
    for span in all_spans(source, target, window):
        count = span.padded if counted == PADDED_COUNT else span.taps
        counts = np.outer(counts, count.clip(1) if counted else np.ones_like(count)).ravel()
    divisors = upload(counts, x.device).to(x.dtype)
    if transposed:
        return _shaped(_scattered((x.view(-1, len(counts)) / divisors)[..., None], source, places), spec)
    return _shaped(_gathered(x, source, places).sum(2) / divisors, spec)


def _gathered_maxima(x: Tensor, source: Sizes, places: Tensor, propagate_nan: bool) -> tuple[Tensor, Tensor]:
    values, real = _gathered(x, source, places), places < math.prod(source)
    lost, taps = values.isnan(), torch.arange(places.shape[1], device=x.device)
    numbers = real & ~lost
    best = torch.where(numbers, values, -math.inf).amax(2, keepdim=True)
    first = torch.where(numbers & (values == best), taps, len(taps)).amin(2, keepdim=True)
    last_lost = torch.where(lost, taps, -1).amax(2, keepdim=True)
    # A window of nothing takes its first tap, whose value is zero.
    tap = torch.where((last_lost >= 0) if propagate_nan else (first == len(taps)), last_lost, first)
    tap = tap.clamp_(min=0) % len(taps)
    winners = torch.where(real, places, -1).expand_as(values).gather(2, tap)
    return values.gather(2, tap), winners


@entry("PyTorch")
def pool_maxima(
    specs: tuple[Spec, ...], x: Tensor,
    *, source: Sizes, target: Sizes, window: Sizes, ties: str, propagate_nan: bool, compact: bool,
) -> list[Tensor]:  # fmt: skip
    if compact:
        raise UseHost("in a program that was traced on the CPU")
    if 0 in specs[0].shape:
        return [x.new_zeros(spec.shape) for spec in specs]
    form, planes = _sliding(source, target, window), x.view(-1, *_lifted(source))
    if propagate_nan and form is not None:
        found = _kernel("max_pool{}d_with_indices", source)(planes, *form)
    elif propagate_nan and not window and len(source) <= 3:
        found = _kernel("adaptive_max_pool{}d", source)(planes, _lifted(target))
    else:
        found = _gathered_maxima(x, source, _places(source, target, window, x.device), propagate_nan)
    return [*map(_shaped, found, specs)]


@entry("PyTorch")
def pool_route(
    spec: Spec, x: Tensor, winners: Tensor, *, source: Sizes, target: Sizes, window: Sizes, spread: bool
) -> Tensor:
    if winners.dtype is torch.uint8:
        raise UseHost("in a program that was traced on the CPU")
    if not winners.numel():
        return x.new_zeros(spec.shape)
    # Only the kernel for images gathers, and never writes through an index.
    if spread and len(source) <= 2 and (form := _sliding(source, target, window)) is not None:
        x, winners = x.view(-1, *_lifted(target)), winners.view(-1, *_lifted(target))
        unread = x.new_empty(len(x), *_lifted(source))
        return _shaped(aten.max_pool2d_with_indices_backward(x, unread, *form, winners), spec)
    size, winners = math.prod(source), winners.view(-1, math.prod(target))
    x, places = x.view(len(winners), -1), winners.clamp(0, size - 1)
    if not spread:
        return _shaped(torch.where(places == winners, x.gather(1, places), 0), spec)
    terms = torch.where(places == winners, x, 0).to(wide(x.dtype))
    return _shaped(terms.new_zeros(len(x), size).scatter_add_(1, places, terms), spec)


@entry("PyTorch")
def pool_ties(
    spec: Spec, x: Tensor, input: Tensor, maxima: Tensor,
    *, source: Sizes, target: Sizes, window: Sizes, share: bool, spread: bool,
) -> Tensor:  # fmt: skip
    if not maxima.numel():
        return x.new_zeros(spec.shape)
    x, places = x.to(wide(x.dtype)), _places(source, target, window, x.device)
    values, best = _gathered(input, source, places), maxima.view(-1, len(places), 1)
    tied = ((values == best) | (values.isnan() & best.isnan())) & (places < math.prod(source))
    counts = tied.sum(2, keepdim=True).clamp_(min=1) if share else 1
    if spread:
        return _shaped(_scattered(torch.where(tied, x.view(best.shape) / counts, 0), source, places), spec)
    return _shaped(torch.where(tied, _gathered(x, source, places), 0).sum(2, keepdim=True) / counts, spec)
