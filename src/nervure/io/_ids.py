"""Node ids: reading them from table columns, and numbering them."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import count
from typing import Any

import numpy as np

from nervure.errors import FileError
from nervure.io._files import quoted
from nervure.io._table import NUMBER, STRING, Table, distinct, first, normalised

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_AS_WRITTEN = re.compile(r"[-+]?(?:0[0-9].*|[0-9]{19,})|\+[0-9]+|-0")
_SHORT_EXPONENT = re.compile(r"[^eE]*(?:[eE][-+]?[0-9]{1,2})?")


def read_ids(
    table: Table, columns: Sequence[int], *, strings: bool, mixed: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids (N,) in these C columns, and each cell's index among them (R, C).

    Integers come sorted as int64; names come in order of appearance. `strings` takes every id as a name.
    Unless `mixed`, a few words among numbers count as a fault.
    """
    shape = (len(table), len(columns))
    values = [table.columns[column] for column in columns]
    if not strings and all(part.dtype.kind == "i" and part.ndim == 1 for part in values):
        ids, codes = _sorted_distinct(np.stack(values, axis=1, dtype=np.int64).ravel())
        return ids, codes.reshape(shape)

    names, codes = distinct(np.stack([table.text(column) for column in columns], axis=1).ravel())
    if not "".join(names).isascii():  # é is one character or two; the first spelling stands for both
        _, merged = distinct(np.array(list(map(normalised, names)), object))
        names, codes = [names[at] for at in np.unique(merged, return_index=True)[1]], merged[codes]

    def error(name: str, cause: str) -> FileError:
        row, at = divmod(first(codes == names.index(name)), len(columns))
        return table.error(row, columns[at], cause)

    if "" in names:
        raise error("", "is not a node id; fill it in or delete the row")
    if not strings:
        advice = "correct it, or pass string_ids=True to take every id as a name"
        is_number = np.array([NUMBER.fullmatch(name) is not None for name in names], bool)
        if not is_number.all():
            # A whole column of words beside a column of numbers is two kinds of node, not a fault.
            words = ~is_number[codes].reshape(shape)
            strays = words & (words.mean(axis=0) <= 0.5)
            if not mixed and words.mean() < 0.5 and strays.any():
                row, at = divmod(first(strays), len(columns))
                raise table.error(row, columns[at], f"is not a number as the other ids are; {advice}")
        elif None not in (integers := [_integer(name) for name in names]):
            ids, order = _sorted_distinct(np.array(integers, np.int64))
            return ids, order[codes].reshape(shape)
        elif not mixed and not any(map(_AS_WRITTEN.fullmatch, names)):
            raise error(names[integers.index(None)], f"is not a whole number, so not an id; {advice}")
    return np.array(names, STRING), codes.reshape(shape)


def _integer(number: str) -> int | None:
    """The int64 that "7", "7.0" or "7e0" stands for. "007" and a number too large are names."""
    if _INTEGER.fullmatch(number):
        value: int | Decimal = int(number)
    elif _AS_WRITTEN.fullmatch(number) or not _SHORT_EXPONENT.fullmatch(number):
        return None
    else:
        value = Decimal(number)
    return int(value) if -(2**63) <= value < 2**63 and value == int(value) else None


def _sorted_distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not values.size or int(values.max()) - int(values.min()) > 2 * values.size:
        return np.unique(values, return_inverse=True)
    # Ids that lie close together need no sort, and the table is no larger than the input.
    low = values.min()
    offsets = values - low
    present = np.zeros(offsets.max() + 1, bool)
    present[offsets] = True
    return np.flatnonzero(present) + low, (np.cumsum(present) - 1)[offsets]


def read_unique_ids(table: Table, column: int, *, strings: bool, mixed: bool = False) -> np.ndarray:
    """The ids (R,) of a table with one row for each node."""
    ids, codes = read_ids(table, [column], strings=strings, mixed=mixed)
    codes = codes[:, 0]
    if len(ids) < len(codes):
        earliest = np.unique(codes, return_index=True)[1][codes]
        row = first(earliest != np.arange(len(codes)))
        raise table.error(
            row, column, f"repeats the id of {table.place(earliest[row])}; give each node one row"
        )
    return ids[codes]


class Lookup:
    """Distinct ids (N,), which are hashed once however many tables refer to them."""

    def __init__(self, ids: np.ndarray) -> None:
        self.ids = ids
        self._indexes: dict[np.dtype, dict[Any, int]] = {}

    def positions(self, wanted: np.ndarray) -> np.ndarray:
        """The index of each of `wanted` (K,), or -1."""
        dtype = wanted.dtype if wanted.dtype == self.ids.dtype else STRING

        def keys(ids: np.ndarray) -> Iterable[Any]:
            values = ids.astype(dtype, copy=False).tolist()
            return map(normalised, values) if dtype == STRING else values

        if (index := self._indexes.get(dtype)) is None:
            index = self._indexes[dtype] = dict(zip(keys(self.ids), count()))
        return np.array([index.get(one, -1) for one in keys(wanted)], np.int64)


def positions(ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The index in `ids` (N,) of each of `wanted` (K,), or -1."""
    return Lookup(ids).positions(wanted)


def locate_ends(edges: Table, columns: Sequence[int], known: Lookup, nodes: Table) -> np.ndarray:
    """The index among the `known` ids, which come from `nodes`, of each end of each edge (E, 2)."""
    wanted, codes = read_ids(edges, columns, strings=known.ids.dtype == STRING, mixed=True)
    ends = known.positions(wanted)[codes]
    if (ends < 0).any():
        row, at = divmod(first(ends < 0), len(columns))
        maybe_header = row == 0 and edges.names is None
        fix = "add the node" + (
            ", or pass header=True if this is a header" if maybe_header else " or delete the edge"
        )
        raise edges.error(row, columns[at], f"is not a node in {quoted(nodes.file.name)}; {fix}")
    return ends
