"""What a graph holds: its types, its relation and its features. The other parts of `Graph` build on this.

Everything that depends on a type goes through `_frame` and `_relation_of`, which today know one of each.
"""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from nervure._frameworks import Bridge, named, tracing
from nervure._op import Array
from nervure.errors import ArgumentError
from nervure.graph import _ids
from nervure.graph._frame import Frame
from nervure.graph._relation import Relation, is_wide

EdgeType = str | tuple[str, str, str] | None

DEFAULT_TYPE = ("_N", "_E", "_N")
_OWN_ATTRIBUTES = ("_relation", "_framework", "_int64", "_etype", "_src", "_dst", "_edge", "metadata")


def check_device(device: Any) -> None:
    if device is not None and str(device).partition(":")[0] != "cpu":
        raise ArgumentError(f"device must be 'cpu', got {device!r}: graph kernels run on the CPU only.")


def check_idtype(relation: Relation, int64: bool) -> None:
    if not int64 and is_wide(relation.num_src, relation.num_dst, relation.num_edges):
        raise ArgumentError(
            f"idtype int32 cannot number {max(relation.num_src, relation.num_dst)} nodes and "
            f"{relation.num_edges} edges. Use int64."
        )


class GraphBase:
    metadata: dict[str, Any]
    """Facts about the whole graph, such as the `class_names` that `read_graph` found."""

    def _set_up(
        self,
        relation: Relation,
        framework: str,
        *,
        int64: bool,
        block: bool,
        etype: tuple[str, str, str] = DEFAULT_TYPE,
    ) -> Self:
        named(framework)
        check_idtype(relation, int64)
        self._relation, self._framework, self._int64, self._etype = relation, framework, int64, etype
        self._src = Frame(relation.num_src, "source nodes" if block else "nodes")
        self._dst = Frame(relation.num_dst, "destination nodes") if block else self._src
        self._edge = Frame(relation.num_edges, "edges")
        self.metadata = {}
        return self

    def _users_attributes(self) -> dict[str, Any]:
        """What a user or a subclass has stored on the graph, which clones and pickles keep."""
        return {name: value for name, value in vars(self).items() if name not in _OWN_ATTRIBUTES}

    def _with(self, relation: Relation) -> Self:
        """A graph of the same kind on another relation, without features."""
        new = object.__new__(type(self))
        new._set_up(relation, self._framework, int64=self._int64, block=self.is_block, etype=self._etype)
        new.metadata = dict(self.metadata)
        return new

    @property
    def _frames(self) -> tuple[Frame, Frame, Frame]:
        return self._src, self._dst, self._edge

    def _take_frames(self, src: Frame, dst: Frame, edge: Frame) -> Self:
        for mine, theirs in zip(self._frames, (src, dst, edge), strict=True):
            mine._become(theirs._copy())
        return self

    @property
    def _bridge(self) -> Bridge:
        return named("torch" if tracing() else self._framework)

    def _asarray(self, array: np.ndarray) -> Array:
        """A NumPy array in this graph's framework, unless it holds text."""
        return self._bridge.from_numpy(array) if array.dtype.kind in "biuf" else array

    def _export(self, ids: np.ndarray) -> Array:
        return self._bridge.run(_ids.export_ids, (ids,), {"wide": self._int64})

    def _relation_of(self, etype: EdgeType) -> Relation:
        self.to_canonical_etype(etype)
        return self._relation

    def _frame(self, ntype: str | None, side: str = "") -> Frame:
        """The nodes of a type, on the side "src" or "dst" if it matters. A name on both means sources."""
        sides = [side] if side else ["src", "dst"]
        names = {"src": self._etype[0], "dst": self._etype[2]}
        sides = [each for each in sides if ntype is None or ntype == names[each]]
        if not sides:
            raise ArgumentError(f"there is no node type {ntype!r}. The graph has: {', '.join(self.ntypes)}.")
        if self.is_block and ntype is None and not side:
            raise ArgumentError(
                "a block has two sets of nodes. Use srcdata or dstdata, srcnodes or dstnodes."
            )
        return self._src if sides[0] == "src" else self._dst

    def _node_ids(self, ids: Any, name: str, side: str = "", ntype: str | None = None) -> np.ndarray:
        frame = self._frame(ntype, side)
        return _ids.checked(ids, frame._rows, name, frame._what)

    def _edge_ids(self, ids: Any, name: str) -> np.ndarray:
        return _ids.checked(ids, self._relation.num_edges, name, "edges")

    def to_canonical_etype(self, etype: EdgeType) -> tuple[str, str, str]:
        """The (source type, edge type, destination type) that a name, a triple or None stands for."""
        if etype is not None and etype != self._etype and etype != self._etype[1]:
            raise ArgumentError(f"there is no edge type {etype!r}. The graph has: {self._etype}.")
        return self._etype

    @property
    def is_block(self) -> bool:
        """Whether sources and destinations are separate sets of nodes."""
        return self._src is not self._dst

    @property
    def is_homogeneous(self) -> bool:
        return not self.is_block

    @property
    def ntypes(self) -> list[str]:
        return self.srctypes + self.dsttypes if self.is_block else self.srctypes

    @property
    def srctypes(self) -> list[str]:
        return [self._etype[0]]

    @property
    def dsttypes(self) -> list[str]:
        return [self._etype[2]]

    @property
    def etypes(self) -> list[str]:
        return [self._etype[1]]

    @property
    def canonical_etypes(self) -> list[tuple[str, str, str]]:
        return [self._etype]

    @property
    def idtype(self) -> Any:
        """The dtype of the ids that the graph returns: int32 or int64, of its framework."""
        xp = self._bridge.namespace
        return xp.int64 if self._int64 else xp.int32

    @property
    def device(self) -> Any:
        return self._bridge.from_numpy(self._relation.src[:0]).device

    def num_nodes(self, ntype: str | None = None) -> int:
        """The number of nodes: for a block, of both sides."""
        if self.is_block and ntype is None:
            return self._src._rows + self._dst._rows
        return self._frame(ntype)._rows

    def num_src_nodes(self, ntype: str | None = None) -> int:
        return self._frame(ntype, "src")._rows

    def num_dst_nodes(self, ntype: str | None = None) -> int:
        return self._frame(ntype, "dst")._rows

    def num_edges(self, etype: EdgeType = None) -> int:
        return self._relation_of(etype).num_edges

    number_of_nodes, number_of_edges = num_nodes, num_edges
    number_of_src_nodes, number_of_dst_nodes = num_src_nodes, num_dst_nodes

    @property
    def ndata(self) -> MutableMapping[str, Array]:
        """Node features by name, each (nodes, ...). Arrays of any framework are held by reference."""
        return self._frame(None)

    @property
    def srcdata(self) -> MutableMapping[str, Array]:
        """The features of a block's sources; otherwise `ndata`."""
        return self._src

    @property
    def dstdata(self) -> MutableMapping[str, Array]:
        """The features of a block's destinations; otherwise `ndata`."""
        return self._dst

    @property
    def edata(self) -> MutableMapping[str, Array]:
        """Edge features by name, each (edges, ...), in edge-id order."""
        return self._edge

    @contextmanager
    def local_scope(self) -> Iterator[None]:
        """Undo assignments and deletions when the `with` block ends. Writes into arrays stay."""
        relation, frames = self._relation, [frame._copy() for frame in self._frames]
        try:
            yield
        finally:
            self._relation = relation
            self._take_frames(*frames)

    def clone(self) -> Self:
        """A graph that shares this one's structure and arrays, but not its feature mappings."""
        new = self._with(self._relation)._take_frames(*self._frames)
        for name, value in self._users_attributes().items():
            setattr(new, name, value)
        return new

    local_var = __copy__ = clone
