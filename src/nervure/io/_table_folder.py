"""A folder that holds a table of nodes and a table of edges."""

import re
from itertools import chain

import numpy as np

from nervure.io import _parquet
from nervure.io._edge_list import add_kept, check_named_rows, edge_columns, read_edge_list, read_edge_table
from nervure.io._files import File, quoted
from nervure.io._graph_data import GraphData, Options, checked_features, side_by_side
from nervure.io._ids import Lookup, locate_ends, read_unique_ids
from nervure.io._labels import LABEL_NAMES, read_labels
from nervure.io._npy import read_npy
from nervure.io._split_columns import take_masks
from nervure.io._table import NUMBER, STRING, VECTOR_NAMES, Table, key
from nervure.io._text_table import read_text_table

_SUFFIXES = (".csv", ".tsv", ".txt", *_parquet.SUFFIXES)
_ID_NAMES = ("nodeid", "id", "node", "vertexid", "vertex", "nid")  # the first that is there wins
_TOTALS = {"total", "totals", "grandtotal", "sum"}
EDGES = "edges?|edge_?list|links"
_FEATURES = r"(?:node_?)?(?:x|feats?|features)\.npy"
_NODES = "nodes?|node_?list|vertices"


def find_table(folder: File, stems: str) -> File | None:
    """The one table whose name is, or ends with, one of the `stems` pattern."""
    tables = [file for file in folder.children() if file.suffix in _SUFFIXES]
    found = [file for file in tables if re.fullmatch(stems, file.stem)]
    found = found or [file for file in tables if re.fullmatch(rf".*[-_. ](?:{stems})", file.stem)]
    if len(found) > 1:
        raise folder.error(
            f"holds both {quoted(found[0].name)} and {quoted(found[1].name)}; keep one of them"
        )
    return found[0] if found else None


def read_table_folder(folder: File, edge_file: File, options: Options) -> GraphData:
    node_file = find_table(folder, _NODES)
    stored = [file for file in folder.children() if re.fullmatch(_FEATURES, file.name)]
    if len(stored) > 1:
        raise folder.error(f"holds both {quoted(stored[0].name)} and {quoted(stored[1].name)}; keep one")
    if options.mmap and not stored:
        raise folder.error("has no features.npy for mmap=True to map; save the features with numpy.save")
    data = _read_tables(folder, node_file, edge_file, options)
    if stored:
        _add_stored_features(data, stored[0], options, by_id=node_file is None)
    return data


def _add_stored_features(data: GraphData, file: File, options: Options, *, by_id: bool) -> None:
    """Row i is for row i of the node table or, `by_id`, for the node whose id is i."""
    features, ids = checked_features(file, "the array", read_npy(file, mmap=options.mmap)), data.ndata["id"]
    if "feat" in data.ndata:
        named = quoted(data.metadata["feature_names"][0])
        raise file.error(f"holds features, and so does the column {named}; delete one, or pass features=[]")
    if by_id:
        if ids.dtype == STRING or ids.min() < 0 or ids.max() >= len(features):
            fix = "number the nodes from 0, or list them in nodes.csv in the order of the rows"
            raise file.error(f"has rows for the nodes 0 to {len(features) - 1}, but there are others; {fix}")
        data.src, data.dst, data.ndata["id"] = ids[data.src], ids[data.dst], np.arange(len(features))
        if "label" in data.ndata:
            label = np.full(len(features), -1, np.int64)
            label[ids], data.ndata["label"] = data.ndata["label"], label
    elif len(features) != len(ids):
        raise file.error(f"has {len(features):,} rows for {len(ids):,} nodes")
    data.ndata["feat"] = features


def _read_tables(folder: File, node_file: File | None, edge_file: File, options: Options) -> GraphData:
    for file in folder.children():
        if file.suffix in _SUFFIXES and file.stem in ("labels", "features", "split", "splits"):
            raise file.error(
                "would not be read; move its columns into the folder's table of nodes, nodes.csv"
            )
    if node_file is None:
        if options.label is not None or options.features is not None:
            raise folder.error(
                "has no table of nodes, such as nodes.csv, for label= or features= to choose from"
            )
        return read_edge_list(edge_file, options)

    nodes = _read_node_table(node_file)
    chosen = None if options.features is None else nodes.named(options.features, "features")
    free = dict.fromkeys(sorted(set(range(len(nodes.columns))).difference(chosen or ())))
    label = _take_label(nodes, free, options.label)
    masks = take_masks(nodes, free)
    ids = _take_ids(nodes, free, options.string_ids)

    edges = read_edge_table(edge_file, options)
    columns, edata = edge_columns(edges, options)
    if ids.dtype == STRING:
        check_named_rows(nodes)
        check_named_rows(edges)
    ends = locate_ends(edges, columns, Lookup(ids), nodes)
    last = len(ids) - 1
    if key(str(ids[last])) in _TOTALS and not (ends == last).any():
        raise node_file.error(
            f"{nodes.place(last)}: {quoted(ids[last])} looks like a row of totals; delete it"
        )
    data = GraphData(ends[:, 0], ends[:, 1], {"id": ids, **masks}, edata)
    if label is not None:
        data.set_labels(*read_labels(nodes, label, options.unlabelled))
    if chosen is None:
        vectors = set(nodes.find(VECTOR_NAMES))
        chosen = [column for column in free if column in vectors or nodes.is_numeric(column)]
    if chosen:
        advice = "correct it, or list the feature columns in features="
        data.ndata["feat"], data.metadata["feature_names"] = read_features(nodes, chosen, advice)
    add_kept(nodes, sorted(free.keys() - chosen), data.ndata, {"id", "feat", "label"})
    return data


def read_features(table: Table, columns: list[int], advice: str) -> tuple[np.ndarray, list[str]]:
    """These columns side by side as float32 (R, F), and the name of each feature."""
    parts = [table.numbers(column, advice) for column in columns]
    names: list[str] = []
    for column, part in zip(columns, parts, strict=True):
        name = table.names[column] if table.names else str(column)
        if part.ndim > 1:  # the name of each feature repeats the column's
            table.file.check_fits(
                f"naming the features of {table.title(column)}", 4 * len(name) * part.shape[1]
            )
        names += [name] if part.ndim == 1 else [f"{name}[{i}]" for i in range(part.shape[1])]
    return side_by_side(table.file, [part if part.ndim == 2 else part[:, None] for part in parts]), names


def _is_header(cells: list[str]) -> bool:
    keys = set(map(key, cells))
    return "id" in keys or (bool(keys & {*_ID_NAMES, "label", "split"}) and not NUMBER.fullmatch(cells[0]))


def _read_node_table(file: File) -> Table:
    if file.suffix in _parquet.SUFFIXES:
        table = _parquet.read_parquet(file)
    else:
        table = read_text_table(file, header=True, is_header=_is_header)
    names = table.names or []
    if NUMBER.fullmatch(names[0]) and not table.find({*_ID_NAMES, *LABEL_NAMES}):
        raise file.error(f"starts with {quoted(names[0])}, not a header; add a line such as id,x1,x2,label")
    if not len(table):
        raise file.error("holds no nodes")
    table.check_distinct_names()
    return table


def _take_label(table: Table, free: dict[int, None], name: str | None) -> int | None:
    if name is not None:
        [named] = table.named([name], "label")
        free.pop(named, None)
        return named
    fix = "choose the labels with label="
    column = table.take(free, LABEL_NAMES, fix)
    # Beside a column of plain numbers named x, y is a coordinate.
    if column is None and not any(table.kept(x).ndim == 1 for x in table.find({"x"})):
        return table.take(free, {"y"}, fix)
    return column


def _take_ids(table: Table, free: dict[int, None], strings: bool) -> np.ndarray:
    """The ids: a column named so, a first column that can only be ids, a saved index, or the row numbers."""
    indexes = [column for column in table.row_numbers() if column in free]
    for index in indexes:
        del free[index]
    named = [column for name in _ID_NAMES for column in table.find({name}) if column in free]
    leading = (column for column in list(free)[:1] if _holds_ids(table, column, by_name_only=bool(indexes)))
    column = next(chain(named, leading, indexes), None)
    if column is None:
        return np.arange(len(table)).astype(STRING if strings else np.int64)
    free.pop(column, None)
    return read_unique_ids(table, column, strings=strings)


def _holds_ids(table: Table, column: int, *, by_name_only: bool) -> bool:
    name = (table.names or [])[column]
    if key(name) in ("name", "key") or re.search(r"[\W_](?i:id)$|[a-z]I[dD]$", name):
        return True
    if by_name_only or column != 0 or table.columns[column].ndim != 1:
        return False
    cells = list(map(str.strip, table.text(column).tolist()))
    return len(set(cells)) == len(cells) and (not table.is_numeric(column) or all(map(str.isdecimal, cells)))
