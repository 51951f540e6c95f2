"""What training needs from a kind of data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import pairwise
from typing import Any

import numpy as np

from nervure._cli._settings import Settings
from nervure.errors import ArgumentError
from nervure.io._files import machine_memory


@dataclass
class Task:
    """Data that is ready for `fit`.

    `recipe` is stored with the weights: from it, `build` makes the model and `inputs` prepares new data.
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


def kind_of(name: str) -> Any:
    """The module for a kind of data. Each has `read`, `sample`, `prepare` and `build`."""
    return import_module(f"nervure._cli._{name}")
