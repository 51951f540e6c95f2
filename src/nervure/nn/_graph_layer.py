"""What the graph layers share: finding and checking their inputs, and the sums that most of them take."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nervure._frameworks import bridge_of
from nervure._frameworks.casts import is_half, rounded
from nervure._op import Array
from nervure._primitives.matmul import matmul
from nervure.errors import ArgumentError
from nervure.graph._arguments import check_floats, check_rows, relation_of
from nervure.graph._generalised import send
from nervure.graph._graph import Graph
from nervure.graph._messages import contract
from nervure.graph._precision import counted
from nervure.graph._relation import Relation
from nervure.nn._module import Module
from nervure.nn._settings import probability

Widths = int | tuple[int, int]
Function = Callable[[Array], Array]

RELU_GAIN = 2**0.5


def both(in_feats: Widths) -> tuple[int, int]:
    """The sources' and the destinations' width."""
    return in_feats if isinstance(in_feats, tuple) else (in_feats, in_feats)


def dropout_layer(layer: Any, name: str, p: float) -> Any:
    return layer._kit.Dropout(probability(layer, name, p))


def add_scalar(layer: Any, name: str, learnt: bool) -> None:
    """A parameter or a buffer of shape (1,), which the caller must fill."""
    value = layer._parameter((1,))
    if learnt:
        layer.register_parameter(name, value)
    else:
        layer.register_buffer(name, value.detach())


def reset_children(layer: Any) -> None:
    for child in layer.children():
        if hasattr(child, "reset_parameters"):
            child.reset_parameters()
        else:
            reset_children(child)


class GraphLayer(Module):
    def reset_parameters(self) -> None:
        """Reset each sub-layer."""
        reset_children(self)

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


def matrix(layer: Any, name: str, x: Array, width: int | None = None) -> Array:
    """`x` in the layer's engine. It must be (rows, `width`)."""
    x, caller = layer._array(x), type(layer).__name__
    bridge_of(caller, **{name: x})
    if x is None or x.ndim != 2 or (width is not None and x.shape[1] != width):
        found = "None" if x is None else f"shape {tuple(x.shape)}"
        raise ArgumentError(
            f"{caller}: {name} must have shape (rows, {'width' if width is None else width}), got {found}."
        )
    return x


def rows_of(layer: Any, name: str, x: Array, relation: Relation, target: str) -> Array:
    """`x` in the layer's engine. It must have a row for each source ("u"), destination ("v") or edge."""
    x, caller = layer._array(x), type(layer).__name__
    bridge_of(caller, **{name: x})
    check_rows(caller, name, x, relation, target)
    return x


def edge_matrix(layer: Any, name: str, x: Array, relation: Relation, width: int | None = None) -> Array:
    return matrix(layer, name, rows_of(layer, name, x, relation, "e"), width)


def one_set(layer: Any, relation: Relation, dst: Array | None) -> None:
    """For layers that take several steps along the edges."""
    if dst is not None or relation.num_src != relation.num_dst:
        raise ArgumentError(
            f"{type(layer).__name__}: needs one set of nodes and one array of features, got "
            f"{'an array' if dst is None else 'a pair'} on {relation.num_src} sources and "
            f"{relation.num_dst} destinations. Use a whole graph or a subgraph instead of a block."
        )


def check_same_width(layer: Any, src: Array, dst: Array | None) -> None:
    """For layers that add or multiply the two ends, where a width of 1 would broadcast."""
    if dst is not None and dst.shape[-1] != src.shape[-1]:
        raise ArgumentError(
            f"{type(layer).__name__}: the source and destination features need one width, "
            f"got shapes {tuple(src.shape)} and {tuple(dst.shape)}."
        )


def refuse_own_message(layer: Any) -> None:
    """DGL's layer calls its method `message`, so a subclass may have replaced that and nothing else."""
    if hasattr(layer, "message") or hasattr(layer, "reduce_func"):
        raise ArgumentError(
            f"{type(layer).__name__}: the inherited forward computes messages in fused kernels, and would "
            "ignore your message or reduce_func. Define a forward that passes them to update_all."
        )


def aggregate(
    layer: Any, relation: Relation, x: Array, edge_weight: Array, reducer: str, norms: Any = (None, None),
    name: str = "edge_weight",
) -> Array:  # fmt: skip
    """The sources' rows, each times its edge's weight if there are weights, reduced into the destinations."""
    operator, targets = ("copy", "u") if edge_weight is None else ("mul", "ue")
    caller, names = type(layer).__name__, ("feat", name)
    if edge_weight is not None and is_half(x):
        bridge_of(caller, **{"feat": x, name: edge_weight})
        edge_weight = rounded(edge_weight, x)
    return send(caller, relation, operator, x, edge_weight, targets, reducer, names=names, norms=norms)


def aggregate_products(layer: Any, relation: Relation, x: Array, weights: Array, reducer: str) -> Array:
    """`aggregate` of checked arrays with three axes, summed over the middle one."""
    if reducer == "max":
        return aggregate(layer, relation, x, weights, reducer).sum(1)
    caller, width = type(layer).__name__, max(x.shape[2], weights.shape[2])
    bridge = bridge_of(caller, feat=x, weights=weights)
    check_floats(caller, bridge, {"feat": x, "the edges' weights": weights}, ("feat", "the edges' weights"))
    norm = relation.norm(bridge, "in", x) if reducer == "mean" else None
    edges = relation.edges(bridge, by_dst=True, by_src=bridge.needs_grad(x), dst_norm=norm)
    return contract("mul", x, weights, edges, "ue", "v", (1, width)).reshape(relation.num_dst, width)


def linear_parts(linear: Any, src: Array, dst: Array) -> tuple[Array, Array, Array]:
    """A plain `linear` of `side_by_side` rows: the sources' terms, the destinations', the edges' weight."""
    weight, first, second = linear.weight, src.shape[1], src.shape[1] + dst.shape[1]
    theirs = matmul(src, weight[:, :first], flip_b=True)
    return theirs, matmul(dst, weight[:, first:second], linear.bias, flip_b=True), weight[:, second:]


def side_by_side(layer: Any, relation: Relation, src: Array, dst: Array, edge: Array | None) -> Array:
    """`src[u]`, `dst[v]` and any `edge[e]` in one row for each edge."""
    caller = type(layer).__name__
    ends = [send(caller, relation, "copy", x, None, end, None) for x, end in ((src, "u"), (dst, "v"))]
    return layer._xp.concat(ends if edge is None else [*ends, edge], axis=1)


def destinations(relation: Relation, src: Array, dst: Array | None) -> Array:
    if dst is not None:
        return dst
    return src if relation.num_dst == relation.num_src else src[: relation.num_dst]


def degrees(relation: Relation, side: str, like: Array) -> Array:
    """The "in" or "out" degrees, with the framework, axes and dtype of `like`, but never half precision."""
    bridge = bridge_of("layer", feat=like)
    ptr = bridge.from_numpy(relation.lists(bridge, side)[0])
    return counted(ptr[1:] - ptr[:-1], like).reshape(-1, *[1] * (like.ndim - 1))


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
