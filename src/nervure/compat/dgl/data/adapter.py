"""`dgl.data.adapter`."""

from nervure.data import AsNodePredDataset

__all__ = ["AsNodePredDataset"]
