"""`dgl.data.dgl_dataset`."""

from nervure.data import DGLBuiltinDataset, DGLDataset

__all__ = ["DGLBuiltinDataset", "DGLDataset"]
