"""`dgl.data.karate`."""

from nervure import data as _native
from nervure.compat.dgl.data._bound import Bound

__all__ = ["KarateClub", "KarateClubDataset"]


class KarateClubDataset(Bound, _native.KarateClubDataset):
    """See `nervure.data.KarateClubDataset`."""


KarateClub = KarateClubDataset
