"""Layers that build a graph from points. `nervure.graph.geometry` describes the arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nervure._op import Array
from nervure.graph import geometry
from nervure.graph._graph import Graph
from nervure.nn._module import Module
from nervure.nn._settings import number, size

__all__ = ["KNNGraph", "RadiusGraph", "SegmentedKNNGraph"]


class _Factory(Module):
    _geometry: Any = geometry  # `compat.dgl` puts its own here, whose graphs are `DGLGraph`s


class _Nearest(_Factory):
    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = size(self, "k", k)


class KNNGraph(_Nearest):
    """`knn_graph(x, k, ...)`: an edge into each point from each of its `k` nearest."""

    def forward(
        self,
        x: Array,
        algorithm: str = "bruteforce-blas",
        dist: str = "euclidean",
        exclude_self: bool = False,
    ) -> Graph:
        return self._geometry.knn_graph(self._array(x), self.k, algorithm, dist, exclude_self)


class SegmentedKNNGraph(_Nearest):
    """`segmented_knn_graph(x, k, segs, ...)`: `KNNGraph` within consecutive sets of the sizes `segs`."""

    def forward(
        self, x: Array, segs: Sequence[int], algorithm: str = "bruteforce-blas", dist: str = "euclidean",
        exclude_self: bool = False,
    ) -> Graph:  # fmt: skip
        return self._geometry.segmented_knn_graph(self._array(x), self.k, segs, algorithm, dist, exclude_self)


class RadiusGraph(_Factory):
    """`radius_graph(x, r, ...)`: edges both ways between points that are at most `r` apart."""

    def __init__(
        self,
        r: float,
        p: float = 2,
        self_loop: bool = False,
        compute_mode: str = "donot_use_mm_for_euclid_dist",
    ) -> None:
        super().__init__()
        self.r, self.p = number(self, "r", r), number(self, "p", p)
        self.self_loop, self.compute_mode = self_loop, compute_mode

    def forward(self, x: Array, get_distances: bool = False) -> Any:
        options = self.r, self.p, self.self_loop, self.compute_mode, get_distances
        return self._geometry.radius_graph(self._array(x), *options)
