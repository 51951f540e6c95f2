"""Class labels, from table columns and from a `<stem>_labels.txt` file."""

import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from nervure.io._files import File, quoted
from nervure.io._graph_data import GraphData, Options
from nervure.io._ids import positions, read_unique_ids
from nervure.io._table import MISSING, NUMBER, STRING, Table, distinct, first, key, normalised
from nervure.io._text_table import read_text_table

LABEL_NAMES = {"label", "labels", "class", "classes", "classlabel", "target", "category"}


def read_labels(table: Table, column: int, unlabelled: str | None) -> tuple[np.ndarray, list[str]]:
    """Labels (R,) with -1 for none, or bool (R, C) from vectors of 0 and 1, and the sorted class names."""
    values = table.columns[column]
    if values.ndim == 2:
        if not (valid := np.asarray(np.isin(values, (0, 1)).all(axis=1))).all():
            raise table.error(first(~valid), column, "is not a label; several labels are a vector of 0 and 1")
        return values.astype(bool), list(map(str, range(values.shape[1])))

    cells, codes = distinct(table.text(column))
    cells = one_spelling(table, column, list(map(normalised, cells)), unlabelled)
    named = [cell for cell in cells if cell not in ("", unlabelled)]
    numbers = {cell: float(cell) for cell in named if NUMBER.fullmatch(cell)}

    def row_of(cell: str) -> int:
        return first(codes == cells.index(cell))

    classes: dict[str, Any] = {cell: cell for cell in named}
    if all(cell in numbers or cell.lower() in (MISSING if numbers else {"nan"}) for cell in named):
        for cell, number in numbers.items():
            if not number.is_integer():
                raise table.error(row_of(cell), column, "is not a class, which is a whole number or a name")
        found = set(numbers.values())
        if unlabelled is None and {-1, 0} <= found and min(found) == -1:
            minus_one = next(cell for cell in numbers if numbers[cell] == -1)
            if max(found) <= 1:
                fix = "pass unlabelled='-1' if it means no label, or unlabelled='' if it is a class"
                raise table.error(row_of(minus_one), column, f"is ambiguous; {fix}")
            unlabelled = minus_one
        none = float(unlabelled) if unlabelled and NUMBER.fullmatch(unlabelled) else None
        classes = {cell: number for cell, number in numbers.items() if number != none}

    spelling = {value: cell for cell, value in reversed(classes.items())}  # 1 and 1.0 are one class
    index = {value: i for i, value in enumerate(sorted(spelling))}
    label = np.array([index[classes[cell]] if cell in classes else -1 for cell in cells], np.int64)
    return label[codes], [spelling[value] for value in index]


def one_spelling(table: Table, column: int, cells: list[str], unlabelled: str | None) -> list[str]:
    """`cells` with "Cat", "CAT" and "cat." as the first of them. Short codes, such as a and A, stay apart."""
    spellings: dict[str, str] = {}
    unified = [
        spellings.setdefault(normalised(cell, "NFKC").casefold().removesuffix("."), cell)
        if sum(map(str.isalpha, cell)) >= 3
        else cell
        for cell in [unlabelled or "", *cells]
    ][1:]
    if changed := [f"{quoted(a)} as {quoted(b)}" for a, b in zip(cells, unified, strict=True) if a != b]:
        warnings.warn(
            str(table.file.error(f"{table.title(column)}: read {', '.join(changed[:5])}")), stacklevel=2
        )
    return unified


@dataclass
class _Lines(Table):
    lines: list[int]

    def place(self, row: int) -> str:
        return f"line {self.lines[row]}"


def add_sibling_labels(data: GraphData, beside: File, options: Options) -> None:
    """Add the labels of `<stem>_labels.txt`, if there is one: a label on each line, or an id and a label."""
    file = beside.sibling(f"{beside.stem}_labels.txt")
    if file is None:
        return
    ids = data.ndata["id"]
    numbered = enumerate(map(str.strip, file.read_text()[:-1].split("\n")), 1)
    lines = {number: line for number, line in numbered if not re.match(r"[#%](\s|$)", line)}
    filled = [line for line in lines.values() if line.strip(",;|")]
    if _start_with_ids(filled, ids):
        return _add_labels_by_id(data, file, options)

    if filled and key(filled[0]) in LABEL_NAMES:
        top = next(number for number, line in lines.items() if line)
        lines = {number: line for number, line in lines.items() if number > top}
    if len(lines) != len(ids):  # an empty line is a node without a label only where the count says so
        spare = [number for number, line in lines.items() if not line.strip(",;|")]
        while len(lines) > len(ids) and spare:
            if len(filled) >= len(ids):
                del lines[spare.pop()]
            elif spare.pop() == next(reversed(lines)):
                lines.popitem()  # `del` would leave a gap, over which `reversed` steps every time
            else:
                break
    in_order = ids.dtype != STRING and (not len(ids) or ids[-1] - ids[0] == len(ids) - 1)
    if len(lines) != len(ids) or not in_order:
        cause = f"has {len(lines):,} labels for {len(ids):,} nodes" if in_order else "has labels without ids"
        raise file.error(f"{cause}; give each line a node id and then its label")
    cells = np.array([line.rstrip(",;|").strip('"') for line in lines.values()], object)
    data.set_labels(*read_labels(_Lines(file, None, [cells], list(lines)), 0, options.unlabelled))


def _start_with_ids(lines: list[str], ids: np.ndarray) -> bool:
    """Whether most lines are an id and a label, and not a label of several words."""
    split = (re.split(r"[\s,;|]+", line.strip(",;|"), maxsplit=1) for line in lines)
    starts = {parts[0].strip('"') for parts in split if len(parts) == 2}
    if ids.dtype == STRING:
        starts &= {name.split()[0] for name in ids.tolist()}
    return 2 * len(starts) >= len(lines) > 0 and (ids.dtype == STRING or any(map(NUMBER.fullmatch, starts)))


def _is_header(cells: list[str]) -> bool:
    return key(cells[0]) in ("id", "node", "nodeid") or any(key(cell) in LABEL_NAMES for cell in cells[1:])


def _add_labels_by_id(data: GraphData, file: File, options: Options) -> None:
    table = read_text_table(file, header=None, is_header=_is_header)
    if table.names and not _is_header(table.names):  # words above numbers, but perhaps a damaged row
        table = read_text_table(file, header=False)
    if len(table.columns) != 2:
        raise file.error(f"has {len(table.columns)} columns; give each line a node id and then its label")
    ids = data.ndata["id"]
    labelled = read_unique_ids(table, 0, strings=ids.dtype == STRING)
    if labelled.dtype != ids.dtype:
        raise table.error(first(positions(ids, labelled) < 0), 0, "is not a node of the graph")
    nodes = positions(ids, labelled)
    isolated = nodes < 0
    nodes[isolated] = len(ids) + np.arange(isolated.sum())
    data.ndata["id"] = np.concatenate([ids, labelled[isolated]])
    values, class_names = read_labels(table, 1, options.unlabelled)
    label = np.full(len(data.ndata["id"]), -1, np.int64)
    label[nodes] = values
    data.set_labels(label, class_names)
