"""Functions that make tensors. The default floating dtype is float32."""

from typing import Any

import numpy as np

from nervure._autograd import _arrays, _gpu
from nervure._autograd._operands import FLOAT32, as_dtype, astype, moved, operand, to_array, wrap
from nervure._autograd._tensor import Tensor
from nervure._device import is_resident, resolve
from nervure.errors import ArgumentError

_DLPACK_GPUS = (2, 10)  # its numbers for the memory of CUDA and of ROCm


def _viewed(obj: Any, dtype: Any) -> Tensor:
    if isinstance(obj, Tensor):
        return obj
    return wrap(_gpu.memory.adopted(obj) if is_resident(obj) else to_array(obj, dtype))


def tensor(data: Any, *, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """A new leaf tensor that holds a copy of `data`: a number, nested lists, an array or a tensor.

    Unless `dtype` is given, Python floats become float32 and arrays keep their dtype. Unless `device` is
    given, the copy is made where `data` is.
    """
    source = data._data if isinstance(data, Tensor) else data
    if device is not None or is_resident(source):
        return asarray(source, dtype=dtype, device=device, copy=True).requires_grad_(requires_grad)
    array = to_array(source, dtype)
    return wrap(_arrays.copy(array, array.dtype)).requires_grad_(requires_grad)


def asarray(obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Tensor:
    """`obj` as a tensor, sharing its memory where possible. A tensor stays on the tape."""
    x = _viewed(obj, dtype)
    if copy is False:
        given = obj.dtype if isinstance(obj, np.ndarray) else x.dtype
        shared = isinstance(obj, Tensor | np.ndarray) or is_resident(obj)
        stays = device is None or resolve("asarray", device) == _arrays.gpu_of(x._data)
        if not (shared and stays and (dtype is None or dtype == given)):
            raise ArgumentError(f"asarray: this {type(obj).__name__} needs a copy, but copy is False.")
    return astype(x, x.dtype if dtype is None else dtype, copy=bool(copy), device=device)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of another library's array."""
    on_gpu = hasattr(x, "__dlpack_device__") and x.__dlpack_device__()[0] in _DLPACK_GPUS
    if on_gpu:
        resolve("from_dlpack", x.__dlpack_device__()[1])
    return asarray(_gpu.memory.from_dlpack(x) if on_gpu else np.from_dlpack(x), device=device, copy=copy)


def _dtype(dtype: Any, default: Any = FLOAT32) -> np.dtype[Any]:
    return as_dtype(default if dtype is None else dtype)


def _like(x: Tensor, dtype: Any, device: Any) -> dict[str, Any]:
    return {"dtype": _dtype(dtype, x.dtype), "device": _arrays.gpu_of(x._data) if device is None else device}


def empty(shape: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """An uninitialised tensor."""
    if gpu := resolve("empty", device):
        return wrap(_gpu.memory.empty(shape, _dtype(dtype), gpu))
    return wrap(np.empty(shape, _dtype(dtype)))


def zeros(shape: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """A tensor of zeros."""
    if gpu := resolve("zeros", device):
        return wrap(_gpu.memory.full(shape, np.zeros((), _dtype(dtype)), gpu))
    return wrap(np.zeros(shape, _dtype(dtype)))


def ones(shape: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """A tensor of ones."""
    if gpu := resolve("ones", device):
        return wrap(_gpu.memory.full(shape, np.ones((), _dtype(dtype)), gpu))
    return wrap(np.ones(shape, _dtype(dtype)))


def full(shape: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """A tensor filled with one number."""
    value = to_array(fill_value, dtype)
    if gpu := resolve("full", device):
        return wrap(_gpu.memory.full(shape, value, gpu))
    return wrap(np.full(shape, value))


def empty_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """An uninitialised tensor with the shape, dtype and device of `x`."""
    x = operand(x)
    return empty(x.shape, **_like(x, dtype, device))


def full_like(x: Any, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """One number, in the shape and dtype of `x` and on its device."""
    x = operand(x)
    return full(x.shape, fill_value, **_like(x, dtype, device))


def zeros_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Zeros with the shape, dtype and device of `x`."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Ones with the shape, dtype and device of `x`."""
    return full_like(x, 1, dtype=dtype, device=device)


def arange(
    start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None
) -> Tensor:
    """The numbers from `start` up to but not including `stop`, `step` apart."""
    gpu = resolve("arange", device)
    span = (0, start, step) if stop is None else (start, stop, step)
    if gpu and step and all(type(n) is int for n in span):
        return wrap(_gpu.arrays.arange(*span, _dtype(dtype, np.int64), gpu))
    values = np.arange(start, stop, step)
    default = FLOAT32 if values.dtype.kind == "f" else values.dtype
    return moved(wrap(values.astype(_dtype(dtype, default), copy=False)), gpu)


def linspace(
    start: float, stop: float, /, num: int, *, dtype: Any = None, device: Any = None, endpoint: bool = True
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`."""
    values = np.linspace(start, stop, num, endpoint=endpoint, dtype=_dtype(dtype))
    return moved(wrap(values), resolve("linspace", device))


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None
) -> Tensor:
    """A matrix with ones on diagonal `k`."""
    if gpu := resolve("eye", device):
        return wrap(_gpu.arrays.eye(n_rows, n_rows if n_cols is None else n_cols, k, _dtype(dtype), gpu))
    return wrap(np.eye(n_rows, n_cols, k, _dtype(dtype)))
