"""The TU form of a set of graphs: `<name>_A.txt` lists all edges, `<name>_graph_indicator.txt` the nodes."""

from dataclasses import dataclass

import numpy as np

from nervure.io._files import File, quoted
from nervure.io._graph_data import GraphData, Options, side_by_side, zero_features
from nervure.io._labels import read_labels
from nervure.io._table import Table, first
from nervure.io._table_folder import read_features
from nervure.io._text_table import read_text_table

INDICATOR = "_graph_indicator.txt"
_ADVICE = "correct it"
_MOST_UNUSED = 1024  # labels, each of which takes a column of zeros


@dataclass
class TUFiles:
    """A set's checked structure, numbered from 0 in the order of the files, and a way to its other files."""

    indicator: File
    src: np.ndarray
    dst: np.ndarray
    graph_of: np.ndarray  # (N,)

    @classmethod
    def read(cls, indicator: File) -> "TUFiles":
        edge_file, name = _part(indicator, "a"), indicator.base_name
        if edge_file is None:
            raise indicator.error(f"needs {name[: name.lower().rindex(INDICATOR)]}_A.txt in the same folder")
        nodes, edges = _table(indicator, 1), _table(edge_file, 2)
        graph_of = integers(nodes, 0) - 1
        if (bad := (graph_of < 0) | (graph_of >= len(nodes))).any():
            raise nodes.error(first(bad), 0, "is not a graph; graphs count from 1, without gaps")
        if not (sizes := np.bincount(graph_of)).all():
            raise indicator.error(f"gives graph {first(sizes == 0) + 1} no node; graphs count without gaps")
        src, dst = (integers(edges, column) - 1 for column in (0, 1))
        for column, ends in enumerate((src, dst)):
            if (bad := (ends < 0) | (ends >= len(nodes))).any():
                cause = f"is not a node; {quoted(name)} has the nodes 1 to {len(nodes)}{_top(nodes)}"
                raise edges.error(first(bad), column, cause)
        if (bad := graph_of[src] != graph_of[dst]).any():
            cause = f"and its source are in different graphs of {quoted(name)}"
            raise edges.error(first(bad), 1, cause)
        return cls(indicator, src, dst, graph_of)

    def table(self, part: str) -> Table | None:
        """The table of a part such as "node_labels", with a row for each node, edge or graph."""
        if (file := _part(self.indicator, part)) is None:
            return None
        table, kind = _table(file, 1 if part == "graph_labels" else None), part.partition("_")[0]
        rows = {"node": len(self.graph_of), "edge": len(self.src), "graph": self.graph_of.max() + 1}[kind]
        if len(table) != rows:
            raise file.error(
                f"has {len(table):,} rows{_top(table)} for {rows:,} {kind}s; give each {kind} one line"
            )
        return table


def _part(indicator: File, part: str) -> File | None:
    return indicator.sibling(f"{indicator.name.removesuffix(INDICATOR)}_{part}.txt")


def _table(file: File, width: int | None) -> Table:
    table = read_text_table(file, header=None)
    if not len(table):
        raise file.error("holds no data")
    if width is not None and len(table.columns) != width:
        raise table.error(0, 0, f"starts a line of {len(table.columns)} cell(s); expected {width}")
    return table


def _top(table: Table) -> str:
    """For a message about too few rows: a damaged first row looks like a header."""
    return f" below the header {quoted(table.names[0])}" if table.names else ""


def integers(table: Table, column: int) -> np.ndarray:
    """A column (R,) of whole numbers as int64."""
    if table.columns[column].dtype.kind == "i":
        return table.columns[column].astype(np.int64)
    values = table.numbers(column, _ADVICE, np.float64).reshape(len(table), -1)
    if (bad := (values != np.floor(values)) | (abs(values) > 2**53) | (values.shape[1] > 1)).any():
        raise table.error(first(bad.any(axis=1)), column, f"is not a whole number; {_ADVICE}")
    return values[:, 0].astype(np.int64)


def one_hot(table: Table, column: int) -> np.ndarray:
    """float32 (R, C), with a column for each integer from the least label to the greatest."""
    labels = integers(table, column)
    low, high = int(labels.min()), int(labels.max())
    if (unused := high - low + 1 - len(np.unique(labels))) > _MOST_UNUSED:
        row = first(labels == (high if high >= -low else low))
        raise table.error(row, column, f"leaves {unused:,} labels unused; number the labels without gaps")
    features = zero_features(table.file, len(labels), high - low + 1)
    features[np.arange(len(labels)), labels - low] = 1
    return features


def _features(files: TUFiles, kind: str) -> dict[str, np.ndarray]:
    """`feat`, which is the attributes or else the one-hot labels, and the labels as written."""
    found = {}
    if (attributes := files.table(f"{kind}_attributes")) is not None:
        found["feat"] = read_features(attributes, list(range(len(attributes.columns))), _ADVICE)[0]
    if (table := files.table(f"{kind}_labels")) is not None:
        columns = [integers(table, column) for column in range(len(table.columns))]
        found[f"{kind}_label"] = columns[0] if len(columns) == 1 else np.stack(columns, axis=1)
        if "feat" not in found:
            found["feat"] = side_by_side(table.file, [one_hot(table, i) for i in range(len(columns))])
    return found


def read_tu(indicator: File, options: Options) -> GraphData:
    """All the graphs as one batch. Nodes and edges keep their order within each graph."""
    files = TUFiles.read(indicator)
    graph_of_edge = files.graph_of[files.src]
    nodes, edges = (np.argsort(graph_of, kind="stable") for graph_of in (files.graph_of, graph_of_edge))
    number = np.argsort(nodes)
    sizes = np.bincount(files.graph_of)
    data = GraphData(
        number[files.src[edges]],
        number[files.dst[edges]],
        {"id": nodes + 1, **{name: x[nodes] for name, x in _features(files, "node").items()}},
        {name: x[edges] for name, x in _features(files, "edge").items()},
        batch=(sizes, np.bincount(graph_of_edge, minlength=len(sizes))),
    )
    if (table := files.table("graph_labels")) is not None:
        integers(table, 0)
        # -1 is a class here: many of these sets have the classes -1 and 1.
        data.set_graph_labels(*read_labels(table, 0, options.unlabelled or ""))
    if (table := files.table("graph_attributes")) is not None:
        data.metadata["graph_attributes"] = read_features(table, list(range(len(table.columns))), _ADVICE)[0]
    return data
