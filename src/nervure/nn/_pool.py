"""Pooling layers."""

import math
from collections.abc import Sequence
from typing import Any

from nervure._op import Array
from nervure.dense import _pool
from nervure.dense._pool_geometry import Ints, OutputSize, Padding
from nervure.nn._module import Module


class _Pool(Module):
    """A layer that passes the attributes named in `_options` to the function of its `_kind` and `_axes`."""

    _kind: str
    _axes: int
    _options: tuple[str, ...]

    def forward(self, input: Array) -> Any:
        function = getattr(_pool, f"{self._kind}_pool{self._axes}d")
        return function(self._array(input), **{name: getattr(self, name) for name in self._options})

    def _operations(self, inputs: tuple[Array, ...], output: Any) -> int:
        if "kernel_size" not in self._options:
            return math.prod(inputs[0].shape)
        sizes = self.kernel_size if isinstance(self.kernel_size, Sequence) else [self.kernel_size]
        outputs = math.prod((output[0] if isinstance(output, tuple) else output).shape)
        return outputs * math.prod(sizes) ** (self._axes // len(sizes))

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._options)


class _MaxPool(_Pool):
    _kind = "max"
    _options = (
        "kernel_size",
        "stride",
        "padding",
        "dilation",
        "return_indices",
        "ceil_mode",
        "ties",
        "propagate_nan",
    )

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        dilation: Ints = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        *,
        ties: str = "first",
        propagate_nan: bool = True,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation, self.ceil_mode = padding, dilation, ceil_mode
        self.return_indices, self.ties, self.propagate_nan = return_indices, ties, propagate_nan


class _AvgPool(_Pool):
    _kind = "avg"
    _options = ("kernel_size", "stride", "padding", "ceil_mode", "count_include_pad", "divisor_override")

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: float | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.ceil_mode = padding, ceil_mode
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override


class _AdaptiveMaxPool(_Pool):
    _kind = "adaptive_max"
    _options = ("output_size", "return_indices", "ties", "propagate_nan")

    def __init__(
        self,
        output_size: OutputSize,
        return_indices: bool = False,
        *,
        ties: str = "first",
        propagate_nan: bool = True,
    ) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices
        self.ties, self.propagate_nan = ties, propagate_nan


class _AdaptiveAvgPool(_Pool):
    _kind = "adaptive_avg"
    _options = ("output_size",)

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size


class MaxPool1d(_MaxPool):
    """`max_pool1d` of (N, C, L) or (C, L)."""

    _axes = 1


class MaxPool2d(_MaxPool):
    """`max_pool2d` of (N, C, H, W) or (C, H, W)."""

    _axes = 2


class MaxPool3d(_MaxPool):
    """`max_pool3d` of (N, C, D, H, W) or (C, D, H, W)."""

    _axes = 3


class AvgPool1d(_AvgPool):
    """`avg_pool1d` of (N, C, L) or (C, L)."""

    _axes = 1


class AvgPool2d(_AvgPool):
    """`avg_pool2d` of (N, C, H, W) or (C, H, W)."""

    _axes = 2


class AvgPool3d(_AvgPool):
    """`avg_pool3d` of (N, C, D, H, W) or (C, D, H, W)."""

    _axes = 3


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """`adaptive_max_pool1d` of (N, C, L) or (C, L)."""

    _axes = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """`adaptive_max_pool2d` of (N, C, H, W) or (C, H, W)."""

    _axes = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """`adaptive_max_pool3d` of (N, C, D, H, W) or (C, D, H, W)."""

    _axes = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """`adaptive_avg_pool1d` of (N, C, L) or (C, L)."""

    _axes = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """`adaptive_avg_pool2d` of (N, C, H, W) or (C, H, W)."""

    _axes = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """`adaptive_avg_pool3d` of (N, C, D, H, W) or (C, D, H, W)."""

    _axes = 3
