"""Layers that update a state of the edges or of the coordinates too, with DGL's arguments and keys."""

from __future__ import annotations

from typing import Any

from nervure._op import Array
from nervure._primitives.matmul import matmul
from nervure.dense._activations import leaky_relu, relu, sigmoid
from nervure.graph._generalised import send
from nervure.graph._graph import Graph
from nervure.graph._relation import Relation
from nervure.graph._softmax import normalise
from nervure.nn._graph_layer import (
    RELU_GAIN,
    Function,
    GraphLayer,
    NeedsInEdges,
    Widths,
    aggregate,
    both,
    destinations,
    dropout_layer,
    edge_matrix,
    linear_parts,
    matrix,
    refuse_own_message,
    rows_of,
    side_by_side,
)
from nervure.nn._linear import is_plain, linear_plus
from nervure.nn._settings import function, size

__all__ = ["EGATConv", "EGNNConv", "GatedGCNConv"]


class EGATConv(NeedsInEdges):
    """Kamiński et al.'s attention, whose scores are `attn` times the edges' new features.

    Those are `leaky_relu(fc_ni(nfeats[u]) + fc_nj(nfeats[v]) + fc_fij(efeats[e]) + bias)`. The attention sums
    `fc_node_src(nfeats[u])`.
    """

    def __init__(
        self, in_node_feats: Widths, in_edge_feats: int, out_node_feats: int, out_edge_feats: int,
        num_heads: int, bias: bool = True, *, allow_zero_in_degree: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(allow_zero_in_degree)
        self._in_src_node_feats, self._in_dst_node_feats = ends = both(in_node_feats)
        self._num_heads = size(self, "num_heads", num_heads)
        self._out_node_feats = size(self, "out_node_feats", out_node_feats)
        self._out_edge_feats = size(self, "out_edge_feats", out_edge_feats)
        self.fc_node_src = self._kit.Linear(ends[0], num_heads * out_node_feats, bias=False)
        self.fc_ni, self.fc_nj, self.fc_fij = (
            self._kit.Linear(inputs, num_heads * out_edge_feats, bias=False)
            for inputs in (*ends, in_edge_feats)
        )
        self.attn = self._parameter((1, num_heads, out_edge_feats))
        self.register_parameter("bias", self._parameter((num_heads * out_edge_feats,)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weights afresh (Xavier normal, gain √2), and zero the bias."""
        for linear in (self.fc_node_src, self.fc_ni, self.fc_fij, self.fc_nj):
            self._init.xavier_normal_(linear.weight, gain=RELU_GAIN)
        self._init.xavier_normal_(self.attn, gain=RELU_GAIN)
        if self.bias is not None:
            self._init.zeros_(self.bias)

    def forward(
        self, graph: Graph, nfeats: Any, efeats: Array, edge_weight: Array | None = None,
        get_attention: bool = False,
    ) -> tuple[Array, ...]:  # fmt: skip
        """The nodes (destinations, heads, out), the edges (edges, heads, out) and, if asked, the weights."""
        relation, src, dst = self._ends(graph, nfeats)
        src, heads = matrix(self, "nfeats", src, self._in_src_node_feats), self._num_heads
        own = self.fc_nj(destinations(relation, src, dst))
        own = own if self.bias is None else own + self.bias
        ends = send("EGATConv", relation, "add", self.fc_ni(src), own, "uv", None)
        edges = leaky_relu(linear_plus(self.fc_fij, edge_matrix(self, "efeats", efeats, relation), ends))
        # As one product with a block for each head, the scores need no second array as large as the edges'.
        blocks = (
            self._xp.eye(heads, dtype=edges.dtype, device=edges.device)[:, :, None] * self.attn
        ).flatten(1)
        weights = normalise("EGATConv", relation, matmul(edges, blocks, flip_b=True)[:, :, None])
        if edge_weight is not None:
            column = rows_of(self, "edge_weight", edge_weight, relation, "e")[:, None].flatten(1)
            weights = weights * matrix(self, "edge_weight", column, 1)[:, None]
        values = self.fc_node_src(src).reshape(-1, heads, self._out_node_feats)
        out = (
            aggregate(self, relation, values, weights, "sum"),
            edges.reshape(-1, heads, self._out_edge_feats),
        )
        return (*out, weights) if get_attention else out


class GatedGCNConv(GraphLayer):
    """Bresson and Laurent's layer. An edge becomes `D(feat[u]) + E(feat[v]) + C(edge_feat[e])`.

    A node becomes `A(feat[v])` plus the mean of `B(feat[u])`, weighted by the sigmoid of the new edges. Both
    then pass batch norm, the activation, the residual (if all three widths are equal) and dropout.
    """

    def __init__(
        self, input_feats: int, edge_feats: int, output_feats: int, dropout: float = 0,
        batch_norm: bool = True, residual: bool = True, activation: Function | None = relu,
    ) -> None:  # fmt: skip
        super().__init__()
        self.dropout, self.batch_norm = dropout_layer(self, "dropout", dropout), batch_norm
        self.residual = residual and input_feats == edge_feats == output_feats
        self.A, self.B, self.D, self.E = (self._kit.Linear(input_feats, output_feats) for _ in range(4))
        self.C = self._kit.Linear(edge_feats, output_feats)
        self.bn_node, self.bn_edge = (self._kit.BatchNorm1d(output_feats) for _ in range(2))
        self.activation = function(self, "activation", activation)

    def _finish(self, new: Array, old: Array, norm: Any) -> Array:
        new = norm(new) if self.batch_norm else new
        new = new if self.activation is None else self.activation(new)
        return self.dropout(old + new if self.residual else new)

    def forward(self, graph: Graph, feat: Any, edge_feat: Array) -> tuple[Array, Array]:
        """`feat` (sources, in), or a pair, and `edge_feat` (edges, edge_in) to new features of both."""
        relation, src, dst = self._ends(graph, feat)
        src, edge_feat = matrix(self, "feat", src), edge_matrix(self, "edge_feat", edge_feat, relation)
        own = destinations(relation, src, dst)
        ends = send("GatedGCNConv", relation, "add", self.D(src), self.E(own), "uv", None)
        edges = linear_plus(self.C, edge_feat, ends)
        gates = sigmoid(edges)
        total = send("GatedGCNConv", relation, "copy", gates, None, "e", "sum")
        nodes = linear_plus(
            self.A, own, aggregate(self, relation, self.B(src), gates, "sum") / (total + 1e-6)
        )
        return self._finish(nodes, own, self.bn_node), self._finish(edges, edge_feat, self.bn_edge)


class EGNNConv(GraphLayer):
    """Satorras et al.'s equivariant layer. A message is `edge_mlp` of both ends and their squared distance.

    `node_mlp` updates a node from the sum of its messages. It moves by the mean of `coord_mlp(message)` times
    the unit vector towards the source, which at distance 0 is 0 and has no gradient.
    """

    def __init__(self, in_size: int, hidden_size: int, out_size: int, edge_feat_size: int = 0) -> None:
        super().__init__()
        self.in_size, self.hidden_size = (
            size(self, "in_size", in_size, 0),
            size(self, "hidden_size", hidden_size),
        )
        self.out_size, self.edge_feat_size = out_size, size(self, "edge_feat_size", edge_feat_size, 0)
        kit, silu = self._kit, self._kit.SiLU()

        def perceptron(inputs: int, outputs: int, bias: bool = True) -> tuple[Any, ...]:
            return kit.Linear(inputs, hidden_size), silu, kit.Linear(hidden_size, outputs, bias)

        self.edge_mlp = kit.Sequential(*perceptron(2 * in_size + 1 + edge_feat_size, hidden_size), silu)
        self.node_mlp = kit.Sequential(*perceptron(in_size + hidden_size, out_size))
        self.coord_mlp = kit.Sequential(*perceptron(hidden_size, 1, False))

    def _messages(self, relation: Relation, src: Array, dst: Array, edge: Array) -> Array:
        mlp = self.edge_mlp
        if (
            type(mlp) is not self._kit.Sequential
            or mlp._forward_hooks
            or mlp._forward_pre_hooks
            or not is_plain(mlp[0])
        ):
            return mlp(side_by_side(self, relation, src, dst, edge))
        # The first layer is linear, so it meets each node once instead of once for each edge.
        first, *rest = mlp
        theirs, mine, for_edge = linear_parts(first, src, dst)
        out = matmul(
            edge, for_edge, None, send("EGNNConv", relation, "add", theirs, mine, "uv", None), flip_b=True
        )
        for step in rest:
            out = step(out)
        return out

    def forward(
        self, graph: Graph, node_feat: Array, coord_feat: Array, edge_feat: Array | None = None
    ) -> tuple[Array, Array]:
        """`node_feat` (nodes, in) and `coord_feat` (nodes, D) to (nodes, out) and new coordinates."""
        refuse_own_message(self)
        (relation, h, _), xp = self._ends(graph, matrix(self, "node_feat", node_feat, self.in_size)), self._xp
        places = rows_of(self, "coord_feat", matrix(self, "coord_feat", coord_feat), relation, "u")
        own, own_places = destinations(relation, h, None), destinations(relation, places, None)
        gaps = send("EGNNConv", relation, "sub", places, own_places, "uv", None, names=("coord_feat", ""))
        edge = squares = send("EGNNConv", relation, "dot", gaps, gaps, "ee", None)
        if self.edge_feat_size:
            given = edge_matrix(self, "edge_feat", edge_feat, relation, self.edge_feat_size)
            edge = xp.concat([squares, given], axis=1)
        messages, apart = self._messages(relation, h, own, edge), squares != 0
        pulls = xp.where(apart, self.coord_mlp(messages) * xp.where(apart, squares, 1.0) ** -0.5, 0.0)
        near = send("EGNNConv", relation, "copy", messages, None, "e", "sum")
        moves = send("EGNNConv", relation, "mul", gaps, pulls, "ee", "mean")
        return self.node_mlp(xp.concat([own, near], axis=1)), own_places + moves
