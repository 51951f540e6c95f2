"""Graphs, their kernels and message passing, with DGL's names."""

# ruff: noqa: F405

from typing import TYPE_CHECKING

from nervure import _lazy
from nervure.graph import function, geometry, ops
from nervure.graph._batch import batch, merge, slice_batch, unbatch
from nervure.graph._convert import (
    bipartite_from_scipy,
    from_networkx,
    from_scipy,
    metagraph,
    rand_bipartite,
    rand_graph,
    to_networkx,
)
from nervure.graph._functions import EdgeBatch, NodeBatch
from nervure.graph._graph import Graph, create_block, graph, heterograph
from nervure.graph._ids import ALL
from nervure.graph._readout import (
    broadcast_edges,
    broadcast_nodes,
    max_edges,
    max_nodes,
    mean_edges,
    mean_nodes,
    readout_edges,
    readout_nodes,
    softmax_edges,
    softmax_nodes,
    sum_edges,
    sum_nodes,
    topk_edges,
    topk_nodes,
)
from nervure.graph._transforms import (
    add_edges,
    add_nodes,
    add_self_loop,
    remove_edges,
    remove_nodes,
    remove_self_loop,
    reverse,
)
from nervure.graph._types import EID, ETYPE, NID, NTYPE
from nervure.graph.geometry import knn_graph, radius_graph, segmented_knn_graph

if TYPE_CHECKING:
    from nervure.graph import dataloading, sampling, sparse, transforms, traversal
    from nervure.graph._adjacency import adj, adjacency_matrix, inc
    from nervure.graph.transforms import *  # noqa: F403
    from nervure.graph.traversal import *  # noqa: F403

__all__ = [
    "ALL",
    "EID",
    "ETYPE",
    "NID",
    "NTYPE",
    "AddEdge",
    "AddMetaPaths",
    "AddReverse",
    "AddSelfLoop",
    "BaseTransform",
    "Compose",
    "DropEdge",
    "DropNode",
    "EdgeBatch",
    "FeatMask",
    "GCNNorm",
    "Graph",
    "KHopGraph",
    "LapPE",
    "LineGraph",
    "NodeBatch",
    "NodeShuffle",
    "RandomWalkPE",
    "RemoveSelfLoop",
    "RowFeatNormalizer",
    "ToLevi",
    "ToSimple",
    "add_edges",
    "add_nodes",
    "add_reverse_edges",
    "add_self_loop",
    "adj",
    "adjacency_matrix",
    "batch",
    "bfs_edges_generator",
    "bfs_nodes_generator",
    "bipartite_from_scipy",
    "block_to_graph",
    "broadcast_edges",
    "broadcast_nodes",
    "compact_graphs",
    "create_block",
    "dataloading",
    "dfs_edges_generator",
    "dfs_labeled_edges_generator",
    "edge_subgraph",
    "edge_type_subgraph",
    "from_networkx",
    "from_scipy",
    "function",
    "geometry",
    "graph",
    "heterograph",
    "in_subgraph",
    "inc",
    "khop_adj",
    "khop_graph",
    "khop_in_subgraph",
    "khop_out_subgraph",
    "knn_graph",
    "lap_pe",
    "laplacian_lambda_max",
    "line_graph",
    "max_edges",
    "max_nodes",
    "mean_edges",
    "mean_nodes",
    "merge",
    "metagraph",
    "metapath_reachable_graph",
    "metis_partition",
    "metis_partition_assignment",
    "node_subgraph",
    "node_type_subgraph",
    "norm_by_dst",
    "ops",
    "out_subgraph",
    "partition_graph_with_halo",
    "prop_edges",
    "prop_edges_dfs",
    "prop_nodes",
    "prop_nodes_bfs",
    "prop_nodes_topo",
    "radius_graph",
    "rand_bipartite",
    "rand_graph",
    "random_walk_pe",
    "readout_edges",
    "readout_nodes",
    "remove_edges",
    "remove_nodes",
    "remove_self_loop",
    "reorder_graph",
    "reverse",
    "sampling",
    "segmented_knn_graph",
    "slice_batch",
    "softmax_edges",
    "softmax_nodes",
    "sparse",
    "sum_edges",
    "sum_nodes",
    "to_bidirected",
    "to_block",
    "to_heterogeneous",
    "to_homogeneous",
    "to_networkx",
    "to_simple",
    "topk_edges",
    "topk_nodes",
    "topological_nodes_generator",
    "transforms",
    "traversal",
    "unbatch",
]


def _home(name: str) -> str:
    if name in ("dataloading", "sampling", "sparse", "transforms", "traversal"):
        return f".{name}"
    if name in ("adj", "adjacency_matrix", "inc"):
        return f"._adjacency:{name}"
    walks = name.startswith("prop_") or name.endswith("_generator")
    return f".{'traversal' if walks else 'transforms'}:{name}"


__getattr__, __dir__ = _lazy.exports(
    __name__, {name: _home(name) for name in __all__ if name not in globals()}
)
