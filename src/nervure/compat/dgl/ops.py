"""`dgl.ops`."""

from nervure.graph import ops as _home
from nervure.graph.ops import *  # noqa: F403

__all__ = list(_home.__all__)
