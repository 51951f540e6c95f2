"""A link predictor's scores for given pairs, or its best candidates."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import expit

from nervure._cli import _edges, _features, _links_split
from nervure._cli._blocks import Neighbourhoods
from nervure._cli._edges import Edges
from nervure._cli._links import Predictor, check_keys
from nervure._cli._task import check_finite
from nervure.errors import ArgumentError, FileError
from nervure.io._files import quoted
from nervure.io._graph_data import GraphData, Options
from nervure.io._ids import positions
from nervure.io._read_graph import read_graph_data
from nervure.io._table import STRING

_TOP, _MOST_SCORES = 10, 10**12
_QUERIES = 64  # at least so many share a pass over the nodes' vectors


def scored(
    model: Predictor,
    source: str,
    data: GraphData,
    recipe: dict[str, Any],
    notes: list[str],
    batch_size: int | None,
    *,
    pairs: str | None,
    top: int | None,
) -> Iterator[tuple[list[list[Any]], np.ndarray]]:
    """Tables of the ends' ids, with the type between them, and of the scores as probabilities."""
    ids, names = data.ndata["id"], recipe["relations"]
    check_keys(source, len(ids), recipe)
    asked = None if pairs is None else _asked(pairs, source, ids, names)
    edges = _links_split.visible(source, data, _edges.edges_of(source, data, recipe, notes), notes)
    x = _features.prepared(source, data, recipe["features"], notes)
    around = Neighbourhoods(_edges.structure(edges, len(ids), recipe, notes), x, recipe)
    check_finite(source, h := around.outputs(model.encoder, batch_size))
    if asked is None:
        found = _candidates(model, h, edges, top or _TOP, typed=bool(names))
    else:
        found = (asked[rows] for rows in _features.runs(len(asked), model.width))

    def table(part: Edges) -> tuple[list[list[Any]], np.ndarray]:
        types = [[names[place] for place in part.types.tolist()]] if names else []
        return [ids[part.src].tolist(), *types, ids[part.dst].tolist()], expit(model.scores(h, part))

    return map(table, found)


def _asked(path: str, source: str, ids: np.ndarray, names: list[str] | None) -> Edges:
    data = read_graph_data(
        path, Options(string_ids=bool(ids.dtype == STRING), triples=True if names else None)
    )
    places = positions(ids, data.ndata["id"])
    if (places < 0).any():
        header = "source,relation,target" if names else "source,target"
        fix = f"; a header must be {header}" if places[data.src[0]] < 0 else ""
        raise FileError(f"{path}: {quoted(data.ndata['id'][places.argmin()])} is not a node of {source}{fix}")
    return Edges(places[data.src], places[data.dst], _edges.edge_types(path, data, names))


def _candidates(model: Predictor, h: np.ndarray, edges: Edges, top: int, *, typed: bool) -> Iterator[Edges]:
    """The best new targets, best first, of each node, or of each head and type that have an edge."""
    nodes = len(h)
    if not model.types:
        edges += Edges(edges.dst, edges.src, edges.types)
    edges = Edges(edges.dst, edges.types * nodes + edges.src, edges.types)  # from a target to its question
    edges = edges[np.argsort(edges.dst)]
    questions = np.unique(edges.dst) if typed else np.arange(nodes)
    if len(questions) * nodes > _MOST_SCORES:
        raise ArgumentError(f"--top would score {len(questions) * nodes:,} pairs; choose some with --pairs")
    top = min(top, nodes)
    for run in _features.runs(len(questions), min(nodes, max(top, (1 << 20) // _QUERIES))):
        asked = questions[run]
        types, src = np.divmod(asked, nodes)
        scores = model.queries(h, src, types) @ np.asarray(h).T
        known = edges[slice(*np.searchsorted(edges.dst, [asked[0], asked[-1] + 1]))]
        scores[np.searchsorted(asked, known.dst), known.src] = scores[np.arange(len(src)), src] = -np.inf
        best = np.stack([np.argpartition(row, nodes - top)[nodes - top :].copy() for row in scores])
        values = np.take_along_axis(scores, best, axis=1)
        best = np.take_along_axis(best, np.argsort(-values, axis=1, kind="stable"), axis=1)
        new = np.take_along_axis(scores, best, axis=1).ravel() > -np.inf
        yield Edges(src.repeat(top), best.ravel(), types.repeat(top))[new]
