"""`dgl.data.reddit`."""

from nervure import data as _native
from nervure.compat.dgl.data._bound import Bound

__all__ = ["RedditDataset"]


class RedditDataset(Bound, _native.RedditDataset):
    """See `nervure.data.RedditDataset`."""
