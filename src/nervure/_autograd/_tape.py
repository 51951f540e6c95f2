"""Grad mode, the nodes of the tape, and the guard against writes to saved values.

References run one way, from a result to the nodes of its inputs, so a tape has no cycle and dies with its
last result. CPython releases long chains of plain objects without recursion; nodes need no `__del__`.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import ContextDecorator
from typing import TYPE_CHECKING, Any

from numpy import ndarray

from nervure._autograd import _arrays
from nervure.errors import ArgumentError

if TYPE_CHECKING:
    import numpy as np

    from nervure._autograd._tensor import Tensor

# backward(grads, saved, needs) gives one gradient or None for each input.
Backward = Callable[[Any, Any, tuple[bool, ...]], Sequence["Tensor | None"]]
# Where an input came from (a node, and which of its outputs), with the shape and dtype of its gradient.
Edge = tuple["Node", int, tuple[int, ...], "np.dtype[Any]"]


class _Mode(threading.local):
    def __init__(self) -> None:
        self.enabled = True
        self.outer: list[bool] = []
        self.low: np.dtype[Any] | None = None  # what autocast lowers to
        self.outer_low: list[np.dtype[Any] | None] = []


mode = _Mode()

# One clock dates nodes and writes. A node is younger than its inputs, so age is a topological order.
_clock = itertools.count()
_last_write: dict[int, int] = {}


def is_grad_enabled() -> bool:
    """Whether ops on this thread are being recorded."""
    return mode.enabled


class no_grad(ContextDecorator):
    """Record no ops on this thread, in a `with` block or in a function decorated by `@no_grad()`."""

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        self = super().__new__(cls)
        return self if function is None else self(function)

    def __enter__(self) -> None:
        mode.outer.append(mode.enabled)
        mode.enabled = False

    def __exit__(self, *error: object) -> None:
        mode.enabled = mode.outer.pop()


def mark_written(x: Tensor) -> None:
    """Note a write to the buffer of `x`, so that older nodes that saved any view of it refuse to run."""
    owner = _arrays.owner(x._data)
    if id(owner) not in _last_write:
        weakref.finalize(owner, _last_write.pop, id(owner), None)
    _last_write[id(owner)] = next(_clock)


class Node:
    """One recorded op. `backward` is None once a walk has freed it."""

    __slots__ = ("backward", "born", "edges", "name", "num_outputs", "saved", "saved_outputs")

    def __init__(
        self, name: str, num_outputs: int, edges: Sequence[Edge | None], backward: Backward | None
    ) -> None:
        self.name = name
        self.num_outputs = num_outputs
        self.edges = edges
        self.backward = backward
        self.saved: Sequence[Tensor | None] = ()
        self.saved_outputs: tuple[tuple[int, int], ...] = ()  # (place in `saved`, place among the outputs)
        self.born = next(_clock)

    def unpack(self) -> tuple[Tensor | None, ...]:
        """The saved values, as they were when the op ran."""
        for x in self.saved:
            if x is not None and _last_write.get(id(_arrays.owner(x._data)), -1) > self.born:
                raise ArgumentError(
                    f"backward: a tensor of shape {x.shape} that {self.name} saved was since modified in "
                    "place. Modify a clone(), or do so after backward."
                )
        if not (self.saved_outputs and mode.enabled):
            return tuple(self.saved)
        saved: list[Any] = list(self.saved)
        for place, index in self.saved_outputs:
            saved[place] = attached = saved[place].detach()
            attached._node, attached._index = self, index
        return tuple(saved)


class Leaf(Node):
    """Where the gradient of a user's tensor ends. It does not keep that tensor alive."""

    __slots__ = ("lock", "tensor")

    def __init__(self, tensor: Tensor) -> None:
        super().__init__("leaf", 1, (), None)
        self.tensor = weakref.ref(tensor)
        self.lock = threading.Lock()


def edge(x: Tensor | None) -> Edge | None:
    """The way by which a gradient reaches `x`, if it takes one."""
    if x is None or x._node is None:
        return None
    data = x._data
    if isinstance(data, ndarray):
        return x._node, x._index, data.shape, data.dtype
    return x._node, x._index, x.shape, x.dtype


def record(
    name: str,
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor | None],
    saved: Sequence[Tensor | None],
    backward: Backward,
) -> None:
    """Attach one node to the floating `outputs`, which must be new tensors.

    The caller has checked that grad mode is on and that some input requires grad. The walk calls
    `backward(grads, saved, needs)`, with one gradient (of any strides) or None for each output and one flag
    for each input. It sums each returned gradient over broadcast axes and casts it to its input's dtype.
    """
    node = Node(name, len(outputs), list(map(edge, inputs)), backward)
    if saved:
        # Taken before the outputs are attached: a saved output that pointed at this node would be a cycle.
        node.saved = [None if x is None else x._snapshot() for x in saved]
    for index, out in enumerate(outputs):
        if out.dtype.kind in _arrays.FLOATING:
            out._node, out._index = node, index
            for place, x in enumerate(saved):
                if x is out:
                    node.saved_outputs += ((place, index),)


def track(name: str, out: Tensor, x: Tensor, rule: Callable[..., Tensor], *saved: Tensor) -> Tensor:
    """Return `out`, recorded if need be as an op on `x` alone whose gradient is `rule(grad, *saved)`."""
    if x._node is not None and mode.enabled:
        record(name, (out,), (x,), saved, lambda grads, saved, needs: (rule(grads[0], *saved),))
    return out
