"""The elementwise functions on a GPU: PyTorch's, mended where they differ from NumPy's."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from nervure._autograd._gpu.arrays import may_share_memory
from nervure._autograd._gpu.memory import (
    SIGNED,
    bits,
    check_later,
    computable,
    device_of,
    guarded,
    labelled,
    reported,
    resident,
)
from nervure._device.tensors import DTYPES, NUMPY_DTYPES
from nervure._runtime.precision import HALVES

Function = Callable[..., torch.Tensor]

_HALVES = {DTYPES[dtype] for dtype in HALVES}
_NEGATIVE_POWER = "Integers to negative integer powers are not allowed."


def _sign(a: torch.Tensor) -> torch.Tensor:
    return torch.where(a.isnan(), a, a.sign()) if a.is_floating_point() else a.sign()


def _dividing(function: Function) -> Function:
    """An integer divided by zero gives zero, where PyTorch's kernel gives anything."""

    def call(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        if a.is_floating_point():
            return function(a, b)
        zero = b == 0
        return function(a, b.masked_fill(zero, 1)).masked_fill_(zero, 0)

    return call


def _power(a: torch.Tensor, b: Any) -> torch.Tensor:
    if a.dtype.is_signed and not a.is_floating_point():
        if isinstance(b, torch.Tensor):
            check_later(b >= 0, f"power: exponent {{position}} is negative. {_NEGATIVE_POWER}")
        elif b < 0:
            raise ValueError(_NEGATIVE_POWER)
    return torch.pow(a, b)


_FUNCTIONS: dict[str, Function] = {
    "floor_divide": _dividing(torch.floor_divide),
    "remainder": _dividing(torch.remainder),
    "power": _power,
    "sign": _sign,
    "positive": torch.clone,
    "invert": torch.bitwise_not,
    "equal": torch.eq,
}
_TESTS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_WITH_NUMBER = {"add", "subtract", "multiply", "power", *_TESTS}
_REFLECTED: dict[str, Function] = {"add": torch.add, "subtract": torch.rsub, "multiply": torch.mul}
_IN_PLACE = {"add": torch.Tensor.add_, "subtract": torch.Tensor.sub_, "multiply": torch.Tensor.mul_}


@cache
def _plan(forward: Any, dtype: np.dtype[Any], count: int) -> tuple[str, Function, torch.dtype, torch.dtype]:
    """The name, the function, and the dtypes of its operands and result. NumPy decides, or raises."""
    name, given = forward.__name__.lstrip("_"), DTYPES[dtype]
    probe = np.empty(0, np.float32 if given.is_floating_point else dtype)
    result = DTYPES[forward(*[probe] * count).dtype]
    result = given if given.is_floating_point and result is not torch.bool else result
    if given is torch.bool and name != "invert" and (count == 1 or result is not given):
        given = torch.int8  # PyTorch has few functions of booleans
    return name, _FUNCTIONS.get(name) or getattr(torch, name), given, result


@guarded
def unary(forward: Any, a: torch.Tensor) -> torch.Tensor:
    """NumPy's function `forward` of `a`."""
    name, function, given, result = _plan(forward, NUMPY_DTYPES[a.dtype], 1)
    if a.dtype is given is result and given not in SIGNED:
        return reported(name, function, a)
    return reported(name, lambda a: function(computable(name, a.to(given))).to(result), a)


def _passes_as_number(name: str, number: np.ndarray, other: torch.Tensor, given: torch.dtype) -> bool:
    """Whether PyTorch, given a Python number, computes what NumPy does."""
    if other.dtype is not given or given in SIGNED:
        return False
    if given not in _HALVES:
        return name in _WITH_NUMBER  # it would divide by multiplying with the inverse
    # Only these two are sure to keep the number in float32.
    exact = number.astype(NUMPY_DTYPES[given]).item() == number.item()
    return name in ("multiply", "divide") or (exact and name in _WITH_NUMBER)


def _combined(name: str, function: Function, given: torch.dtype, a: Any, b: Any) -> torch.Tensor:
    if isinstance(b, np.ndarray):
        if _passes_as_number(name, b, a, given):
            return function(a, b.item())
    elif isinstance(a, np.ndarray):
        if name in _REFLECTED and _passes_as_number(name, a, b, given):
            return _REFLECTED[name](b, a.item())
    elif a.dtype is b.dtype is given and given not in SIGNED:
        return function(a, b)
    device = device_of(a, b)
    a, b = resident(a, device), resident(b, device)
    common = given if a.dtype is b.dtype else torch.float32  # a half, and a number that was not rounded
    return function(computable(name, a.to(common)), computable(name, b.to(common)))


@guarded
def binary(forward: Any, dtype: np.dtype[Any], a: Any, b: Any) -> torch.Tensor:
    """NumPy's function `forward` of operands promoted to `dtype`. Beside a half, a 0-D one may be float32."""
    name, function, given, result = _plan(forward, dtype, 2)
    if a.ndim and b.ndim and a.shape != b.shape:
        np.broadcast_shapes(a.shape, b.shape)  # for its error
    out = reported(name, partial(_combined, name, function, given), a, b)
    return out if out.dtype is result else out.to(result)


@guarded
def select(condition: Any, a: Any, b: Any) -> torch.Tensor:
    """`where` for `a` and `b` of one dtype."""
    np.broadcast_shapes(condition.shape, a.shape, b.shape)  # for its error
    device = device_of(condition, a, b)

    def choose(*operands: Any) -> torch.Tensor:
        condition, a, b = (resident(x, device) for x in operands)
        return labelled(torch.where(condition, bits(a), bits(b)), a)

    return reported("where", choose, condition, a, b)


def updated(name: str, target: torch.Tensor, b: Any) -> bool:
    """Apply the function `name` in place, if one kernel can do that. `b` has been promoted with `target`."""
    if name not in _IN_PLACE or not target.is_floating_point():
        return False
    if isinstance(b, np.ndarray):
        if target.dtype in _HALVES or DTYPES[b.dtype] is not target.dtype:
            return False
        b = b.item()
    elif b.dtype is not target.dtype or may_share_memory(target, b) or (b.dtype in _HALVES and not b.ndim):
        return False
    _IN_PLACE[name](target, b)
    return True
