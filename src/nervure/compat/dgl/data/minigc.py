"""`dgl.data.minigc`."""

from nervure import data as _native
from nervure.compat.dgl.data._bound import Bound

__all__ = ["MiniGCDataset"]


class MiniGCDataset(Bound, _native.MiniGCDataset):
    """See `nervure.data.MiniGCDataset`."""
