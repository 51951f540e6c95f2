"""`dgl.data.csv_dataset`."""

from nervure import data as _native
from nervure.compat.dgl.data._bound import Bound

__all__ = ["CSVDataset"]


class CSVDataset(Bound, _native.CSVDataset):
    """See `nervure.data.CSVDataset`."""
