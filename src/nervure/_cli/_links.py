"""Predicting which pairs of nodes have an edge."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nervure import dense, nn, no_grad, tensor
from nervure._cli import _edges, _features, _graph_data, _links_split, _networks, _splits
from nervure._cli._blocks import Neighbourhoods
from nervure._cli._edges import Edges
from nervure._cli._graph_data import read, sample
from nervure._cli._settings import Settings, for_examples
from nervure._cli._task import Task
from nervure._frameworks.transfer import transferred
from nervure._runtime.random import generator
from nervure.errors import FileError
from nervure.graph import ETYPE, Graph, ops
from nervure.io._checkpoint import to_host
from nervure.io._graph_data import GraphData

__all__ = ["build", "prepare", "read", "sample"]


class Predictor(nn.Module):
    """An edge's score is the dot product of its source's `query` and its target's vector, plus a bias."""

    def __init__(self, encoder: Any, width: int, types: int) -> None:
        super().__init__()
        self.encoder, self.width, self.types = encoder, width, types
        self.bias = nn.Parameter(tensor(np.zeros(1, np.float32)))
        if types:
            self.same, self.mirrored = nn.Embedding(types, width), nn.Embedding(types, width)

    def query(self, h: Any, types: Any) -> Any:
        """The mirrored term lets an edge score otherwise than its reverse, as ComplEx's does."""
        return h * self.same(types) + h[:, ::-1] * self.mirrored(types) if self.types else h

    def forward(self, g: Any, x: Any, pairs: Graph) -> Any:
        h = self.encoder(g, x)
        if not self.types:
            return ops.u_dot_v(pairs, h, h)[:, 0] + self.bias
        queries = self.query(ops.copy_u(pairs, h), tensor(pairs.edata[ETYPE]))
        return ops.e_dot_v(pairs, queries, h)[:, 0] + self.bias

    def queries(self, h: np.ndarray, nodes: np.ndarray, types: np.ndarray) -> np.ndarray:
        with no_grad():
            rows = tensor(np.asarray(h[nodes]), device=self.bias.device)
            return to_host(self.query(rows, tensor(np.ascontiguousarray(types))))

    def scores(self, h: np.ndarray, edges: Edges) -> np.ndarray:
        """The scores (E,) of `edges`, given all the nodes' vectors `h` (N, F)."""
        scores = np.empty(len(edges))
        for rows in _features.runs(len(edges), self.width):
            queries = self.queries(h, edges.src[rows], edges.types[rows])
            scores[rows] = np.einsum("ef,ef->e", queries, h[edges.dst[rows]], dtype=np.float64)
        return scores + self.bias.item()


def auc(output: Any, target: Any) -> float:
    """The chance that an edge outscores a decoy. A tie counts half."""
    scores, real = to_host(output), to_host(target) > 0
    edges, decoys = np.sort(scores[real]), np.sort(scores[~real])
    below = sum(np.searchsorted(decoys, edges, side).mean() for side in ("left", "right"))
    return float(below / 2 / len(decoys))


def build(recipe: dict[str, Any]) -> Predictor:
    width, types = _networks.hidden_width(recipe), len(recipe["relations"] or ())
    return Predictor(_networks.network(recipe, width), width, types or int(recipe["settings"]["directed"]))


def _truth(count: int) -> np.ndarray:
    return np.repeat(np.array([1, 0], np.float32), count)


class _Batcher:
    """Makes a batch of some edges and as many decoys."""

    def __init__(self, around: Neighbourhoods, settings: Settings, typed: bool) -> None:
        self._around, self._fanouts, self._typed = around, settings.fanouts, typed
        self._whole = () if settings.fanouts else (around.g, around.x[:])

    def move_graph(self, gpu: Any) -> None:
        self._whole = transferred(self._whole, gpu)

    def __call__(self, edges: Edges, decoys: Edges) -> Any:
        pairs, truth = edges + decoys, _truth(len(edges))
        if not self._fanouts:
            return (*self._whole, pairs.on(self._around.g.num_nodes(), typed=self._typed)), truth
        seeds, ends = np.unique(np.stack([pairs.src, pairs.dst]), return_inverse=True)
        local = Edges(ends[0], ends[1], pairs.types).on(len(seeds), typed=self._typed)
        return (*self._around.around(seeds, self._fanouts), local), truth


def check_keys(source: str, nodes: int, recipe: dict[str, Any]) -> None:
    if (types := len(recipe["relations"] or ())) * nodes**2 >= 2**63:
        raise FileError(f"{source}: the triples of {nodes:,} nodes and {types:,} types do not fit in 64 bits")


def prepare(source: str, data: GraphData, settings: Settings) -> Task:
    nodes, plan = len(data.ndata["id"]), _features.describe(source, data)
    settings = for_examples(settings, max(1, len(data.src)))
    recipe = _networks.recipe_of(source, data, settings, plan, 1, min(nodes, settings.batch_size or nodes))
    check_keys(source, nodes, recipe)
    model, names = build(recipe), recipe["relations"]
    notes = _graph_data.described(source, data, plan, last=f"{len(names):,} edge types" if names else "")
    edges, rng = _edges.edges_of(source, data, recipe, notes), np.random.default_rng(settings.seed)
    parts, made = _links_split.split(source, data, edges, rng, notes)
    links = {part: _links_split.targets(parts[part], nodes, ordered=bool(model.types)) for part in parts}
    known, decoys = np.unique(_links_split.keys(edges, nodes, ordered=False)), {}
    for part in ("val", "test"):
        links[part], decoys[part] = _links_split.contrasted(links[part], known, nodes, rng, typed=bool(names))
        if not len(links[part]):
            raise FileError(
                f"{source}: the {part} split needs edges that are no loops, and pairs with no edge"
            )
    sizes = {part: len(found) for part, found in links.items()}
    notes.append(_splits.described(sizes, made, settings.seed, "edges"))
    notes.append("Messages pass along the training edges only.")
    g = _edges.structure(parts["train"], nodes, recipe, notes)
    around = Neighbourhoods(g, _features.prepared(source, data, plan, notes), recipe)
    batch = _Batcher(around, settings, bool(model.types))

    def training(rows: np.ndarray) -> Any:
        # These decoys are not checked against the edges, which would tell of the hidden ones.
        found = links["train"][rows]
        return batch(found, _links_split.decoys(found, nodes, generator(), typed=bool(names)))

    def loader(part: str, make: Callable[[np.ndarray], Any]) -> Any:
        rows = rng.permutation(sizes[part])  # so that the mean of the batches' AUC is near that of all
        return _splits.loader(rows, settings.batch_size or len(rows), make, shuffle=part == "train")

    def tested() -> dict[str, float]:
        scores = model.scores(around.outputs(model.encoder), links["test"] + decoys["test"])
        truth = _truth(sizes["test"])
        return {"loss": float(np.logaddexp(0, scores * (1 - 2 * truth)).mean()), "auc": auc(scores, truth)}

    return Task(
        recipe,
        model,
        loader("train", training),
        loader("val", lambda rows: batch(links["val"][rows], decoys["val"][rows])),
        tested,
        fitting={**_networks.fitting(model, settings), "monitor": "val_auc", "mode": "max"},
        loss=dense.binary_cross_entropy_with_logits,
        metrics={"auc": auc},
        split={**sizes, "made": made},
        arrays=[*_graph_data.content(data), _links_split.given_parts(source, data)],
        notes=notes,
        move_graph=batch.move_graph,
    )
