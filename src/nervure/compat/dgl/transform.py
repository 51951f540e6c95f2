"""`dgl.transform`, the old name of `dgl.transforms`."""

from nervure.compat.dgl import transforms as _home
from nervure.compat.dgl.transforms import *  # noqa: F403

__all__ = list(_home.__all__)
