"""`open3d.ml.tf`."""

from nervure._frameworks import require

require("tensorflow", "open3d.ml.tf")

from nervure.compat.open3d.ml import contrib  # noqa: E402
from nervure.compat.open3d.ml.tf import layers, ops  # noqa: E402

__all__ = ["contrib", "layers", "ops"]
