"""Classifying the nodes of one graph, all at once or in sampled batches."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nervure import _ranks, dense, nn, tensor
from nervure._cli import _edges, _features, _graph_data, _networks, _splits
from nervure._cli._blocks import Layerwise, Neighbourhoods
from nervure._cli._graph_data import read, sample
from nervure._cli._settings import Settings, for_examples
from nervure._cli._task import Task
from nervure._frameworks.transfer import transferred
from nervure._training._batches import Means, measure
from nervure.distributed._shard import Shard
from nervure.errors import FileError
from nervure.io._checkpoint import to_host
from nervure.io._graph_data import GraphData

__all__ = ["build", "prepare", "read", "sample", "scored"]


def _summed_over_labels(output: Any, target: Any) -> Any:
    """A mean over the labels too would shrink the gradient until weight decay drowned it."""
    return dense.binary_cross_entropy_with_logits(output, target) * output.shape[1]


def _top_is_a_label(output: Any, target: Any) -> float:
    scores, labels = to_host(output), to_host(target)
    return float(labels[np.arange(len(labels)), scores.argmax(axis=1)].mean())


def _micro_f1(output: Any, target: Any) -> float:
    chosen, labels = chosen_labels(to_host(output)), to_host(target) > 0
    return float(2 * (chosen & labels).sum() / (chosen.sum() + labels.sum()))


def chosen_labels(scores: np.ndarray) -> np.ndarray:
    """Of several labels (N, C): those more likely than not, and always the likeliest."""
    return (scores > 0) | (np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None])


def _check_classes(source: str, data: GraphData) -> None:
    if "graph_labels" in data.metadata:  # the names of the classes are then the graphs'
        raise FileError(f"{source}: has a class for each graph, so it is for --task graph or link")
    if (label := data.ndata.get("label")) is None and "graph_attributes" in data.metadata:
        raise FileError(f"{source}: its graphs have numbers, not classes, and the command does no regression")
    if label is None:
        raise FileError(
            f"{source}: has no labels to train on; give a node table with a label column, "
            "put NAME_labels.txt beside NAME.txt, or predict edges with --task link"
        )
    if "class_names" not in data.metadata:
        raise FileError(
            f"{source}: the nodes' labels are {label.dtype} of shape {label.shape}; the command does no "
            "regression, so save classes as integers"
        )
    count = int(np.count_nonzero(label.any(axis=0) if label.ndim == 2 else np.bincount(label + 1)[1:]))
    if count < 2:
        raise FileError(f"{source}: needs labels of two classes or more, but has {count}")
    # Only a format that numbers its classes can leave gaps, and then the names are the numbers.
    if (top := int(label.max())) >= max(2 * count, 10) and data.metadata["class_names"][top] == str(top):
        raise FileError(
            f"{source}: node {data.ndata['id'][label.argmax()]} has the label {top}, out of range for the "
            f"{count} classes that occur; correct it, or number the classes from 0"
        )


def split(
    source: str, data: GraphData, seed: int, notes: list[str]
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The nodes to train, validate and test on, and which of the three the data did not give."""
    _check_classes(source, data)
    label = data.ndata["label"]
    classes = np.where(label.any(axis=1), label.argmax(axis=1), -1) if label.ndim == 2 else label
    parts, made = _splits.split_nodes(source, classes, data.ndata, seed, notes)
    notes.append(_splits.described({part: len(rows) for part, rows in parts.items()}, made, seed, "nodes"))
    return parts, made


def _objective(label: np.ndarray) -> tuple[Any, dict[str, Any]]:
    """The loss and the metrics."""
    if label.ndim == 2:
        return _summed_over_labels, {"accuracy": _top_is_a_label, "micro_f1": _micro_f1}
    return dense.cross_entropy, {"accuracy": dense.accuracy}


def prepare(source: str, data: GraphData | Shard, settings: Settings) -> Task:
    if isinstance(data, Shard):
        from nervure._cli import _shards

        return _shards.prepare(source, data, settings)
    of_split: list[str] = []
    parts, made = split(source, data, settings.seed, of_split)
    label, names = data.ndata["label"], data.metadata["class_names"]
    several = label.ndim == 2
    plan = _features.describe(source, data)
    notes = _graph_data.described(source, data, plan, last=f"{len(names):,} classes")
    if several:
        notes.append("Nodes have several labels: accuracy counts those whose likeliest label is right.")
    notes += of_split
    sizes = {part: len(rows) for part, rows in parts.items()}
    settings, rows = (
        for_examples(settings, sizes["train"]),
        min(len(label), settings.batch_size or len(label)),
    )
    recipe = _networks.recipe_of(source, data, settings, plan, len(names), rows)
    recipe |= {"class_names": names, "several": several}

    around, model = _neighbourhoods(source, data, recipe, notes), build(recipe)
    if fanouts := settings.fanouts:

        def sampled(seeds: np.ndarray) -> Any:
            return around.around(seeds, fanouts), as_target(label[seeds])

        def batches(part: str) -> Any:
            return _splits.loader(parts[part], settings.batch_size or 1, sampled, shuffle=part == "train")
    else:
        arguments, target = (around.g, around.x[:]), as_target(label)

        def batches(part: str) -> Any:
            return [(arguments, target, parts[part])]

    arrays = [*_graph_data.content(data), label, *parts.values()]
    return node_task(
        recipe, model, settings, around, label, parts["test"], batches,
        split={**sizes, "made": made}, arrays=arrays, notes=notes,
    )  # fmt: skip


def node_task(
    recipe: dict[str, Any], model: Any, settings: Settings, around: Layerwise, label: np.ndarray,
    test_nodes: np.ndarray, batches: Callable[[str], Any], **facts: Any,
) -> Task:  # fmt: skip
    """`batches` gives those of a part of the split: with fanouts a loader, and else a list of one."""
    (loss, metrics), train, validation = _objective(label), batches("train"), batches("val")
    test: Any
    if settings.fanouts:
        test, move = partial(_tested, model, around, label, test_nodes, {"loss": loss, **metrics}), None
    else:
        test = batches("test")
        move = partial(_move_graph, [train, validation, test])
    fitting = _networks.fitting(model, settings)
    return Task(recipe, model, train, validation, test, fitting, loss, metrics, move_graph=move, **facts)


def _move_graph(parts: list[list[Any]], gpu: Any) -> None:
    """The parts' batches differ only in their masks, so they share one copy of the rest."""
    moved = transferred(parts[0][0][:2], gpu)
    for batches in parts:
        batches[0] = *moved, batches[0][2]


def as_target(label: np.ndarray) -> np.ndarray:
    return label.astype(np.float32) if label.ndim == 2 else label


def _tested(
    model: Any, around: Layerwise, label: np.ndarray, nodes: np.ndarray, figures: dict[str, Any]
) -> dict[str, float]:
    """The figures of what `predict` would write: no neighbour is left out."""
    scores, means = around.outputs(model), Means()
    for run in _features.runs(len(nodes), scores.shape[1]):
        rows = nodes[run]
        means.add(
            measure(figures, tensor(np.asarray(scores[rows])), tensor(as_target(label[rows]))), len(rows)
        )
    every = _ranks.all_gather(means)  # of a partitioned graph, each rank has tested its own nodes
    count = sum(each.count for each in every)
    return {name: sum(each.sums.get(name, 0.0) for each in every) / count for name in figures}


def build(recipe: dict[str, Any]) -> nn.Module:
    return _networks.network(recipe, len(recipe["class_names"]))


def _neighbourhoods(source: str, data: GraphData, recipe: dict[str, Any], notes: list[str]) -> Neighbourhoods:
    x, edges = (
        _features.prepared(source, data, recipe["features"], notes),
        _edges.edges_of(source, data, recipe, notes),
    )
    return Neighbourhoods(_edges.structure(edges, len(data.ndata["id"]), recipe, notes), x, recipe)


def scored(
    model: Any, source: str, data: GraphData, recipe: dict[str, Any], notes: list[str], batch_size: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The id (N,) and the scores (N, C) of each node."""
    return data.ndata["id"], _neighbourhoods(source, data, recipe, notes).outputs(model, batch_size)
