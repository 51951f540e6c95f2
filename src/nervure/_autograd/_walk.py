"""The reverse walk over the tape, behind `Tensor.backward` and `grad`."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from numpy import ndarray

from nervure._autograd import _gpu
from nervure._autograd._arrays import gpu_of, owner
from nervure._autograd._creation import ones
from nervure._autograd._operands import FLOAT32, astype, moved, operand, wrap
from nervure._autograd._tape import Edge, Leaf, Node, edge, mode
from nervure._autograd._tensor import Tensor
from nervure._op import Backward
from nervure._runtime import memory
from nervure._runtime.precision import HALVES
from nervure._watch import observe, watching
from nervure.errors import ArgumentError, DTypeError

# The gradients that have reached the outputs of nodes. They may alias anything, so they are never written to.
Pending = dict[Node, list[Tensor | None]]


class _GradMode:
    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled

    def __enter__(self) -> None:
        self.outer, mode.enabled = mode.enabled, self.enabled

    def __exit__(self, *error: object) -> None:
        mode.enabled = self.outer


class _Walking(_GradMode):
    """Rules run without autocast: they are given what the forward pass had already cast."""

    def __enter__(self) -> None:
        self.outer, self.low = mode.enabled, mode.low
        mode.enabled, mode.low = self.enabled, None

    def __exit__(self, *error: object) -> None:
        mode.enabled, mode.low = self.outer, self.low


def _edge(name: str, x: Any) -> Edge:
    if not isinstance(x, Tensor):
        raise DTypeError(f"{name} must be a Tensor, got {type(x).__name__}.")
    found = edge(x)
    if found is None:
        raise ArgumentError(
            f"{name} does not require grad. Set requires_grad on the inputs, and compute outside no_grad()."
        )
    return found


def _seed(name: str, outputs: Sequence[Tensor], gradients: Sequence[Any]) -> Pending:
    pending: Pending = {}
    for out, given in zip(outputs, gradients, strict=True):
        to = _edge(f"{name}: the output", out)
        if given is None and out.numel() != 1:
            raise ArgumentError(f"{name}: an output of shape {out.shape} needs a gradient, or a sum() first.")
        gpu = gpu_of(out._data)
        if given is not None:
            gradient = moved(operand(given), gpu)
        elif gpu:
            gradient = ones(out.shape, dtype=out.dtype, device=gpu)
        else:
            gradient = wrap(np.array(1, out.dtype, ndmin=out.ndim))
        if gradient.shape != out.shape:
            raise ArgumentError(f"{name}: the gradient must have shape {out.shape}, got {gradient.shape}.")
        _send(pending, to, gradient)
    return pending


def _send(pending: Pending, to: Edge, gradient: Tensor) -> None:
    node, index, shape, dtype = to
    if gradient._data.shape != shape:
        extra = gradient.ndim - len(shape)
        axes = [i for i, n in enumerate(gradient.shape) if i < extra or (shape[i - extra] == 1 and n != 1)]
        gradient = gradient.sum(axes, True, dtype=FLOAT32 if gradient.dtype in HALVES else None).reshape(
            shape
        )
    if gradient.dtype != dtype:
        gradient = astype(gradient, dtype)
    slots = pending.get(node)
    if slots is None:
        slots = pending[node] = [None] * node.num_outputs
    earlier = slots[index]
    slots[index] = gradient if earlier is None else earlier + gradient


def _ancestors(roots: Pending, since: int) -> list[Node]:
    """The nodes behind `roots`, oldest first. The search stops at those born before `since`."""
    found, stack = set(roots), list(roots)
    while stack:
        for to in stack.pop().edges:
            if to is not None and to[0] not in found and to[0].born >= since:
                found.add(to[0])
                stack.append(to[0])
    return sorted(found, key=attrgetter("born"))


def _plan(roots: Pending, targets: set[tuple[Node, int]] | None) -> list[tuple[Node, tuple[bool, ...]]]:
    """The nodes that lead to a target (any leaf, for None), oldest first, each with the inputs that do."""
    plan, useful = [], set()
    for node in _ancestors(roots, min((node.born for node, _ in targets or ()), default=0)):
        if targets is None:
            needs = tuple([to is not None for to in node.edges])
        else:
            needs = tuple([to is not None and (to[0] in useful or to[:2] in targets) for to in node.edges])
        if any(needs):
            if node.backward is None:
                raise ArgumentError(
                    f"backward: an earlier pass freed the tape at {node.name}. "
                    "Give that pass retain_graph=True, or compute the result again."
                )
            useful.add(node)
            plan.append((node, needs))
    return plan


def _run(
    pending: Pending,
    targets: set[tuple[Node, int]] | None,
    retain: bool,
    complete: Callable[[Leaf], None] | None = None,
) -> None:
    """Carry `pending` back until it holds only the gradients of leaves and targets.

    `complete(leaf)` is called as soon as the last node that feeds a leaf has run.
    """
    plan, held = _plan(pending, targets), {node for node, _ in targets or ()}
    last = complete and {to[0]: node for node, _ in reversed(plan) for to in node.edges if to is not None}
    while plan:
        node, needs = plan.pop()
        if node in pending:
            step = _step if watching() is None else _watched_step
            step(pending, node, tuple(pending[node] if node in held else pending.pop(node)), needs)
        if not retain:
            node.backward, node.saved = None, ()
        if complete and last:
            for to in node.edges:
                if to is not None and isinstance(to[0], Leaf) and last[to[0]] is node and to[0] in pending:
                    complete(to[0])


def _step(pending: Pending, node: Node, grads: tuple[Tensor | None, ...], needs: tuple[bool, ...]) -> None:
    # A function of its own, so that no local keeps a gradient alive during the next node.
    assert node.backward is not None
    results = node.backward(grads, node.unpack(), needs)
    for to, need, result in zip(node.edges, needs, results, strict=True):
        if need and to is not None and result is not None:
            _send(pending, to, result)


def _watched_step(pending: Pending, node: Node, *rest: Any) -> None:
    watch, name = watching(), node.backward.label if isinstance(node.backward, Backward) else node.name
    assert watch is not None
    observe(watch, name, (), partial(_step, pending, node, *rest), None)


def _holders(found: list[Any], place: int) -> tuple[int, ...]:
    """The reference counts of a tensor in a list, of its array, and of the array which that one views."""
    counts = sys.getrefcount(found[place]), sys.getrefcount(found[place]._data)
    return *counts, sys.getrefcount(getattr(found[place]._data, "base", None))


_UNSHARED = _holders([wrap(memory.empty((1,), np.float32))], 0)  # measured, as it varies with the interpreter


def _private(found: list[Any], place: int) -> Tensor:
    """A gradient that its receiver may write to: a copy, unless `found` alone can reach its memory."""
    holders = _holders(found, place)
    x = found[place]
    if isinstance(x._data, ndarray):
        root = owner(x._data)
        ours = root.flags.owndata or isinstance(root.base, memory._Lease)  # a foreign one has unseen holders
        alone = holders == _UNSHARED and ours and x._data.flags.carray
    else:
        alone = holders[:2] == _UNSHARED[:2] and _gpu.memory.is_sole_holder(x._data)
    return wrap(x._data) if alone and x._node is None else x.clone()


def _deposit(leaf: Node, found: list[Tensor | None]) -> None:
    assert isinstance(leaf, Leaf)
    x = leaf.tensor()
    if x is not None and x._node is leaf and found[0] is not None:
        with leaf.lock:
            x._grad = _private(found, 0) if x._grad is None else (x._grad + found[0]).contiguous()


def backward(
    output: Tensor,
    gradient: Any,
    retain_graph: bool | None,
    create_graph: bool,
    ready: Callable[[Tensor], None] | None = None,
) -> None:
    """Add the gradient of `output` to every leaf. If the walk fails, no leaf has changed.

    With `ready`, a leaf instead gets its gradient as soon as that is whole, and `ready(tensor)` is called,
    so that the gradient can travel to other ranks while the walk goes on.
    """

    def complete(leaf: Leaf) -> None:
        _deposit(leaf, pending.pop(leaf))
        if ready is not None and (x := leaf.tensor()) is not None:
            ready(x)

    with _Walking(create_graph):
        pending = _seed("backward", [output], [gradient])
        _run(pending, None, create_graph if retain_graph is None else retain_graph, ready and complete)
        while pending:
            _deposit(*pending.popitem())


def expression(x: Tensor) -> str:
    """The tape behind `x` as numbered lines, so that a value with several consumers is printed once."""
    last = _edge("expression: the tensor", x)
    nodes = _ancestors({last[0]: []}, 0)
    numbers = {node: number for number, node in enumerate(nodes)}
    shapes = {to[0]: to[2] for node in nodes for to in node.edges if to is not None} | {last[0]: last[2]}

    def name(to: Edge | None) -> str:
        return "_" if to is None else f"v{numbers[to[0]]}" + f"[{to[1]}]" * (to[0].num_outputs > 1)

    def call(node: Node) -> str:
        return (
            f"leaf{list(shapes[node])}"
            if isinstance(node, Leaf)
            else f"{node.name}({', '.join(map(name, node.edges))})"
        )

    return "\n".join(f"v{number} = {call(node)}" for node, number in numbers.items())


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, Tensor | np.ndarray | float | int) else list(value)


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Any = None,
    create_graph: bool = False,
    *,
    retain_graph: bool | None = None,
    allow_unused: bool = False,
) -> tuple[Any, ...]:
    """The gradient of `outputs` with respect to each of `inputs`, in its shape. No `.grad` is changed.

    `grad_outputs` has one array for each output, of its shape, or None for an output of one element.
    With `create_graph` the gradients can be differentiated in turn. The part of the tape that was walked is
    freed unless `retain_graph`, which defaults to `create_graph`. An input that the outputs do not depend
    on is an error, or gives None with `allow_unused`.
    """
    outputs = _listed(outputs)
    gradients = [None] * len(outputs) if grad_outputs is None else _listed(grad_outputs)
    if len(gradients) != len(outputs):
        raise ArgumentError(f"grad: {len(outputs)} outputs need as many grad_outputs, got {len(gradients)}.")
    targets = [_edge(f"grad: input {i}", x)[:2] for i, x in enumerate(_listed(inputs))]
    with _Walking(create_graph):
        pending = _seed("grad", outputs, gradients)
        _run(pending, set(targets), create_graph if retain_graph is None else retain_graph)
        results = [pending[node][index] if node in pending else None for node, index in targets]
        pending.clear()
        for i in range(len(results)):
            if results[i] is None and not allow_unused:
                raise ArgumentError(f"grad: no output depends on input {i}. Pass allow_unused=True for None.")
        return tuple(None if results[i] is None else _private(results, i) for i in range(len(results)))
