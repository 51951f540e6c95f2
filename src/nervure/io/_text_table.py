"""Delimited text as a table. NumPy's C parser reads regular files; `csv` reads the rest and finds faults."""

import io
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import numpy as np

from nervure.io._decimal_commas import DOTTED_THOUSANDS, has_decimal_commas, with_point
from nervure.io._files import File, line_at, quoted
from nervure.io._table import HASH, NUMBER, VECTOR_NAMES, Table
from nervure.io._text_layout import SPACES, Layout, Row, find_layout, rows_of

# Every pattern that scans a whole file starts with a literal, which `re` skips to quickly.
_COMMENT = rf"[ \t]*(?:%|{HASH}).*"
_NO_DATA = re.compile(rf"\n(?=[#% \t,;|])(?:{_COMMENT}|[ \t,;|]+(?=\n))")
_NO_DATA_OR_QUOTED = re.compile(rf'("(?<![^\n\t ,;|]")(?:[^"]|"")*+")|{_NO_DATA.pattern}')
_AFTER_NUMBER = re.compile(r"(\n[-+.\deE \t,;|]+)(?<=[ \t])#[ \t].*")
_NETWORKX = re.compile(r"\{(?<=\s\{)(?:'weight': ([^,{}\n]+))?\}(?=\n)")
# Integers that int64 would not give back as written: 007, +7 and -0.
_PADDED = [re.compile(p) for p in (r"0(?<![\d.]0)(?<![eE][-+]0)\d", r"\+(?<![eE]\+)", r"-0(?![.\d])")]
_MOST_PASSES = 8  # over the source for one column each; the next one reads all the others


@dataclass
class TextTable(Table):
    """A table that can go back to its text, for a cell as written and for the line of a row."""

    source: str  # with comments blanked, so lines keep their numbers
    layout: Layout
    doubtful_comment: str | None  # the place and text of a comment that has the shape of a row
    # Every column of a wide table may ask for these, and each pass over the source costs all its columns.
    _lines: list[int] = field(default_factory=list)
    _texts: dict[int, np.ndarray] = field(default_factory=dict)

    def place(self, row: int) -> str:
        self._lines += islice(self._further_lines, max(0, row + 1 - len(self._lines)))
        # The two parsers may count rows differently where quotes stand in odd places.
        return f"line {self._lines[row]}" if row < len(self._lines) else super().place(row)

    @cached_property
    def _further_lines(self) -> Iterator[int]:
        return (row.line for row in _data_rows(self.file, self.source, self.layout))

    def text(self, column: int) -> np.ndarray:
        if self.columns[column].dtype == object:
            return self.columns[column]
        if column not in self._texts:
            few = len(self._texts) < _MOST_PASSES
            self._texts |= self.texts([column] if few else list(range(len(self.columns))))
        return self._texts[column]

    def texts(self, columns: list[int]) -> dict[int, np.ndarray]:
        """`text` of several columns, in one pass over the source."""
        parsed = [column for column in columns if self.columns[column].dtype != object]
        cells = _loadtxt(self.source, self.layout, np.dtype(object), parsed) if parsed else np.empty(0)
        found = dict(zip(parsed, cells.reshape(len(self), len(parsed)).T, strict=True))
        return {column: found.get(column, self.columns[column]) for column in columns}

    def numbers(self, column: int, advice: str, dtype: type = np.float32) -> np.ndarray:
        if column not in self.comma_columns:
            self.check_thousands(column)
            return super().numbers(column, advice, dtype)
        plain = [with_point(cell.strip()) for cell in self.text(column).tolist()]
        if None in plain:
            cause = f"is not a number with a decimal comma, as the others are; {advice}"
            raise self.error(plain.index(None), column, cause)
        return self._finite(np.array(plain, np.float64), column, advice, dtype)

    def kept(self, column: int) -> np.ndarray:
        self.check_thousands(column)
        return super().kept(column)

    def check_thousands(self, column: int) -> None:
        """Refuse a column whose points may mark thousands, as in "2.000" beside "0,5"."""
        if self.comma_columns and column not in self.comma_columns and self._has_thousands:
            cells = list(map(str.strip, self.text(column).tolist()))
            dotted = [cell for cell in cells if "." in cell]
            if dotted and all(map(DOTTED_THOUSANDS.fullmatch, dotted)):
                cause = "is ambiguous beside decimal commas; write it without the point, or with a comma"
                raise self.error(cells.index(dotted[0]), column, cause)

    @cached_property
    def _has_thousands(self) -> bool:
        """Without any, no column need be read from the source again."""
        return re.search(r"\.[0-9]{3}(?![0-9])", self.source) is not None

    @cached_property
    def comma_columns(self) -> set[int]:
        """The columns that have decimal commas."""
        if "," not in self.source or (self.layout.separator == "," and '"' not in self.source):
            return set()
        texts = [i for i, values in enumerate(self.columns) if values.dtype == object]
        doubted = set(texts) - set(self.find(VECTOR_NAMES))

        def found(columns: set[int], beside: bool) -> set[int]:
            cells = ((i, [*map(str.strip, self.columns[i].tolist())]) for i in columns)
            semicolons = self.layout.separator == ";"
            return {i for i, each in cells if has_decimal_commas(each, semicolons=semicolons, beside=beside)}

        sure = found(doubted, False)
        return sure | found(doubted - sure, True) if sure else sure


def read_text_table(
    file: File,
    *,
    header: bool | None,
    is_header: Callable[[list[str]], bool] = lambda cells: False,
    text: str | None = None,
    separator: str | None = None,
) -> TextTable:
    """Read a table. `header=None` looks for one, and `is_header` knows one by its names.

    `text` stands for the file's content, if the caller has read it already. `separator` is found
    if it is not given.
    """
    original = file.read_text() if text is None else text
    text = _without_comments(original)
    layout = find_layout(file, text, header, is_header, separator)
    if layout.names is None and header is None:
        layout.names = _commented_header(original, layout, is_header)
    columns = _read_regular(text, layout) or _read_irregular(file, text, layout)
    return TextTable(file, layout.names, columns, text, layout, _doubtful_comment(original, layout))


def _without_comments(text: str) -> str:
    text = "\n" + text
    if '"' in text and _NO_DATA.search(text):
        text = _NO_DATA_OR_QUOTED.sub(lambda match: match[1] or "\n", text)
    else:
        text = _NO_DATA.sub("\n", text)
    if "#" in text:
        text = _AFTER_NUMBER.sub(r"\1", text)
    return _NETWORKX.sub(r"\1", text)[1:]


def _split(line: str, layout: Layout) -> list[str]:
    return [cell.strip() for cell in line.split(None if layout.separator == SPACES else layout.separator)]


def _commented_header(text: str, layout: Layout, is_header: Callable[[list[str]], bool]) -> list[str] | None:
    """The names in the last comment above the data, where SNAP and `numpy.savetxt` put them."""
    above = [match[0] for match in islice(re.finditer(".*\n", text), layout.skip) if match[0].strip()]
    names = _split(above[-1].strip("#% \t\n"), layout) if above else []
    return names if len(names) == layout.width and is_header(names) else None


def _doubtful_comment(text: str, layout: Layout) -> str | None:
    if "#" not in text and "%" not in text:
        return None
    text = "\n" + text
    top = sum(len(match[0]) for match in islice(re.finditer("\n.*", text), layout.skip))
    # Above the data, a comment of a few words is too common to doubt.
    start = top if layout.names or layout.separator == SPACES else 0
    for match in re.compile(r"\n([#%]\w.*)").finditer(text, start):
        if len(_split(match[1], layout)) == layout.width:
            return f"line {line_at(text, match.start())}: {quoted(match[1])}"
    return None


def _loadtxt(text: str, layout: Layout, dtype: np.dtype, columns: list[int] | None = None) -> np.ndarray:
    stream = io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8")
    delimiter = None if layout.separator == SPACES else layout.separator
    with warnings.catch_warnings():
        warnings.simplefilter("error", DeprecationWarning)  # before 2.3, NumPy cuts 1.5 to 1 with a warning
        return np.loadtxt(
            stream, dtype, None, delimiter, skiprows=layout.skip, usecols=columns, quotechar='"', ndmin=1
        )


def _read_regular(text: str, layout: Layout) -> list[np.ndarray] | None:
    """The columns, if all rows have the same cells and the quoting is plain."""
    if not layout.sample or text.count('"') % 2:
        return None
    indented = f'(?:^|\n|{re.escape(layout.separator)}) +"'
    if layout.separator != SPACES and ' "' in text and re.search(indented, text):
        return None  # NumPy would keep the quotes of a cell that starts with spaces
    cells = list(zip(*(row.cells for row in layout.sample), strict=False))
    if len(cells) < layout.width:
        return None
    kinds = ["f8" if all(map(NUMBER.fullmatch, column)) else "O" for column in cells]
    # Ids come first, or after a data frame's index. They must not pass through floats.
    leading = range(min(len(cells), 3 if layout.names else 2))
    integers = [i for i in leading if all(cell.lstrip("+-").isdecimal() for cell in cells[i])]
    exact = bool(integers) and not any(pattern.search(text) for pattern in _PADDED)
    for i in integers:
        kinds[i] = "i8" if exact else "O"
    for attempt in dict.fromkeys([tuple(kinds), ("O",) * len(kinds)]):
        try:
            rows = _loadtxt(text, layout, np.dtype([(str(i), kind) for i, kind in enumerate(attempt)]))
        except ValueError:
            continue
        columns = [rows[str(i)] for i in range(len(kinds))]
        spare = columns[layout.width :]
        if any(column.dtype != object or any(map(str.strip, column.tolist())) for column in spare):
            return None
        if set(attempt) == {"O"} and not all(map(str.strip, columns[0].tolist())):
            return None  # perhaps a row of empty quotes or no-break spaces, which is no row
        return columns[: layout.width]
    return None


def _data_rows(file: File, text: str, layout: Layout) -> Iterator[Row]:
    return (row for row in rows_of(file, text, layout.separator) if row.line > layout.skip)


def _read_irregular(file: File, text: str, layout: Layout) -> list[np.ndarray]:
    width = layout.width
    cells: list[str] = []
    for row in _data_rows(file, text, layout):
        if len(row.cells) != width and not row.width <= width < len(row.cells):
            shown = quoted(layout.separator.join(row.cells))
            top = "the header" if layout.names else f"line {layout.sample[0].line}"
            raise file.error(
                f"line {row.line}: {shown} has {row.width} cell(s) where {top} has {width}; "
                "make them match, or start a line that is not data with '# '"
            )
        cells += row.cells[:width]
    return list(np.array(cells, object).reshape(-1, width).T)
