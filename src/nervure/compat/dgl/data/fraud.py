"""`dgl.data.fraud`."""

from nervure import data as _native
from nervure.compat.dgl.data._bound import Bound

__all__ = ["FraudAmazonDataset", "FraudDataset", "FraudYelpDataset"]


class FraudDataset(Bound, _native.FraudDataset):
    """See `nervure.data.FraudDataset`."""


class FraudYelpDataset(_native.FraudYelpDataset, FraudDataset):
    """See `nervure.data.FraudYelpDataset`."""


class FraudAmazonDataset(_native.FraudAmazonDataset, FraudDataset):
    """See `nervure.data.FraudAmazonDataset`."""
