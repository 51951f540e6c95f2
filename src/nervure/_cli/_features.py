"""Node features as a model takes them: the same columns, on the same scale, in training and after it."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nervure.errors import FileError
from nervure.io._files import quoted
from nervure.io._graph_data import GraphData
from nervure.io._ids import positions
from nervure.io._table import STRING, key

_FEWEST_WORDS, _DENSEST_WORDS = 100, 0.25
_CHUNK = 1 << 20  # numbers; the features may be a memory map that is larger than memory


def runs(rows: int, width: int) -> Iterator[slice]:
    """Slices that cover `rows` rows of `width` numbers, a few megabytes at a time."""
    step = max(1, _CHUNK // max(width, 1))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


# Runs a job wherever there are nodes of the graph, and gives each result.
Everywhere = Callable[[Callable[[], Any]], list[Any]]


def _here(job: Callable[[], Any]) -> list[Any]:
    return [job()]


def describe(source: str, data: GraphData) -> dict[str, Any]:
    """How to prepare features like these: by "rows", by "columns", or, if there are none, from "ids"."""
    x = data.ndata.get("feat")
    return by_ids(data.ndata["id"].tolist()) if x is None or not x.size else scaling(source, data)


def by_ids(ids: list[Any]) -> dict[str, Any]:
    return {"scaling": "ids", "ids": np.frombuffer(json.dumps(ids).encode(), np.uint8), "nodes": len(ids)}


def _totals(source: str, data: GraphData) -> tuple[int, np.ndarray, int, float]:
    """The rows, each column's sum, the numbers that are not 0, and the lowest."""
    x = data.ndata["feat"]
    total, filled, lowest = np.zeros(x.shape[1]), 0, np.inf
    for rows in runs(*x.shape):
        part = x[rows]
        if (bad := ~np.isfinite(part)).any():  # the reader does not look into a memory map
            node = data.ndata["id"][rows][bad.any(axis=1).argmax()]
            raise FileError(f"{source}: node {node} has the feature {part[bad][0]}, not a finite number")
        total += part.sum(axis=0, dtype=np.float64)
        filled, lowest = filled + int(np.count_nonzero(part)), min(lowest, float(part.min()))
    return len(x), total, filled, lowest


def scaling(source: str, data: GraphData, everywhere: Everywhere = _here) -> dict[str, Any]:
    x = data.ndata["feat"]
    shape = {"width": x.shape[1], "names": data.metadata.get("feature_names")}
    counts, totals, filled, lowest = zip(*everywhere(lambda: _totals(source, data)), strict=True)
    count = sum(counts)
    # Many columns that are mostly 0 are counts of words, in which only the proportions matter.
    if x.shape[1] >= _FEWEST_WORDS and min(lowest) >= 0 and sum(filled) < _DENSEST_WORDS * count * x.shape[1]:
        return {"scaling": "rows", **shape}
    mean = sum(totals) / count
    squares = everywhere(lambda: sum(np.square(x[rows] - mean).sum(axis=0) for rows in runs(*x.shape)))
    spread = np.sqrt(sum(squares) / count)
    return {"scaling": "columns", **shape, "mean": mean, "spread": np.where(spread > 0, spread, 1)}


class _Scaled:
    """Features that are picked and scaled as their rows are read."""

    def __init__(self, x: np.ndarray, columns: list[int] | None, plan: dict[str, Any], reach: Any) -> None:
        self._x, self._rows, self._columns, self._plan = np.asarray(x), reach(x), columns, plan

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        x = self._rows[rows] if self._columns is None else self._rows[rows].take(self._columns, axis=1)
        x = x.astype(np.result_type(x, np.float32), "C", copy=np.may_share_memory(x, self._x))
        with np.errstate(over="ignore", invalid="ignore"):  # the loss or the scores will tell
            if self._plan["scaling"] == "rows":
                spread = np.abs(x).sum(axis=1, keepdims=True)
            else:
                x -= self._plan["mean"].astype(x.dtype)
                spread = self._plan["spread"].astype(x.dtype)
            x /= np.where(spread > 0, spread, 1)
            return x.astype(np.float32, copy=False)


def prepared(
    source: str, data: GraphData, plan: dict[str, Any], notes: list[str], everywhere: Everywhere = _here,
    reach: Callable[[np.ndarray], Any] = np.asarray,
) -> Any:  # fmt: skip
    """Indexed by nodes, it gives their float32 features, or their places among the known ids, from 1.

    `reach` turns an array for the nodes of `data` into one for those of the whole graph.
    """
    if plan["scaling"] == "ids":
        return reach(_places(source, data.ndata["id"], json.loads(plan["ids"].tobytes()), notes, everywhere))
    return _Scaled(*_columns(source, data, plan), plan, reach)


def _places(
    source: str, ids: np.ndarray, known: list[Any], notes: list[str], everywhere: Everywhere
) -> np.ndarray:
    places = positions(np.array(known, STRING if isinstance(known[0], str) else np.int64), ids) + 1
    new, old = np.sum(everywhere(lambda: np.bincount(places > 0, minlength=2)), axis=0)
    if not old:
        raise FileError(f"{source}: has none of the node ids that the model learnt a vector for")
    if new:
        notes.append(f"{new:,} nodes were not in the training graph, so only their neighbours tell of them.")
    return places


def _columns(source: str, data: GraphData, plan: dict[str, Any]) -> tuple[np.ndarray, list[int] | None]:
    """The features, and which of their columns the model takes, if not all in order."""
    x, names = data.ndata.get("feat"), data.metadata.get("feature_names")
    if x is not None and names and plan["names"] and names != plan["names"]:
        places = {key(name): place for place, name in enumerate(names)}
        places.update({name: place for place, name in enumerate(names)})
        for name in plan["names"]:
            if name not in places and key(name) not in places:
                raise FileError(f"{source}: lacks the feature {quoted(name)}, which the model was trained on")
        return x, [places[name if name in places else key(name)] for name in plan["names"]]
    if x is None or x.shape[1] != plan["width"]:
        found = "no" if x is None else f"{x.shape[1]:,}"
        raise FileError(f"{source}: has {found} features, but the model was trained on {plan['width']:,}")
    return x, None
