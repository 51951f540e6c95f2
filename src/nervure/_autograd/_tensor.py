"""The `Tensor` class: its state, its conversions and its operators."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from types import ModuleType
from typing import Any, Self

import numpy as np
from numpy import ndarray

from nervure import _autograd
from nervure._autograd import _arrays, _gpu
from nervure._autograd._arrays import FLOATING, Array, on_host
from nervure._autograd._methods import TorchMethods, in_place, operator
from nervure._autograd._tape import Leaf, Node, mode
from nervure._runtime.precision import BFLOAT16
from nervure.errors import ArgumentError, DTypeError

_new = object.__new__
_TAPE_STATE = ("_node", "_index", "_leaf", "_is_view")


class _Size(int):
    """The array API's `x.size`, which can also be called as PyTorch's `x.size(dim)`."""

    shape: tuple[int, ...]

    def __call__(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]


class Tensor(TorchMethods):
    """An array that records the ops applied to it, so that they can be differentiated.

    Methods follow PyTorch, and `x.__array_namespace__()` follows the array API standard.
    The constructor takes the arguments of `nervure.tensor`.
    """

    __array_priority__ = 1000  # makes `ndarray * Tensor` call our reflected operator

    # Defaults live on the class, so that a new tensor costs one assignment.
    _data: Any  # a NumPy array, or on a GPU a PyTorch tensor that never requires grad
    _node: Node | None = None  # set exactly when the tensor requires grad
    _index = 0  # which output of `_node` this is
    _leaf: Leaf | None = None  # outlives `requires_grad = False`, as tapes may still point at it
    _grad: Tensor | None = None
    _is_view = False
    _borrowed = False  # wraps an ndarray operand, whose later changes the tape could not see

    def __init__(
        self, data: Any, *, dtype: Any = None, device: Any = None, requires_grad: bool = False
    ) -> None:
        self._data = _autograd.tensor(data, dtype=dtype, device=device)._data
        self.requires_grad = requires_grad

    @staticmethod
    def _wrap(data: Any) -> Tensor:
        """A plain tensor over `data`, with no copy and no check."""
        out = _new(Tensor)
        out._data = data
        return out

    def _snapshot(self) -> Tensor:
        """What the tape saves: a twin that a recorded in-place op on this tensor leaves alone."""
        out = _new(Tensor)
        out._data = _arrays.copy(self._data, self.dtype) if self._borrowed else self._data
        out._node, out._index = self._node, self._index
        return out

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return tuple(self._data.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._data.ndim

    @property
    def size(self) -> _Size:
        """The number of elements. `size()` and `size(dim)` also work, as in PyTorch."""
        shape = self.shape
        size = _Size(math.prod(shape))
        size.shape = shape
        return size

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of the elements."""
        data = self._data
        return data.dtype if isinstance(data, ndarray) else _gpu.memory.NUMPY_DTYPES[data.dtype]

    @property
    def device(self) -> str:
        """Where the elements are stored: "cpu", or such as "cuda:0"."""
        return str(self._data.device)

    @property
    def T(self) -> Tensor:
        """A view with the axes reversed."""
        return _autograd.namespace.permute_dims(self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes swapped."""
        return _autograd.namespace.matrix_transpose(self)

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded op made this tensor. Only leaves are given a `grad`."""
        return self._node is None or self._node is self._leaf

    @property
    def requires_grad(self) -> bool:
        """Whether ops on this tensor are recorded."""
        return self._node is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if bool(wanted) == self.requires_grad:
            return
        if not self.is_leaf:
            raise ArgumentError("requires_grad can be changed only on a leaf tensor. Use detach().")
        if wanted and self.dtype.kind not in FLOATING:
            raise DTypeError(f"requires_grad needs a floating dtype, got {self.dtype}. Use float().")
        self._leaf = self._leaf or Leaf(self)
        self._node = self._leaf if wanted else None

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad` and return this tensor."""
        self.requires_grad = requires_grad
        return self

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has sent to this leaf. Set it to None to start again."""
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None:
            if not isinstance(grad, Tensor) or grad.dtype != self.dtype:
                got = grad.dtype if isinstance(grad, Tensor) else type(grad).__name__
                raise DTypeError(f"grad must be None or a Tensor of {self.dtype}, got {got}.")
            if grad.shape != self.shape:
                raise ArgumentError(f"grad must have the tensor's shape {self.shape}, got {grad.shape}.")
            if grad.device != self.device:
                raise DTypeError(f"grad must be on {self.device}, as the tensor is, got {grad.device}.")
        self._grad = grad

    def backward(
        self, gradient: Any = None, retain_graph: bool | None = None, create_graph: bool = False
    ) -> None:
        """Add this tensor's gradient to the `grad` of each leaf that it depends on.

        `gradient` has this tensor's shape, and may be left out for a single element. The tape is freed
        unless `retain_graph` is true; `create_graph` records the gradients' own ops, and implies it.
        """
        _autograd._walk.backward(self, gradient, retain_graph, create_graph)

    def expression(self) -> str:
        """The recorded ops that led to this tensor, one to a line. `_` stands for a constant."""
        return _autograd._walk.expression(self)

    def detach(self) -> Tensor:
        """The same memory, cut off from the tape."""
        return Tensor._wrap(self._data)

    @property
    def data(self) -> Tensor:
        """As `detach()`. Assigning a tensor to it swaps the memory and records nothing."""
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        if not isinstance(value, Tensor) or (self.requires_grad and value.dtype.kind not in FLOATING):
            raise DTypeError("data must be a Tensor, and a floating one where requires_grad is set.")
        self._data = value._data

    def numpy(self, *, force: bool = False) -> Array:
        """The same memory as a NumPy array. Only with `force` will it lose a gradient, or copy from a GPU."""
        if not force:
            self._check_detached("NumPy")
            if not isinstance(self._data, ndarray):
                raise DTypeError(f"NumPy cannot read a tensor on {self.device}. Copy it first with cpu().")
        return on_host(self._data).view()

    def _check_detached(self, reader: str) -> None:
        if self._node is not None and mode.enabled:
            raise DTypeError(
                f"{reader} would drop the gradient of a tensor that requires grad. Use detach()."
            )

    def item(self) -> Any:
        """The only element, as a Python number."""
        data = self._data
        if (data.size if isinstance(data, ndarray) else data.numel()) != 1:
            raise ArgumentError(f"Only a tensor of one element is a Python scalar, got shape {self.shape}.")
        return on_host(data).item()

    def tolist(self) -> Any:
        """The elements as nested lists."""
        return on_host(self._data).tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        return _autograd.namespace

    def __dlpack__(self, **options: Any) -> Any:
        self._check_detached("DLPack")
        return self._data.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._data.__dlpack_device__()

    def __getstate__(self) -> tuple[dict[str, Any], bool]:
        return {k: v for k, v in vars(self).items() if k not in _TAPE_STATE}, self.requires_grad

    def __setstate__(self, state: tuple[dict[str, Any], bool]) -> None:
        vars(self).update(state[0])
        self.requires_grad = state[1]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        if not self.is_leaf:
            raise ArgumentError("deepcopy cannot copy the tape behind a tensor. Use clone() or detach().")
        out = memo[id(self)] = _new(type(self))
        out.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return out

    def __len__(self) -> int:
        if self.ndim == 0:
            raise DTypeError("A 0-D tensor has no length and cannot be iterated. Use item().")
        return len(self._data)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.unbind() if len(self) else ())

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.dtype.kind in FLOATING or self.numel() != 1:
            raise DTypeError(f"An index must be one integer, got {self.dtype} of shape {self.shape}.")
        return int(self)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec or self.ndim == 0 else repr(self)

    def __repr__(self) -> str:
        # NumPy aligns only its own floats, and would show bfloat16 with digits that it does not have.
        data = on_host(self._data)
        data, digits = (data.astype(np.float32), 4) if self.dtype == BFLOAT16 else (data, None)
        parts = [np.array2string(data, precision=digits, separator=", ", prefix="tensor(")]
        if not self.is_cpu:
            parts.append(f"device={self.device!r}")
        if self.dtype not in (np.float32, np.int64, np.bool_):
            parts.append(f"dtype={self.dtype}")
        if self.requires_grad:
            parts.append("requires_grad=True")
        return f"tensor({', '.join(parts)})"

    def __getitem__(self, key: Any) -> Tensor:
        return _autograd._indexing.getitem(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        _autograd._inplace.setitem(self, key, value)

    def __neg__(self) -> Tensor:
        return _autograd.namespace.negative(self)

    def __pos__(self) -> Tensor:
        return self

    def __abs__(self) -> Tensor:
        return _autograd.namespace.abs(self)

    def __invert__(self) -> Tensor:
        return _autograd.namespace.bitwise_invert(self)

    __add__, __radd__ = operator("add")
    __sub__, __rsub__ = operator("subtract")
    __mul__, __rmul__ = operator("multiply")
    __truediv__, __rtruediv__ = operator("divide")
    __floordiv__, __rfloordiv__ = operator("floor_divide")
    __mod__, __rmod__ = operator("remainder")
    __pow__, __rpow__ = operator("pow")
    __matmul__, __rmatmul__ = operator("matmul")
    __and__, __rand__ = operator("bitwise_and")
    __or__, __ror__ = operator("bitwise_or")
    __xor__, __rxor__ = operator("bitwise_xor")
    __lt__, __gt__ = operator("less")
    __le__, __ge__ = operator("less_equal")
    __eq__ = operator("equal")[0]
    __ne__ = operator("not_equal")[0]
    __hash__ = object.__hash__

    __iadd__ = in_place("add")
    __isub__ = in_place("subtract")
    __imul__ = in_place("multiply")
    __itruediv__ = in_place("divide")
    __ifloordiv__ = in_place("floor_divide")
    __imod__ = in_place("remainder")
    __ipow__ = in_place("pow")
    __iand__ = in_place("bitwise_and")
    __ior__ = in_place("bitwise_or")
    __ixor__ = in_place("bitwise_xor")
