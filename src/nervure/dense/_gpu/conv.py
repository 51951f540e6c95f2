"""Convolution, by cuDNN. An output size that its even padding cannot give takes a padded copy."""

import torch
from torch import Tensor
from torch.nn import functional

from nervure._device.ops import entry
from nervure._device.tensors import wide
from nervure._op import Spec

Sizes = tuple[int, ...]


def _reaches(size: Sizes, kernel: Sizes, stride: Sizes, dilation: Sizes) -> list[int]:
    """How many positions `size` windows span, along each axis."""
    return [(n - 1) * s + (k - 1) * d + 1 for n, k, s, d in zip(size, kernel, stride, dilation, strict=True)]


def _window(x: Tensor, starts: list[int], sizes: list[int]) -> Tensor:
    """The part of each spatial axis from its start, which may be negative. Outside `x` it is zero."""
    axes = [*zip(starts, sizes, x.shape[2:], strict=True)]
    margins = [m for start, size, n in axes[::-1] for m in (max(-start, 0), max(start + size - n, 0))]
    cuts = [slice(max(start, 0), max(start, 0) + size) for start, size, _ in axes]
    return functional.pad(x, margins)[(slice(None), slice(None), *cuts)].contiguous().detach()


def _fitted(
    x: Tensor, size: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> tuple[Tensor, Sizes]:
    """The input and the even padding with which a plain convolution's output has `size`."""
    reaches = _reaches(size, kernel, stride, dilation)
    axes = zip(x.shape[2:], padding, reaches, stride, strict=True)
    if all(0 <= n + 2 * p - reach < s for n, p, reach, s in axes):
        return x, padding
    return _window(x, [-p for p in padding], reaches), (0,) * len(size)


@entry("PyTorch")
def convolution(
    spec: Spec, x: Tensor, weight: Tensor, bias: Tensor | None,
    *, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int, transposed: bool,
) -> Tensor:  # fmt: skip
    kernel, none, bias = weight.shape[2:], (0,) * len(size), None if bias is None else bias.to(x.dtype)
    if not x.numel() or 0 in spec.shape:
        out = x.new_zeros(spec.shape)
    elif not transposed:
        x, padding = _fitted(x, size, kernel, stride, padding, dilation)
        return torch.convolution(x, weight, bias, stride, padding, dilation, False, none, groups).detach()
    else:
        reaches = _reaches(x.shape[2:], kernel, stride, dilation)
        extra = [n + 2 * p - reach for n, p, reach in zip(size, padding, reaches, strict=True)]
        if all(0 <= e < s for e, s in zip(extra, stride, strict=True)):
            return torch.convolution(x, weight, bias, stride, padding, dilation, True, extra, groups).detach()
        whole = torch.convolution(x, weight, None, stride, none, dilation, True, none, groups)
        out = _window(whole, [*padding], [*size])
    return out if bias is None else out.add_(bias.view(len(bias), *[1] * len(size)))


@entry("PyTorch")
def convolution_weight_gradient(
    specs: tuple[Spec, ...], x: Tensor, upstream: Tensor,
    *, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    by_bias = upstream.sum((0, *range(2, x.ndim)), dtype=wide(x.dtype))
    if not (x.numel() and upstream.numel()):
        return x.new_zeros(specs[0].shape), by_bias
    x, padding = _fitted(x, upstream.shape[2:], kernel, stride, padding, dilation)
    unread, none = x.new_empty(specs[0].shape), (0,) * len(kernel)
    found = torch.ops.aten.convolution_backward(
        upstream, x, unread, None, stride, padding, dilation, False, none, groups, [False, True, False]
    )
    return found[1], by_bias
