"""What training needs from a kind of data."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import pairwise
from typing import Any

import numpy as np

from nervure._cli._settings import MODELS, TASKS, Settings
from nervure.errors import ArgumentError, FileError
from nervure.io._files import machine_memory


@dataclass
class Task:
    """Data that is ready for `fit`.

    `recipe` is stored with the weights: from it, `build` makes the model and `predict` prepares new data.
    """

    recipe: dict[str, Any]
    model: Any
    train: Any
    validation: Any
    test: Any  # batches, or a function that gives the figures
    fitting: dict[str, Any]  # further arguments of `fit`
    loss: Callable[[Any, Any], Any]
    metrics: dict[str, Callable[[Any, Any], Any]]
    split: dict[str, Any]
    arrays: Sequence[np.ndarray]  # whose content tells this data from any other
    notes: list[str]
    move_graph: Callable[[Any], None] | None = None  # to a GPU, if every step is on a whole graph
    folds: Iterable["Task"] = ()  # the others of a cross-validation

    def move_to(self, gpu: Any) -> None:
        """Move the model, and the data that every step reads. `fit` copies the rest as it comes."""
        if gpu is not None:
            self.model.to(gpu)
            if self.move_graph is not None:
                self.move_graph(gpu)


def check_fits(settings: Settings, rows: int, inputs: int, outputs: int, heads: int = 1) -> None:
    """Refuse --hidden and --layers if training, by a low estimate, takes more than the machine's memory."""
    if settings.hidden is None or settings.layers is None:
        return
    widths = [inputs, *[settings.hidden * heads] * (settings.layers - 1), outputs]
    parameters, activations = sum(a * b for a, b in pairwise(widths)), rows * sum(widths[1:])
    size = 4 * (4 * parameters + 3 * activations)  # a weight has a gradient and Adam's two means
    if size > machine_memory():
        raise ArgumentError(
            f"{parameters:,} parameters and their activations take over {size / 2**30:,.0f} GiB, but this "
            f"machine has {machine_memory() / 2**30:,.0f} GiB; lower --hidden or --layers"
        )


def check_finite(source: str, outputs: np.ndarray) -> None:
    if not np.isfinite([outputs.min(initial=0), outputs.max(initial=0)]).all():
        raise FileError(
            f"{source}: the model's scores overflow; are the values finite, in the units it was trained on?"
        )


def kind_of(model: str, task: str | None = None) -> Any:
    """The module for a model's data and task. Each has `read`, `sample`, `prepare` and `build`."""
    return import_module(f"nervure._cli._{TASKS[task] if task else MODELS[model].kind}")
