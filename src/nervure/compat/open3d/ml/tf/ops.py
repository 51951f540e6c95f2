"""`open3d.ml.tf.ops`."""

import tensorflow as tf

from nervure import points
from nervure._op import Array
from nervure.compat.open3d.ml.tf._adapter import adapted

__all__ = [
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
    "knn_search",
    "nms",
    "radius_search",
    "ragged_to_dense",
    "reduce_subarrays_sum",
    "roi_pool",
    "sparse_conv",
    "sparse_conv_backprop_filter",
    "sparse_conv_transpose",
    "sparse_conv_transpose_backprop_filter",
    "three_interpolate",
    "three_interpolate_grad",
    "three_nn",
    "trilinear_devoxelize",
    "trilinear_devoxelize_grad",
    "voxel_pooling",
    "voxel_pooling_grad",
    "voxelize",
]

ball_query = adapted(points.ball_query)
build_spatial_hash_table = adapted(points.build_spatial_hash_table)
furthest_point_sampling = adapted(points.furthest_point_sampling)
grid_subsampling = adapted(points.grid_subsampling)
invert_neighbors_list = adapted(points.invert_neighbors_list)
nms = adapted(points.nms)
ragged_to_dense = adapted(points.ragged_to_dense)
reduce_subarrays_sum = adapted(points.reduce_subarrays_sum)
sparse_conv = adapted(points.sparse_conv)
sparse_conv_backprop_filter = adapted(points.sparse_conv_backprop_filter)
sparse_conv_transpose = adapted(points.sparse_conv_transpose)
sparse_conv_transpose_backprop_filter = adapted(points.sparse_conv_transpose_backprop_filter)
three_interpolate = adapted(points.three_interpolate)
voxel_pooling = adapted(points.voxel_pooling)
voxel_pooling_grad = adapted(points.voxel_pooling_grad)
voxelize = adapted(points.voxelize)

fixed_radius_search = adapted(points.fixed_radius_search, index_dtype=tf.int32)
knn_search = adapted(points.knn_search, index_dtype=tf.int32)
radius_search = adapted(points.radius_search, index_dtype=tf.int32)

continuous_conv = adapted(points.continuous_conv, align_corners=True)
continuous_conv_backprop_filter = adapted(points.continuous_conv_backprop_filter, align_corners=True)
continuous_conv_transpose = adapted(points.continuous_conv_transpose, align_corners=True)
continuous_conv_transpose_backprop_filter = adapted(
    points.continuous_conv_transpose_backprop_filter, align_corners=True
)

batch_grid_subsampling = adapted(points.batch_grid_subsampling, "sub_points sub_batches")
roi_pool = adapted(points.roi_pool, "feats flags")
three_nn = adapted(points.three_nn, "out_dist2 out_idx")
trilinear_devoxelize = adapted(points.trilinear_devoxelize, "outputs indices weights")


@adapted
def three_interpolate_grad(grad_out: Array, idx: Array, weights: Array, M: int) -> Array:
    """The adjoint of `three_interpolate`: from its result's gradient [B, C, N] to [B, C, M]."""
    return points.three_interpolate_grad(grad_out, idx, weights, M)


@adapted
def trilinear_devoxelize_grad(grad_y: Array, indices: Array, weights: Array, resolution: int) -> Array:
    """The adjoint of `trilinear_devoxelize`: from its result's gradient [B, C, N] to [B, C, R, R, R]."""
    flat = points.trilinear_devoxelize_grad(grad_y, indices, weights, resolution)
    return tf.reshape(flat, [tf.shape(flat)[0], tf.shape(flat)[1], *[resolution] * 3])
