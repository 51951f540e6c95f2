"""Turning arguments into tensors on one device, dtypes and axes, and PyTorch's rules of promotion."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from nervure import _device
from nervure._autograd import _arrays, _gpu
from nervure._autograd._arrays import FLOATING, gpu_of
from nervure._autograd._tape import track
from nervure._autograd._tensor import Tensor
from nervure._runtime.precision import BFLOAT16, HALVES
from nervure.errors import ArgumentError, DTypeError

DType = np.dtype[Any]
Axes = int | Sequence[int] | None

FLOAT32, INT64, BOOL = np.dtype(np.float32), np.dtype(np.int64), np.dtype(np.bool_)
_RANK = {"b": 0, "u": 1, "i": 1, "f": 2, "V": 2}
_SCALARS = (float, int, np.floating, np.integer, np.bool_, BFLOAT16.type)

wrap = Tensor._wrap


def as_dtype(dtype: Any) -> DType:
    """The NumPy dtype that `dtype` names, if a tensor can hold it."""
    try:
        found = np.dtype(dtype)
    except TypeError:
        raise DTypeError(f"dtype must be a NumPy dtype, such as 'float32', got {dtype!r}.") from None
    if found.kind not in "buif" and found != BFLOAT16:
        raise DTypeError(f"A tensor holds booleans, integers or floats, got dtype {found}.")
    return found if found.isnative else found.newbyteorder("=")


@_arrays.quiet
def to_array(data: Any, dtype: Any = None) -> _arrays.Array:
    """`data` as an array, shared where possible. Python floats become float32."""
    try:
        array = np.asarray(data, None if dtype is None else as_dtype(dtype))
    except (ValueError, OverflowError) as error:
        raise ArgumentError(f"Cannot make a tensor of this {type(data).__name__}: {error}") from None
    first = data
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if dtype is None and array.dtype.kind == "f" and not hasattr(first, "dtype"):
        return array.astype(FLOAT32)
    return array.astype(as_dtype(array.dtype), copy=False)


def operand(x: Any) -> Tensor:
    """`x` as a tensor for the length of one op."""
    if isinstance(x, Tensor):
        return x
    out = wrap(
        to_array(x) if isinstance(x, ndarray) or not _device.is_resident(x) else _gpu.memory.adopted(x)
    )
    out._borrowed = True
    return out


def moved(x: Tensor, device: Any) -> Tensor:
    """`x` on a resolved device, where None is the host. Its gradient comes back to where it is now."""
    home = gpu_of(x._data)
    if home == device:
        return x
    return track("to", wrap(_gpu.memory.moved(x._data, device)), x, lambda g: moved(g, home))


def together(*operands: Any) -> Sequence[Any]:
    """Tensors and scalars on one device. Arrays follow tensors, and a 0-D constant stays on the host."""
    for x in operands:
        if isinstance(x, Tensor) and not isinstance(x._data, ndarray):
            return [_beside(y, x._data.device) if isinstance(y, Tensor) else y for y in operands]
    return operands


def _beside(x: Tensor, device: Any) -> Tensor:
    home = gpu_of(x._data)
    if home == device or (home is None and x._node is None and not x.ndim):
        return x
    if home is None and (x._borrowed or not x.ndim):
        return moved(x, device)
    raise DTypeError(f"The tensors must be on one device, got {device} and {x.device}. Use .to(device).")


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    """`x` in `dtype`, and on `device` if that is given. Gradients flow between floating dtypes."""
    x, dtype = operand(x), as_dtype(dtype)
    if device is not None and (there := moved(x, _device.resolve("to", device))) is not x:
        x, copy = there, False
    if not copy and x.dtype == dtype:
        return x
    return track("astype", wrap(_arrays.copy(x._data, dtype)), x, lambda grad: grad)


def floating(x: Any) -> Tensor:
    """`x`, in float32 unless it is floating already."""
    x = operand(x)
    return x if x.dtype.kind in FLOATING else astype(x, FLOAT32)


def widened(x: Any) -> Tensor:
    """`x`, in float32 if it is half."""
    x = operand(x)
    return astype(x, FLOAT32) if x.dtype in HALVES else x


def unrounded(given: Any, promoted: Tensor) -> Tensor:
    """An operand that `promote` made half. A single number stays float32, in which it is computed with."""
    if promoted.ndim or getattr(given, "dtype", None) is promoted.dtype:
        return promoted
    return (
        wrap(to_array(given, FLOAT32)) if isinstance(given, _SCALARS) else astype(given, FLOAT32, copy=False)
    )


def in_float32(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A function of several steps, made to round its result once if its first argument is half."""

    @functools.wraps(function)
    def call(x: Any, /, *arguments: Any, **options: Any) -> Tensor:
        x = operand(x)
        if x.dtype not in HALVES:
            return function(x, *arguments, **options)
        return astype(function(widened(x), *arguments, **options), x.dtype)

    return call


def _join(a: DType, b: DType) -> DType:
    if _RANK[a.kind] != _RANK[b.kind]:
        return a if _RANK[a.kind] > _RANK[b.kind] else b
    return FLOAT32 if a != b and {a, b} == HALVES else np.promote_types(a, b)


def result_type(*items: Any) -> DType:
    """The dtype of an op on these tensors, dtypes and scalars.

    Tensors with axes outrank 0-D tensors, which outrank scalars. The outranked count only when they are of
    a higher kind (bool, then integer, then floating).
    """
    tiers: dict[int, DType] = {}
    for item in items:
        if isinstance(item, _SCALARS):
            tier, dtype = 2, (BOOL, INT64, FLOAT32)[_RANK.get(np.dtype(type(item)).kind, 1)]
        elif isinstance(item, Tensor | np.ndarray):
            tier, dtype = int(item.ndim == 0), item.dtype
        else:
            tier, dtype = 0, as_dtype(item)
        tiers[tier] = _join(tiers[tier], dtype) if tier in tiers else dtype
    return max((tiers[tier] for tier in sorted(tiers)), key=lambda dtype: _RANK[dtype.kind])


def promote(a: Any, b: Any, to_float: bool = False) -> tuple[Tensor, Tensor]:
    """Two operands as tensors, `together`, of their common dtype, which `to_float` makes a floating one."""
    if isinstance(a, Tensor):
        left = a._data
        dtype = left.dtype if (hosted := isinstance(left, ndarray)) else a.dtype
        if isinstance(b, Tensor):
            right = b._data
            near = isinstance(right, ndarray) if hosted else left.device == gpu_of(right)
            if near and left.dtype == right.dtype and (not to_float or dtype.kind in FLOATING):
                return a, b
        elif isinstance(b, _SCALARS) and dtype.kind in FLOATING:
            return a, wrap(np.asarray(b, dtype))
    elif isinstance(a, _SCALARS) and isinstance(b, Tensor) and (dtype := b.dtype).kind in FLOATING:
        return wrap(np.asarray(a, dtype)), b
    pair = together(*[x if isinstance(x, _SCALARS) else operand(x) for x in (a, b)])
    dtype = result_type(*pair)
    if to_float and dtype.kind not in FLOATING:
        dtype = FLOAT32
    a, b = (astype(x, dtype, copy=False) if isinstance(x, Tensor) else wrap(to_array(x, dtype)) for x in pair)
    return a, b


def axis_index(name: str, axis: int, ndim: int) -> int:
    """`axis` counted from the front."""
    if not -ndim <= operator.index(axis) < ndim:
        raise ArgumentError(f"{name}: axis {axis} is out of range for {ndim} dimensions.")
    return int(axis) % ndim


def axis_tuple(name: str, axis: Axes, ndim: int) -> tuple[int, ...]:
    """Distinct axes counted from the front. None means all."""
    if axis is None:
        return tuple(range(ndim))
    if not isinstance(axis, tuple | list):
        return (axis_index(name, axis, ndim),)  # type: ignore[arg-type]
    axes = tuple(axis_index(name, one, ndim) for one in axis)
    if len(set(axes)) != len(axes):
        raise ArgumentError(f"{name}: axes must be distinct, got {axis}.")
    return axes
