"""nervure's layers and models as real `torch.nn.Module`s."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from nervure import _lazy
from nervure.errors import MissingExtraError

if find_spec("torch") is None:
    raise MissingExtraError("nervure.torch needs PyTorch. Install it with: pip install 'nervure[torch]'")

if TYPE_CHECKING:
    from nervure.torch import models, nn

__all__ = ["models", "nn"]

__getattr__, __dir__ = _lazy.exports(__name__, {name: f".{name}" for name in __all__})
