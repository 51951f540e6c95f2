"""`dgl.data.gnn_benchmark`."""

from nervure import data as _native
from nervure.compat.dgl.data._bound import Bound

__all__ = [
    "AmazonCoBuyComputerDataset",
    "AmazonCoBuyPhotoDataset",
    "CoauthorCSDataset",
    "CoauthorPhysicsDataset",
    "CoraFullDataset",
]


class CoraFullDataset(Bound, _native.CoraFullDataset):
    """See `nervure.data.CoraFullDataset`."""


class CoauthorCSDataset(Bound, _native.CoauthorCSDataset):
    """See `nervure.data.CoauthorCSDataset`."""


class CoauthorPhysicsDataset(Bound, _native.CoauthorPhysicsDataset):
    """See `nervure.data.CoauthorPhysicsDataset`."""


class AmazonCoBuyComputerDataset(Bound, _native.AmazonCoBuyComputerDataset):
    """See `nervure.data.AmazonCoBuyComputerDataset`."""


class AmazonCoBuyPhotoDataset(Bound, _native.AmazonCoBuyPhotoDataset):
    """See `nervure.data.AmazonCoBuyPhotoDataset`."""
