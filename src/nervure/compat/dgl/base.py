"""`dgl.base`."""

import warnings

from nervure.errors import NervureError as DGLError
from nervure.graph import ALL, EID, ETYPE, NID, NTYPE
from nervure.graph._ids import is_all

__all__ = ["ALL", "EID", "ETYPE", "NID", "NTYPE", "DGLError", "DGLWarning", "dgl_warning", "is_all"]


class DGLWarning(UserWarning):
    """The category by which programs silence DGL. Only `dgl_warning` warns with it."""


def dgl_warning(message: str, category: type[Warning] = DGLWarning, stacklevel: int = 2) -> None:
    """`warnings.warn`, as code that was adapted from DGL's own calls it."""
    warnings.warn(message, category, stacklevel)
