"""Data sets, their downloads and splits, and the loader that cuts arrays into batches."""

from typing import TYPE_CHECKING

from nervure import _lazy
from nervure.data._loader import DataLoader

if TYPE_CHECKING:
    from nervure.data._citation import (
        CitationGraphDataset,
        CiteseerGraphDataset,
        CoraGraphDataset,
        PubmedGraphDataset,
    )
    from nervure.data._csv import CSVDataset
    from nervure.data._dataset import DGLBuiltinDataset, DGLDataset
    from nervure.data._download import check_sha1, download, extract_archive, get_download_dir
    from nervure.data._generated import KarateClubDataset, MiniGCDataset
    from nervure.data._knowledge import FB15k237Dataset, FB15kDataset, WN18Dataset
    from nervure.data._nodes import (
        AmazonCoBuyComputerDataset,
        AmazonCoBuyPhotoDataset,
        CoauthorCSDataset,
        CoauthorPhysicsDataset,
        CoraFullDataset,
        FraudAmazonDataset,
        FraudDataset,
        FraudYelpDataset,
        PPIDataset,
        RedditDataset,
    )
    from nervure.data._qm9 import QM9Dataset, QM9EdgeDataset
    from nervure.data._rdf import AIFBDataset, AMDataset, BGSDataset, MUTAGDataset
    from nervure.data._splits import AsNodePredDataset, Subset, split_dataset
    from nervure.data._tu import GINDataset, LegacyTUDataset, TUDataset

__all__ = [
    "AIFBDataset",
    "AMDataset",
    "AmazonCoBuyComputerDataset",
    "AmazonCoBuyPhotoDataset",
    "AsNodePredDataset",
    "BGSDataset",
    "CSVDataset",
    "CitationGraphDataset",
    "CiteseerGraphDataset",
    "CoauthorCSDataset",
    "CoauthorPhysicsDataset",
    "CoraFullDataset",
    "CoraGraphDataset",
    "DGLBuiltinDataset",
    "DGLDataset",
    "DataLoader",
    "FB15k237Dataset",
    "FB15kDataset",
    "FraudAmazonDataset",
    "FraudDataset",
    "FraudYelpDataset",
    "GINDataset",
    "KarateClubDataset",
    "LegacyTUDataset",
    "MUTAGDataset",
    "MiniGCDataset",
    "PPIDataset",
    "PubmedGraphDataset",
    "QM9Dataset",
    "QM9EdgeDataset",
    "RedditDataset",
    "Subset",
    "TUDataset",
    "WN18Dataset",
    "check_sha1",
    "download",
    "extract_archive",
    "get_download_dir",
    "split_dataset",
]

_HOMES = {
    "_citation": "CitationGraphDataset CoraGraphDataset CiteseerGraphDataset PubmedGraphDataset",
    "_csv": "CSVDataset",
    "_dataset": "DGLDataset DGLBuiltinDataset",
    "_download": "check_sha1 download extract_archive get_download_dir",
    "_generated": "KarateClubDataset MiniGCDataset",
    "_knowledge": "FB15k237Dataset FB15kDataset WN18Dataset",
    "_nodes": "RedditDataset PPIDataset CoraFullDataset CoauthorCSDataset CoauthorPhysicsDataset "
    "AmazonCoBuyComputerDataset AmazonCoBuyPhotoDataset FraudDataset FraudYelpDataset FraudAmazonDataset",
    "_qm9": "QM9Dataset QM9EdgeDataset",
    "_rdf": "AIFBDataset MUTAGDataset BGSDataset AMDataset",
    "_splits": "AsNodePredDataset Subset split_dataset",
    "_tu": "TUDataset LegacyTUDataset GINDataset",
}
__getattr__, __dir__ = _lazy.exports(
    __name__, {name: f".{module}:{name}" for module, names in _HOMES.items() for name in names.split()}
)
