"""Reading and writing by index, with NumPy's meaning of an index."""

from typing import Any

import numpy as np
from numpy import ndarray

from nervure._autograd import _arrays, _gpu
from nervure._autograd._elementwise import where
from nervure._autograd._operands import axis_index, operand, together, widened, wrap
from nervure._autograd._shapes import reshape, view
from nervure._autograd._tape import mode, record, track
from nervure._autograd._tensor import Tensor
from nervure._device import is_resident
from nervure.errors import ArgumentError, DTypeError

Key = Any  # a tuple of NumPy's parts, or on a GPU a `_gpu.indexing.Key`


def _apart(x: Tensor, index: Any) -> DTypeError:
    return DTypeError(f"The tensor is on {x.device}, but its index is on {index.device}. Use .to(device).")


def as_key(x: Tensor, key: Any, *, keep: bool) -> Key:
    """An index into `x`. A key to `keep` on the tape has its own copy of each array."""
    parts = list(key) if isinstance(key, tuple) else [key]
    hosted = isinstance(x._data, ndarray)
    for i, part in enumerate(parts):
        if isinstance(part, slice):
            if keep:
                bounds = part.start, part.stop, part.step
                parts[i] = slice(*(n if n is None else n.__index__() for n in bounds))
        elif not (part is None or part is Ellipsis or isinstance(part, int | np.integer)):
            part = parts[i] = part._data if isinstance(part, Tensor) else part
            if not isinstance(part, ndarray) and is_resident(part):
                if hosted or part.device != x._data.device:
                    raise _apart(x, part)
                continue
            if not hosted and isinstance(part, _gpu.indexing.Trusted):
                continue
            array = np.array(part, copy=keep or None)
            if array.dtype.kind not in "biu" and (array.size or hasattr(part, "dtype")):
                raise DTypeError(f"An index array must hold integers or booleans, got {array.dtype}.")
            parts[i] = array if array.dtype.kind == "b" else array.astype(np.intp, copy=False)
    return tuple(parts) if hosted else _gpu.indexing.Key(parts, x.shape, x._data.device, keep)


def getitem(x: Tensor, key: Any) -> Tensor:
    """`x[key]`: a view for integers and slices, a copy for index arrays and masks."""
    return _gather(x, as_key(x, key, keep=x._node is not None and mode.enabled))


def _gather(x: Tensor, key: Key) -> Tensor:
    shape = x.shape
    data = _arrays.gather(x._data, key) if type(key) is tuple else key.gather(x._data)
    return view("indexing", data, x, lambda g: _scatter_add(g, key, shape))


def _scatter_add(x: Tensor, key: Key, shape: tuple[int, ...]) -> Tensor:
    data = _arrays.scatter_add(x._data, key, shape) if type(key) is tuple else key.scatter_add(x._data, shape)
    return track("indexing", wrap(data), x, lambda g: _gather(g, key))


@_arrays.quiet
def store(array: Any, key: Key, values: Any) -> None:
    """`array[key] = values`."""
    try:
        if type(key) is tuple:
            array[key] = values
        else:
            key.store(array, values)
    except ValueError as error:
        raise ArgumentError(f"Assignment to a tensor of shape {tuple(array.shape)}: {error}") from None


def replaced(x: Tensor, key: Key, values: Tensor) -> Tensor:
    """A copy of `x` with `values` at `key`."""
    out = wrap(_arrays.copy(x._data, x.dtype))
    store(out._data, key, values._data)
    if not (mode.enabled and (x.requires_grad or values.requires_grad)):
        return out
    ndim = values.ndim

    def backward(grads: Any, saved: Any, needs: tuple[bool, ...]) -> list[Tensor | None]:
        (g,) = grads
        return [
            replaced(g, key, operand(0)) if needs[0] else None,
            _written_gradient(g, key, ndim) if needs[1] else None,
        ]

    record("item assignment", (out,), (x, values), (), backward)
    return out


def _written_gradient(g: Tensor, key: Key, ndim: int) -> Tensor:
    picked = _gather(g, key)
    # Of several values written to one place, only the one that stayed has an effect.
    if type(key) is not tuple:
        picked = where(wrap(key.stayed(g._data)), picked, 0) if key.repeats else picked
    elif any(map(_arrays.is_integer_array, key)):
        turns, last = np.arange(picked.numel()).reshape(picked.shape), np.empty(g.shape, np.intp)
        last[key] = turns
        picked = where(last[key] == turns, picked, 0)
    return reshape(picked, (1,) * (ndim - picked.ndim) + picked.shape)  # values may have extra unit axes


def _integers(name: str, indices: Any) -> Tensor:
    indices = operand(indices)
    if indices.dtype.kind not in "iu":
        raise DTypeError(f"{name}: indices must be integers, got {indices.dtype}.")
    return indices


def take(x: Any, indices: Any, /, *, axis: int | None = None) -> Tensor:
    """The slices of `x` at `indices` along `axis`, or elements of the flattened `x` if that is None."""
    indices = _integers("take", indices)
    return _taken(_with(x, indices), indices, axis)


def _with(x: Any, indices: Tensor) -> Tensor:
    """`x` as a tensor. An array follows its indices."""
    return x if isinstance(x, Tensor) else together(operand(x), indices)[0]


def _taken(x: Tensor, indices: Any, axis: int | None) -> Tensor:
    x = reshape(x, (-1,)) if axis is None else x
    return x[(*[slice(None)] * axis_index("take", axis or 0, x.ndim), indices)]


def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> Tensor:
    """Elements of `x` chosen along `axis` by `indices`, which has as many axes as `x`."""
    indices = _integers("take_along_axis", indices)
    x = _with(x, indices)
    if indices.ndim != x.ndim:
        raise ArgumentError(f"take_along_axis: indices need {x.ndim} axes, got shape {indices.shape}.")
    axis = axis_index("take_along_axis", axis, x.ndim)
    others, gpu = (*x.shape[:axis], 1, *x.shape[axis + 1 :]), _arrays.gpu_of(x._data)
    key: list[Any] = _gpu.indexing.grid(others, gpu) if gpu else list(np.indices(others, sparse=True))
    key[axis] = indices
    return x[tuple(key)]


def repeat(x: Any, repeats: Any, /, *, axis: int | None = None) -> Tensor:
    """Each slice of `x` along `axis`, `repeats` times in a row."""
    repeats = _integers("repeat", repeats)
    x = _with(x, repeats)
    length = x.numel() if axis is None else x.shape[axis_index("repeat", axis, x.ndim)]
    if gpu := _arrays.gpu_of(x._data):
        return _taken(x, _gpu.indexing.repeated(length, repeats._data, gpu), axis)
    if _arrays.gpu_of(repeats._data):
        raise _apart(x, repeats)
    return _taken(x, np.repeat(np.arange(length), repeats._data), axis)


def nonzero(x: Any, /) -> tuple[Tensor, ...]:
    """For each axis, the positions of the elements that are not zero."""
    data = operand(x)._data
    return tuple(map(wrap, _arrays.library(data).nonzero(data)))


def argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The indices that sort `x` along `axis`. The order is always stable."""
    data = widened(operand(x).detach())._data  # NumPy does not put bfloat16's NaN last
    axis = axis_index("argsort", axis, data.ndim)
    if not isinstance(data, ndarray):
        return wrap(_gpu.arrays.argsort(data, axis, descending))
    if not descending:
        return wrap(np.argsort(data, axis, stable=True))
    return wrap(data.shape[axis] - 1 - np.flip(np.argsort(np.flip(data, axis), axis, stable=True), axis))


def sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """`x` sorted along `axis`."""
    return take_along_axis(x, argsort(x, axis=axis, descending=descending, stable=stable), axis=axis)
