"""The NumPy bridge: no gradients, and nothing to convert."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nervure._op import Array, Op
from nervure._runtime.random import generator

NAME = "numpy"
TEAM = None
namespace = np


def run(op: Op, arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
    # Subclasses such as memmap become plain views.
    return op.run([np.asarray(a) if isinstance(a, np.ndarray) else a for a in arrays], attributes)


def needs_grad(array: Array) -> bool:
    return False


def from_numpy(array: Array) -> Array:
    return array


def to_numpy(array: Array) -> np.ndarray:
    return np.asarray(array)


detach = from_numpy
constant = to_numpy


def assign(target: Array, result: Array) -> None:
    target[...] = result


def seed() -> np.ndarray:
    return generator().integers(2**63, size=1)
