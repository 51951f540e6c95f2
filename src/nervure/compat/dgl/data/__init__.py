"""`dgl.data`: the data sets of `nervure.data`, giving `DGLGraph`s and PyTorch tensors."""

from argparse import ArgumentParser, Namespace

from nervure.compat.dgl.data import citation_graph as citegrh
from nervure.compat.dgl.data.adapter import AsNodePredDataset
from nervure.compat.dgl.data.citation_graph import (
    CitationGraphDataset,
    CiteseerGraphDataset,
    CoraGraphDataset,
    PubmedGraphDataset,
)
from nervure.compat.dgl.data.csv_dataset import CSVDataset
from nervure.compat.dgl.data.dgl_dataset import DGLBuiltinDataset, DGLDataset
from nervure.compat.dgl.data.fraud import FraudAmazonDataset, FraudDataset, FraudYelpDataset
from nervure.compat.dgl.data.gindt import GINDataset
from nervure.compat.dgl.data.gnn_benchmark import (
    AmazonCoBuyComputerDataset,
    AmazonCoBuyPhotoDataset,
    CoauthorCSDataset,
    CoauthorPhysicsDataset,
    CoraFullDataset,
)
from nervure.compat.dgl.data.karate import KarateClub, KarateClubDataset
from nervure.compat.dgl.data.knowledge_graph import FB15k237Dataset, FB15kDataset, WN18Dataset
from nervure.compat.dgl.data.minigc import MiniGCDataset
from nervure.compat.dgl.data.ppi import LegacyPPIDataset, PPIDataset
from nervure.compat.dgl.data.qm9 import QM9, QM9Dataset
from nervure.compat.dgl.data.qm9_edge import QM9Edge, QM9EdgeDataset
from nervure.compat.dgl.data.rdf import AIFBDataset, AMDataset, BGSDataset, MUTAGDataset
from nervure.compat.dgl.data.reddit import RedditDataset
from nervure.compat.dgl.data.tu import LegacyTUDataset, TUDataset
from nervure.compat.dgl.data.utils import (
    Subset,
    add_nodepred_split,
    check_sha1,
    download,
    extract_archive,
    get_download_dir,
    load_graphs,
    load_labels,
    save_graphs,
    split_dataset,
)

__all__ = [
    "QM9",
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
    "FB15k237Dataset",
    "FB15kDataset",
    "FraudAmazonDataset",
    "FraudDataset",
    "FraudYelpDataset",
    "GINDataset",
    "KarateClub",
    "KarateClubDataset",
    "LegacyPPIDataset",
    "LegacyTUDataset",
    "MUTAGDataset",
    "MiniGCDataset",
    "PPIDataset",
    "PubmedGraphDataset",
    "QM9Dataset",
    "QM9Edge",
    "QM9EdgeDataset",
    "RedditDataset",
    "Subset",
    "TUDataset",
    "WN18Dataset",
    "add_nodepred_split",
    "check_sha1",
    "citegrh",
    "download",
    "extract_archive",
    "get_download_dir",
    "load_data",
    "load_graphs",
    "load_labels",
    "register_data_args",
    "save_graphs",
    "split_dataset",
]


def register_data_args(parser: ArgumentParser) -> None:
    """Add the option that `load_data` reads."""
    parser.add_argument("--dataset", help="cora, citeseer, pubmed, reddit or reddit-self-loop")


def load_data(args: Namespace) -> DGLDataset:
    """The set that `args.dataset` names."""
    name = str(args.dataset)
    return RedditDataset("self-loop" in name) if name.startswith("reddit") else CitationGraphDataset(name)
