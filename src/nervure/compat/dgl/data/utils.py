"""`dgl.data.utils`."""

import pickle
from typing import Any

import numpy as np
import torch

from nervure.compat.dgl.data.graph_serialize import load_graphs, load_labels, save_graphs
from nervure.data import Subset, check_sha1, download, extract_archive, get_download_dir, split_dataset
from nervure.data._download import PathLike
from nervure.data._download import dgl_url as _get_dgl_url
from nervure.data._splits import add_nodepred_split
from nervure.io._checkpoint import write_together
from nervure.io._files import File

__all__ = [
    "Subset",
    "_get_dgl_url",
    "add_nodepred_split",
    "check_sha1",
    "download",
    "extract_archive",
    "generate_mask_tensor",
    "get_download_dir",
    "idx2mask",
    "load_graphs",
    "load_info",
    "load_labels",
    "makedirs",
    "save_graphs",
    "save_info",
    "split_dataset",
]


def makedirs(path: PathLike) -> None:
    """Make a folder and its parents, unless they exist."""
    File.at(path).make_folder()


def save_info(path: PathLike, info: Any) -> None:
    """Pickle `info`. An earlier file stays whole until the new one is."""
    write_together({File.at(path): pickle.dumps(info)})


def load_info(path: PathLike) -> Any:
    """Unpickle a file. That can run any code, so load only files that you trust."""
    with File.at(path).on_disk() as stream:
        return pickle.load(stream)


def idx2mask(idx: Any, len: int) -> np.ndarray:
    """float64 (len,), which is 1 at `idx` and 0 elsewhere."""
    mask = np.zeros(len)
    mask[np.asarray(idx) if torch.is_tensor(idx) else idx] = 1
    return mask


def generate_mask_tensor(mask: np.ndarray) -> torch.Tensor:
    """A bool tensor that is true where `mask` is not 0."""
    return torch.tensor(mask, dtype=torch.bool)
