"""`dgl.nn.pytorch`."""

from nervure.compat.dgl.nn.pytorch import conv, softmax
from nervure.compat.dgl.nn.pytorch.conv import *  # noqa: F403
from nervure.compat.dgl.nn.pytorch.softmax import edge_softmax

__all__ = ["conv", "edge_softmax", "softmax"]
__all__ += conv.__all__
