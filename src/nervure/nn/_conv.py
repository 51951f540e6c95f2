"""Convolution layers."""

import math
from typing import Any

from nervure._op import Array
from nervure.dense._conv import Size, convolve, padding_pairs, per_axis, whole_number
from nervure.errors import ArgumentError
from nervure.nn._module import Module

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]


class _Filters(Module):
    _rank: int
    transposed: bool

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Size, stride: Size, padding: Size | str,
        dilation: Size, output_padding: Size, groups: int, bias: bool, padding_mode: str,
        flip: bool, dtype: Any,
    ) -> None:  # fmt: skip
        super().__init__()
        name, rank = type(self).__name__, self._rank
        self.in_channels = whole_number(name, "in_channels", in_channels, 0)
        self.out_channels = whole_number(name, "out_channels", out_channels, 0)
        self.kernel_size = per_axis(name, "kernel_size", kernel_size, rank, 1)
        self.stride = per_axis(name, "stride", stride, rank, 1)
        self.dilation = per_axis(name, "dilation", dilation, rank, 1)
        self.output_padding = per_axis(name, "output_padding", output_padding, rank, 0)
        self.groups = whole_number(name, "groups", groups, 1)
        self.padding_mode, self.flip = padding_mode, flip
        named = isinstance(padding, str) and not self.transposed
        self.padding: Any = padding if named else per_axis(name, "padding", padding, rank, 0)
        padding_pairs(name, self.padding, self.kernel_size, self.stride, self.dilation)
        if in_channels % groups or out_channels % groups:
            raise ArgumentError(
                f"{name}: groups={groups} must divide in_channels={in_channels} "
                f"and out_channels={out_channels}."
            )
        modes = ("zeros",) if self.transposed else ("zeros", "reflect", "replicate", "circular")
        if padding_mode not in modes:
            raise ArgumentError(
                f"{name}: padding_mode must be {' or '.join(map(repr, modes))}, got {padding_mode!r}."
            )
        first, second = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = self._parameter((first, second // groups, *self.kernel_size), dtype)
        self.register_parameter("bias", self._parameter((out_channels,), dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias afresh."""
        self._init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        if self.bias is not None:
            fan = math.prod(self.weight.shape[1:])
            bound = 1 / math.sqrt(fan) if fan else 0
            self._init.uniform_(self.bias, -bound, bound)

    def _convolve(self, x: Array, padding: Size | str, output_padding: Size) -> Array:
        return convolve(
            self._rank, x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups,
            self.flip, output_padding, self.transposed,
        )  # fmt: skip

    def _fits(self, x: Array) -> bool:
        """Whether `x` has a rank that the convolution takes. If not, the convolution says so."""
        return getattr(x, "ndim", 0) - self._rank in (1, 2)

    def _operations(self, inputs: tuple[Array, ...], output: Array) -> int:
        # Taps on padding count, as is usual.
        products = math.prod((inputs[0] if self.transposed else output).shape) * math.prod(
            self.weight.shape[1:]
        )
        return 2 * products + math.prod(output.shape) * (self.bias is not None)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._rank, (1,) * self._rank
        defaults = {
            "kernel_size": None, "stride": None, "padding": zeros, "dilation": ones, "output_padding": zeros,
            "groups": 1, "bias": True, "padding_mode": "zeros", "flip": False,
        }  # fmt: skip
        values = {key: getattr(self, key) for key in defaults} | {"bias": self.bias is not None}
        changed = (f"{key}={value}" for key, value in values.items() if value != defaults[key])
        return ", ".join([str(self.in_channels), str(self.out_channels), *changed])


class _Conv(_Filters):
    transposed = False

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Size, stride: Size = 1,
        padding: Size | str = 0, dilation: Size = 1, groups: int = 1, bias: bool = True,
        padding_mode: str = "zeros", *, flip: bool = False, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, 0, groups, bias,
            padding_mode, flip, dtype,
        )  # fmt: skip

    def forward(self, input: Array) -> Array:
        x = self._array(input)
        if self.padding_mode == "zeros" or not self._fits(x):
            return self._convolve(x, self.padding, 0)
        pairs = padding_pairs(type(self).__name__, self.padding, self.kernel_size, self.stride, self.dilation)
        for axis, (before, after) in enumerate(zip(*pairs, strict=True), x.ndim - self._rank):
            x = self._extend(x, axis, before, after) if before + after else x
        return self._convolve(x, 0, 0)

    def _extend(self, x: Array, axis: int, before: int, after: int) -> Array:
        xp, size, mode = self._xp, x.shape[axis], self.padding_mode
        least = {"reflect": max(before, after) + 1, "circular": max(before, after), "replicate": 1}[mode]
        if size < least:
            raise ArgumentError(
                f"{type(self).__name__}: {mode} padding of {max(before, after)} needs at least {least} "
                f"positions along axis {axis}, got shape {tuple(x.shape)}. Use less padding."
            )

        def cut(start: int, count: int) -> Array:
            return x[(*[slice(None)] * axis, slice(start, start + count))]

        if mode == "circular":
            head, tail = cut(size - before, before), cut(0, after)
        elif mode == "reflect":
            head, tail = xp.flip(cut(1, before), axis=axis), xp.flip(cut(size - 1 - after, after), axis=axis)
        else:
            head = xp.broadcast_to(cut(0, 1), (*x.shape[:axis], before, *x.shape[axis + 1 :]))
            tail = xp.broadcast_to(cut(size - 1, 1), (*x.shape[:axis], after, *x.shape[axis + 1 :]))
        return xp.concat([head, x, tail], axis=axis)


class _ConvTranspose(_Filters):
    transposed = True

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Size, stride: Size = 1, padding: Size = 0,
        output_padding: Size = 0, groups: int = 1, bias: bool = True, dilation: Size = 1,
        padding_mode: str = "zeros", *, flip: bool = False, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, output_padding, groups, bias,
            padding_mode, flip, dtype,
        )  # fmt: skip

    def forward(self, input: Array, output_size: Size | None = None) -> Array:
        """`output_size`, the spatial shape wanted or a whole shape, takes the place of `output_padding`."""
        x, rank, name = self._array(input), self._rank, type(self).__name__
        if output_size is None or not self._fits(x):
            return self._convolve(x, self.padding, self.output_padding)
        if isinstance(output_size, (tuple, list)) and len(output_size) == x.ndim:
            output_size = output_size[-rank:]
        wanted = per_axis(name, "output_size", output_size, rank, 1)
        axes = zip(x.shape[-rank:], self.kernel_size, self.stride, self.dilation, self.padding, strict=True)
        least = [(n - 1) * s + (k - 1) * d + 1 - 2 * p for n, k, s, d, p in axes]
        extra = [size - smallest for size, smallest in zip(wanted, least, strict=True)]
        if not all(0 <= e < s for e, s in zip(extra, self.stride, strict=True)):
            most = [smallest + s - 1 for smallest, s in zip(least, self.stride, strict=True)]
            raise ArgumentError(
                f"{name}: for an input of shape {tuple(x.shape)}, output_size must be from {least} "
                f"to {most}, got {list(wanted)}."
            )
        return self._convolve(x, self.padding, extra)


class Conv1d(_Conv):
    """`Conv2d` along one axis: from (N, in_channels, L) to (N, out_channels, L')."""

    _rank = 1


class Conv2d(_Conv):
    """`nv.dense.conv2d`, from (N, in_channels, H, W) to (N, out_channels, H', W'). N may be left out.

    `weight` is (out_channels, in_channels / groups, *kernel_size) and `bias` is (out_channels,). Both start
    uniform in ±1/√n, where n is the size of `weight[0]`. `padding_mode` is "zeros", "reflect", "replicate"
    or "circular".
    """

    _rank = 2


class Conv3d(_Conv):
    """`Conv2d` along three axes: from (N, in_channels, D, H, W) to (N, out_channels, D', H', W')."""

    _rank = 3


class ConvTranspose1d(_ConvTranspose):
    """`ConvTranspose2d` along one axis: from (N, in_channels, L) to (N, out_channels, L')."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """`nv.dense.conv_transpose2d`, from (N, in_channels, H, W) to (N, out_channels, H', W').

    N may be left out. `weight` is (in_channels, out_channels / groups, *kernel_size) and `bias` is
    (out_channels,). Both start uniform in ±1/√n, where n is the size of `weight[0]`.
    """

    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """`ConvTranspose2d` along three axes: from (N, in_channels, D, H, W) to (N, out_channels, D', H', W')."""

    _rank = 3
