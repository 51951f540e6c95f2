"""Stacks of graph layers that give a row of scores for each node, and a head for whole graphs."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from nervure._frameworks.eager import eager
from nervure._frameworks.placement import namespace_of
from nervure._op import Array
from nervure.errors import ArgumentError, DTypeError, MissingFieldError
from nervure.graph._arguments import relation_of
from nervure.graph._graph import Graph
from nervure.graph._types import ETYPE
from nervure.models._base import Model
from nervure.nn._graph_kinds import Pairs, pairs
from nervure.nn._graph_layer import dropout_layer

Graphs = Graph | Sequence[Graph]


class _Stack(Model):
    def _widths(
        self, in_feats: int, hidden_feats: int, out_feats: int, num_layers: int
    ) -> list[tuple[int, int]]:
        self._check_sizes(
            in_feats=in_feats, hidden_feats=hidden_feats, out_feats=out_feats, num_layers=num_layers
        )
        self.out_feats = out_feats
        return list(pairwise([in_feats, *[hidden_feats] * (num_layers - 1), out_feats]))

    @property
    def num_layers(self) -> int:
        return len(self.layers)

    def forward_layer(self, index: int, graph: Graph, x: Array) -> Array:
        """Step `index` of `forward`, with its dropout and activation, on a graph or a block."""
        if not isinstance(index, (int, np.integer)) or not 0 <= index < self.num_layers:
            raise ArgumentError(
                f"{type(self).__name__}: index must be from 0 to {self.num_layers - 1}, got {index!r}."
            )
        return self._step(self.layers[index], graph, x, index == self.num_layers - 1)

    def forward(self, graph: Graphs, feat: Array) -> Array:
        """`feat` (N, in_feats) to scores (N, out_feats). `graph` may be a list of blocks, one a layer."""
        count = self.num_layers
        graphs: Any = graph if isinstance(graph, (list, tuple)) else [graph] * count
        if len(graphs) != count:
            raise ArgumentError(
                f"{type(self).__name__}: give a graph, or {count} blocks, one a layer; got {len(graphs)}."
            )
        for index, block in enumerate(graphs):
            feat = self.forward_layer(index, block, feat)
        return feat


class _Convolutions(_Stack):
    def _stack(self, layers: list[Any], dropout: float) -> None:
        self.layers = self._kit.ModuleList(layers)
        self.dropout, self.activation = dropout_layer(self, "dropout", dropout), self._kit.ReLU()

    def _step(self, layer: Any, graph: Graph, x: Array, last: bool, *edge_inputs: Array) -> Array:
        x = layer(graph, self.dropout(x), *edge_inputs)
        return x if last else self.activation(x)


class GCN(_Convolutions):
    """Kipf and Welling's network: `GraphConv` layers with dropout before each and ReLU between them.

    It adds no loops: pass `graph.add_self_loop()`.
    """

    def __init__(
        self, in_feats: int, hidden_feats: int, out_feats: int, num_layers: int = 2, dropout: float = 0.5
    ) -> None:
        super().__init__()
        widths = self._widths(in_feats, hidden_feats, out_feats, num_layers)
        self._stack([self._kit.GraphConv(*pair) for pair in widths], dropout)


class GraphSAGE(_Convolutions):
    """Hamilton et al.'s network: `SAGEConv` layers with dropout before each and ReLU between them."""

    def __init__(
        self,
        in_feats: int,
        hidden_feats: int,
        out_feats: int,
        num_layers: int = 2,
        dropout: float = 0.5,
        aggregator_type: str = "mean",
    ) -> None:
        super().__init__()
        widths = self._widths(in_feats, hidden_feats, out_feats, num_layers)
        self._stack([self._kit.SAGEConv(*pair, aggregator_type) for pair in widths], dropout)


class GIN(_Stack):
    """Xu et al.'s network: `GINConv` layers that sum, each with a perceptron of two layers.

    Batch norm and ReLU follow both halves of a hidden layer. The last has no norm, and dropout before it.
    """

    def __init__(
        self, in_feats: int, hidden_feats: int, out_feats: int, num_layers: int = 2, dropout: float = 0.5
    ) -> None:
        super().__init__()
        *hidden, last = self._widths(in_feats, hidden_feats, out_feats, num_layers)
        kit = self._kit

        def normed(inputs: int) -> list[Any]:
            return [kit.Linear(inputs, hidden_feats, bias=False), kit.BatchNorm1d(hidden_feats), kit.ReLU()]

        steps = [[*normed(inputs), *normed(hidden_feats)] for inputs, _ in hidden]
        steps.append([kit.Linear(last[0], hidden_feats), kit.ReLU(), kit.Linear(hidden_feats, out_feats)])
        self.layers = kit.ModuleList(kit.GINConv(kit.Sequential(*step)) for step in steps)
        self.dropout = dropout_layer(self, "dropout", dropout)

    def _step(self, layer: Any, graph: Graph, x: Array, last: bool) -> Array:
        return layer(graph, self.dropout(x) if last else x)


@eager
def _shares(found: Pairs, wide: bool) -> Array:
    """For each edge, one over the number of edges of its type into its destination."""
    xp = namespace_of(ptr := found.edges.derived["in"][0])
    return (1 / xp.astype(ptr[1:] - ptr[:-1], xp.float64 if wide else xp.float32))[found.edges.ends[1]]


class RGCN(_Convolutions):
    """Schlichtkrull et al.'s network: `RelGraphConv` layers with dropout before each and ReLU between them.

    It reads each edge's type, below `num_rels`, from `edata[ETYPE]`, and averages a node's neighbours of each
    type. With `num_bases`, the types' matrices are mixtures of that many. It needs no loops.
    """

    def __init__(
        self, in_feats: int, hidden_feats: int, out_feats: int, num_layers: int = 2, dropout: float = 0.5,
        *, num_rels: int, num_bases: int | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        widths = self._widths(in_feats, hidden_feats, out_feats, num_layers)
        self.num_rels, regularizer = num_rels, None if num_bases is None else "basis"
        layers = [self._kit.RelGraphConv(*pair, num_rels, regularizer, num_bases) for pair in widths]
        self._stack(layers, dropout)

    def _step(self, layer: Any, graph: Graph, x: Array, last: bool, *edge_inputs: Array) -> Array:
        relation = relation_of("RGCN", graph)
        if ETYPE not in graph.edata:
            raise MissingFieldError(
                "RGCN: the graph has no edata[ETYPE]. Store each edge's type there, as to_homogeneous does."
            )
        etypes, wide = graph.edata[ETYPE], layer.h_bias.dtype.itemsize == 8
        found = pairs(self, "edata[ETYPE]", relation, etypes, self.num_rels, "in")
        return super()._step(layer, graph, x, last, etypes, self._array(_shares(found, wide)))


class _Attention(_Stack):
    _layer: str

    def __init__(
        self,
        in_feats: int,
        hidden_feats: int,
        out_feats: int,
        num_layers: int = 2,
        dropout: float = 0.6,
        num_heads: int = 8,
        out_heads: int = 1,
    ) -> None:
        super().__init__()
        self._check_sizes(num_heads=num_heads, out_heads=out_heads)
        widths = self._widths(in_feats, hidden_feats, out_feats, num_layers)
        heads = pairwise([1, *[num_heads] * (num_layers - 1), out_heads])
        self.layers = self._kit.ModuleList(
            getattr(self._kit, self._layer)(inputs * heads_before, outputs, own_heads, dropout, dropout)
            for (inputs, outputs), (heads_before, own_heads) in zip(widths, heads, strict=True)
        )
        self.activation = self._kit.ELU()

    def _step(self, layer: Any, graph: Graph, x: Array, last: bool) -> Array:
        heads = layer(graph, x)
        return self._xp.mean(heads, axis=-2) if last else self.activation(heads.flatten(-2))


class GAT(_Attention):
    """Veličković et al.'s network: `GATConv` layers with ELU between them. Dropout also hits attention.

    A hidden layer joins `num_heads` heads of `hidden_feats` each; the last averages `out_heads`.
    It adds no loops: pass `graph.add_self_loop()`.
    """

    _layer = "GATConv"


class GATv2(_Attention):
    """`GAT` with the `GATv2Conv` layers of Brody et al."""

    _layer = "GATv2Conv"


class GraphClassifier(Model):
    """Scores for each member of a batched graph: a linear `head` on the sum of its nodes' `relu(body(...))`.

    `body` is any of the graph models above. Dropout comes before the head.
    """

    def __init__(self, body: Any, out_feats: int, dropout: float = 0.5) -> None:
        super().__init__()
        self._check_sizes(out_feats=out_feats)
        if not hasattr(body, "out_feats"):
            raise DTypeError(
                "GraphClassifier: body must be a graph model with an attribute out_feats, such as "
                f"GIN(7, 64, 64), got {type(body).__name__}."
            )
        self.body, self.activation, self.pool = body, self._kit.ReLU(), self._kit.SumPooling()
        self.dropout = dropout_layer(self, "dropout", dropout)
        self.head = self._kit.Linear(body.out_feats, out_feats)

    def forward(self, graph: Graph, feat: Array) -> Array:
        """`feat` (N, in_feats) to scores (members, out_feats)."""
        return self.head(self.dropout(self.pool(graph, self.activation(self.body(graph, feat)))))
