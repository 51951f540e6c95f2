"""Point clouds, with the names of Open3D's ML ops. A batch is concatenated, and row splits delimit it."""

from nervure.points._pointnet_search import ball_query, furthest_point_sampling, three_nn
from nervure.points._ragged import invert_neighbors_list, ragged_to_dense, reduce_subarrays_sum
from nervure.points._ragged_tensor import RaggedTensor
from nervure.points._search import (
    Neighbors,
    SearchIndex,
    build_spatial_hash_table,
    fixed_radius_search,
    knn_search,
    radius_search,
)

__all__ = [
    "Neighbors",
    "RaggedTensor",
    "SearchIndex",
    "ball_query",
    "build_spatial_hash_table",
    "fixed_radius_search",
    "furthest_point_sampling",
    "invert_neighbors_list",
    "knn_search",
    "radius_search",
    "ragged_to_dense",
    "reduce_subarrays_sum",
    "three_nn",
]
