"""Questions about a graph's structure. Ids come back as fresh arrays in the graph's framework."""

from __future__ import annotations

from collections.abc import MutableMapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from nervure._frameworks.eager import eager
from nervure._frameworks.placement import arange, moved
from nervure._op import Array
from nervure._primitives.checks import check_choice
from nervure.errors import ArgumentError
from nervure.graph._base import GraphBase
from nervure.graph._ids import ALL, as_numpy, checked, edges_at, is_all, pair_up, runs
from nervure.graph._types import EdgeType
from nervure.graph._views import Rows


class _Selection(NamedTuple):
    data: MutableMapping[str, Array]


def _is_everything(key: Any) -> bool:
    return key is None or is_all(key) or (isinstance(key, slice) and key == slice(None))


class _Nodes:
    def __init__(self, graph: Queries, side: str) -> None:
        self._graph, self._side = graph, side

    def __call__(self, ntype: str | None = None) -> Array:
        return self._graph._export(arange(self._graph._frame(ntype, self._side)._rows, self._graph._gpu))

    def __getitem__(self, key: Any) -> _Selection:
        if _is_everything(key) or isinstance(key, str):
            return _Selection(self._graph._frame(None if _is_everything(key) else key, self._side))
        return _Selection(
            Rows(self._graph._frame(None, self._side), self._graph._node_ids(key, "nodes", self._side))
        )


class _Edges:
    def __init__(self, graph: Queries) -> None:
        self._graph = graph

    def __call__(self, form: str = "uv", order: str = "eid", etype: EdgeType = None) -> Any:
        return self._graph.all_edges(form, order, etype)

    def __getitem__(self, key: Any) -> _Selection:
        graph = self._graph
        if isinstance(key, str) or (isinstance(key, tuple) and len(key) == 3) or _is_everything(key):
            return _Selection(graph._edge_frames[graph.get_etype_id(None if _is_everything(key) else key)])
        return _Selection(Rows(graph._edge, graph._chosen_edges(key)))


class Queries(GraphBase):
    @property
    def nodes(self) -> _Nodes:
        """`g.nodes()` gives every id; `g.nodes[ids].data` and `g.nodes[type].data` give features."""
        return _Nodes(self, "")

    @property
    def srcnodes(self) -> _Nodes:
        """As `nodes`, for sources."""
        return _Nodes(self, "src")

    @property
    def dstnodes(self) -> _Nodes:
        """As `nodes`, for destinations."""
        return _Nodes(self, "dst")

    @property
    def edges(self) -> _Edges:
        """`g.edges()` is `all_edges`; `g.edges[ids].data` and `g.edges[type].data` give features."""
        return _Edges(self)

    def _in_form(self, form: str, eids: np.ndarray | None) -> Any:
        check_choice("edges", "form", form, ("uv", "eid", "all"))
        ends = () if form == "eid" else self._relation.ends
        eids = eids if self._gpu is None else moved(eids, self._gpu)
        parts = [end if eids is None else end[eids] for end in ends]
        if form != "uv":
            parts.append(arange(self._relation.num_edges, self._gpu) if eids is None else eids)
        return self._export(parts[0]) if form == "eid" else tuple(self._export(part) for part in parts)

    def all_edges(self, form: str = "uv", order: str = "eid", etype: EdgeType = None) -> Any:
        """(sources, destinations), ids for the `form` "eid", or all three for "all". "srcdst" sorts them."""
        g = self._one(etype)
        check_choice("edges", "order", order or "eid", ("eid", "srcdst"))
        return g._in_form(form, g._relation.sorted_pairs(self._bridge)[1] if order == "srcdst" else None)

    def find_edges(self, eid: Any, etype: EdgeType = None) -> tuple[Array, Array]:
        """The sources and destinations of the edges `eid`."""
        g = self._one(etype)
        return g._in_form("uv", g._edge_ids(eid, "eid"))

    def has_nodes(self, vid: Any, ntype: str | None = None) -> Any:
        """Whether each id is a node's. An int gives a bool."""
        ids = as_numpy(vid, "vid")
        found = (ids >= 0) & (ids < self._frame(ntype)._rows)
        return bool(found[0]) if isinstance(vid, Integral) else self._asarray(found)

    def _end_ids(self, side: str, nodes: Any) -> np.ndarray:
        frame = self._dst if side == "in" else self._src
        return checked(nodes, frame._rows, "v" if side == "in" else "u", frame._what)

    @eager
    def _incident(self, side: str, nodes: Any) -> np.ndarray:
        return edges_at(self._relation.grouped(self._bridge, side), self._end_ids(side, nodes))

    def in_edges(self, v: Any, form: str = "uv", etype: EdgeType = None) -> Any:
        """The edges into the nodes `v`, node by node, in a `form` of `all_edges`."""
        g = self._one(etype)
        return g._in_form(form, g._incident("in", v))

    def out_edges(self, u: Any, form: str = "uv", etype: EdgeType = None) -> Any:
        """The edges out of the nodes `u`, node by node, in a `form` of `all_edges`."""
        g = self._one(etype)
        return g._in_form(form, g._incident("out", u))

    def predecessors(self, v: int, etype: EdgeType = None) -> Array:
        return self.in_edges(v, etype=etype)[0]

    def successors(self, v: int, etype: EdgeType = None) -> Array:
        return self.out_edges(v, etype=etype)[1]

    def _degrees(self, side: str, nodes: Any, etype: EdgeType) -> Any:
        ptr = self._relation_of(etype).lists(self._bridge, side)[0]
        if is_all(nodes):
            return self._export(ptr[1:] - ptr[:-1])
        ids = moved(self._one(etype)._end_ids(side, nodes), self._gpu)
        degrees = ptr[ids + 1] - ptr[ids]
        return int(degrees[0]) if isinstance(nodes, Integral) else self._export(degrees)

    def in_degrees(self, v: Any = ALL, etype: EdgeType = None) -> Any:
        """The number of edges into each node of `v`, repeats included. An int gives an int."""
        return self._degrees("in", v, etype)

    def out_degrees(self, u: Any = ALL, etype: EdgeType = None) -> Any:
        """The number of edges out of each node of `u`, repeats included. An int gives an int."""
        return self._degrees("out", u, etype)

    @eager
    def _find_pairs(
        self, u: Any, v: Any, etype: EdgeType, *, strict: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The edge ids in (source, destination) order, and the start and length of each pair's run."""
        g = self._one(etype)
        relation, (u, v) = g._relation, pair_up(g._end_ids("out", u), g._end_ids("in", v))
        keys, eids = relation.sorted_pairs(self._bridge)
        low, high = (np.searchsorted(keys, u * relation.num_dst + v, side) for side in ("left", "right"))
        if strict and (low == high).any():
            absent = np.argmax(low == high)
            raise ArgumentError(
                f"there is no edge from {u[absent]} to {v[absent]}. Ask has_edges_between first."
            )
        return eids, low, high - low

    def has_edges_between(self, u: Any, v: Any, etype: EdgeType = None) -> Any:
        """Whether each pair is an edge. Two ints give a bool."""
        found = self._find_pairs(u, v, etype, strict=False)[2] > 0
        return bool(found[0]) if isinstance(u, Integral) and isinstance(v, Integral) else self._asarray(found)

    def edge_ids(self, u: Any, v: Any, return_uv: bool = False, etype: EdgeType = None) -> Any:
        """The lowest id of an edge for each pair, which must have one; with `return_uv`, every (u, v, id)."""
        eids, low, counts = self._find_pairs(u, v, etype, strict=not return_uv)
        if return_uv:
            return self._one(etype)._in_form("all", eids[runs(low, counts)])
        return (
            int(eids[low[0]])
            if isinstance(u, Integral) and isinstance(v, Integral)
            else self._export(eids[low])
        )

    @eager
    def _chosen_edges(self, edges: Any) -> np.ndarray:
        """The ids of edges given as ids or as a (sources, destinations) tuple."""
        if not (isinstance(edges, tuple) and len(edges) == 2):
            return self._edge_ids(edges, "edges")
        eids, low, counts = self._find_pairs(*edges, None, strict=True)
        return eids[runs(low, counts)].astype(np.int64)

    @property
    def is_multigraph(self) -> bool:
        """Whether some pair of nodes has more than one edge of one type."""
        pairs = (relation.sorted_pairs(self._bridge)[0] for relation in self._relations)
        return any((keys[1:] == keys[:-1]).any() for keys in pairs)

    def formats(self, formats: str | list[str] | None = None) -> Any:
        """Which sparse formats are cached. With an argument, a clone: formats never limit a graph."""
        if formats is not None:
            for name in [formats] if isinstance(formats, str) else formats:
                check_choice("formats", "formats", name, ("coo", "csr", "csc"))
            return self.clone()
        csr, csc = (all(side in relation.derived for relation in self._relations) for side in ("out", "in"))
        cached = {"coo": True, "csr": csr, "csc": csc}
        return {
            "created": [name for name in cached if cached[name]],
            "not created": [name for name in cached if not cached[name]],
        }

    def create_formats_(self) -> None:
        """Build CSC and CSR now, say before forking workers, instead of when they are first needed."""
        for relation in self._relations:
            for side in ("in", "out"):
                relation.lists(self._bridge, side)

    def adj_tensors(self, fmt: str, etype: EdgeType = None) -> tuple[Array, ...]:
        """(sources, destinations) for "coo"; (offsets, other ends, edge ids) for "csr" and "csc"."""
        relation = self._relation_of(etype)
        check_choice("adj_tensors", "fmt", fmt, ("coo", "csr", "csc"))
        if fmt == "coo":
            return self._one(etype)._in_form("uv", None)
        return tuple(
            self._export(part) for part in relation.lists(self._bridge, "in" if fmt == "csc" else "out")
        )
