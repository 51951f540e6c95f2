"""Edge lists: a table with one edge on each row."""

import re

import numpy as np

from nervure.io import _parquet
from nervure.io._files import File, quoted
from nervure.io._graph_data import GraphData, Options
from nervure.io._ids import read_ids
from nervure.io._labels import add_sibling_labels
from nervure.io._split_columns import take_edge_masks
from nervure.io._table import STRING, Table, first, key
from nervure.io._text_table import TextTable, read_text_table

_ENDS = [
    re.compile(
        rf"(?:node|vertex|id)?(?:{words})(?:node|vertex)?(?:id|name|index)?|(?:node|vertex|id)(?:id)?[{marks}]"
    )
    for words, marks in [
        ("src|source|from|start|origin", "1a"),
        ("dst|dest|destination|target|tgt|to|end", "2b"),
    ]
]
_WEIGHT_NAMES = {"weight", "weights", "edgeweight", "w"}


def named_ends(names: list[str]) -> list[int] | None:
    """The source and target columns, if the names tell. The plainest name wins: `source` over `start`."""
    keys = list(map(key, names))
    found = [[i for i, name in enumerate(keys) if end.fullmatch(name)] for end in _ENDS]
    weak = ("start", "end", "origin")
    return (
        [min(ends, key=lambda i: (keys[i] in weak, keys[i].endswith("name"))) for ends in found]
        if all(found)
        else None
    )


def read_edge_table(file: File, options: Options) -> Table:
    if file.suffix in _parquet.SUFFIXES:
        return _parquet.read_parquet(file)
    return read_text_table(file, header=options.header, is_header=lambda cells: bool(named_ends(cells)))


def edge_columns(table: Table, options: Options) -> tuple[list[int], dict[str, np.ndarray]]:
    """The source and target columns, and the arrays (E, ...) in the others."""
    rest = sorted(set(range(len(table.columns))) - set(table.row_numbers()))
    weight = _weight_column(table, options.weight)
    ends = named_ends(table.names or []) or [column for column in rest if column != weight][:2]
    if len(ends) < 2:
        fix = "give a source and a target, separated by a space, tab, comma, semicolon or |"
        raise (
            table.error(0, 0, f"is not an edge; {fix}")
            if len(table)
            else table.file.error(f"holds no edges; {fix}")
        )
    free = dict.fromkeys(column for column in rest if column not in ends and column != weight)

    edata = take_edge_masks(table, free)
    if weight is not None:
        values = table.numbers(weight, "correct it, or pass weight=False to read no weights")
        if values.ndim != 1:
            raise table.error(0, weight, "is not one weight; write a number as in 1234.5")
        edata["weight"] = values
    if table.names:
        add_kept(table, list(free), edata, {"weight"})
    return ends, edata


def add_kept(table: Table, columns: list[int], arrays: dict[str, np.ndarray], reserved: set[str]) -> None:
    """Add columns that have no role to `arrays`, under their own names unless those are reserved."""
    for column in columns:
        name = (table.names or [])[column]
        if not name and table.is_blank(column):
            continue
        name = f"{name}_column" if name in reserved else name or table.title(column)
        if name in arrays:
            raise table.file.error(f"{table.title(column)} clashes with another column; rename it")
        arrays[name] = table.kept(column)


def _weight_column(table: Table, weight: str | int | None) -> int | None:
    width = len(table.columns)
    if weight is False:
        return None
    if isinstance(weight, str):
        return table.named([weight], "weight")[0]
    if weight is not None:
        if weight >= width:
            raise table.file.error(f"weight={weight} is past its {width} columns, which count from 0")
        return weight
    if table.names:
        return next(iter(table.find(_WEIGHT_NAMES)), None)
    if width > 3:
        fix = "add a header, or pass weight=2 if the third column is the weight or weight=False if none is"
        raise table.error(0, 3, f"follows source, target and weight in a file of {width} columns; {fix}")
    return 2 if width == 3 else None


def check_named_rows(table: Table) -> None:
    """Where ids are names, a row that starts with # or % may be data."""
    if isinstance(table, TextTable) and table.doubtful_comment:
        raise table.file.error(
            f"{table.doubtful_comment} could be a comment or data; put a space after the mark of a comment, "
            "or quotes around an id"
        )


def read_edge_list(file: File, options: Options) -> GraphData:
    return edge_list_of(read_edge_table(file, options), options)


def edge_list_of(table: Table, options: Options) -> GraphData:
    columns, edata = edge_columns(table, options)
    if not len(table):
        raise table.file.error("holds no edges")
    ids, ends = read_ids(table, columns, strings=options.string_ids)
    if ids.dtype == STRING:
        check_named_rows(table)
        _check_no_header_among_edges(table, columns, ids, ends, options)
    data = GraphData(ends[:, 0], ends[:, 1], {"id": ids}, edata)
    add_sibling_labels(data, table.file, options)
    return data


def _check_no_header_among_edges(
    table: Table, columns: list[int], ids: np.ndarray, ends: np.ndarray, options: Options
) -> None:
    if table.names:
        source, target = (ids == table.names[column] for column in columns)
        if (again := source[ends[:, 0]] & target[ends[:, 1]]).any():
            raise table.error(first(again), columns[0], "repeats the header; delete the row")
        if options.header is None and not named_ends(table.names) and (source | target).any():
            raise table.file.error(
                f"its first row could be a header, but {quoted(ids[first(source | target)])} is also a node; "
                "correct the row, or pass header=True"
            )
    elif options.header is None and len(table.columns) == 2:
        # Names are numbered as they appear, so the first row holds 0 and 1.
        words = not any(map(str.isdigit, "".join(ids[:2].tolist())))
        if words and ends[0, 1] == 1 and len(ids) < ends.size and ends[1:].min() > 1:
            raise table.file.error(
                f"{table.place(0)}: {quoted(ids[0])} and {quoted(ids[1])} appear nowhere else, "
                "so this could be a header; "
                "name the columns source and target, or pass header=True or header=False"
            )
