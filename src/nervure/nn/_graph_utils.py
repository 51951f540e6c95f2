"""Layers that chain graph layers, join their results or spread labels, with DGL's arguments and keys."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nervure._frameworks import bridge_of
from nervure._frameworks.placement import beside
from nervure._op import Array
from nervure._primitives.checks import check_choice
from nervure._primitives.matmul import matmul
from nervure.errors import ArgumentError, DTypeError
from nervure.graph._arguments import relation_of
from nervure.graph._graph import Graph
from nervure.graph._ids import checked
from nervure.nn._containers import Sequential
from nervure.nn._graph_layer import RELU_GAIN, GraphLayer, aggregate, one_set, rows_of
from nervure.nn._settings import number, size

__all__ = ["GraphSequential", "JumpingKnowledge", "LabelPropagation", "WeightBasis"]


class GraphSequential(Sequential):
    """Graph layers applied in turn: `forward(graph, *feats)`. A tuple that one returns is the next's `feats`.

    `graph` may be a list, with one for each layer.
    """

    def __getitem__(self, index: int | slice) -> Any:
        found = super().__getitem__(index)
        return GraphSequential(found._modules) if isinstance(index, slice) else found

    def forward(self, graph: Graph | Sequence[Graph], *feats: Any) -> Any:
        if not isinstance(graph, (Graph, list, tuple)):
            raise DTypeError(
                f"GraphSequential: the first argument must be a Graph or a list, got {type(graph).__name__}."
            )
        graphs = [graph] * len(self) if isinstance(graph, Graph) else graph
        if len(graphs) < len(self):
            raise ArgumentError(
                f"GraphSequential: give a graph for each of {len(self)} layers, got {len(graphs)}."
            )
        for module, g in zip(self, graphs, strict=False):
            feats = module(g, *feats) if isinstance(feats, tuple) else module(g, feats)
        return feats


class WeightBasis(GraphLayer):
    """`num_outputs` arrays of `shape`, each a mixture by `w_comp` of the `num_bases` in `weight`."""

    def __init__(self, shape: Sequence[int], num_bases: int, num_outputs: int) -> None:
        super().__init__()
        self.shape, self.num_bases, self.num_outputs = shape, num_bases, num_outputs
        self.weight, self.w_comp = (
            self._parameter((num_bases, *shape)),
            self._parameter((num_outputs, num_bases)),
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw both afresh (Xavier uniform, gain √2)."""
        for parameter in (self.weight, self.w_comp):
            self._init.xavier_uniform_(parameter, gain=RELU_GAIN)

    def forward(self) -> Array:
        """(num_outputs, *shape)."""
        return matmul(self.w_comp, self.weight.flatten(1)).reshape(self.num_outputs, *self.shape)


class JumpingKnowledge(GraphLayer):
    """Xu et al.'s join of several layers' results: "cat", "max", or attention scored by an "lstm"."""

    def __init__(self, mode: str = "cat", in_feats: int | None = None, num_layers: int | None = None) -> None:
        super().__init__()
        check_choice("JumpingKnowledge", "mode", mode, ("cat", "max", "lstm"))
        self.mode = mode
        if mode == "lstm":
            hidden = size(self, "in_feats", in_feats) * size(self, "num_layers", num_layers) // 2
            self.lstm = self._kit.LSTM(in_feats, hidden, batch_first=True, bidirectional=True)
            self.att = self._kit.Linear(2 * hidden, 1)

    def forward(self, feat_list: Sequence[Array]) -> Array:
        """A list of (nodes, D) to (nodes, D), or for "cat" to the sum of their widths."""
        feats, xp = [self._array(x) for x in feat_list], self._xp
        bridge_of("JumpingKnowledge", **{f"feat_list[{i}]": x for i, x in enumerate(feats)})
        if len({tuple(x.shape[:-1] if self.mode == "cat" else x.shape) for x in feats}) != 1:
            raise ArgumentError(
                f"JumpingKnowledge: {self.mode!r} cannot join the shapes {[tuple(x.shape) for x in feats]}."
            )
        if self.mode != "lstm":
            return xp.concat(feats, axis=-1) if self.mode == "cat" else xp.stack(feats).max(0)[0]
        stacked = xp.stack(feats, axis=1)
        return (stacked * self.att(self.lstm(stacked)[0]).softmax(1)).sum(1)


class LabelPropagation(GraphLayer):
    """`k` times, `y = alpha Â y + (1 - alpha) y_0`, where `y_0` is the known labels and 0 elsewhere.

    `norm_type` "sym" is `GraphConv`'s "both", and "row" its "right". After each step, `clamp` clips to
    [0, 1], `normalize` makes each row sum to 1, and `reset` restores the known labels.
    """

    def __init__(
        self, k: int, alpha: float, norm_type: str = "sym", clamp: bool = True, normalize: bool = False,
        reset: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        check_choice("LabelPropagation", "norm_type", norm_type, ("sym", "row"))
        self.k, self.alpha, self.norm_type = size(self, "k", k, 0), number(self, "alpha", alpha), norm_type
        self.clamp, self.normalize, self.reset = clamp, normalize, reset

    def _rows(self, labels: Array) -> Array:
        if labels.ndim == 2 and labels.shape[1] > 1:
            return labels.float()
        if labels.ndim > 2 or labels.is_floating_point() or (labels < 0).any():
            raise ArgumentError(
                "LabelPropagation: labels must be scores (nodes, classes), or a class of 0 or more for each "
                f"node, got {labels.dtype} of shape {tuple(labels.shape)}. Give unknown nodes any class."
            )
        classes = self._xp.arange(int(labels.max()) + 1 if len(labels) else 0, device=labels.device)
        return (labels.reshape(-1, 1) == classes).float()

    def _known(self, mask: Any, labels: Array) -> Array:
        rows = len(labels)
        chosen = bridge_of("LabelPropagation", mask=mask).to_numpy(mask) if hasattr(mask, "shape") else mask
        if np.asarray(chosen).dtype != bool:
            known = np.zeros(rows, bool)
            known[checked(chosen, rows, "LabelPropagation: mask", "nodes")] = True
        elif (known := np.asarray(chosen)).shape != (rows,):
            raise ArgumentError(f"LabelPropagation: mask must have shape ({rows},), got {known.shape}.")
        return beside(known[:, None], labels)

    def forward(self, g: Graph, labels: Array, mask: Any = None) -> Array:
        """Classes (nodes,) or scores (nodes, C) to float32 (nodes, C). `mask` marks or lists those known."""
        relation, xp, root = relation_of("LabelPropagation", g), self._xp, self.norm_type == "sym"
        one_set(self, relation, None)
        labels = self._rows(rows_of(self, "labels", labels, relation, "u"))
        known = self._known(range(len(labels)) if mask is None else mask, labels)
        y, bridge = xp.where(known, labels, 0.0), bridge_of("LabelPropagation", labels=labels)
        norms = (
            relation.norm(bridge, "out", y, root=True) if root else None,
            relation.norm(bridge, "in", y, root=root),
        )
        start = (1 - self.alpha) * y
        for _ in range(self.k):
            y = start + self.alpha * aggregate(self, relation, y, None, "sum", norms)
            y = y.clamp(0, 1) if self.clamp else y
            y = y / abs(y).sum(1, True).clamp(1e-12) if self.normalize else y
            y = xp.where(known, labels, y) if self.reset else y
        return y
