"""Graphs whose features say which row they came from."""

import numpy as np

import nervure as nv
from tests.graph.oracles import SMALL, listed


def numbered(ends=SMALL, spread=1, **options):
    """With a large `spread`, ids are so far apart that they are renumbered through a hash table."""
    g = nv.graph.graph((ends.src * spread, ends.dst * spread), num_nodes=ends.num_src * spread, **options)
    g.ndata["n"], g.edata["e"] = g._asarray(np.arange(g.num_nodes())), g._asarray(np.arange(g.num_edges()))
    return g


def shop():
    g = nv.graph.heterograph(
        {
            ("user", "knows", "user"): ([0, 1, 2], [1, 2, 2]),
            ("user", "buys", "item"): ([0, 0, 2, 0], [1, 0, 1, 1]),
            ("item", "shown", "user"): ([1, 0], [3, 0]),
        }
    )
    g.ndata["x"] = {"user": np.array([10.0, 11, 12, 13]), "item": np.array([20.0, 21])}
    g.edata["w"] = {etype: np.arange(1.0, 1 + g.num_edges(etype)) for etype in g.canonical_etypes}
    return g


def pairs(g, etype=None):
    return list(zip(*listed(g.edges(etype=etype)), strict=True))


def dense(ends):
    matrix = np.zeros((ends.num_src, ends.num_dst))
    np.add.at(matrix, (ends.src, ends.dst), 1)
    return matrix
