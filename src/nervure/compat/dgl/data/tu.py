"""`dgl.data.tu`."""

from nervure import data as _native
from nervure.compat.dgl.data._bound import Bound

__all__ = ["LegacyTUDataset", "TUDataset"]


class TUDataset(Bound, _native.TUDataset):
    """See `nervure.data.TUDataset`."""


class LegacyTUDataset(Bound, _native.LegacyTUDataset):
    """See `nervure.data.LegacyTUDataset`."""
