"""What the tasks on graphs share: the edges that messages take, and the network that passes them."""

from dataclasses import asdict, dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from nervure import models, nn, optim
from nervure._cli._output import check_flags
from nervure._cli._settings import Settings
from nervure._cli._task import check_fits
from nervure.distributed._format import holds_partitions
from nervure.distributed._shard import Shard, read_shard
from nervure.errors import ArgumentError, FileError
from nervure.graph import Graph, graph
from nervure.io._files import File, quoted
from nervure.io._graph_data import GraphData, Options
from nervure.io._read_graph import read_graph_data

TYPE, WEIGHT = "_TYPE", "weight"
UNWEIGHTED = "The edges have weights, which this model does not use."
_MODELS = {
    "gcn": models.GCN,
    "sage": models.GraphSAGE,
    "gat": models.GAT,
    "gatv2": models.GATv2,
    "gin": models.GIN,
    "rgcn": models.RGCN,
}
LOOPED = ("gcn", "gat", "gatv2")  # the others have a term of their own for the node itself
WEIGHTED = ("gcn", "gin")  # they sum, so a block's weights make up for the edges that it lacks
_EMBEDDING, _WIDEST, _BASES = 64, 256, 30
_HEADS = 8  # as the attention models have by default


def read(path: str, options: dict[str, Any]) -> Any:
    """A `GraphData`, or from a folder of partitions this rank's `Shard`."""
    if holds_partitions(File.at(path)):
        check_flags(options, ["mmap"], "partitions; give it to nervure partition")
        return read_shard(path)
    check_flags(options, vars(Options()), "graphs")
    return read_graph_data(path, Options(**options))


def suited(data: GraphData | Shard, settings: Settings) -> tuple[str, str]:
    """The task, which the flags or else the data decide, and the model to take if none was named."""
    typed, task = TYPE in data.edata, settings.task
    if isinstance(data, Shard):
        if task not in ("", "node"):
            raise ArgumentError(f"partitions are for --task node; for --task {task}, give the graph itself")
        task = "node"
    elif not task:
        task = "node" if "label" in data.ndata or not typed else "link"
        task = "graph" if "graph_labels" in data.metadata else task
    return task, "gin" if task == "graph" else "rgcn" if typed else "sage" if settings.fanouts else "gcn"


def sample(settings: Settings, classes: int) -> GraphData:
    """Random data with a hub and many edges, which needs the kernels that real data does."""
    rng, nodes = np.random.default_rng(0), 6000
    src, dst = rng.integers(nodes, size=(2, 4 * nodes))
    src[:nodes], dst[:nodes] = np.arange(nodes), 0
    width = 1500 if classes < 5 else 128  # wide and narrow products have kernels of their own
    x = (rng.random((nodes, width), np.float32) < 0.1).astype(np.float32)
    data = GraphData(src, dst, {"id": np.arange(nodes), "feat": x})
    data.set_labels(np.arange(nodes) % classes, list(map(str, range(classes))))
    if settings.model == "rgcn":
        data.edata[TYPE] = rng.integers(3 * classes, size=len(src))
    return data


def relations(data: GraphData) -> tuple[list[str], np.ndarray] | None:
    """The edge types that occur, and each edge's place (E,) among them. A TU set's edge labels count."""
    types = data.edata.get(TYPE, data.edata.get("edge_label"))
    if types is None or types.ndim != 1 or not types.size:
        return None
    if "relation_names" in data.metadata:
        occurs = np.bincount(types) > 0
        return list(compress(data.metadata["relation_names"], occurs)), (np.cumsum(occurs) - 1)[types]
    names, places = np.unique(types, return_inverse=True)
    return list(map(str, names.tolist())), places


def edge_types(source: str, data: GraphData, known: list[str] | None) -> np.ndarray:
    """Each edge's place (E,) among the `known` types, or 0 for a model that has none."""
    if known is None or not len(data.src):
        return np.broadcast_to(np.int64(0), data.src.shape)
    if (found := relations(data)) is None:
        raise FileError(f"{source}: has no edge types, but the model was trained on {len(known):,}")
    places = {name: place for place, name in enumerate(known)}
    for name in found[0]:
        if name not in places:
            raise FileError(f"{source}: has the edge type {quoted(name)}, which the model was not trained on")
    return np.array([places[name] for name in found[0]])[found[1]]


@dataclass(frozen=True)
class Edges:
    src: np.ndarray
    dst: np.ndarray
    types: np.ndarray

    def __len__(self) -> int:
        return len(self.src)

    def __getitem__(self, rows: Any) -> "Edges":
        return Edges(self.src[rows], self.dst[rows], self.types[rows])

    def __add__(self, other: "Edges") -> "Edges":
        return Edges(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def on(self, nodes: int, *, typed: bool) -> Graph:
        g = graph((np.ascontiguousarray(self.src), np.ascontiguousarray(self.dst)), num_nodes=nodes)
        if typed:
            g.edata[TYPE] = np.ascontiguousarray(self.types)
        return g


def edges_of(source: str, data: GraphData, recipe: dict[str, Any], notes: list[str]) -> Edges:
    if WEIGHT in data.edata:
        notes.append(UNWEIGHTED)
    return Edges(data.src, data.dst, edge_types(source, data, recipe.get("relations")))


def routes(edges: Edges, nodes: int, recipe: dict[str, Any], notes: list[str]) -> Edges:
    """The edges with the reverses and the loops that the model needs."""
    settings, src, dst = recipe["settings"], edges.src, edges.dst
    if not settings["directed"] and settings["model"] == "rgcn":
        notes.append("Added the reverse of each edge, with a type of its own (--directed does not).")
        edges += Edges(dst, src, edges.types + len(recipe["relations"]))
    elif (
        not settings["directed"] and (lacking := ~among(dst * nodes + src, np.sort(src * nodes + dst))).any()
    ):
        notes.append(f"Added the reverse of {lacking.sum():,} one-way edges (--directed does not).")
        edges += Edges(dst, src, edges.types)[lacking]
    if settings["model"] in LOOPED:
        every = np.arange(nodes)
        edges = edges[edges.src != edges.dst] + Edges(every, every, np.zeros_like(every))
    return edges


def structure(edges: Edges, nodes: int, recipe: dict[str, Any], notes: list[str]) -> Graph:
    return routes(edges, nodes, recipe, notes).on(nodes, typed=recipe["settings"]["model"] == "rgcn")


def among(keys: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Whether each of `keys` is in the sorted array."""
    if not len(ordered):
        return np.zeros(keys.shape, bool)
    order, found = np.argsort(keys), np.empty(keys.shape, bool)  # searches in order stay in the cache
    found[order] = ordered.take(np.searchsorted(ordered, keys[order]), mode="clip") == keys[order]
    return found


class Embedded(nn.Module):
    """A model for nodes without features, which learns a vector for each. Row 0 is for unknown nodes."""

    def __init__(self, nodes: int, model: Any) -> None:
        super().__init__()
        self.embedding, self.model = nn.Embedding(nodes + 1, _EMBEDDING, padding_idx=0), model
        self.embedding.weight.detach().numpy()[:] /= _EMBEDDING
        self.num_layers = model.num_layers

    def forward_layer(self, index: int, g: Graph, x: Any) -> Any:
        return self.model.forward_layer(index, g, x if index else self.embedding(x))

    def forward(self, g: Any, places: Any) -> Any:
        return self.model(g, self.embedding(places))


def fitting(model: nn.Module, settings: Settings) -> dict[str, Any]:
    """The optimiser and the patience, as arguments of `fit`."""
    # One node's gradient is so small that weight decay would keep its vector at 0, so it has none.
    vectors = [part.embedding.weight for part in model.modules() if isinstance(part, Embedded)]
    others = [weight for weight in model.parameters() if not any(weight is one for one in vectors)]
    groups = [{"params": others}, *([{"params": vectors, "weight_decay": 0}] if vectors else [])]
    optimizer = optim.Adam(groups, settings.lr, weight_decay=settings.weight_decay)
    return {"optimizer": optimizer, "patience": settings.patience}


def recipe_of(
    source: str, data: GraphData, settings: Settings, plan: dict[str, Any], outputs: int, rows: int
) -> dict[str, Any]:
    """How to build the network. `rows` is the fewest nodes in a step."""
    heads = _HEADS if "gat" in settings.model else 1
    # The papers' width for a whole graph's nodes, or more where it would not tell the classes apart.
    least = 16 if settings.task in ("", "node") and heads == 1 and not settings.fanouts else 64
    width = max(least, min(1 << (outputs - 1).bit_length(), _WIDEST)) // heads
    settings = replace(settings, hidden=settings.hidden or width)
    check_fits(settings, rows, plan.get("width", _EMBEDDING), outputs, heads)
    found = relations(data) if settings.model == "rgcn" or settings.task == "link" else None
    if found is None and settings.model == "rgcn":
        raise FileError(
            f"{source}: has no edge types, which rgcn needs; "
            "give triples (a table of them may need --triples), or choose --model gcn"
        )
    return {"settings": asdict(settings), "features": plan, "relations": found and found[0]}


def hidden_width(recipe: dict[str, Any]) -> int:
    settings = recipe["settings"]
    return settings["hidden"] * (_HEADS if "gat" in settings["model"] else 1)


def network(recipe: dict[str, Any], outputs: int, dropout: float | None = None) -> Any:
    """The layers that give each node `outputs` numbers."""
    settings, plan = recipe["settings"], recipe["features"]
    name, options = settings["model"], {}
    if name == "rgcn":
        count = len(recipe["relations"]) * (1 if settings["directed"] else 2)
        options = {"num_rels": count, "num_bases": _BASES if count > _BASES else None}
    sizes = plan.get("width", _EMBEDDING), settings["hidden"], outputs, settings["layers"]
    model = _MODELS[name](*sizes, settings["dropout"] if dropout is None else dropout, **options)
    if name in WEIGHTED:
        for layer in model.layers:
            layer.register_forward_pre_hook(_weighted)
    return Embedded(plan["nodes"], model) if plan["scaling"] == "ids" else model


def _weighted(layer: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Pass on a block's edge weights."""
    weight = inputs[0].edata.get(WEIGHT)
    return (*inputs, None, weight) if isinstance(layer, nn.GraphConv) else (*inputs, weight)


def described(
    source: str, data: GraphData, plan: dict[str, Any], *, first: str = "", last: str = "",
    sizes: tuple[int, int] | None = None,
) -> list[str]:  # fmt: skip
    nodes, edges = sizes or (len(data.ndata["id"]), len(data.src))
    counts = f"{nodes:,} nodes, {edges:,} edges, {plan.get('width', 0):,} features"
    notes = [f"{source}: {', '.join(filter(None, (first, counts, last)))}."]
    if plan["scaling"] == "ids":
        notes.append("The nodes have no features, so the model learns a vector for each.")
    return notes


def content(data: GraphData) -> list[np.ndarray]:
    """The arrays, beside the labels, that tell this data from any other."""
    found = relations(data)
    return [data.src, data.dst, data.ndata.get("feat", data.src[:0]), found[1] if found else data.src[:0]]
