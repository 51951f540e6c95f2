"""Node features as a model takes them: the same columns, on the same scale, in training and after it."""

import json
from typing import Any

import numpy as np

from nervure.errors import FileError
from nervure.io._files import quoted
from nervure.io._graph_data import GraphData
from nervure.io._ids import positions
from nervure.io._table import STRING, key

_FEWEST_WORDS, _DENSEST_WORDS = 100, 0.25


def describe(data: GraphData) -> dict[str, Any]:
    """How to prepare features like these: by "rows", by "columns", or, if there are none, from "ids"."""
    x = data.ndata.get("feat")
    if x is None or not x.size:
        ids = np.frombuffer(json.dumps(data.ndata["id"].tolist()).encode(), np.uint8)
        return {"scaling": "ids", "ids": ids, "nodes": len(data.ndata["id"])}
    shape = {"width": x.shape[1], "names": data.metadata.get("feature_names")}
    # Many columns that are mostly 0 are counts of words, in which only the proportions matter.
    if x.shape[1] >= _FEWEST_WORDS and x.min() >= 0 and np.count_nonzero(x) < _DENSEST_WORDS * x.size:
        return {"scaling": "rows", **shape}
    mean, spread = x.mean(axis=0, dtype=np.float64), x.std(axis=0, dtype=np.float64)
    return {"scaling": "columns", **shape, "mean": mean, "spread": np.where(spread > 0, spread, 1)}


def prepared(source: str, data: GraphData, plan: dict[str, Any], notes: list[str]) -> np.ndarray:
    """Float32 features (N, F), or each node's place (N,) among the known ids, counted from 1."""
    if plan["scaling"] == "ids":
        return _places(source, data.ndata["id"], json.loads(plan["ids"].tobytes()), notes)
    x = _columns(source, data, plan)
    if plan["scaling"] == "rows":
        totals = np.abs(x).sum(axis=1, keepdims=True, dtype=np.float64)
        return np.divide(x, np.where(totals > 0, totals, 1), out=np.empty_like(x))
    return ((x - plan["mean"]) / plan["spread"]).astype(np.float32)


def _places(source: str, ids: np.ndarray, known: list[Any], notes: list[str]) -> np.ndarray:
    places = positions(np.array(known, STRING if isinstance(known[0], str) else np.int64), ids) + 1
    if not places.any():
        raise FileError(f"{source}: has none of the node ids that the model learnt a vector for")
    if new := np.count_nonzero(places == 0):
        notes.append(
            f"{new:,} nodes were not in the training graph, so only their neighbours tell their class."
        )
    return places


def _columns(source: str, data: GraphData, plan: dict[str, Any]) -> np.ndarray:
    x, names = data.ndata.get("feat"), data.metadata.get("feature_names")
    if x is not None and names and plan["names"] and names != plan["names"]:
        places = {key(name): place for place, name in enumerate(names)}
        places.update({name: place for place, name in enumerate(names)})
        for name in plan["names"]:
            if name not in places and key(name) not in places:
                raise FileError(f"{source}: lacks the feature {quoted(name)}, which the model was trained on")
        x = np.take(x, [places[name if name in places else key(name)] for name in plan["names"]], axis=1)
    if x is None or x.shape[1] != plan["width"]:
        found = "no" if x is None else f"{x.shape[1]:,}"
        raise FileError(f"{source}: has {found} features, but the model was trained on {plan['width']:,}")
    return x
