"""`dgl.data.qm9_edge`."""

from nervure import data as _native
from nervure.compat.dgl.data._bound import Bound

__all__ = ["QM9Edge", "QM9EdgeDataset"]


class QM9EdgeDataset(Bound, _native.QM9EdgeDataset):
    """See `nervure.data.QM9EdgeDataset`."""


QM9Edge = QM9EdgeDataset
