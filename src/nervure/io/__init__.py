"""Reading and writing files."""

from nervure.io._checkpoint import load, save
from nervure.io._read_graph import read_graph

__all__ = ["load", "read_graph", "save"]
