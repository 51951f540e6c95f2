"""Every model of `nervure.models` as a real `torch.nn.Module`."""

from typing import TYPE_CHECKING, Any

from nervure import models as _builtin
from nervure.torch._twins import twins

globals().update(twins(_builtin, __name__))
__all__ = [name for name in _builtin.__all__ if name in globals()]

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
