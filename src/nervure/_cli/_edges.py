"""The edges that messages take: the data's own, with their types, reverses and loops."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from nervure.errors import FileError
from nervure.graph import ETYPE, Graph, graph
from nervure.io._files import quoted
from nervure.io._graph_data import GraphData

WEIGHT = "weight"
UNWEIGHTED = "The edges have weights, which this model does not use."
LOOPED = ("gcn", "gat", "gatv2")  # the others have a term of their own for the node itself


def relations(data: GraphData) -> tuple[list[str], np.ndarray] | None:
    """The edge types that occur, and each edge's place (E,) among them. A TU set's edge labels count."""
    types = data.edata.get(ETYPE, data.edata.get("edge_label"))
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
            g.edata[ETYPE] = np.ascontiguousarray(self.types)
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
