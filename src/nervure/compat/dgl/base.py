"""`dgl.base`."""

from nervure.errors import NervureError as DGLError
from nervure.graph import ALL, EID, NID

NTYPE = ETYPE = "_TYPE"

__all__ = ["ALL", "EID", "ETYPE", "NID", "NTYPE", "DGLError"]
