"""`open3d.ml.torch.layers`."""

from nervure.torch.nn import (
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
