"""`dgl.nn.functional`."""

from nervure.graph.ops import edge_softmax

__all__ = ["edge_softmax"]
