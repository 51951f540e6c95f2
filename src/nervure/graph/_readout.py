"""One row for each member of a batch from its nodes or edges, and the reverse."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nervure._frameworks import bridge_of
from nervure._frameworks.eager import eager
from nervure._frameworks.placement import arange, bare, onto
from nervure._op import Array
from nervure._primitives.checks import check_choice
from nervure.errors import ArgumentError
from nervure.graph import _ids
from nervure.graph._arguments import check_graph
from nervure.graph._frame import Frame
from nervure.graph._generalised import REDUCERS, send
from nervure.graph._graph import Graph
from nervure.graph._relation import Relation
from nervure.graph._rows import filled, put, take
from nervure.graph._segments import segments
from nervure.graph._softmax import normalise
from nervure.graph._types import EdgeType


def members(caller: str, graph: Graph, edges: bool = False, kind: Any = None) -> tuple[Frame, Relation]:
    """The nodes or edges of a type, and a relation with an edge from each to its member of the batch."""
    types = check_graph(caller, graph)._types
    i = types.relation(kind) if edges else types.node_set(kind)
    frame = (graph._edge_frames if edges else graph._node_frames)[i]
    # Clones share this cache, and may have been given other counts.
    cache, key = graph._relations[0].derived, f"members {edges} {i}"
    if key not in cache or cache[key][0] is not graph._batch or cache[key][1].num_src != frame._rows:
        sizes, name = graph._sizes(caller, edges, i), f"{caller}: the batch"
        cache[key] = graph._batch, segments(graph._bridge, sizes, frame._rows, name, frame._device)
    return frame, cache[key][1]


def _readout(
    caller: str, graph: Graph, feat: str, weight: str | None, op: str, edges: bool, kind: Any
) -> Array:
    check_choice(caller, "op", op, REDUCERS)
    frame, relation = members(caller, graph, edges, kind)
    x = frame[feat] if weight is None else frame[feat] * frame[weight]
    return send(caller, relation, "copy", x, None, "e", op, names=(f"feature {feat!r}", ""))


def readout_nodes(
    graph: Graph, feat: str, weight: str | None = None, *, op: str = "sum", ntype: str | None = None
) -> Array:
    """The "sum", "mean", "max" or "min" of the feature `feat` over each member: (batch size, ...).

    Rows are first multiplied by the feature `weight`; a mean divides by their number. No rows give 0.
    """
    return _readout("readout_nodes", graph, feat, weight, op, False, ntype)


def readout_edges(
    graph: Graph, feat: str, weight: str | None = None, *, op: str = "sum", etype: EdgeType = None
) -> Array:
    """As `readout_nodes`, over edges."""
    return _readout("readout_edges", graph, feat, weight, op, True, etype)


def _named(op: str) -> tuple[Callable[..., Array], Callable[..., Array]]:
    def nodes(graph: Graph, feat: str, weight: str | None = None, *, ntype: str | None = None) -> Array:
        return _readout(f"{op}_nodes", graph, feat, weight, op, False, ntype)

    def edges(graph: Graph, feat: str, weight: str | None = None, *, etype: EdgeType = None) -> Array:
        return _readout(f"{op}_edges", graph, feat, weight, op, True, etype)

    for function in (nodes, edges):
        function.__doc__ = f'`readout_{function.__name__}` with `op="{op}"`.'
        function.__name__ = function.__qualname__ = f"{op}_{function.__name__}"
    return nodes, edges


sum_nodes, sum_edges = _named("sum")
mean_nodes, mean_edges = _named("mean")
max_nodes, max_edges = _named("max")


def softmax_nodes(graph: Graph, feat: str, *, ntype: str | None = None) -> Array:
    """Softmax of the feature `feat` over the nodes of each member, for each trailing position."""
    frame, relation = members("softmax_nodes", graph, False, ntype)
    return normalise("softmax_nodes", relation, frame[feat])


def softmax_edges(graph: Graph, feat: str, *, etype: EdgeType = None) -> Array:
    """As `softmax_nodes`, over edges."""
    frame, relation = members("softmax_edges", graph, True, etype)
    return normalise("softmax_edges", relation, frame[feat])


def _broadcast(caller: str, graph: Graph, x: Array, edges: bool, kind: Any) -> Array:
    relation, bridge = members(caller, graph, edges, kind)[1], bridge_of(caller, graph_feat=x)
    if x is not None and relation.num_dst == 1 and x.shape[:1] != (1,):
        x = x[None]
    if x is None or x.shape[:1] != (relation.num_dst,):
        raise ArgumentError(
            f"{caller}: graph_feat needs a row for each of the {relation.num_dst} members, "
            f"got {None if x is None else tuple(x.shape)}."
        )
    if bridge.needs_grad(x):
        return send(caller, relation, "copy", x, None, "v", None)
    return take(x, relation.ends[1])


def broadcast_nodes(graph: Graph, graph_feat: Array, *, ntype: str | None = None) -> Array:
    """Each member's row of `graph_feat` (batch size, ...), repeated for each of its nodes."""
    return _broadcast("broadcast_nodes", graph, graph_feat, False, ntype)


def broadcast_edges(graph: Graph, graph_feat: Array, *, etype: EdgeType = None) -> Array:
    """As `broadcast_nodes`, for edges."""
    return _broadcast("broadcast_edges", graph, graph_feat, True, etype)


def _topk_on_gpu(
    relation: Relation, x: Array, k: int, descending: bool, sortby: int | None
) -> tuple[Array, Array]:
    from nervure.graph._gpu.readout import first_rows

    bridge, keys, width = bridge_of("topk", feat=x), bare(x).detach(), x.shape[1]
    keys = keys if sortby is None else keys[:, sortby, None]
    rows, places, real = first_rows(keys, relation.derived["in"][0], relation.ends[1], k, descending)
    x, xp = x if x.shape[0] else filled(x, 1), bridge.namespace
    if sortby is None:
        chosen = take(x.reshape(-1), rows * width + arange(width, relation.device))
    else:
        chosen, places = take(x, rows[..., 0]), places[..., 0]
    return xp.where(bridge.from_numpy(real), chosen, xp.zeros_like(chosen)), bridge.from_numpy(places)


@eager
def _topk(
    caller: str, graph: Graph, feat: str, k: int, descending: bool, sortby: int | None, edges: bool, kind: Any
) -> tuple[Array, Array]:
    frame, relation = members(caller, graph, edges, kind)
    x, k, count = frame[feat], _ids.node_count(k, f"{caller}: k"), relation.num_dst
    if x.ndim != 2 or not (sortby is None or sortby in range(-x.shape[1], x.shape[1])):
        raise ArgumentError(
            f"{caller}: feature {feat!r} must be 2-D and sortby one of its columns or None, "
            f"got shape {tuple(x.shape)} and {sortby!r}."
        )
    if relation.device is not None:
        return _topk_on_gpu(relation, onto(x, relation.device), k, descending, sortby)
    bridge, width = bridge_of(caller, feat=x), x.shape[1]
    keys = bridge.to_numpy(x) if sortby is None else bridge.to_numpy(x)[:, [sortby]]
    ptr, member = relation.derived["in"][0].astype(np.int64), relation.dst[:, None]
    # Sorting the rows backwards, stably, and turning the result round keeps equal rows in order.
    order = (
        len(keys) - 1 - np.argsort(keys[::-1], 0, "stable")[::-1]
        if descending
        else np.argsort(keys, 0, "stable")
    )
    order = np.take_along_axis(order, np.argsort(member[order, 0], 0, "stable"), 0)
    rank = np.arange(len(keys)) - ptr[relation.dst]
    rows, slots = order[rank < k], (relation.dst.astype(np.int64) * k + rank)[rank < k]
    indices = np.tile(np.arange(k)[:, None], (count, keys.shape[1]))  # a padded place points at itself
    indices[slots] = rows - ptr[member[rank < k]]
    chosen = (
        take(x, rows[:, 0]) if sortby is not None else take(x.reshape(-1), rows * width + np.arange(width))
    )
    values = put(feat, None, count * k, slots, chosen).reshape(count, k, width)
    return values, bridge.from_numpy(indices.reshape((count, k, width) if sortby is None else (count, k)))


def topk_nodes(
    graph: Graph, feat: str, k: int, *, descending: bool = True, sortby: int | None = None,
    ntype: str | None = None,
) -> tuple[Array, Array]:  # fmt: skip
    """Each member's first `k` rows of the feature `feat` (nodes, D) in sorted order, and their places in it.

    Rows are sorted by the column `sortby`, which gives (B, k, D) and (B, k); without it each column is sorted
    on its own, and both are (B, k, D). A member with fewer rows is padded with zeros.
    """
    return _topk("topk_nodes", graph, feat, k, descending, sortby, False, ntype)


def topk_edges(
    graph: Graph, feat: str, k: int, *, descending: bool = True, sortby: int | None = None,
    etype: EdgeType = None,
) -> tuple[Array, Array]:  # fmt: skip
    """As `topk_nodes`, over edges."""
    return _topk("topk_edges", graph, feat, k, descending, sortby, True, etype)
