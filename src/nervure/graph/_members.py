"""The members of a batched graph: how many nodes and edges each has."""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure._op import Array
from nervure.errors import ArgumentError
from nervure.graph import _ids
from nervure.graph._base import Counts, GraphBase
from nervure.graph._types import EdgeType


class Members(GraphBase):
    @property
    def _members(self) -> tuple[Counts, Counts]:
        """As `_batch`, for a plain graph too. Users may have set counts that do not fit: see `_sizes`."""
        if self._batch is not None:
            return self._batch
        nodes, edges = self._node_frames, self._edge_frames
        return tuple([np.array([f._rows]) for f in nodes]), tuple([np.array([f._rows]) for f in edges])

    def _sizes(self, caller: str, edges: bool, i: int) -> np.ndarray:
        """Each member's rows in a set of nodes or a relation, checked against the graph."""
        counts, frame = self._members[edges][i], (self._edge_frames if edges else self._node_frames)[i]
        if self._batch is not None and (len(counts) != self.batch_size or counts.sum() != frame._rows):
            what = "edges" if edges else "nodes"
            raise ArgumentError(
                f"{caller}: batch_num_{what} has {len(counts)} counts that sum to {counts.sum()}, but there "
                f"are {self.batch_size} members and {frame._rows} {frame._what}. Call set_batch_num_{what}."
            )
        return counts

    @property
    def batch_size(self) -> int:
        """The number of graphs in this one: a plain graph is a batch of 1."""
        return 1 if self._batch is None else len(self._batch[0][0])

    def batch_num_nodes(self, ntype: str | None = None) -> Array:
        """The number of nodes in each member."""
        return self._export(self._members[0][self._types.node_set(ntype)])

    def batch_num_edges(self, etype: EdgeType = None) -> Array:
        """The number of edges in each member."""
        return self._export(self._members[1][self._types.relation(etype)])

    def _with_counts(self, old: Counts, new: dict[int, Any]) -> Counts:
        return tuple(
            _ids.checked(new[i], _ids.MOST_NODES, "val", "possible counts") if i in new else counts
            for i, counts in enumerate(old)
        )

    def set_batch_num_nodes(self, val: Any) -> None:
        """Say how many consecutive nodes each member has. With several types, `val` is a dict by type."""
        nodes, edges = self._members
        self._batch = self._with_counts(nodes, self._by_ntype(val, "val")), edges

    def set_batch_num_edges(self, val: Any) -> None:
        """As `set_batch_num_nodes`, for edges."""
        nodes, edges = self._members
        self._batch = nodes, self._with_counts(edges, self._by_etype(val, "val"))
