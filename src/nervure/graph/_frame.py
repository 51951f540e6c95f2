"""Named features with one row for each node or edge, and row operations that work in any framework."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from nervure._frameworks import bridge_of, owner
from nervure._frameworks.eager import eager
from nervure._op import Array
from nervure.errors import ArgumentError, DTypeError, MissingFieldError

Features = Mapping[str, Array]


def take(x: Array, ids: np.ndarray) -> Array:
    return x[bridge_of("features", feature=x).from_numpy(ids)]


def filled(like: Array, rows: int, value: float = 0) -> Array:
    xp, shape = bridge_of("features", feature=like).namespace, (rows, *like.shape[1:])
    return xp.full(shape, value, dtype=like.dtype) if value else xp.zeros(shape, dtype=like.dtype)


def join(name: str, *parts: Array) -> Array:
    bridge = bridge_of(f"feature {name!r}", **{f"part {i}": part for i, part in enumerate(parts)})
    parts = tuple(bridge.from_numpy(part) for part in parts)
    for part in parts:
        if part.shape[1:] != parts[0].shape[1:] or part.dtype != parts[0].dtype:
            first, other = (f"{x.dtype} with shape {tuple(x.shape)}" for x in (parts[0], part))
            raise ArgumentError(f"feature {name!r} is {first}, so it cannot take rows of {other}.")
    return bridge.namespace.concat(parts)


@eager
def put(name: str, old: Array | None, rows: int, ids: np.ndarray, new: Array) -> Array:
    """A new array: `old`, or zeros, with the rows `ids` replaced. Gradients reach both."""
    source = np.zeros(rows, np.int64) if old is None else np.arange(rows)
    old = filled(new, 1) if old is None else old
    source[ids] = old.shape[0] + np.arange(len(ids))
    return take(join(name, old, new), source)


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
        if not getattr(value, "is_cpu", True):
            raise DTypeError(
                f"feature {name!r} is on {value.device}, but the graph is on the CPU. Use .cpu()."
            )


def _missing(name: str, what: str, known: Iterable[str]) -> MissingFieldError:
    listed = ", ".join(map(repr, known)) or "none"
    return MissingFieldError(f"the {what} have no feature {name!r}. They have: {listed}.")


class Frame(MutableMapping[str, Array]):
    """A graph's features by name. Arrays are held by reference; a failed write changes nothing."""

    def __init__(self, rows: int, what: str, columns: Mapping[str, Array] | None = None) -> None:
        self._rows, self._what, self._columns = rows, what, {} if columns is None else dict(columns)

    def __getitem__(self, name: str) -> Array:
        if name not in self._columns:
            raise _missing(name, self._what, self._columns)
        return self._columns[name]

    def __setitem__(self, name: str, value: Array) -> None:
        self.update({name: value})

    def update(self, columns: Any = (), /, **more: Array) -> None:
        columns = dict(columns, **more)
        check_columns(columns, self._rows, self._what)
        self._columns.update(columns)

    def __delitem__(self, name: str) -> None:
        self[name]
        del self._columns[name]

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return repr(self._columns)

    def _copy(self) -> Frame:
        return Frame(self._rows, self._what, self._columns)

    def _become(self, other: Frame) -> None:
        self._rows, self._columns = other._rows, other._columns

    def _selected(self, ids: np.ndarray) -> Frame:
        return Frame(len(ids), self._what, {name: take(x, ids) for name, x in self.items()})

    def _extended(self, rows: int, columns: Mapping[str, Array] | None) -> Frame:
        """With `rows` more rows. A feature that either part lacks is zero there."""
        columns = {} if columns is None else columns
        check_columns(columns, rows, f"new {self._what}")
        joined = {}
        for name in {**self._columns, **columns}:
            old = self[name] if name in self else filled(columns[name], self._rows)
            joined[name] = join(name, old, columns[name] if name in columns else filled(old, rows))
        return Frame(self._rows + rows, self._what, joined)


class Rows(MutableMapping[str, Array]):
    """Some rows of a frame, each feature gathered when it is read. A write replaces the frame's array."""

    def __init__(self, frame: Frame, ids: np.ndarray) -> None:
        self._frame, self._ids = frame, ids

    def __getitem__(self, name: str) -> Array:
        return take(self._frame[name], self._ids)

    def __setitem__(self, name: str, value: Array) -> None:
        self.update({name: value})

    def update(self, columns: Any = (), /, **more: Array) -> None:
        frame, columns = self._frame, dict(columns, **more)
        check_columns(columns, len(self._ids), f"chosen {frame._what}")
        frame.update(
            {name: put(name, frame.get(name), frame._rows, self._ids, x) for name, x in columns.items()}
        )

    def __delitem__(self, name: str) -> None:
        raise ArgumentError(
            f"feature {name!r} cannot be deleted from some rows only. Delete it from the graph."
        )

    def __contains__(self, name: object) -> bool:
        return name in self._frame

    def __iter__(self) -> Iterator[str]:
        return iter(self._frame)

    def __len__(self) -> int:
        return len(self._frame)


class Gathered(MutableMapping[str, Array]):
    """Features as a user's function sees them: each passes through `gather` once, when it is first read.

    The function may store and delete entries, which changes this mapping alone.
    """

    def __init__(self, columns: Features, what: str, gather: Callable[[Array], Array] | None = None) -> None:
        self._columns, self._what, self._gather = columns, what, gather
        self._read: dict[str, Array | None] = dict.fromkeys(columns)

    def __getitem__(self, name: str) -> Array:
        if name not in self._read:
            raise _missing(name, self._what, self._read)
        if self._read[name] is None:
            whole = self._columns[name]
            self._read[name] = whole if self._gather is None else self._gather(whole)
        return self._read[name]

    def __setitem__(self, name: str, value: Array) -> None:
        self._read[name] = value

    def __delitem__(self, name: str) -> None:
        del self._read[name]

    def __contains__(self, name: object) -> bool:
        return name in self._read

    def __iter__(self) -> Iterator[str]:
        return iter(self._read)

    def __len__(self) -> int:
        return len(self._read)
