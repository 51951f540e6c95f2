"""A network on part of a graph at a time, so that memory follows the batch."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from nervure._cli._edges import WEIGHT
from nervure._cli._networks import WEIGHTED, hidden_width
from nervure._training._engine import Engine
from nervure.graph import NID, Graph
from nervure.graph.dataloading import NeighborSampler
from nervure.io._checkpoint import to_host

_NUMBERS = 1 << 22  # in a layer's input for one batch of inference


def batch_rows(width: int) -> int:
    """The rows of `width` numbers in one batch of inference."""
    return max(1, _NUMBERS // width)


class Layerwise(ABC):
    """Nodes whose outputs are found a layer at a time, from the rows of `x` that each batch needs."""

    x: Any
    _in: Any  # the degrees in the whole graph, by node
    _out: Any

    def __init__(self, recipe: dict[str, Any]) -> None:
        self._model = recipe["settings"]["model"]
        self._widest = max(
            hidden_width(recipe), recipe["features"].get("width", 0), len(recipe.get("class_names", ()))
        )

    @abstractmethod
    def outputs(self, model: Any, batch_size: int | None = None) -> np.ndarray:
        """The output (N, F) for each of the nodes, from all its neighbours."""

    @abstractmethod
    def _batches(self, size: int | None, width: int) -> Iterator[np.ndarray]:
        """The nodes in order, in runs of about `size`, or else with a fixed amount of input."""

    @abstractmethod
    def _full_block(self, seeds: np.ndarray) -> Graph:
        """The block of all the edges into `seeds`, with its weights."""

    def weighted(self, blocks: list[Graph]) -> list[Graph]:
        for block in blocks if self._model in WEIGHTED else ():
            block.edata[WEIGHT] = self._weights(block)
        return blocks

    def _weights(self, block: Graph) -> np.ndarray:
        """With these (E,), the expected sum over a block's edges is the sum over the graph's.

        A mean needs none. GCN divides by the roots of the degrees, and sees those of the block.
        """
        src, dst = block.edges()
        weights = (self._in[block.dstdata[NID]] / block.in_degrees().clip(1))[dst]
        if self._model == "gcn":
            weights = np.sqrt(weights * (block.out_degrees() / self._out[block.srcdata[NID]])[src])
        return weights.astype(np.float32)

    def _layer(self, engine: Engine, index: int, x: Any, batch_size: int | None) -> np.ndarray:
        """The output of layer `index` for the input `x`, in a temporary file."""

        def output(block: Graph) -> np.ndarray:
            inputs = engine.placed(block), engine.placed(np.asarray(x[block.srcdata[NID]]))
            return np.ascontiguousarray(to_host(engine.model.forward_layer(index, *inputs)))

        rows = 0
        with tempfile.TemporaryFile() as file:
            for seeds in self._batches(batch_size, x.shape[1] if index else self._widest):
                out = output(self._full_block(seeds))
                file.write(out.data)
                rows += len(out)
            file.flush()
            return np.memmap(file, out.dtype, "r", shape=(rows, out.shape[1])) if rows else out


class Neighbourhoods(Layerwise):
    """A graph with its node features `x`."""

    def __init__(self, g: Graph, x: Any, recipe: dict[str, Any]) -> None:
        super().__init__(recipe)
        self.g, self.x, self._in = g, x, g.in_degrees()
        self._out = g.out_degrees() if self._model == "gcn" else self._in

    def around(self, seeds: np.ndarray, fanouts: Sequence[int]) -> tuple[list[Graph], np.ndarray]:
        """The model's arguments for an output row for each of the distinct `seeds`."""
        sources, _, blocks = NeighborSampler(list(fanouts)).sample(self.g, seeds)
        return self.weighted(blocks), self.x[sources]

    def outputs(self, model: Any, batch_size: int | None = None) -> np.ndarray:
        engine, x = Engine("predict", model), self.x
        with engine.mode(False), engine.no_grad():
            if self.g.num_nodes() <= (batch_size or batch_rows(self._widest)):
                return to_host(engine.forward((self.g, x[:])))
            for index in range(model.num_layers):
                x = self._layer(engine, index, x, batch_size)
        return x

    def _full_block(self, seeds: np.ndarray) -> Graph:
        return self.weighted(NeighborSampler([-1]).sample(self.g, seeds)[2])[0]

    def _batches(self, size: int | None, width: int) -> Iterator[np.ndarray]:
        nodes = self.g.num_nodes()
        if size:
            starts = np.arange(0, nodes, size)
        else:
            rows = np.cumsum(self._in + 1)
            starts = np.unique(np.searchsorted(rows, np.arange(0, rows[-1], batch_rows(width)), "right"))
        return (np.arange(start, stop) for start, stop in pairwise([*starts.tolist(), nodes]))
