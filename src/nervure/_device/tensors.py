"""PyTorch tensors as NumPy arrays and back, and the copies between the host and a GPU."""

from functools import cache
from typing import Any

import numpy as np
import torch

from nervure._device import faults
from nervure._op import Spec
from nervure._runtime.precision import BFLOAT16
from nervure.errors import DTypeError, TooLargeError

DTYPES = {dtype: getattr(torch, dtype.name) for dtype in (*map(np.dtype, "?BHIQbhiqefdFD"), BFLOAT16)}
NUMPY_DTYPES = {theirs: ours for ours, theirs in DTYPES.items()}
_OVERLAPPED_BYTES = 1 << 20  # a smaller copy is over before a change of streams would pay
_MOST_PINNED = 1 << 28  # bytes; PyTorch never gives pinned memory back


class OutOfMemory(TooLargeError, torch.OutOfMemoryError):
    """Programs that catch PyTorch's error, to try a smaller batch, catch this too."""


def explained(error: torch.OutOfMemoryError) -> OutOfMemory:
    advice = "The GPU is out of memory. Use a smaller batch, sampling or half precision."
    return error if isinstance(error, OutOfMemory) else OutOfMemory(f"{advice} {error}")


def tensor_over(array: np.ndarray) -> torch.Tensor:
    """The same memory. The array must be writable, with no negative stride."""
    if array.dtype.type is BFLOAT16.type:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def tensor_of(array: np.ndarray) -> torch.Tensor:
    """The same memory, if PyTorch can represent it, and otherwise a copy."""
    awkward = not array.flags.writeable or min(array.strides, default=0) < 0
    return tensor_over(array.copy() if awkward else array)


def array_over(tensor: torch.Tensor) -> np.ndarray:
    """The memory of a tensor on the host."""
    if tensor.dtype is torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(BFLOAT16)
    return tensor.numpy(force=True)


def spec_of(tensor: torch.Tensor) -> Spec:
    if tensor.dtype not in NUMPY_DTYPES:
        raise DTypeError(f"nervure's kernels cannot read {tensor.dtype}. Convert it with .float().")
    return Spec(tuple(tensor.shape), NUMPY_DTYPES[tensor.dtype])


def wide(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which floats of `dtype` are added up."""
    return torch.float64 if dtype is torch.float64 else torch.float32


def empty(spec: Spec, device: torch.device) -> torch.Tensor:
    return torch.empty(spec.shape, dtype=DTYPES[spec.dtype], device=device)


def upload(array: Any, device: torch.device) -> torch.Tensor:
    """An array or tensor on `device`. The host waits only for a huge one, and may change its own at once."""
    try:
        return _uploaded(array if isinstance(array, torch.Tensor) else tensor_of(np.asarray(array)), device)
    except torch.OutOfMemoryError as error:
        raise explained(error) from None


def _uploaded(array: torch.Tensor, device: torch.device) -> torch.Tensor:
    if not array.is_cpu or array.nbytes > _MOST_PINNED:
        return array.to(device)
    # From pageable memory the copy would wait for the stream.
    staged = torch.empty(array.shape, dtype=array.dtype, device="cpu", pin_memory=True).copy_(array)
    if staged.nbytes < _OVERLAPPED_BYTES:
        return staged.to(device, non_blocking=True)
    # On a stream of its own it runs beside the kernels already queued, such as the last step's.
    driver, copier = torch.get_device_module(device), _copier(device)
    reader = driver.current_stream(device)
    with driver.stream(copier):
        copied = staged.to(device, non_blocking=True)
    copied.record_stream(reader)
    reader.wait_stream(copier)
    return copied


@cache
def _copier(device: torch.device) -> Any:
    return torch.get_device_module(device).Stream(device)


def download(tensor: torch.Tensor) -> np.ndarray:
    """A copy on the host, which waits for the stream. An op calls it only to learn an output's size."""
    values = array_over(tensor.detach().cpu())
    faults.poll()
    return values
