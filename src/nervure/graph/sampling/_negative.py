"""Pairs of nodes that no edge joins."""

from __future__ import annotations

import numpy as np

from nervure._op import Array
from nervure.graph._arguments import whole
from nervure.graph._graph import Graph
from nervure.graph._types import EdgeType
from nervure.graph.sampling._arguments import check_size, fresh_generator, samples


def _gaps(g: Graph, index: int, loops: bool) -> np.ndarray:
    """For each pair that cannot be drawn, in order, the number of free pairs before it."""
    relation, name = g._relations[index], f"gaps {loops}"
    if name not in relation.derived:
        taken = relation.sorted_pairs(g._bridge)[0]
        if loops:  # a stable sort merges the two ascending runs
            diagonal = np.arange(min(relation.num_src, relation.num_dst)) * (relation.num_dst + 1)
            taken = np.sort(np.concatenate([taken, diagonal]), kind="stable")
        taken = taken[np.diff(taken, prepend=-1) > 0]
        relation.derived[name] = taken - np.arange(len(taken))
    return relation.derived[name]


@samples
def global_uniform_negative_sampling(
    g: Graph, num_samples: int, exclude_self_loops: bool = True, replace: bool = False,
    etype: EdgeType = None, redundancy: float | None = None,
) -> tuple[Array, Array]:  # fmt: skip
    """The sources and destinations of `num_samples` pairs, uniform among those that are not edges.

    The pairs are distinct unless `replace` is set. There are fewer only if the graph has no more. They are
    drawn by their rank, and none is rejected, so DGL's `redundancy` has no effect.
    """
    count, index = (
        whole("global_uniform_negative_sampling", "num_samples", num_samples),
        g._types.relation(etype),
    )
    relation, (src_type, _, dst_type) = g._relations[index], g._types.etypes[index]
    gaps = _gaps(g, index, bool(exclude_self_loops) and src_type == dst_type)
    free = relation.num_src * relation.num_dst - len(gaps)
    count = count if replace and free else min(count, free)
    check_size("negative pairs", 2 * count)
    ranks = fresh_generator().choice(free, count, replace=bool(replace))
    order = np.argsort(ranks)  # searches in ascending order share their reads from memory
    ranks[order] += np.searchsorted(gaps, ranks[order], "right")
    src, dst = np.divmod(ranks, max(relation.num_dst, 1))
    return g._export(src), g._export(dst)
