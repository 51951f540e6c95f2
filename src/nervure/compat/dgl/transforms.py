"""`dgl.transforms`: the classes and the functions, with two names that older releases had."""

from nervure.compat.dgl._graph import knn_graph, radius_graph, segmented_knn_graph
from nervure.graph import (
    add_edges,
    add_nodes,
    add_self_loop,
    remove_edges,
    remove_nodes,
    remove_self_loop,
    reverse,
)
from nervure.graph import transforms as _home
from nervure.graph.transforms import *  # noqa: F403

__all__ = [
    "LaplacianPE",
    "add_edges",
    "add_nodes",
    "add_self_loop",
    "knn_graph",
    "laplacian_pe",
    "radius_graph",
    "remove_edges",
    "remove_nodes",
    "remove_self_loop",
    "reverse",
    "segmented_knn_graph",
]
__all__ += _home.__all__

LaplacianPE, laplacian_pe = _home.LapPE, _home.lap_pe
