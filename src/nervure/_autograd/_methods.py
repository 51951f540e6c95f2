"""PyTorch's method names and signatures, as adapters onto the array API namespace.

The ops need the `Tensor` class and its methods need the ops, so methods look them up when they are called.
"""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nervure import _autograd
from nervure._autograd._arrays import is_contiguous
from nervure._device import is_device, is_resident
from nervure._runtime.precision import BFLOAT16, is_float
from nervure.errors import ArgumentError

if TYPE_CHECKING:
    from nervure._autograd._tensor import Tensor

Method = Callable[..., "Tensor"]
Operator = Callable[[Any, Any], Any]
_NUMERIC = (int, float, np.ndarray, np.generic, list, tuple)


class Extremes(NamedTuple):
    """What `max(dim)` and `min(dim)` return."""

    values: Tensor
    indices: Tensor


def operator(name: str) -> tuple[Operator, Operator]:
    """The operator for the namespace's binary function `name`, and its reflection."""

    def forward(self: Tensor, other: Any) -> Any:
        if isinstance(other, _OPERANDS) or is_resident(other):
            return getattr(_autograd.namespace, name)(self, other)
        return NotImplemented

    def reflected(self: Tensor, other: Any) -> Any:
        if isinstance(other, _OPERANDS) or is_resident(other):
            return getattr(_autograd.namespace, name)(other, self)
        return NotImplemented

    return forward, reflected


def in_place(name: str) -> Method:
    """The method that stores the result of the binary function `name` in its tensor."""
    return lambda self, other: _autograd._inplace.update(name, self, other)


def _same(name: str) -> Method:
    return lambda self, *others: getattr(_autograd.namespace, name)(self, *others)


def _reduction(name: str) -> Method:
    def method(self: Tensor, dim: Any = None, keepdim: bool = False, **options: Any) -> Tensor:
        return getattr(_autograd.namespace, name)(self, axis=dim, keepdims=keepdim, **options)

    return method


def _spread(name: str) -> Method:
    def method(
        self: Tensor, dim: Any = None, unbiased: bool = True, keepdim: bool = False, *, correction: Any = None
    ) -> Tensor:
        if isinstance(dim, bool):  # PyTorch's `var(unbiased)`
            dim, unbiased = None, dim
        correction = int(unbiased) if correction is None else correction
        return getattr(_autograd.namespace, name)(self, axis=dim, keepdims=keepdim, correction=correction)

    return method


def _extreme(name: str, pairwise: str) -> Callable[..., Any]:
    def method(self: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
        xp = _autograd.namespace
        if dim is None:
            return getattr(xp, name)(self)
        if isinstance(dim, TorchMethods):
            return getattr(xp, pairwise)(self, dim)
        indices = getattr(xp, f"arg{name}")(self, axis=dim, keepdims=True)
        pair = xp.take_along_axis(self, indices, axis=dim), indices
        return Extremes(*(x if keepdim else xp.squeeze(x, dim) for x in pair))

    return method


def _cast(dtype: type) -> Method:
    return lambda self: self.to(dtype)


def _sizes(sizes: tuple[Any, ...]) -> tuple[int, ...]:
    """PyTorch takes `f(2, 3)` and `f((2, 3))` alike."""
    return tuple(sizes[0]) if len(sizes) == 1 and isinstance(sizes[0], tuple | list) else sizes


def destination(target: Any, device: Any, dtype: Any) -> tuple[Any, Any]:
    """The device and the dtype that the arguments of a `to` name. None is no change."""
    if isinstance(target, _autograd.Tensor):
        return target.device, target.dtype
    if type(target) is int or is_device(target):
        return target, dtype
    return device, dtype if target is None else target


class TorchMethods:
    """The methods of `Tensor` that behave as those of the same name in PyTorch."""

    def dim(self: Any) -> builtins.int:
        return self.ndim

    def numel(self: Any) -> builtins.int:
        return math.prod(self.shape)

    def element_size(self: Any) -> builtins.int:
        return self.dtype.itemsize

    @property
    def nbytes(self: Any) -> builtins.int:
        return self.numel() * self.element_size()

    def is_floating_point(self: Any) -> builtins.bool:
        return is_float(self.dtype)

    def to(
        self: Any,
        target: Any = None,
        dtype: Any = None,
        non_blocking: builtins.bool = False,
        *,
        device: Any = None,
    ) -> Tensor:
        """Convert to a dtype, to a device, or to those of another tensor. Gradients flow back.

        Whatever `non_blocking` is, the host waits for a copy from a GPU, and never for one to it.
        """
        device, dtype = destination(target, device, dtype)
        return _autograd.namespace.asarray(self, dtype=dtype, device=device)

    def cpu(self: Any) -> Tensor:
        return self.to("cpu")

    def cuda(self: Any, device: Any = None, non_blocking: builtins.bool = False) -> Tensor:
        return self.to(device="cuda" if device is None else device)

    @property
    def is_cpu(self: Any) -> builtins.bool:
        return isinstance(self._data, np.ndarray)

    @property
    def is_cuda(self: Any) -> builtins.bool:
        return not self.is_cpu

    def clone(self: Any) -> Tensor:
        """A C-contiguous copy, through which gradients flow."""
        return _autograd.namespace.astype(self, self.dtype)

    def contiguous(self: Any) -> Tensor:
        return self if is_contiguous(self._data) else self.clone()

    def reshape(self: Any, *shape: Any) -> Tensor:
        return _autograd.namespace.reshape(self, _sizes(shape))

    def flatten(self: Any, start_dim: builtins.int = 0, end_dim: builtins.int = -1) -> Tensor:
        shape = self.shape or (1,)
        start, end = (_autograd._operands.axis_index("flatten", d, len(shape)) for d in (start_dim, end_dim))
        if start > end:
            raise ArgumentError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}.")
        return self.reshape(*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :])

    def permute(self: Any, *dims: Any) -> Tensor:
        return _autograd.namespace.permute_dims(self, _sizes(dims))

    def transpose(self: Any, dim0: builtins.int, dim1: builtins.int) -> Tensor:
        order = list(range(self.ndim))
        i, j = (_autograd._operands.axis_index("transpose", d, self.ndim) for d in (dim0, dim1))
        order[i], order[j] = j, i
        return self.permute(order)

    def t(self: Any) -> Tensor:
        return self.T

    def squeeze(self: Any, dim: Any = None) -> Tensor:
        dims = _autograd._operands.axis_tuple("squeeze", dim, self.ndim)
        return _autograd.namespace.squeeze(self, tuple(d for d in dims if self.shape[d] == 1))

    def unsqueeze(self: Any, dim: builtins.int) -> Tensor:
        return _autograd.namespace.expand_dims(self, axis=dim)

    def expand(self: Any, *sizes: Any) -> Tensor:
        sizes = _sizes(sizes)
        own = (-1,) * (len(sizes) - self.ndim) + self.shape
        shape = tuple(old if new == -1 else new for new, old in zip(sizes, own, strict=False))
        return _autograd.namespace.broadcast_to(self, shape)

    def expand_as(self: Any, other: Tensor) -> Tensor:
        return self.expand(other.shape)

    def repeat(self: Any, *sizes: Any) -> Tensor:
        return _autograd.namespace.tile(self, _sizes(sizes))

    def flip(self: Any, *dims: Any) -> Tensor:
        return _autograd.namespace.flip(self, axis=_sizes(dims)).clone()

    def unbind(self: Any, dim: builtins.int = 0) -> tuple[Tensor, ...]:
        return _autograd.namespace.unstack(self, axis=dim)

    def index_select(self: Any, dim: builtins.int, index: Any) -> Tensor:
        return _autograd.namespace.take(self, index, axis=dim)

    def gather(self: Any, dim: builtins.int, index: Any) -> Tensor:
        # PyTorch crops the other axes to those of the index, where the array API broadcasts.
        dim = _autograd._operands.axis_index("gather", dim, self.ndim)
        crop = tuple(slice(None if d == dim else n) for d, n in enumerate(index.shape))
        return _autograd.namespace.take_along_axis(self[crop], index, axis=dim)

    def masked_fill(self: Any, mask: Any, value: Any) -> Tensor:
        return _autograd.namespace.where(mask, value, self).to(self.dtype)

    def clamp(self: Any, min: Any = None, max: Any = None) -> Tensor:
        return _autograd.namespace.clip(self, min, max)

    def relu(self: Any) -> Tensor:
        return _autograd._elementwise.relu(self)

    def rsqrt(self: Any) -> Tensor:
        return _autograd._elementwise.rsqrt(self)

    def cumsum(self: Any, dim: builtins.int) -> Tensor:
        return _autograd.namespace.cumulative_sum(self, axis=dim)

    def norm(self: Any, p: Any = 2, dim: Any = None, keepdim: builtins.bool = False) -> Tensor:
        return _autograd._reductions.vector_norm(self, axis=dim, keepdims=keepdim, ord=p)

    def softmax(self: Any, dim: builtins.int) -> Tensor:
        return _autograd._reductions.softmax(self, dim)

    def log_softmax(self: Any, dim: builtins.int) -> Tensor:
        return _autograd._reductions.log_softmax(self, dim)

    def dot(self: Any, other: Any) -> Tensor:
        other = _autograd._operands.operand(other)
        if self.ndim != 1 or other.shape != self.shape:
            raise ArgumentError(f"dot needs two vectors of one length, got {self.shape} and {other.shape}.")
        return _autograd.namespace.vecdot(self, other)

    def addmm(self: Any, mat1: Any, mat2: Any, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
        self, mat1, mat2 = _autograd._autocast.lowered(self, mat1, mat2)
        product = _autograd.namespace.matmul(mat1, mat2)
        product = product if alpha == 1 else alpha * product
        # As in BLAS, a `beta` of 0 drops even NaN.
        return product + (self if beta == 1 else self.masked_fill(True, 0) if beta == 0 else beta * self)

    def solve(self: Any, other: Any) -> Tensor:
        """The X for which `self @ X` is `other`, as `torch.linalg.solve(self, other)`."""
        return _autograd.namespace.linalg.solve(self, other)

    def inverse(self: Any) -> Tensor:
        return _autograd.namespace.linalg.inv(self)

    def cholesky(self: Any, upper: builtins.bool = False) -> Tensor:
        return _autograd.namespace.linalg.cholesky(self, upper=upper)

    def copy_(self: Any, source: Any) -> Tensor:
        self[...] = source
        return self

    def zero_(self: Any) -> Tensor:
        return self.copy_(0)

    view, clip, fill_, type_as, inv, swapaxes = reshape, clamp, copy_, to, inverse, transpose
    add, sub, mul, div, pow = map(_same, ("add", "subtract", "multiply", "divide", "pow"))
    add_, sub_, mul_, div_ = map(in_place, ("add", "subtract", "multiply", "divide"))
    matmul = mm = bmm = _same("matmul")
    maximum, minimum, eq, ne = map(_same, ("maximum", "minimum", "equal", "not_equal"))
    exp, expm1, log, log1p, log2, log10 = map(_same, ("exp", "expm1", "log", "log1p", "log2", "log10"))
    sqrt, square, reciprocal, neg = map(_same, ("sqrt", "square", "reciprocal", "negative"))
    sin, cos, tan, tanh, sigmoid = map(_same, ("sin", "cos", "tan", "tanh", "sigmoid"))
    abs, sign, floor, ceil, round = map(_same, ("abs", "sign", "floor", "ceil", "round"))
    isnan, isinf, isfinite = map(_same, ("isnan", "isinf", "isfinite"))
    sum, mean, prod, logsumexp = map(_reduction, ("sum", "mean", "prod", "logsumexp"))
    amax, amin, argmax, argmin, any, all = map(_reduction, ("max", "min", "argmax", "argmin", "any", "all"))
    var, std = _spread("var"), _spread("std")
    max, min = _extreme("max", "maximum"), _extreme("min", "minimum")
    half, bfloat16, float, double = map(_cast, (np.float16, BFLOAT16.type, np.float32, np.float64))
    bool, int, long = map(_cast, (np.bool_, np.int32, np.int64))


_OPERANDS = (TorchMethods, *_NUMERIC)
