"""Open3D's point-cloud layers for Keras 3 on TensorFlow. Importing this registers them for `load_model`."""

from nervure._frameworks import require

require("tensorflow", "nervure.keras")

from nervure.keras._convolutions import ContinuousConv, SparseConv, SparseConvTranspose  # noqa: E402
from nervure.keras._point_ops import FixedRadiusSearch, KNNSearch, RadiusSearch, VoxelPooling  # noqa: E402

__all__ = [
    "ContinuousConv",
    "FixedRadiusSearch",
    "KNNSearch",
    "RadiusSearch",
    "SparseConv",
    "SparseConvTranspose",
    "VoxelPooling",
]
