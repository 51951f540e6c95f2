"""`dgl.dataloading.base`: what a program's own samplers build on."""

from collections.abc import Mapping
from typing import Any

from nervure.errors import MissingFieldError
from nervure.graph import Graph
from nervure.graph.dataloading import (
    BlockSampler,
    EdgePredictionSampler,
    Sampler,
    as_edge_prediction_sampler,
    find_exclude_eids,
)

__all__ = [
    "BlockSampler",
    "EdgePredictionSampler",
    "Sampler",
    "as_edge_prediction_sampler",
    "find_exclude_eids",
    "set_dst_lazy_features",
    "set_edge_lazy_features",
    "set_node_lazy_features",
    "set_src_lazy_features",
]


def _require(view: Any, types: list[Any], feature_names: Any) -> None:
    """DGL's loader would fetch these later. Our subgraphs and blocks have them from the start."""
    wanted = feature_names if isinstance(feature_names, Mapping) else {types[0]: feature_names or ()}
    for kind, names in wanted.items():
        if missing := [name for name in names if name not in view[kind].data]:
            raise MissingFieldError(
                f"the sample has no feature {missing[0]!r} to prefetch. Take it from the graph with "
                "copy_ndata and copy_edata left on, or assign it in the sampler."
            )


def set_node_lazy_features(g: Graph, feature_names: Any) -> None:
    """Check that `g` has these node features: a list of names, or a dict of lists by type."""
    _require(g.nodes, g.ntypes, feature_names)


def set_src_lazy_features(g: Graph, feature_names: Any) -> None:
    """As `set_node_lazy_features`, for a block's sources."""
    _require(g.srcnodes, g.srctypes, feature_names)


def set_dst_lazy_features(g: Graph, feature_names: Any) -> None:
    """As `set_node_lazy_features`, for a block's destinations."""
    _require(g.dstnodes, g.dsttypes, feature_names)


def set_edge_lazy_features(g: Graph, feature_names: Any) -> None:
    """As `set_node_lazy_features`, for edges."""
    _require(g.edges, g.canonical_etypes, feature_names)
