"""Graph attention layers on the fused ops, with DGL's arguments and keys."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from nervure._op import Array
from nervure.graph._attention import dot_attention, gat_attention, gatv2_attention
from nervure.graph._graph import Graph
from nervure.nn._graph_layer import (
    RELU_GAIN,
    NeedsInEdges,
    Widths,
    add_scalar,
    both,
    check_same_width,
    destinations,
    dropout_layer,
)
from nervure.nn._settings import function, number, size

__all__ = ["AGNNConv", "DotGatConv", "GATConv", "GATv2Conv"]


class _MultiHead(NeedsInEdges):
    """Axes between the first and the last of the features count as more heads, with the same parameters."""

    def __init__(self, in_feats: Widths, out_feats: int, num_heads: int, allow_zero_in_degree: bool) -> None:
        super().__init__(allow_zero_in_degree)
        self._in_src_feats, self._in_dst_feats = both(in_feats)
        self._out_feats = size(self, "out_feats", out_feats)
        self._num_heads = size(self, "num_heads", num_heads)

    def _add_projections(self, in_feats: Widths) -> None:
        width = self._out_feats * self._num_heads
        names = ("fc_src", "fc_dst") if isinstance(in_feats, tuple) else ("fc",)
        for name, inputs in zip(names, both(in_feats), strict=False):
            setattr(self, name, self._kit.Linear(inputs, width, bias=False))

    def _project(self, src: Array, dst: Array | None, relation: Any) -> tuple[Array, Array | None]:
        """Both ends as (nodes, heads, out). None stands for the first rows of the sources'."""
        for_src, for_dst = (self.fc, self.fc) if hasattr(self, "fc") else (self.fc_src, self.fc_dst)
        if for_dst is not for_src:
            dst = destinations(relation, src, dst)
        return self._heads(for_src(src)), None if dst is None else self._heads(for_dst(dst))

    def _heads(self, x: Array) -> Array:
        return x.reshape(x.shape[0], math.prod(x.shape[1:]) // self._out_feats, self._out_feats)

    def _repeated(self, vector: Array | None, feat: Array) -> Array | None:
        if vector is None or feat.ndim == 2:
            return vector
        return self._xp.concat([vector.reshape(-1)] * math.prod(feat.shape[1:-1]))

    def _finish(self, result: Any, feat: Array, residual: Array | None, activation: Any) -> Any:
        out, weights = result if isinstance(result, tuple) else (result, None)
        heads = (*feat.shape[1:-1], self._num_heads)
        out = out.reshape(out.shape[0], *heads, self._out_feats)
        out = out if residual is None else out + residual.reshape(out.shape)
        out = out if activation is None else activation(out)
        return out if weights is None else (out, weights.reshape(weights.shape[0], *heads, 1))


class _Additive(_MultiHead):
    def _add_options(self, feat_drop: float, attn_drop: float, slope: float, activation: Any) -> None:
        self.feat_drop = dropout_layer(self, "feat_drop", feat_drop)
        self.attn_drop = dropout_layer(self, "attn_drop", attn_drop)
        self.leaky_relu = self._kit.LeakyReLU(number(self, "negative_slope", slope))
        self.activation = function(self, "activation", activation)

    def _add_residual(self, inputs: int, residual: bool, bias: bool) -> None:
        width = self._out_feats * self._num_heads
        projected = residual and inputs != width
        self.res_fc = (
            self._kit.Linear(inputs, width, bias=bias)
            if projected
            else self._kit.Identity()
            if residual
            else None
        )

    def _reset(self, *members: Any) -> None:
        """Xavier normal, gain √2, for parameters and the weights of linear layers. Biases become zero."""
        for member in members:
            if hasattr(member, "weight") or hasattr(member, "shape"):
                self._init.xavier_normal_(getattr(member, "weight", member), gain=RELU_GAIN)
            if getattr(member, "bias", None) is not None:
                self._init.zeros_(member.bias)

    def _attend(
        self, attention: Any, graph: Graph, feat: Any, vectors: tuple[Array, ...], bias: Array, **options: Any
    ) -> Any:
        relation, src, dst = self._ends(graph, feat)
        src, dst = self.feat_drop(src), None if dst is None else self.feat_drop(dst)
        result = attention(
            graph,
            *self._project(src, dst, relation),
            *[self._repeated(vector, src) for vector in vectors],
            negative_slope=self.leaky_relu.negative_slope,
            dropout=self.attn_drop.p if self.attn_drop.training else 0.0,
            bias=self._repeated(bias, src),
            **options,
        )
        residual = None if self.res_fc is None else self.res_fc(destinations(relation, src, dst))
        return self._finish(result, src, residual, self.activation)


class GATConv(_Additive):
    """Graph attention (Veličković et al.): `gat_attention` on `fc(feat)`, plus a residual and a bias.

    A pair of `in_feats` gives each end its own projection, `fc_src` and `fc_dst`.
    """

    def __init__(
        self, in_feats: Widths, out_feats: int, num_heads: int, feat_drop: float = 0.0,
        attn_drop: float = 0.0, negative_slope: float = 0.2, residual: bool = False,
        activation: Callable[[Array], Array] | None = None, allow_zero_in_degree: bool = False,
        bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(in_feats, out_feats, num_heads, allow_zero_in_degree)
        self._add_projections(in_feats)
        self._add_options(feat_drop, attn_drop, negative_slope, activation)
        self.attn_l, self.attn_r = (self._parameter((1, num_heads, out_feats)) for _ in range(2))
        self._add_residual(both(in_feats)[1], residual, bias)
        # A projected residual brings the bias.
        self.has_linear_res = hasattr(self.res_fc, "weight")
        self.has_explicit_bias = own_bias = bool(bias) and not self.has_linear_res
        self.register_parameter("bias", self._parameter((num_heads * out_feats,)) if own_bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weights afresh (Xavier normal, gain √2), and zero the biases."""
        projections = [self.fc] if hasattr(self, "fc") else [self.fc_src, self.fc_dst]
        self._reset(*projections, self.attn_l, self.attn_r, self.res_fc)
        if self.bias is not None:
            self._init.zeros_(self.bias)

    def forward(
        self, graph: Graph, feat: Any, edge_weight: Array | None = None, get_attention: bool = False
    ) -> Any:
        """(sources, in), or a pair, to (destinations, heads, out); if asked, weights (edges, heads, 1)."""
        vectors = self.attn_l, self.attn_r
        return self._attend(
            gat_attention,
            graph,
            feat,
            vectors,
            self.bias,
            edge_weight=edge_weight,
            get_attention=get_attention,
        )


class GATv2Conv(_Additive):
    """GATv2 (Brody et al.): `gatv2_attention` on `fc_src(feat)` and `fc_dst(feat)`, plus a residual."""

    def __init__(
        self, in_feats: Widths, out_feats: int, num_heads: int, feat_drop: float = 0.0,
        attn_drop: float = 0.0, negative_slope: float = 0.2, residual: bool = False,
        activation: Callable[[Array], Array] | None = None, allow_zero_in_degree: bool = False,
        bias: bool = True, share_weights: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(in_feats, out_feats, num_heads, allow_zero_in_degree)
        (in_src, in_dst), width = both(in_feats), num_heads * out_feats
        self.share_weights, self.bias = share_weights, bias
        self.fc_src = self._kit.Linear(in_src, width, bias=bias)
        shared = share_weights and not isinstance(in_feats, tuple)
        self.fc_dst = self.fc_src if shared else self._kit.Linear(in_dst, width, bias=bias)
        self.attn = self._parameter((1, num_heads, out_feats))
        self._add_options(feat_drop, attn_drop, negative_slope, activation)
        self._add_residual(in_dst, residual, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weights afresh (Xavier normal, gain √2), and zero the biases."""
        self._reset(self.fc_src, None if self.share_weights else self.fc_dst, self.attn, self.res_fc)

    def forward(self, graph: Graph, feat: Any, get_attention: bool = False) -> Any:
        """(sources, in), or a pair, to (destinations, heads, out); if asked, weights (edges, heads, 1)."""
        return self._attend(gatv2_attention, graph, feat, (self.attn,), None, get_attention=get_attention)


class DotGatConv(_MultiHead):
    """Scaled dot-product attention, in which `fc(feat)` is the query, the key and the value.

    A pair of `in_feats` gives `fc_src`, for keys and values, and `fc_dst`, for queries.
    """

    def __init__(
        self, in_feats: Widths, out_feats: int, num_heads: int, allow_zero_in_degree: bool = False
    ) -> None:
        super().__init__(in_feats, out_feats, num_heads, allow_zero_in_degree)
        self._add_projections(in_feats)

    def forward(self, graph: Graph, feat: Any, get_attention: bool = False) -> Any:
        """(sources, in), or a pair, to (destinations, heads, out); if asked, weights (edges, heads, 1)."""
        relation, src, dst = self._ends(graph, feat)
        key, query = self._project(src, dst, relation)
        return self._finish(
            dot_attention(graph, query, key, key, get_attention=get_attention), src, None, None
        )


class AGNNConv(NeedsInEdges):
    """Thekumparampil et al.'s attention, whose score is `beta` times the cosine between the two ends."""

    def __init__(
        self, init_beta: float = 1.0, learn_beta: bool = True, allow_zero_in_degree: bool = False
    ) -> None:
        super().__init__(allow_zero_in_degree)
        self._init_beta = number(self, "init_beta", init_beta)
        add_scalar(self, "beta", learn_beta)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set `beta` back to `init_beta`."""
        self._init.constant_(self.beta, self._init_beta)

    def forward(self, graph: Graph, feat: Any) -> Array:
        """`feat` (sources, ..., D), or a pair, to (destinations, ..., D)."""
        relation, src, dst = self._ends(graph, feat)
        check_same_width(self, src, dst)
        heads = math.prod(src.shape[1:-1]), src.shape[-1]

        def unit(x: Array) -> Array:
            floor = 2**-14 if x.dtype == self._xp.float16 else 1e-12  # which float16 would take for 0
            return (x / x.norm(2, -1, True).clamp(floor)).reshape(x.shape[0], *heads)

        key, value = unit(src), src.reshape(src.shape[0], *heads)
        query = self.beta * destinations(relation, key, None if dst is None else unit(dst))
        return dot_attention(graph, query, key, value, scale=1).reshape(relation.num_dst, *src.shape[1:])
