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
from nervure.points._sparse_lists import (
    sparse_conv,
    sparse_conv_backprop_filter,
    sparse_conv_transpose,
    sparse_conv_transpose_backprop_filter,
)
from nervure.points._sparse_voxels import (
    sparse_avg_pool3d,
    sparse_conv3d,
    sparse_conv_transpose3d,
    sparse_global_pool,
    sparse_instance_norm,
    sparse_max_pool3d,
    submanifold_conv3d,
)
from nervure.points._voxel_tensor import Voxelization, VoxelSet, VoxelTensor

__all__ = [
    "Neighbors",
    "RaggedTensor",
    "SearchIndex",
    "VoxelSet",
    "VoxelTensor",
    "Voxelization",
    "ball_query",
    "build_spatial_hash_table",
    "fixed_radius_search",
    "furthest_point_sampling",
    "invert_neighbors_list",
    "knn_search",
    "radius_search",
    "ragged_to_dense",
    "reduce_subarrays_sum",
    "sparse_avg_pool3d",
    "sparse_conv",
    "sparse_conv3d",
    "sparse_conv_backprop_filter",
    "sparse_conv_transpose",
    "sparse_conv_transpose3d",
    "sparse_conv_transpose_backprop_filter",
    "sparse_global_pool",
    "sparse_instance_norm",
    "sparse_max_pool3d",
    "submanifold_conv3d",
    "three_nn",
]
