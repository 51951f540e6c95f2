"""Graphs from and to SciPy and NetworkX, and random ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nervure._frameworks import owner
from nervure._runtime.random import generator
from nervure.errors import ArgumentError, DTypeError, MissingExtraError
from nervure.graph import _ids
from nervure.graph._arguments import relation_of
from nervure.graph._graph import Graph


def from_scipy(
    sp_mat: Any,
    eweight_name: str | None = None,
    idtype: Any = None,
    device: Any = None,
    *,
    framework: str | None = None,
) -> Graph:
    """An edge for each stored entry of a square sparse matrix, from its row to its column.

    With `eweight_name`, the entries become that edge feature.
    """
    if not hasattr(sp_mat, "tocoo"):
        raise DTypeError(f"from_scipy: sp_mat must be a SciPy sparse matrix, got {type(sp_mat).__name__}.")
    if sp_mat.ndim != 2 or sp_mat.shape[0] != sp_mat.shape[1]:
        raise ArgumentError(f"from_scipy: sp_mat must be square, got shape {sp_mat.shape}. Use create_block.")
    coo = sp_mat.tocoo()
    g = Graph((coo.row, coo.col), num_nodes=coo.shape[0], idtype=idtype, device=device, framework=framework)
    if eweight_name is not None:
        g.edata[eweight_name] = g._asarray(coo.data.copy())
    return g


def rand_graph(
    num_nodes: int, num_edges: int, idtype: Any = None, device: Any = None, *, framework: str | None = None
) -> Graph:
    """A graph whose edges are distinct pairs, loops among them, drawn uniformly. `manual_seed` seeds it."""
    nodes, edges = _ids.node_count(num_nodes, "num_nodes"), _ids.node_count(num_edges, "num_edges")
    if edges > nodes**2 or nodes**2 >= 2**63:
        raise ArgumentError(f"rand_graph: cannot draw {edges} distinct edges among {nodes} nodes.")
    pairs = np.divmod(generator().choice(nodes**2, edges, replace=False), max(nodes, 1))
    return Graph(pairs, num_nodes=nodes, idtype=idtype, device=device, framework=framework)


def _column(records: Sequence[dict[str, Any]], name: str, what: str) -> np.ndarray:
    if not all(name in record for record in records):
        raise ArgumentError(f"from_networkx: some {what} has no attribute {name!r}.")
    values = [record[name] for record in records]
    column = np.array([bridge.to_numpy(x) if (bridge := owner(x)) else x for x in values])
    python_floats = column.dtype == np.float64 and owner(values[0] if values else None) is None
    return column.astype(np.float32) if python_floats else column


def from_networkx(
    nx_graph: Any, node_attrs: Sequence[str] | None = None, edge_attrs: Sequence[str] | None = None,
    edge_id_attr_name: str | None = None, idtype: Any = None, device: Any = None, *,
    framework: str | None = None,
) -> Graph:  # fmt: skip
    """Nodes are numbered in sorted order, and an undirected edge gives both directions.

    The listed attributes become features. The attribute `edge_id_attr_name` orders the edges.
    """
    if not hasattr(nx_graph, "to_directed"):
        raise DTypeError(f"from_networkx: nx_graph must be a NetworkX graph, got {type(nx_graph).__name__}.")
    directed = nx_graph.to_directed(as_view=True)
    try:
        numbers = {label: number for number, label in enumerate(sorted(directed.nodes))}
    except TypeError as error:
        raise DTypeError(
            f"from_networkx: the nodes of nx_graph cannot be sorted ({error}). "
            "Number them with networkx.convert_node_labels_to_integers."
        ) from None
    edges = list(directed.edges(data=True))
    if edge_id_attr_name is not None:
        edges = [
            edges[i]
            for i in np.argsort(_column([e[2] for e in edges], edge_id_attr_name, "edge"), kind="stable")
        ]
    pairs = [(numbers[u], numbers[v]) for u, v, _ in edges]
    g = Graph(pairs, num_nodes=len(numbers), idtype=idtype, device=device, framework=framework)
    for name in node_attrs or ():
        g.ndata[name] = g._asarray(_column([directed.nodes[label] for label in numbers], name, "node"))
    for name in edge_attrs or ():
        g.edata[name] = g._asarray(_column([edge[2] for edge in edges], name, "edge"))
    return g


def to_networkx(
    g: Graph, node_attrs: Sequence[str] | None = None, edge_attrs: Sequence[str] | None = None
) -> Any:
    """A `networkx.MultiDiGraph` with the listed features as attributes, and each edge's id as `id`."""
    try:
        import networkx
    except ImportError:
        raise MissingExtraError("to_networkx needs NetworkX. Install it with: pip install networkx") from None
    relation, result = relation_of("to_networkx", g), networkx.MultiDiGraph()
    nodes, edges = (
        {name: g.ndata[name] for name in node_attrs or ()},
        {name: g.edata[name] for name in edge_attrs or ()},
    )
    result.add_nodes_from((i, {name: x[i] for name, x in nodes.items()}) for i in range(len(g.nodes())))
    for i, (u, v) in enumerate(zip(relation.src.tolist(), relation.dst.tolist(), strict=True)):
        result.add_edge(u, v, **{"id": i, **{name: x[i] for name, x in edges.items()}})
    return result
