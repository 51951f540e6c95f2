"""Graph convolutions that sum, average or take the maximum over neighbours, with DGL's arguments and keys."""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure._frameworks import bridge_of
from nervure._frameworks.casts import is_half, rounded
from nervure._frameworks.eager import eager
from nervure._op import Array
from nervure._primitives.checks import check_choice
from nervure._primitives.matmul import matmul
from nervure.dense._activations import relu
from nervure.dense._embedding import embedding
from nervure.errors import ArgumentError
from nervure.graph._generalised import send
from nervure.graph._graph import Graph
from nervure.graph._relation import Relation
from nervure.nn._graph_layer import (
    RELU_GAIN,
    Function,
    GraphLayer,
    NeedsInEdges,
    Widths,
    add_scalar,
    aggregate,
    both,
    check_same_width,
    degrees,
    destinations,
    dropout_layer,
    matrix,
)
from nervure.nn._linear import linear_plus
from nervure.nn._settings import function, number

__all__ = ["GINConv", "GINEConv", "GraphConv", "SAGEConv"]


@eager
def _last_states(layer: Any, relation: Relation, x: Array, edge_weight: Array | None) -> Array:
    """The final state of `layer.lstm` on each destination's messages, by ascending edge id, or 0."""
    ptr, rows, eids = relation.grouped(bridge_of("SAGEConv", feat=x), "in")
    if edge_weight is not None:
        names = "feat", "edge_weight"
        x, rows = send("SAGEConv", relation, "mul", x, edge_weight, "ue", None, names=names), eids
    counts, states = np.diff(ptr), [layer._xp.zeros((1, x.shape[1]), dtype=x.dtype, device=x.device)]
    # Nodes whose degrees are within a factor of √2 share a call, so there is little padding and few calls.
    bands = np.frexp(counts.astype(np.float64) ** 2)[1]
    place, done = np.zeros(len(counts), np.int64), 1
    for band in np.unique(bands[counts > 0]):
        nodes = np.flatnonzero(bands == band)
        lengths = counts[nodes]
        steps = ptr[nodes] + np.minimum(np.arange(lengths.max())[:, None], lengths - 1)
        states.append(layer.lstm(embedding(rows[steps], x).transpose(0, 1), lengths=lengths)[1][0][0])
        place[nodes], done = np.arange(done, done + len(nodes)), done + len(nodes)
    return embedding(place, layer._xp.concat(states))


def _mean_with_own(
    layer: Any, relation: Relation, src: Array, own: Array, edge_weight: Array | None
) -> Array:
    """The mean of each destination's messages and its own row."""
    near = aggregate(layer, relation, src, edge_weight, "mean" if is_half(src) else "sum")
    counts = degrees(relation, "in", near)
    if is_half(src):  # a hub's sum and its degree may both overflow
        return near * rounded(counts / (counts + 1), near) + own * rounded(1 / (counts + 1), own)
    return (near + own) / (counts + 1)


class GraphConv(NeedsInEdges):
    """Kipf and Welling's convolution: `sum(feat[u] / c[u, v]) @ weight + bias`. It adds no loops.

    `c` is `sqrt(out_degree[u] * in_degree[v])` for the `norm` "both", the in-degree for "right", the
    out-degree for "left" and 1 for "none". Degrees are unweighted and at least 1. `weight` is (in, out).
    """

    def __init__(
        self, in_feats: int, out_feats: int, norm: str = "both", weight: bool = True, bias: bool = True,
        activation: Function | None = None, allow_zero_in_degree: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(allow_zero_in_degree)
        check_choice("GraphConv", "norm", norm, ("both", "right", "left", "none"))
        self._in_feats, self._out_feats, self._norm = in_feats, out_feats, norm
        self.register_parameter("weight", self._parameter((in_feats, out_feats)) if weight else None)
        self.register_parameter("bias", self._parameter((out_feats,)) if bias else None)
        self.reset_parameters()
        self._activation = function(self, "activation", activation)

    def reset_parameters(self) -> None:
        """Draw the weight afresh (Xavier uniform), and zero the bias."""
        if self.weight is not None:
            self._init.xavier_uniform_(self.weight)
        if self.bias is not None:
            self._init.zeros_(self.bias)

    def forward(
        self, graph: Graph, feat: Any, weight: Array | None = None, edge_weight: Array | None = None
    ) -> Array:
        """`feat` (sources, ..., in) to (destinations, ..., out). `weight` is for a layer that has none."""
        relation, x, _ = self._ends(graph, feat, needs_dst=False)
        if weight is not None and self.weight is not None:
            raise ArgumentError(
                "GraphConv: a weight was passed, but the layer has its own. Build it with weight=False."
            )
        weight = self.weight if weight is None else self._array(weight)
        bridge, root = bridge_of("GraphConv", feat=x, weight=weight), self._norm == "both"
        name, last = ("feat", x) if weight is None else ("weight", weight)
        if self.weight is None and self.bias is not None and last.shape[-1:] != self.bias.shape:
            raise ArgumentError(
                f"GraphConv: {name} has shape {tuple(last.shape)}, but the bias needs a width of "
                f"{self.bias.shape[0]}. Change out_feats, or build the layer with bias=False."
            )
        norms = (
            relation.norm(bridge, "out", x, root=root) if self._norm in ("both", "left") else None,
            relation.norm(bridge, "in", x, root=root) if self._norm in ("both", "right") else None,
        )
        # Aggregate on whichever side of the product is narrower.
        if weight is not None and self._in_feats <= self._out_feats:
            out = matmul(aggregate(self, relation, x, edge_weight, "sum", norms), weight, self.bias)
        else:
            out = aggregate(
                self, relation, x if weight is None else matmul(x, weight), edge_weight, "sum", norms
            )
            out = out if self.bias is None else out + rounded(self.bias, out)
        return out if self._activation is None else self._activation(out)

    def extra_repr(self) -> str:
        return f"in={self._in_feats}, out={self._out_feats}, normalization={self._norm}"


class SAGEConv(GraphLayer):
    """GraphSAGE: `fc_self(feat[v]) + fc_neigh(aggregate)`, then `activation`, then `norm`.

    The `aggregator_type` "mean" averages the neighbours, and "pool" takes the maximum of their
    `relu(fc_pool(feat))`. "lstm" is the last state of `lstm` on them, in the order of their edges' ids.
    "gcn" is `fc_neigh` of the mean over the neighbours and the node, plus `bias`.
    """

    def __init__(
        self, in_feats: Widths, out_feats: int, aggregator_type: str, feat_drop: float = 0.0,
        bias: bool = True, norm: Function | None = None, activation: Function | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        check_choice("SAGEConv", "aggregator_type", aggregator_type, ("mean", "gcn", "pool", "lstm"))
        self._in_src_feats, self._in_dst_feats = both(in_feats)
        self._out_feats, self._aggre_type = out_feats, aggregator_type
        self.norm, self.feat_drop = function(self, "norm", norm), dropout_layer(self, "feat_drop", feat_drop)
        self.activation = function(self, "activation", activation)
        if aggregator_type == "pool":
            self.fc_pool = self._kit.Linear(self._in_src_feats, self._in_src_feats)
        if aggregator_type == "lstm":
            self.lstm = self._kit.LSTM(self._in_src_feats, self._in_src_feats, batch_first=True)
        self.fc_neigh = self._kit.Linear(self._in_src_feats, out_feats, bias=False)
        if aggregator_type == "gcn":
            self.register_parameter("bias", self._parameter((out_feats,)) if bias else None)
        else:
            self.fc_self = self._kit.Linear(self._in_dst_feats, out_feats, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weights afresh (Xavier uniform, gain √2)."""
        if self._aggre_type == "lstm":
            self.lstm.reset_parameters()
        for name in ("fc_pool", "fc_self", "fc_neigh"):
            if hasattr(self, name):
                self._init.xavier_uniform_(getattr(self, name).weight, gain=RELU_GAIN)
        if self._aggre_type == "gcn" and self.bias is not None:
            self._init.zeros_(self.bias)

    def forward(self, graph: Graph, feat: Any, edge_weight: Array | None = None) -> Array:
        """`feat` (sources, in), or a (source, destination) pair, to (destinations, out)."""
        relation, src, dst = self._ends(graph, feat)
        src, dst = self.feat_drop(src), None if dst is None else self.feat_drop(dst)
        # A linear aggregate is taken on the narrower side of `fc_neigh`.
        early = self._in_src_feats > self._out_feats and self._aggre_type in ("mean", "gcn")
        if self._aggre_type == "gcn":
            check_same_width(self, src, dst)
            if early:
                src, dst = self.fc_neigh(src), None if dst is None else self.fc_neigh(dst)
            out = _mean_with_own(self, relation, src, destinations(relation, src, dst), edge_weight)
            out = out if early else self.fc_neigh(out)
            out = out if self.bias is None else out + rounded(self.bias, out)
        else:
            if self._aggre_type == "pool":
                near = aggregate(self, relation, relu(self.fc_pool(src)), edge_weight, "max")
            elif self._aggre_type == "lstm":
                near = _last_states(
                    self, relation, matrix(self, "feat", src, self._in_src_feats), edge_weight
                )
            else:
                near = aggregate(self, relation, self.fc_neigh(src) if early else src, edge_weight, "mean")
            out = linear_plus(
                self.fc_self, destinations(relation, src, dst), near if early else self.fc_neigh(near)
            )
        out = out if self.activation is None else self.activation(out)
        return out if self.norm is None else self.norm(out)


class _Isomorphism(GraphLayer):
    def __init__(self, apply_func: Function | None, init_eps: float, learn_eps: bool) -> None:
        super().__init__()
        self.apply_func = function(self, "apply_func", apply_func)
        self._init_eps = number(self, "init_eps", init_eps)
        add_scalar(self, "eps", learn_eps)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set `eps` back to `init_eps`. `apply_func` is left to its owner."""
        self._init.constant_(self.eps, self._init_eps)

    def _update(self, own: Array, near: Array) -> Array:
        out = (1 + self.eps) * own + near
        return out if self.apply_func is None else self.apply_func(out)


class GINConv(_Isomorphism):
    """Graph isomorphism: `apply_func((1 + eps) * feat[v] + aggregate)`, by "sum", "mean" or "max"."""

    def __init__(
        self, apply_func: Function | None = None, aggregator_type: str = "sum", init_eps: float = 0,
        learn_eps: bool = False, activation: Function | None = None,
    ) -> None:  # fmt: skip
        super().__init__(apply_func, init_eps, learn_eps)
        check_choice("GINConv", "aggregator_type", aggregator_type, ("sum", "mean", "max"))
        self._aggregator_type, self.activation = aggregator_type, function(self, "activation", activation)

    def forward(self, graph: Graph, feat: Any, edge_weight: Array | None = None) -> Array:
        """`feat` (sources, ...), or a (source, destination) pair, to (destinations, ...)."""
        relation, src, dst = self._ends(graph, feat)
        check_same_width(self, src, dst)
        near = aggregate(self, relation, src, edge_weight, self._aggregator_type)
        out = self._update(destinations(relation, src, dst), near)
        return out if self.activation is None else self.activation(out)


class GINEConv(_Isomorphism):
    """`GINConv` with edge features: `apply_func((1 + eps) * feat[v] + sum(relu(feat[u] + edge_feat[e])))`."""

    def __init__(
        self, apply_func: Function | None = None, init_eps: float = 0, learn_eps: bool = False
    ) -> None:
        super().__init__(apply_func, init_eps, learn_eps)

    def forward(self, graph: Graph, node_feat: Any, edge_feat: Array) -> Array:
        """`node_feat` (sources, D), or a pair, and `edge_feat` (edges, D) to (destinations, ...)."""
        relation, src, dst = self._ends(graph, node_feat)
        check_same_width(self, src, dst)
        joined = send(
            "GINEConv", relation, "add", src, edge_feat, "ue", None, names=("node_feat", "edge_feat")
        )
        near = send("GINEConv", relation, "copy", relu(joined), None, "e", "sum")
        return self._update(destinations(relation, src, dst), near)
