"""`dgl.function`."""

from nervure.graph import function as _home
from nervure.graph.function import *  # noqa: F403

__all__ = list(_home.__all__)
