"""Every layer of `nervure.nn` as a real `torch.nn.Module`. Containers and `Parameter` are PyTorch's own."""

from typing import TYPE_CHECKING, Any

import torch
from torch.nn import ModuleDict, ModuleList, Parameter, ParameterList, Sequential, init, utils  # noqa: F401
from torch.nn.modules import module as _hooks

from nervure import nn as _builtin
from nervure._op import Array
from nervure.nn import _activations, _graph_utils, _linear, _norm
from nervure.torch._twins import Module, twins


class Linear(_linear.Linear, Module, torch.nn.Linear):  # type: ignore[misc]
    __doc__ = _linear.Linear.__doc__

    def _affine(self, x: Array, addend: Array | None) -> Array:
        if isinstance(x, torch.Tensor) and not (
            x.is_cpu
            and x.layout is torch.strided
            and x.dtype in (torch.float32, torch.float64)
            and not torch.is_autocast_enabled("cpu")
        ):
            out = torch.nn.functional.linear(x, self.weight, self.bias)
            return out if addend is None else out + addend
        return super()._affine(x, addend)

    def _hooked(self) -> bool:
        return bool(
            super()._hooked()
            or self._backward_hooks
            or self._backward_pre_hooks
            or _hooks._global_forward_hooks
            or _hooks._global_forward_pre_hooks
        )


class Softplus(_activations.Softplus, Module, torch.nn.Softplus):  # type: ignore[misc]
    __doc__ = _activations.Softplus.__doc__

    def forward(self, input: Array) -> Array:
        return torch.nn.functional.softplus(self._array(input), self.beta, self.threshold)


# Not a torch.nn.SyncBatchNorm, which DistributedDataParallel refuses on CPUs.
class SyncBatchNorm(_norm.SyncBatchNorm, Module, torch.nn.modules.batchnorm._BatchNorm):  # type: ignore[misc]
    __doc__ = _norm.SyncBatchNorm.__doc__


class GraphSequential(Sequential):
    __doc__ = _graph_utils.GraphSequential.__doc__
    forward = _graph_utils.GraphSequential.forward


globals().update(twins(_builtin, __name__))
__all__ = [name for name in _builtin.__all__ if name in globals()]

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
