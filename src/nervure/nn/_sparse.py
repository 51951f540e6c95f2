"""Layers on a `VoxelTensor`, with the names of spconv."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import astuple
from typing import Any

from nervure._op import Array
from nervure.nn._module import Module
from nervure.nn._norm import _Norm
from nervure.points import _sparse_voxels as ops
from nervure.points._arguments import count
from nervure.points._sparse_voxels import Sizes
from nervure.points._voxel_tensor import VoxelSet, VoxelTensor


class SparseModule(Module):
    """The base of a layer that takes a `VoxelTensor`. In a `SparseSequential`, others get the features."""

    def _voxel_tensor(self, input: VoxelTensor) -> VoxelTensor:
        ops.check_input(type(self).__name__, input)
        return input.replace_feature(self._array(input.features))


class SparseSequential(SparseModule):
    """Layers applied in turn to a `VoxelTensor`. Norms, activations and other plain layers get its features.

    A single dict of layers gives them names.
    """

    def __init__(self, *modules: Any) -> None:
        super().__init__()
        named = len(modules) == 1 and isinstance(modules[0], Mapping)
        for name, module in modules[0].items() if named else enumerate(modules):
            self.add_module(str(name), module)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Module]:
        return iter(self._modules.values())

    def __getitem__(self, index: int) -> Any:
        return list(self)[index]

    def forward(self, input: VoxelTensor) -> Any:
        x: Any = self._voxel_tensor(input)
        for module in self:
            if isinstance(x, VoxelTensor) and not isinstance(module, SparseModule):
                x = x.replace_feature(module(x.features))
            else:
                x = module(x)
        return x


class _Windowed(SparseModule):
    _shown = ("kernel_size", "stride", "padding", "dilation")

    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1
    ) -> None:
        super().__init__()
        stride = kernel_size if stride is None else stride
        window = ops.window_of(type(self).__name__, kernel_size, stride, padding, dilation)
        self.kernel_size, self.stride, self.padding, self.dilation = astuple(window)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._shown)


class _Conv(_Windowed):
    _shown: Any = ("in_channels", "out_channels", *_Windowed._shown)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        bias: bool = True,
        dtype: Any = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation)
        self.in_channels = count(type(self).__name__, "in_channels", in_channels)
        self.out_channels = count(type(self).__name__, "out_channels", out_channels)
        self.weight = self._parameter((*self.kernel_size, self.in_channels, self.out_channels), dtype)
        self.register_parameter("bias", self._parameter((self.out_channels,), dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias afresh, uniform in ±1/√(in_channels · kx · ky · kz)."""
        bound = math.prod(self.weight.shape[:4]) ** -0.5
        for parameter in self.parameters():
            self._init.uniform_(parameter, -bound, bound)


class SubMConv3d(_Conv):
    """`submanifold_conv3d`, with a `weight` of [kx, ky, kz, in_channels, out_channels]."""

    _shown = ("in_channels", "out_channels", "kernel_size", "dilation")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        *,
        dilation: Sizes = 1,
        bias: bool = True,
        dtype: Any = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, dilation=dilation, bias=bias, dtype=dtype)

    def forward(self, input: VoxelTensor) -> VoxelTensor:
        return ops.submanifold_conv3d(self._voxel_tensor(input), self.weight, self.bias, self.dilation)


class SparseConv3d(_Conv):
    """`sparse_conv3d`, with a `weight` of [kx, ky, kz, in_channels, out_channels]."""

    def forward(self, input: VoxelTensor, onto: VoxelSet | VoxelTensor | None = None) -> VoxelTensor:
        return ops.sparse_conv3d(
            self._voxel_tensor(input),
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            self.dilation,
            onto=onto,
        )


class SparseConvTranspose3d(_Conv):
    """`sparse_conv_transpose3d`. To undo a strided layer, give its window, and its input as `onto`."""

    def forward(self, input: VoxelTensor, onto: VoxelSet | VoxelTensor | None = None) -> VoxelTensor:
        return ops.sparse_conv_transpose3d(
            self._voxel_tensor(input),
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            self.dilation,
            onto=onto,
        )


class SparseMaxPool3d(_Windowed):
    """`sparse_max_pool3d`."""

    def forward(self, input: VoxelTensor) -> VoxelTensor:
        return ops.sparse_max_pool3d(
            self._voxel_tensor(input), self.kernel_size, self.stride, self.padding, self.dilation
        )


class SparseAvgPool3d(_Windowed):
    """`sparse_avg_pool3d`."""

    def forward(self, input: VoxelTensor) -> VoxelTensor:
        return ops.sparse_avg_pool3d(
            self._voxel_tensor(input), self.kernel_size, self.stride, self.padding, self.dilation
        )


class SparseGlobalMaxPool(SparseModule):
    """The maximum [B, C] over each batch item's voxels."""

    def forward(self, input: VoxelTensor) -> Array:
        return ops.sparse_global_pool(self._voxel_tensor(input), "max")


class SparseGlobalAvgPool(SparseModule):
    """The mean [B, C] over each batch item's voxels."""

    def forward(self, input: VoxelTensor) -> Array:
        return ops.sparse_global_pool(self._voxel_tensor(input), "mean")


class SparseInstanceNorm(_Norm, SparseModule):
    """`sparse_instance_norm`, with a weight and a bias for each channel if `affine`."""

    _shown = ("num_features", "eps", "affine")

    def __init__(
        self, num_features: int, eps: float = 1e-5, affine: bool = True, *, dtype: Any = None
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.affine = num_features, eps, affine
        self._make_parameters((num_features,), affine, True, dtype)

    def forward(self, input: VoxelTensor) -> VoxelTensor:
        return ops.sparse_instance_norm(self._voxel_tensor(input), self.weight, self.bias, self.eps)
