"""Named features with one row for each node or edge."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from nervure._frameworks import bridge_of, owner
from nervure._frameworks.eager import eager
from nervure._frameworks.hosted import hosted
from nervure._frameworks.placement import gpu_of, moved, onto
from nervure._op import Array
from nervure.errors import ArgumentError, DTypeError, MissingFieldError
from nervure.graph._rows import filled, join, take

Features = Mapping[str, Array]
Initializer = Callable[[tuple[int, ...], Any, Any, slice], Array]


class Scheme(NamedTuple):
    """The shape of one row of a feature, and its dtype."""

    shape: tuple[int, ...]
    dtype: Any


def check_columns(columns: Any, rows: int, what: str) -> None:
    if not isinstance(columns, Mapping):
        raise DTypeError(
            f"features of {what} must be a dict from names to arrays, got {type(columns).__name__}."
        )
    for name, value in columns.items():
        if owner(value) is None:
            raise DTypeError(f"feature {name!r} must be an array or a tensor, got {type(value).__name__}.")
        if not value.ndim or value.shape[0] != rows:
            raise ArgumentError(
                f"feature {name!r} has shape {tuple(value.shape)}, "
                f"but needs one row for each of the {rows} {what}."
            )


@hosted
def _with_rows(name: str, value: Array, rows: int, what: str) -> Array:
    """A feature whose rows TensorFlow does not know yet, checked when its graph runs."""
    check_columns({name: value}, rows, what)
    return value.reshape(rows, *value.shape[1:])


def missing(name: str, what: str, known: Iterable[str]) -> MissingFieldError:
    listed = ", ".join(map(repr, known)) or "none"
    return MissingFieldError(f"the {what} have no feature {name!r}. They have: {listed}.")


class _Later:
    """Rows of an array, gathered and moved when they are first read. Copies of a frame share the result."""

    def __init__(self, array: Array, ids: Array | None) -> None:
        self.state = array, ids  # replaced whole, since a loader's thread may read it

    @eager
    def get(self, device: Any) -> Array:
        array, ids = self.state
        if ids is not None:
            # The first read may fall under `no_grad`, and a later one not.
            recorded = getattr(array, "requires_grad", False)
            with bridge_of("features", feature=array).enable_grad() if recorded else nullcontext():
                array = onto(take(array, ids), device)
            self.state = array, None
        return array


class Frame(MutableMapping[str, Array]):
    """A graph's features by name. Arrays are held by reference; a failed write changes nothing."""

    def __init__(self, rows: int, what: str, device: Any, columns: Mapping[str, Array] | None = None) -> None:
        self._rows, self._what, self._columns = rows, what, {} if columns is None else dict(columns)
        self._device = device
        self._initializers: Mapping[str | None, Initializer] = {}

    def __getitem__(self, name: str) -> Array:
        if name not in self._columns:
            raise missing(name, self._what, self._columns)
        column = self._columns[name]
        return column.get(self._device) if type(column) is _Later else column

    def __setitem__(self, name: str, value: Array) -> None:
        self.update({name: value})

    def update(self, columns: Any = (), /, **more: Array) -> None:
        columns = dict(columns, **more)
        for name, value in columns.items():
            if getattr(value, "ndim", 0) and value.shape[0] is None:
                columns[name] = _with_rows(name, value, self._rows, self._what)
        self._check(columns)
        self._columns.update(columns)

    def _check(self, columns: Features) -> None:
        check_columns(columns, self._rows, self._what)
        for name, value in columns.items():
            if gpu_of(value) != self._device and not isinstance(value, np.ndarray):
                raise DTypeError(
                    f"feature {name!r} is on {gpu_of(value) or 'cpu'}, but the graph is on "
                    f"{self._device or 'cpu'}. Move one of them with .to(device)."
                )

    def __delitem__(self, name: str) -> None:
        if name not in self._columns:
            raise missing(name, self._what, self._columns)
        del self._columns[name]

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return repr(dict(self))

    def _schemes(self) -> dict[str, Scheme]:
        arrays = {name: x.state[0] if type(x) is _Later else x for name, x in self._columns.items()}
        return {name: Scheme(tuple(x.shape[1:]), x.dtype) for name, x in arrays.items()}

    def _holding(self, rows: int, columns: Mapping[str, Array]) -> Frame:
        new = Frame(rows, self._what, self._device, columns)
        new._initializers = self._initializers
        return new

    def _copy(self) -> Frame:
        return self._holding(self._rows, self._columns)

    def _to(self, device: Any) -> Frame:
        """A copy on a resolved device. Rows that were to be gathered when read still are."""
        new = self._holding(self._rows, {})
        new._device = device
        for name, column in self._columns.items():
            array, ids = column.state if type(column) is _Later else (column, None)
            new._columns[name] = onto(array, device) if ids is None else _Later(array, ids)
        return new

    def _become(self, other: Frame) -> None:
        self._rows, self._columns, self._initializers = other._rows, other._columns, other._initializers

    def _selected(self, ids: np.ndarray) -> Frame:
        return self._holding(len(ids), dict(self._lazy(ids)))

    def _lazy(self, ids: Array) -> Frame:
        """The rows `ids`, which must be checked and nobody's to write. Each feature is gathered when read."""
        columns, composed = {}, {id(None): ids}
        states = {name: x.state if type(x) is _Later else (x, None) for name, x in self._columns.items()}
        for name, (array, earlier) in states.items():
            if id(earlier) not in composed:
                composed[id(earlier)] = earlier[moved(ids, gpu_of(earlier))]  # type: ignore[index]
            columns[name] = _Later(array, composed[id(earlier)])
        return self._holding(len(ids), columns)

    def _blank(self, name: str, like: Array, start: int, stop: int) -> Array:
        """What rows of a feature hold until they are set: zeros, unless there is an initializer."""
        initializer = self._initializers.get(name, self._initializers.get(None))
        if initializer is None:
            return filled(like, stop - start)
        rows = initializer((stop - start, *like.shape[1:]), like.dtype, like.device, slice(start, stop))
        check_columns({name: rows}, stop - start, f"{self._what} given to the initializer")
        return rows

    def _start(self, name: str, like: Array) -> Array | None:
        """A feature before some rows of it are set. None stands for zeros."""
        if name in self:
            return self[name]
        return self._blank(name, like, 0, self._rows) if self._initializers else None

    def _extended(self, rows: int, columns: Mapping[str, Array] | None) -> Frame:
        """With `rows` more rows. A feature that either part lacks is blank there."""
        columns, total = {} if columns is None else columns, self._rows + rows
        check_columns(columns, rows, f"new {self._what}")
        joined = {}
        for name in {**self._columns, **columns}:
            old = self[name] if name in self else self._blank(name, columns[name], 0, self._rows)
            new = columns[name] if name in columns else self._blank(name, old, self._rows, total)
            joined[name] = join(name, old, new)
        return self._holding(total, joined)
