"""Knowledge graphs whose missing triples are to be predicted."""

from typing import Any

import numpy as np

from nervure.data._dataset import Transform
from nervure.data._download import PathLike, dgl_url
from nervure.data._published import OneGraph
from nervure.io._graph_data import MASKS, Options
from nervure.io._triples import read_triple_folder

_FILES = ("entities.dict", "relations.dict", "train.txt", "valid.txt", "test.txt")


class KnowledgeGraphDataset(OneGraph):
    """One graph of `num_nodes` entities, with each edge's relation, one of `num_rels`, in `edata["etype"]`.

    `reverse` adds every edge backwards, with `num_rels` added to its relation. `train_mask`, `val_mask` and
    `test_mask` cover both directions, and `train_edge_mask`, `valid_edge_mask` and `test_edge_mask`
    only the first.
    """

    def __init__(
        self, name: str, reverse: bool = True, raw_dir: PathLike | None = None, force_reload: bool = False,
        verbose: bool = True, transform: Transform = None, *, framework: str | None = None,
    ) -> None:  # fmt: skip
        self.reverse = reverse
        super().__init__(
            name, dgl_url(f"dataset/{name}.tgz"), raw_dir, force_reload, verbose, transform, framework
        )

    @property
    def _archive(self) -> str:
        return f"{self.name}.tgz"

    def process(self) -> None:
        files = list(map(self._raw, _FILES))
        data = read_triple_folder(files[0].folder, Options(header=False))
        self.num_nodes, self.num_rels = len(data.ndata["id"]), len(data.metadata["relation_names"])
        # The edges of a relation lie together, and relations are in order of first appearance.
        _, earliest, codes = np.unique(data.edata["_TYPE"], return_index=True, return_inverse=True)
        order = np.argsort(earliest[codes], kind="stable")
        src, dst, etype = data.src[order], data.dst[order], data.edata["_TYPE"][order]
        if self.reverse:
            src, dst, etype = np.hstack([[src, dst, etype], [dst, src, etype + self.num_rels]])
        masks = {name: np.resize(data.edata[name][order], len(src)) for name in MASKS}
        given = np.arange(len(src)) < len(order)
        parts = zip(("train", "valid", "test"), masks.values(), strict=True)
        edata = {f"{part}_edge_mask": mask & given for part, mask in parts} | masks | {"etype": etype}
        self.graphs = [
            self._graph(src, dst, self.num_nodes, {"ntype": np.zeros(self.num_nodes, np.int64)}, edata)
        ]


class FB15k237Dataset(KnowledgeGraphDataset):
    """`KnowledgeGraphDataset("FB15k-237", ...)`: Freebase without the relations that mirror others."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__("FB15k-237", *arguments, **options)


class FB15kDataset(KnowledgeGraphDataset):
    """`KnowledgeGraphDataset("FB15k", ...)`: a part of Freebase."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__("FB15k", *arguments, **options)


class WN18Dataset(KnowledgeGraphDataset):
    """`KnowledgeGraphDataset("wn18", ...)`: a part of WordNet."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__("wn18", *arguments, **options)
