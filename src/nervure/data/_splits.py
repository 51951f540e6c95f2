"""Splitting a data set's items, or a graph's nodes, for training, validation and testing."""

import os
from collections.abc import MutableMapping, Sequence
from typing import Any

import numpy as np

from nervure._frameworks import bridge_of
from nervure.data._dataset import DGLDataset
from nervure.data._published import save_cache
from nervure.errors import ArgumentError
from nervure.graph import Graph
from nervure.io import load_graphs
from nervure.io._checkpoint import to_host
from nervure.io._files import File
from nervure.io._graph_data import MASKS


class Subset:
    """The items of `dataset` at `indices`."""

    def __init__(self, dataset: Any, indices: Any) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, item: Any) -> Any:
        return self.dataset[self.indices[item]]

    def __len__(self) -> int:
        return len(self.indices)


def _cuts(name: str, shares: Sequence[float], count: int) -> np.ndarray:
    """Where each part but the last ends. Each is rounded down, and the last takes what is left."""
    fractions = np.asarray(shares, np.float64)
    if fractions.ndim != 1 or not np.isclose(fractions.sum(), 1) or (fractions < -1e-9).any():
        raise ArgumentError(f"{name} must be fractions that add up to 1, got {shares}.")
    return np.cumsum((count * fractions[:-1]).astype(np.int64))


def split_dataset(
    dataset: Any, frac_list: Sequence[float] | None = None, shuffle: bool = False, random_state: Any = None
) -> list[Subset]:
    """A `Subset` for each fraction, by default 0.8, 0.1 and 0.1, in order or shuffled by `random_state`."""
    count = len(dataset)
    cuts = _cuts("split_dataset: frac_list", (0.8, 0.1, 0.1) if frac_list is None else frac_list, count)
    order = np.random.RandomState(random_state).permutation(count) if shuffle else np.arange(count)
    return [Subset(dataset, indices) for indices in np.split(order, cuts)]


def _ndata(g: Graph, ntype: str | None) -> MutableMapping[str, Any]:
    return g._node_frames[g._types.node_set(ntype)]


def _set_masks(g: Graph, ntype: str | None, parts: Sequence[Any]) -> None:
    nodes = np.arange(g.num_nodes(ntype))
    masks = (g._asarray(np.isin(nodes, to_host(part))) for part in parts)
    _ndata(g, ntype).update(zip(MASKS, masks, strict=True))


def add_nodepred_split(dataset: Any, ratio: Sequence[float], ntype: str | None = None) -> None:
    """Give the nodes of every graph three masks, drawn from `numpy.random`. Testing takes what is left."""
    if len(ratio) != len(MASKS):
        raise ArgumentError(f"a split needs fractions for training, validation and testing, got {ratio}.")
    for g in map(dataset.__getitem__, range(len(dataset))):
        count = g.num_nodes(ntype)
        cuts = _cuts("the split's ratio", (*ratio[:2], 1 - sum(ratio[:2])), count)
        _set_masks(g, ntype, np.split(np.random.permutation(count), cuts))  # noqa: NPY002


class AsNodePredDataset(DGLDataset):
    """The graph of `dataset`, with `label` and three masks on the nodes of `target_ntype`.

    The masks are the set's own, or those of an OGB set's `get_idx_split`. With `split_ratio` they are drawn
    at random instead, and kept in `save_path` for later runs. `train_idx`, `val_idx` and `test_idx` list
    their nodes. `options` are those of `DGLDataset`.
    """

    def __init__(
        self, dataset: Any, split_ratio: Sequence[float] | None = None, target_ntype: str | None = None,
        **options: Any,
    ) -> None:  # fmt: skip
        self.dataset, self.split_ratio, self.target_ntype = dataset, split_ratio, target_ntype
        key = (split_ratio, target_ntype, dataset.name, "nodepred")
        super().__init__(f"{dataset.name}-as-nodepred", hash_key=key, **options)

    @property
    def _cache(self) -> str:
        return os.path.join(self.save_path, f"graph_{self.hash}.bin")

    def has_cache(self) -> bool:
        return self.split_ratio is not None and File.at(self._cache).is_file()

    def save(self) -> None:
        if self.split_ratio is not None:
            save_cache(self._cache, self.g)

    def load(self) -> None:
        # Only the split is taken, so that a change to the data set is never hidden.
        kept = _ndata(load_graphs(self._cache)[0][0], self.target_ntype)
        self._take_graph()
        _ndata(self.g, self.target_ntype).update({name: self.g._asarray(kept[name] != 0) for name in MASKS})
        self._list_nodes()

    def process(self) -> None:
        self._take_graph()
        if self.split_ratio is not None:
            add_nodepred_split(self, self.split_ratio, self.target_ntype)
        elif hasattr(self.dataset, "get_idx_split"):
            split = self.dataset.get_idx_split()
            _set_masks(self.g, self.target_ntype, [split[part] for part in ("train", "valid", "test")])
        self._list_nodes()

    def _take_graph(self) -> None:
        is_ogb = hasattr(self.dataset, "get_idx_split")
        g, label = self.dataset[0] if is_ogb else (self.dataset[0], None)
        self.g: Graph = g.clone()
        data = _ndata(self.g, self.target_ntype)
        if label is not None:
            data["label"] = label.reshape(g.num_nodes())
        if "label" not in data:
            raise ArgumentError(f"AsNodePredDataset: the nodes have no 'label'. They have: {list(data)}.")
        known = getattr(self.dataset, "num_classes", None)
        self.num_classes = len(np.unique(to_host(data["label"]))) if known is None else known

    def _list_nodes(self) -> None:
        data = _ndata(self.g, self.target_ntype)
        if missing := [name for name in MASKS if name not in data]:
            raise ArgumentError(f"AsNodePredDataset: the nodes have no {missing[0]!r}. Pass split_ratio.")
        self.train_idx, self.val_idx, self.test_idx = (
            bridge_of(name, mask=data[name]).from_numpy(np.flatnonzero(to_host(data[name]))) for name in MASKS
        )

    def __getitem__(self, idx: int) -> Graph:
        return [self.g][idx]

    def __len__(self) -> int:
        return 1
