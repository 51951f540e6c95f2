"""Views of a graph's features: of some rows, of several types, and as a user's function sees them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from nervure._op import Array
from nervure.errors import ArgumentError, DTypeError
from nervure.graph._frame import Features, Frame, check_columns, missing
from nervure.graph._rows import put, take


class ByType(MutableMapping[str, dict[Any, Array]]):
    """The features of several types. A name gives a dict of the types that have it, which may be none."""

    def __init__(self, frames: Mapping[Any, Frame], find: Callable[[Any], Frame]) -> None:
        self._frames, self._find = frames, find

    def __getitem__(self, name: str) -> dict[Any, Array]:
        return {kind: frame[name] for kind, frame in self._frames.items() if name in frame}

    def __setitem__(self, name: str, value: Mapping[Any, Array]) -> None:
        if not isinstance(value, Mapping):
            raise DTypeError(
                f"feature {name!r} must be a dict by type, since the graph has {list(self._frames)}. "
                "Or set it for one type, as in g.nodes[type].data, g.edges[type].data or g.dstdata."
            )
        parts = [(self._find(kind), x) for kind, x in value.items()]
        for frame, x in parts:
            frame._check({name: x})
        for frame, x in parts:
            frame[name] = x

    def __delitem__(self, name: str) -> None:
        for frame in self._frames.values():
            if name in frame:
                del frame[name]

    def __contains__(self, name: object) -> bool:
        return any(name in frame for frame in self._frames.values())

    def __iter__(self) -> Iterator[str]:
        return iter({name: None for frame in self._frames.values() for name in frame})

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __repr__(self) -> str:
        return repr(dict(self))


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
            {name: put(name, frame._start(name, x), frame._rows, self._ids, x) for name, x in columns.items()}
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
            raise missing(name, self._what, self._read)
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
