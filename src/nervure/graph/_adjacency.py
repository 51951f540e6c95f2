"""A graph as a sparse matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure._frameworks.eager import eager
from nervure._primitives.checks import check_choice
from nervure.graph._arguments import check_graph, homogeneous
from nervure.graph._graph import Graph
from nervure.graph._types import EdgeType
from nervure.graph.sparse import SparseMatrix
from nervure.graph.transforms import _parts


def adj(g: Graph, etype: EdgeType = None, eweight_name: str | None = None) -> SparseMatrix:
    """The adjacency matrix: entry `i` is edge `i`, in its source's row. Values default to float32 ones."""
    one = check_graph("adj", g)._one(etype)
    val = (
        one._asarray(np.ones(one.num_edges(), np.float32))
        if eweight_name is None
        else one.edata[eweight_name]
    )
    return SparseMatrix(one._relation, val)


adjacency_matrix = adj


@eager
def inc(g: Graph, typestr: str, ctx: Any = None, etype: EdgeType = None) -> Any:
    """The incidence matrix (nodes, edges): 1 at each edge's destination ("in") or its source ("out").

    "both" has -1 at the source, 1 at the destination and nothing for a loop. It is a `SparseMatrix`, or as in
    DGL a sparse PyTorch tensor if the graph's ids are PyTorch's.
    """
    one = check_graph("inc", g)._one(etype)
    check_choice("inc", "typestr", typestr, ("in", "out", "both"))
    edges = homogeneous("inc with 'both'", one) if typestr == "both" else one._relation
    if typestr == "both":
        eids = np.flatnonzero(edges.src != edges.dst)
        rows, columns = np.concatenate([edges.src[eids], edges.dst[eids]]), np.tile(eids, 2)
        values = np.repeat(np.array([-1, 1], np.float32), len(eids))
    else:
        rows, columns = edges.dst if typestr == "in" else edges.src, np.arange(edges.num_edges)
        values = np.ones(edges.num_edges, np.float32)
    shape = edges.num_dst if typestr == "in" else edges.num_src, edges.num_edges
    matrix = SparseMatrix(_parts.relation(rows, columns, *shape), one._asarray(values)).to(ctx)
    if one._framework != "torch":
        return matrix
    import torch

    return torch.sparse_coo_tensor(matrix.indices(), matrix.val, shape, check_invariants=False)
