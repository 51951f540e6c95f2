"""The values of one array as delimited text, without a shape, as MagmaDNN keeps them."""

import math
import os
import re
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from nervure.errors import ArgumentError, DTypeError
from nervure.io._checkpoint import to_host, write_together
from nervure.io._files import File, quoted
from nervure.io._table import HASH, NUMBER

_DELIMITERS = (",", ";", "|", "\t", " ", "\n")
_COMMENT = re.compile(rf"\s*{HASH}")
_QUOTED = re.compile(r'"([^"]*)"')
_INTEGER = re.compile(r"[-+]?[0-9]{1,20}")
_FLOAT = re.compile(rf"{NUMBER.pattern}|[-+]?(?i:nan|inf|infinity)")


def write_array(array: Any, path: str | os.PathLike[str], delimiter: str = ",") -> None:
    """Write the values of an array of any framework in row-major order, each followed by `delimiter`.

    Every float has the digits that it needs to be read back exactly. An earlier file stays whole until then.
    """
    if delimiter not in _DELIMITERS:
        raise ArgumentError(f"write_array: delimiter must be one of {_DELIMITERS}, got {delimiter!r}.")
    values = to_host(array)
    if values.dtype.kind not in "biuf":
        raise DTypeError(f"write_array: array must hold real numbers, got {values.dtype}.")
    values = values.astype(np.uint8) if values.dtype == bool else values
    text = "".join(str(value) + delimiter for value in values.flat)
    write_together({File.at(path): f"{text.removesuffix(chr(10))}\n".encode()})


def read_array(
    path: str | os.PathLike[str], shape: int | Sequence[int] | None = None, dtype: Any = np.float32
) -> np.ndarray:
    """Read numbers in row-major order, from any number of lines, into a NumPy array; by default a flat one.

    They are separated by commas, semicolons, `|` or white space, and a line may end with its separator.
    Lines that start with `#` are comments. The file must hold exactly the values of `shape`.
    """
    sizes = () if shape is None else tuple(shape) if isinstance(shape, Sequence) else (shape,)
    if not all(isinstance(size, Integral) and size >= 0 for size in sizes):
        raise ArgumentError(f"read_array: shape must be sizes of 0 or more, got {shape!r}.")
    dtype = np.dtype(dtype)
    if dtype.kind not in "iuf":
        raise DTypeError(f"read_array: dtype must be of integers or floats, got {dtype}.")
    file = File.at(path)
    lines = enumerate(file.read_text().split("\n"), 1)
    filled = {number: line for number, line in lines if line.strip(",;| \t") and not _COMMENT.match(line)}
    # A comma is the separator only if nothing else is, so that "0,5;1,5" is a fault and not four numbers.
    marks = (mark for mark in ";|\t," if any(mark in line.strip() for line in filled.values()))
    separator, values = next(marks, None), []
    # Separators that end every line are empty columns. A single one may end any line.
    ends = [len(line.strip()) - len(line.strip().rstrip(separator)) for line in filled.values()]
    spare = (separator or "") * max(1, min(ends, default=0))
    for number, line in filled.items():
        cells = line.strip().removesuffix(spare).split(separator)
        values += [_value(file, number, cell.strip(), dtype) for cell in cells]
    if shape is not None and len(values) != math.prod(sizes):
        raise file.error(f"holds {len(values):,} values, but the shape {sizes} takes {math.prod(sizes):,}")
    return np.array(values, dtype).reshape(-1 if shape is None else sizes)


def _value(file: File, line: int, cell: str, dtype: np.dtype) -> int | float:
    if enclosed := _QUOTED.fullmatch(cell):
        cell = enclosed[1]
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            if _FLOAT.fullmatch(cell) and (cell[-1].isalpha() or math.isfinite(dtype.type(cell))):
                return float(cell)
    elif _INTEGER.fullmatch(cell) and np.iinfo(dtype).min <= int(cell) <= np.iinfo(dtype).max:
        return int(cell)
    raise file.error(f"line {line}: {quoted(cell) if cell else 'an empty cell'} is not a {dtype} number")
