"""Classifying the nodes of one graph, all at once."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from nervure import dense, models, nn, optim
from nervure._cli import _features, _splits
from nervure._cli._output import flag
from nervure._cli._settings import Settings
from nervure._cli._task import Task, check_fits
from nervure.errors import ArgumentError, FileError
from nervure.graph import Graph, graph
from nervure.io._checkpoint import to_host
from nervure.io._graph_data import GraphData, Options
from nervure.io._read_graph import read_graph_data

_MODELS = {"gcn": models.GCN, "sage": models.GraphSAGE, "gat": models.GAT, "gatv2": models.GATv2}
_EMBEDDING, _WIDEST = 64, 256
_HEADS = 8  # as the attention models have by default


class _Embedded(nn.Module):
    """A model for nodes without features, which learns a vector for each. Row 0 is for unknown nodes."""

    def __init__(self, nodes: int, model: nn.Module) -> None:
        super().__init__()
        self.embedding, self.model = nn.Embedding(nodes + 1, _EMBEDDING, padding_idx=0), model
        self.embedding.weight.detach().numpy()[:] /= _EMBEDDING

    def groups(self) -> list[dict[str, Any]]:
        """One node's gradient is so small that weight decay would keep its vector at 0."""
        return [
            {"params": self.model.parameters()},
            {"params": self.embedding.parameters(), "weight_decay": 0},
        ]

    def forward(self, g: Graph, places: Any) -> Any:
        return self.model(g, self.embedding(places))


def read(path: str, options: dict[str, Any]) -> GraphData:
    for name in sorted(options.keys() - vars(Options()).keys()):
        raise ArgumentError(f"{flag(name)} does not apply to graphs")
    return read_graph_data(path, Options(**options))


def sample(settings: Settings, classes: int) -> GraphData:
    """Random data with a hub and many edges, which needs the kernels that real data does."""
    rng, nodes = np.random.default_rng(0), 6000
    src, dst = rng.integers(nodes, size=(2, 4 * nodes))
    src[:nodes], dst[:nodes] = np.arange(nodes), 0
    data = GraphData(src, dst, {"id": np.arange(nodes), "feat": (rng.random((nodes, 128)) < 0.1).astype("f")})
    data.set_labels(np.arange(nodes) % classes, list(map(str, range(classes))))
    return data


def _structure(data: GraphData, settings: dict[str, Any], notes: list[str]) -> Graph:
    src, dst, nodes = data.src, data.dst, len(data.ndata["id"])
    if not settings["directed"]:
        lacking = ~np.isin(dst * nodes + src, src * nodes + dst)
        if lacking.any():
            notes.append(f"Added the reverse of {lacking.sum():,} one-way edges (--directed does not).")
            src, dst = np.concatenate([src, dst[lacking]]), np.concatenate([dst, src[lacking]])
    if "weight" in data.edata:
        notes.append("The edges have weights, which this model does not use.")
    g = graph((np.ascontiguousarray(src), np.ascontiguousarray(dst)), num_nodes=nodes)
    # GraphSAGE has weights of its own for the node itself; the others see it only through a loop.
    return g if settings["model"] == "sage" else g.remove_self_loop().add_self_loop()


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
    label = data.ndata["label"]
    count = int(np.count_nonzero(label.any(axis=0) if label.ndim == 2 else np.bincount(label + 1)[1:]))
    if count < 2:
        raise FileError(f"{source}: needs labels of two classes or more, but has {count}")
    # Only a format that numbers its classes can leave gaps, and then the names are the numbers.
    if (top := int(label.max())) >= max(2 * count, 10) and data.metadata["class_names"][top] == str(top):
        raise FileError(
            f"{source}: node {data.ndata['id'][label.argmax()]} has the label {top}, out of range for the "
            f"{count} classes that occur; correct it, or number the classes from 0"
        )


def _width(classes: int, heads: int) -> int:
    """The papers' width, or more where it would be too narrow to tell the classes apart."""
    return max(16 if heads == 1 else 8, min(1 << (classes - 1).bit_length(), _WIDEST) // heads)


def prepare(source: str, data: GraphData, settings: Settings) -> Task:
    if "label" not in data.ndata:
        raise FileError(
            f"{source}: has no labels to train on; give a node table with a label column, "
            "or put NAME_labels.txt beside NAME.txt"
        )
    label, names = data.ndata["label"], data.metadata["class_names"]
    several = label.ndim == 2
    _check_classes(source, data)
    classes = np.where(label.any(axis=1), label.argmax(axis=1), -1) if several else label
    plan = _features.describe(data)
    heads = _HEADS if "gat" in settings.model else 1
    settings = replace(settings, hidden=settings.hidden or _width(len(names), heads))
    check_fits(settings, len(label), plan.get("width", _EMBEDDING), len(names), heads)
    notes = [
        f"{source}: {len(label):,} nodes, {len(data.src):,} edges, {plan.get('width', 0):,} features, "
        f"{len(names):,} classes."
    ]
    if plan["scaling"] == "ids":
        notes.append("The nodes have no features, so the model learns a vector for each.")
    if several:
        notes.append("Nodes have several labels: accuracy counts those whose likeliest label is right.")
    parts, made = _splits.split_nodes(source, classes, data.ndata, settings.seed, notes)
    sizes = {part: len(rows) for part, rows in parts.items()}
    notes.append(_splits.described(sizes, made, settings.seed, "nodes"))

    recipe = {"settings": asdict(settings), "class_names": names, "several": several, "features": plan}
    _, [(arguments,)] = inputs(source, data, recipe, notes)
    target = label.astype(np.float32) if several else label
    train, validation, test = ([(arguments, target, rows)] for rows in parts.values())
    model = build(recipe)
    groups = model.groups() if isinstance(model, _Embedded) else model.parameters()
    optimizer = optim.Adam(groups, settings.lr, weight_decay=settings.weight_decay)
    return Task(
        recipe,
        model,
        train,
        validation,
        test,
        fitting={"optimizer": optimizer, "patience": settings.patience},
        loss=_summed_over_labels if several else dense.cross_entropy,
        metrics={"accuracy": _top_is_a_label, "micro_f1": _micro_f1}
        if several
        else {"accuracy": dense.accuracy},
        split={**sizes, "made": made},
        arrays=[data.src, data.dst, data.ndata.get("feat", label), label, *parts.values()],
        notes=notes,
    )


def build(recipe: dict[str, Any]) -> nn.Module:
    settings, plan = recipe["settings"], recipe["features"]
    sizes = plan.get("width", _EMBEDDING), settings["hidden"], len(recipe["class_names"])
    model = _MODELS[settings["model"]](*sizes, settings["layers"], settings["dropout"])
    return _Embedded(plan["nodes"], model) if plan["scaling"] == "ids" else model


def inputs(source: str, data: GraphData, recipe: dict[str, Any], notes: list[str]) -> tuple[np.ndarray, Any]:
    """The id of each node, and the batches for `predict`."""
    x = _features.prepared(source, data, recipe["features"], notes)
    return data.ndata["id"], [((_structure(data, recipe["settings"], notes), x),)]
