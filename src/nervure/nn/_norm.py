"""Normalisation layers."""

import math
import sys
from collections.abc import Sequence
from typing import Any

from nervure import _ranks
from nervure._frameworks.casts import widened
from nervure._op import Array
from nervure.dense import _norm
from nervure.dense._norm_replicas import AllReduce
from nervure.errors import ArgumentError
from nervure.nn._module import Module


class _Norm(Module):
    """A layer with a weight that starts at one and a bias that starts at zero. Either may be None."""

    _shown: tuple[str, ...]

    def _make_parameters(self, shape: tuple[int, ...], weight: bool, bias: bool, dtype: Any) -> None:
        self.register_parameter("weight", self._parameter(shape, dtype) if weight else None)
        self.register_parameter("bias", self._parameter(shape, dtype) if weight and bias else None)
        _Norm.reset_parameters(self)

    def reset_parameters(self) -> None:
        """Set the weight to one and the bias to zero."""
        if self.weight is not None:
            self._init.ones_(self.weight)
        if self.bias is not None:
            self._init.zeros_(self.bias)

    def _operations(self, inputs: tuple[Array, ...], output: Array) -> int:
        return 6 * math.prod(output.shape)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._shown)


class _RunningNorm(_Norm):
    """A layer that can keep running statistics while training, to use them in evaluation."""

    _shown = ("num_features", "eps", "momentum", "affine", "track_running_stats")
    _shapes: tuple[str, ...]  # that the input may have, with a letter for each axis

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        bias: bool = True,
        unbiased: bool = False,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum, self.unbiased = num_features, eps, momentum, unbiased
        self.affine, self.track_running_stats = affine, track_running_stats
        self._make_parameters((num_features,), affine, bias, dtype)
        for name in ("running_mean", "running_var"):
            buffer = self._parameter((num_features,), dtype).detach()
            self.register_buffer(name, buffer if track_running_stats else None)
        batches = self._xp.zeros((), dtype=self._xp.int64)
        self.register_buffer("num_batches_tracked", batches if track_running_stats else None)
        self.reset_running_stats()

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        if self.running_mean is not None:
            self._init.zeros_(self.running_mean)
            self._init.ones_(self.running_var)
            self._init.zeros_(self.num_batches_tracked)

    def reset_parameters(self) -> None:
        """Set the weight to one and the bias to zero, and forget the running statistics."""
        super().reset_parameters()
        self.reset_running_stats()

    def _checked(self, input: Array) -> Array:
        if getattr(input, "ndim", None) not in [len(axes) for axes in self._shapes]:
            got = f"shape {tuple(input.shape)}" if hasattr(input, "shape") else f"a {type(input).__name__}"
            shapes = " or ".join(f"({', '.join(axes)})" for axes in self._shapes)
            raise ArgumentError(f"{type(self).__name__}: input must be {shapes}, got {got}.")
        return self._array(input)

    def _operations(self, inputs: tuple[Array, ...], output: Array) -> int:
        return (6 if self.training or self.running_mean is None else 2) * math.prod(output.shape)


def normalised(layer: Any, input: Array, function: Any = _norm.batch_norm, **options: Any) -> Array:
    """`function` of `input` with the state of `layer`, which is ours or PyTorch's."""
    mean, variance, momentum = layer.running_mean, layer.running_var, layer.momentum
    updating = layer.training and layer.track_running_stats and mean is not None
    if layer.training and not updating:
        mean = variance = None
    if updating and momentum is None:  # an array, since reading a number would break a compiled graph
        momentum = 1 / (layer.num_batches_tracked + 1).to(widened(mean).dtype)
    out = function(
        input, mean, variance, layer.weight, layer.bias, layer.training or mean is None, momentum, layer.eps,
        unbiased=getattr(layer, "unbiased", False), **options,
    )  # fmt: skip
    if updating:
        batches = layer.num_batches_tracked
        batches += 1
    return out


class _BatchNorm(_RunningNorm):
    all_reduce: AllReduce | None = None
    """Set it to train on the joint statistics of several replicas, as `batch_norm` describes."""

    def forward(self, input: Array) -> Array:
        all_reduce = self.all_reduce if self.training else None
        return normalised(self, self._checked(input), all_reduce=all_reduce)


class BatchNorm1d(_BatchNorm):
    """`batch_norm` of (N, C) or (N, C, L). With `momentum=None`, running statistics are plain means."""

    _shapes = ("NC", "NCL")


class BatchNorm2d(_BatchNorm):
    """`batch_norm` of (N, C, H, W). With `momentum=None`, running statistics are plain means."""

    _shapes = ("NCHW",)


class BatchNorm3d(_BatchNorm):
    """`batch_norm` of (N, C, D, H, W). With `momentum=None`, running statistics are plain means."""

    _shapes = ("NCDHW",)


def is_batch_norm(layer: Any) -> bool:
    """Whether `layer` is a batch norm of ours, or one of PyTorch's that computes as its base class does."""
    theirs = sys.modules.get("torch.nn.modules.batchnorm")
    return isinstance(layer, _BatchNorm) or (
        theirs is not None and getattr(type(layer), "forward", None) is theirs._BatchNorm.forward
    )


class SyncBatchNorm(_BatchNorm):
    """`batch_norm` of (N, C, ...) that trains on the statistics of all the ranks' samples, on CPUs too.

    Every rank must call it, forwards and backwards, even with no samples. It is for a training loop of your
    own: `fit` joins the statistics of ordinary batch norms by itself.
    """

    _shapes = ("NC", "NCL", "NCHW", "NCDHW")
    all_reduce: AllReduce | None = staticmethod(_ranks.all_reduce)

    def forward(self, input: Array) -> Array:
        return super().forward(input) if _ranks.world_size() > 1 else normalised(self, self._checked(input))

    @classmethod
    def convert_sync_batchnorm(cls, module: Any) -> Any:
        """`module` with each of its batch norms replaced by this layer, which takes over their tensors."""
        if not is_batch_norm(module):
            for name, child in list(module._modules.items()):
                if child is not None and (converted := cls.convert_sync_batchnorm(child)) is not child:
                    module.add_module(name, converted)
            return module
        layer = cls(
            module.num_features, module.eps, module.momentum, module.affine, module.track_running_stats
        )
        for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
            setattr(layer, name, getattr(module, name))
        layer.unbiased = getattr(module, "unbiased", False)
        return layer.train(module.training)


class _InstanceNorm(_RunningNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        *,
        bias: bool = True,
        unbiased: bool = False,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            num_features,
            eps,
            momentum,
            affine,
            track_running_stats,
            bias=bias,
            unbiased=unbiased,
            dtype=dtype,
        )

    def forward(self, input: Array) -> Array:
        input = self._checked(input)
        if input.ndim < len(self._shapes[0]):
            return normalised(self, input[None], _norm.instance_norm)[0]
        return normalised(self, input, _norm.instance_norm)


class InstanceNorm1d(_InstanceNorm):
    """`instance_norm` of (N, C, L) or (C, L)."""

    _shapes = ("NCL", "CL")


class InstanceNorm2d(_InstanceNorm):
    """`instance_norm` of (N, C, H, W) or (C, H, W)."""

    _shapes = ("NCHW", "CHW")


class InstanceNorm3d(_InstanceNorm):
    """`instance_norm` of (N, C, D, H, W) or (C, D, H, W)."""

    _shapes = ("NCDHW", "CDHW")


class GroupNorm(_Norm):
    """`group_norm` of (N, num_channels, ...), with a weight and a bias for each channel if `affine`."""

    _shown = ("num_groups", "num_channels", "eps", "affine", "strided")

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        bias: bool = True,
        strided: bool = False,
        unbiased: bool = False,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if num_groups < 1 or num_channels % num_groups:
            raise ArgumentError(
                f"GroupNorm: num_groups must divide the {num_channels} channels, got {num_groups}."
            )
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self.strided, self.unbiased = strided, unbiased
        self._make_parameters((num_channels,), affine, bias, dtype)

    def forward(self, input: Array) -> Array:
        return _norm.group_norm(
            self._array(input), self.num_groups, self.weight, self.bias, self.eps,
            strided=self.strided, unbiased=self.unbiased,
        )  # fmt: skip


def _as_shape(sizes: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)


class LayerNorm(_Norm):
    """`layer_norm` of (..., *normalized_shape), with a weight and a bias of that shape."""

    _shown = ("normalized_shape", "eps", "elementwise_affine")

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        unbiased: bool = False,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.normalized_shape, self.elementwise_affine = _as_shape(normalized_shape), elementwise_affine
        self.eps, self.unbiased = eps, unbiased
        self._make_parameters(self.normalized_shape, elementwise_affine, bias, dtype)

    def forward(self, input: Array) -> Array:
        return _norm.layer_norm(
            self._array(input),
            self.normalized_shape,
            self.weight,
            self.bias,
            self.eps,
            unbiased=self.unbiased,
        )


class RMSNorm(_Norm):
    """`rms_norm` of (..., *normalized_shape), with a weight of that shape."""

    _shown = ("normalized_shape", "eps", "elementwise_affine")

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.normalized_shape, self.elementwise_affine = _as_shape(normalized_shape), elementwise_affine
        self.eps = eps
        self._make_parameters(self.normalized_shape, elementwise_affine, False, dtype)

    def forward(self, input: Array) -> Array:
        return _norm.rms_norm(self._array(input), self.normalized_shape, self.weight, self.eps)
