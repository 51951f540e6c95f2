"""Point clouds, with the names of Open3D's ML ops. A batch is concatenated, and row splits delimit it."""

from nervure.points._boxes import iou_3d_cpu, iou_bev_cpu, nms, roi_pool
from nervure.points._continuous import (
    continuous_conv,
    continuous_conv_backprop_filter,
    continuous_conv_transpose,
    continuous_conv_transpose_backprop_filter,
)
from nervure.points._interpolation import (
    three_interpolate,
    three_interpolate_grad,
    trilinear_devoxelize,
    trilinear_devoxelize_backward,
    trilinear_devoxelize_forward,
    trilinear_devoxelize_grad,
)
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
from nervure.points._voxel_pooling import (
    batch_grid_subsampling,
    grid_subsampling,
    subsample,
    subsample_batch,
    voxel_pooling,
    voxel_pooling_grad,
)
from nervure.points._voxel_tensor import Voxelization, VoxelSet, VoxelTensor
from nervure.points._voxelize import voxelize

__all__ = [
    "Neighbors",
    "RaggedTensor",
    "SearchIndex",
    "VoxelSet",
    "VoxelTensor",
    "Voxelization",
    "ball_query",
    "batch_grid_subsampling",
    "build_spatial_hash_table",
    "continuous_conv",
    "continuous_conv_backprop_filter",
    "continuous_conv_transpose",
    "continuous_conv_transpose_backprop_filter",
    "fixed_radius_search",
    "furthest_point_sampling",
    "grid_subsampling",
    "invert_neighbors_list",
    "iou_3d_cpu",
    "iou_bev_cpu",
    "knn_search",
    "nms",
    "radius_search",
    "ragged_to_dense",
    "reduce_subarrays_sum",
    "roi_pool",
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
    "subsample",
    "subsample_batch",
    "three_interpolate",
    "three_interpolate_grad",
    "three_nn",
    "trilinear_devoxelize",
    "trilinear_devoxelize_backward",
    "trilinear_devoxelize_forward",
    "trilinear_devoxelize_grad",
    "voxel_pooling",
    "voxel_pooling_grad",
    "voxelize",
]
