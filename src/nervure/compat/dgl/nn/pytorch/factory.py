"""`dgl.nn.pytorch.factory`. The graphs are `DGLGraph`s."""

from nervure.compat.dgl import _graph
from nervure.torch import nn

__all__ = ["KNNGraph", "RadiusGraph", "SegmentedKNNGraph"]


def _bound(layer: type) -> type:
    return type(layer.__name__, (layer,), {"__doc__": layer.__doc__, "_geometry": _graph})


KNNGraph, RadiusGraph, SegmentedKNNGraph = map(_bound, (nn.KNNGraph, nn.RadiusGraph, nn.SegmentedKNNGraph))
