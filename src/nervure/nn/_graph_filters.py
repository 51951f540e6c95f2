"""Convolutions whose filter is computed from each edge's features, with DGL's arguments and keys."""

from __future__ import annotations

import math
from typing import Any

from nervure._frameworks import owner
from nervure._op import Array
from nervure._primitives.checks import check_choice
from nervure.errors import ArgumentError, DTypeError
from nervure.graph import function as fn
from nervure.graph._graph import Graph
from nervure.graph._relation import Relation
from nervure.nn._graph_layer import (
    RELU_GAIN,
    Function,
    GraphLayer,
    NeedsInEdges,
    Widths,
    aggregate,
    aggregate_products,
    both,
    destinations,
    edge_matrix,
    matrix,
    rows_of,
)
from nervure.nn._module import Module
from nervure.nn._settings import function, number, size

__all__ = ["AtomicConv", "CFConv", "GMMConv", "NNConv", "RadialPooling", "ShiftedSoftplus"]


class _Residual(GraphLayer):
    """A layer that reduces filtered messages, and adds `res_fc` of the destination and `bias`."""

    def _describe(self, in_feats: Widths, out_feats: int, aggregator_type: str) -> None:
        check_choice(type(self).__name__, "aggregator_type", aggregator_type, ("sum", "mean", "max"))
        self._in_src_feats, self._in_dst_feats = both(in_feats)
        self.reducer = self._reducer = getattr(fn, aggregator_type)  # DGL's names, for a subclass's forward
        self._out_feats, self._aggre_type = size(self, "out_feats", out_feats), aggregator_type

    def _add_residual(self, residual: bool, bias: bool) -> None:
        inputs, outputs = self._in_dst_feats, self._out_feats
        self.res_fc: Any = None
        if residual:
            self.res_fc = (
                self._kit.Identity() if inputs == outputs else self._kit.Linear(inputs, outputs, False)
            )
        self.register_parameter("bias", self._parameter((outputs,)) if bias else None)

    def reset_parameters(self) -> None:
        """Draw `res_fc` afresh (Xavier normal, gain √2), and zero the bias."""
        if hasattr(self.res_fc, "weight"):
            self._init.xavier_normal_(self.res_fc.weight, gain=RELU_GAIN)
        if self.bias is not None:
            self._init.zeros_(self.bias)

    def _filtered(self, relation: Relation, x: Array, filters: Array, src: Array, dst: Array | None) -> Array:
        out = aggregate_products(self, relation, x, filters, self._aggre_type)
        if self.res_fc is not None:
            out = out + self.res_fc(
                matrix(self, "feat", destinations(relation, src, dst), self._in_dst_feats)
            )
        return out if self.bias is None else out + self.bias


class NNConv(_Residual):
    """Gilmer et al.'s convolution: `feat[u]` times the (in, out) matrix `edge_func(efeat[e])`, reduced.

    "max" is taken over each of a message's in × out products, before they are summed, as in DGL.
    """

    def __init__(
        self, in_feats: Widths, out_feats: int, edge_func: Function, aggregator_type: str = "mean",
        residual: bool = False, bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__()
        self._describe(in_feats, out_feats, aggregator_type)
        self.edge_func = function(self, "edge_func", edge_func, optional=False)
        self._add_residual(residual, bias)
        self.reset_parameters()

    def forward(self, graph: Graph, feat: Any, efeat: Array) -> Array:
        """`feat` (sources, in), or a pair, and `efeat` (edges, ...) to (destinations, out)."""
        relation, src, dst = self._ends(graph, feat, needs_dst=self.res_fc is not None)
        src, shape = matrix(self, "feat", src, self._in_src_feats), (self._in_src_feats, self._out_feats)
        filters = self.edge_func(rows_of(self, "efeat", efeat, relation, "e"))
        if math.prod(filters.shape) != relation.num_edges * math.prod(shape):
            raise ArgumentError(
                f"NNConv: edge_func must give {shape[0]} × {shape[1]} numbers for each of the "
                f"{relation.num_edges} edges, got shape {tuple(filters.shape)}."
            )
        return self._filtered(
            relation, src[:, :, None], filters.reshape(relation.num_edges, *shape), src, dst
        )


class GMMConv(_Residual, NeedsInEdges):
    """MoNet (Monti et al.): projections `fc(feat[u])`, each weighted by a Gaussian of `pseudo[e]`."""

    def __init__(
        self, in_feats: Widths, out_feats: int, dim: int, n_kernels: int, aggregator_type: str = "sum",
        residual: bool = False, bias: bool = True, allow_zero_in_degree: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(allow_zero_in_degree)
        self._describe(in_feats, out_feats, aggregator_type)
        self._dim, self._n_kernels = size(self, "dim", dim), size(self, "n_kernels", n_kernels)
        self.mu, self.inv_sigma = (self._parameter((n_kernels, dim)) for _ in range(2))
        self.fc = self._kit.Linear(self._in_src_feats, n_kernels * out_feats, bias=False)
        self._add_residual(residual, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weights (Xavier normal, gain √2) and `mu` afresh. `inv_sigma` is 1, and the bias 0."""
        self._init.xavier_normal_(self.fc.weight, gain=RELU_GAIN)
        super().reset_parameters()
        self._init.normal_(self.mu, 0, 0.1)
        self._init.ones_(self.inv_sigma)

    def forward(self, graph: Graph, feat: Any, pseudo: Array) -> Array:
        """`feat` (sources, in), or a pair, and `pseudo` (edges, dim) to (destinations, out)."""
        relation, src, dst = self._ends(graph, feat, needs_dst=self.res_fc is not None)
        pseudo = rows_of(self, "pseudo", pseudo, relation, "e")
        pseudo = matrix(self, "pseudo", pseudo[:, None] if pseudo.ndim == 1 else pseudo, self._dim)
        # The edges lie along the last axis, which is the one that elementwise loops take in vectors.
        gaps = (pseudo.T.contiguous() - self.mu[:, :, None]) * self.inv_sigma[:, :, None]
        filters = self._xp.exp(-0.5 * (gaps * gaps).sum(1)).T[:, :, None]
        x = self.fc(matrix(self, "feat", src, self._in_src_feats))
        x = x.reshape(relation.num_src, self._n_kernels, self._out_feats)
        return self._filtered(relation, x, filters, src, dst)


class ShiftedSoftplus(Module):
    """`softplus(x) - log(shift)`, which is 0 at 0 by default."""

    def __init__(self, beta: float = 1, shift: float = 2, threshold: float = 20) -> None:
        super().__init__()
        if not number(self, "shift", shift) > 0:
            raise ArgumentError(f"ShiftedSoftplus: shift must be positive, got {shift}.")
        self.shift, self.softplus = shift, self._kit.Softplus(beta, threshold)

    def forward(self, inputs: Array) -> Array:
        return self.softplus(inputs) - math.log(self.shift)


class CFConv(GraphLayer):
    """SchNet's convolution: `project_out(sum(project_node(feat[u]) * project_edge(edge_feats[e])))`."""

    def __init__(self, node_in_feats: int, edge_in_feats: int, hidden_feats: int, out_feats: int) -> None:
        super().__init__()
        kit = self._kit

        def step(inputs: int, outputs: int) -> tuple[Any, Any]:
            return kit.Linear(inputs, outputs), kit.ShiftedSoftplus()

        self.project_edge = kit.Sequential(
            *step(edge_in_feats, hidden_feats), *step(hidden_feats, hidden_feats)
        )
        self.project_node = kit.Linear(node_in_feats, hidden_feats)
        self.project_out = kit.Sequential(*step(hidden_feats, out_feats))

    def forward(self, g: Graph, node_feats: Any, edge_feats: Array) -> Array:
        """`node_feats` (sources, in), or a pair, and `edge_feats` (edges, in) to (destinations, out)."""
        relation, src, _ = self._ends(g, node_feats, needs_dst=False)
        filters = self.project_edge(rows_of(self, "edge_feats", edge_feats, relation, "e"))
        return self.project_out(aggregate(self, relation, self.project_node(src), filters, "sum"))


def _given(layer: Any, name: str, values: Array) -> Array:
    if owner(values) is None:
        raise DTypeError(f"{type(layer).__name__}: {name} must be an array, got {type(values).__name__}.")
    return layer._array(values)


class RadialPooling(Module):
    """K Gaussians of a distance, faded by a cosine to 0 at their cutoffs. The arrays (K,) are trained."""

    def __init__(
        self, interaction_cutoffs: Array, rbf_kernel_means: Array, rbf_kernel_scaling: Array
    ) -> None:
        super().__init__()
        self.interaction_cutoffs, self.rbf_kernel_means, self.rbf_kernel_scaling = (
            self._kit.Parameter(_given(self, name, values).reshape(-1, 1, 1))
            for name, values in (
                ("interaction_cutoffs", interaction_cutoffs),
                ("rbf_kernel_means", rbf_kernel_means),
                ("rbf_kernel_scaling", rbf_kernel_scaling),
            )
        )
        if len({*(counts := [len(parameter) for parameter in self.parameters()]), 1}) > 2:
            raise ArgumentError(
                f"RadialPooling: the cutoffs, means and scalings need a number for each filter, got {counts}."
            )

    def forward(self, distances: Array) -> Array:
        """(edges, 1) to (K, edges, 1)."""
        xp, distances, cutoffs = self._xp, self._array(distances), self.interaction_cutoffs
        gaps = distances - self.rbf_kernel_means
        fade = xp.where(distances <= cutoffs, 0.5 * xp.cos(distances * (math.pi / cutoffs)) + 0.5, 0.0)
        return xp.exp(-self.rbf_kernel_scaling * (gaps * gaps)) * fade


class AtomicConv(GraphLayer):
    """Gomes et al.'s convolution: the sum of `radial_pooling(distances[e])` over each kind of neighbour.

    `features_to_use` (T,) lists the atomic numbers that are kinds. Without it, `feat[u]` weights the sum.
    """

    def __init__(
        self, interaction_cutoffs: Array, rbf_kernel_means: Array, rbf_kernel_scaling: Array,
        features_to_use: Array | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.radial_pooling = self._kit.RadialPooling(
            interaction_cutoffs, rbf_kernel_means, rbf_kernel_scaling
        )
        self.num_channels, self.features_to_use = 1, None
        if features_to_use is not None:
            kinds = _given(self, "features_to_use", features_to_use)
            self.num_channels, self.features_to_use = (
                len(kinds),
                self._kit.Parameter(kinds, requires_grad=False),
            )

    def forward(self, graph: Graph, feat: Array, distances: Array) -> Array:
        """`feat` (sources, 1) and `distances` (edges, 1) to (destinations, T · K)."""
        relation, x, _ = self._ends(graph, feat, needs_dst=False)
        distances = edge_matrix(self, "distances", distances, relation, 1)
        filters = self.radial_pooling(distances).permute(1, 2, 0)
        if self.features_to_use is not None:
            x = (matrix(self, "feat", x, 1) == self.features_to_use).to(x.dtype)
        x = matrix(self, "feat", x if x.is_floating_point() else x.to(filters.dtype))
        return aggregate(self, relation, x[:, :, None], filters.to(x.dtype), "sum").flatten(1)
