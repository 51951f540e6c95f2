"""Reading and writing by index, with NumPy's meaning of an index."""

from typing import Any

import numpy as np

from nervure._autograd import _arrays
from nervure._autograd._elementwise import where
from nervure._autograd._operands import axis_index, operand, widened, wrap
from nervure._autograd._shapes import reshape, view
from nervure._autograd._tape import mode, record, track
from nervure._autograd._tensor import Tensor
from nervure.errors import ArgumentError, DTypeError

Key = tuple[Any, ...]


def as_key(key: Any, *, keep: bool) -> Key:
    """An index as a tuple of NumPy parts. A key to `keep` on the tape has its own copy of each array."""
    parts = list(key) if isinstance(key, tuple) else [key]
    for i, part in enumerate(parts):
        if isinstance(part, slice):
            if keep:
                bounds = part.start, part.stop, part.step
                parts[i] = slice(*(n if n is None else n.__index__() for n in bounds))
        elif not (part is None or part is Ellipsis or isinstance(part, int | np.integer)):
            array = np.array(part._data if isinstance(part, Tensor) else part, copy=keep or None)
            if array.dtype.kind not in "biu" and (array.size or hasattr(part, "dtype")):
                raise DTypeError(f"An index array must hold integers or booleans, got {array.dtype}.")
            parts[i] = array if array.dtype.kind == "b" else array.astype(np.intp, copy=False)
    return tuple(parts)


def getitem(x: Tensor, key: Any) -> Tensor:
    """`x[key]`: a view for integers and slices, a copy for index arrays and masks."""
    return _gather(x, as_key(key, keep=x._node is not None and mode.enabled))


def _gather(x: Tensor, key: Key) -> Tensor:
    shape = x.shape
    return view("indexing", _arrays.gather(x._data, key), x, lambda g: _scatter_add(g, key, shape))


def _scatter_add(x: Tensor, key: Key, shape: tuple[int, ...]) -> Tensor:
    return track("indexing", wrap(_arrays.scatter_add(x._data, key, shape)), x, lambda g: _gather(g, key))


@_arrays.quiet
def store(array: _arrays.Array, key: Key, values: _arrays.Array) -> None:
    """`array[key] = values`."""
    try:
        array[key] = values
    except ValueError as error:
        raise ArgumentError(f"Assignment to a tensor of shape {array.shape}: {error}") from None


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
    if any(map(_arrays.is_integer_array, key)):
        # Of several values written to one place, only the one that stayed has an effect.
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
    x = reshape(x, (-1,)) if axis is None else operand(x)
    return x[(*[slice(None)] * axis_index("take", axis or 0, x.ndim), _integers("take", indices))]


def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> Tensor:
    """Elements of `x` chosen along `axis` by `indices`, which has as many axes as `x`."""
    x, indices = operand(x), _integers("take_along_axis", indices)
    if indices.ndim != x.ndim:
        raise ArgumentError(f"take_along_axis: indices need {x.ndim} axes, got shape {indices.shape}.")
    axis = axis_index("take_along_axis", axis, x.ndim)
    key: list[Any] = list(np.indices((*x.shape[:axis], 1, *x.shape[axis + 1 :]), sparse=True))
    key[axis] = indices
    return x[tuple(key)]


def repeat(x: Any, repeats: Any, /, *, axis: int | None = None) -> Tensor:
    """Each slice of `x` along `axis`, `repeats` times in a row."""
    x = operand(x)
    length = x.numel() if axis is None else x.shape[axis_index("repeat", axis, x.ndim)]
    return take(x, np.repeat(np.arange(length), _integers("repeat", repeats)._data), axis=axis)


def nonzero(x: Any, /) -> tuple[Tensor, ...]:
    """For each axis, the positions of the elements that are not zero."""
    return tuple(map(wrap, np.nonzero(operand(x)._data)))


def argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The indices that sort `x` along `axis`. The order is always stable."""
    data = widened(operand(x).detach())._data  # NumPy does not put bfloat16's NaN last
    axis = axis_index("argsort", axis, data.ndim)
    if not descending:
        return wrap(np.argsort(data, axis, stable=True))
    return wrap(data.shape[axis] - 1 - np.flip(np.argsort(np.flip(data, axis), axis, stable=True), axis))


def sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """`x` sorted along `axis`."""
    return take_along_axis(x, argsort(x, axis=axis, descending=descending, stable=stable), axis=axis)
