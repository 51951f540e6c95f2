"""Sets whose nodes are to be classified: Reddit, PPI, the co-author and co-purchase graphs, and fraud."""

import json
from typing import Any

import numpy as np

from nervure._primitives.checks import check_choice
from nervure.data._dataset import Transform
from nervure.data._download import PathLike, dgl_url
from nervure.data._published import OneGraph, Published, adjacency_order, check_rows, in_bands
from nervure.errors import ArgumentError
from nervure.io._files import File
from nervure.io._graph_data import MASKS, checked_floats, checked_indices, densified
from nervure.io._npy import list_npz, read_members, read_npy

_CSR = ("data", "indices", "indptr", "shape")


def _csr_pairs(
    file: File, indptr: np.ndarray, indices: np.ndarray, nodes: int
) -> tuple[np.ndarray, np.ndarray]:
    counts = np.diff(checked_indices(file, "indptr", indptr, len(indices) + 1))
    if len(counts) != nodes or counts.sum() != len(indices) or (counts < 0).any():
        raise file.error(f"indptr does not divide {len(indices):,} edges among {nodes:,} nodes")
    return np.repeat(np.arange(nodes), counts), checked_indices(file, "indices", indices, nodes)


class RedditDataset(OneGraph):
    """Posts that share a commenter, with `feat` (N, 602), `label` (N,) and three masks in `ndata`."""

    num_classes = 41
    _cache = "dgl_graph.bin"

    def __init__(
        self, self_loop: bool = False, raw_dir: PathLike | None = None, force_reload: bool = False,
        verbose: bool = False, transform: Transform = None, *, framework: str | None = None,
    ) -> None:  # fmt: skip
        name = "reddit_self_loop" if self_loop else "reddit"
        super().__init__(
            name, dgl_url(f"dataset/{name}.zip"), raw_dir, force_reload, verbose, transform, framework
        )

    def process(self) -> None:
        file, edge_file = self._raw("reddit_data.npz"), self._raw(f"{self.name}_graph.npz")
        data = read_members(file, ("feature", "label", "node_types"))
        nodes = data["label"].size
        check_rows(file, nodes, "nodes", **data)
        if "indptr" in list_npz(edge_file):
            src, dst = _csr_pairs(edge_file, nodes=nodes, **read_members(edge_file, ("indptr", "indices")))
        else:
            ends = read_members(edge_file, ("row", "col"))
            src, dst = (checked_indices(edge_file, name, ends.pop(name), nodes) for name in ("row", "col"))
        ndata = {name: data["node_types"] == part for part, name in enumerate(MASKS, 1)}
        ndata |= {
            "feat": checked_floats(file, "feature", data.pop("feature")),
            "label": data["label"].astype(np.int64),
        }
        self.graphs = [in_bands(self._graph(src, dst, nodes, ndata))]


class PPIDataset(Published):
    """Protein graphs with `feat` (N, 50) and float32 `label` (N, 121), for "train", "valid" or "test"."""

    num_classes = num_labels = 121

    def __init__(
        self, mode: str = "train", raw_dir: PathLike | None = None, force_reload: bool = False,
        verbose: bool = False, transform: Transform = None, *, framework: str | None = None,
    ) -> None:  # fmt: skip
        check_choice("PPIDataset", "mode", mode, ("train", "valid", "test"))
        self.mode = mode
        super().__init__(
            "ppi", dgl_url("dataset/ppi.zip"), raw_dir, force_reload, verbose, transform, framework
        )

    def process(self) -> None:
        file = self._raw(f"{self.mode}_graph.json")
        with file.reading("is not a whole graph of nodes and links"):
            stored = json.loads(file.read_bytes())
            ids = [node["id"] for node in stored["nodes"]]
            number = {name: i for i, name in enumerate(sorted(set(ids)))}
            links = stored["links" if "links" in stored else "edges"]
            listed = np.array([number[name] for name in dict.fromkeys(ids)], np.int64)
            ends = (np.array([number[link[end]] for link in links], np.int64) for end in ("source", "target"))
            src, dst = adjacency_order(listed, *ends, directed=bool(stored.get("directed")))
        parts = {name: self._raw(f"{self.mode}_{name}.npy") for name in ("feats", "labels", "graph_id")}
        arrays = {name: read_npy(part) for name, part in parts.items()}
        check_rows(file.folder, len(listed), "nodes", **arrays)
        first, count = {"train": (1, 20), "valid": (21, 2), "test": (23, 2)}[self.mode]
        graph_of = checked_indices(
            parts["graph_id"], "graph_id", arrays["graph_id"].astype(np.int64), first + count
        )
        ndata = {"feat": arrays["feats"].astype(np.float32), "label": arrays["labels"].astype(np.float32)}
        self.graph = self._graph(src, dst, len(listed), {})
        self.graphs = self._parts(src, dst, graph_of, ndata, {})[first:]


class GNNBenchmarkDataset(OneGraph):
    """One graph of Shchur et al., with edges both ways, `feat` and `label` in `ndata`, and no split."""

    _cache = "dgl_graph_v1.bin"
    _set: str

    def __init__(
        self, raw_dir: PathLike | None = None, force_reload: bool = False, verbose: bool = False,
        transform: Transform = None, *, framework: str | None = None,
    ) -> None:  # fmt: skip
        url = dgl_url(f"dataset/{self._set}.zip")
        super().__init__(self._set, url, raw_dir, force_reload, verbose, transform, framework)

    def process(self) -> None:
        file = self._raw(f"{self.name}.npz")
        stored = list_npz(file)

        def matrix(prefix: str, dense: str) -> np.ndarray:
            if f"{prefix}data" not in stored:
                return read_members(file, [dense])[dense]
            return densified(file, prefix, *read_members(file, [prefix + part for part in _CSR]).values())

        feat, label = matrix("attr_", "attr_matrix"), matrix("labels_", "labels")
        indptr, indices = read_members(file, ("adj_indptr", "adj_indices")).values()
        nodes = indptr.size - 1
        check_rows(file, nodes, "nodes", attr=feat, labels=label)
        src, dst = _csr_pairs(file, indptr, indices, nodes)
        src, dst = np.divmod(np.union1d(src * nodes + dst, dst * nodes + src), nodes)
        ndata = {"feat": checked_floats(file, "attr", feat), "label": label.astype(np.int64)}
        self.graphs = [in_bands(self._graph(src, dst, nodes, ndata))]


class CoraFullDataset(GNNBenchmarkDataset):
    """All of Cora's papers, by topic."""

    _set, num_classes = "cora_full", 70


class CoauthorCSDataset(GNNBenchmarkDataset):
    """Computer scientists who wrote together, by field."""

    _set, num_classes = "coauthor_cs", 15


class CoauthorPhysicsDataset(GNNBenchmarkDataset):
    """Physicists who wrote together, by field."""

    _set, num_classes = "coauthor_physics", 5


class AmazonCoBuyComputerDataset(GNNBenchmarkDataset):
    """Computer goods that were bought together, by category."""

    _set, num_classes = "amazon_co_buy_computer", 10


class AmazonCoBuyPhotoDataset(GNNBenchmarkDataset):
    """Photographic goods that were bought together, by category."""

    _set, num_classes = "amazon_co_buy_photo", 8


# The archive, its file, the node type, the relations, and the number of unlabelled nodes that come first.
_FRAUD = {
    "yelp": ("FraudYelp", "YelpChi.mat", "review", ("net_rsr", "net_rtr", "net_rur"), 0),
    "amazon": ("FraudAmazon", "Amazon.mat", "user", ("net_upu", "net_usu", "net_uvu"), 3305),
}


class FraudDataset(OneGraph):
    """Reviews ("yelp") or users ("amazon") in three relations, with `feature`, `label` and masks.

    `random_seed` draws the split. The labelled nodes left by `train_size` and `val_size` are for testing.
    """

    num_classes = 2

    def __init__(
        self, name: str, raw_dir: PathLike | None = None, random_seed: int = 717, train_size: float = 0.7,
        val_size: float = 0.1, force_reload: bool = False, verbose: bool = True, transform: Transform = None,
        *, framework: str | None = None,
    ) -> None:  # fmt: skip
        check_choice("FraudDataset", "name", name, tuple(_FRAUD))
        if min(train_size, val_size) < 0 or train_size + val_size > 1:
            raise ArgumentError(
                f"FraudDataset: train_size and val_size must be shares of at most 1 in all, "
                f"got {train_size} and {val_size}."
            )
        key = self.seed, self.train_size, self.val_size = random_seed, train_size, val_size
        url = dgl_url(f"dataset/{_FRAUD[name][0]}.zip")
        super().__init__(name, url, raw_dir, force_reload, verbose, transform, framework, key)

    def process(self) -> None:
        from scipy import io, sparse

        from nervure.graph import heterograph

        _, name, ntype, relations, unlabelled = _FRAUD[self.name]
        file = self._raw(name)
        with file.reading("is not a whole MATLAB file of this set"), file.on_disk() as stream:
            stored = io.loadmat(stream)
            matrices = {key: sparse.csc_array(stored[key]) for key in ("features", *relations)}
            for matrix in matrices.values():
                matrix.check_format()  # SciPy's conversions trust the indices
            file.check_fits("its features", 8 * int(np.prod(matrices["features"].shape)))
            feature, label = matrices.pop("features").toarray(order="C"), stored["label"].ravel()
        nodes = len(label)
        check_rows(file, nodes, "nodes", features=feature)
        edges = {
            (ntype, key, ntype): _csr_pairs(file, m.indptr, m.indices, nodes)[::-1]
            for key, m in matrices.items()
        }
        g = heterograph(edges, {ntype: nodes}, "int64", framework=self._framework)
        order = np.random.RandomState(self.seed).permutation(np.arange(unlabelled, nodes))
        cuts = int(self.train_size * len(order)), len(order) - int(self.val_size * len(order))
        train, test, val = np.split(order, cuts)
        g.ndata["feature"], g.ndata["label"] = self._array(feature, np.float32), self._array(label, np.int64)
        for mask, members in zip(MASKS, (train, val, test), strict=True):
            g.ndata[mask] = self._array(np.isin(np.arange(nodes), members))
        self.graph = self._adopted(g)
        self.graphs = [self.graph]


class FraudYelpDataset(FraudDataset):
    """`FraudDataset("yelp", ...)`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__("yelp", *arguments, **options)


class FraudAmazonDataset(FraudDataset):
    """`FraudDataset("amazon", ...)`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__("amazon", *arguments, **options)
