"""Random neighbours, walks and non-edges of a graph, with DGL's names. `nervure.manual_seed` seeds them."""

from nervure.graph.sampling._labor import sample_labors
from nervure.graph.sampling._negative import global_uniform_negative_sampling
from nervure.graph.sampling._neighbors import sample_neighbors, select_topk
from nervure.graph.sampling._pinsage import PinSAGESampler, RandomWalkNeighborSampler
from nervure.graph.sampling._walks import node2vec_random_walk, pack_traces, random_walk

__all__ = [
    "PinSAGESampler",
    "RandomWalkNeighborSampler",
    "global_uniform_negative_sampling",
    "node2vec_random_walk",
    "pack_traces",
    "random_walk",
    "sample_labors",
    "sample_neighbors",
    "select_topk",
]
