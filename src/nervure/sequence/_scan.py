"""Running a cell written in other ops along a sequence."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nervure._frameworks import bridge_of
from nervure._op import Array, Spec, op
from nervure._primitives.constants import brought
from nervure.errors import ArgumentError, DTypeError
from nervure.sequence._arguments import check_lengths, integers, read_lengths, required

__all__ = ["scan"]


def _running_cpu(out: np.ndarray, lengths: np.ndarray, *, caller: str, steps: int, batch: int) -> None:
    np.less(np.arange(steps)[:, None], read_lengths(caller, "lengths", lengths, batch, steps), out=out)


@op(cpu=_running_cpu, gpu="lengths.running_samples")
def running_samples(lengths: Spec, *, caller: str, steps: int, batch: int) -> Spec:
    """Whether each sample takes each step."""
    check_lengths(caller, "lengths", lengths, batch)
    return Spec((steps, batch), np.dtype(bool))


def _leaves(name: str, tree: Any) -> dict[str, Array]:
    if isinstance(tree, (tuple, list)):
        return {k: v for i, item in enumerate(tree) for k, v in _leaves(f"{name}[{i}]", item).items()}
    return {} if tree is None else {name: tree}


def _map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """`function` of the matching arrays of trees of one structure."""
    if not isinstance(tree, (tuple, list)):
        return None if tree is None else function(tree, *others)
    items = [_map(function, *group) for group in zip(tree, *others, strict=True)]
    return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)


def _shapes(caller: str, name: str, tree: Any) -> dict[str, tuple[int, ...]]:
    leaves = _leaves(name, tree)
    bridge_of(caller, **leaves)
    return {key: tuple(leaf.shape) for key, leaf in leaves.items()}


def _check_axes(
    caller: str, shapes: dict[str, tuple[int, ...]], leading: tuple[int, ...], meaning: str
) -> None:
    for name, shape in shapes.items():
        if shape[: len(leading)] != leading:
            raise ArgumentError(f"{caller}: {name} must begin with {meaning} = {leading}, got shape {shape}.")


def _check_same(caller: str, found: dict[str, tuple[int, ...]], before: dict[str, tuple[int, ...]]) -> None:
    if [*found] != [*before] or any(found[name] != shape for name, shape in before.items()):
        raise ArgumentError(f"{caller}: shapes must not change between steps, but {before} became {found}.")


def run_cell(
    caller: str,
    cell: Callable[[Any, Any], tuple[Any, Any]],
    inputs: Any,
    state: Any,
    lengths: Any,
    reverse: bool,
) -> tuple[Any, Any]:
    lengths, shapes = integers(caller, "lengths", lengths), _shapes(caller, "inputs", inputs)
    bridge = bridge_of(caller, **_leaves("inputs", inputs), **_leaves("state", state), lengths=lengths)
    inputs, state = _map(bridge.from_numpy, inputs), _map(bridge.from_numpy, state)
    axes, meaning = (1, "(T,)") if lengths is None else (2, "(T, N)")
    leading = [*shapes.values(), ()][0][:axes]
    if len(leading) < axes:
        raise ArgumentError(f"{caller}: inputs must be arrays that begin with {meaning}, got {shapes}.")
    if leading[0] is None:
        raise ArgumentError(
            f"{caller}: the loop is unrolled, so the number of steps must be known, got {shapes}."
        )
    _check_axes(caller, shapes, leading, meaning)
    state_shapes, steps = _shapes(caller, "state", state), leading[0]
    _check_axes(caller, state_shapes, leading[1:], "(N,)")

    def choose(mask: Array, taken: Array, otherwise: Array | None = None) -> Array:
        # The cell may answer NumPy arrays with tensors, if its weights are.
        engine = bridge_of(caller, result=taken, state=otherwise)
        mask, taken, xp = engine.from_numpy(mask), engine.from_numpy(taken), engine.namespace
        otherwise = xp.zeros_like(taken) if otherwise is None else engine.from_numpy(otherwise)
        return xp.where(mask[(..., *[None] * (taken.ndim - mask.ndim))], taken, otherwise)

    def stack(*parts: Array) -> Array:
        engine = bridge_of(caller, first=parts[0], last=parts[-1])
        return engine.namespace.stack([engine.from_numpy(part) for part in parts])

    running = None
    if lengths is not None:
        running = bridge.run(
            running_samples, (lengths,), {"caller": caller, "steps": steps, "batch": leading[1]}
        )
        running = brought(running, next(iter(_leaves("inputs", inputs).values())))
        inputs = _map(lambda x: choose(running, x), inputs)
    if steps == 0:
        # Only the cell knows the shapes of its outputs, so it sees one step of zeros.
        output, _ = cell(_map(lambda x: x.sum(0, dtype=x.dtype), inputs), state)
        return _map(lambda y: y[None][:0], output), state

    # One split, because the gradient of each `inputs[t]` would be as large as the whole sequence.
    slices = _map(lambda x: dict(enumerate(bridge.namespace.unstack(x))), inputs)
    outputs: list[Any] = []
    output_shapes: dict[str, tuple[int, ...]] = {}
    for t in range(steps - 1, -1, -1) if reverse else range(steps):
        result = cell(_map(lambda parts, t=t: parts[t], slices), state)
        if not isinstance(result, tuple) or len(result) != 2:
            raise DTypeError(f"{caller}: cell must return (output, state), got a {type(result).__name__}.")
        output, following = result
        _check_same(caller, _shapes(caller, "state", following), state_shapes)
        if not outputs:
            output_shapes = _shapes(caller, "output", output)
            _check_axes(caller, output_shapes, leading[1:], "(N,)")
        _check_same(caller, _shapes(caller, "output", output), output_shapes)
        outputs.append(output)
        state = (
            following
            if running is None
            else _map(lambda a, b, t=t: choose(running[t], a, b), following, state)
        )
    stacked = _map(stack, *(outputs[::-1] if reverse else outputs))
    return (stacked if running is None else _map(lambda y: choose(running, y), stacked)), state


def scan(
    cell: Callable[[Any, Any], tuple[Any, Any]],
    inputs: Any,
    state: Any,
    *,
    lengths: Any = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Call `output, state = cell(inputs[t], state)` for each step, and return (outputs, the last state).

    `inputs` (T, N, ...), `state` (N, ...) and the cell's output (N, ...) are each an array, or tuples and
    lists of arrays. The outputs are stacked to (T, N, ...) in the order of `inputs`, even with `reverse`.

    With `lengths` (N,), a sample's state changes only in its first `lengths[n]` steps. In the others the cell
    sees zeros as its input, and the output is zero.
    """
    if not callable(cell):
        raise DTypeError(f"scan: cell must be callable, got {type(cell).__name__}.")
    required("scan", inputs=inputs)
    return run_cell("scan", cell, inputs, state, lengths, reverse)
