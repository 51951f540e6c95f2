"""`dgl.nn`."""

from nervure.compat.dgl.nn import functional, pytorch
from nervure.compat.dgl.nn.pytorch import *  # noqa: F403

__all__ = ["functional", "pytorch"]
__all__ += pytorch.__all__
