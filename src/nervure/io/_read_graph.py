"""`read_graph`: choosing the reader for a path, and making a `Graph` of what it read."""

import os
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np

from nervure.errors import ArgumentError, DTypeError
from nervure.io import _linqs, _parquet, _planetoid, _triples, _tu
from nervure.io._bin_graph import read_bin
from nervure.io._edge_list import read_edge_list
from nervure.io._files import File, quoted
from nervure.io._graph_data import GraphData, Options
from nervure.io._matrix_market import read_matrix_market
from nervure.io._npz import read_npy_folder, read_npz
from nervure.io._table_folder import EDGES, find_table, read_table_folder

if TYPE_CHECKING:
    from nervure.graph import Graph

_EDGE_OPTIONS = {"header", "weight", "string_ids", "unlabelled"}
_OTHER_FORMATS = {
    *(".xlsx", ".xls", ".ods", ".json", ".jsonl", ".xml", ".graphml", ".gexf", ".gml", ".dot", ".adjlist"),
    *(".npy", ".pt", ".pkl", ".pickle", ".mat", ".zip", ".tar", ".tgz"),
}


def read_graph(
    path: str | os.PathLike[str],
    *,
    framework: Literal["numpy", "nervure", "torch"] = "numpy",
    header: bool | None = None,
    weight: str | int | None = None,
    string_ids: bool = False,
    label: str | None = None,
    features: Sequence[str] | None = None,
    unlabelled: str | None = None,
    triples: bool | None = None,
    mmap: bool = False,
) -> "Graph":
    """Read a graph of N nodes and E edges from a file, a folder or an fsspec URL.

    The formats are edge lists, a folder of node and edge tables (CSV, TSV, Parquet), Matrix Market, NumPy
    arrays, Planetoid, LINQS, TU, triples and DGL's `.bin`. Edges keep the order and direction of the file.
    Several graphs come as one batch.

    Args:
        path: The file or folder. Its name tells the format.
        framework: The kind of arrays on the graph. Strings are NumPy arrays in all of them.
        header: Whether the edge table starts with column names. By default they are recognised.
        weight: The name of the weight column, its position from 0, or False to read no weights.
        string_ids: Take every id as a name, even one that looks like a number.
        label: The name of the node table's label column.
        features: The names of the node table's feature columns. By default, all other numeric columns.
        unlabelled: A label, such as "-1" or "unknown", that means none, as an empty cell does.
        triples: Whether a text file's rows are a head, a relation and a tail. By default its content tells.
        mmap: Leave the features on disk, as a read-only `numpy.memmap` of the stored dtype, unchecked.

    Returns:
        A graph with `ndata["id"]` (N,), the file's ids as int64 or strings, and, where the file has them,
        `ndata["feat"]` float32 (N, F); `ndata["label"]` int64 (N,) with -1 for none, or bool (N, C);
        `ndata["train_mask"]`, `["val_mask"]` and `["test_mask"]` bool (N,); `edata["weight"]` float32 (E,);
        `metadata["class_names"]`, indexed by label, and `metadata["feature_names"]`; for a batch,
        `metadata["graph_labels"]` int64 (B,); and with relations, their numbers `edata["_TYPE"]` int64 (E,)
        and `metadata["relation_names"]`.

    Raises:
        FileError: The file is missing, damaged, ambiguous or too large for this machine.
    """
    from nervure.graph import graph

    if framework not in ("numpy", "nervure", "torch"):
        raise ArgumentError(f"read_graph: framework must be 'numpy', 'nervure' or 'torch', got {framework!r}")
    options = Options(header, weight, string_ids, label, features, unlabelled, triples, mmap)
    data = read_graph_data(path, options)
    ends = np.ascontiguousarray(data.src), np.ascontiguousarray(data.dst)
    g = graph(ends, num_nodes=len(data.ndata["id"]), framework=framework)
    for store, arrays in ((g.ndata, data.ndata), (g.edata, data.edata)):
        for name, values in arrays.items():
            store[name] = values if isinstance(values, np.memmap) else g._asarray(values)
    for name, value in data.metadata.items():
        g.metadata[name] = g._asarray(value) if isinstance(value, np.ndarray) else value
    if data.batch is not None:
        g._batch = (data.batch[0],), (data.batch[1],)
    return g


def read_graph_data(path: str | os.PathLike[str], options: Options) -> GraphData:
    """What `read_graph` reads, as plain arrays."""
    _check_options(options)
    file = File.at(path)
    read, accepted = _folder_reader(file) if file.is_folder() else _file_reader(file)
    for option in fields(options):
        if option.name not in accepted and getattr(options, option.name) is not option.default:
            raise ArgumentError(f"read_graph: {option.name}= does not apply to the format of {str(file)!r}")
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
        ("triples", isinstance(options.triples, bool | None), "True, False or None"),
        ("mmap", isinstance(options.mmap, bool), "True or False"),
    ]:
        if not valid:
            raise DTypeError(f"read_graph: {name} must be {expected}, got {getattr(options, name)!r}")


_Reader = tuple[Callable[[Options], GraphData], set[str]]  # with the options that it takes


def _file_reader(file: File) -> _Reader:
    if _planetoid.NAME.fullmatch(file.name):
        return partial(_planetoid.read_planetoid, file), set()
    if file.suffix == ".npz":
        return partial(read_npz, file), {"mmap"}
    if file.suffix in (".bin", ".dgl"):
        return partial(read_bin, file), {"mmap"}
    if file.name.endswith("_a.txt") and (indicator := file.sibling(file.name[:-6] + _tu.INDICATOR)):
        return partial(_tu.read_tu, indicator), {"unlabelled"}
    if file.name.endswith(_tu.INDICATOR):
        return partial(_tu.read_tu, file), {"unlabelled"}
    if file.suffix in (".mtx", ".mm"):
        return partial(read_matrix_market, file), {"unlabelled"}
    if file.suffix in _linqs.SUFFIXES and (file.suffix == ".content" or file.sibling(f"{file.stem}.content")):
        return partial(_linqs.read_linqs, file), {"unlabelled"}
    if file.suffix in _OTHER_FORMATS:
        raise file.error(f"{file.suffix} files are not read; unpack an archive, or save the edges as CSV")
    if file.suffix in _parquet.SUFFIXES:
        return partial(read_edge_list, file), _EDGE_OPTIONS - {"header"}
    return partial(_triples.read_edges_or_triples, file), _EDGE_OPTIONS | {"triples"}


def _folder_reader(folder: File) -> _Reader:
    if edges := find_table(folder, EDGES):
        return partial(read_table_folder, folder, edges), _EDGE_OPTIONS | {"label", "features", "mmap"}
    files = folder.children()
    if any(file.name in ("src.npy", "edge_index.npy") for file in files):
        return partial(read_npy_folder, folder), {"mmap"}
    graphs = [
        file
        for file in files
        if file.suffix in (".content", ".npz", ".mtx")
        or file.name.endswith(_tu.INDICATOR)
        or (_planetoid.NAME.fullmatch(file.name) and file.suffix == ".graph")
    ]
    if not graphs and "train_mask" in _triples.find_splits(folder):
        return partial(_triples.read_triple_folder, folder), {"header", "string_ids", "triples"}
    graphs = graphs or [file for file in files if file.suffix in (".bin", ".dgl")]
    if len(graphs) == 1:
        return _file_reader(graphs[0])
    found = ", ".join(quoted(file.base_name) for file in (graphs or files)[:8]) or "nothing"
    if graphs:
        raise folder.error(f"holds several graphs: {found}; give the path of one")
    known = f"edges.csv, edges.parquet, src.npy, *.content, ind.*.graph, *{_tu.INDICATOR} or train.txt"
    raise folder.error(f"holds no {known}; found {found}")
