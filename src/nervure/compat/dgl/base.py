"""`dgl.base`."""

from nervure.errors import NervureError as DGLError
from nervure.graph import ALL, EID, ETYPE, NID, NTYPE
from nervure.graph._ids import is_all

__all__ = ["ALL", "EID", "ETYPE", "NID", "NTYPE", "DGLError", "DGLWarning", "is_all"]


class DGLWarning(UserWarning):
    """The category by which programs silence DGL. Nothing here warns with it."""
