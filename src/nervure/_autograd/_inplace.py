"""In-place operators and item assignment.

A write that involves no gradient goes to the tensor's memory, and is dated so that the tape notices it.
Any other is computed out of place and recorded, and the tensor then takes over the result.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from nervure._autograd import _arrays, _elementwise, _gpu, _indexing
from nervure._autograd._operands import astype, moved, operand, promote, to_array, wrap
from nervure._autograd._tape import mark_written, mode
from nervure._autograd._tensor import Tensor
from nervure._device import is_resident
from nervure._runtime.precision import HALVES
from nervure.errors import ArgumentError, DTypeError


def _is_recorded(x: Tensor, other: Any) -> bool:
    """Whether writing `other` to `x` goes on the tape. Raises if it can be done in neither way."""
    if not (mode.enabled and (x.requires_grad or (isinstance(other, Tensor) and other.requires_grad))):
        if not _arrays.is_writable(x._data):
            raise ArgumentError("This tensor is read-only, as a broadcast view is. Modify a clone().")
        return False
    if x.requires_grad and x.is_leaf:
        raise ArgumentError("A leaf that requires grad can be modified in place only under no_grad().")
    if x._is_view:
        raise ArgumentError(
            "An in-place op on a view cannot be recorded. "
            "Write `x[i] = x[i] + y` for `x[i] += y`, or modify a clone()."
        )
    return True


def _become(x: Tensor, result: Tensor) -> None:
    x._data, x._node, x._index = result._data, result._node, result._index


@_arrays.quiet
def update(name: str, x: Tensor, other: Any) -> Tensor:
    """Store the elementwise function `name` of `x` and `other` in `x`, and return `x`."""
    recorded = _is_recorded(x, other)
    a, b = promote(x, other, name == "divide")
    hosted = isinstance(x._data, ndarray)
    if hosted and not isinstance(b._data, ndarray):
        raise DTypeError(
            f"In-place {name}: the tensor is on cpu, but the other on {b.device}. Use .to(device)."
        )
    if not np.can_cast(a.dtype, x.dtype, "same_kind"):
        raise DTypeError(f"In-place {name} gives {a.dtype}, which a tensor of {x.dtype} cannot hold.")
    if b.shape != x.shape and (
        b.ndim > x.ndim or any(n not in (1, m) for n, m in zip(b.shape[::-1], x.shape[::-1], strict=False))
    ):
        raise ArgumentError(f"In-place {name}: shape {b.shape} cannot be broadcast to {x.shape}.")
    if recorded:
        _become(x, astype(getattr(_elementwise, name)(x, other), x.dtype, copy=False))
        return x
    if not hosted:
        if not _gpu.elementwise.updated(name, x._data, b._data):
            x._data.copy_(getattr(_elementwise, name)(x, other)._data)
    elif x.dtype in HALVES:
        _arrays.cast_into(x._data, getattr(_elementwise, name)(x, other)._data)
    else:
        getattr(np, name)(a._data, b._data, out=x._data)
    mark_written(x)
    return x


def assign(x: Tensor, result: Tensor) -> None:
    """`x[...] = result`, for a new result of the same shape. A recorded one is not copied."""
    if _is_recorded(x, result):
        _become(x, astype(result, x.dtype, copy=False))  # autocast may have changed the dtype
    else:
        setitem(x, ..., result)


def setitem(x: Tensor, key: Any, value: Any) -> None:
    """`x[key] = value`, which may be on another device."""
    given = isinstance(value, (Tensor, ndarray)) or is_resident(value)
    value = operand(value) if given else wrap(to_array(value, x.dtype))
    if not value.is_cpu or (not x.is_cpu and (value.ndim or value.requires_grad)):
        value = moved(value, _arrays.gpu_of(x._data))
    recorded = _is_recorded(x, value)
    key = _indexing.as_key(x, key, keep=recorded)
    if recorded:
        _become(x, _indexing.replaced(x, key, value))
    else:
        _indexing.store(x._data, key, value._data)
        mark_written(x)
