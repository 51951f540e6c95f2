"""Negative examples for a batch of edges. Each sampler is called as `sampler(g, eids)`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nervure._op import Array
from nervure.graph._arguments import whole
from nervure.graph._graph import Graph
from nervure.graph.sampling import global_uniform_negative_sampling
from nervure.graph.sampling._arguments import check_size, edge_ids, fresh_generator, samples

__all__ = ["GlobalUniform", "PerSourceUniform", "Uniform"]


class _BaseNegativeSampler:
    """DGL's programs subclass it and write `_generate`, so both keep DGL's names."""

    def _generate(self, g: Graph, eids: Array, canonical_etype: tuple[str, str, str]) -> tuple[Array, Array]:
        raise NotImplementedError(f"{type(self).__name__} must define _generate(g, eids, canonical_etype).")

    @samples
    def __call__(self, g: Graph, eids: Any) -> Any:
        """The sources and destinations of the negatives, in a dict by edge type if `eids` is one."""
        given = {g._types.etypes[index]: ids for index, ids in edge_ids(g, eids, "eids").items()}
        found = {etype: self._generate(g, g._export(ids), etype) for etype, ids in given.items()}
        return found if isinstance(eids, Mapping) else next(iter(found.values()))


class PerSourceUniform(_BaseNegativeSampler):
    """Pairs each edge's source with `k` uniform destinations. A pair may happen to be an edge."""

    def __init__(self, k: int) -> None:
        self.k = whole(type(self).__name__, "k", k)

    def _generate(self, g: Graph, eids: Array, canonical_etype: tuple[str, str, str]) -> tuple[Array, Array]:
        check_size("negative pairs", 2 * len(eids) * self.k)
        relation = g._relations[g._types.relation(canonical_etype)]
        src = np.repeat(relation.src[g._bridge.to_numpy(eids)], self.k)
        return g._export(src), g._export(fresh_generator().integers(relation.num_dst, size=len(src)))


Uniform = PerSourceUniform


class GlobalUniform(_BaseNegativeSampler):
    """Draws `k` pairs for each edge with `sampling.global_uniform_negative_sampling`. None is an edge."""

    def __init__(self, k: int, exclude_self_loops: bool = True, replace: bool = False) -> None:
        self.k, self.exclude_self_loops, self.replace = (
            whole(type(self).__name__, "k", k),
            exclude_self_loops,
            replace,
        )

    def _generate(self, g: Graph, eids: Array, canonical_etype: tuple[str, str, str]) -> tuple[Array, Array]:
        return global_uniform_negative_sampling(
            g, len(eids) * self.k, self.exclude_self_loops, self.replace, canonical_etype
        )
