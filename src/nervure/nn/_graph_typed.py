"""Layers with a matrix for each type of row or edge, with DGL's arguments and keys."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

from nervure._frameworks import bridge_of
from nervure._frameworks.casts import rounded
from nervure._frameworks.placement import arange, gpu_of, namespace_of
from nervure._op import Array
from nervure._primitives.checks import check_choice
from nervure._primitives.matmul import matmul
from nervure.dense._activations import sigmoid
from nervure.dense._embedding import embedding
from nervure.errors import ArgumentError
from nervure.graph import function as fn
from nervure.graph._arguments import check_floats
from nervure.graph._attention import attention_on
from nervure.graph._generalised import send
from nervure.graph._graph import Graph
from nervure.graph._messages import contract
from nervure.graph._relation import Relation
from nervure.graph._segments import gather_mm, multiply_groups
from nervure.nn._graph_kinds import checked_kinds, pairs, whole_numbers
from nervure.nn._graph_layer import (
    RELU_GAIN,
    Function,
    GraphLayer,
    aggregate,
    destinations,
    dropout_layer,
    matrix,
    one_set,
    refuse_own_message,
    reset_children,
    rows_of,
)
from nervure.nn._module import Module
from nervure.nn._settings import function, size

__all__ = ["GatedGraphConv", "HGTConv", "RelGraphConv", "TypedLinear"]

_SMALL_BLOCK = 32 * 32  # entries, up to which gathering a block's rows for BLAS does not pay


def _typed_product(caller: str, x: Array, weight: Array, kinds: Array) -> Array:
    """Each row of `x` (N, B·I) times the B diagonal blocks of its type in `weight` (R, B, I, O)."""
    bridge, rows, (count, blocks, inputs, outputs) = (
        bridge_of(caller, x=x, W=weight),
        len(kinds),
        weight.shape,
    )
    x = x.reshape(rows, blocks * inputs)  # the kernels trust these sizes, and a sub-layer may be the user's
    check_floats(caller, bridge, {"x": x, "W": weight}, ("x", "W"))
    if blocks > 1 and inputs * outputs > _SMALL_BLOCK:
        first = namespace_of(kinds).astype(kinds, namespace_of(kinds).int64)[:, None] * blocks
        index = bridge.from_numpy((first + arange(blocks, gpu_of(kinds))).reshape(-1))
        out = gather_mm(x.reshape(-1, inputs), weight.reshape(-1, inputs, outputs), idx_b=index)
        return out.reshape(rows, blocks * outputs)
    groups = Relation(kinds, kinds, count, count).edges(bridge, by_dst=True, by_src=False)
    if blocks == 1:
        return bridge.run(multiply_groups, (x, weight.reshape(count, inputs, outputs), groups), {})
    out = contract("mul", x.reshape(rows, blocks, inputs, 1), weight, groups, "ev", "e", (blocks, 1, outputs))
    return out.reshape(rows, blocks * outputs)


class TypedLinear(Module):
    """Each row times the matrix of its type. `W` is (types, in, out).

    With the `regularizer` "basis", `W` is (bases, in, out), and `coeff` (types, bases) mixes them. With
    "bdd", a row of `W` holds a type's `num_bases` diagonal blocks.
    """

    def __init__(
        self, in_size: int, out_size: int, num_types: int, regularizer: str | None = None,
        num_bases: int | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.in_size, self.out_size = size(self, "in_size", in_size), size(self, "out_size", out_size)
        self.num_types, self.regularizer = size(self, "num_types", num_types), regularizer
        shape: tuple[int, ...] = (num_types, in_size, out_size)
        if regularizer is not None:
            check_choice("TypedLinear", "regularizer", regularizer, ("basis", "bdd"))
            self.num_bases = size(self, "num_bases", num_bases)
            shape = (self.num_bases, in_size, out_size)
        if regularizer == "bdd":
            if in_size % self.num_bases or out_size % self.num_bases:
                raise ArgumentError(
                    f"TypedLinear: for 'bdd', num_bases must divide both widths, {in_size} and {out_size}, "
                    f"got {num_bases}."
                )
            self.submat_in, self.submat_out = in_size // self.num_bases, out_size // self.num_bases
            shape = (num_types, in_size * self.submat_out)
        self.W = self._parameter(shape)
        if regularizer == "basis":
            self.coeff = self._parameter((num_types, self.num_bases))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw `W` uniformly in ±1/√(a block's inputs), and `coeff` by Xavier uniform with gain √2."""
        bound = 1 / math.sqrt(self.submat_in if self.regularizer == "bdd" else self.in_size)
        self._init.uniform_(self.W, -bound, bound)
        if self.regularizer == "basis":
            self._init.xavier_uniform_(self.coeff, gain=RELU_GAIN)

    def get_weight(self) -> Array:
        """Every type's matrix, (types, in, out), or its blocks in a row for "bdd"."""
        if self.regularizer != "basis":
            return self.W
        return matmul(self.coeff, self.W.flatten(1)).reshape(self.num_types, self.in_size, self.out_size)

    def forward(self, x: Array, x_type: Array, sorted_by_type: bool = False) -> Array:
        """`x` (N, in) and `x_type` (N,) to (N, out). No result depends on the hint `sorted_by_type`."""
        x, blocks = matrix(self, "x", x, self.in_size), self.num_bases if self.regularizer == "bdd" else 1
        kinds = checked_kinds(self, "x_type", x_type, x.shape[0], self.num_types, gpu_of(x))
        weight = self.get_weight().reshape(self.num_types, blocks, self.in_size // blocks, -1)
        return _typed_product("TypedLinear", x, weight, kinds)

    def extra_repr(self) -> str:
        bases = f", regularizer={self.regularizer}, num_bases={self.num_bases}" if self.regularizer else ""
        return f"in_size={self.in_size}, out_size={self.out_size}, num_types={self.num_types}{bases}"


class RelGraphConv(GraphLayer):
    """Schlichtkrull et al.'s convolution: the sum of `norm[e] * linear_r(feat[u], etypes[e])`.

    Then come the layer norm, `h_bias`, `feat[v] @ loop_weight`, the activation and dropout. A node's
    neighbours of one type are summed before they meet their matrix, so no array has a row for each edge.
    """

    def __init__(
        self, in_feat: int, out_feat: int, num_rels: int, regularizer: str | None = None,
        num_bases: int | None = None, bias: bool = True, activation: Function | None = None,
        self_loop: bool = True, dropout: float = 0.0, layer_norm: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        for name, value in (("in_feat", in_feat), ("out_feat", out_feat), ("num_rels", num_rels)):
            size(self, name, value)
        bases = num_rels if num_bases is None else num_bases
        self.linear_r = self._kit.TypedLinear(in_feat, out_feat, num_rels, regularizer, bases)
        self.bias, self.self_loop, self.layer_norm = bias, self_loop, layer_norm
        self.activation = function(self, "activation", activation)
        if bias:
            self.h_bias = self._parameter((out_feat,))
        if layer_norm:
            self.layer_norm_weight = self._kit.LayerNorm(out_feat)
        if self_loop:
            self.loop_weight = self._parameter((in_feat, out_feat))
        self.dropout = dropout_layer(self, "dropout", dropout)
        self._reset_own()

    def _reset_own(self) -> None:
        if self.bias:
            self._init.zeros_(self.h_bias)
        if self.self_loop:
            self._init.xavier_uniform_(self.loop_weight, gain=RELU_GAIN)

    def reset_parameters(self) -> None:
        """Draw the weights afresh, and zero the bias."""
        reset_children(self)
        self._reset_own()

    def message(self, edges: Any) -> dict[str, Array]:
        """The messages as a user function. `forward` calls it only if a subclass replaces it."""
        sent = self.linear_r(edges.src["h"], edges.data["etype"])
        return {"m": sent * edges.data["norm"] if "norm" in edges.data else sent}

    def _near(self, g: Graph, relation: Relation, x: Array, etypes: Array, norm: Array | None) -> Array:
        if type(self).message is not RelGraphConv.message:
            with g.local_scope():
                g.srcdata["h"], g.edata["etype"] = x, self._array(etypes)
                g.edata.update({} if norm is None else {"norm": norm})
                g.update_all(self.message, fn.sum("m", "h"))
                return g.dstdata["h"]
        # A norm for each output column does not commute with the product.
        early = norm is None or math.prod(norm.shape[1:]) == 1
        found = pairs(self, "etypes", relation, etypes, self.linear_r.num_types, "in" if early else "out")
        steps = [(found.edges, norm), (found.nodes, None)][:: 1 if early else -1]
        x = aggregate(self, steps[0][0], x, steps[0][1], "sum", name="norm")
        x = self.linear_r(x, self._array(found.kinds), True)
        return aggregate(self, steps[1][0], x, steps[1][1], "sum", name="norm")

    def forward(
        self, g: Graph, feat: Any, etypes: Array, norm: Array | None = None, *, presorted: bool = False
    ) -> Array:
        """`feat` (sources, in), `etypes` (edges,) and `norm` (edges, 1) to (destinations, out)."""
        relation, src, dst = self._ends(g, feat, needs_dst=self.self_loop)
        src, self.presorted = matrix(self, "feat", src, self.linear_r.in_size), presorted
        if norm is not None and (norm := rows_of(self, "norm", norm, relation, "e")).ndim > 2:
            raise ArgumentError(f"RelGraphConv: norm must have shape (edges, 1), got {tuple(norm.shape)}.")
        out = self._near(g, relation, src, etypes, norm)
        out = self.layer_norm_weight(out) if self.layer_norm else out
        if self.self_loop:
            bias = self.h_bias if self.bias else None
            out = matmul(destinations(relation, src, dst), self.loop_weight, bias, out)
        elif self.bias:
            out = out + rounded(self.h_bias, out)
        return self.dropout(out if self.activation is None else self.activation(out))


class GatedGraphConv(GraphLayer):
    """Li et al.'s layer: `n_steps` times, `h[v] = gru(sum(linears[etypes[e]](h[u])), h[v])`.

    `h` starts as the features, padded with zeros to `out_feats`.
    """

    def __init__(self, in_feats: int, out_feats: int, n_steps: int, n_etypes: int, bias: bool = True) -> None:
        super().__init__()
        self._in_feats = size(self, "in_feats", in_feats, 0)
        self._out_feats = size(self, "out_feats", out_feats, in_feats)
        self._n_steps, self._n_etypes = size(self, "n_steps", n_steps, 0), size(self, "n_etypes", n_etypes)
        self.linears = self._kit.ModuleList([self._kit.Linear(out_feats, out_feats) for _ in range(n_etypes)])
        self.gru = self._kit.GRUCell(out_feats, out_feats, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reset `gru`, draw the other weights afresh (Xavier normal, gain √2) and zero their biases."""
        self.gru.reset_parameters()
        for linear in self.linears:
            self._init.xavier_normal_(linear.weight, gain=RELU_GAIN)
            self._init.zeros_(linear.bias)

    def set_allow_zero_in_degree(self, set_value: bool) -> None:
        """Nothing: a node without in-edges is always accepted."""

    def forward(self, graph: Graph, feat: Array, etypes: Array | None = None) -> Array:
        """`feat` (nodes, in) and `etypes` (edges,), which one type does not need, to (nodes, out)."""
        relation, h, dst = self._ends(graph, feat, needs_dst=False)
        one_set(self, relation, dst)
        h, xp = matrix(self, "feat", h), self._xp
        if (spare := self._out_feats - h.shape[1]) < 0:
            raise ArgumentError(
                f"GatedGraphConv: feat has shape {tuple(h.shape)}, wider than out_feats, {self._out_feats}."
            )
        h = (
            xp.concat([h, xp.zeros((h.shape[0], spare), dtype=h.dtype, device=h.device)], axis=1)
            if spare
            else h
        )
        senders: list[tuple[Any, Any]] = [(self.linears[0], None)]
        if self._n_etypes > 1:
            found = pairs(self, "etypes", relation, whole_numbers(etypes), self._n_etypes, "out")
            relation, nodes = found.edges, [found.nodes.ends[0][a:b] for a, b in pairwise(found.offsets)]
            senders = list(zip(self.linears, nodes, strict=True))
            senders = [sender for sender in senders if len(sender[1])] or senders[:1]
        for _ in range(self._n_steps):
            sent = [linear(h if ids is None else embedding(ids, h)) for linear, ids in senders]
            h = self.gru(aggregate(self, relation, xp.concat(sent) if sent[1:] else sent[0], None, "sum"), h)
        return h


class HGTConv(GraphLayer):
    """Hu et al.'s heterogeneous graph transformer, on one relation whose nodes and edges carry types.

    Keys, queries and values come from the matrices of the nodes' types. In each head, an edge's type maps its
    key by `relation_att` and `relation_pri`, and its value by `relation_msg`. The attention's result goes
    through `linear_a`, and `sigmoid(skip)` mixes it with the input.
    """

    def __init__(
        self, in_size: int, head_size: int, num_heads: int, num_ntypes: int, num_etypes: int,
        dropout: float = 0.2, use_norm: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        self.in_size, self.head_size = size(self, "in_size", in_size), size(self, "head_size", head_size)
        self.num_heads, self.use_norm = size(self, "num_heads", num_heads), use_norm
        size(self, "num_ntypes", num_ntypes), size(self, "num_etypes", num_etypes)
        kit, width, heads, self.sqrt_d = self._kit, head_size * num_heads, range(num_heads), head_size**0.5
        self.linear_k, self.linear_q, self.linear_v, self.linear_a = (
            kit.TypedLinear(inputs, width, num_ntypes) for inputs in (in_size, in_size, in_size, width)
        )
        self.relation_pri = kit.ParameterList([self._parameter((num_etypes,)) for _ in heads])
        self.relation_att, self.relation_msg = (
            kit.ModuleList([kit.TypedLinear(head_size, head_size, num_etypes) for _ in heads])
            for _ in range(2)
        )
        self.skip, self.drop = self._parameter((num_ntypes,)), dropout_layer(self, "dropout", dropout)
        if use_norm:
            self.norm = kit.LayerNorm(width)
        if in_size != width:
            self.residual_w = self._parameter((in_size, width))
        self._reset_own()

    def _reset_own(self) -> None:
        for parameter in (*self.relation_pri, self.skip):
            self._init.ones_(parameter)
        if hasattr(self, "residual_w"):
            self._init.xavier_uniform_(self.residual_w)

    def reset_parameters(self) -> None:
        """Draw the weights afresh, and set `relation_pri` and `skip` to 1."""
        reset_children(self)
        self._reset_own()

    def forward(self, g: Graph, x: Array, ntype: Array, etype: Array, *, presorted: bool = False) -> Array:
        """`x` (sources, in), `ntype` (sources,) and `etype` (edges,) to (destinations, heads · head_size)."""
        refuse_own_message(self)
        relation, xp, heads = self._ends(g, matrix(self, "x", x, self.in_size))[0], self._xp, self.num_heads
        kinds = checked_kinds(self, "ntype", ntype, relation.num_src, self.skip.shape[0], relation.device)
        x, kinds = self._array(x), kinds if relation.device is None else self._array(kinds)
        own, own_kinds = destinations(relation, x, None), kinds[: relation.num_dst]
        count, width = self.relation_pri[0].shape[0], self.head_size
        found = pairs(self, "etype", relation, etype, count, "out")

        def sent(linear: Any, maps: Any, scale: Array | None) -> Array:
            rows = send("HGTConv", found.nodes, "copy", linear(x, kinds), None, "u", None)
            weight = xp.stack([head.get_weight() for head in maps], axis=1).reshape(
                count, heads, width, width
            )
            weight = weight if scale is None else weight * scale[:, :, None, None]
            return _typed_product("HGTConv", rows, weight, found.kinds).reshape(-1, heads, width)

        key = sent(self.linear_k, self.relation_att, xp.stack(list(self.relation_pri), axis=1))
        query = self.linear_q(own, own_kinds).reshape(relation.num_dst, heads, width)
        inputs = query, key, sent(self.linear_v, self.relation_msg, None), None, None
        out = attention_on("dot", found.edges, inputs, 1 / self.sqrt_d, 0.0, None, None, False)
        out = self.drop(self.linear_a(out.flatten(1), own_kinds))
        own = matmul(own, self.residual_w) if hasattr(self, "residual_w") else own
        out = own + (out - own) * embedding(own_kinds, sigmoid(self.skip)[:, None])
        return self.norm(out) if self.use_norm else out
