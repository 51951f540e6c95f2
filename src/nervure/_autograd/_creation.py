"""Functions that make tensors. The default floating dtype is float32."""

from typing import Any

import numpy as np

from nervure._autograd import _arrays
from nervure._autograd._operands import FLOAT32, as_dtype, astype, check_device, operand, to_array, wrap
from nervure._autograd._tensor import Tensor
from nervure.errors import ArgumentError


def tensor(data: Any, *, dtype: Any = None, requires_grad: bool = False) -> Tensor:
    """A new leaf tensor that holds a copy of `data`: a number, nested lists, an array or a tensor.

    Unless `dtype` is given, Python floats become float32 and arrays keep their dtype.
    """
    array = to_array(data._data if isinstance(data, Tensor) else data, dtype)
    return wrap(_arrays.copy(array, array.dtype)).requires_grad_(requires_grad)


def asarray(obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Tensor:
    """`obj` as a tensor, sharing its memory where possible. A tensor stays on the tape."""
    check_device(device)
    if copy is False and not (isinstance(obj, Tensor | np.ndarray) and (dtype is None or dtype == obj.dtype)):
        raise ArgumentError(f"asarray: this {type(obj).__name__} needs a copy, but copy is False.")
    x = obj if isinstance(obj, Tensor) else wrap(to_array(obj, dtype))
    return astype(x, x.dtype if dtype is None else dtype, copy=bool(copy))


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of another library's array."""
    return asarray(np.from_dlpack(x), device=device, copy=copy)


def _dtype(dtype: Any, device: Any, default: Any = FLOAT32) -> np.dtype[Any]:
    check_device(device)
    return as_dtype(default if dtype is None else dtype)


def empty(shape: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """An uninitialised tensor."""
    return wrap(np.empty(shape, _dtype(dtype, device)))


def zeros(shape: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """A tensor of zeros."""
    return wrap(np.zeros(shape, _dtype(dtype, device)))


def ones(shape: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """A tensor of ones."""
    return wrap(np.ones(shape, _dtype(dtype, device)))


def full(shape: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """A tensor filled with one number."""
    check_device(device)
    return wrap(np.full(shape, to_array(fill_value, dtype)))


def empty_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """An uninitialised tensor with the shape and dtype of `x`."""
    x = operand(x)
    return empty(x.shape, dtype=_dtype(dtype, device, x.dtype))


def full_like(x: Any, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """One number, in the shape and dtype of `x`."""
    x = operand(x)
    return full(x.shape, fill_value, dtype=_dtype(dtype, device, x.dtype))


def zeros_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Zeros with the shape and dtype of `x`."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Ones with the shape and dtype of `x`."""
    return full_like(x, 1, dtype=dtype, device=device)


def arange(
    start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None
) -> Tensor:
    """The numbers from `start` up to but not including `stop`, `step` apart."""
    values = np.arange(start, stop, step)
    default = FLOAT32 if values.dtype.kind == "f" else values.dtype
    return wrap(values.astype(_dtype(dtype, device, default), copy=False))


def linspace(
    start: float, stop: float, /, num: int, *, dtype: Any = None, device: Any = None, endpoint: bool = True
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`."""
    return wrap(np.linspace(start, stop, num, endpoint=endpoint, dtype=_dtype(dtype, device)))


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None
) -> Tensor:
    """A matrix with ones on diagonal `k`."""
    return wrap(np.eye(n_rows, n_cols, k, _dtype(dtype, device)))
