"""`dgl.sampling`."""

from nervure.graph import sampling as _home
from nervure.graph.sampling import *  # noqa: F403

__all__ = list(_home.__all__)
