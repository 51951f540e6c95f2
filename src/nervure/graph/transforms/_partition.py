"""A graph cut into parts, with DGL's arguments."""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure._frameworks.eager import eager
from nervure._primitives.checks import check_choice
from nervure._runtime.precision import is_float
from nervure.errors import ArgumentError, DTypeError
from nervure.graph import _ids, _metis
from nervure.graph._arguments import homogeneous, whole
from nervure.graph._graph import Graph
from nervure.graph._relation import Relation
from nervure.graph._types import EID, NID
from nervure.graph.transforms import _parts
from nervure.graph.transforms._cpu.numbering import Numbering
from nervure.graph.transforms._parts import G

_MOST_TYPES = 256  # METIS keeps a weight for each node and type, at every level


def _for_each_node(caller: str, name: str, values: Any, count: int) -> np.ndarray:
    array = _ids.on_host(values, name)
    if array.shape != (count,):
        raise ArgumentError(
            f"{caller}: {name} must have one value for each of the {count} nodes, got shape {array.shape}."
        )
    return array


def type_loads(caller: str, balance_ntypes: Any, count: int) -> list[np.ndarray]:
    """For each type, which nodes (N,) have it. Without types, all the nodes are of one."""
    if balance_ntypes is None:
        return [np.ones(count, bool)]
    types = _for_each_node(caller, "balance_ntypes", balance_ntypes, count)
    if types.dtype.kind not in "biu" and not is_float(types.dtype):
        raise DTypeError(f"{caller}: balance_ntypes must hold numbers or booleans, got {types.dtype}.")
    names, places = np.unique(types, return_inverse=True)
    if len(names) > _MOST_TYPES:
        raise ArgumentError(
            f"{caller}: balance_ntypes has {len(names)} types, and at most {_MOST_TYPES} can be balanced. "
            "Pass a mask, such as that of the training nodes."
        )
    return [places == place for place in range(len(names))]


def assigned(
    caller: str, g: Graph, k: Any, balance_ntypes: Any = None, balance_edges: bool = False,
    mode: str = "k-way", objtype: str = "cut",
) -> np.ndarray:  # fmt: skip
    relation, k = homogeneous(caller, g), whole(caller, "k", k, 1, 2**63 - 1)
    check_choice(caller, "mode", mode, tuple(_metis.MODES))
    check_choice(caller, "objtype", objtype, ("cut", "vol"))
    if (mode, objtype) == ("recursive", "vol"):
        raise ArgumentError(f"{caller}: objtype 'vol' needs the mode 'k-way', got 'recursive'.")
    loads = type_loads(caller, balance_ntypes, relation.num_dst)
    if balance_edges:
        loads.append(np.bincount(relation.dst, minlength=relation.num_dst))
    return _metis.cut(relation, k, loads, mode, objtype)


@eager
def metis_partition_assignment(
    g: Graph, k: int, balance_ntypes: Any = None, balance_edges: bool = False, mode: str = "k-way",
    objtype: str = "cut",
) -> Any:  # fmt: skip
    """Each node's part, as int64 (N,) below `k`, such that few edges of either direction join two parts.

    The parts have equal shares of the nodes, of each type in `balance_ntypes` (N,), and with `balance_edges`
    of the in-edges. `mode` is "k-way" or "recursive". `objtype` "cut" lessens the edges between parts, and
    "vol" the halo nodes. It needs the `distributed` extra.
    """
    return g._asarray(
        assigned("metis_partition_assignment", g, k, balance_ntypes, balance_edges, mode, objtype)
    )


def checked_parts(caller: str, name: str, parts: Any, count: int, limit: int) -> np.ndarray:
    """A given part (N,) for each of `count` nodes."""
    return _ids.checked(_for_each_node(caller, name, parts, count), limit, name, "parts at most")


def _with_halo(g: Graph, relation: Relation, inner: np.ndarray, hops: int) -> tuple[Numbering, np.ndarray]:
    """The nodes of a part, the inner ones first, and its edges, those that reach an inner node first."""

    def incident(nodes: np.ndarray, side: str) -> np.ndarray:
        return _ids.edges_at(relation.grouped(g._bridge, side), nodes)

    nodes, found = Numbering(relation.num_dst, relation.src.dtype, inner), [incident(inner, "in")]
    if not hops:
        return nodes, found[0][nodes.find(relation.src[found[0]]) >= 0]
    for hop in range(1, hops + 1):
        known = len(nodes)
        nodes.add(relation.src[found[-1]])
        if hop == hops or len(nodes) == known:
            break
        found.append(incident(nodes.ids[known:], "in"))
    edges, leaving = np.concatenate(found), incident(inner, "out")
    leaving = leaving[~np.isin(leaving, edges)]
    nodes.add(relation.dst[leaving])
    return nodes, np.concatenate([edges, leaving])


def _subgraphs(g: G, parts: np.ndarray, hops: int, reshuffle: bool) -> tuple[dict[int, G], Any, Any]:
    relation, order = g._relation, np.argsort(parts, kind="stable")
    if reshuffle:
        old_nodes, parts, order = order, parts[order], np.arange(len(order))
        places = np.argsort(old_nodes)
        old_edges = np.argsort(places[relation.dst], kind="stable")
        ends = places[relation.src[old_edges]], places[relation.dst[old_edges]]
        relation = _parts.relation(*ends, len(order), len(order))
    graphs = {}
    for part, inner in enumerate(np.split(order, np.bincount(parts).cumsum())[:-1]):
        numbering, edges = _with_halo(g, relation, inner, hops)
        nodes, src, dst = numbering.ids, *(numbering.find(end[edges]) for end in (relation.src, relation.dst))
        new = graphs[part] = _parts.assemble(g, [(src, dst)], [len(nodes)])
        new.ndata[NID], new.edata[EID] = g._export(nodes), g._export(edges)
        new.ndata["inner_node"] = g._asarray((parts[nodes] == part).astype(np.int32))
        new.ndata["part_id"] = g._asarray(parts[nodes])
        new.edata["inner_edge"] = g._asarray((dst < len(inner)).astype(np.int8))
        if reshuffle:
            new.ndata["orig_id"], new.edata["orig_id"] = map(g._export, (old_nodes[nodes], old_edges[edges]))
    return (graphs, g._export(old_nodes), g._export(old_edges)) if reshuffle else (graphs, None, None)


@eager
def partition_graph_with_halo(
    g: G, node_part: Any, extra_cached_hops: int, reshuffle: bool = False
) -> tuple[dict[int, G], Any, Any]:
    """The subgraph of each part in `node_part` (N,), and with `reshuffle` the old id of each node and edge.

    A subgraph has the part's nodes, then its halo: those within `extra_cached_hops` along in-edges, and with
    any hops those that its out-edges reach. It has no features but `NID`, `inner_node` and `part_id` on the
    nodes, and `EID` and `inner_edge` on the edges; an edge is inner where its destination is. `reshuffle`
    first numbers the nodes and edges part by part, and keeps their old ids as `orig_id`.
    """
    caller = "partition_graph_with_halo"
    count = homogeneous(caller, g).num_dst
    parts = checked_parts(caller, "node_part", node_part, count, max(count, 1 << 16))
    hops = whole(caller, "extra_cached_hops", extra_cached_hops)
    return _subgraphs(g, parts, hops, reshuffle)


@eager
def metis_partition(
    g: G, k: int, extra_cached_hops: int = 0, reshuffle: bool = False, balance_ntypes: Any = None,
    balance_edges: bool = False, mode: str = "k-way",
) -> dict[int, G]:  # fmt: skip
    """The subgraphs of `partition_graph_with_halo`, for the parts of `metis_partition_assignment`."""
    hops = whole("metis_partition", "extra_cached_hops", extra_cached_hops)
    parts = assigned("metis_partition", g, k, balance_ntypes, balance_edges, mode)
    return _subgraphs(g, parts, hops, reshuffle)[0]
