"""Graphs, their kernels and message passing, with DGL's names."""

from nervure.graph import function, geometry, ops
from nervure.graph._convert import from_networkx, from_scipy, rand_graph, to_networkx
from nervure.graph._editing import EID, NID
from nervure.graph._graph import Graph, create_block, graph
from nervure.graph._ids import ALL
from nervure.graph._passing import EdgeBatch, NodeBatch
from nervure.graph._transforms import (
    add_edges,
    add_nodes,
    add_self_loop,
    remove_edges,
    remove_nodes,
    remove_self_loop,
    reverse,
)
from nervure.graph.geometry import knn_graph, radius_graph, segmented_knn_graph

__all__ = [
    "ALL",
    "EID",
    "NID",
    "EdgeBatch",
    "Graph",
    "NodeBatch",
    "add_edges",
    "add_nodes",
    "add_self_loop",
    "create_block",
    "from_networkx",
    "from_scipy",
    "function",
    "geometry",
    "graph",
    "knn_graph",
    "ops",
    "radius_graph",
    "rand_graph",
    "remove_edges",
    "remove_nodes",
    "remove_self_loop",
    "reverse",
    "segmented_knn_graph",
    "to_networkx",
]
