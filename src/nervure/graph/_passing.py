"""Message passing: the methods that run functions over some or all of a graph's edges and nodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nervure._frameworks import bridge_of
from nervure._frameworks.eager import eager
from nervure._op import Array
from nervure.errors import ArgumentError
from nervure.graph._across import check_cross_reducer, combine
from nervure.graph._frame import Features, Frame, check_columns
from nervure.graph._functions import EdgeBatch, NodeBatch, Part, Reducer, call, reduce, rows_of
from nervure.graph._ids import ALL, edges_at, is_all
from nervure.graph._queries import Queries
from nervure.graph._relation import Relation
from nervure.graph._types import EdgeType
from nervure.graph._views import Gathered


class Passing(Queries):
    def _node_batch(self, frame: Frame, ids: np.ndarray | None, newer: Features | None = None) -> NodeBatch:
        data = Gathered(rows_of(frame, ids), frame._what)
        data.update(newer or {})
        return NodeBatch(self, np.arange(frame._rows) if ids is None else ids, data)

    def _then(self, function: Any, frame: Frame, ids: np.ndarray | None, results: Features) -> Features:
        """`results` for the nodes `ids` or, in their place as in DGL, what a node function makes of them."""
        if function is None:
            return results
        batch = self._node_batch(frame, ids, results)
        return call(function, "node", batch, len(batch), "nodes")

    def _pass(self, part: Part, message: Any, reducer: Any, node_function: Any) -> None:
        relations = self._relations
        results = self._then(node_function, part.graph._dst, part.nodes, reduce(part, message, reducer))
        if self._relations is not relations:
            raise ArgumentError(
                "a function added or removed nodes or edges during the pass. Do that afterwards."
            )
        part.data["v"].update(results)

    def update_all(
        self, message_func: Any, reduce_func: Any, apply_node_func: Any = None, etype: EdgeType = None
    ) -> None:
        """Send a message along every edge, and write what each destination reduces them to: 0 for none.

        The first two are built-ins from `nervure.graph.function`, or functions from an `EdgeBatch` and a
        `NodeBatch` to a dict of arrays. `apply_node_func` sees those, and its result is stored instead.
        With several relations and no `etype`, a built-in reducer takes the messages of them all.
        """
        if etype is not None or len(self._relations) == 1:
            self._pass(Part(self._one(etype)), message_func, reduce_func, apply_node_func)
            return
        if not isinstance(reduce_func, Reducer):
            raise ArgumentError(
                "update_all over several edge types needs a built-in reducer. Pass etype=, or use "
                "multi_update_all."
            )
        cross = "weighted" if reduce_func.name == "mean" else reduce_func.name
        self._pass_each(
            dict.fromkeys(range(len(self._relations)), (message_func, reduce_func)), cross, apply_node_func
        )

    def multi_update_all(
        self, etype_dict: Mapping[Any, tuple[Any, ...]], cross_reducer: Any, apply_node_func: Any = None
    ) -> None:
        """`update_all` for each `etype: (message, reducer[, node function])`, combined for each node type.

        `cross_reducer` is "sum", "mean", "max", "min", "stack" (on axis 1), or a function of the list of
        results, which is in the order of `canonical_etypes`. A maximum or minimum of built-in maxima or
        minima passes over a relation that brings a node nothing.
        """
        check_cross_reducer(cross_reducer)
        steps = self._by_etype(etype_dict, "multi_update_all: etype_dict")
        for i, step in steps.items():
            if not isinstance(step, (tuple, list)) or len(step) not in (2, 3):
                raise ArgumentError(
                    f"multi_update_all: {self.etypes[i]!r} needs (message, reducer) or "
                    f"(message, reducer, node function), got {step!r}."
                )
        self._pass_each(steps, cross_reducer, apply_node_func)

    def _pass_each(self, steps: Mapping[int, Any], cross: Any, node_function: Any) -> None:
        arrivals: dict[int, dict[str, list[tuple[Array, Relation | None]]]] = {}
        for i in sorted(steps):
            g, (message, reducer, then) = self._one(self._types.etypes[i]), (*steps[i], None)[:3]
            results = g._then(then, g._dst, None, reduce(Part(g), message, reducer))
            by_degree = cross == "weighted" or (
                isinstance(reducer, Reducer) and reducer.name in ("max", "min")
            )
            fields = arrivals.setdefault(self._types.ends[i][1], {})
            for name, x in results.items():
                fields.setdefault(name, []).append((x, g._relation if by_degree and then is None else None))
        updates = []
        for node_set, fields in arrivals.items():
            frame = self._node_frames[node_set]
            results = {name: combine(name, cross, parts) for name, parts in fields.items()}
            frame._check(results)
            updates.append((frame, {**results, **self._then(node_function, frame, None, results)}))
        for frame, results in updates:
            frame.update(results)

    @eager
    def pull(
        self, v: Any, message_func: Any, reduce_func: Any, apply_node_func: Any = None, etype: EdgeType = None
    ) -> None:
        """`update_all` for the destinations `v` alone."""
        g = self._one(etype)
        nodes = np.unique(g._end_ids("in", v))
        if len(nodes):
            part = Part(g, edges_at(g._relation.grouped(g._bridge, "in"), nodes).astype(np.int64), nodes)
            self._pass(part, message_func, reduce_func, apply_node_func)

    @eager
    def push(
        self, u: Any, message_func: Any, reduce_func: Any, apply_node_func: Any = None, etype: EdgeType = None
    ) -> None:
        """`send_and_recv` along the edges out of the sources `u`."""
        g = self._one(etype)
        g.send_and_recv(g._incident("out", u), message_func, reduce_func, apply_node_func)

    @eager
    def send_and_recv(
        self,
        edges: Any,
        message_func: Any,
        reduce_func: Any,
        apply_node_func: Any = None,
        etype: EdgeType = None,
    ) -> None:
        """`update_all` along `edges`: ids, or (sources, destinations). Only their destinations change."""
        g = self._one(etype)
        dst, eids = g._relation.dst, np.sort(g._chosen_edges(edges))
        if len(eids):
            self._pass(
                Part(g, eids, np.unique(dst[eids]).astype(np.int64)),
                message_func,
                reduce_func,
                apply_node_func,
            )

    def apply_edges(self, func: Any, edges: Any = ALL, etype: EdgeType = None) -> None:
        """Store the messages of `edges` as features. Other edges keep theirs, or get 0 in a new one.

        With neither `edges` nor `etype`, it does so for every relation.
        """
        etypes: Any = (
            self._types.etypes if etype is None and is_all(edges) and self._relations[1:] else [etype]
        )
        parts = [Part(g, None if is_all(edges) else g._chosen_edges(edges)) for g in map(self._one, etypes)]
        for part, messages in [(part, part.messages(func)) for part in parts]:
            part.data["e"].update(messages)

    def apply_nodes(
        self, func: Callable[[NodeBatch], Features], v: Any = ALL, ntype: str | None = None
    ) -> None:
        """Store what `func` makes of the nodes `v`. Others keep their features, or get 0 in a new one."""
        frame, ids = self._frame(ntype), None if is_all(v) else self._node_ids(v, "v", ntype=ntype)
        batch = self._node_batch(frame, ids)
        rows_of(frame, ids).update(call(func, "node", batch, len(batch), "nodes"))

    def filter_nodes(
        self, predicate: Callable[[NodeBatch], Array], nodes: Any = ALL, ntype: str | None = None
    ) -> Array:
        """The ids among `nodes` at which `predicate` gives a true mask, in ascending order."""
        ids = self._node_ids(nodes, "nodes", ntype=ntype)
        return self._where(
            ids, predicate(self._node_batch(self._frame(ntype), None if is_all(nodes) else ids))
        )

    def filter_edges(
        self, predicate: Callable[[EdgeBatch], Array], edges: Any = ALL, etype: EdgeType = None
    ) -> Array:
        """The ids among `edges` at which `predicate` gives a true mask, in ascending order."""
        g = self._one(etype)
        eids = g._chosen_edges(edges)
        return self._where(eids, predicate(EdgeBatch(Part(g, None if is_all(edges) else eids))))

    @eager
    def _where(self, ids: np.ndarray, mask: Array) -> Array:
        check_columns({"mask": mask}, len(ids), "rows given to the predicate")
        chosen = bridge_of("predicate", mask=mask).to_numpy(mask)
        if chosen.size != len(ids):
            raise ArgumentError(f"the predicate must give one truth value a row, got shape {chosen.shape}.")
        return self._export(np.sort(ids[np.flatnonzero(chosen)]))
