"""`read_graph`: choosing the reader for a path, and making a `Graph` of what it read."""

import os
import posixpath
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np

from nervure.errors import ArgumentError, DTypeError
from nervure.io import _linqs, _parquet, _planetoid
from nervure.io._edge_list import read_edge_list
from nervure.io._files import File, quoted
from nervure.io._graph_data import GraphData, Options
from nervure.io._matrix_market import read_matrix_market
from nervure.io._npz import read_npz
from nervure.io._table import STRING
from nervure.io._table_folder import EDGES, find_table, read_table_folder

if TYPE_CHECKING:
    from nervure.graph import Graph

_EDGE_OPTIONS = {"header", "weight", "string_ids", "unlabelled"}
_OTHER_FORMATS = {
    *(".xlsx", ".xls", ".ods", ".json", ".jsonl", ".xml", ".graphml", ".gexf", ".gml", ".dot", ".adjlist"),
    *(".npy", ".pt", ".pkl", ".pickle", ".mat", ".bin", ".zip", ".tar", ".tgz"),
}


def read_graph(
    path: str | os.PathLike[str],
    *,
    framework: Literal["numpy", "torch"] = "numpy",
    header: bool | None = None,
    weight: str | int | None = None,
    string_ids: bool = False,
    label: str | None = None,
    features: Sequence[str] | None = None,
    unlabelled: str | None = None,
) -> "Graph":
    """Read a graph of N nodes and E edges from a file, a folder or an fsspec URL.

    The formats are edge lists, a folder of node and edge tables (CSV, TSV, Parquet), Matrix Market, `.npz`,
    Planetoid and LINQS. Edges keep the order and direction of the file.

    Args:
        path: The file or folder. Its name tells the format.
        framework: The kind of arrays on the graph. Strings are NumPy arrays in either.
        header: Whether the edge table starts with column names. By default they are recognised.
        weight: The name of the weight column, its position from 0, or False to read no weights.
        string_ids: Take every id as a name, even one that looks like a number.
        label: The name of the node table's label column.
        features: The names of the node table's feature columns. By default, all other numeric columns.
        unlabelled: A label, such as "-1" or "unknown", that means none, as an empty cell does.

    Returns:
        A graph with `ndata["id"]` (N,), the file's ids as int64 or strings, and, where the file has them,
        `ndata["feat"]` float32 (N, F); `ndata["label"]` int64 (N,) with -1 for none, or bool (N, C);
        `ndata["train_mask"]`, `["val_mask"]` and `["test_mask"]` bool (N,); `edata["weight"]` float32 (E,);
        `metadata["class_names"]`, indexed by label, and `metadata["feature_names"]`.

    Raises:
        FileError: The file is missing, damaged, ambiguous or too large for this machine.
    """
    from nervure.graph import graph

    if framework not in ("numpy", "torch"):
        raise ArgumentError(f"read_graph: framework must be 'numpy' or 'torch', got {framework!r}")
    data = read_graph_data(path, Options(header, weight, string_ids, label, features, unlabelled))
    ends = np.ascontiguousarray(data.src), np.ascontiguousarray(data.dst)
    g = graph(ends, num_nodes=len(data.ndata["id"]), framework=framework)
    for store, arrays in ((g.ndata, data.ndata), (g.edata, data.edata)):
        for name, values in arrays.items():
            store[name] = values if values.dtype == STRING else g._asarray(values)
    g.metadata.update(data.metadata)
    return g


def read_graph_data(path: str | os.PathLike[str], options: Options) -> GraphData:
    """What `read_graph` reads, as plain arrays."""
    _check_options(options)
    file = File.at(path)
    read, accepted = _folder_reader(file) if file.is_folder() else _file_reader(file)
    for option in fields(options):
        if option.name not in accepted and getattr(options, option.name) is not option.default:
            raise ArgumentError(f"read_graph: {option.name}= does not apply to the format of {file.shown!r}")
    try:
        return read(options)
    except MemoryError:
        raise file.error("does not fit in the memory that is free") from None


def _check_options(options: Options) -> None:
    weight, features = options.weight, options.features
    names = isinstance(features, list | tuple) and all(isinstance(name, str) for name in features)
    position = type(weight) is int and weight >= 2
    for name, valid, expected in [
        ("header", isinstance(options.header, bool | None), "True, False or None"),
        (
            "weight",
            isinstance(weight, str | None) or weight is False or position,
            "a name, a position from 2 on, or False",
        ),
        ("string_ids", isinstance(options.string_ids, bool), "True or False"),
        ("label", isinstance(options.label, str | None), "a column name"),
        ("features", features is None or names, "a list of column names"),
        ("unlabelled", isinstance(options.unlabelled, str | None), "a string, such as '-1'"),
    ]:
        if not valid:
            raise DTypeError(f"read_graph: {name} must be {expected}, got {getattr(options, name)!r}")


_Reader = tuple[Callable[[Options], GraphData], set[str]]  # with the options that it takes


def _file_reader(file: File) -> _Reader:
    if _planetoid.NAME.fullmatch(file.name):
        return partial(_planetoid.read_planetoid, file), set()
    if file.suffix == ".npz":
        return partial(read_npz, file), set()
    if file.suffix in (".mtx", ".mm"):
        return partial(read_matrix_market, file), {"unlabelled"}
    if file.suffix in _linqs.SUFFIXES and (file.suffix == ".content" or file.sibling(f"{file.stem}.content")):
        return partial(_linqs.read_linqs, file), {"unlabelled"}
    if file.suffix in _OTHER_FORMATS:
        raise file.error(f"{file.suffix} files are not read; unpack an archive, or save the edges as CSV")
    return partial(read_edge_list, file), _EDGE_OPTIONS - (
        {"header"} if file.suffix in _parquet.SUFFIXES else set()
    )


def _folder_reader(folder: File) -> _Reader:
    if edges := find_table(folder, EDGES):
        return partial(read_table_folder, folder, edges), _EDGE_OPTIONS | {"label", "features"}
    files = folder.children()
    graphs = [
        file
        for file in files
        if file.suffix in (".content", ".npz", ".mtx")
        or (_planetoid.NAME.fullmatch(file.name) and file.suffix == ".graph")
    ]
    if len(graphs) == 1:
        return _file_reader(graphs[0])
    found = ", ".join(quoted(posixpath.basename(file.path)) for file in (graphs or files)[:8]) or "nothing"
    if graphs:
        raise folder.error(f"holds several graphs: {found}; give the path of one")
    raise folder.error(f"holds no edges.csv, edges.parquet, *.content or ind.*.graph; found {found}")
