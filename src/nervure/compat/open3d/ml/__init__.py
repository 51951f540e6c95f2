"""`open3d.ml`. PyTorch is imported only with `ml.torch`."""

from nervure import _lazy

__all__ = ["contrib", "torch"]

__getattr__, __dir__ = _lazy.exports(__name__, {"contrib": ".contrib", "torch": ".torch"})
