"""Random walks along out-edges."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from nervure._frameworks import bridge_of, owner
from nervure._op import INT32, INT64, Array
from nervure._runtime import memory
from nervure._runtime.launch import launch
from nervure.errors import ArgumentError, DTypeError
from nervure.graph import _ids
from nervure.graph._arguments import homogeneous, number, whole
from nervure.graph._graph import Graph
from nervure.graph._types import EdgeType
from nervure.graph.sampling._arguments import (
    as_floats,
    check_size,
    check_weights,
    columns_of,
    fresh_key,
    samples,
)
from nervure.graph.sampling._cpu import walks

_WORK_PER_STEP = 64


class _Walks:
    """The traces of one call, and what its kernels read of each relation."""

    def __init__(self, g: Graph, nodes: Any, home: int, length: int, prob: str | None, eids: bool) -> None:
        frame, dtype = g._node_frames[home], INT64 if g._int64 else INT32
        starts = _ids.checked(nodes, frame._rows, "nodes", frame._what)
        check_size("steps", len(starts) * (length + 1))
        self.traces = memory.empty((len(starts), length + 1), dtype)
        self.traces[:, 0] = starts
        self.eids = memory.empty((len(starts), length), dtype) if eids else None
        self._g, self._prob, self._columns = g, prob, columns_of(g, prob, "prob")
        self._key, self._length, self._fault = fresh_key(), length, np.zeros(1, np.int64)
        self._tables: dict[int, tuple[Any, ...]] = {}

    def _table(self, index: int) -> tuple[Any, ...]:
        ptr, others, eids = self._g._relations[index].grouped(self._g._bridge, "out")
        weights = None if self._columns[index] is None else as_floats(self._columns[index], narrow=True)
        sums = None
        # Edges lead to nodes of high degree, so far fewer steps than nodes would scan as much as this does.
        if weights is not None and 32 * self.traces.size >= len(ptr):
            sums = memory.empty(eids.shape, np.float64)
            launch(walks.accumulate, len(ptr) - 1, 16 * len(eids), ptr, eids, weights, self._fault, sums)
        return ptr, others, eids, weights, sums

    def advance(self, kernel: Any, index: int, steps: int, *arguments: Any) -> None:
        if index not in self._tables:
            self._tables[index] = self._table(index)
        count, table = len(self.traces), self._tables[index]
        launch(
            kernel, count, _WORK_PER_STEP * count * steps,
            *table, self._fault, self._key, self._length, self.traces, self.eids, *arguments,
        )  # fmt: skip
        if self._fault[0]:
            check_weights(table[3], None, self._prob)


def relations_of(g: Graph, metapath: Sequence[EdgeType]) -> list[int]:
    """The relation of each step. Each must start where the one before ends."""
    if isinstance(metapath, str) or not isinstance(metapath, Sequence) or not metapath:
        raise DTypeError(f"metapath must be a list of one or more edge types, got {metapath!r}.")
    types = g._types
    path = [types.relation(etype) for etype in metapath]
    for before, after in pairwise(path):
        if types.ends[before][1] != types.ends[after][0]:
            raise ArgumentError(
                f"metapath: {types.etypes[after]} does not start where {types.etypes[before]} ends."
            )
    return path


def _halts(restart_prob: Any, length: int) -> np.ndarray:
    if owner(restart_prob) is not None:
        halts = as_floats(restart_prob)
    elif isinstance(restart_prob, list | tuple):
        halts = np.array([number("random_walk", "restart_prob", each) for each in restart_prob])
    else:
        halts = np.array(
            [0.0 if restart_prob is None else number("random_walk", "restart_prob", restart_prob)]
        )
    if len(halts) not in (1, length) or not ((halts >= 0) & (halts <= 1)).all():
        raise ArgumentError(
            f"random_walk: restart_prob must be from 0 to 1, as one number or one for each of the "
            f"{length} steps, got {restart_prob}."
        )
    return np.broadcast_to(halts, length).copy()


@samples
def random_walk(
    g: Graph, nodes: Any, *, metapath: Sequence[EdgeType] | None = None, length: int | None = None,
    prob: str | None = None, restart_prob: Any = None, return_eids: bool = False,
) -> tuple[Array, ...]:  # fmt: skip
    """A walk from each of `nodes`, of `length` steps, or of one step along each edge type in `metapath`.

    Gives the traces (walks, steps + 1), their edges (walks, steps) if `return_eids` is set, and the node
    type id of each column. `prob` names an edge feature of weights. A walk ends, and is padded with -1, at a
    node with no way on, or before a step with the probability `restart_prob`, which may differ by step.

    >>> from nervure.graph import graph
    >>> random_walk(graph(([0, 1], [1, 2])), [0, 1], length=2)[0]
    array([[ 0,  1,  2],
           [ 1,  2, -1]])
    """
    if metapath is not None:
        path = relations_of(g, metapath)
        sets = np.array([g._types.ends[path[0]][0], *(g._types.ends[index][1] for index in path)])
        runs = [(index, len(list(run))) for index, run in groupby(path)]
    else:
        if not g.is_homogeneous:
            raise ArgumentError("random_walk: g has several types of nodes or edges. Pass a metapath.")
        runs = [(0, whole("random_walk", "length", length))]
        check_size("steps", runs[0][1])
        sets = np.zeros(runs[0][1] + 1, np.int64)
    halts, done = _halts(restart_prob, len(sets) - 1), 0
    walked = _Walks(g, nodes, int(sets[0]), len(halts), prob, return_eids)
    for index, steps in runs:
        walked.advance(walks.walk, index, steps, done, done + steps, halts)
        done += steps
    return *(g._asarray(x) for x in (walked.traces, walked.eids) if x is not None), g._export(sets)


@samples
def node2vec_random_walk(
    g: Graph, nodes: Any, p: float, q: float, walk_length: int, prob: str | None = None,
    return_eids: bool = False,
) -> Any:  # fmt: skip
    """The traces (walks, `walk_length` + 1) of node2vec's walks, and their edges if `return_eids` is set.

    After the first step, an edge's weight is divided by `p` if it leads back to the previous node, and by
    `q` if it leads to a node that has no edge to that one. Otherwise as `random_walk`.
    """
    homogeneous("node2vec_random_walk", g)
    divisors = np.array([number("node2vec_random_walk", "p", p), 1, number("node2vec_random_walk", "q", q)])
    if not ((divisors > 0) & (divisors < np.inf)).all():
        raise ArgumentError(f"node2vec_random_walk: p and q must be finite and above 0, got {p} and {q}.")
    length = whole("node2vec_random_walk", "walk_length", walk_length)
    walked = _Walks(g, nodes, 0, length, prob, return_eids)
    pairs = g._relations[0].sorted_pairs(g._bridge)[0]
    walked.advance(walks.biased_walk, 0, length, pairs, divisors.min() / divisors)
    traces = g._asarray(walked.traces)
    return traces if walked.eids is None else (traces, g._asarray(walked.eids))


def pack_traces(traces: Array, types: Array) -> tuple[Array, Array, Array, Array]:
    """`random_walk`'s results without padding: the nodes, their types, and each walk's length and start."""
    bridge = bridge_of("pack_traces", input=traces, types=types)
    nodes, kinds = bridge.to_numpy(traces), bridge.to_numpy(types)
    if nodes.ndim != 2 or kinds.shape != nodes.shape[1:]:
        raise ArgumentError(
            f"pack_traces: traces must be (walks, n) and types (n,), got {nodes.shape} and {kinds.shape}."
        )
    walking = np.logical_and.accumulate(nodes != -1, axis=1)
    lengths = walking.sum(1, dtype=nodes.dtype)
    starts = np.cumsum(lengths, dtype=nodes.dtype) - lengths
    packed = nodes[walking], np.broadcast_to(kinds, nodes.shape)[walking], lengths, starts
    return tuple(map(bridge.from_numpy, packed))
