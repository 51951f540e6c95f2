"""Other libraries' module layouts on top of nervure: `import nervure.compat.dgl as dgl`."""

from nervure import _lazy

__all__ = ["dgl", "open3d"]

__getattr__, __dir__ = _lazy.exports(__name__, {"dgl": ".dgl", "open3d": ".open3d"})
