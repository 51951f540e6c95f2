"""`dgl.sparse`."""

from typing import Any

from nervure.graph import sparse as _home
from nervure.graph.sparse import *  # noqa: F403

__all__ = list(_home.__all__)


def identity(shape: Any, d: int | None = None, dtype: Any = None, device: Any = None) -> _home.SparseMatrix:  # type: ignore[no-redef]
    """See `nervure.graph.sparse.identity`."""
    return _home.identity(shape, d, dtype, device, framework="torch")
