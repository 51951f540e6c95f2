"""`dgl.data.citation_graph`."""

from nervure import data as _native
from nervure.compat.dgl.data._bound import Bound

__all__ = [
    "CitationGraphDataset",
    "CiteseerGraphDataset",
    "CoraGraphDataset",
    "PubmedGraphDataset",
    "load_citeseer",
    "load_cora",
    "load_pubmed",
]


class CitationGraphDataset(Bound, _native.CitationGraphDataset):
    """See `nervure.data.CitationGraphDataset`."""


class CoraGraphDataset(_native.CoraGraphDataset, CitationGraphDataset):
    """See `nervure.data.CoraGraphDataset`."""


class CiteseerGraphDataset(_native.CiteseerGraphDataset, CitationGraphDataset):
    """See `nervure.data.CiteseerGraphDataset`."""


class PubmedGraphDataset(_native.PubmedGraphDataset, CitationGraphDataset):
    """See `nervure.data.PubmedGraphDataset`."""


load_cora = CoraGraphDataset
load_citeseer = CiteseerGraphDataset
load_pubmed = PubmedGraphDataset
