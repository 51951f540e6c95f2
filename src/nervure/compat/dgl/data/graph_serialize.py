"""`dgl.data.graph_serialize`."""

import os
from collections.abc import Sequence
from typing import Any

from nervure import io as _native
from nervure.compat.dgl._graph import DGLGraph, bound
from nervure.io import save_graphs

__all__ = ["load_graphs", "load_labels", "save_graphs"]


def load_graphs(
    filename: str | os.PathLike[str], idx_list: Sequence[int] | None = None
) -> tuple[list[DGLGraph], dict[str, Any]]:
    """See `nervure.io.load_graphs`."""
    graphs, labels = _native.load_graphs(filename, idx_list, framework="torch")
    return list(map(bound, graphs)), labels


def load_labels(filename: str | os.PathLike[str]) -> dict[str, Any]:
    """See `nervure.io.load_labels`."""
    return _native.load_labels(filename, framework="torch")
