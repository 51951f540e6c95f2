"""The network that passes messages, in every task on graphs: its recipe, its layers and its optimiser."""

from dataclasses import asdict, replace
from typing import Any

from nervure import models, nn, optim
from nervure._cli._edges import WEIGHT, relations
from nervure._cli._settings import Settings
from nervure._cli._task import check_fits
from nervure.errors import FileError
from nervure.graph import Graph
from nervure.io._graph_data import GraphData

_MODELS = {
    "gcn": models.GCN,
    "sage": models.GraphSAGE,
    "gat": models.GAT,
    "gatv2": models.GATv2,
    "gin": models.GIN,
    "rgcn": models.RGCN,
}
WEIGHTED = ("gcn", "gin")  # they sum, so a block's weights make up for the edges that it lacks
_EMBEDDING, _WIDEST, _BASES = 64, 256, 30
_HEADS = 8  # as the attention models have by default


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
