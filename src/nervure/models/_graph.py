"""Stacks of graph layers that give a row of scores for each node."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from nervure._op import Array
from nervure.errors import ArgumentError
from nervure.graph._graph import Graph
from nervure.models._base import Model

Graphs = Graph | Sequence[Graph]


class _Stack(Model):
    def _widths(
        self, in_feats: int, hidden_feats: int, out_feats: int, num_layers: int
    ) -> list[tuple[int, int]]:
        self._check_sizes(
            in_feats=in_feats, hidden_feats=hidden_feats, out_feats=out_feats, num_layers=num_layers
        )
        return list(pairwise([in_feats, *[hidden_feats] * (num_layers - 1), out_feats]))

    def _steps(self, graph: Graphs) -> Iterator[tuple[Any, Graph, bool]]:
        """Each layer with its graph, and whether it is the last."""
        count = len(self.layers)
        graphs: Any = graph if isinstance(graph, list | tuple) else [graph] * count
        if len(graphs) != count:
            raise ArgumentError(
                f"{type(self).__name__}: give a graph, or {count} blocks, one a layer; got {len(graphs)}."
            )
        for place, layer in enumerate(self.layers):
            yield layer, graphs[place], place == count - 1


class _Convolutions(_Stack):
    def _stack(self, layers: list[Any], dropout: float) -> None:
        self.layers = self._kit.ModuleList(layers)
        self.dropout, self.activation = self._kit.Dropout(dropout), self._kit.ReLU()

    def forward(self, graph: Graphs, feat: Array) -> Array:
        """`feat` (N, in_feats) to scores (N, out_feats). `graph` may be a list of blocks, one a layer."""
        for layer, block, last in self._steps(graph):
            feat = layer(block, self.dropout(feat))
            feat = feat if last else self.activation(feat)
        return feat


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

    def forward(self, graph: Graphs, feat: Array) -> Array:
        """`feat` (N, in_feats) to scores (N, out_feats). `graph` may be a list of blocks, one a layer."""
        for layer, block, last in self._steps(graph):
            heads = layer(block, feat)
            feat = self._xp.mean(heads, axis=-2) if last else self.activation(heads.flatten(-2))
        return feat


class GAT(_Attention):
    """Veličković et al.'s network: `GATConv` layers with ELU between them. Dropout also hits attention.

    A hidden layer joins `num_heads` heads of `hidden_feats` each; the last averages `out_heads`.
    It adds no loops: pass `graph.add_self_loop()`.
    """

    _layer = "GATConv"


class GATv2(_Attention):
    """`GAT` with the `GATv2Conv` layers of Brody et al."""

    _layer = "GATv2Conv"
