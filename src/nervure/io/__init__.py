"""Reading and writing files."""

from nervure.io._array_text import read_array, write_array
from nervure.io._checkpoint import load, save
from nervure.io._dgl_files import load_graphs, load_labels, save_graphs
from nervure.io._images import Images
from nervure.io._points import PointCloud
from nervure.io._read_graph import read_graph
from nervure.io._read_images import read_images
from nervure.io._read_points import read_points, write_points

__all__ = [
    "Images",
    "PointCloud",
    "load",
    "load_graphs",
    "load_labels",
    "read_array",
    "read_graph",
    "read_images",
    "read_points",
    "save",
    "save_graphs",
    "write_array",
    "write_points",
]
