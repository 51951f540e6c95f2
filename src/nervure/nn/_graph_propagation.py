"""Layers that spread features along normalised edges, with DGL's arguments and keys."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nervure import _device
from nervure._frameworks import bridge_of, tracing
from nervure._frameworks.casts import rounded, widened
from nervure._frameworks.placement import bare, gpu_of, onto
from nervure._op import Array
from nervure._primitives.checks import check_choice
from nervure._primitives.matmul import matmul
from nervure.dense._activations import relu
from nervure.errors import ArgumentError
from nervure.graph._arguments import relation_of
from nervure.graph._generalised import send
from nervure.graph._graph import Graph
from nervure.graph._readout import members
from nervure.graph._relation import Relation
from nervure.nn._graph_layer import (
    RELU_GAIN,
    Function,
    GraphLayer,
    NeedsInEdges,
    aggregate,
    dropout_layer,
    matrix,
    one_set,
    rows_of,
)
from nervure.nn._linear import is_plain
from nervure.nn._settings import function, number, size

__all__ = ["APPNPConv", "ChebConv", "EdgeWeightNorm", "GCN2Conv", "SGConv", "TAGConv"]


def _check_positive(caller: str, weights: Array) -> None:
    message = (
        f"{caller}: edge_weight must be positive, since the norm takes roots of its sums, got {{}}. "
        "Remove those edges, or use EdgeWeightNorm('right')."
    )
    if gpu_of(weights) is not None and not tracing():
        checks = _device.load(caller, "nervure._device.checks")
        checks.later(~(bare(weights) <= 0), message.format("another at {position}"))
    elif (weights <= 0).any():
        raise ArgumentError(message.format(float(weights.detach().min())))


def _normalised(layer: Any, relation: Relation, weights: Array, norm: str = "both", eps: float = 0) -> Array:
    caller, given = type(layer).__name__, rows_of(layer, "edge_weight", weights, relation, "e")
    weights = widened(given)  # their sums are degrees
    if weights.ndim != 1:
        raise ArgumentError(f"{caller}: edge_weight must have shape (edges,), got {tuple(weights.shape)}.")
    if norm == "both":
        _check_positive(caller, weights)

    def totals(edges: Relation, end: str) -> Array:  # one for each edge, so that none is an empty sum
        sums = send(caller, edges, "copy", weights, None, "e", "sum", names=("edge_weight", ""))
        return send(caller, relation, "copy", sums + eps, None, end, None)

    if norm != "both":
        return given if norm == "none" else rounded(weights / totals(relation, "v"), given)
    relation.lists(bridge_of(caller, edge_weight=weights), "out")  # the reversed relation inherits it
    return rounded(weights * totals(relation.reversed(), "u") ** -0.5 * totals(relation, "v") ** -0.5, given)


def _step(layer: Any, relation: Relation, like: Array, edge_weight: Array | None) -> Function:
    """One step along the edges. Without weights, both ends are divided by the root of their in-degree."""
    if edge_weight is not None:
        weights = _normalised(layer, relation, edge_weight)
        return lambda x: aggregate(layer, relation, x, weights, "sum")
    norm = relation.norm(bridge_of("layer", feat=like), "in", like, root=True)
    return lambda x: aggregate(layer, relation, x, None, "sum", (norm, norm))


def _nodes(layer: Any, graph: Graph, feat: Array, width: int | None = None) -> tuple[Relation, Array]:
    relation, x, dst = layer._ends(graph, feat, needs_dst=False)
    one_set(layer, relation, dst)
    if width is not None and x.shape[-1] != width:
        raise ArgumentError(
            f"{type(layer).__name__}: feat must have shape (nodes, {width}), got {tuple(x.shape)}."
        )
    return relation, x


class EdgeWeightNorm(GraphLayer):
    """Edge weights over their sums, for `GraphConv(norm="none")`. `eps` is added to each sum.

    "right" divides by the sum into the destination; "both" by its root and that of the sum out of the source.
    """

    def __init__(self, norm: str = "both", eps: float = 0.0) -> None:
        super().__init__()
        check_choice("EdgeWeightNorm", "norm", norm, ("both", "right", "none"))
        self._norm, self._eps = norm, number(self, "eps", eps)

    def forward(self, graph: Graph, edge_weight: Array) -> Array:
        """(edges,) to (edges,)."""
        return _normalised(self, relation_of("EdgeWeightNorm", graph), edge_weight, self._norm, self._eps)


class SGConv(NeedsInEdges):
    """Wu et al.'s convolution: `fc(norm(Â^k feat))`. If `cached`, `fc`'s first input is used ever after."""

    def __init__(
        self, in_feats: int, out_feats: int, k: int = 1, cached: bool = False, bias: bool = True,
        norm: Function | None = None, allow_zero_in_degree: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(allow_zero_in_degree)
        self.fc, self.norm = self._kit.Linear(in_feats, out_feats, bias=bias), function(self, "norm", norm)
        self._k, self._cached = size(self, "k", k, 0), cached
        self._cached_h: Array | None = None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight afresh (Xavier uniform), and zero the bias."""
        self._init.xavier_uniform_(self.fc.weight)
        if self.fc.bias is not None:
            self._init.zeros_(self.fc.bias)

    def forward(self, graph: Graph, feat: Array, edge_weight: Array | None = None) -> Array:
        """`feat` (nodes, in) to (nodes, out)."""
        fc = self.fc
        relation, x = _nodes(self, graph, feat, fc.in_features if is_plain(fc) and not self.norm else None)
        if self._cached_h is not None:
            return fc(self._cached_h)
        step = _step(self, relation, x, edge_weight)
        early = self.norm is None and not self._cached and is_plain(fc) and fc.out_features < fc.in_features
        x = matmul(x, fc.weight, flip_b=True) if early else x
        for _ in range(self._k):
            x = step(x)
        if early:
            return x if fc.bias is None else x + fc.bias
        x = x if self.norm is None else self.norm(x)
        self._cached_h = x if self._cached else None
        return fc(x)


class TAGConv(GraphLayer):
    """Du et al.'s convolution: `lin` of `feat`, `Â feat`, ... and `Â^k feat` side by side."""

    def __init__(
        self, in_feats: int, out_feats: int, k: int = 2, bias: bool = True, activation: Function | None = None
    ) -> None:
        super().__init__()
        self._in_feats, self._out_feats, self._k = in_feats, out_feats, size(self, "k", k, 0)
        self._activation = function(self, "activation", activation)
        self.lin = self._kit.Linear(size(self, "in_feats", in_feats, 0) * (k + 1), out_feats, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight afresh (Xavier normal, gain √2)."""
        self._init.xavier_normal_(self.lin.weight, gain=RELU_GAIN)

    def forward(self, graph: Graph, feat: Array, edge_weight: Array | None = None) -> Array:
        """`feat` (nodes, ..., in) to (nodes, ..., out)."""
        relation, x = _nodes(self, graph, feat, self._in_feats)
        step, width, out = _step(self, relation, x, edge_weight), self._in_feats, None
        if is_plain(self.lin) and self._out_feats < width:  # Horner's rule takes the steps on the narrow side
            for hop in range(self._k, -1, -1):
                weight, bias = (
                    self.lin.weight[:, hop * width : (hop + 1) * width],
                    None if hop else self.lin.bias,
                )
                out = matmul(x, weight, bias, None if out is None else step(out), flip_b=True)
        else:
            hops = [x]
            for _ in range(self._k):
                hops.append(step(hops[-1]))
            out = self.lin(self._xp.concat(hops, axis=-1))
        return out if self._activation is None else self._activation(out)


class APPNPConv(GraphLayer):
    """Gasteiger et al.'s layer: `k` times, `h = (1 - alpha) Â h + alpha feat`, with `GraphConv`'s Â."""

    def __init__(self, k: int, alpha: float, edge_drop: float = 0.0) -> None:
        super().__init__()
        self._k, self._alpha = size(self, "k", k, 0), number(self, "alpha", alpha)
        self.edge_drop = dropout_layer(self, "edge_drop", edge_drop)

    def forward(self, graph: Graph, feat: Array, edge_weight: Array | None = None) -> Array:
        """`feat` (nodes, ...) to the same shape."""
        relation, h = _nodes(self, graph, feat)
        norms: list[Array] = [None, None]
        start, weights = self._alpha * h, None
        if edge_weight is not None:
            weights = _normalised(self, relation, edge_weight)
        else:
            norms = [relation.norm(bridge_of("layer", feat=h), side, h, root=True) for side in ("out", "in")]
            if self.edge_drop.training and self.edge_drop.p:
                weights = self._xp.ones(relation.num_edges, dtype=h.dtype, device=h.device)
        for _ in range(self._k):
            kept = None if weights is None else self.edge_drop(weights)
            h = (1 - self._alpha) * aggregate(self, relation, h, kept, "sum", norms) + start
        return h


def chebyshev(x: Array, step: Function, scale: Any, count: int) -> list[Array]:
    """The first `count` Chebyshev polynomials of `scale * (1 - step) - 1`, each applied to `x`."""
    terms, unit = [x], isinstance(scale, float) and scale == 1
    for _ in range(count - 1):
        last, twice = terms[-1], 2 if terms[1:] else 1
        term = step(last) * (-twice * scale)
        term = term if unit else term + last * (twice * (scale - 1))
        terms.append(term - terms[-2] if terms[1:] else term)
    return terms


class ChebConv(GraphLayer):
    """Defferrard et al.'s convolution: `linear` of `k` Chebyshev polynomials of the scaled Laplacian."""

    def __init__(
        self, in_feats: int, out_feats: int, k: int, activation: Function | None = relu, bias: bool = True
    ) -> None:
        super().__init__()
        self._k, self._in_feats, self._out_feats = size(self, "k", k), in_feats, out_feats
        self.activation = function(self, "activation", activation)
        self.linear = self._kit.Linear(k * size(self, "in_feats", in_feats, 0), out_feats, bias)

    def _scale(self, graph: Graph, x: Array, lambda_max: Any) -> Array:
        if not hasattr(lambda_max, "shape"):
            listed = lambda_max if isinstance(lambda_max, (list, tuple)) else [lambda_max] * graph.batch_size
            lambda_max = np.array([float(number(self, "lambda_max", value)) for value in listed])
        nodes, largest = (
            members("ChebConv", graph)[1],
            self._array(onto(lambda_max, gpu_of(x))).reshape(-1, 1),
        )
        if largest.shape[0] != nodes.num_dst:
            raise ArgumentError(
                f"ChebConv: lambda_max needs a number for each of the {nodes.num_dst} graphs in the batch, "
                f"got {largest.shape[0]}."
            )
        return send("ChebConv", nodes, "copy", 2 / self._xp.astype(largest, x.dtype), None, "v", None)

    def forward(self, graph: Graph, feat: Array, lambda_max: Any = None) -> Array:
        """`feat` (nodes, in) to (nodes, out). `lambda_max` is each member's largest eigenvalue, or 2."""
        relation, x = _nodes(self, graph, matrix(self, "feat", feat, self._in_feats))
        scale = 1.0 if lambda_max is None else self._scale(graph, x, lambda_max)
        terms = chebyshev(x, _step(self, relation, x, None), scale, self._k)
        out = self.linear(self._xp.concat(terms, axis=1))
        return out if self.activation is None else self.activation(out)


class GCN2Conv(NeedsInEdges):
    """GCNII (Chen et al.): `h = (1 - alpha) Â feat + alpha feat_0`, then `(1 - beta) h + beta h @ weight1`.

    `beta` is `log(lambda_ / layer + 1)`. Without `project_initial_features`, `feat_0` has its own `weight2`.
    """

    def __init__(
        self, in_feats: int, layer: int, alpha: float = 0.1, lambda_: float = 1,
        project_initial_features: bool = True, allow_zero_in_degree: bool = False, bias: bool = True,
        activation: Function | None = None,
    ) -> None:  # fmt: skip
        super().__init__(allow_zero_in_degree)
        if not (number(self, "layer", layer) > 0 and number(self, "lambda_", lambda_) > -layer):
            raise ArgumentError(
                f"GCN2Conv: layer counts from 1, and lambda_ must be above -layer, got {layer} and {lambda_}."
            )
        self._in_feats, self._project_initial_features, self._bias = in_feats, project_initial_features, bias
        self.alpha, self.beta = number(self, "alpha", alpha), math.log(lambda_ / layer + 1)
        self._activation, square = function(self, "activation", activation), (in_feats, in_feats)
        self.weight1 = self._parameter(square)
        self.register_parameter("weight2", None if project_initial_features else self._parameter(square))
        self.register_parameter("bias", self._parameter((in_feats,)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weights afresh (standard normal), and zero the bias."""
        for name, parameter in self.named_parameters(recurse=False):
            (self._init.zeros_ if name == "bias" else self._init.normal_)(parameter)

    def forward(self, graph: Graph, feat: Array, feat_0: Array, edge_weight: Array | None = None) -> Array:
        """`feat` and the network's first features `feat_0`, both (nodes, in), to (nodes, in)."""
        relation, x = _nodes(self, graph, matrix(self, "feat", feat, self._in_feats))
        first, rows = matrix(self, "feat_0", feat_0, self._in_feats), relation.num_dst
        first = rows_of(self, "feat_0", first[:rows] if first.shape[0] > rows else first, relation, "v")
        near, unit = (
            _step(self, relation, x, edge_weight)(x),
            self._xp.eye(self._in_feats, dtype=x.dtype, device=x.device),
        )

        def mixed(weight: Array, share: float) -> Array:  # scaling a matrix is cheaper than scaling every row
            return share * ((1 - self.beta) * unit + self.beta * weight)

        if self.weight2 is None:
            out = matmul((1 - self.alpha) * near + self.alpha * first, mixed(self.weight1, 1), self.bias)
        else:
            out = matmul(first, mixed(self.weight2, self.alpha))
            out = matmul(near, mixed(self.weight1, 1 - self.alpha), self.bias, out)
        return out if self._activation is None else self._activation(out)
