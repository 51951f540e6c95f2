"""What training needs from a kind of data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np


@dataclass
class Task:
    """Data that is ready for `fit`.

    `recipe` is stored with the weights: from it, `build` makes the model and `inputs` prepares new data.
    """

    recipe: dict[str, Any]
    model: Any
    train: Any
    validation: Any
    test: Any
    fitting: dict[str, Any]  # further arguments of `fit`
    loss: Callable[[Any, Any], Any]
    metrics: dict[str, Callable[[Any, Any], Any]]
    split: dict[str, Any]
    arrays: Sequence[np.ndarray]  # whose content tells this data from any other
    notes: list[str]


def kind_of(name: str) -> Any:
    """The module for "graphs" or "images". Each has `read`, `sample`, `prepare`, `build` and `inputs`."""
    return import_module(f"nervure._cli._{name}")
