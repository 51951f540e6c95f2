"""The tensor that a layer trains."""

from typing import Any

import numpy as np

from nervure._autograd import Tensor
from nervure._frameworks import owner
from nervure.errors import DTypeError

__all__ = ["Parameter"]


class Parameter(Tensor):
    """A leaf tensor that joins a module's `parameters()` when it is assigned to an attribute.

    It shares the memory of a `Tensor`, and copies anything else.
    """

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        if not isinstance(data, (Tensor, np.ndarray)) and owner(data) is not None:
            raise DTypeError(
                "Parameter: data is a PyTorch tensor. Use torch.nn.Parameter, or pass data.numpy(force=True)."
            )
        self._data = (data if isinstance(data, Tensor) else Tensor(data))._data
        self.requires_grad = requires_grad

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"
