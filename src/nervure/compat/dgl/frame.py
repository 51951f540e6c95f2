"""`dgl.frame`, where older programs find the initialiser."""

from nervure.compat.dgl.init import zero_initializer

__all__ = ["zero_initializer"]
