"""Convolution and transposed convolution in one to three dimensions."""

import numbers
from collections.abc import Sequence
from typing import Any

from nervure._frameworks import apply, bridge_of
from nervure._frameworks.hosted import hosted
from nervure._op import Array
from nervure._primitives.constants import brought
from nervure.dense._checks import check_extent
from nervure.dense._conv_ops import convolution
from nervure.errors import ArgumentError, DTypeError

__all__ = ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]

Size = int | Sequence[int]
_LARGEST = 2**31 - 1


def whole_number(caller: str, name: str, value: Any, least: int) -> int:
    if type(value) is not int and not isinstance(value, numbers.Integral):
        raise DTypeError(f"{caller}: {name} takes integers, got {value!r}.")
    if not least <= int(value) <= _LARGEST:
        raise ArgumentError(f"{caller}: {name} must be from {least} to {_LARGEST}, got {value}.")
    return int(value)


def per_axis(caller: str, name: str, value: Any, rank: int, least: int) -> tuple[int, ...]:
    """One integer for each of `rank` axes, from one for all or one for each."""
    values = value if isinstance(value, (tuple, list)) else (value,)
    if len(values) not in (1, rank):
        raise ArgumentError(
            f"{caller}: {name} must be one integer, or one for each of {rank} axes, got {value!r}."
        )
    return tuple([whole_number(caller, name, each, least) for each in values]) * (rank // len(values))


def padding_pairs(
    caller: str, padding: Size | str, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The padding before each axis, and after it."""
    if not isinstance(padding, str) or padding == "valid":
        sizes = per_axis(caller, "padding", 0 if isinstance(padding, str) else padding, len(kernel), 0)
        return sizes, sizes
    if padding != "same":
        raise ArgumentError(f"{caller}: padding must be 'same', 'valid' or integers, got {padding!r}.")
    if max(stride) > 1:
        raise ArgumentError(
            f"{caller}: padding='same' needs a stride of 1, got {stride}. Give the padding as integers."
        )
    totals = [(k - 1) * d for k, d in zip(kernel, dilation, strict=True)]
    return tuple([total // 2 for total in totals]), tuple([total - total // 2 for total in totals])


def convolve(
    rank: int, x: Array, weight: Array, bias: Array | None, stride: Size, padding: Size | str,
    dilation: Size, groups: int, flip: bool, output_padding: Size = 0, transposed: bool = False,
) -> Array:  # fmt: skip
    name = f"conv_transpose{rank}d" if transposed else f"conv{rank}d"
    bridge = bridge_of(name, input=x, weight=weight, bias=bias)
    if x is None or weight is None:
        raise DTypeError(f"{name}: input and weight must be arrays, got None.")
    if x.ndim not in (rank + 1, rank + 2):
        raise ArgumentError(
            f"{name}: input must have a batch axis (or none), channels and {rank} more, "
            f"got shape {tuple(x.shape)}."
        )
    if weight.ndim != rank + 2 or 0 in weight.shape[2:]:
        raise ArgumentError(
            f"{name}: weight must have two channel axes and {rank} more that are not empty, "
            f"got shape {tuple(weight.shape)}."
        )
    source, kernel = tuple(x.shape[-rank:]), tuple(weight.shape[2:])
    stride = per_axis(name, "stride", stride, rank, 1)
    dilation = per_axis(name, "dilation", dilation, rank, 1)
    if transposed:
        before = per_axis(name, "padding", padding, rank, 0)
        extra = per_axis(name, "output_padding", output_padding, rank, 0)
        if any(e >= max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True)):
            raise ArgumentError(
                f"{name}: output_padding must be less than the stride {stride} or the dilation "
                f"{dilation}, got {extra}."
            )
        axes = zip(source, kernel, stride, dilation, before, extra, strict=True)
        size = tuple([(n - 1) * s + (k - 1) * d + 1 - 2 * p + e for n, k, s, d, p, e in axes])
    else:
        before, after = padding_pairs(name, padding, kernel, stride, dilation)
        axes = zip(source, kernel, stride, dilation, before, after, strict=True)
        size = tuple([(n + p + q - (k - 1) * d - 1) // s + 1 for n, k, s, d, p, q in axes])
    if any(n < 1 for n in size):
        raise ArgumentError(
            f"{name}: an input of size {source} leaves no output under a kernel of size {kernel} "
            f"with dilation {dilation} and padding {before}. "
            f"Use a larger input or {'less' if transposed else 'more'} padding."
        )
    check_extent(name, size)
    if flip:
        weight = bridge.namespace.flip(bridge.from_numpy(brought(weight, x)), axis=tuple(range(2, rank + 2)))
    batched = x.ndim == rank + 2
    out = apply(
        convolution, x if batched else x[None], weight, bias, size=size, stride=stride, padding=before,
        dilation=dilation, groups=whole_number(name, "groups", groups, 1), transposed=transposed,
    )  # fmt: skip
    return out if batched else out.reshape(out.shape[1:])


@hosted
def conv1d(
    input: Array, weight: Array, bias: Array | None = None, stride: Size = 1, padding: Size | str = 0,
    dilation: Size = 1, groups: int = 1, *, flip: bool = False,
) -> Array:  # fmt: skip
    """Slide `weight` (F, C / groups, k) over `input` (N, C, L), giving (N, F, L').

    The arguments are those of `conv2d`.
    """
    return convolve(1, input, weight, bias, stride, padding, dilation, groups, flip)


@hosted
def conv2d(
    input: Array, weight: Array, bias: Array | None = None, stride: Size = 1, padding: Size | str = 0,
    dilation: Size = 1, groups: int = 1, *, flip: bool = False,
) -> Array:  # fmt: skip
    """Slide `weight` (F, C / groups, kH, kW) over `input` (N, C, H, W), giving (N, F, H', W').

    N may be left out, and `bias` is (F,). Along each axis the output has
    `(size + 2 * padding - dilation * (k - 1) - 1) // stride + 1` positions. `padding` may also be "valid"
    (none) or "same" (the input's size, at stride 1). As in PyTorch this is a cross-correlation; `flip=True`
    mirrors the filter, which makes it a true convolution.
    """
    return convolve(2, input, weight, bias, stride, padding, dilation, groups, flip)


@hosted
def conv3d(
    input: Array, weight: Array, bias: Array | None = None, stride: Size = 1, padding: Size | str = 0,
    dilation: Size = 1, groups: int = 1, *, flip: bool = False,
) -> Array:  # fmt: skip
    """Slide `weight` (F, C / groups, kD, kH, kW) over `input` (N, C, D, H, W), giving (N, F, D', H', W').

    The arguments are those of `conv2d`.
    """
    return convolve(3, input, weight, bias, stride, padding, dilation, groups, flip)


@hosted
def conv_transpose1d(
    input: Array, weight: Array, bias: Array | None = None, stride: Size = 1, padding: Size = 0,
    output_padding: Size = 0, groups: int = 1, dilation: Size = 1, *, flip: bool = False,
) -> Array:  # fmt: skip
    """Spread `input` (N, C, L) through `weight` (C, F / groups, k), giving (N, F, L').

    The arguments are those of `conv_transpose2d`.
    """
    return convolve(1, input, weight, bias, stride, padding, dilation, groups, flip, output_padding, True)


@hosted
def conv_transpose2d(
    input: Array, weight: Array, bias: Array | None = None, stride: Size = 1, padding: Size = 0,
    output_padding: Size = 0, groups: int = 1, dilation: Size = 1, *, flip: bool = False,
) -> Array:  # fmt: skip
    """Spread `input` (N, C, H, W) through `weight` (C, F / groups, kH, kW), giving (N, F, H', W').

    This is the gradient of `conv2d` for its input. N may be left out, and `bias` is (F,). Along each axis the
    output has `(size - 1) * stride - 2 * padding + dilation * (k - 1) + output_padding + 1` positions.
    `flip=True` mirrors the filter.
    """
    return convolve(2, input, weight, bias, stride, padding, dilation, groups, flip, output_padding, True)


@hosted
def conv_transpose3d(
    input: Array, weight: Array, bias: Array | None = None, stride: Size = 1, padding: Size = 0,
    output_padding: Size = 0, groups: int = 1, dilation: Size = 1, *, flip: bool = False,
) -> Array:  # fmt: skip
    """Spread `input` (N, C, D, H, W) through `weight` (C, F / groups, kD, kH, kW), giving (N, F, D', H', W').

    The arguments are those of `conv_transpose2d`.
    """
    return convolve(3, input, weight, bias, stride, padding, dilation, groups, flip, output_padding, True)
