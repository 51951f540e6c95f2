"""`dgl.data.ppi`."""

from typing import Any

from nervure import data as _native
from nervure.compat.dgl.data._bound import Bound

__all__ = ["LegacyPPIDataset", "PPIDataset"]


class PPIDataset(Bound, _native.PPIDataset):
    """See `nervure.data.PPIDataset`."""


class LegacyPPIDataset(PPIDataset):
    """An item is a graph, its features and its labels."""

    def __getitem__(self, idx: Any) -> tuple[Any, Any, Any]:
        g = super().__getitem__(idx)
        return g, g.ndata["feat"], g.ndata["label"]
