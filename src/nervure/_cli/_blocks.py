"""A network on part of a graph at a time, so that memory follows the batch."""

import tempfile
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from nervure._cli._networks import WEIGHT, hidden_width
from nervure._training._engine import Engine
from nervure.graph import Graph
from nervure.graph.dataloading import NeighborSampler
from nervure.io._checkpoint import to_host

_NUMBERS = 1 << 22  # in a layer's input for one batch of inference


def layer_output(engine: Engine, index: int, block: Graph, rows: np.ndarray) -> np.ndarray:
    output = engine.model.forward_layer(index, engine.placed(block), engine.placed(rows))
    return np.ascontiguousarray(to_host(output))


class Neighbourhoods:
    """A graph with its node features `x`, of which only the rows that a batch needs are read."""

    def __init__(self, g: Graph, x: Any, recipe: dict[str, Any]) -> None:
        self.g, self.x, self._model = g, x, recipe["settings"]["model"]
        self._widest = max(
            hidden_width(recipe), recipe["features"].get("width", 0), len(recipe.get("class_names", ()))
        )
        self._in = g.in_degrees()
        self._out = g.out_degrees() if self._model == "gcn" else self._in

    def around(self, seeds: np.ndarray, fanouts: Sequence[int]) -> tuple[list[Graph], np.ndarray]:
        """The model's arguments for an output row for each of the distinct `seeds`."""
        sources, blocks = self._blocks(seeds, fanouts)
        return blocks, self.x[sources]

    def _blocks(self, seeds: np.ndarray, fanouts: Sequence[int]) -> tuple[np.ndarray, list[Graph]]:
        sources, _, blocks = NeighborSampler(list(fanouts)).sample(self.g, seeds)
        if self._model in ("gcn", "gin"):
            for block in blocks:
                block.edata[WEIGHT] = self._weights(block)
        return sources, blocks

    def _weights(self, block: Graph) -> np.ndarray:
        """With these (E,), the expected sum over a block's edges is the sum over the graph's.

        A mean needs none. GCN divides by the roots of the degrees, and sees those of the block.
        """
        src, dst = block.edges()
        weights = (self._in[block.dstdata["_ID"]] / block.in_degrees().clip(1))[dst]
        if self._model == "gcn":
            weights = np.sqrt(weights * (block.out_degrees() / self._out[block.srcdata["_ID"]])[src])
        return weights.astype(np.float32)

    def outputs(self, model: Any, batch_size: int | None = None) -> np.ndarray:
        """The output (N, F) for every node from all its neighbours, a layer at a time.

        Each layer's output goes to a temporary file, unless the graph is no more than one batch.
        """
        engine, x = Engine("predict", model), self.x
        with engine.mode(False), engine.no_grad():
            if self.g.num_nodes() <= (batch_size or _NUMBERS // self._widest):
                return to_host(engine.forward((self.g, x[:])))
            for index in range(model.num_layers):
                with tempfile.TemporaryFile() as file:
                    for seeds in self._batches(batch_size, self._widest if not index else x.shape[1]):
                        sources, [block] = self._blocks(seeds, [-1])
                        out = layer_output(engine, index, block, np.asarray(x[sources]))
                        file.write(out.data)
                    file.flush()
                    x = np.memmap(file, out.dtype, "r", shape=(self.g.num_nodes(), out.shape[1]))
        return x

    def _batches(self, size: int | None, width: int) -> Iterator[np.ndarray]:
        """Runs of `size` nodes, or of as many as have a fixed amount of input between them."""
        nodes = self.g.num_nodes()
        if size:
            starts = np.arange(0, nodes, size)
        else:
            rows = np.cumsum(self._in + 1)
            starts = np.unique(
                np.searchsorted(rows, np.arange(0, rows[-1], max(1, _NUMBERS // width)), "right")
            )
        return (np.arange(start, stop) for start, stop in pairwise([*starts.tolist(), nodes]))
