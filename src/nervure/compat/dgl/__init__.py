"""DGL's names on nervure's graphs, bound to PyTorch. It holds adapters and no algorithms."""

from nervure._runtime.random import manual_seed as seed
from nervure.compat.dgl import base, function, nn, ops, utils
from nervure.compat.dgl._graph import DGLGraph, create_block, from_networkx, from_scipy, graph, rand_graph
from nervure.compat.dgl.base import ALL, EID, ETYPE, NID, NTYPE, DGLError
from nervure.graph import (
    add_edges,
    add_nodes,
    add_self_loop,
    remove_edges,
    remove_nodes,
    remove_self_loop,
    reverse,
    to_networkx,
)

DGLHeteroGraph = DGLGraph

__all__ = [
    "ALL",
    "EID",
    "ETYPE",
    "NID",
    "NTYPE",
    "DGLError",
    "DGLGraph",
    "DGLHeteroGraph",
    "add_edges",
    "add_nodes",
    "add_self_loop",
    "base",
    "create_block",
    "from_networkx",
    "from_scipy",
    "function",
    "graph",
    "nn",
    "ops",
    "rand_graph",
    "remove_edges",
    "remove_nodes",
    "remove_self_loop",
    "reverse",
    "seed",
    "to_networkx",
    "utils",
]
