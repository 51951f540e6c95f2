"""`open3d.ml.torch`."""

from nervure.compat.open3d.ml.torch import classes, layers, ops

__all__ = ["classes", "layers", "ops"]
