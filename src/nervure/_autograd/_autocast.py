"""Mixed precision: the setting that makes ops cast their inputs."""

from contextlib import ContextDecorator
from typing import Any

import numpy as np

from nervure._autograd._operands import as_dtype, astype, operand, together
from nervure._autograd._tape import mode
from nervure._autograd._tensor import Tensor
from nervure._runtime.precision import HALVES, is_float
from nervure.errors import DTypeError


class autocast(ContextDecorator):
    """Run products and convolutions of `Tensor`s in `dtype`, "bfloat16" or "float16", on this thread.

    It is a context manager, and a decorator as `@autocast()`. Other ops stay in half precision once an input
    is, or take float32 if they have no half kernel. float64 is left alone, and so is the backward pass.
    `enabled=False` suspends an outer block.
    """

    def __init__(self, dtype: Any = "bfloat16", enabled: bool = True) -> None:
        try:
            low = as_dtype(dtype)
        except DTypeError:
            low = None
        if low not in HALVES:
            hint = " As a decorator, write @autocast()." if hasattr(dtype, "__code__") else ""
            raise DTypeError(f"autocast: dtype must be 'bfloat16' or 'float16', got {dtype!r}.{hint}")
        self._low = low if enabled else None

    # The outer setting is kept by the thread, since one instance may be entered by several at once.
    def __enter__(self) -> None:
        mode.outer_low.append(mode.low)
        mode.low = self._low

    def __exit__(self, *error: object) -> None:
        mode.low = mode.outer_low.pop()


def lowered(*operands: Any) -> list[Tensor]:
    """The operands of a product, as autocast would have them."""
    tensors = [*together(*map(operand, operands))]
    if mode.low is None or any(x.dtype == np.float64 for x in tensors):
        return tensors
    return [astype(x, mode.low, copy=False) if is_float(x.dtype) else x for x in tensors]
