"""One batch through the model, and the means of its figures."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from nervure._frameworks import owner
from nervure._runtime.precision import BFLOAT16
from nervure._training._engine import Engine
from nervure.errors import ArgumentError, DTypeError
from nervure.io._checkpoint import to_host

Figure = Callable[[Any, Any], Any]


def check_batches(name: str, batches: Any) -> None:
    """Refuse the likely slip of passing arrays, or one batch, where batches belong."""
    first = batches[0] if isinstance(batches, tuple | list) and batches else ()
    if (
        not isinstance(first, tuple | list)
        or owner(batches)
        or isinstance(batches, str | Mapping)
        or not (isinstance(batches, Iterable) or hasattr(batches, "__getitem__"))
    ):
        raise DTypeError(
            f"fit: {name} must yield (inputs, target) or (inputs, target, mask). "
            "Write [(x, y)] for one batch, or nervure.data.DataLoader((x, y), batch_size)."
        )


def _rows(mask: Any, count: int) -> np.ndarray:
    mask = to_host(mask)
    if mask.ndim != 1 or (mask.size and mask.dtype.kind not in "biu"):
        raise DTypeError(f"fit: mask must be 1-D booleans or ids, got {mask.dtype} of shape {mask.shape}.")
    if mask.dtype.kind == "b":
        if len(mask) != count:
            raise ArgumentError(f"fit: mask has {len(mask)} flags, but the model gave {count} rows.")
        return np.flatnonzero(mask)
    if (outside := (mask < 0) | (mask >= count)).any():
        raise ArgumentError(f"fit: mask has the id {mask[outside][0]}, but the model gave {count} rows.")
    return mask.astype(np.int64, copy=False)


def _check_batch(batch: Any) -> None:
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        size = f" of {len(batch)}" if isinstance(batch, tuple | list) else ""
        raise DTypeError(
            f"fit: a batch must be (inputs, target) or (inputs, target, mask), "
            f"got a {type(batch).__name__}{size}."
        )


def counted_target(batch: Any) -> tuple[Any, int] | None:
    """The target of the samples that count and their number, unless only the output can tell."""
    _check_batch(batch)
    target = batch[1]
    if not getattr(target, "ndim", 0):
        return None
    if len(batch) == 3 and batch[2] is not None:
        target = target[_rows(batch[2], len(target))]
    return target, len(target)


def run_batch(engine: Engine, batch: Any) -> tuple[Any, Any, int]:
    """The output and the target of the samples that count, and their number."""
    _check_batch(batch)
    output, target = engine.forward(batch[0]), engine.placed(batch[1])
    if len(batch) == 2 or batch[2] is None:
        return output, target, next((len(x) for x in (target, output) if getattr(x, "ndim", 0)), 1)
    shapes = [tuple(getattr(x, "shape", ())) for x in (output, target)]
    if not shapes[0] or shapes[0][:1] != shapes[1][:1]:
        raise ArgumentError(
            f"fit: with a mask, output and target must be arrays with the same rows, "
            f"got shapes {shapes[0]} and {shapes[1]}. Pass the targets of all rows."
        )
    rows = engine.placed(_rows(batch[2], shapes[0][0]))
    return output[rows], target[rows], len(rows)


def number(name: str, value: Any) -> float:
    """The value of a loss or a metric."""
    if isinstance(value, int | float | np.number | BFLOAT16.type):
        return float(value)
    if owner(value) is None or any(size != 1 for size in value.shape):
        got = type(value).__name__ if owner(value) is None else f"shape {tuple(value.shape)}"
        raise ArgumentError(f"fit: {name} must return one number, its mean over the batch, got {got}.")
    return float(to_host(value).item())  # which raises a GPU's late errors, as PyTorch's `item` would not


class Means:
    """Running means of figures, in which each batch weighs as much as it has samples."""

    def __init__(self) -> None:
        self.sums: dict[str, float] = {}
        self.count = 0

    def add(self, figures: Mapping[str, float], count: int) -> None:
        self.count += count
        for name, value in figures.items():
            self.sums[name] = self.sums.get(name, 0.0) + value * count

    def result(self) -> dict[str, float]:
        return {name: total / self.count for name, total in self.sums.items()}


def measure(figures: Mapping[str, Figure], output: Any, target: Any) -> dict[str, float]:
    return {name: number(name, figure(output, target)) for name, figure in figures.items()}


def means_of(engine: Engine, batches: Iterable[Any], figures: Mapping[str, Figure]) -> Means:
    """The figures of the samples that this process is given, in eval mode."""
    means = Means()
    with engine.mode(False), engine.no_grad():
        for batch in batches:
            output, target, count = run_batch(engine, batch)
            if count:
                means.add(measure(figures, output, target), count)
    return means
