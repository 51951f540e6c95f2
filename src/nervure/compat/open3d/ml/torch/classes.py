"""`open3d.ml.torch.classes`."""

from nervure.points import RaggedTensor

__all__ = ["RaggedTensor"]
