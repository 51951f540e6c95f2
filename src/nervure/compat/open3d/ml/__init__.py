"""`open3d.ml`. PyTorch is imported only with `ml.torch`, and TensorFlow only with `ml.tf`."""

from nervure import _lazy

# `tf` is public too, but a star import must not need both frameworks.
__all__ = ["contrib", "torch"]

__getattr__, __dir__ = _lazy.exports(__name__, {name: f".{name}" for name in (*__all__, "tf")})
