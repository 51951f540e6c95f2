"""Cora, Citeseer and Pubmed, with the public split of Planetoid."""

from typing import Any

import numpy as np

from nervure._primitives.checks import check_choice
from nervure.data._dataset import Transform
from nervure.data._download import PathLike, dgl_url
from nervure.data._published import OneGraph, adjacency_order, in_bands
from nervure.io._graph_data import MASKS
from nervure.io._planetoid import read_as_listed

_NAMES = {"cora": "cora_v2", "citeseer": "citeseer", "pubmed": "pubmed"}


class CitationGraphDataset(OneGraph):
    """One graph of papers, with `feat` (N, F) whose rows sum to 1, `label` (N,) and three masks in `ndata`.

    `name` is "cora", "citeseer" or "pubmed". Each citation gives an edge both ways, or one way if not
    `reverse_edge`. `reorder` renumbers the nodes so that neighbours lie close together.
    """

    def __init__(
        self, name: str, raw_dir: PathLike | None = None, force_reload: bool = False, verbose: bool = True,
        reverse_edge: bool = True, transform: Transform = None, reorder: bool = False,
        *, framework: str | None = None,
    ) -> None:  # fmt: skip
        check_choice("CitationGraphDataset", "name", name.lower(), tuple(_NAMES))
        name, self.reverse_edge, self._reorder = _NAMES[name.lower()], reverse_edge, reorder
        url = dgl_url(f"dataset/{name}.zip")
        super().__init__(name, url, raw_dir, force_reload, verbose, transform, framework)

    def process(self) -> None:
        data, listed = read_as_listed(self._raw(f"ind.{self.name}.graph"))
        src, dst = adjacency_order(listed, data.src, data.dst, directed=False)
        if not self.reverse_edge:
            place = np.argsort(listed)
            forward = place[src] <= place[dst]
            src, dst = src[forward], dst[forward]
        feat = data.ndata["feat"]
        totals = feat.sum(axis=1, keepdims=True)
        feat *= np.divide(1, totals, out=np.zeros_like(totals), where=totals != 0)
        label = np.maximum(data.ndata["label"], 0)  # Citeseer's few unlabelled nodes are in no mask
        ndata = {**{name: data.ndata[name] for name in MASKS}, "label": label, "feat": feat}
        g = self._graph(src, dst, len(listed), ndata)
        self.graphs = [in_bands(g) if self._reorder else g]
        self.num_classes = self.num_labels = len(data.metadata["class_names"])


class CoraGraphDataset(CitationGraphDataset):
    """`CitationGraphDataset("cora", ...)`: 2,708 nodes, 10,556 edges and 7 classes."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__("cora", *arguments, **options)


class CiteseerGraphDataset(CitationGraphDataset):
    """`CitationGraphDataset("citeseer", ...)`: 3,327 nodes, 9,228 edges and 6 classes."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__("citeseer", *arguments, **options)


class PubmedGraphDataset(CitationGraphDataset):
    """`CitationGraphDataset("pubmed", ...)`: 19,717 nodes, 88,651 edges and 3 classes."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__("pubmed", *arguments, **options)
