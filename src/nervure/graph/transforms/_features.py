"""Transform objects that store features on the graph they are given, and return it.

They replace arrays and never write into one, so a graph that shares them is not changed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nervure._frameworks import bridge_of
from nervure._frameworks.casts import rounded, widened
from nervure._frameworks.placement import beside
from nervure._op import Array
from nervure.errors import ArgumentError, MissingFieldError
from nervure.graph._arguments import check_graph, listed
from nervure.graph._generalised import send
from nervure.graph._graph import Graph
from nervure.graph._precision import reduced
from nervure.graph._rows import filled
from nervure.graph.transforms import _parts, _spectra
from nervure.graph.transforms._structural import BaseTransform, check_probability, own_etypes


def _replace(
    caller: str, g: Graph, node_names: Sequence[str] | None, edge_names: Sequence[str] | None,
    change: Callable[[Array], Array],
) -> Graph:  # fmt: skip
    """Change the named features in every type that has them."""
    check_graph(caller, g)
    results = []
    for frames, names, what in ((g._node_frames, node_names, "node"), (g._edge_frames, edge_names, "edge")):
        for name in () if names is None else listed(caller, f"{what}_feat_names", names):
            if not any(name in frame for frame in frames):
                raise MissingFieldError(f"{caller}: the graph has no {what} feature {name!r}.")
            results += [(frame, name, change(frame[name])) for frame in frames if name in frame]
    for frame, name, x in results:
        frame[name] = x
    return g


@dataclass(eq=False)
class RowFeatNormalizer(BaseTransform):
    """Divide each row of the named features by its sum, if that is above 1.

    With `subtract_min`, the feature's least value is subtracted first.
    """

    subtract_min: bool = False
    node_feat_names: Sequence[str] | None = None
    edge_feat_names: Sequence[str] | None = None

    def row_normalize(self, feat: Array) -> Array:
        xp = bridge_of("RowFeatNormalizer", feat=feat).namespace
        if self.subtract_min and 0 not in feat.shape:
            feat = feat - xp.min(feat)
        sums = reduced("sum", feat, -1)[..., None]
        return feat / xp.maximum(sums, xp.ones_like(sums))

    def __call__(self, g: Graph) -> Graph:
        return _replace(
            "RowFeatNormalizer", g, self.node_feat_names, self.edge_feat_names, self.row_normalize
        )


@dataclass(eq=False)
class FeatMask(BaseTransform):
    """Set each column of the named features to zero with probability `p`."""

    p: float = 0.5
    node_feat_names: Sequence[str] | None = None
    edge_feat_names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        check_probability(self, self.p)

    def __call__(self, g: Graph) -> Graph:
        def masked(x: Array) -> Array:
            if x.ndim < 2:
                raise ArgumentError(
                    f"FeatMask: a feature of shape {tuple(x.shape)} has no columns. Add an axis."
                )
            hidden = beside(_parts.random_numbers(g).random(x.shape[-1]) < self.p, x)
            return bridge_of("FeatMask", feature=x).namespace.where(hidden, filled(x, 1), x)

        return _replace("FeatMask", g, self.node_feat_names, self.edge_feat_names, masked)


@dataclass(eq=False)
class GCNNorm(BaseTransform):
    """Divide edge weights, 1 if there are none, by the roots of their two ends' weighted in-degrees.

    It covers the relations within a node type. An edge with an end of degree 0 gets 0.
    """

    eweight_name: str = "w"

    def __call__(self, g: Graph) -> Graph:
        for etype in own_etypes(self, g):
            at = g._types.relation(etype)
            relation, frame = g._relations[at], g._edge_frames[at]
            given = frame.get(self.eweight_name)
            given = g._asarray(np.ones(relation.num_edges, np.float32)) if given is None else given
            weights = widened(given)
            xp, names = (
                bridge_of("GCNNorm", weights=weights).namespace,
                (f"feature {self.eweight_name!r}", "degrees"),
            )
            degrees = send("GCNNorm", relation, "copy", weights, None, "e", "sum", names=names)
            # The root of 0 is kept out of the branch not taken, whose gradient would be NaN.
            empty = degrees == 0
            roots = xp.sqrt(xp.where(empty, xp.ones_like(degrees), degrees))
            scale = xp.where(empty, xp.zeros_like(degrees), 1 / roots)
            factors = send("GCNNorm", relation, "mul", scale, scale, "uv", None)
            frame[self.eweight_name] = rounded(weights * factors, given)
        return g


@dataclass(eq=False)
class RandomWalkPE(BaseTransform):
    """Store `random_walk_pe` as the node feature `feat_name`."""

    k: int
    feat_name: str = "PE"
    eweight_name: str | None = None

    def __call__(self, g: Graph) -> Graph:
        g.ndata[self.feat_name] = _spectra.random_walk_pe(g, self.k, self.eweight_name)
        return g


@dataclass(eq=False)
class LapPE(BaseTransform):
    """Store `lap_pe` as the node feature `feat_name`, and on every node the eigenvalues as `eigval_name`."""

    k: int
    feat_name: str = "PE"
    eigval_name: str | None = None
    padding: bool = False

    def __call__(self, g: Graph) -> Graph:
        vectors, values = _spectra.lap_pe(g, self.k, self.padding, return_eigval=True)
        g.ndata[self.feat_name] = vectors
        if self.eigval_name:
            g.ndata[self.eigval_name] = filled(vectors, g.num_nodes()) + values
        return g
