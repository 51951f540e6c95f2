"""The TU collection of graphs to classify, in its own form and in that of the GIN paper."""

import os
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from nervure._op import Array
from nervure.data._dataset import Transform
from nervure.data._download import PathLike
from nervure.data._published import Published
from nervure.graph import Graph
from nervure.io._files import File, quoted
from nervure.io._table import Table
from nervure.io._tu import INDICATOR, TUFiles, integers, one_hot

_TU_URL = "https://www.chrsmrrs.com/graphkerneldatasets/{}.zip"
_GIN_URL = "https://raw.githubusercontent.com/weihua916/powerful-gnns/master/dataset.zip"


def _whole(table: Table) -> np.ndarray:
    return np.stack([integers(table, column) for column in range(len(table.columns))], axis=1)


def _real(table: Table) -> np.ndarray:
    return np.column_stack([table.numbers(i, "correct it", np.float64) for i in range(len(table.columns))])


class _TU(Published):
    graph_labels: Array
    num_labels: int | None  # None where the graphs have numbers to predict instead of classes

    def _files(self) -> tuple[TUFiles, np.ndarray]:
        """The files, and the graphs' classes as written or else their attributes (B, K)."""
        files = TUFiles.read(self._raw(self.name, self.name + INDICATOR))
        self.max_num_node = int(np.bincount(files.graph_of).max())
        if (table := files.table("graph_labels")) is not None:
            return files, _whole(table)
        if (table := files.table("graph_attributes")) is not None:
            return files, _real(table)
        raise files.indicator.folder.error(
            f"needs {self.name}_graph_labels.txt or {self.name}_graph_attributes.txt"
        )

    @property
    def graph_lists(self) -> list[Graph]:
        return self.graphs

    @property
    def num_classes(self) -> int | None:
        return self.num_labels

    def statistics(self) -> tuple[int, int | None, int]:
        """The width of `ndata["feat"]`, the number of classes, and the size of the largest graph."""
        return self.graphs[0].ndata["feat"].shape[1], self.num_labels, self.max_num_node

    def __getitem__(self, idx: Any) -> tuple[Any, Array]:
        return super().__getitem__(idx), self.graph_labels[self._place(idx)]


class TUDataset(_TU):
    """A set such as "MUTAG" or "ENZYMES". An item is a graph and its class (1,), numbered from 0.

    Where the set has them, `ndata` holds `node_labels` and `node_attr`, and `edata` holds `edge_labels` and
    `edge_attr`. Labels are int64 and start at 0; attributes are float64.
    """

    def __init__(
        self, name: str, raw_dir: PathLike | None = None, force_reload: bool = False, verbose: bool = False,
        transform: Transform = None, *, framework: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(name, _TU_URL.format(name), raw_dir, force_reload, verbose, transform, framework)

    def process(self) -> None:
        files, labels = self._files()
        self.num_labels = None
        if labels.dtype.kind == "i":
            classes, codes = np.unique(labels, return_inverse=True)
            self.num_labels, labels = len(classes), codes.reshape(labels.shape)
        self.graph_labels = self._array(labels)
        data: dict[str, dict[str, np.ndarray]] = {"node": {}, "edge": {}}
        for kind, arrays in data.items():
            if (table := files.table(f"{kind}_labels")) is not None:
                arrays[f"{kind}_labels"] = (values := _whole(table)) - values.min()
            if (table := files.table(f"{kind}_attributes")) is not None:
                arrays[f"{kind}_attr"] = _real(table)
        if "edge_attr" in data["edge"]:  # the name under which programs written for DGL find them
            data["edge"]["node_labels"] = data["edge"]["edge_attr"]
        self.graphs = self._parts(files.src, files.dst, files.graph_of, data["node"], data["edge"])


class LegacyTUDataset(_TU):
    """A TU set with `ndata["feat"]`: its attributes, else its labels one-hot, else `hidden_size` ones.

    An item is a graph and its class, less the least class. Graphs of over `max_allow_node` nodes are left
    out. `use_pandas` only names the set's `hash`.
    """

    def __init__(
        self, name: str, use_pandas: bool = False, hidden_size: int = 10, max_allow_node: int | None = None,
        raw_dir: PathLike | None = None, force_reload: bool = False, verbose: bool = False,
        transform: Transform = None, *, framework: str | None = None,
    ) -> None:  # fmt: skip
        self.hidden_size, self.max_allow_node = hidden_size, max_allow_node
        url, key = _TU_URL.format(name), (name, use_pandas, hidden_size, max_allow_node)
        super().__init__(name, url, raw_dir, force_reload, verbose, transform, framework, key)

    def process(self) -> None:
        files, labels = self._files()
        labels, self.num_labels = labels[:, 0] if labels.shape[1] == 1 else labels, None
        if labels.dtype.kind == "i":
            labels = labels - labels.min()
            self.num_labels = int(labels.max()) + 1
        if (table := files.table("node_attributes")) is not None:
            self.data_mode, feat = "node_attr", _real(table).astype(np.float32)
        elif (table := files.table("node_labels")) is not None:
            self.data_mode, feat = "node_label", one_hot(table, 0)
        else:
            self.data_mode, feat = "constant", np.ones((len(files.graph_of), self.hidden_size), np.float32)
        graphs = self._parts(files.src, files.dst, files.graph_of, {"feat": feat}, {})
        self.max_num_node = self.max_allow_node or self.max_num_node
        kept = np.flatnonzero(np.bincount(files.graph_of) <= self.max_num_node)
        self.graphs, self.graph_labels = [graphs[i] for i in kept], self._array(labels[kept])


def _gin_graphs(file: File) -> Iterator[tuple[int, list[list[int]]]]:
    """Each graph's class and its nodes' rows: a label, a number of neighbours, and those neighbours."""
    lines = ((number, line) for number, line in enumerate(file.read_text().split("\n"), 1) if line.strip())

    def row(what: str, width: int | None = None, nodes: int = 0) -> list[int]:
        number, line = next(lines, (0, ""))
        if not number:
            raise file.error(f"is cut short: it ends where {what} should be")
        try:
            cells = list(map(int, line.split()))
        except ValueError:
            cells = []
        if width is None:
            valid = cells[1:2] == [len(cells) - 2] and all(0 <= cell < nodes for cell in cells[2:])
        else:
            valid = len(cells) == width and cells[0] > 0
        if not valid:
            raise file.error(f"line {number}: {quoted(line.strip())} is not {what}")
        return cells

    for _ in range(row("the number of graphs", 1)[0]):
        nodes, label = row("a graph's size and class", 2)
        what = f"a label, a count and that many nodes from 0 to {nodes - 1}"
        yield label, [row(what, nodes=nodes) for _ in range(nodes)]


class GINDataset(Published):
    """A set of the GIN paper, such as "MUTAG" or "IMDBBINARY". An item is a graph and its class.

    `ndata["label"]` is each node's label, or its in-degree if `degree_as_nlabel`, and `ndata["attr"]` is the
    same one-hot, of width `dim_nfeats`. `self_loop` adds a loop after each node's edges.
    """

    _archive = "GINDataset.zip"

    def __init__(
        self, name: str, self_loop: bool, degree_as_nlabel: bool = False, raw_dir: PathLike | None = None,
        force_reload: bool = False, verbose: bool = False, transform: Transform = None,
        *, framework: str | None = None,
    ) -> None:  # fmt: skip
        self.self_loop, self.degree_as_nlabel = self_loop, degree_as_nlabel
        key = (name, self_loop, degree_as_nlabel)
        super().__init__(name, _GIN_URL, raw_dir, force_reload, verbose, transform, framework, key)

    @property
    def raw_path(self) -> str:
        return os.path.join(self.raw_dir, "GINDataset")

    def process(self) -> None:
        file = self._raw("dataset", self.name, f"{self.name}.txt")
        self.glabel_dict: dict[int, int] = {}
        self.nlabel_dict: dict[int, int] = {}
        classes, parts, seen, self.n = [], [], set[int](), 0
        for written, rows in _gin_graphs(file):
            classes.append(self.glabel_dict.setdefault(written, len(self.glabel_dict)))
            label = [self.nlabel_dict.setdefault(row[0], len(self.nlabel_dict)) for row in rows]
            targets = [row[2:] + [node] * bool(self.self_loop) for node, row in enumerate(rows)]
            src = np.repeat(np.arange(len(rows)), list(map(len, targets)))
            dst = np.fromiter(chain.from_iterable(targets), np.int64, len(src))
            label = np.bincount(dst, minlength=len(rows)).tolist() if self.degree_as_nlabel else label
            parts.append((src, dst, label))
            seen, self.n = seen | set(label), self.n + len(label)
            file.check_fits("its one-hot labels", 4 * self.n * len(seen))
        # A checkpoint from DGL needs DGL's columns. Labels from 0 without gaps, if all are also labels as
        # written, go through the renumbering once more. Others take the order of a Python set.
        again = seen <= self.nlabel_dict.keys() and seen == set(range(len(seen)))
        column = self.nlabel_dict if again else {label: i for i, label in enumerate(seen)}
        self.N, self.m = len(parts), sum(len(p[0]) for p in parts)
        file.check_fits("its one-hot labels", 4 * (self.n + len(column)) * len(column))
        hot = np.eye(len(column), dtype=np.float32)
        self.graphs = [
            self._graph(
                src, dst, len(label), {"label": np.array(label), "attr": hot[[column[x] for x in label]]}
            )
            for src, dst, label in parts
        ]
        self.labels = self._array(classes)
        self.gclasses = self.num_classes = len(self.glabel_dict)
        self.nclasses, self.eclasses, self.dim_nfeats = len(self.nlabel_dict), 0, len(column)

    def __getitem__(self, idx: Any) -> tuple[Any, Array]:
        return super().__getitem__(idx), self.labels[self._place(idx)]
