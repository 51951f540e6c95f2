"""`dgl.init`: what `set_n_initializer` and `set_e_initializer` take, to fill the features of new rows."""

from collections.abc import Sequence
from typing import Any

import torch

__all__ = ["base_initializer", "zero_initializer"]


def base_initializer(shape: Sequence[int], dtype: torch.dtype, ctx: Any, id_range: slice) -> torch.Tensor:
    """The signature of an initialiser, which gives the rows `id_range` of a feature on the device `ctx`."""
    raise NotImplementedError("base_initializer only shows the signature; pass zero_initializer or your own.")


def zero_initializer(shape: Sequence[int], dtype: torch.dtype, ctx: Any, id_range: slice) -> torch.Tensor:
    """Zeros, which new rows also get by default."""
    return torch.zeros(shape, dtype=dtype, device=ctx)
