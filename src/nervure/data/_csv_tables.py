"""The files of a `CSVDataset`: its `meta.yaml`, and tables whose columns keep their written type."""

import json
import os
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from nervure.io._edge_list import check_named_rows
from nervure.io._files import File, quoted
from nervure.io._table import MISSING, key
from nervure.io._text_table import TextTable, read_text_table

Entry = dict[str, Any]
_GRAPH_ID = {"graph_id_field": "graph_id"}
_DEFAULTS: dict[str, Entry] = {
    "node_data": {"ntype": "_V", "node_id_field": "node_id", **_GRAPH_ID},
    "edge_data": {
        "etype": ["_V", "_E", "_V"],
        "src_id_field": "src_id",
        "dst_id_field": "dst_id",
        **_GRAPH_ID,
    },
    "graph_data": _GRAPH_ID,
}
_MOST_VALUES = 1_000_000
_BRACKETS = str.maketrans("()", "[]")
_PAIR = re.compile(r"-?[0-9]+,(?:0|[1-9][0-9]*)")


def _unfolded_size(node: Any, sizes: dict[int, int]) -> int:
    """The values under a YAML node, or a pair of them. An alias counts as all that it repeats."""
    if isinstance(node, tuple):
        return sum(_unfolded_size(part, sizes) for part in node)
    if id(node) not in sizes:
        parts = node.value if node and isinstance(node.value, list) else ()
        sizes[id(node)] = 1 + _unfolded_size(tuple(parts), sizes)
    return sizes[id(node)]


def read_meta(file: File, yaml: Any) -> Entry:
    """The checked content, with every default filled in and a list of entries under each kind of table."""
    with file.reading("is not valid YAML"):
        text = file.read_text()
        values, most = _unfolded_size(yaml.compose(text, yaml.SafeLoader), {}), max(_MOST_VALUES, len(text))
        if values > most:
            raise file.error(f"stands for {values:,} values, but the limit is {most:,}; use fewer aliases")
        meta = yaml.safe_load(text)
    if not isinstance(meta, dict) or not isinstance(meta.get("dataset_name"), str):
        raise file.error("needs a line such as 'dataset_name: my_graphs'")
    if meta.get("version", "1.0.0") != "1.0.0":
        raise file.error(f"has version {quoted(meta['version'])}, but only 1.0.0 is read")
    separator = str(meta.get("separator") or ",")
    separator = meta["separator"] = {r"\t": "\t", r"\s+": " "}.get(separator, separator)
    if len(separator) != 1 or separator in '"\r\n':
        raise file.error(f"separator must be one character, got {quoted(separator)}")
    meta["graph_data"] = [] if meta.get("graph_data") is None else [meta["graph_data"]]
    for kind, defaults in _DEFAULTS.items():
        if not isinstance(meta.get(kind), list) or not (meta[kind] or kind == "graph_data"):
            raise file.error(f"needs {kind}, a list of entries such as '- file_name: {kind[:4]}s.csv'")
        meta[kind] = [_entry(file, kind, entry, defaults) for entry in meta[kind]]
    ntypes, etypes = [e["ntype"] for e in meta["node_data"]], [tuple(e["etype"]) for e in meta["edge_data"]]
    for names in (ntypes, etypes):
        [(name, times)] = Counter(names).most_common(1)
        if times > 1:
            raise file.error(f"gives the type {name!r} to two files; join them or rename one")
    known = set(ntypes)
    if unknown := [name for etype in etypes for name in etype[::2] if name not in known]:
        raise file.error(
            f"an etype names the node type {quoted(unknown[0])}, but node_data has only {ntypes}"
        )
    return meta


def _entry(file: File, kind: str, given: Any, defaults: Entry) -> Entry:
    if not isinstance(given, dict) or not isinstance(given.get("file_name"), str):
        raise file.error(f"an entry of {kind} needs a file_name, got {quoted(given)}")
    entry = {**defaults, **{name: value for name, value in given.items() if value is not None}}
    for name in defaults:
        words = entry[name] if name == "etype" else [entry[name]] * 3
        if not (isinstance(words, list) and len(words) == 3 and all(isinstance(word, str) for word in words)):
            expected = "a list of three names" if name == "etype" else "a name"
            raise file.error(f"{name} in {kind} must be {expected}, got {quoted(entry[name])}")
    return entry


def read_table(folder: str, entry: Entry, separator: str, fields: list[str]) -> tuple[TextTable, list[int]]:
    """An entry's table, and the columns that its `fields` name."""
    file, names = File.at(os.path.join(folder, entry["file_name"])), [entry[field] for field in fields]
    text = file.read_text()
    # A spreadsheet may have saved the file with another separator than the one declared.
    declared = re.search(rf"(?m)^(?=.*{re.escape(names[0])}).*{re.escape(separator)}", text[: 1 << 16])
    table = read_text_table(
        file,
        header=True,
        is_header=lambda cells: key(names[0]) in map(key, cells),
        text=text,
        separator=separator if declared and separator != "," else None,
    )
    for field, name in zip(fields, names, strict=True):
        if not table.find({key(name)}):
            found = ", ".join(map(quoted, (table.names or [])[:12]))
            raise file.error(
                f"has no column {quoted(name)}; found {found}; rename one, or set {field} in meta.yaml"
            )
    table.check_distinct_names()
    check_named_rows(table)
    return table, table.named(names, "meta.yaml")


def typed_columns(table: TextTable, columns: list[int], *, vectors: bool) -> dict[str, np.ndarray]:
    """Each column as int64, float64 or bool. Other text is a vector on each row if `vectors`, else kept."""
    names = table.names or []
    columns = [i for i in columns if names[i] and not names[i].startswith("Unnamed")]
    # Only the text tells 1 from 1.0.
    whole = [i for i in columns if table.columns[i].dtype.kind == "f" and (table.columns[i] % 1 == 0).all()]
    texts: Mapping[int, np.ndarray] = table.texts(whole)
    typed = {}
    for i in columns:
        table.check_thousands(i)
        values = texts.get(i, table.columns[i])
        values = _scalars(table, i, values) if values.dtype == object else values.copy()
        typed[names[i]] = (
            _vectors(table, i, values.tolist()) if vectors and values.dtype == object else values
        )
    return typed


def _scalars(table: TextTable, column: int, values: np.ndarray) -> np.ndarray:
    cells = list(map(str.strip, values.tolist()))
    if column in table.comma_columns and not all(map(_PAIR.fullmatch, cells)):
        return table.numbers(column, "correct it", np.float64)
    if column in table.comma_columns:
        fix = "write a number as in 0.5, or a vector in brackets as in [0, 5]"
        raise table.error(0, column, f"is ambiguous; {fix}")
    if cells and all(cell.lower() in ("true", "false") for cell in cells):
        return np.array([cell.lower() == "true" for cell in cells])
    if not any("_" in cell for cell in cells):  # Python would read 1_2 as 12
        for dtype in (np.int64, np.float64):
            try:
                return np.array(["nan" if c.lower() in MISSING else c for c in cells], object).astype(dtype)
            except (ValueError, OverflowError):
                pass
    return np.array(cells, object)


def _vectors(table: TextTable, column: int, cells: list[str]) -> np.ndarray:
    rows = (cell if cell[:1] in "[(" else f"[{cell}]" for cell in cells)
    try:
        values = np.array(json.loads(f"[{','.join(rows)}]".translate(_BRACKETS)))
        # A number alone in round brackets may be an accountant's negative.
        several = all("," in cell or cell.startswith("[") for cell in cells)
        if several and len(values) == len(cells) and values.dtype.kind in "bif":
            return values
    except (ValueError, RecursionError):
        pass
    # This reads the spellings that JSON lacks, such as "1., .5" and "[1 2]", and finds the cell at fault.
    return table.numbers(column, "correct it, or pass a parser that converts the column", np.float64)
