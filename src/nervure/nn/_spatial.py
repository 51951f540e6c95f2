"""Layers that read positions and regions out of feature maps."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from nervure import dense
from nervure._op import Array
from nervure.errors import ArgumentError
from nervure.nn._module import Module


class SpatialSoftmax(Module):
    """`spatial_softmax`, from (..., H, W) to (..., 2). If `trainable`, `temperature` is a parameter."""

    def __init__(
        self, temperature: float = 1.0, trainable: bool = True, *, normalize: bool = True, dtype: Any = None
    ) -> None:
        super().__init__()
        if not isinstance(temperature, (float, Real)) or not 0 < temperature < math.inf:
            raise ArgumentError(
                f"SpatialSoftmax: temperature must be positive and finite, got {temperature!r}."
            )
        self.initial_temperature, self.trainable, self.normalize = temperature, trainable, normalize
        self.temperature = self._parameter((), dtype) if trainable else temperature
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Go back to the initial temperature."""
        if self.trainable:
            self._init.constant_(self.temperature, self.initial_temperature)

    def forward(self, input: Array) -> Array:
        return dense.spatial_softmax(self._array(input), self.temperature, normalize=self.normalize)

    def _operations(self, inputs: tuple[Array, ...], output: Array) -> int:
        return (10 if self.normalize else 5) * math.prod(inputs[0].shape)

    def extra_repr(self) -> str:
        return (
            f"temperature={self.initial_temperature}, trainable={self.trainable}, normalize={self.normalize}"
        )


class RoIAlign(Module):
    """`roi_align`, from maps (N, C, H, W) and K boxes to (K, C, *output_size)."""

    def __init__(
        self,
        output_size: int | Sequence[int],
        spatial_scale: float = 1.0,
        sampling_ratio: int = -1,
        aligned: bool = False,
    ) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale
        self.sampling_ratio, self.aligned = sampling_ratio, aligned

    def forward(
        self, input: Array, rois: Array | Sequence[Array], batch_indices: Array | None = None
    ) -> Array:
        return dense.roi_align(
            self._array(input), rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned,
            batch_indices=batch_indices,
        )  # fmt: skip

    def extra_repr(self) -> str:
        names = ("output_size", "spatial_scale", "sampling_ratio", "aligned")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)
