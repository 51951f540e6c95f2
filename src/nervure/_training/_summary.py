"""A table of a model's layers, from one forward pass."""

import io
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nervure._training._engine import Engine

_FREE = ("Identity", "Flatten", "Unflatten", "Dropout", "Embedding")  # dropout is off in eval mode


class Row(NamedTuple):
    name: str
    kind: str
    shape: tuple[int, ...] | None
    parameters: int
    operations: int | None


@dataclass(frozen=True, repr=False)
class Summary:
    """`rows` has one entry for each call of a layer. The totals count a shared parameter once."""

    rows: list[Row]
    parameters: int
    trainable: int
    operations: int

    def __repr__(self) -> str:
        from rich import box, console, table, text

        grid = table.Table("Layer", "Type", "Output", box=box.MARKDOWN, show_edge=False)
        for title in ("Parameters", "Operations"):
            grid.add_column(title, justify="right")
        for name, kind, shape, parameters, operations in (
            *self.rows,
            ("Total", "", None, self.parameters, self.operations),
        ):
            cells = (
                name,
                kind,
                "" if shape is None else str(shape),
                f"{parameters:,}",
                "?" if operations is None else f"{operations:,}",
            )
            grid.add_row(*(text.Text("".join(filter(str.isprintable, cell))) for cell in cells))
        stream = io.StringIO()
        console.Console(file=stream, width=1000, color_system=None, force_jupyter=False).print(grid)
        return f"{stream.getvalue()}{self.trainable:,} parameters are trainable."


def _shape(value: Any) -> tuple[int, ...] | None:
    if isinstance(value, tuple | list):
        return next((shape for shape in map(_shape, value) if shape is not None), None)
    return tuple(value.shape) if hasattr(value, "shape") else None


def _size(parameters: Any) -> int:
    return sum(math.prod(parameter.shape) for parameter in parameters)


def _operations(layer: Any, inputs: tuple[Any, ...], output: Any) -> int | None:
    """The layer's own arithmetic, without that of its sub-layers, or None where it is not known."""
    kind, before, after = type(layer).__name__, _shape(inputs), _shape(output)
    if hasattr(layer, "_operations") and kind not in _FREE:
        return int(layer._operations(inputs, output))
    if kind.startswith(_FREE):
        return 0
    if before is None or after is None:
        return None
    read, written = math.prod(before), math.prod(after)
    if kind == "Linear" or (kind.startswith("Conv") and hasattr(layer, "kernel_size")):
        products = (read if "Transpose" in kind else written) * math.prod(layer.weight.shape[1:])
        return 2 * products + written * (layer.bias is not None)
    if "Pool" in kind and hasattr(layer, "kernel_size"):
        window = layer.kernel_size
        return written * (
            window ** int(kind[-2])
            if isinstance(window, int) and kind[-2].isdigit()
            else math.prod(np.ravel(window).tolist())
        )
    if kind.startswith("Adaptive") and "Pool" in kind:
        return read
    if "Norm" in kind:  # a scale and a shift, and as much again where the statistics come from the input
        return written * (2 if getattr(layer, "running_mean", None) is not None else 4)
    return written if "activation" in type(layer).__module__ else None


def summary(model: Any, *inputs: Any) -> Summary:
    """Run `model(*inputs)` once in eval mode, and list each layer's output shape, parameters and operations.

    A multiply-add counts as two operations and an activation as one. A layer of your own gives its count
    through a method `_operations(inputs, output)`; an unknown count is None, and is left out of the total.
    """
    engine = Engine("summary", model)
    rows: list[Row] = []
    names = {id(layer): name for name, layer in model.named_modules()}

    def note(layer: Any, inputs: tuple[Any, ...], output: Any) -> None:
        own, is_leaf = _size(layer.parameters(recurse=False)), next(layer.children(), None) is None
        if is_leaf or own or hasattr(layer, "_operations"):
            count = _operations(layer, inputs, output)
            rows.append(Row(names[id(layer)], type(layer).__name__, _shape(output), own, count))

    hooks = [layer.register_forward_hook(note) for layer in model.modules()]
    try:
        with engine.mode(False), engine.no_grad():
            engine.forward(inputs)
    finally:
        for hook in hooks:
            hook.remove()
    trainable = _size(parameter for parameter in model.parameters() if parameter.requires_grad)
    return Summary(rows, _size(model.parameters()), trainable, sum(row.operations or 0 for row in rows))
