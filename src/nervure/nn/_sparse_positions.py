"""Open3D's sparse layers, which take real positions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nervure._frameworks import owner
from nervure._op import Array
from nervure.errors import ArgumentError
from nervure.nn._module import Module
from nervure.points._arguments import count
from nervure.points._ragged_tensor import RaggedTensor
from nervure.points._sparse_positions import convolve_positions, default_offset
from nervure.points._sparse_voxels import window_of

Initializer = Callable[[Any], Any] | None
Batch = Array | RaggedTensor


class _PositionConv(Module):
    _transposed: bool

    def __init__(
        self,
        in_channels: int,
        filters: int,
        kernel_size: Sequence[int],
        activation: Callable[[Array], Array] | None = None,
        use_bias: bool = True,
        kernel_initializer: Initializer = None,
        bias_initializer: Initializer = None,
        normalize: bool = False,
        offset: Array | None = None,
        allow_tf32: bool = False,
        *,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        caller = type(self).__name__
        self.in_channels, self.filters = (
            count(caller, "in_channels", in_channels),
            count(caller, "filters", filters),
        )
        sizes: Any = kernel_size.tolist() if hasattr(kernel_size, "tolist") else kernel_size
        self.kernel_size = list(window_of(caller, sizes, 1, 0, 1).size)
        self.activation, self.use_bias, self.normalize = activation, use_bias, normalize
        default = default_offset(caller, self.kernel_size)
        offset = default if offset is None else offset
        shift = np.array(bridge.to_numpy(offset) if (bridge := owner(offset)) else offset, np.float32)
        if shift.shape != (3,):
            raise ArgumentError(f"{caller}: offset must be three numbers, got {shift.tolist()}.")
        self.register_buffer("offset", shift)
        self.kernel = self._parameter((*self.kernel_size, self.in_channels, self.filters), dtype)
        self.register_parameter("bias", self._parameter((self.filters,), dtype) if use_bias else None)
        self._init.uniform_(self.kernel, -0.05, 0.05)
        if use_bias:
            self._init.zeros_(self.bias)
        with self._no_grad():
            for initializer, parameter in ((kernel_initializer, self.kernel), (bias_initializer, self.bias)):
                if initializer is not None and parameter is not None:
                    initializer(parameter)

    def _convolve(self, features: Batch, inputs: Batch, outputs: Batch, size: Any, importance: Any) -> Batch:
        y = convolve_positions(
            type(self).__name__, features, inputs, outputs, size, importance, self.kernel, self.bias,
            self.offset, self.normalize, self._transposed,
        )  # fmt: skip
        y = y if self.activation is None else self.activation(y)
        return RaggedTensor(y, outputs.row_splits) if isinstance(outputs, RaggedTensor) else y

    def extra_repr(self) -> str:
        shown = "in_channels", "filters", "kernel_size", "use_bias", "normalize"
        return ", ".join(f"{name}={getattr(self, name)}" for name in shown)


class SparseConv(_PositionConv):
    """Open3D's convolution from features [N, in_channels] at some positions to [M, filters] at others.

    An output's window holds the inputs within `0.51 * k` voxels, on every axis, of its position minus
    `offset` voxels. Each takes the nearest cell of `kernel` [k, k, k, in_channels, filters], whose axes are
    z, y, x. On a lattice, with the default offset, an input `d` cells away takes cell `d + (k - 1) // 2`.
    `normalize` divides by the number of inputs in the window.

    Layers that are given the same position arrays share one kernel map, for as long as the arrays live and
    keep their values. The features and both positions may be `RaggedTensor`s, and the result then is one.
    `fixed_radius_search_hash_table` is not read.
    """

    _transposed = False

    def forward(
        self, inp_features: Batch, inp_positions: Batch, out_positions: Batch, voxel_size: Any,
        inp_importance: Batch | None = None, fixed_radius_search_hash_table: Any = None,
    ) -> Batch:  # fmt: skip
        return self._convolve(inp_features, inp_positions, out_positions, voxel_size, inp_importance)


class SparseConvTranspose(_PositionConv):
    """As `SparseConv`, but each input spreads over the outputs in its own window.

    `normalize` divides an input by the number of those outputs.
    """

    _transposed = True

    def forward(
        self, inp_features: Batch, inp_positions: Batch, out_positions: Batch, voxel_size: Any,
        out_importance: Batch | None = None, fixed_radius_search_hash_table: Any = None,
    ) -> Batch:  # fmt: skip
        return self._convolve(inp_features, inp_positions, out_positions, voxel_size, out_importance)
