"""`open3d.ml.tf.layers`."""

from nervure.keras import (
    ContinuousConv,
    FixedRadiusSearch,
    KNNSearch,
    RadiusSearch,
    SparseConv,
    SparseConvTranspose,
    VoxelPooling,
)

__all__ = [
    "ContinuousConv",
    "FixedRadiusSearch",
    "KNNSearch",
    "RadiusSearch",
    "SparseConv",
    "SparseConvTranspose",
    "VoxelPooling",
]
