"""Summing gradients over the ranks while the backward pass still runs."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import accumulate
from typing import Any

import numpy as np

from nervure import _ranks
from nervure._autograd import Tensor, _walk
from nervure._training._engine import Engine, memory_of
from nervure.errors import UnsupportedError

# A message costs a fixed time, so small gradients share one. A larger one goes alone, and is not copied.
_BYTES = 2 << 20


def _zeros(like: Any, shape: tuple[int, ...]) -> Any:
    return np.zeros(shape, like.dtype) if isinstance(like, np.ndarray) else like.new_zeros(shape)


def _set_gradient(parameter: Any, memory: Any) -> None:
    built_in = memory is not None and isinstance(parameter, Tensor)
    parameter.grad = Tensor._wrap(memory) if built_in else memory


def _dense_gradient(parameter: Any) -> Any:
    gradient = parameter.grad
    return memory_of(gradient.to_dense() if getattr(gradient, "is_sparse", False) else gradient)


class _Bucket:
    """Gradients of one dtype and device that travel together, with `spare` further numbers after them."""

    def __init__(self, parameters: list[Any], spare: int = 0) -> None:
        self.parameters = parameters
        self.views: list[Any] = []
        self.flat: Any = None
        if spare or len(parameters) != 1:
            starts = [0, *accumulate(math.prod(parameter.shape) for parameter in parameters)]
            like = memory_of(parameters[0]) if parameters else np.empty(0)
            self.flat = _zeros(like, (starts[-1] + spare,))
            self.views = [self._view(p, start) for p, start in zip(parameters, starts, strict=False)]

    def _view(self, parameter: Any, start: int) -> Any:
        part = self.flat[start : start + math.prod(parameter.shape)]
        if isinstance(parameter, Tensor):
            return part.reshape(parameter.shape)
        # PyTorch's fused optimisers take a gradient to be laid out as its parameter is.
        dense = parameter.detach().to("meta").clone()
        return part.as_strided(dense.shape, dense.stride())

    def start(self, group: _ranks.Group) -> Callable[[], Any]:
        """Begin the sum, in the memory that is from now on the parameters' `grad`."""
        if self.flat is None:
            [parameter] = self.parameters
            missing = parameter.grad is None
            memory = _zeros(memory_of(parameter), parameter.shape) if missing else _dense_gradient(parameter)
            _set_gradient(parameter, memory)
            return _ranks.start_all_reduce(memory, group=group)
        for parameter, view in zip(self.parameters, self.views, strict=True):
            view[...] = 0 if parameter.grad is None else _dense_gradient(parameter)
            _set_gradient(parameter, view)
        return _ranks.start_all_reduce(self.flat, group=group)


def _planned(parameters: Sequence[Any]) -> list[_Bucket]:
    """Buckets in the likely order of their gradients. The last has room for a flag for each parameter."""
    full: list[list[Any]] = []
    filling: dict[Any, list[Any]] = {}
    for parameter in reversed(parameters):
        memory = memory_of(parameter)
        if memory.nbytes >= _BYTES:
            full.append([parameter])
            continue
        members = filling.setdefault(kind := (memory.dtype, memory.device), [])
        if sum(memory_of(member).nbytes for member in members) >= _BYTES:
            full.append(members)
            members = filling[kind] = []
        members.append(parameter)
    *others, last = [*filling.values()] or [[]]
    return [*map(_Bucket, full + others), _Bucket(last, len(parameters))]


class Buckets:
    """Every rank starts the buckets in the same order, whatever the order of its own gradients."""

    def __init__(self, engine: Engine, parameters: Sequence[Any], group: _ranks.Group) -> None:
        self._engine, self._group = engine, group
        kinds = (engine.torch.nn.Embedding, engine.torch.nn.EmbeddingBag) if engine.torch else ()
        embeddings: list[Any] = [module for module in engine.model.modules() if isinstance(module, kinds)]
        tables = {id(module.weight) for module in embeddings if module.sparse}
        self._sparse = [parameter for parameter in parameters if id(parameter) in tables]
        self._dense = [parameter for parameter in parameters if id(parameter) not in tables]
        self._buckets = _planned(self._dense)

    def backward(self, loss: Any) -> None:
        """Give each parameter the sum of the ranks' gradients. One that no rank has used gets none."""
        ready: set[int] = set()
        waits: list[Callable[[], Any]] = []

        def arrived(parameter: Any) -> None:
            if id(parameter) in ready:
                raise UnsupportedError(
                    "fit: a parameter got a second gradient after its first had gone to the other ranks. "
                    "Give torch.utils.checkpoint use_reentrant=False."
                )
            ready.add(id(parameter))
            for bucket in self._buckets[len(waits) : -1]:
                if not ready.issuperset(map(id, bucket.parameters)):
                    break
                waits.append(bucket.start(self._group))

        if loss is not None:
            self._walk(loss, arrived)
        last = self._buckets[-1].flat
        flags = last[len(last) - len(self._dense) :]
        used = [parameter.grad is not None for parameter in self._dense]
        flags[...] = used if isinstance(flags, np.ndarray) else flags.new_tensor(used)
        waits += [bucket.start(self._group) for bucket in self._buckets[len(waits) :]]
        for wait in waits:
            wait()
        for parameter, users in zip(self._dense, flags.tolist(), strict=True):
            if not users:
                parameter.grad = None
        for parameter in self._sparse:
            self._sum_rows(parameter)

    def _walk(self, loss: Any, arrived: Callable[[Any], None]) -> None:
        if self._engine.torch is None:
            return _walk.backward(loss, None, None, False, arrived)
        with ExitStack() as hooks:
            for parameter in self._dense:
                hooks.enter_context(parameter.register_post_accumulate_grad_hook(arrived))
            loss.backward()

    def _sum_rows(self, table: Any) -> None:
        """The sparse gradient of a PyTorch embedding, of which only the rows in use travel."""
        torch, own = self._engine.torch, table.grad
        own = None if own is None else (own.coalesce() if own.is_sparse else own.to_sparse(1)).cpu()
        if found := [part for part in _ranks.all_gather(own, self._group) if part is not None]:
            table.grad = torch.stack(found).sum(0).to(table.device)
