"""`dgl.data.gindt`."""

from nervure import data as _native
from nervure.compat.dgl.data._bound import Bound

__all__ = ["GINDataset"]


class GINDataset(Bound, _native.GINDataset):
    """See `nervure.data.GINDataset`."""
