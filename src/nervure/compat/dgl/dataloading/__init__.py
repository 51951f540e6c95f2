"""`dgl.dataloading`."""

from nervure.compat.dgl.dataloading import base, dataloader, negative_sampler
from nervure.compat.dgl.dataloading.base import (
    BlockSampler,
    EdgePredictionSampler,
    Sampler,
    as_edge_prediction_sampler,
    find_exclude_eids,
    set_dst_lazy_features,
    set_edge_lazy_features,
    set_node_lazy_features,
    set_src_lazy_features,
)
from nervure.compat.dgl.dataloading.dataloader import (
    DataLoader,
    EdgeDataLoader,
    GraphCollator,
    GraphDataLoader,
    NodeDataLoader,
)
from nervure.graph.dataloading import (
    ClusterGCNSampler,
    LaborSampler,
    MultiLayerFullNeighborSampler,
    MultiLayerNeighborSampler,
    NeighborSampler,
    SAINTSampler,
    ShaDowKHopSampler,
)

__all__ = [
    "BlockSampler",
    "ClusterGCNSampler",
    "DataLoader",
    "EdgeDataLoader",
    "EdgePredictionSampler",
    "GraphCollator",
    "GraphDataLoader",
    "LaborSampler",
    "MultiLayerFullNeighborSampler",
    "MultiLayerNeighborSampler",
    "NeighborSampler",
    "NodeDataLoader",
    "SAINTSampler",
    "Sampler",
    "ShaDowKHopSampler",
    "as_edge_prediction_sampler",
    "base",
    "dataloader",
    "find_exclude_eids",
    "negative_sampler",
    "set_dst_lazy_features",
    "set_edge_lazy_features",
    "set_node_lazy_features",
    "set_src_lazy_features",
]
