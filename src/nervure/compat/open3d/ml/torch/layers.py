"""`open3d.ml.torch.layers`."""

from nervure.torch.nn import (
    FixedRadiusSearch,
    KNNSearch,
    RadiusSearch,
    SparseConv,
    SparseConvTranspose,
    VoxelPooling,
)

__all__ = [
    "FixedRadiusSearch",
    "KNNSearch",
    "RadiusSearch",
    "SparseConv",
    "SparseConvTranspose",
    "VoxelPooling",
]
