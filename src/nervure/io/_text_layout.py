"""Finding the separator, the header and the first row of data in the first lines of a text table."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from nervure.io._files import File, quoted
from nervure.io._table import MISSING, NUMBER

SPACES = " "  # as a separator: any run of spaces and tabs
_SAMPLE = 50


class Row(NamedTuple):
    """The stripped cells on the lines from `line` to `end`."""

    line: int
    end: int
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of cells, without the empty ones that trailing separators leave."""
        width = len(self.cells)
        while width and not self.cells[width - 1]:
            width -= 1
        return width


@dataclass
class Layout:
    separator: str
    names: list[str] | None
    width: int
    skip: int  # the lines above the data
    sample: list[Row]  # the first rows of data


def lines_of(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(".*\n", text))


def rows_of(file: File, text: str, separator: str) -> Iterator[Row]:
    """Every row that holds anything."""
    lines: Iterable[str] = lines_of(text)
    if separator == SPACES:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    end = 0
    try:
        for cells in reader:
            line, end = end + 1, reader.line_num
            cells = list(map(str.strip, cells))
            if any(cells):
                yield Row(line, end, cells)
    except csv.Error as error:
        if "limit" in str(error):
            raise file.error(
                f"line {end + 1} has a quote that is not closed, or a cell over the limit of "
                f"{csv.field_size_limit():,} characters; close it, or save long cells as Parquet"
            ) from None
        raise file.error(
            f"line {end + 1} has a quote that is not closed, or a damaged cell ({error})"
        ) from None


def find_layout(
    file: File, text: str, header: bool | None, is_header: Callable[[list[str]], bool], separator: str | None
) -> Layout:
    """The layout of `text`, whose comments are blank. `is_header` knows a header by its names."""
    separator = separator or _separator(text)
    rows = list(islice(rows_of(file, text, separator), _SAMPLE))
    if not rows:
        raise file.error("holds no data")
    start, has_header = (0, False) if header is False else _start(file, rows, is_header)
    top = rows[start]
    if has_header or header:
        return Layout(separator, top.cells[: top.width], top.width, top.end, rows[start + 1 :])
    # The first row's last cells may be empty where those of other rows are not.
    width = max(row.width for row in rows[start:] if len(row.cells) == len(top.cells))
    return Layout(separator, None, width, top.line - 1, rows[start:])


def _separator(text: str) -> str:
    lines = list(islice(filter(str.strip, lines_of(text)), _SAMPLE))
    lines = [re.sub(r'"[^"]*"', "x", line) for line in lines]
    if not lines or any(re.match(r"\s*\d+ +\d+\s", line) for line in lines):
        return SPACES

    def agreement(separator: str) -> int:
        """How many lines it splits into the same number of cells."""
        inner = (line.strip(separator + " \n") for line in lines)
        return max(Counter(line.count(separator) for line in inner if separator in line).values(), default=0)

    # On a tie the comma loses, because it also turns up inside cells.
    best = max("\t;|,", key=agreement)
    if best == "\t" and re.search(r" (?<=\d ) *\d", text) and re.search(r"\n\d+ +\d+\s", text):
        return SPACES  # further down, someone typed a space for a tab
    if not agreement(best) and (last := lines[0].rstrip()[-1]) in ";|," and len(lines[0].split()) == 1:
        return last  # one column, and a separator after it
    splits = sum(best in line for line in lines)
    return best if agreement(best) and (2 * splits > len(lines) or best in lines[-1]) else SPACES


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell))


def _start(file: File, rows: list[Row], is_header: Callable[[list[str]], bool]) -> tuple[int, bool]:
    """The index of the table's first row, below any titles, and whether that row is a header."""

    def below_titles(start: int) -> bool:
        """A title starts with a word, and its width or an empty line sets it apart from the table."""
        titles, top = rows[:start], rows[start]
        if any(_is_number(row.cells[0]) and row.width == top.width for row in titles):
            return False
        filled = sum(map(bool, top.cells))
        apart = start and titles[-1].end + 1 < top.line
        return bool(apart) or all(sum(map(bool, row.cells)) != filled for row in titles)

    for start, row in enumerate(rows):
        if is_header(row.cells) and (row.width > 1 or rows[-1].width == 1):
            if below_titles(start):
                return start, True
            raise file.error(
                f"line {row.line} looks like a header ({quoted(' '.join(row.cells))}) but has rows above it; "
                "delete them, or pass header=False if it is data"
            )

    # With names that say nothing, only the change from words to numbers shows where the data starts.
    start = next((i for i, row in enumerate(rows) if any(map(_is_number, row.cells[:1]))), 0)
    if not all(_is_number(cell) for row in rows[start:] for cell in row.cells[:2]):
        start = 0
    top = max(start - 1, 0)
    names, below = rows[top].cells[: rows[top].width], rows[top + 1 :]
    if below and len(names) == below[0].width and below_titles(top):
        columns = zip(*(row.cells for row in below), strict=False)
        worded = not any(_is_number(name) or name.lower() in MISSING - {""} for name in names)
        if worded and any(all(map(_is_number, column)) for column in columns):
            return top, True
        if not names[0] and below[0].cells[0] == "0":  # a data frame's index, beside numbered columns
            return top, True
    # A title holds no number at its end: "x 1 2" above rows of two numbers is damaged data.
    words = not any(
        _is_number(row.cells[row.width - 1]) and row.end + 1 == rows[start].line for row in rows[:start]
    )
    return (start if words and below_titles(start) else 0), False
