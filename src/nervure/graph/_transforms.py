"""Functions that return a changed copy of a graph and leave it as it is."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nervure._op import Array
from nervure.graph._arguments import check_graph
from nervure.graph._graph import Graph
from nervure.graph._types import EdgeType


def _clone(caller: str, g: Graph) -> Graph:
    return check_graph(caller, g).clone()


def add_self_loop(
    g: Graph, edge_feat_names: list[str] | None = None, fill_data: float | str = 1.0, etype: EdgeType = None
) -> Graph:
    """See `Graph.add_self_loop`."""
    return _clone("add_self_loop", g).add_self_loop(edge_feat_names, fill_data, etype)


def remove_self_loop(g: Graph, etype: EdgeType = None) -> Graph:
    """See `Graph.remove_self_loop`."""
    return _clone("remove_self_loop", g).remove_self_loop(etype)


def reverse(g: Graph, copy_ndata: bool = True, copy_edata: bool = False) -> Graph:
    """See `Graph.reverse`."""
    return _clone("reverse", g).reverse(copy_ndata, copy_edata)


def add_nodes(g: Graph, num: int, data: Mapping[str, Array] | None = None, ntype: str | None = None) -> Graph:
    """`Graph.add_nodes` on a copy."""
    g = _clone("add_nodes", g)
    g.add_nodes(num, data, ntype)
    return g


def add_edges(
    g: Graph, u: Any, v: Any, data: Mapping[str, Array] | None = None, etype: EdgeType = None
) -> Graph:
    """`Graph.add_edges` on a copy."""
    g = _clone("add_edges", g)
    g.add_edges(u, v, data, etype)
    return g


def remove_nodes(g: Graph, nids: Any, ntype: str | None = None, store_ids: bool = False) -> Graph:
    """`Graph.remove_nodes` on a copy."""
    g = _clone("remove_nodes", g)
    g.remove_nodes(nids, ntype, store_ids)
    return g


def remove_edges(g: Graph, eids: Any, etype: EdgeType = None, store_ids: bool = False) -> Graph:
    """`Graph.remove_edges` on a copy."""
    g = _clone("remove_edges", g)
    g.remove_edges(eids, etype, store_ids)
    return g
