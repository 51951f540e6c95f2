"""Layers that give one row for each member of a batched graph, with DGL's arguments and keys."""

from __future__ import annotations

from typing import Any

from nervure._frameworks import bridge_of
from nervure._frameworks.casts import widened
from nervure._frameworks.eager import eager
from nervure._frameworks.placement import bare, namespace_of
from nervure._op import Array
from nervure.dense._embedding import embedding
from nervure.errors import ArgumentError
from nervure.graph._attention import attention_on
from nervure.graph._generalised import send
from nervure.graph._graph import Graph
from nervure.graph._readout import members
from nervure.graph._relation import Relation
from nervure.graph._softmax import normalise
from nervure.nn._graph_layer import Function, GraphLayer, matrix, rows_of
from nervure.nn._settings import function, size

__all__ = [
    "AvgPooling",
    "GlobalAttentionPooling",
    "MaxPooling",
    "Set2Set",
    "SortPooling",
    "SumPooling",
    "WeightAndSum",
]


def _members(layer: Any, graph: Graph, feat: Array) -> tuple[Relation, Array]:
    """An edge from each node to its member of the batch, and `feat` in the layer's engine."""
    relation = members(type(layer).__name__, graph)[1]
    return relation, rows_of(layer, "feat", feat, relation, "u")


def _weighted_sum(layer: Any, relation: Relation, feat: Array, weights: Array) -> Array:
    return send(type(layer).__name__, relation, "mul", feat, weights, "ee", "sum", names=("feat", "weights"))


class _Pooling(GraphLayer):
    _reducer: str

    def __init__(self) -> None:
        super().__init__()

    def forward(self, graph: Graph, feat: Array) -> Array:
        """`feat` (nodes, ...) to (members, ...). A member without nodes gives 0."""
        relation, feat = _members(self, graph, feat)
        return send(type(self).__name__, relation, "copy", feat, None, "e", self._reducer, names=("feat", ""))


class SumPooling(_Pooling):
    """The sum of each member's nodes."""

    _reducer = "sum"


class AvgPooling(_Pooling):
    """The mean of each member's nodes."""

    _reducer = "mean"


class MaxPooling(_Pooling):
    """The maximum of each member's nodes, column by column."""

    _reducer = "max"


@eager
def _top_rows(relation: Relation, feat: Array, k: int) -> Array:
    """Each member's `k` rows that reach highest, as (members, k). The row after the last is padding."""
    bridge, ptr, rows = bridge_of("SortPooling", feat=feat), relation.derived["in"][0], len(feat)
    xp, values = namespace_of(ptr), bare(bridge.constant(widened(feat)))
    order = xp.argsort(-(xp.max(values, axis=1) if feat.shape[1] else xp.sum(values, axis=1)), stable=True)
    order = order[xp.argsort(relation.ends[1][order], stable=True)]
    order = xp.concat([order, xp.full((1,), rows, device=ptr.device)])
    slots = ptr[:-1, None] + xp.arange(k, device=ptr.device)
    return bridge.from_numpy(order[xp.where(slots < ptr[1:, None], slots, rows)])


class SortPooling(GraphLayer):
    """Sorts each node's row, and joins a member's `k` rows that end highest. Missing rows are 0."""

    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = size(self, "k", k)

    def forward(self, graph: Graph, feat: Array) -> Array:
        """`feat` (nodes, D) to (members, k · D)."""
        (relation, feat), xp = _members(self, graph, matrix(self, "feat", feat)), self._xp
        padded = xp.concat([feat, xp.zeros((1, feat.shape[1]), dtype=feat.dtype, device=feat.device)])
        return xp.sort(embedding(_top_rows(relation, feat, self.k), padded), axis=-1).flatten(1)


class GlobalAttentionPooling(GraphLayer):
    """The sum of `feat_nn(feat)`, weighted by the softmax of `gate_nn(feat)` over each member's nodes."""

    def __init__(self, gate_nn: Function, feat_nn: Function | None = None) -> None:
        super().__init__()
        self.gate_nn = function(self, "gate_nn", gate_nn, optional=False)
        self.feat_nn = function(self, "feat_nn", feat_nn)

    def forward(self, graph: Graph, feat: Array, get_attention: bool = False) -> Any:
        """`feat` (nodes, ..., D) to (members, ..., out); if asked, the weights (nodes, ..., 1)."""
        relation, feat = _members(self, graph, feat)
        gate = self.gate_nn(feat)
        if gate.ndim < 2 or gate.shape[-1] != 1:
            raise ArgumentError(
                f"GlobalAttentionPooling: gate_nn must give shape (nodes, 1), got {tuple(gate.shape)}."
            )
        weights = normalise("GlobalAttentionPooling", relation, gate)
        out = _weighted_sum(self, relation, feat if self.feat_nn is None else self.feat_nn(feat), weights)
        return (out, weights) if get_attention else out


class Set2Set(GraphLayer):
    """Vinyals et al.'s readout: `n_iters` times, `lstm` gives a query that attends over a member's nodes."""

    def __init__(self, input_dim: int, n_iters: int, n_layers: int) -> None:
        super().__init__()
        self.input_dim, self.output_dim = size(self, "input_dim", input_dim), 2 * input_dim
        self.n_iters, self.n_layers = size(self, "n_iters", n_iters, 0), size(self, "n_layers", n_layers)
        self.lstm = self._kit.LSTM(self.output_dim, input_dim, n_layers)
        self.reset_parameters()

    def forward(self, graph: Graph, feat: Array) -> Array:
        """`feat` (nodes, D) to (members, 2 · D): the last query, and what it read."""
        relation, feat = _members(self, graph, matrix(self, "feat", feat, self.input_dim))
        out, state = (
            self._xp.zeros((relation.num_dst, self.output_dim), dtype=feat.dtype, device=feat.device),
            None,
        )
        for _ in range(self.n_iters):
            query, state = self.lstm(out[None], state)
            inputs = query.reshape(relation.num_dst, 1, self.input_dim), None, feat[:, None], None, None
            read = attention_on("dot", relation, inputs, 1.0, 0.0, None, None, False)
            out = self._xp.concat([inputs[0], read], axis=2).flatten(1)
        return out

    def extra_repr(self) -> str:
        return f"n_iters={self.n_iters}"


class WeightAndSum(GraphLayer):
    """The sum of each member's nodes, each times `atom_weighting` of it: a linear layer and a sigmoid."""

    def __init__(self, in_feats: int) -> None:
        super().__init__()
        self.in_feats = in_feats
        self.atom_weighting = self._kit.Sequential(self._kit.Linear(in_feats, 1), self._kit.Sigmoid())

    def forward(self, g: Graph, feats: Array) -> Array:
        """`feats` (nodes, in) to (members, in)."""
        relation, feats = _members(self, g, feats)
        return _weighted_sum(self, relation, feats, self.atom_weighting(feats))
