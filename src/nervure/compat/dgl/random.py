"""`dgl.random`."""

from typing import Any

import numpy as np
import torch

from nervure._runtime.random import generator, manual_seed
from nervure.errors import ArgumentError

__all__ = ["choice", "seed"]


def seed(val: int) -> None:
    """Seed the samplers."""
    manual_seed(val)


def choice(a: Any, size: int | tuple[int, ...], replace: bool = True, prob: Any = None) -> torch.Tensor:
    """Draw from the tensor `a` (N,), or from 0 to `a` - 1. `prob` (N,) holds weights of any sum."""
    count = len(a) if torch.is_tensor(a) else a
    try:
        shares = None if prob is None else torch.as_tensor(prob).double().numpy(force=True)
        if shares is not None and shares.sum() > 0:
            shares = shares / shares.sum()
        chosen = torch.from_numpy(np.asarray(generator().choice(count, size, replace, shares), np.int64))
    except ValueError as error:
        raise ArgumentError(f"choice: cannot draw {size} of {count} items: {error}") from None
    return a[chosen] if torch.is_tensor(a) else chosen
