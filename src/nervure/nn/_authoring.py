"""What a layer asks of its engine, so that it is written once. `nervure.torch` overrides all of it."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from nervure import _autograd
from nervure._frameworks import builtin
from nervure._op import FLOAT32, FLOAT64, Array
from nervure._runtime import memory
from nervure._runtime.precision import BFLOAT16, FLOAT16
from nervure.errors import ArgumentError, DTypeError
from nervure.nn._parameter import Parameter


def float_type(caller: str, dtype: Any) -> np.dtype:
    """`dtype` as one of NumPy's floating dtypes."""
    for known in (FLOAT32, FLOAT64, FLOAT16, BFLOAT16):
        if dtype in (known.type, known.name) or dtype is known:
            return known
    raise DTypeError(
        f"{caller}: dtype must be np.float32, np.float64, np.float16 or 'bfloat16', got {dtype!r}."
    )


class Authoring:
    _framework = "nervure"
    _xp: Any = _autograd.namespace
    _no_grad: Any = _autograd.no_grad
    _moved_to: Any = None  # the GPU, if `to` has put the layer on one

    @property
    def _kit(self) -> Any:
        """The engine's layers."""
        return import_module("nervure.nn")

    @property
    def _init(self) -> Any:
        """The engine's `nn.init`."""
        return import_module("nervure.nn.init")

    def _array(self, x: Array) -> Array:
        """A NumPy array as a tensor of this engine, copied only to a GPU. Anything else is left as it is."""
        if self._moved_to is not None and isinstance(x, np.ndarray):
            return builtin.from_numpy(x).to(self._moved_to)
        return builtin.from_numpy(x)

    def _parameter(self, shape: Sequence[int], dtype: Any = None) -> Any:
        """A parameter that the caller must fill."""
        sizes = (shape,) if isinstance(shape, int) else tuple(shape)
        if not all(isinstance(size, (int, np.integer)) and size >= 0 for size in sizes):
            raise ArgumentError(f"{type(self).__name__}: sizes must be integers of 0 or more, got {sizes}.")
        return self._empty_parameter(tuple(map(int, sizes)), dtype)

    def _empty_parameter(self, shape: tuple[int, ...], dtype: Any) -> Any:
        dtype = FLOAT32 if dtype is None else float_type(type(self).__name__, dtype)
        return Parameter(_autograd.Tensor._wrap(memory.empty(shape, dtype)))
