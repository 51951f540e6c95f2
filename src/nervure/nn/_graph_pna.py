"""Principal neighbourhood aggregation, with DGL's arguments and keys."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from nervure._frameworks.casts import rounded, widened
from nervure._op import Array
from nervure._primitives.checks import check_choice
from nervure._primitives.matmul import matmul
from nervure.dense._activations import relu
from nervure.errors import ArgumentError
from nervure.graph._generalised import send
from nervure.graph._graph import Graph
from nervure.graph._readout import members
from nervure.graph._relation import Relation
from nervure.nn._graph_layer import (
    GraphLayer,
    degrees,
    dropout_layer,
    edge_matrix,
    linear_parts,
    matrix,
    one_set,
    refuse_own_message,
    side_by_side,
)
from nervure.nn._linear import is_plain
from nervure.nn._settings import number, size

__all__ = ["PNAConv", "PNAConvTower"]

_CHOICES = {
    "aggregators": ("mean", "sum", "max", "min", "std", "var", "moment3", "moment4", "moment5"),
    "scalers": ("identity", "amplification", "attenuation"),
}
_TINY = 1e-30  # DGL's, which keeps the slope of a root finite


class PNAConvTower(GraphLayer):
    """One tower of `PNAConv`: `U` of a node and of each scaled statistic of its messages `M`."""

    def __init__(
        self, in_size: int, out_size: int, aggregators: Sequence[str], scalers: Sequence[str], delta: float,
        dropout: float = 0.0, edge_feat_size: int = 0,
    ) -> None:  # fmt: skip
        super().__init__()
        for name, chosen in (("aggregators", aggregators), ("scalers", scalers)):
            if not isinstance(chosen, (list, tuple)) or not chosen:
                raise ArgumentError(
                    f"PNAConv: {name} must be a list such as {[_CHOICES[name][0]]}, got {chosen!r}."
                )
            for choice in chosen:
                check_choice("PNAConv", f"each of {name}", choice, _CHOICES[name])
        self.in_size, self.out_size, self.aggregators, self.scalers = in_size, out_size, aggregators, scalers
        self.delta = number(self, "delta", delta)
        self.edge_feat_size = size(self, "edge_feat_size", edge_feat_size, 0)
        self.M = self._kit.Linear(2 * in_size + edge_feat_size, in_size)
        self.U = self._kit.Linear((len(aggregators) * len(scalers) + 1) * in_size, out_size)
        self.dropout, self.batchnorm = (
            dropout_layer(self, "dropout", dropout),
            self._kit.BatchNorm1d(out_size),
        )

    def _statistics(self, relation: Relation, h: Array, edge: Array | None, counts: Array) -> Array:
        """A message is `sent + own[v]`. Without edge features, `sent` needs only a row for each source."""
        if not is_plain(self.M):
            sent, own, target = self.M(side_by_side(self, relation, h, h, edge)), 0, "e"
        else:
            (sent, own, for_edge), target = linear_parts(self.M, h, h), "u" if edge is None else "e"
            if edge is not None:
                sent = matmul(
                    edge,
                    for_edge,
                    None,
                    send("PNAConv", relation, "copy", sent, None, "u", None),
                    flip_b=True,
                )

        # Powers overflow in half precision, and a variance is a difference of close numbers.
        like = sent
        if any(name in ("std", "var") or name.startswith("moment") for name in self.aggregators):
            sent = widened(sent)

        @cache
        def reduced(reducer: str) -> Array:
            return send("PNAConv", relation, "copy", sent, None, target, reducer)

        def statistic(name: str) -> Array:
            if name in ("std", "var"):
                squares = send("PNAConv", relation, "copy", sent * sent, None, target, "mean")
                variance = relu(squares - reduced("mean") * reduced("mean"))
                return variance if name == "var" else (variance + _TINY).sqrt()
            if name.startswith("moment"):
                order, gaps = (
                    int(name[-1]),
                    send("PNAConv", relation, "sub", sent, reduced("mean"), target + "v", None),
                )
                moment = send("PNAConv", relation, "copy", gaps**order, None, "e", "mean")
                return moment.sign() * (abs(moment) + _TINY) ** (1 / order)
            return reduced(name) + own * (counts if name == "sum" else counts.clamp(max=1))

        return self._xp.concat([rounded(statistic(name), like) for name in self.aggregators], axis=1)

    def forward(self, graph: Graph, node_feat: Array, edge_feat: Array | None = None) -> Array:
        """`node_feat` (nodes, in) and any `edge_feat` (edges, edge_feat_size) to (nodes, out)."""
        refuse_own_message(self)
        relation, h, _ = self._ends(
            graph, matrix(self, "node_feat", node_feat, self.in_size), needs_dst=False
        )
        one_set(self, relation, None)
        width, counts, nodes = self.edge_feat_size, degrees(relation, "in", h), members("PNAConv", graph)[1]
        edge = edge_matrix(self, "edge_feat", edge_feat, relation, width) if width else None
        found, gain = self._statistics(relation, h, edge, counts), (counts.clamp(1) + 1).log() / self.delta
        scaled = [
            found
            if name == "identity"
            else found * rounded(gain if name == "amplification" else 1 / gain, found)
            for name in self.scalers
        ]
        sizes = send("PNAConv", nodes, "copy", degrees(nodes, "in", h), None, "v", None)
        out = self.U(self._xp.concat([h, *scaled], axis=1))
        return self.dropout(self.batchnorm(out * rounded(sizes**-0.5, out)))


class PNAConv(GraphLayer):
    """Corso et al.'s layer: `mixing_layer` of `num_towers` towers, each on its share of the columns.

    `aggregators` are of "mean", "sum", "max", "min", "std", "var" and "moment3" to "moment5". `scalers`
    are of "identity", "amplification" (times `log(degree + 1) / delta`) and "attenuation" (over it).
    """

    def __init__(
        self, in_size: int, out_size: int, aggregators: Sequence[str], scalers: Sequence[str], delta: float,
        dropout: float = 0.0, num_towers: int = 1, edge_feat_size: int = 0, residual: bool = True,
    ) -> None:  # fmt: skip
        super().__init__()
        self.in_size, self.out_size = size(self, "in_size", in_size), size(self, "out_size", out_size)
        if in_size % size(self, "num_towers", num_towers) or out_size % num_towers:
            raise ArgumentError(
                f"PNAConv: num_towers must divide both widths, {in_size} and {out_size}, got {num_towers}."
            )
        self.tower_in_size, self.tower_out_size = widths = in_size // num_towers, out_size // num_towers
        self.edge_feat_size, self.residual, kit = edge_feat_size, residual and in_size == out_size, self._kit
        self.towers = kit.ModuleList(
            kit.PNAConvTower(*widths, aggregators, scalers, delta, dropout, edge_feat_size)
            for _ in range(num_towers)
        )
        self.mixing_layer = kit.Sequential(kit.Linear(out_size, out_size), kit.LeakyReLU())

    def forward(self, graph: Graph, node_feat: Array, edge_feat: Array | None = None) -> Array:
        """`node_feat` (nodes, in) and any `edge_feat` (edges, edge_feat_size) to (nodes, out)."""
        h = self._ends(graph, matrix(self, "node_feat", node_feat, self.in_size), needs_dst=False)[1]
        shares = h.reshape(-1, len(self.towers), self.tower_in_size).unbind(1)
        parts = [tower(graph, share, edge_feat) for tower, share in zip(self.towers, shares, strict=True)]
        out = self.mixing_layer(self._xp.concat(parts, axis=1))
        return out + h if self.residual else out
