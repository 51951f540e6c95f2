"""`dgl.utils`."""

from typing import Any

__all__ = ["expand_as_pair"]


def expand_as_pair(input_: Any, g: Any = None) -> tuple[Any, Any]:
    """A (source, destination) pair. On a block `g`, the destinations are the first rows of the sources."""
    if isinstance(input_, tuple):
        return input_
    return input_, input_[: g.num_dst_nodes()] if g is not None and g.is_block else input_
