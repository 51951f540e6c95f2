"""XYZ, PTS and CSV: a row of text for each point."""

import csv
import io
import re
from contextlib import suppress
from typing import Any

import numpy as np

from nervure.errors import FileError
from nervure.io._files import File, quoted
from nervure.io._points import PointCloud, from_columns, misfit, named, to_columns
from nervure.io._points_records import check_count
from nervure.io._table import inert, key
from nervure.io._text_table import TextTable, read_text_table

_AXES = [("x", "y", "z"), ("easting", "northing", "elevation"), ("easting", "northing", "height")]
_UNIT = re.compile(r"[(\[](?:m|cm|mm|ft)[)\]]$", re.IGNORECASE)
_COUNT = re.compile(r"\n[ \t]*(\d{1,18})[ \t,;]*(?=\n)")
_PTS = [[], ["intensity"], ["red", "green", "blue"], ["intensity", "red", "green", "blue"]]
_EXACT = 2**53
_STEP = 1 << 16


def _axes(names: list[str]) -> list[int]:
    """The columns of x, y and z, or none."""
    keys = [key(_UNIT.sub("", name)) for name in names]
    return next(
        ([*map(keys.index, axes)] for axes in _AXES if all(keys.count(axis) == 1 for axis in axes)), []
    )


def _without_counts(file: File, text: str) -> tuple[str, int | None]:
    """The text with blanks for the lines that count points, and their sum. In PTS, each scan has one."""
    text = "\n" + text
    top = len(text) if file.suffix == ".pts" else len("\n".join(text[:4096].split("\n")[:3])) + 1
    counts = list(map(int, _COUNT.findall(text, 0, top)))
    return (_COUNT.sub("\n", text, len(counts))[1:], sum(counts)) if counts else (text[1:], None)


def _coordinate(table: TextTable, column: int) -> np.ndarray:
    table.check_thousands(column)
    try:
        values = table.numbers(column, "correct it, or delete the row", np.float64)
    except FileError:
        with suppress(ValueError):  # "nan" marks a point that has no place
            return table.columns[column].astype(np.float64)
        raise
    if values.ndim > 1:
        raise table.error(0, column, "is not one number; are the separators mixed?")
    return values


def _attribute(table: TextTable, column: int) -> np.ndarray:
    """Whole numbers as int64, others as float64 with NaN for an empty cell, and text as it is."""
    values = table.kept(column)
    if values.dtype.kind == "T" and (table.names is None or table.is_numeric(column)):
        with suppress(ValueError):
            return np.where(values == "", "nan", values).astype(np.float64)
    if values.dtype.kind != "f":
        return values
    if misfit(values, 1 - _EXACT, _EXACT - 1) is None:
        return values.astype(np.int64)
    if misfit(values, -(2.0**64), 2.0**64) is None:  # such as nanoseconds, which float64 has rounded
        for dtype in (np.int64, np.uint64):
            with suppress(ValueError, OverflowError):
                return table.text(column).astype(dtype)
    return values


def read(file: File) -> PointCloud:
    text, count = _without_counts(file, file.read_text())
    if count == 0 and not text.strip():
        return PointCloud(np.empty((0, 3)))
    table = read_text_table(file, header=None, is_header=lambda cells: bool(_axes(cells)), text=text)
    width = len(table.columns)
    names = [f"column_{column + 1}" for column in range(width)]
    if table.names is not None:
        if not (axes := _axes(table.names)):
            found = ", ".join(map(quoted, table.names[:12]))
            raise file.error(f"needs one column each named x, y and z, but has {found}; rename them")
        names = [name or number for name, number in zip(table.names, names, strict=True)]
    elif width < 3:
        raise file.error(f"has {width} column(s), but a point needs x, y and z")
    else:
        axes = [0, 1, 2]
        if file.suffix == ".pts":
            names[3:] = next((known for known in _PTS if len(known) == width - 3), names[3:])
    columns = {axis: _coordinate(table, column) for axis, column in zip("xyz", axes, strict=True)}
    for column in sorted(set(range(width)) - {*axes, *table.row_numbers()}):
        if names[column] in columns:
            raise file.error(f"has two columns named {quoted(names[column])}; rename one")
        columns[names[column]] = _attribute(table, column)
    if count is not None:
        check_count(file, count, len(table))
    return from_columns(file, columns)


def _cells(values: np.ndarray) -> list[Any]:
    if values.dtype.kind not in "fiu":
        return [inert(str(value)) for value in values.tolist()]
    return (values.astype(str) if values.dtype == np.float32 else values).tolist()  # the shortest digits


def encode(file: File, cloud: PointCloud) -> dict[File, bytes]:
    table = file.suffix == ".csv"
    columns, stream = to_columns(file, cloud, words=not table), io.StringIO()
    writer = csv.writer(stream, delimiter="," if table else " ", lineterminator="\n")
    if file.suffix == ".pts":
        layout = next((known for known in _PTS if len(known) == len(columns) - 3), [])
        order = [*"xyz", *(named(columns, [name]) for name in layout)]
        if set(order) != set(columns):
            raise file.error(
                "PTS holds only intensity, and red, green and blue; drop the rest, or write .csv"
            )
        columns = {str(name): columns[str(name)] for name in order}
        writer.writerow([len(cloud)])
    elif table:
        writer.writerow(map(inert, columns))
    elif cloud.attributes or not len(cloud):
        writer.writerow(["//x", *list(columns)[1:]])  # as CloudCompare has it
    for start in range(0, len(cloud), _STEP):
        writer.writerows(zip(*(_cells(v[start : start + _STEP]) for v in columns.values()), strict=True))
    return {file: stream.getvalue().encode()}
