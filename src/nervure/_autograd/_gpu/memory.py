"""A GPU's memory: taking it, filling it, moving to and from it, and knowing who shares it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from nervure import _device
from nervure._device import tensors
from nervure._device.tensors import DTYPES
from nervure._device.tensors import NUMPY_DTYPES as NUMPY_DTYPES
from nervure._watch import Cost, observe, watching
from nervure.errors import DTypeError

# PyTorch can cast these, and little else.
SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}

_autocasting = torch._C._is_any_autocast_enabled


def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that takes memory. PyTorch's autocast, unlike ours, does not reach it."""

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        try:
            if not _autocasting():
                return function(*arguments, **options)
            with torch._C._DisableAutocast():
                return function(*arguments, **options)
        except torch.OutOfMemoryError as error:
            raise tensors.explained(error) from None

    return call


def device_of(*operands: Any) -> torch.device:
    return next(x.device for x in operands if not isinstance(x, np.ndarray))


def reported(name: str, function: Callable[..., Any], *operands: Any, terms: int = 0) -> Any:
    """`function(*operands)`, timed for plans and profiles. Each result of a product adds up `terms`."""
    if (watch := watching()) is None:
        return function(*operands)
    device = device_of(*operands)
    wait = functools.partial(torch.get_device_module(device).synchronize, device)

    def work() -> Any:
        out = function(*operands)
        wait()
        return out

    def cost(out: Any) -> Cost:
        largest = max(x.nbytes // x.itemsize for x in (out, *operands))
        return Cost(2 * terms * out.numel() or largest, sum(x.nbytes for x in (out, *operands)))

    wait()
    return observe(watch, name, tuple(tuple(x.shape) for x in operands), work, cost)


def launching(device: torch.device) -> Any:
    """A block in which our own kernels, which the engine needs only for checks, run on `device`."""
    return torch.get_device_module(device).device(device)


def check_later(valid: torch.Tensor, message: str) -> None:
    with launching(valid.device):
        _device.load("Tensor", "nervure._device.checks").later(valid, message)


def adopted(tensor: torch.Tensor) -> torch.Tensor:
    """A user's PyTorch tensor as a `Tensor` may hold it."""
    if (
        tensor.device.type != _device.KIND
        or tensor.layout is not torch.strided
        or tensor.dtype not in NUMPY_DTYPES
        or tensor.is_complex()
    ):
        raise DTypeError(
            f"A tensor holds dense booleans, integers or floats on the CPU or a GPU, got {tensor.dtype} with "
            f"layout {tensor.layout} on {tensor.device}."
        )
    if tensor.requires_grad:
        raise DTypeError(
            "A Tensor would drop the gradient of a PyTorch tensor that requires grad. Use detach()."
        )
    return tensor


def from_dlpack(x: Any) -> torch.Tensor:
    return adopted(torch.from_dlpack(x))


@guarded
def moved(a: Any, device: torch.device | None) -> Any:
    """`a` on another device, or with None on the host. Only a copy to the host waits."""
    return tensors.download(a) if device is None else tensors.upload(a, device)


@guarded
def copy(a: torch.Tensor, dtype: np.dtype[Any]) -> torch.Tensor:
    return a.to(DTYPES[dtype], copy=True, memory_format=torch.contiguous_format)


@guarded
def empty(shape: Any, dtype: np.dtype[Any], device: torch.device) -> torch.Tensor:
    return torch.empty(outline(shape).shape, dtype=DTYPES[dtype], device=device)


@guarded
def full(shape: Any, value: np.ndarray, device: torch.device) -> torch.Tensor:
    """`value`, in its own dtype, repeated to `shape`."""
    out = empty(shape, value.dtype, device)
    if value.ndim:
        return out.copy_(moved(value, device).expand(np.broadcast_to(value, out.shape).shape))
    bits(out).fill_(value.view(f"i{value.itemsize}").item() if out.dtype in SIGNED else value.item())
    return out


def resident(a: Any, device: torch.device) -> torch.Tensor:
    """An operand as a tensor, for a function of PyTorch's that takes no number."""
    return full((), a, device) if isinstance(a, np.ndarray) else a


def outline(shape: Any) -> np.ndarray:
    """An array that takes no memory, on which NumPy checks a shape and words its error."""
    return np.empty(shape, [])


def bits(a: torch.Tensor) -> torch.Tensor:
    """The same memory in a dtype that every function which only moves elements takes."""
    return a.view(SIGNED[a.dtype]) if a.dtype in SIGNED else a


def labelled(a: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """The inverse of `bits`."""
    return a.view(like.dtype) if like.dtype in SIGNED else a


def computable(name: str, a: torch.Tensor) -> torch.Tensor:
    """The same values in a dtype that PyTorch has arithmetic for."""
    if a.dtype is torch.uint64:
        raise DTypeError(f"{name} is not defined for uint64 on a GPU. Convert with long().")
    return a.long() if a.dtype in SIGNED else a


def is_writable(a: torch.Tensor) -> bool:
    """A broadcast view is not: several of its elements are one place in memory."""
    return a.is_contiguous() or all(step or n == 1 for n, step in zip(a.shape, a.stride(), strict=True))


def is_sole_holder(a: torch.Tensor) -> bool:
    """Whether no other tensor views the memory of `a`, which is contiguous."""
    storage = a.untyped_storage()  # the second holder
    return a._base is None and a.is_contiguous() and torch._C._storage_Use_Count(storage._cdata) == 2
