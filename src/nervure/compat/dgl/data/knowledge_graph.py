"""`dgl.data.knowledge_graph`."""

from typing import Any

from nervure import data as _native
from nervure._primitives.checks import check_choice
from nervure.compat.dgl.data._bound import Bound

__all__ = ["FB15k237Dataset", "FB15kDataset", "WN18Dataset", "load_data"]


class FB15k237Dataset(Bound, _native.FB15k237Dataset):
    """See `nervure.data.FB15k237Dataset`."""


class FB15kDataset(Bound, _native.FB15kDataset):
    """See `nervure.data.FB15kDataset`."""


class WN18Dataset(Bound, _native.WN18Dataset):
    """See `nervure.data.WN18Dataset`."""


def load_data(dataset: str) -> Any:
    """The set named "FB15k-237", "FB15k" or "wn18"."""
    sets = {"FB15k-237": FB15k237Dataset, "FB15k": FB15kDataset, "wn18": WN18Dataset}
    check_choice("load_data", "dataset", dataset, sets)
    return sets[dataset]()
