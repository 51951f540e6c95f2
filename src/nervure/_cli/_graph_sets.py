"""Classifying whole graphs, in batches."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import nervure
from nervure import dense, models, nn
from nervure._cli import _edges, _features, _graph_data, _networks, _splits
from nervure._cli._graph_data import read
from nervure._cli._settings import Settings
from nervure._cli._task import Task
from nervure._training import predict
from nervure.errors import ArgumentError, FileError
from nervure.graph import ETYPE, Graph, batch, unbatch
from nervure.io._graph_data import GraphData

__all__ = ["build", "prepare", "read", "sample", "scored"]

_DEGREES = 64  # without features a node is known by its degree, and all greater ones are alike


def sample(settings: Settings, classes: int) -> GraphData:
    """Random rings of 20 nodes, with features as wide as the classes are many."""
    rng, nodes, sizes = np.random.default_rng(0), np.arange(4000), np.full(200, 20)
    x = np.eye(classes, dtype=np.float32)[rng.integers(classes, size=len(nodes))]
    data = GraphData(
        nodes, nodes // 20 * 20 + (nodes + 1) % 20, {"id": nodes, "feat": x}, batch=(sizes, sizes)
    )
    data.edata[ETYPE] = nodes % 4
    data.set_graph_labels(np.arange(len(sizes)) % classes, list(map(str, range(classes))))
    return data


def _by_degree(data: GraphData) -> GraphData:
    degrees = np.bincount(data.dst, minlength=len(data.ndata["id"])).clip(max=_DEGREES - 1)
    return replace(data, ndata={**data.ndata, "feat": np.eye(_DEGREES, dtype=np.float32)[degrees]})


def _plan(source: str, data: GraphData) -> dict[str, Any]:
    """Ids tell nothing of an unseen graph. Flags stay as they are: scaled, a rare one would be huge."""
    bare = not data.ndata.get("feat", np.empty(0)).size
    data = _by_degree(data) if bare else data
    x, plan = data.ndata["feat"], _features.describe(source, data)
    if ((x == 0) | (x == 1)).all():
        plan |= {"scaling": "columns", "mean": np.zeros(x.shape[1]), "spread": np.ones(x.shape[1])}
    return {**plan, "degrees": bare}


def _members(source: str, data: GraphData, recipe: dict[str, Any], notes: list[str]) -> list[Graph]:
    """Each graph, with its features in `ndata["x"]`."""
    nodes, plan = len(data.ndata["id"]), recipe["features"]
    sizes = np.array([nodes]) if data.batch is None else data.batch[0]
    x = _features.prepared(source, _by_degree(data) if plan["degrees"] else data, plan, notes)
    edges = _edges.routes(_edges.edges_of(source, data, recipe, notes), nodes, recipe, notes)
    owner = np.repeat(np.arange(len(sizes)), sizes)[edges.dst]
    g = edges[np.argsort(owner, kind="stable")].on(nodes, typed=bool(recipe["relations"]))
    g.ndata["x"] = x[:]
    g.set_batch_num_nodes(sizes)
    g.set_batch_num_edges(np.bincount(owner, minlength=len(sizes)))
    return unbatch(g)


def _joined(members: list[Graph], rows: np.ndarray) -> tuple[Graph, np.ndarray]:
    g = batch([members[row] for row in rows.tolist()])
    return g, g.ndata["x"]


def _labels(source: str, data: GraphData, folds: int | None) -> np.ndarray:
    label = data.metadata.get("graph_labels")
    if data.batch is None or label is None:
        raise FileError(f"{source}: is not a set of graphs with a class each, such as a TU folder")
    if label.ndim != 1 or label.dtype.kind not in "iu" or "class_names" not in data.metadata:
        raise FileError(f"{source}: needs one class for each graph, got {label.dtype} of shape {label.shape}")
    if (count := len(np.unique(label[label >= 0]))) < 2:
        raise FileError(f"{source}: needs labels of two classes or more, but has {count}")
    if (folds or 0) > (labelled := np.count_nonzero(label >= 0)):
        raise ArgumentError(f"--folds {folds} is more than the {labelled:,} labelled graphs of {source}")
    return label


def prepare(source: str, data: GraphData, settings: Settings) -> Task:
    label, plan = _labels(source, data, settings.folds), _plan(source, data)
    names, size = data.metadata["class_names"], settings.batch_size or 1
    rows = len(data.ndata["id"]) * min(size, len(label)) // len(label)
    recipe = {**_networks.recipe_of(source, data, settings, plan, len(names), rows), "class_names": names}
    counts: dict[str, Any] = {"first": f"{len(label):,} graphs", "last": f"{len(names):,} classes"}
    notes = _graph_data.described(source, data, {**plan, "width": 0} if plan["degrees"] else plan, **counts)
    if plan["degrees"]:
        notes.append("The nodes have no features, so the model takes their degrees.")
    members = _members(source, data, recipe, notes)
    if settings.folds:
        splits = _splits.folds(label, settings.folds, settings.seed)
        notes.append(f"Made {settings.folds} folds with seed {settings.seed}; each is tested once.")
    else:
        splits = [_splits.split_nodes(source, label, {}, settings.seed, notes, "graphs")[0]]
        sizes = {part: len(rows) for part, rows in splits[0].items()}
        notes.append(_splits.described(sizes, list(_splits.PARTS), settings.seed, "graphs"))

    def labelled(rows: np.ndarray) -> tuple[Any, np.ndarray]:
        return _joined(members, rows), label[rows]

    def tasks() -> Iterator[Task]:
        for fold, parts in enumerate(splits):
            nervure.manual_seed(settings.seed + (fold << 63))  # however the folds before it were resumed
            model = build(recipe)
            train, validation, test = (
                _splits.loader(rows, size, labelled, shuffle=part == "train") for part, rows in parts.items()
            )
            yield Task(
                recipe,
                model,
                train,
                validation,
                test,
                fitting=_networks.fitting(model, settings),
                loss=dense.cross_entropy,
                metrics={"accuracy": dense.accuracy},
                split={**{part: len(rows) for part, rows in parts.items()}, "made": list(_splits.PARTS)},
                arrays=[*_graph_data.content(data), *(data.batch or ()), label, *parts.values()],
                notes=notes,
            )

    folds = tasks()
    return replace(next(folds), folds=folds)


def build(recipe: dict[str, Any]) -> nn.Module:
    """Dropout is for the sums alone: on the nodes it would hide which atom or label each is."""
    body = _networks.network(recipe, _networks.hidden_width(recipe), dropout=0)
    return models.GraphClassifier(body, len(recipe["class_names"]), recipe["settings"]["dropout"])


def scored(
    model: Any, source: str, data: GraphData, recipe: dict[str, Any], notes: list[str], batch_size: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The place (B,) of each graph in the data, from 0, and its scores (B, C)."""
    members = _members(source, data, recipe, notes)
    places, size = np.arange(len(members)), batch_size or recipe["settings"]["batch_size"]
    batches = _splits.loader(places, size, lambda rows: (_joined(members, rows),), shuffle=False)
    return places, predict(model, batches)
