"""Changes to a graph's structure. Each builds a new relation, and nothing changes if it fails."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from nervure._frameworks import NUMPY
from nervure._frameworks.eager import eager
from nervure._op import Array
from nervure._primitives.checks import check_choice
from nervure.errors import ArgumentError, DTypeError
from nervure.graph import _ids
from nervure.graph._base import GraphBase, check_idtype
from nervure.graph._frame import Frame
from nervure.graph._generalised import REDUCERS, send
from nervure.graph._relation import Relation
from nervure.graph._rows import filled
from nervure.graph._types import EID, EdgeType


def _still_in(counts: np.ndarray, keep: np.ndarray | None) -> np.ndarray:
    """How many rows each member of a batch keeps."""
    if keep is None:
        return counts
    kept = np.concatenate([[0], np.cumsum(keep)])
    return np.diff(kept[np.minimum(np.cumsum(counts), len(keep))], prepend=0)


class Editing(GraphBase):
    def _rebuild(
        self, nodes: dict[int, Frame], edges: dict[int, tuple[np.ndarray, np.ndarray, Frame]]
    ) -> None:
        """Replace some sets of nodes and some relations. The result is a batch of one."""
        node_frames = [nodes.get(i, frame) for i, frame in enumerate(self._node_frames)]
        relations, edge_frames = list(self._relations), list(self._edge_frames)
        for i, (u, v) in enumerate(self._types.ends):
            if i in edges or u in nodes or v in nodes:
                src, dst, edge_frames[i] = edges.get(i, (relations[i].src, relations[i].dst, edge_frames[i]))
                relations[i] = Relation.checked(NUMPY, src, dst, node_frames[u]._rows, node_frames[v]._rows)
                check_idtype(relations[i], self._int64)
                relations[i] = relations[i].to(self._gpu)
        self._relations, self._node_frames, self._edge_frames = relations, node_frames, edge_frames
        self._batch = None

    def _not_a_block(self, caller: str) -> None:
        if self.is_block:
            raise ArgumentError(f"{caller} needs a graph with one set of nodes, but this is a block.")

    def _square(self, caller: str, etype: EdgeType) -> Relation:
        self._not_a_block(caller)
        src, name, dst = self.to_canonical_etype(etype)
        if src != dst:
            raise ArgumentError(
                f"{caller} needs edges within one node type, but {name!r} runs from {src!r} to {dst!r}."
            )
        return self._relation_of(etype)

    @eager
    def add_nodes(self, num: int, data: Mapping[str, Array] | None = None, ntype: str | None = None) -> None:
        """Append `num` nodes, in place. A feature that old or new nodes lack is zero there."""
        self._not_a_block("add_nodes")
        i = self._types.node_set(ntype)
        self._rebuild({i: self._node_frames[i]._extended(_ids.node_count(num, "num"), data)}, {})

    @eager
    def add_edges(
        self, u: Any, v: Any, data: Mapping[str, Array] | None = None, etype: EdgeType = None
    ) -> None:
        """Append edges from `u` to `v` in place, with any nodes they need. A single end stands for all."""
        i = self._types.relation(etype)
        u, v = _ids.pair_up(
            *(
                _ids.checked(ids, _ids.MOST_NODES, name, "possible nodes")
                for ids, name in ((u, "u"), (v, "v"))
            )
        )
        nodes: dict[int, Frame] = {}
        for node_set, ids, name in zip(self._types.ends[i], (u, v), "uv", strict=True):
            frame = nodes.get(node_set, self._node_frames[node_set])
            if (count := _ids.count_for(ids, name)) > frame._rows:
                nodes[node_set] = frame._extended(count - frame._rows, None)
        old, edges = self._relations[i], self._edge_frames[i]._extended(len(u), data)
        self._rebuild(nodes, {i: (np.concatenate([old.src, u]), np.concatenate([old.dst, v]), edges)})

    def _kept(self, frame: Frame, keep: np.ndarray, store_ids: bool) -> Frame:
        ids = np.flatnonzero(keep)
        kept = frame._selected(ids)
        if store_ids:
            kept[EID] = self._export(ids)
        return kept

    def _keep(self, nodes: dict[int, np.ndarray], edges: dict[int, np.ndarray], store_ids: bool) -> None:
        """Keep the rows that the masks mark, and the batch. No kept edge may end at a dropped node."""
        renumbered, batch, parts = {i: np.cumsum(alive) - 1 for i, alive in nodes.items()}, self._batch, {}
        for i, keep in edges.items():
            old = zip((self._relations[i].src, self._relations[i].dst), self._types.ends[i], strict=True)
            src, dst = (renumbered[j][ids[keep]] if j in nodes else ids[keep] for ids, j in old)
            parts[i] = src, dst, self._kept(self._edge_frames[i], keep, store_ids)
        self._rebuild(
            {i: self._kept(self._node_frames[i], keep, store_ids) for i, keep in nodes.items()}, parts
        )
        if batch is not None:
            self._batch = (
                tuple(_still_in(counts, nodes.get(i)) for i, counts in enumerate(batch[0])),
                tuple(_still_in(counts, edges.get(i)) for i, counts in enumerate(batch[1])),
            )

    @eager
    def remove_edges(self, eids: Any, etype: EdgeType = None, store_ids: bool = False) -> None:
        """Remove edges in place; the rest keep their order. `store_ids` keeps old ids as `edata[EID]`."""
        chosen = self._types.relation(etype)
        keep = {
            i: np.ones(r.num_edges, bool) for i, r in enumerate(self._relations) if store_ids or i == chosen
        }
        keep[chosen][self._one(etype)._edge_ids(eids, "eids")] = False
        self._keep({}, keep, store_ids)

    @eager
    def remove_nodes(self, nids: Any, ntype: str | None = None, store_ids: bool = False) -> None:
        """Remove nodes and their edges in place. `store_ids` keeps old ids as features `NID` and `EID`."""
        self._not_a_block("remove_nodes")
        alive = {i: np.ones(count, bool) for i, count in enumerate(self._counts)}
        alive[self._types.node_set(ntype)][self._node_ids(nids, "nids", ntype=ntype)] = False
        edges = {
            i: alive[u][relation.src] & alive[v][relation.dst]
            for i, (relation, (u, v)) in enumerate(zip(self._relations, self._types.ends, strict=True))
        }
        self._keep(alive, edges, store_ids)

    @eager
    def add_self_loop(
        self, edge_feat_names: list[str] | None = None, fill_data: float | str = 1.0, etype: EdgeType = None
    ) -> Self:
        """A new graph with a loop appended for every node, even one that has a loop.

        The features `edge_feat_names` (by default all) are `fill_data` on the loops: a number, or the "sum",
        "mean", "max" or "min" over the node's in-edges. Other features are zero there, and text is empty.
        """
        relation, edges = self._square("add_self_loop", etype), self._one(etype)._edge
        count = relation.num_src
        if isinstance(fill_data, str):
            check_choice("add_self_loop", "fill_data", fill_data, REDUCERS)
        if isinstance(edge_feat_names, str):
            raise DTypeError(f"add_self_loop: edge_feat_names must be a list, such as {[edge_feat_names]}.")
        loops = {}
        for name in edges if edge_feat_names is None else edge_feat_names:
            x = edges[name]
            if isinstance(x, np.ndarray) and x.dtype.kind in "SUT":
                continue
            if isinstance(fill_data, str):
                names = f"feature {name!r}", ""
                loops[name] = send("add_self_loop", relation, "copy", x, None, "e", fill_data, names=names)
            else:
                try:
                    loops[name] = filled(x, count, fill_data)
                except OverflowError:
                    raise ArgumentError(
                        f"add_self_loop: fill_data is {fill_data}, which feature {name!r} of {x.dtype} "
                        "cannot hold. Choose another, or cast the feature."
                    ) from None
        new = self.clone()
        new.add_edges(np.arange(count), np.arange(count), loops, etype)
        return new

    @eager
    def remove_self_loop(self, etype: EdgeType = None) -> Self:
        """A new graph without the edges from a node to itself."""
        relation, new = self._square("remove_self_loop", etype), self.clone()
        new.remove_edges(np.flatnonzero(relation.src == relation.dst), etype)
        return new

    def reverse(self, copy_ndata: bool = True, copy_edata: bool = False) -> Self:
        """A new graph with every edge turned round and its id kept. It shares the cached formats."""
        self._not_a_block("reverse")
        types = self._types if self.is_homogeneous else self._types.reversed()
        new = self._like([relation.reversed() for relation in self._relations], types=types)
        if copy_ndata:
            new._node_frames = [frame._copy() for frame in self._node_frames]
        if copy_edata:
            new._edge_frames = [frame._copy() for frame in self._edge_frames]
        return new
