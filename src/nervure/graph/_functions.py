"""Message and reduce functions on one relation: built-ins run as one kernel, and users' see batches."""

from __future__ import annotations

import math
from collections.abc import MutableMapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nervure._frameworks import tracing
from nervure._frameworks.casts import is_half
from nervure._frameworks.eager import eager
from nervure._frameworks.hosted import hosted
from nervure._op import Array
from nervure.errors import ArgumentError, DTypeError
from nervure.graph._frame import Features, Frame, check_columns
from nervure.graph._generalised import send
from nervure.graph._queries import Queries
from nervure.graph._relation import Relation
from nervure.graph._rows import LARGE, join, put, take
from nervure.graph._views import Gathered, Rows

_View = MutableMapping[str, Array]


@dataclass(frozen=True)
class Message:
    operator: str
    targets: str
    fields: tuple[str, ...]
    out: str


@dataclass(frozen=True)
class Reducer:
    name: str
    msg: str
    out: str


def _into(relation: Relation, nodes: np.ndarray) -> Relation:
    """The same edges, with their destinations, all among the ascending `nodes`, numbered by their places."""
    src, dst = relation.src, nodes.searchsorted(relation.dst).astype(relation.src.dtype)
    new = Relation(src, dst, relation.num_src, len(nodes))
    if not (dst[1:] < dst[:-1]).any():  # as after `pull`, whose edges need no sort
        ptr = dst.searchsorted(np.arange(len(nodes) + 1)).astype(dst.dtype)
        new.derived["in"] = ptr, src, np.arange(len(dst), dtype=dst.dtype)
    return new.to(relation.device)


class Part:
    """The edges and destinations that take part in a pass, renumbered from 0. None means all of them."""

    def __init__(
        self, graph: Queries, eids: np.ndarray | None = None, nodes: np.ndarray | None = None
    ) -> None:
        self.graph, self.eids, self.nodes = graph, eids, nodes
        relation = graph._relation if eids is None else graph._relation.subset(eids)
        if nodes is not None:
            relation = _into(relation, nodes)
        self.relation = relation
        self.data = {"u": graph._src, "v": rows_of(graph._dst, nodes), "e": rows_of(graph._edge, eids)}

    def send(self, message: Message, reducer: str | None) -> Array:
        operands, names = [None, None], ["", ""]
        for place, (target, field) in enumerate(zip(message.targets, message.fields, strict=True)):
            operands[place], names[place] = self.data[target][field], f"feature {field!r} of {target}"
        lhs, rhs = operands
        if rhs is None and reducer is None:
            return self.on_edges(lhs, message.targets)
        return send(
            f"{message.operator} message", self.relation, message.operator, lhs, rhs, message.targets,
            reducer, names=(names[0], names[1]),
        )  # fmt: skip

    @hosted
    def on_edges(self, x: Array, target: str) -> Array:
        if target == "e":
            return x
        # The kernel's gradient needs no scatter, but a sort of the edges, which a few rows do not repay.
        # In half precision it is worth it, since a framework's scatter rounds after every addition.
        few = not tracing() and self.relation.num_edges * math.prod(x.shape[1:]) < LARGE
        if is_half(x) or (not few and str(x.dtype).endswith(("float32", "float64"))):
            return send("copy message", self.relation, "copy", x, None, target, None)
        return take(x, self.relation.ends[target == "v"])

    def messages(self, function: Any) -> Features:
        if isinstance(function, Message):
            return {function.out: self.send(function, None)}
        return call(function, "message", EdgeBatch(self), self.relation.num_edges, "edges")


def rows_of(frame: Frame, ids: np.ndarray | None) -> Frame | Rows:
    return frame if ids is None else Rows(frame, ids)


def call(function: Any, role: str, batch: Any, rows: int, what: str) -> Features:
    if not callable(function):
        raise DTypeError(
            f"the {role} function must be callable or a built-in {role} function, got {function!r}."
        )
    result = function(batch)
    check_columns(result, rows, f"{what} given to the {role} function")
    return result


class EdgeBatch:
    """What a message function receives: `src`, `dst` and `data` hold arrays with a row for each edge."""

    def __init__(self, part: Part) -> None:
        self._part = part
        self.src: _View = Gathered(part.data["u"], "source nodes", lambda x: part.on_edges(x, "u"))
        self.dst: _View = Gathered(part.data["v"], "destination nodes", lambda x: part.on_edges(x, "v"))
        self.data: _View = Gathered(part.data["e"], "edges")
        self.canonical_etype = part.graph.to_canonical_etype(None)

    def edges(self) -> tuple[Array, Array, Array]:
        """The sources, destinations and ids of these edges."""
        return self._part.graph._in_form("all", self._part.eids)

    def batch_size(self) -> int:
        return self._part.relation.num_edges

    __len__ = batch_size


class NodeBatch:
    """A node function receives `data` (nodes, ...). A reducer also has `mailbox` (nodes, degree, ...)."""

    def __init__(self, graph: Queries, ids: np.ndarray, data: _View, mailbox: _View | None = None) -> None:
        self._graph, self._ids, self.data, self.mailbox = graph, ids, data, mailbox

    def nodes(self) -> Array:
        """The ids of these nodes."""
        return self._graph._export(self._ids)

    def batch_size(self) -> int:
        return len(self._ids)

    __len__ = batch_size


@eager
def _reduce_by_degree(part: Part, messages: Features, function: Any) -> Features:
    """Call a user's reducer once for each degree, with each node's messages in ascending edge id."""
    ptr, _, eids = part.relation.grouped(part.graph._bridge, "in")
    degrees = np.diff(ptr)
    rows = np.argsort(degrees, kind="stable")[np.count_nonzero(degrees == 0) :]
    results: list[Features] = []
    for bucket in np.split(rows, np.flatnonzero(np.diff(degrees[rows])) + 1) if len(rows) else []:
        letters = eids[ptr[bucket, None] + np.arange(degrees[bucket[0]])].astype(np.int64)
        ids = bucket if part.nodes is None else part.nodes[bucket]
        mailbox = Gathered(messages, "messages", partial(take, ids=letters))
        batch = NodeBatch(part.graph, ids, Gathered(Rows(part.graph._dst, ids), "nodes"), mailbox)
        results.append(call(function, "reduce", batch, len(bucket), "nodes"))
        if results[-1].keys() != results[0].keys():
            raise ArgumentError(
                f"the reduce function returned {list(results[0])}, and then {list(results[-1])}."
            )
    names = results[0] if results else ()
    return {
        name: put(name, None, len(degrees), rows, join(name, *(r[name] for r in results))) for name in names
    }


def reduce(part: Part, message: Any, reducer: Any) -> Features:
    if not isinstance(reducer, Reducer):
        return _reduce_by_degree(part, part.messages(message), reducer) if part.relation.num_edges else {}
    messages = {message.out: None} if isinstance(message, Message) else part.messages(message)
    if reducer.msg not in messages:
        raise ArgumentError(
            f"the reducer reads the message {reducer.msg!r}, but the messages are {list(messages)}."
        )
    if isinstance(message, Message):
        return {reducer.out: part.send(message, reducer.name)}
    return {
        reducer.out: send(reducer.name, part.relation, "copy", messages[reducer.msg], None, "e", reducer.name)
    }
