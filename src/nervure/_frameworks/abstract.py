"""Arrays that have only a shape and a dtype, and the bridge on which a function tells those of its results.

The function runs for real later, and makes every check then. So a size that is not known yet may answer any
question in the way that lets the function go on.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from nervure._op import UNKNOWN, Array, Op, Spec
from nervure.errors import DTypeError


class _Open(int):
    """A size that is not known. It agrees with any other, and is neither tiny nor over a limit."""

    def _same(self, other: Any) -> Any:
        return self if isinstance(other, int | np.integer) else NotImplemented

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __floordiv__ = __rfloordiv__ = _same
    __hash__ = object.__hash__  # so that no cache takes it for a real size

    def __neg__(self) -> _Open:
        return _Open(-int(self))

    def __mod__(self, other: Any) -> int:
        return 0

    __rmod__ = __mod__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Open) or (isinstance(other, int | np.integer) and int(other) > 1)

    def __ne__(self, other: object) -> bool:
        return False

    def __repr__(self) -> str:
        return "None"


OPEN = _Open(1 << 12)


def known(size: int) -> int | None:
    return None if isinstance(size, _Open) else int(size)


def _broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    rank = max(map(len, shapes))
    columns = zip(*[(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes], strict=True)
    return tuple(next((n for n in sizes if known(n) not in (None, 1)), max(sizes)) for sizes in columns)


def derived(shape: Sequence[int], dtype: Any, *operands: Any) -> Abstract:
    """An array that is computed from `operands`, and passes its gradient to them."""
    sources = [x.sources for x in operands if isinstance(x, Abstract)]
    return Abstract(shape, dtype, frozenset().union(*sources))


def _elementwise(*operands: Any, dtype: Any = None) -> Abstract:
    arrays = [x for x in operands if hasattr(x, "shape")]
    if dtype is None:
        fractional = any(isinstance(x, float) for x in operands) and arrays[0].dtype.kind in "biu"
        dtype = np.float32 if fractional else max((x.dtype for x in arrays), key=_rank)
    return derived(_broadcast(*[x.shape for x in arrays]), dtype, *operands)


def _rank(dtype: np.dtype) -> tuple[bool, int]:
    return dtype.kind not in "biu", dtype.itemsize


def _compared(*operands: Any) -> Abstract:
    return detach(_elementwise(*operands, dtype=bool))


def _reduced(x: Abstract, axis: Any = None, keepdims: bool = False) -> Abstract:
    axes = range(x.ndim) if axis is None else [i % x.ndim for i in np.atleast_1d(axis)]
    shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes]
    return derived(shape, x.dtype, x)


class Abstract:
    """`sources` numbers the inputs of the function that this array's gradient would reach."""

    __array_ufunc__ = None  # NumPy leaves its operators to the methods below

    def __init__(self, shape: Sequence[int], dtype: Any, sources: frozenset[int] = frozenset()) -> None:
        self.shape, self.dtype, self.sources = tuple(shape), np.dtype(dtype), sources
        self.ndim = len(self.shape)

    def item(self) -> Any:
        return OPEN if self.dtype.kind in "iu" else 1.0

    def reshape(self, *shape: Any) -> Abstract:
        sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
        rest = math.prod(self.shape) // max(math.prod(n for n in sizes if n >= 0), 1)
        return derived([rest if n < 0 else n for n in sizes], self.dtype, self)

    def swapaxes(self, first: int, second: int) -> Abstract:
        shape = list(self.shape)
        shape[first], shape[second] = shape[second], shape[first]
        return derived(shape, self.dtype, self)

    def __getitem__(self, key: Any) -> Abstract:
        parts, sizes, shape = key if isinstance(key, tuple) else (key,), list(self.shape), []
        skipped = self.ndim - sum(part is not None and part is not ... for part in parts)
        for part in parts:
            if part is None:
                shape.append(1)
            elif part is ...:
                shape += [sizes.pop(0) for _ in range(skipped)]
            elif isinstance(part, slice):
                size = sizes.pop(0)
                unknown = any(isinstance(n, _Open) for n in (size, part.start, part.stop))
                shape.append(OPEN if unknown else len(range(size)[part]))
            else:
                sizes.pop(0)
                shape += getattr(part, "shape", ())
        return derived([*shape, *sizes], self.dtype, self)

    sum = mean = _reduced
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _elementwise
    __pow__ = __neg__ = __and__ = __or__ = __invert__ = _elementwise
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _compared  # type: ignore[assignment]


def _joined(arrays: Sequence[Any], axis: int = 0) -> Abstract:
    shape = list(arrays[0].shape)
    shape[axis] = sum(x.shape[axis] for x in arrays)
    return derived(shape, arrays[0].dtype, *arrays)


def _stacked(arrays: Sequence[Any], axis: int = 0) -> Abstract:
    shape = list(arrays[0].shape)
    shape.insert(axis % (len(shape) + 1), len(arrays))
    return derived(shape, arrays[0].dtype, *arrays)


def _made(shape: Any, *fill: Any, dtype: Any = np.float32) -> Abstract:
    return Abstract(shape if isinstance(shape, tuple | list) else (shape,), dtype)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": _elementwise,
    "arange": lambda count, dtype=np.int64: Abstract((count,), dtype),
    "astype": lambda x, dtype, copy=True: derived(x.shape, dtype, x),
    "broadcast_arrays": lambda *xs: [derived(_elementwise(*xs).shape, x.dtype, x) for x in xs],
    "concat": _joined,
    "flip": lambda x, axis: x,
    "full": _made,
    "linspace": lambda first, last, count, dtype: Abstract((count,), dtype),
    "max": _reduced,
    "permute_dims": lambda x, axes: derived([x.shape[axis] for axis in axes], x.dtype, x),
    "reshape": Abstract.reshape,
    "stack": _stacked,
    "sum": _reduced,
    "where": _elementwise,
    "zeros": _made,
}

NAME = "abstract"
TEAM = None
namespace = SimpleNamespace(
    **_FUNCTIONS, **{name: np.dtype(name) for name in ("float32", "float64", "int32", "int64")}
)


def run(op: Op, arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
    def described(x: Any) -> Any:
        if isinstance(x, tuple):
            return type(x)(*map(described, x))
        return None if x is None else Spec(x.shape, x.dtype)

    specs = op.describe(*map(described, arrays), **attributes)
    results = tuple(
        derived([OPEN if n < 0 and n == UNKNOWN else n for n in shape], dtype, *arrays)
        for shape, dtype in ([specs] if op.single else specs)
    )
    return results[0] if op.single else results


def needs_grad(array: Array) -> bool:
    return False


def from_numpy(array: Array) -> Array:
    return Abstract(array.shape, array.dtype) if isinstance(array, np.ndarray) else array


def to_numpy(array: Array) -> np.ndarray:
    if isinstance(array, Abstract):
        raise DTypeError(
            f"this needs the values of a {array.dtype} array of shape {array.shape}, which is being traced. "
            "Make the call outside tf.function."
        )
    return np.asarray(array)


def detach(array: Array) -> Array:
    return Abstract(array.shape, array.dtype) if isinstance(array, Abstract) else array


constant = detach


def assign(target: Array, result: Array) -> None:
    """Nothing has values yet."""


def seed() -> Abstract:
    return Abstract((1,), np.int64)
