"""Graphs from and to SciPy and NetworkX, and random ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, count
from typing import Any

import numpy as np

from nervure._frameworks import owner
from nervure._runtime.random import generator
from nervure.errors import ArgumentError, DTypeError, MissingExtraError
from nervure.graph import _ids
from nervure.graph._arguments import check_graph
from nervure.graph._frame import Frame
from nervure.graph._graph import Graph
from nervure.graph._types import Types


def _from_matrix(caller: str, sp_mat: Any, eweight_name: str | None, build: Callable[[Any], Graph]) -> Graph:
    if not hasattr(sp_mat, "tocoo") or sp_mat.ndim != 2:
        raise DTypeError(f"{caller}: sp_mat must be a SciPy sparse matrix, got {type(sp_mat).__name__}.")
    coo = sp_mat.tocoo()
    g = build(coo)
    if eweight_name is not None:
        g.edata[eweight_name] = g._asarray(coo.data.copy())
    return g


def from_scipy(
    sp_mat: Any, eweight_name: str | None = None, idtype: Any = None, device: Any = None, *,
    framework: str | None = None,
) -> Graph:  # fmt: skip
    """An edge for each stored entry of a square sparse matrix, from its row to its column.

    With `eweight_name`, the entries become that edge feature.
    """

    def build(coo: Any) -> Graph:
        if coo.shape[0] != coo.shape[1]:
            raise ArgumentError(
                f"from_scipy: sp_mat must be square, got shape {coo.shape}. Use bipartite_from_scipy."
            )
        return Graph(
            (coo.row, coo.col), num_nodes=coo.shape[0], idtype=idtype, device=device, framework=framework
        )

    return _from_matrix("from_scipy", sp_mat, eweight_name, build)


def _bipartite(types: Types, edges: Any, shape: tuple[int, int], *options: Any) -> Graph:
    etype = types.etypes[0]
    if etype[0] == etype[2] and shape[0] != shape[1]:
        raise ArgumentError(
            f"utype and vtype are both {etype[0]!r}, but have {shape[0]} and {shape[1]} nodes. Rename one."
        )
    counts = [shape[ntype != etype[0]] for ntype in types.ntypes]
    return object.__new__(Graph)._build(types, [edges], counts, types.ntypes, *options)


def bipartite_from_scipy(
    sp_mat: Any, utype: str, etype: str, vtype: str, eweight_name: str | None = None, idtype: Any = None,
    device: Any = None, *, framework: str | None = None,
) -> Graph:  # fmt: skip
    """As `from_scipy`, for a matrix of any shape: rows are nodes of `utype`, and columns of `vtype`."""

    def build(coo: Any) -> Graph:
        types = Types.of([(utype, etype, vtype)]).only(0)  # as in DGL, the rows' type is the first
        return _bipartite(types, (coo.row, coo.col), coo.shape, idtype, device, framework)

    return _from_matrix("bipartite_from_scipy", sp_mat, eweight_name, build)


def _distinct_pairs(caller: str, rows: int, columns: int, num_edges: int) -> tuple[np.ndarray, np.ndarray]:
    edges = _ids.node_count(num_edges, "num_edges")
    if edges > rows * columns or rows * columns >= 2**63:
        raise ArgumentError(f"{caller}: cannot draw {edges} distinct edges from {rows} nodes to {columns}.")
    return np.divmod(generator().choice(rows * columns, edges, replace=False), max(columns, 1))


def rand_graph(
    num_nodes: int, num_edges: int, idtype: Any = None, device: Any = None, *, framework: str | None = None
) -> Graph:
    """A graph whose edges are distinct pairs, loops among them, drawn uniformly. `manual_seed` seeds it."""
    nodes = _ids.node_count(num_nodes, "num_nodes")
    pairs = _distinct_pairs("rand_graph", nodes, nodes, num_edges)
    return Graph(pairs, num_nodes=nodes, idtype=idtype, device=device, framework=framework)


def rand_bipartite(
    utype: str, etype: str, vtype: str, num_src_nodes: int, num_dst_nodes: int, num_edges: int,
    idtype: Any = None, device: Any = None, *, framework: str | None = None,
) -> Graph:  # fmt: skip
    """As `rand_graph`, from nodes of `utype` to nodes of `vtype`."""
    shape = _ids.node_count(num_src_nodes, "num_src_nodes"), _ids.node_count(num_dst_nodes, "num_dst_nodes")
    pairs = _distinct_pairs("rand_bipartite", *shape, num_edges)
    return _bipartite(Types.of([(utype, etype, vtype)]), pairs, shape, idtype, device, framework)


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
    import networkx

    try:
        # Relabelling reorders an undirected graph's edges, and DGL's edge ids follow that order.
        numbered = networkx.convert_node_labels_to_integers(nx_graph, ordering="sorted")
    except TypeError as error:
        raise DTypeError(
            f"from_networkx: the nodes of nx_graph cannot be sorted ({error}). "
            "Number them with networkx.convert_node_labels_to_integers."
        ) from None
    edges = list(numbered.to_directed(as_view=True).edges(data=True))
    if edge_id_attr_name is not None:
        edges = [
            edges[i]
            for i in np.argsort(_column([e[2] for e in edges], edge_id_attr_name, "edge"), kind="stable")
        ]
    pairs = [(u, v) for u, v, _ in edges]
    g = Graph(pairs, num_nodes=len(numbered), idtype=idtype, device=device, framework=framework)
    for name in node_attrs or ():
        g.ndata[name] = g._asarray(_column([numbered.nodes[i] for i in range(len(numbered))], name, "node"))
    for name in edge_attrs or ():
        g.edata[name] = g._asarray(_column([edge[2] for edge in edges], name, "edge"))
    return g


def _multigraph(caller: str) -> Any:
    try:
        import networkx
    except ImportError:
        raise MissingExtraError(f"{caller} needs NetworkX. Install it with: pip install networkx") from None
    return networkx.MultiDiGraph()


def metagraph(g: Graph) -> Any:
    """A `networkx.MultiDiGraph` with a node for each node type, and an edge keyed by each edge type."""
    result = _multigraph("metagraph")
    result.add_nodes_from(check_graph("metagraph", g).ntypes)
    for src, name, dst in g.canonical_etypes:
        result.add_edge(src, dst, name)
    return result


def _listed(frames: Sequence[Frame], names: Sequence[str] | None) -> list[dict[str, Any]]:
    """The named features that each frame has. One that none has is an error."""
    for name in names or ():
        if not any(name in frame for frame in frames):
            frames[0][name]
    return [{name: frame[name] for name in names or () if name in frame} for frame in frames]


def to_networkx(
    g: Graph, node_attrs: Sequence[str] | None = None, edge_attrs: Sequence[str] | None = None,
    ntype_attr: str = "ntype", etype_attr: str = "etype", eid_attr: str = "id",
) -> Any:  # fmt: skip
    """A `networkx.MultiDiGraph` with the listed features as attributes, and each edge's id as `eid_attr`.

    With several types, ids run on from type to type, and `ntype_attr` and `etype_attr` name the types.
    """
    typed, result = not check_graph("to_networkx", g).is_homogeneous, _multigraph("to_networkx")
    starts, ids = [0, *accumulate(g._counts)], count()
    for i, (ntype, columns) in enumerate(zip(g.ntypes, _listed(g._node_frames, node_attrs), strict=True)):
        kind = {ntype_attr: ntype} if typed else {}
        for row in range(starts[i + 1] - starts[i]):
            result.add_nodes_from([(starts[i] + row, kind | {name: x[row] for name, x in columns.items()})])
    for i, columns in enumerate(_listed(g._edge_frames, edge_attrs)):
        relation, (u, v) = g._relations[i], g._types.ends[i]
        of_type = {etype_attr: g._types.etypes[i]} if typed else {}
        for e, (src, dst) in enumerate(zip(relation.src.tolist(), relation.dst.tolist(), strict=True)):
            attributes = {eid_attr: next(ids), **of_type, **{name: x[e] for name, x in columns.items()}}
            result.add_edges_from([(starts[u] + src, starts[v] + dst, attributes)])
    return result
