"""The layout of Open3D's ML ops: `import nervure.compat.open3d.ml.torch as ml3d`, or `ml.tf`."""

from nervure.compat import _absent
from nervure.compat.open3d import ml

__all__ = ["ml"]

_absent.watch(__name__)
