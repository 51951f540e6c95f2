"""EdgeConv. Each message is a difference of two nodes' rows, so no array needs a row for each edge."""

from __future__ import annotations

from typing import Any

from nervure._frameworks.casts import is_half, rounded, widened
from nervure._op import Array
from nervure.graph._generalised import send
from nervure.graph._graph import Graph
from nervure.graph._relation import Relation
from nervure.nn._graph_layer import NeedsInEdges, degrees, destinations
from nervure.nn._linear import linear_plus
from nervure.nn._norm import BatchNorm1d

__all__ = ["EdgeConv"]


def _moments(xp: Any, relation: Relation, mine: Array, theirs: Array) -> tuple[Array, Array]:
    """The mean and the variance over edges of `mine[v] - theirs[u]`, in float64.

    The variance is a difference of sums that are close when neighbours are alike, hence the precision.
    """
    a, b, count = xp.astype(mine, xp.float64), xp.astype(theirs, xp.float64), relation.num_edges
    a_uses, b_uses = degrees(relation, "in", a), degrees(relation, "out", b)
    a_mean, b_mean = (a_uses * a).sum(0) / count, (b_uses * b).sum(0) / count
    a, b = a - a_mean, b - b_mean
    near = send("EdgeConv", relation, "copy", b, None, "u", "sum")
    squares = (a * (a_uses * a - 2 * near)).sum(0) + (b_uses * b * b).sum(0)
    return a_mean - b_mean, abs(squares) / count


def _is_as_built(bn: Any) -> bool:
    """Whether nobody has replaced, reconfigured or hooked the batch norm, which then has to be called."""
    return (
        isinstance(bn, BatchNorm1d)
        and type(bn).forward is BatchNorm1d.forward
        and not (bn._forward_pre_hooks or bn._forward_hooks or bn.unbiased)
        and bn.track_running_stats
        and all(part is not None for part in (bn.weight, bn.bias, bn.momentum, bn.running_mean))
    )


class EdgeConv(NeedsInEdges):
    """The maximum over in-edges of `theta(feat[v] - feat[u]) + phi(feat[v])`, after batch norm if asked."""

    def __init__(
        self, in_feat: int, out_feat: int, batch_norm: bool = False, allow_zero_in_degree: bool = False
    ) -> None:
        super().__init__(allow_zero_in_degree)
        self.batch_norm = batch_norm
        self.theta, self.phi = self._kit.Linear(in_feat, out_feat), self._kit.Linear(in_feat, out_feat)
        if batch_norm:
            self.bn = self._kit.BatchNorm1d(out_feat)

    def _normalised(self, relation: Relation, mine: Array, theirs: Array) -> tuple[Array, Array]:
        """Rows whose differences are the batch-normalised messages."""
        bn, xp, count = self.bn, self._xp, relation.num_edges
        mean, variance = bn.running_mean, bn.running_var
        if bn.training:
            running, dtype = (mean, variance), xp.float32 if is_half(mine) else mine.dtype
            mean, variance = (xp.astype(x, dtype) for x in _moments(xp, relation, mine, theirs))
            for old, new in zip(running, (mean, variance * count / (count - 1)), strict=True):
                old += bn.momentum * (new.detach() - old)
            batches = bn.num_batches_tracked
            batches += 1
        scale = bn.weight * (widened(variance) + bn.eps) ** -0.5
        return rounded((mine - mean) * scale + bn.bias, mine), rounded(theirs * scale, theirs)

    def forward(self, g: Graph, feat: Any) -> Array:
        """`feat` (sources, in), or a (source, destination) pair, to (destinations, out)."""
        relation, src, dst = self._ends(g, feat)
        # `theta` is affine, so it runs once for each node instead of once for each edge.
        theirs = self.theta(src)
        mine = destinations(relation, theirs, None if dst is None else self.theta(dst))
        mine = mine + rounded(self.theta.bias, mine)
        mine = linear_plus(self.phi, destinations(relation, src, dst), mine)
        if self.batch_norm:
            if not _is_as_built(self.bn) or src.ndim > 2 or relation.num_edges < 2:
                messages = self.bn(send("EdgeConv", relation, "sub", mine, theirs, "vu", None))
                return send("EdgeConv", relation, "copy", messages, None, "e", "max")
            mine, theirs = self._normalised(relation, mine, theirs)
        return send("EdgeConv", relation, "sub", mine, theirs, "vu", "max")
