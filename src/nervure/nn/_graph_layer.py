"""What the graph layers share: finding each end's features, and refusing nodes that receive nothing."""

from __future__ import annotations

from typing import Any

from nervure._frameworks import bridge_of
from nervure._op import Array
from nervure.errors import ArgumentError
from nervure.graph._arguments import check_rows, relation_of
from nervure.graph._graph import Graph
from nervure.graph._relation import Relation
from nervure.nn._module import Module

Widths = int | tuple[int, int]


def both(in_feats: Widths) -> tuple[int, int]:
    """The sources' and the destinations' width."""
    return in_feats if isinstance(in_feats, tuple) else (in_feats, in_feats)


class GraphLayer(Module):
    def _ends(
        self, graph: Graph, feat: Any, *, needs_dst: bool = True
    ) -> tuple[Relation, Array, Array | None]:
        """The structure and both ends' features. None stands for the first rows of the sources'."""
        name = type(self).__name__
        relation = relation_of(name, graph)
        if isinstance(feat, tuple) and len(feat) != 2:
            raise ArgumentError(f"{name}: feat must be an array or a pair, got a tuple of {len(feat)}.")
        src, dst = feat if isinstance(feat, tuple) else (feat, None)
        src, dst = self._array(src), self._array(dst)
        bridge_of(name, feat=src, feat_dst=dst)
        check_rows(name, "feat", src, relation, "u")
        if needs_dst and (dst is not None or relation.num_dst > relation.num_src):
            check_rows(name, "the second of a (source, destination) pair of features", dst, relation, "v")
        if src.ndim < 2:
            raise ArgumentError(f"{name}: feat must be (nodes, ..., width), got shape {tuple(src.shape)}.")
        if needs_dst and dst is not None and (dst.ndim != src.ndim or dst.shape[1:-1] != src.shape[1:-1]):
            raise ArgumentError(
                f"{name}: a (source, destination) pair may differ only in rows and width, "
                f"got shapes {tuple(src.shape)} and {tuple(dst.shape)}."
            )
        return relation, src, dst


def destinations(relation: Relation, src: Array, dst: Array | None) -> Array:
    if dst is not None:
        return dst
    return src if relation.num_dst == relation.num_src else src[: relation.num_dst]


def degrees(relation: Relation, side: str, like: Array) -> Array:
    """The "in" or "out" degrees, in the framework and dtype of `like` and with as many axes."""
    bridge = bridge_of("layer", feat=like)
    ptr = bridge.from_numpy(relation.grouped(bridge, side)[0])
    return bridge.namespace.astype(ptr[1:] - ptr[:-1], like.dtype).reshape(-1, *[1] * (like.ndim - 1))


class NeedsInEdges(GraphLayer):
    """A layer whose output means nothing at a node without in-edges."""

    def __init__(self, allow_zero_in_degree: bool) -> None:
        super().__init__()
        self._allow_zero_in_degree = allow_zero_in_degree

    def set_allow_zero_in_degree(self, set_value: bool) -> None:
        """Whether a node without in-edges is accepted instead of raising an error."""
        self._allow_zero_in_degree = set_value

    def _ends(
        self, graph: Graph, feat: Any, *, needs_dst: bool = True
    ) -> tuple[Relation, Array, Array | None]:
        relation, src, dst = super()._ends(graph, feat, needs_dst=needs_dst)
        if not self._allow_zero_in_degree:
            relation.require_in_edges(bridge_of("layer", feat=src), type(self).__name__)
        return relation, src, dst
