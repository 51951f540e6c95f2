"""`dgl.convert`."""

from nervure.compat.dgl._graph import (
    bipartite_from_scipy,
    create_block,
    from_networkx,
    from_scipy,
    graph,
    heterograph,
)
from nervure.graph import block_to_graph, to_heterogeneous, to_homogeneous, to_networkx

__all__ = [
    "bipartite_from_scipy",
    "block_to_graph",
    "create_block",
    "from_networkx",
    "from_scipy",
    "graph",
    "heterograph",
    "to_heterogeneous",
    "to_homogeneous",
    "to_networkx",
]
