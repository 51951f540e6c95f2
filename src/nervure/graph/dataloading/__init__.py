"""Batches of a large graph, or of many small ones, with DGL's names. They need no framework."""

from nervure.graph.dataloading import negative_sampler
from nervure.graph.dataloading._blocks import (
    BlockSampler,
    LaborSampler,
    MultiLayerFullNeighborSampler,
    MultiLayerNeighborSampler,
    NeighborSampler,
    Sampler,
)
from nervure.graph.dataloading._edges import (
    EdgePredictionSampler,
    as_edge_prediction_sampler,
    find_exclude_eids,
)
from nervure.graph.dataloading._loaders import DataLoader, GraphDataLoader
from nervure.graph.dataloading._subgraphs import ClusterGCNSampler, SAINTSampler, ShaDowKHopSampler

__all__ = [
    "BlockSampler",
    "ClusterGCNSampler",
    "DataLoader",
    "EdgePredictionSampler",
    "GraphDataLoader",
    "LaborSampler",
    "MultiLayerFullNeighborSampler",
    "MultiLayerNeighborSampler",
    "NeighborSampler",
    "SAINTSampler",
    "Sampler",
    "ShaDowKHopSampler",
    "as_edge_prediction_sampler",
    "find_exclude_eids",
    "negative_sampler",
]
