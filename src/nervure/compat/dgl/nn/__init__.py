"""`dgl.nn`."""

from nervure.compat.dgl.nn import functional, pytorch
from nervure.compat.dgl.nn.pytorch import *  # noqa: F403
from nervure.compat.dgl.utils import expand_as_pair

__all__ = ["expand_as_pair", "functional", "pytorch"]
__all__ += pytorch.__all__
