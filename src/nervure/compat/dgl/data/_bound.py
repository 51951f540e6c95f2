"""The mixin that makes a data set give `DGLGraph`s and PyTorch tensors."""

from nervure.compat.dgl._graph import bound
from nervure.graph import Graph


class Bound:
    _default_framework = "torch"

    def _adopted(self, g: Graph) -> Graph:
        return bound(g)
