"""`dgl.data.rdf`."""

from nervure import data as _native
from nervure.compat.dgl.data._bound import Bound

__all__ = ["AIFBDataset", "AMDataset", "BGSDataset", "MUTAGDataset"]


class AIFBDataset(Bound, _native.AIFBDataset):
    """See `nervure.data.AIFBDataset`."""


class MUTAGDataset(Bound, _native.MUTAGDataset):
    """See `nervure.data.MUTAGDataset`."""


class BGSDataset(Bound, _native.BGSDataset):
    """See `nervure.data.BGSDataset`."""


class AMDataset(Bound, _native.AMDataset):
    """See `nervure.data.AMDataset`."""
