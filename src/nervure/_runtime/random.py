"""The process's random state, from which each random op draws the key of its counter-based generator."""

from __future__ import annotations

import operator

import numpy as np

from nervure.errors import ArgumentError, DTypeError

_generator: np.random.Generator | None = None


def manual_seed(seed: int) -> None:
    """Seed parameter initialisation, dropout and every other draw on NumPy arrays and `Tensor`s.

    Ops on PyTorch tensors draw from PyTorch's generator, which `torch.manual_seed` seeds.
    """
    global _generator
    try:
        seed = operator.index(seed)
    except TypeError:
        raise DTypeError(f"manual_seed: seed must be an integer, got {seed!r}.") from None
    if seed < 0:
        raise ArgumentError(f"manual_seed: seed must be 0 or more, got {seed}.")
    _generator = np.random.default_rng(seed)


def generator() -> np.random.Generator:
    global _generator
    if _generator is None:
        _generator = np.random.default_rng()
    return _generator
