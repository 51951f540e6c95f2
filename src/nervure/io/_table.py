"""A table of any file format, and its columns as numbers, vectors or text."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import count, groupby, takewhile
from typing import Literal

import numpy as np

from nervure.errors import FileError
from nervure.io._files import File, quoted

MAX_CLASSES = 1 << 20  # where labels are numbers, since each number up to the greatest gets a name
STRING = np.dtypes.StringDType()
NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
MISSING = {"", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "?"}
HASH = r"#(?!N/A|[A-Z/0]{3,5}[!?])"  # the mark of a comment; a spreadsheet's #REF! is a cell

# What a person means as numbers, well formed or not: "1.5", "[1, 2]", "1 234,5", "(3)". A date is not.
_NUMERIC = re.compile(r"(?!\d+[-/.]\d+[-/.]\d+$|\d{4}-\d\d-)(?=\D*\d)[-+−\d\s.,;eE()\[\]%$€£]+")
_ONE_NUMBER = re.compile(r"[-+]?(?:\d+,\d+|[1-9]\d{0,2}(?:[,.\s]\d{3})+(?:[.,]\d+)?)")
_SHORT = 256
_FORMULA = tuple("=+-@\t\r")
VECTOR_NAMES = {"feat", "feats", "feature", "features", "embedding", "vector"}


def normalised(text: str, form: Literal["NFC", "NFKC"] = "NFC") -> str:
    """`unicodedata.normalize`, which orders a run of accents by insertion. So long text is ordered first."""
    if len(text) > _SHORT and not unicodedata.is_normalized(form, text):
        apart = "".join(unicodedata.normalize("NFD" if form == "NFC" else "NFKD", c) for c in text)
        runs = groupby(apart, lambda c: unicodedata.combining(c) > 0)
        text = "".join(c for _, run in runs for c in sorted(run, key=unicodedata.combining))
    return unicodedata.normalize(form, text)


def key(name: str) -> str:
    """A column name without case, spaces and punctuation: "Train Mask" and "train_mask" are one name."""
    return re.sub(r"[\W_]+", "", normalised(name)).casefold()


def inert(cell: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA) and not NUMBER.fullmatch(cell) else cell


def distinct(cells: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The stripped values of text cells (R,) in order of first appearance, and each cell's index there."""
    seen: defaultdict[str, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(seen.__getitem__, map(str.strip, cells.tolist())), np.int64, len(cells))
    return list(seen), codes


def first(mask: np.ndarray) -> int:
    """The index of the first true element."""
    return int(np.argmax(mask))


@dataclass
class Table:
    """Columns of R rows: each is numbers (R,), `str` objects (R,) or vectors (R, K)."""

    file: File
    names: list[str] | None  # None without a header
    columns: list[np.ndarray]

    def __len__(self) -> int:
        return len(self.columns[0])

    def place(self, row: int) -> str:
        """Where the user finds a row."""
        return f"row {row + 1}"

    def title(self, column: int) -> str:
        """How a message names a column."""
        return f"column {quoted(self.names[column]) if self.names and self.names[column] else column + 1}"

    def error(self, row: int, column: int, cause: str) -> FileError:
        """An error about one cell, which `cause` follows as the rest of a sentence."""
        cell = self.text(column)[row].strip()
        value = quoted(cell) if cell else "an empty cell"
        return self.file.error(f"{self.place(row)}, {self.title(column)}: {value} {cause}")

    def text(self, column: int) -> np.ndarray:
        """A column (R,) as `str` objects."""
        values = self.columns[column]
        return values if values.dtype == object else np.array(list(map(str, values.tolist())), object)

    def find(self, keys: Collection[str]) -> list[int]:
        """The columns whose name has one of these keys."""
        return [column for column, name in enumerate(self.names or ()) if key(name) in keys]

    def check_distinct_names(self) -> None:
        for name, times in Counter(filter(None, self.names or ())).items():
            if times > 1:
                raise self.file.error(f"has two columns named {quoted(name)}; rename or delete one")

    def take(self, free: dict[int, None], keys: Collection[str], fix: str) -> int | None:
        """Remove from the `free` columns the one whose name has one of these keys."""
        found = [column for column in self.find(keys) if column in free]
        if len(found) > 1:
            raise self.file.error(
                f"{self.title(found[0])} and {self.title(found[1])} have the same role; {fix}"
            )
        if found:
            del free[found[0]]
        return found[0] if found else None

    def named(self, names: Sequence[str], option: str) -> list[int]:
        """The columns that the user named in an option."""
        places = {name: column for column, name in enumerate(self.names or ())}
        loose = {key(name): column for name, column in places.items()}
        for name in names:
            if name not in places and key(name) not in loose:
                found = ", ".join(map(quoted, list(places)[:12])) or "no header"
                raise self.file.error(f"{option}= names {quoted(name)}, which is not a column; found {found}")
        return [places[name] if name in places else loose[key(name)] for name in names]

    def row_numbers(self) -> list[int]:
        """The columns in which a data frame saved its index."""
        names = list(enumerate(self.names or ()))
        leading = takewhile(lambda pair: re.fullmatch(r"|unnamed: 0[.\d]*|index", pair[1].lower()), names)
        return [column for column, _ in leading] + self.find({"indexlevel0"})

    def is_blank(self, column: int) -> bool:
        values = self.columns[column]
        return values.dtype == object and not any(map(str.strip, values.tolist()))

    def is_numeric(self, column: int) -> bool:
        """Whether a column is meant as numbers: at least half of its first filled cells look so."""
        values = self.columns[column]
        if values.dtype != object:
            return True
        filled = [cell for cell in map(str.strip, values.tolist()) if cell.lower() not in MISSING][:1000]
        numeric = sum(bool(_NUMERIC.fullmatch(cell)) or cell.lower() in ("true", "false") for cell in filled)
        return 2 * numeric >= len(filled) and not self.is_blank(column)

    def numbers(self, column: int, advice: str, dtype: type = np.float32) -> np.ndarray:
        """A column as finite numbers (R,) or vectors (R, K). `advice` ends the message about a bad cell."""
        values = self.columns[column]
        if values.dtype == object:
            try:
                values = values.astype(np.float64)
            except ValueError:
                values = self._parse_cells(column, advice)
        return self._finite(values, column, advice, dtype)

    def _finite(self, values: np.ndarray, column: int, advice: str, dtype: type) -> np.ndarray:
        with np.errstate(over="ignore"):
            values = values.astype(dtype)
        finite = np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
        if not finite.all():
            raise self.error(first(~finite), column, f"is not a finite {values.dtype} number; {advice}")
        return values

    def kept(self, column: int) -> np.ndarray:
        """A column that has no role, with nothing lost: int64 or float64 if it is numbers, else strings."""
        values = self.columns[column]
        if values.dtype != object:
            return np.array(values, {"f": np.float64, "i": np.int64}.get(values.dtype.kind))
        if self.is_numeric(column):
            try:
                return self.numbers(column, "", np.float64)
            except FileError:
                pass
        return np.strings.strip(values.astype(STRING))

    def _parse_cells(self, column: int, advice: str) -> np.ndarray:
        """Cells that are more than a plain number: true, false, or a vector as in "1.0,2.0" or "[1 2]"."""
        named_vector = self.names is not None and key(self.names[column]) in VECTOR_NAMES
        rows: list[np.ndarray] = []
        for row, cell in enumerate(map(str.strip, self.columns[column].tolist())):
            if not named_vector and _ONE_NUMBER.fullmatch(cell) and not NUMBER.fullmatch(cell):
                fix = "write a number as in 1234.5, or a vector in brackets as in [1, 2]"
                raise self.error(row, column, f"is ambiguous; {fix}")
            cell = {"true": "1", "false": "0"}.get(cell.lower(), cell.replace("−", "-"))
            if cell[:1] + cell[-1:] == "[]" or (cell[:1] + cell[-1:] == "()" and ", " in cell):
                cell = cell[1:-1]
            try:
                parts = cell.split("," if "," in cell else ";" if ";" in cell else None)
                rows.append(np.array(parts or [""], np.float64))
            except ValueError:
                raise self.error(row, column, f"is not a number; {advice}") from None
            if len(rows[-1]) != len(rows[0]):
                raise self.error(
                    row, column, f"has {len(rows[-1])} values where the first row has {len(rows[0])}"
                )
        return np.stack(rows) if len(rows[0]) > 1 else np.concatenate(rows)
