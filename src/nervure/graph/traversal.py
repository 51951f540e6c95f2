"""Orders in which to visit a graph, and message passing in those orders.

An order is a tuple of frontiers, each an array of ids. A node's edges are followed in ascending id, and
`reverse` follows them backwards.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from nervure._frameworks.eager import eager
from nervure._op import Array
from nervure.errors import ArgumentError
from nervure.graph import _ids
from nervure.graph._arguments import check_graph, homogeneous
from nervure.graph._graph import Graph
from nervure.graph._types import EdgeType
from nervure.graph.transforms._cpu import walks
from nervure.graph.transforms._cpu.rows import offsets_of
from nervure.graph.transforms._parts import NO_IDS

__all__ = [
    "bfs_edges_generator",
    "bfs_nodes_generator",
    "dfs_edges_generator",
    "dfs_labeled_edges_generator",
    "prop_edges",
    "prop_edges_dfs",
    "prop_nodes",
    "prop_nodes_bfs",
    "prop_nodes_topo",
    "topological_nodes_generator",
]

Frontiers = tuple[Array, ...]
_Rows = tuple[np.ndarray, np.ndarray, np.ndarray]


def _rows(caller: str, graph: Graph, reverse: bool) -> _Rows:
    return homogeneous(caller, graph).grouped(graph._bridge, "in" if reverse else "out")


def _split(ids: Array, bounds: np.ndarray) -> Frontiers:
    if hasattr(ids, "split_with_sizes"):  # PyTorch's slices cost three times as much one by one
        return tuple(ids.split_with_sizes(np.diff(bounds).tolist()))
    return tuple(ids[start:stop] for start, stop in pairwise(bounds.tolist()))


def _levels(rows: _Rows, sources: np.ndarray, waiting: np.ndarray) -> tuple[np.ndarray, ...]:
    """The nodes in order of arrival, the edge that brought each, and the bounds of the levels."""
    queue, via = np.empty((2, len(sources) + len(waiting)), np.int64)
    bounds = np.empty(len(waiting) + 2, np.int64)
    queue[: len(sources)] = sources
    bounds[0] = 0
    walks.level_by_level.serial(len(sources), *rows, waiting, queue, via, bounds)
    bounds = bounds[: bounds[0] + 1]
    bounds[0] = 0
    return queue[: bounds[-1]], via[: bounds[-1]], bounds


def _breadth_first(caller: str, graph: Graph, source: Any, reverse: bool) -> tuple[np.ndarray, ...]:
    rows = _rows(caller, graph, reverse)
    sources = _ids.checked(source, graph.num_nodes(), "source", "nodes")
    waiting = np.ones(graph.num_nodes(), rows[0].dtype)
    waiting[sources] = 0
    return _levels(rows, sources, waiting)


@eager
def bfs_nodes_generator(graph: Graph, source: Any, reverse: bool = False) -> Frontiers:
    """The nodes at each distance from the node or nodes `source`."""
    nodes, _, bounds = _breadth_first("bfs_nodes_generator", graph, source, reverse)
    return _split(graph._export(nodes), bounds)


@eager
def bfs_edges_generator(graph: Graph, source: Any, reverse: bool = False) -> Frontiers:
    """The edges that first reach the nodes of each frontier of `bfs_nodes_generator` but the sources."""
    _, edges, bounds = _breadth_first("bfs_edges_generator", graph, source, reverse)
    return _split(graph._export(edges[bounds[1] :]), bounds[1:] - bounds[1]) if len(bounds) > 1 else ()


@eager
def topological_nodes_generator(graph: Graph, reverse: bool = False) -> Frontiers:
    """The nodes without in-edges, then those whose in-edges all come from earlier frontiers, and so on."""
    rows = _rows("topological_nodes_generator", graph, reverse)
    waiting = np.bincount(rows[1], minlength=graph.num_nodes()).astype(rows[0].dtype)
    nodes, _, bounds = _levels(rows, np.flatnonzero(waiting == 0), waiting)
    if len(nodes) < len(waiting):
        raise ArgumentError(
            f"topological_nodes_generator: node {np.argmax(waiting > 0)} is on a cycle, or behind one. "
            "Remove loops and reverse edges first."
        )
    return _split(graph._export(nodes), bounds)


@eager
def dfs_labeled_edges_generator(
    graph: Graph, source: Any, reverse: bool = False, has_reverse_edge: bool = False,
    has_nontree_edge: bool = False, return_labels: bool = True,
) -> Any:  # fmt: skip
    """(frontiers of edges, their labels): frontier `i` has step `i` of a depth-first search from each source.

    The label is 0 for an edge to a new node, 1 for the return along it (listed if `has_reverse_edge`), and 2
    for an edge to a node already seen (listed if `has_nontree_edge`).
    """
    rows = _rows("dfs_labeled_edges_generator", graph, reverse)
    count, flags = graph.num_nodes(), (int(bool(has_reverse_edge)), int(bool(has_nontree_edge)))
    seen, stack = np.zeros((2, count), np.int64)
    trace, traces = np.empty(1 + count + graph.num_edges(), np.int64), [NO_IDS]
    for stamp, node in enumerate(_ids.checked(source, count, "source", "nodes").tolist(), 1):
        walks.depth_first.serial(1, node, stamp, *rows, *flags, seen, stack, trace)
        traces.append(trace[1 : 1 + trace[0]].copy())
    times = np.concatenate([np.arange(len(each)) for each in traces])
    steps, bounds = np.concatenate(traces)[np.argsort(times, kind="stable")], offsets_of(np.bincount(times))
    edges = _split(graph._export(steps >> 2), bounds)
    return (edges, _split(graph._asarray(steps & 3), bounds)) if return_labels else edges


def dfs_edges_generator(graph: Graph, source: Any, reverse: bool = False) -> Frontiers:
    """Frontier `i` has the `i`-th edge to a new node in a depth-first search from each source."""
    homogeneous("dfs_edges_generator", graph)
    return dfs_labeled_edges_generator(graph, source, reverse, return_labels=False)


def prop_nodes(
    graph: Graph, nodes_generator: Iterable[Any], message_func: Any, reduce_func: Any,
    apply_node_func: Any = None, etype: EdgeType = None,
) -> None:  # fmt: skip
    """`graph.pull` for each frontier of nodes in turn."""
    check_graph("prop_nodes", graph)
    for nodes in nodes_generator:
        graph.pull(nodes, message_func, reduce_func, apply_node_func, etype)


def prop_edges(
    graph: Graph, edges_generator: Iterable[Any], message_func: Any, reduce_func: Any,
    apply_node_func: Any = None, etype: EdgeType = None,
) -> None:  # fmt: skip
    """`graph.send_and_recv` for each frontier of edges in turn."""
    check_graph("prop_edges", graph)
    for edges in edges_generator:
        graph.send_and_recv(edges, message_func, reduce_func, apply_node_func, etype)


def prop_nodes_bfs(
    graph: Graph, source: Any, message_func: Any, reduce_func: Any, reverse: bool = False,
    apply_node_func: Any = None,
) -> None:  # fmt: skip
    """`prop_nodes` in the order of `bfs_nodes_generator`."""
    prop_nodes(graph, bfs_nodes_generator(graph, source, reverse), message_func, reduce_func, apply_node_func)


def prop_nodes_topo(
    graph: Graph, message_func: Any, reduce_func: Any, reverse: bool = False, apply_node_func: Any = None
) -> None:
    """`prop_nodes` in the order of `topological_nodes_generator`."""
    prop_nodes(graph, topological_nodes_generator(graph, reverse), message_func, reduce_func, apply_node_func)


def prop_edges_dfs(
    graph: Graph, source: Any, message_func: Any, reduce_func: Any, reverse: bool = False,
    has_reverse_edge: bool = False, has_nontree_edge: bool = False, apply_node_func: Any = None,
) -> None:  # fmt: skip
    """`prop_edges` in the order of `dfs_labeled_edges_generator`."""
    order = dfs_labeled_edges_generator(graph, source, reverse, has_reverse_edge, has_nontree_edge, False)
    prop_edges(graph, order, message_func, reduce_func, apply_node_func)
