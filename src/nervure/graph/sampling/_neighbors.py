"""Some of the edges at given nodes: random ones, or the heaviest."""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure.errors import ArgumentError, MissingFieldError
from nervure.graph._graph import Graph
from nervure.graph.sampling._arguments import columns_of, fanouts_of, node_ids, samples
from nervure.graph.sampling._cpu.weighted import best
from nervure.graph.sampling._picks import Picks, barred, drawn, picked, seed_side, with_values
from nervure.graph.sampling._results import frontier


@samples
def sample_neighbors(
    g: Graph, nodes: Any, fanout: Any, edge_dir: str = "in", prob: str | None = None, replace: bool = False,
    copy_ndata: bool = True, copy_edata: bool = True, exclude_edges: Any = None, output_device: Any = None,
) -> Graph:  # fmt: skip
    """All of `g`'s nodes, with `fanout` random edges of each of `nodes` in each relation.

    The edges are distinct, so a node may have fewer, unless `replace` is set. A `fanout` of -1 takes them
    all. `prob` names an edge feature of weights or a mask: each draw is in proportion to the weights that
    are left, and never takes a 0. `exclude_edges` are dropped after the draw. `nodes`, `fanout` and
    `exclude_edges` may be dicts by type. `edata[EID]` holds the edges' ids in `g`.

    >>> from nervure.graph import graph
    >>> sample_neighbors(graph(([1, 2, 3], [0, 0, 0])), [0], 2).in_degrees()
    array([2, 0, 0, 0])
    """
    seeds = node_ids(g, nodes, "nodes", seed_side("sample_neighbors", edge_dir), g._gpu)
    fanouts = fanouts_of("sample_neighbors", g, fanout, "fanout")
    picks = drawn(
        g, seeds, edge_dir, fanouts, prob, replace, barred(g, exclude_edges, "exclude_edges", g._gpu)
    )
    return frontier(g, seeds, edge_dir, picks, copy_ndata, copy_edata).to(output_device)


@samples
def select_topk(
    g: Graph, k: Any, weight: str, nodes: Any = None, edge_dir: str = "in", ascending: bool = False,
    copy_ndata: bool = True, copy_edata: bool = True, output_device: Any = None,
) -> Graph:  # fmt: skip
    """As `sample_neighbors`, but each node keeps its `k` edges of the largest feature `weight`, best first.

    `ascending` takes the smallest. The lower id wins a tie. `nodes` defaults to all.
    """
    side = seed_side("select_topk", edge_dir)
    counts, columns = fanouts_of("select_topk", g, k, "k"), columns_of(g, weight, "weight")
    if nodes is None:
        seeds = {at: np.arange(frame._rows) for at, frame in enumerate(g._node_frames)}
    else:
        seeds = node_ids(g, nodes, "nodes", side)

    def rule(index: int, ids: np.ndarray) -> Picks:
        if columns[index] is None:
            raise MissingFieldError(
                f"select_topk: the edges {g._types.etypes[index]} have no feature {weight!r}."
            )
        found, scores = with_values(g, index, edge_dir, ids, columns[index])
        if (unordered := np.isnan(scores)).any():
            edge = found.eids[unordered.argmax()]
            raise ArgumentError(f"select_topk: feature {weight!r} is NaN at edge {edge}. Give it a number.")
        starts = found.starts(counts[index])
        return found.at(best(found.ptr, -scores if ascending else scores, starts), starts)

    return frontier(g, seeds, edge_dir, picked(g, seeds, edge_dir, rule, {}), copy_ndata, copy_edata).to(
        output_device
    )
