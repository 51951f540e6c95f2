"""Graph convolutions on a dense adjacency matrix, in which a row is a destination and a column a source."""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure._frameworks import bridge_of
from nervure._frameworks.casts import is_half, rounded, widened
from nervure._op import Array
from nervure._primitives.checks import check_choice
from nervure._primitives.matmul import matmul
from nervure.errors import ArgumentError
from nervure.nn._graph_layer import RELU_GAIN, Function, dropout_layer, matrix
from nervure.nn._graph_propagation import chebyshev
from nervure.nn._module import Module
from nervure.nn._settings import function, number, size

__all__ = ["DenseChebConv", "DenseGraphConv", "DenseSAGEConv"]


class _Dense(Module):
    def __init__(self, in_feats: int, out_feats: int) -> None:
        super().__init__()
        self._in_feats, self._out_feats = in_feats, out_feats

    def _inputs(self, adj: Array, src: Array, dst: Array | None = None) -> tuple[Array, Array]:
        """`adj` in the features' dtype, and the sources' features."""
        adj, src = matrix(self, "adj", adj), matrix(self, "feat", src, self._in_feats)
        rows = adj.shape[0] if dst is None else matrix(self, "feat", dst, self._in_feats).shape[0]
        if tuple(adj.shape) != (rows, src.shape[0]):
            raise ArgumentError(
                f"{type(self).__name__}: adj must have a row for each destination and a column for each "
                f"source, {(rows, src.shape[0])}, got shape {tuple(adj.shape)}."
            )
        return self._xp.astype(adj, src.dtype, copy=False), src

    def _degrees(self, adj: Array, axis: int) -> Array:
        """The sums along an axis, as a column that is never in half precision."""
        return (self._xp.sum(adj, axis=axis, dtype=self._xp.float32) if is_half(adj) else adj.sum(axis))[
            :, None
        ]


class DenseGraphConv(_Dense):
    """`GraphConv` with the `norm` "both", "right" or "none". Degrees are sums of `adj`, and at least 1."""

    def __init__(
        self, in_feats: int, out_feats: int, norm: str = "both", bias: bool = True,
        activation: Function | None = None,
    ) -> None:  # fmt: skip
        super().__init__(in_feats, out_feats)
        check_choice("DenseGraphConv", "norm", norm, ("both", "right", "none"))
        self._norm, self._activation = norm, function(self, "activation", activation)
        self.weight = self._parameter((in_feats, out_feats))
        self.register_parameter("bias", self._parameter((out_feats,)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight afresh (Xavier uniform), and zero the bias."""
        self._init.xavier_uniform_(self.weight)
        if self.bias is not None:
            self._init.zeros_(self.bias)

    def forward(self, adj: Array, feat: Array) -> Array:
        """`adj` (destinations, sources) and `feat` (sources, in) to (destinations, out)."""
        (adj, x), early = self._inputs(adj, feat), self._in_feats > self._out_feats
        x = matmul(x, self.weight) if early else x
        x = matmul(adj, x * rounded(self._degrees(adj, 0).clamp(1) ** -0.5, x) if self._norm == "both" else x)
        if self._norm != "none":
            x = x * rounded(self._degrees(adj, 1).clamp(1) ** (-0.5 if self._norm == "both" else -1), x)
        out = x if early else matmul(x, self.weight)
        out = out if self.bias is None else out + rounded(self.bias, out)
        return out if self._activation is None else self._activation(out)


class DenseSAGEConv(_Dense):
    """`SAGEConv` with the "gcn" aggregator: `fc((adj @ feat + feat) / (adj.sum(1) + 1))`."""

    def __init__(
        self, in_feats: int, out_feats: int, feat_drop: float = 0.0, bias: bool = True,
        norm: Function | None = None, activation: Function | None = None,
    ) -> None:  # fmt: skip
        super().__init__(in_feats, out_feats)
        self._norm, self.feat_drop = function(self, "norm", norm), dropout_layer(self, "feat_drop", feat_drop)
        self.activation = function(self, "activation", activation)
        self.fc = self._kit.Linear(in_feats, out_feats, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight afresh (Xavier uniform, gain √2)."""
        self._init.xavier_uniform_(self.fc.weight, gain=RELU_GAIN)

    def forward(self, adj: Array, feat: Any) -> Array:
        """`adj` (destinations, sources) and `feat` (nodes, in), or a pair, to (destinations, out)."""
        src, dst = feat if isinstance(feat, tuple) else (feat, feat)
        adj, src = self._inputs(adj, src, dst)
        src = self.feat_drop(src)
        dst = self.feat_drop(dst) if isinstance(feat, tuple) else src
        total = matmul(adj, src, None, dst)
        out = self.fc(rounded(total / (self._degrees(adj, 1) + 1), total))
        out = out if self.activation is None else self.activation(out)
        return out if self._norm is None else self._norm(out)


class DenseChebConv(_Dense):
    """`ChebConv` with no activation. `W` (k, in, out) has a matrix for each polynomial."""

    def __init__(self, in_feats: int, out_feats: int, k: int, bias: bool = True) -> None:
        super().__init__(in_feats, out_feats)
        self._k, self.W = size(self, "k", k), self._parameter((k, in_feats, out_feats))
        self.register_parameter("bias", self._parameter((out_feats,)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw each matrix afresh (Xavier normal, gain √2), and zero the bias."""
        for index in range(self._k):
            self._init.xavier_normal_(self.W.detach()[index], gain=RELU_GAIN)
        if self.bias is not None:
            self._init.zeros_(self.bias)

    def forward(self, adj: Array, feat: Array, lambda_max: Any = None) -> Array:
        """`adj` (nodes, nodes) and `feat` (nodes, in) to (nodes, out).

        By default `lambda_max` is the largest real part of the Laplacian's eigenvalues, taken as a constant.
        """
        adj, x = self._inputs(adj, feat, feat)
        norm = rounded(self._degrees(adj, 1).clamp(1) ** -0.5, x)
        if lambda_max is None:
            scaled = bridge_of("DenseChebConv", adj=adj).to_numpy(widened(norm) * adj * norm.T)
            lambda_max = float((1 - np.linalg.eigvals(scaled).real).max(initial=0)) or 2.0
        scale = 2 / self._array(number(self, "lambda_max", lambda_max))
        terms = chebyshev(x, lambda h: norm * matmul(adj, norm * h), scale, self._k)
        return matmul(self._xp.concat(terms, axis=1), self.W.flatten(0, 1), self.bias)
