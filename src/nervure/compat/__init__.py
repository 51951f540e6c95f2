"""Other libraries' module layouts on top of nervure: `import nervure.compat.dgl as dgl`."""

from nervure import _lazy

__all__ = ["dgl"]

__getattr__, __dir__ = _lazy.exports(__name__, {"dgl": ".dgl"})
