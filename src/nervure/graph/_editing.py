"""Changes to a graph's structure. Each builds a new relation, and nothing changes if it fails."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from nervure._frameworks import NUMPY
from nervure._frameworks.eager import eager
from nervure._op import Array
from nervure.errors import ArgumentError, DTypeError
from nervure.graph import _ids
from nervure.graph._arguments import check_choice
from nervure.graph._base import EdgeType, GraphBase, check_idtype
from nervure.graph._frame import Frame, filled
from nervure.graph._generalised import REDUCERS, send
from nervure.graph._relation import Relation

NID = EID = "_ID"


class Editing(GraphBase):
    def _rebuild(self, src: np.ndarray, dst: np.ndarray, frames: tuple[Frame, Frame, Frame]) -> None:
        relation = Relation.checked(NUMPY, src, dst, frames[0]._rows, frames[1]._rows)
        check_idtype(relation, self._int64)
        self._relation = relation
        self._take_frames(*frames)

    def _one_node_set(self, caller: str, ntype: str | None = None) -> Frame:
        if self.is_block:
            raise ArgumentError(f"{caller} needs a graph with one set of nodes, but this is a block.")
        return self._frame(ntype)

    @eager
    def add_nodes(self, num: int, data: Mapping[str, Array] | None = None, ntype: str | None = None) -> None:
        """Append `num` nodes, in place. A feature that old or new nodes lack is zero there."""
        nodes = self._one_node_set("add_nodes", ntype)._extended(_ids.node_count(num, "num"), data)
        self._rebuild(self._relation.src, self._relation.dst, (nodes, nodes, self._edge))

    @eager
    def add_edges(
        self, u: Any, v: Any, data: Mapping[str, Array] | None = None, etype: EdgeType = None
    ) -> None:
        """Append edges from `u` to `v` in place, with any nodes they need. A single end stands for all."""
        old = self._relation_of(etype)
        u, v = _ids.pair_up(
            *(
                _ids.checked(ids, _ids.MOST_NODES, name, "possible nodes")
                for ids, name in ((u, "u"), (v, "v"))
            )
        )
        counts = [max(old.num_src, _ids.count_for(u, "u")), max(old.num_dst, _ids.count_for(v, "v"))]
        src, dst = (
            frame._extended(count - frame._rows, None) if count > frame._rows else frame
            for frame, count in zip(
                self._frames[:2], counts if self.is_block else [max(counts)] * 2, strict=True
            )
        )
        frames = src, dst, self._edge._extended(len(u), data)
        self._rebuild(np.concatenate([old.src, u]), np.concatenate([old.dst, v]), frames)

    def _kept(self, frame: Frame, keep: np.ndarray, store_ids: bool) -> Frame:
        ids = np.flatnonzero(keep)
        kept = frame._selected(ids)
        if store_ids:
            kept[NID] = self._export(ids)
        return kept

    @eager
    def remove_edges(self, eids: Any, etype: EdgeType = None, store_ids: bool = False) -> None:
        """Remove edges in place; the rest keep their order. `store_ids` keeps old ids as `edata[EID]`."""
        old = self._relation_of(etype)
        keep = np.ones(old.num_edges, bool)
        keep[self._edge_ids(eids, "eids")] = False
        self._rebuild(
            old.src[keep], old.dst[keep], (self._src, self._dst, self._kept(self._edge, keep, store_ids))
        )

    @eager
    def remove_nodes(self, nids: Any, ntype: str | None = None, store_ids: bool = False) -> None:
        """Remove nodes and their edges in place. `store_ids` keeps old ids as features `NID` and `EID`."""
        old, frame = self._relation, self._one_node_set("remove_nodes", ntype)
        alive = np.ones(old.num_src, bool)
        alive[self._node_ids(nids, "nids")] = False
        keep, renumbered = alive[old.src] & alive[old.dst], np.cumsum(alive) - 1
        nodes, edges = self._kept(frame, alive, store_ids), self._kept(self._edge, keep, store_ids)
        self._rebuild(renumbered[old.src[keep]], renumbered[old.dst[keep]], (nodes, nodes, edges))

    @eager
    def add_self_loop(
        self, edge_feat_names: list[str] | None = None, fill_data: float | str = 1.0, etype: EdgeType = None
    ) -> Self:
        """A new graph with a loop appended for every node, even one that has a loop.

        The features `edge_feat_names` (by default all) are `fill_data` on the loops: a number, or the "sum",
        "mean", "max" or "min" over the node's in-edges. Other features are zero there, and text is empty.
        """
        count, relation = self._one_node_set("add_self_loop")._rows, self._relation_of(etype)
        if isinstance(fill_data, str):
            check_choice("add_self_loop", "fill_data", fill_data, REDUCERS)
        if isinstance(edge_feat_names, str):
            raise DTypeError(f"add_self_loop: edge_feat_names must be a list, such as {[edge_feat_names]}.")
        loops = {}
        for name in self._edge if edge_feat_names is None else edge_feat_names:
            x = self._edge[name]
            if isinstance(x, np.ndarray) and x.dtype.kind in "SUT":
                continue
            if isinstance(fill_data, str):
                names = f"feature {name!r}", ""
                loops[name] = send("add_self_loop", relation, "copy", x, None, "e", fill_data, names=names)
            else:
                loops[name] = filled(x, count, fill_data)
        new = self.clone()
        new.add_edges(np.arange(count), np.arange(count), loops)
        return new

    @eager
    def remove_self_loop(self, etype: EdgeType = None) -> Self:
        """A new graph without the edges from a node to itself."""
        self._one_node_set("remove_self_loop")
        relation, new = self._relation_of(etype), self.clone()
        new.remove_edges(np.flatnonzero(relation.src == relation.dst))
        return new

    def reverse(self, copy_ndata: bool = True, copy_edata: bool = False) -> Self:
        """A new graph with every edge turned round and its id kept. It shares the cached formats."""
        nodes, new = self._one_node_set("reverse"), self._with(self._relation.reversed())
        new._src.update(nodes if copy_ndata else {})
        new._edge.update(self._edge if copy_edata else {})
        return new
