"""Normalisation, by PyTorch's kernel for the layout if it has one, and otherwise by its arithmetic.

Only its batch norm takes half precision with float32 parameters and statistics. For the others the input is
widened, as autocast does.
"""

import math
from typing import Any

import torch
from torch import Tensor

from nervure._device.ops import entry
from nervure._device.tensors import wide
from nervure._op import Spec
from nervure.dense._cpu.norm import Layout
from nervure.dense._norm_ops import divisor_of, settled
from nervure.dense._norm_replicas import AllReduce, sum_into

aten = torch.ops.aten
_ALL = [True, True, True]
_WITHIN = (1, 3)  # the axes of a layout that one statistic covers


def _form(layout: Layout, unbiased: bool, centred: bool, given: bool) -> str:
    """Which of PyTorch's kernels fits, if any."""
    samples, runs, groups, length, channels = layout
    if not given and (unbiased or runs * length == 1):
        return ""
    if samples == 1 and groups == channels and centred:
        return "batch"
    if given or groups != 1:
        return ""
    if length == 1 and runs == channels:
        return "layer" if centred else "rms"
    return "group" if centred and samples * runs % channels == 0 == channels % runs else ""


def _flat(array: Tensor | None, fill: float, count: int, x: Tensor) -> Tensor:
    dtype = wide(x.dtype)
    return x.new_full((count,), fill, dtype=dtype) if array is None else array.view(count).to(dtype)


def _moments(x: Tensor, layout: Layout, eps: float, unbiased: bool, centred: bool) -> list[Tensor]:
    """The means, the unbiased variances and the inverse deviations, each (samples, 1, groups, 1)."""
    x, count = x.view(layout[:4]).to(wide(x.dtype)), layout.runs * layout.length
    if centred:
        variance, mean = torch.var_mean(x, _WITHIN, correction=0, keepdim=True)
    else:
        variance = x.square().mean(_WITHIN, keepdim=True)
        mean = torch.zeros_like(variance)
    inv_std = (variance * (count / divisor_of(layout, unbiased)) + eps).rsqrt()
    return [mean, variance * (count / divisor_of(layout, True)), inv_std]


@entry("PyTorch")
def norm_moments(
    specs: tuple[Spec, ...], x: Tensor, *, layout: tuple[int, ...], **options: Any
) -> list[Tensor]:
    if not x.numel():
        return [x.new_full(spec.shape, math.nan) for spec in specs]
    return _moments(x, Layout(*layout), **options)[::2]


def _forward(
    form: str, x: Tensor, weight: Tensor, bias: Tensor, layout: Layout, eps: float
) -> tuple[Tensor, Tensor]:
    samples, runs, _, length, channels = layout
    if form == "batch":
        stats = weight.new_zeros(3, channels)  # running statistics that move all the way are the batch's
        out, _, stats[2] = torch.native_batch_norm(
            x.view(runs, channels, length), weight, bias, stats[0], stats[1], True, 1.0, eps
        )
        return out, stats
    x = x.to(weight.dtype)
    if form == "rms":
        out, inv_std = aten._fused_rms_norm(x.view(samples, runs), [runs], weight, eps)
        mean = torch.zeros_like(inv_std)
    elif form == "layer":
        out, mean, inv_std = torch.native_layer_norm(x.view(samples, runs), [runs], weight, bias, eps)
    else:
        x = x.view(-1, channels, length)
        out, mean, inv_std = aten.native_group_norm(x, weight, bias, *x.shape, channels // runs, eps)
    variance = inv_std.pow(-2).sub_(eps).clamp_(min=0).mul_(runs * length / divisor_of(layout, True))
    return out, torch.stack([mean, variance, inv_std])


@entry("PyTorch")
def norm_forward(
    specs: tuple[Spec, ...], *inputs: Any,
    layout: tuple[int, ...], eps: float, unbiased: bool, centred: bool, deferred: str,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    (x, weight, bias, mean, inv_std), layout = settled(inputs, layout, deferred), Layout(*layout)
    if not x.numel():
        return torch.empty_like(x), x.new_full(specs[1].shape, math.nan)
    samples, runs, groups, length, channels = layout
    form = _form(layout, unbiased, centred, mean is not None)
    weight, bias = _flat(weight, 1, channels, x), _flat(bias, 0, channels, x)
    if form and mean is None:
        out, stats = _forward(form, x, weight, bias, layout, eps)
        return out.view(x.shape).detach(), stats.view(3, -1)
    if mean is None:
        stats = torch.stack(_moments(x, layout, eps, unbiased, centred)).view(3, -1)
    else:
        stats = torch.stack([_flat(row, 0, samples * groups, x) for row in (mean, None, inv_std)])
    if form:
        given = weight * stats[2], bias, stats[0], torch.ones_like(weight)
        out = torch.native_batch_norm(x.view(runs, channels, length), *given, False, 0.0, 0.0)[0]
    else:
        mean, _, inv_std = stats.view(3, samples, 1, groups, 1)
        white = (x.view(layout[:4]) - mean).mul_(inv_std).view(-1, channels, length)
        out = torch.addcmul(bias[:, None], white, weight[:, None])
    return out.view(x.shape).detach(), stats


def _backward(
    form: str, grad: Tensor, x: Tensor, weight: Tensor, stats: Tensor, layout: Layout, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    (samples, runs, _, length, channels), (mean, _, inv_std) = layout, stats
    grad, x = grad.view(-1, channels, length), x.view(-1, channels, length)
    if form == "batch":
        return aten.native_batch_norm_backward(grad, x, weight, None, None, mean, inv_std, True, eps, _ALL)
    grad, x = grad.to(weight.dtype), x.to(weight.dtype)
    if form == "group":
        mean, inv_std = mean.view(len(x), -1), inv_std.view(len(x), -1)
        return aten.native_group_norm_backward(
            grad, x, mean, inv_std, weight, *x.shape, channels // runs, _ALL
        )
    grad, x, mean, inv_std = (each.view(samples, -1) for each in (grad, x, mean, inv_std))
    # Of the bias it reads only the shape.
    found = aten.native_layer_norm_backward(grad, x, [runs], mean, inv_std, weight, weight, _ALL)
    if form == "rms":  # put back what layer norm's gradient loses through the mean
        found[0].addcmul_(inv_std, (grad * weight).mean(1, keepdim=True))
    return found


def _composed_backward(
    grad: Tensor, x: Tensor, weight: Tensor, stats: Tensor, layout: Layout,
    unbiased: bool, centred: bool, given: bool,
) -> list[Tensor]:  # fmt: skip
    """The three gradients, and for each statistic the sums of g and of g·(x − mean), with g = grad·weight."""
    mean, _, inv_std = stats.view(3, layout.samples, 1, layout.groups, 1)
    grad, gaps = grad.view(-1, layout.channels, layout.length), x.view(layout[:4]) - mean
    white, pulled = gaps * inv_std, (grad * weight[:, None]).view(layout[:4])
    level, tilt = pulled.sum(_WITHIN, keepdim=True), (pulled * gaps).sum(_WITHIN, keepdim=True)
    if not given:
        pulled.addcmul_(white, tilt * inv_std, value=-1 / divisor_of(layout, unbiased))
    if centred and not given:
        pulled.sub_(level, alpha=1 / divisor_of(layout, False))
    by_weight = (white.view(grad.shape) * grad).sum((0, 2))
    return [pulled.mul_(inv_std), by_weight, grad.sum((0, 2), dtype=weight.dtype), level, tilt]


@entry("PyTorch")
def norm_backward(
    specs: tuple[Spec, ...], grad: Tensor, stats: Tensor, *inputs: Any,
    layout: tuple[int, ...], eps: float, unbiased: bool, centred: bool, deferred: str,
) -> list[Tensor]:  # fmt: skip
    (x, weight, _, mean, _), layout = settled(inputs, layout, deferred), Layout(*layout)
    if not x.numel():
        return [x.new_zeros(spec.shape) for spec in specs]
    given = mean is not None
    form, weight = _form(layout, unbiased, centred, given), _flat(weight, 1, layout.channels, x)
    by_stats = torch.zeros_like(stats)
    if not form:
        *found, level, tilt = _composed_backward(grad, x, weight, stats, layout, unbiased, centred, given)
    elif given:
        shape, kept = (-1, layout.channels, layout.length), (stats[0], torch.ones_like(weight))
        by_input, products, totals = aten.native_batch_norm_backward(
            grad.view(shape), x.view(shape), weight * stats[2], *kept, *kept, False, 0.0, _ALL
        )
        found, level, tilt = [by_input, products * stats[2], totals], totals * weight, products * weight
    else:
        found = [*_backward(form, grad, x, weight, stats, layout, eps)]
    if given:
        by_stats[0], by_stats[2] = -stats[2] * level.view(-1), tilt.view(-1)
    return [*[each.reshape(spec.shape) for each, spec in zip(found, specs, strict=False)], by_stats]


@entry("PyTorch", strided=True)
def replica_sum(spec: Spec, x: Tensor, *, all_reduce: AllReduce) -> Tensor:
    sum_into(out := x.new_empty(x.shape), x, all_reduce=all_reduce)
    return out
