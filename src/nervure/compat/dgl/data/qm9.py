"""`dgl.data.qm9`."""

from nervure import data as _native
from nervure.compat.dgl.data._bound import Bound

__all__ = ["QM9", "QM9Dataset"]


class QM9Dataset(Bound, _native.QM9Dataset):
    """See `nervure.data.QM9Dataset`."""


QM9 = QM9Dataset
