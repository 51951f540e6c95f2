"""Reading and writing files."""

from nervure.io._read_graph import read_graph

__all__ = ["read_graph"]
