"""The same graph with its nodes and edges in another order."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nervure._frameworks.eager import eager
from nervure._primitives.checks import check_choice
from nervure.errors import ArgumentError
from nervure.graph import _ids
from nervure.graph._arguments import homogeneous
from nervure.graph.transforms import _parts
from nervure.graph.transforms._partition import assigned
from nervure.graph.transforms._parts import G


def _permutation(config: Mapping[str, Any] | None, key: str, count: int, what: str) -> np.ndarray:
    if not isinstance(config, Mapping) or key not in config:
        raise ArgumentError(
            f"reorder_graph: a 'custom' order of {what} needs permute_config={{{key!r}: ids}}."
        )
    order = _ids.checked(config[key], count, key, what)
    uses = np.bincount(order, minlength=count)
    if (uses != 1).any():
        wrong = np.argmax(uses != 1)
        raise ArgumentError(
            f"reorder_graph: {key} must list each of the {count} {what} once, "
            f"but has id {wrong} {uses[wrong]} times."
        )
    return order


@eager
def reorder_graph(
    g: G, node_permute_algo: str | None = None, edge_permute_algo: str = "src", store_ids: bool = True,
    permute_config: Mapping[str, Any] | None = None,
) -> G:  # fmt: skip
    """Renumber nodes by "rcmk" (reverse Cuthill-McKee), "metis" or "custom", then edges by "src" or "dst".

    "metis" puts the nodes of each of `permute_config["k"]` parts together.
    A "custom" order is `permute_config["nodes_perm"]` or `["edges_perm"]`: the old id of each new one.
    `store_ids` keeps those as `ndata[NID]` and `edata[EID]`. Edges that tie keep their order.
    """
    old = homogeneous("reorder_graph", g)
    if node_permute_algo is not None:
        check_choice("reorder_graph", "node_permute_algo", node_permute_algo, ("rcmk", "metis", "custom"))
    check_choice("reorder_graph", "edge_permute_algo", edge_permute_algo, ("src", "dst", "custom"))
    nodes, moved = np.arange(old.num_src), old
    if node_permute_algo == "custom":
        nodes = _permutation(permute_config, "nodes_perm", old.num_src, "nodes")
    elif node_permute_algo == "metis":
        if not isinstance(permute_config, Mapping) or "k" not in permute_config:
            raise ArgumentError("reorder_graph: the order 'metis' needs permute_config={'k': parts}.")
        nodes = np.argsort(assigned("reorder_graph", g, permute_config["k"]), kind="stable")
    elif node_permute_algo == "rcmk" and old.num_src:
        from scipy.sparse import csgraph, csr_array

        # Rows are left in edge order, which breaks ties as DGL does.
        ptr, others, _ = old.grouped(g._bridge, "out")
        adjacency = csr_array((np.ones(len(others)), others, ptr), (len(nodes), len(nodes)), copy=True)
        nodes = csgraph.reverse_cuthill_mckee(adjacency).astype(np.int64)
    if node_permute_algo is not None:
        places = np.empty(len(nodes), old.src.dtype)
        places[nodes] = np.arange(len(nodes))
        moved = _parts.relation(places.take(old.src), places.take(old.dst), len(nodes), len(nodes))
    if edge_permute_algo == "custom":
        edges = _permutation(permute_config, "edges_perm", old.num_edges, "edges")
        pair = moved.src[edges], moved.dst[edges]
    else:
        ptr, others, edges = moved.grouped(g._bridge, "out" if edge_permute_algo == "src" else "in")
        keys = np.repeat(np.arange(len(nodes), dtype=others.dtype), np.diff(ptr))
        pair = (keys, others) if edge_permute_algo == "src" else (others, keys)
    new = _parts.assemble(g, [pair])
    _parts.inherit(g, new._node_frames, g._node_frames, [nodes], store_ids)
    _parts.inherit(g, new._edge_frames, g._edge_frames, [edges], store_ids)
    return new
