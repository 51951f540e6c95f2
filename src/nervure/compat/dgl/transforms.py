"""`dgl.transforms`: the classes and the functions, with some names that older releases had."""

import torch

from nervure.compat.dgl._graph import DGLGraph, knn_graph, radius_graph, reverse, segmented_knn_graph
from nervure.graph import add_edges, add_nodes, add_self_loop, remove_edges, remove_nodes, remove_self_loop
from nervure.graph import transforms as _home
from nervure.graph._arguments import check_graph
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
    "to_double",
    "to_float",
    "to_simple_graph",
]
__all__ += _home.__all__

LaplacianPE, laplacian_pe, to_simple_graph = _home.LapPE, _home.lap_pe, _home.to_simple


def _cast(caller: str, g: DGLGraph, dtype: torch.dtype) -> DGLGraph:
    check_graph(caller, g)
    g = g.clone()
    for frame in g._node_frames + g._edge_frames:
        floats = {name: x for name, x in frame.items() if torch.is_tensor(x) and x.is_floating_point()}
        frame.update({name: x.to(dtype) for name, x in floats.items()})
    return g


def to_float(g: DGLGraph) -> DGLGraph:
    """A clone whose floating-point features are float32."""
    return _cast("to_float", g, torch.float32)


def to_double(g: DGLGraph) -> DGLGraph:
    """A clone whose floating-point features are float64."""
    return _cast("to_double", g, torch.float64)
