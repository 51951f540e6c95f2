"""What a graph holds: its types, its relations and their features. The other parts of `Graph` build on this.

Most methods work on one relation, and get it with `_one`, a view that shares the graph's frames. So an edit
of the structure must put new frames in place, never resize the old ones.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from nervure._frameworks import Bridge, named, tracing
from nervure._frameworks.placement import moved
from nervure._op import Array
from nervure._runtime.precision import is_float
from nervure.errors import ArgumentError, DTypeError
from nervure.graph import _ids
from nervure.graph._frame import Frame
from nervure.graph._relation import Relation, is_wide
from nervure.graph._types import EdgeType, Triple, Types
from nervure.graph._views import ByType

Counts = tuple[np.ndarray, ...]

_OWN_ATTRIBUTES = frozenset(
    ("_types", "_relations", "_node_frames", "_edge_frames", "_batch", "_framework", "_int64", "metadata")
)


def framework_on_gpu(framework: str) -> str:
    """NumPy has no arrays there. PyTorch's serve both engines."""
    if framework not in ("numpy", "torch", "nervure"):
        raise DTypeError(
            f"only a graph of NumPy's, PyTorch's or our arrays goes to a GPU, not one of {framework}."
        )
    return "torch" if framework == "numpy" else framework


def check_idtype(relation: Relation, int64: bool) -> None:
    if not int64 and is_wide(relation.num_src, relation.num_dst, relation.num_edges):
        raise ArgumentError(
            f"idtype int32 cannot number {max(relation.num_src, relation.num_dst)} nodes and "
            f"{relation.num_edges} edges. Use int64."
        )


def _node_label(types: Types, i: int) -> str:
    side = ("source " if i in types.src_sets else "destination ") if types.block else ""
    return f"{side}nodes" if len(types.ntypes) == 1 + types.block else f"{types.ntypes[i]!r} {side}nodes"


class GraphBase:
    metadata: dict[str, Any]
    """Facts about the whole graph, such as the `class_names` that `read_graph` found."""

    _batch: tuple[Counts, Counts] | None  # each member's rows, for every set of nodes and every relation

    def _set_up(
        self, types: Types, relations: Sequence[Relation], counts: Sequence[int], framework: str, int64: bool
    ) -> Self:
        named(framework)
        device = relations[0].device
        framework = framework if device is None else framework_on_gpu(framework)
        for relation in relations:
            check_idtype(relation, int64)
        self._types, self._relations, self._framework, self._int64 = types, list(relations), framework, int64
        self._node_frames = [
            Frame(int(count), _node_label(types, i), device) for i, count in enumerate(counts)
        ]
        self._edge_frames = [
            Frame(relation.num_edges, "edges" if len(relations) == 1 else f"{etype[1]!r} edges", device)
            for relation, etype in zip(relations, types.etypes, strict=True)
        ]
        self._batch, self.metadata = None, {}
        return self

    def _users_attributes(self) -> dict[str, Any]:
        """What a user or a subclass has stored on the graph, which clones and pickles keep."""
        return {name: value for name, value in vars(self).items() if name not in _OWN_ATTRIBUTES}

    def _like(
        self, relations: Sequence[Relation], counts: Sequence[int] | None = None, types: Types | None = None
    ) -> Self:
        """A graph of the same kind on other relations, which must fit `counts`, and on the same device."""
        new = object.__new__(type(self))._set_up(
            self._types if types is None else types,
            [relation.to(self._gpu) for relation in relations],
            self._counts if counts is None else counts,
            self._framework,
            self._int64,
        )
        new.metadata = dict(self.metadata)
        return new

    def _on(
        self, types: Types, relations: list[Relation], nodes: list[Frame], edges: list[Frame], batch: Any
    ) -> Self:
        """A graph of the same kind that holds these very frames."""
        new = object.__new__(type(self))
        new._types, new._relations, new._node_frames, new._edge_frames = types, relations, nodes, edges
        new._framework, new._int64, new._batch = self._framework, self._int64, batch
        new.metadata = dict(self.metadata)
        return new

    def _one(self, etype: EdgeType) -> Self:
        """The graph of one relation, which shares its features with this one."""
        i = self._types.relation(etype)
        u, v = self._types.ends[i]
        sets = [u] if u == v else [u, v]
        if len(self._relations) == 1 and len(sets) == len(self._node_frames):
            return self
        batch = self._batch and (tuple(self._batch[0][j] for j in sets), (self._batch[1][i],))
        nodes = [self._node_frames[j] for j in sets]
        return self._on(self._types.only(i), [self._relations[i]], nodes, [self._edge_frames[i]], batch)

    @property
    def _counts(self) -> list[int]:
        return [frame._rows for frame in self._node_frames]

    @property
    def _relation(self) -> Relation:
        return self._relations[self._types.relation(None)]

    @property
    def _src(self) -> Frame:
        return self._node_frames[self._types.ends[self._types.relation(None)][0]]

    @property
    def _dst(self) -> Frame:
        return self._node_frames[self._types.ends[self._types.relation(None)][1]]

    @property
    def _edge(self) -> Frame:
        return self._edge_frames[self._types.relation(None)]

    @property
    def _gpu(self) -> Any:
        """The `torch.device` that holds the graph, or None for the host."""
        return self._relations[0].device

    @property
    def _bridge(self) -> Bridge:
        return named("torch" if tracing() else self._framework)

    def _asarray(self, array: np.ndarray) -> Array:
        """A NumPy array in this graph's framework and on its device, unless it holds text."""
        if not (array.dtype.kind in "biu" or is_float(array.dtype)):
            return array
        return self._bridge.from_numpy(array if self._gpu is None else moved(array, self._gpu))

    def _export(self, ids: Array) -> Array:
        ids = ids if self._gpu is None else moved(ids, self._gpu)
        return self._bridge.run(_ids.export_ids, (ids,), {"wide": self._int64})

    def _relation_of(self, etype: EdgeType) -> Relation:
        return self._relations[self._types.relation(etype)]

    def _frame(self, ntype: str | None, side: str = "") -> Frame:
        return self._node_frames[self._types.node_set(ntype, side)]

    def _node_ids(self, ids: Any, name: str, side: str = "", ntype: str | None = None) -> np.ndarray:
        frame = self._frame(ntype, side)
        return _ids.checked(ids, frame._rows, name, frame._what)

    def _edge_ids(self, ids: Any, name: str) -> np.ndarray:
        return _ids.checked(ids, self._relation.num_edges, name, self._edge._what)

    def _by_ntype(self, value: Any, name: str, side: str = "") -> dict[int, Any]:
        """Values by the number of their set of nodes, from a dict by type or, with one type, a bare value."""
        if isinstance(value, Mapping):
            return {self._types.node_set(ntype, side): item for ntype, item in value.items()}
        if len(sets := self._types.sets(side)) > 1:
            known = [self._types.ntypes[i] for i in sets]
            raise ArgumentError(f"{name} must be a dict by node type, since the graph has {known}.")
        return {sets[0]: value}

    def _by_etype(self, value: Any, name: str) -> dict[int, Any]:
        """As `_by_ntype`, for relations."""
        if isinstance(value, Mapping):
            return {self._types.relation(etype): item for etype, item in value.items()}
        if len(self._relations) > 1:
            raise ArgumentError(f"{name} must be a dict by edge type, since the graph has {self.etypes}.")
        return {0: value}

    def to_canonical_etype(self, etype: EdgeType) -> Triple:
        """The (source type, edge type, destination type) that a name, a triple or None stands for."""
        return self._types.etypes[self._types.relation(etype)]

    def get_ntype_id(self, ntype: str | None) -> int:
        """A node type's position in `ntypes`."""
        return self._types.node_set(ntype)

    def get_ntype_id_from_src(self, ntype: str | None) -> int:
        return self._types.node_set(ntype, "src")

    def get_ntype_id_from_dst(self, ntype: str | None) -> int:
        return self._types.node_set(ntype, "dst")

    def get_etype_id(self, etype: EdgeType) -> int:
        """An edge type's position in `canonical_etypes`."""
        return self._types.relation(etype)

    @property
    def is_block(self) -> bool:
        """Whether sources and destinations are separate sets of nodes, even under one name."""
        return self._types.block

    @property
    def is_unibipartite(self) -> bool:
        """Whether no set of nodes both sends and receives."""
        return self._types.src_sets != self._types.dst_sets

    @property
    def is_homogeneous(self) -> bool:
        return len(self._node_frames) == len(self._relations) == 1

    @property
    def ntypes(self) -> list[str]:
        return list(self._types.ntypes)

    @property
    def srctypes(self) -> list[str]:
        return [self._types.ntypes[i] for i in self._types.src_sets]

    @property
    def dsttypes(self) -> list[str]:
        return [self._types.ntypes[i] for i in self._types.dst_sets]

    @property
    def etypes(self) -> list[str]:
        return self._types.names

    @property
    def canonical_etypes(self) -> list[Triple]:
        return list(self._types.etypes)

    @property
    def idtype(self) -> Any:
        """The dtype of the ids that the graph returns: int32 or int64, of its framework."""
        xp = self._bridge.namespace
        return xp.int64 if self._int64 else xp.int32

    @property
    def device(self) -> Any:
        return self._bridge.from_numpy(self._relations[0].ends[0][:0]).device

    def _num_nodes(self, ntype: str | None, side: str) -> int:
        if ntype is None:
            return sum([self._node_frames[i]._rows for i in self._types.sets(side)])
        return self._frame(ntype, side)._rows

    def num_nodes(self, ntype: str | None = None) -> int:
        """The number of nodes of a type, or of all: for a block, on both sides."""
        return self._num_nodes(ntype, "")

    def num_src_nodes(self, ntype: str | None = None) -> int:
        return self._num_nodes(ntype, "src")

    def num_dst_nodes(self, ntype: str | None = None) -> int:
        return self._num_nodes(ntype, "dst")

    def num_edges(self, etype: EdgeType = None) -> int:
        """The number of edges of a type, or of all."""
        if etype is None:
            return sum([relation.num_edges for relation in self._relations])
        return self._relation_of(etype).num_edges

    number_of_nodes, number_of_edges = num_nodes, num_edges
    number_of_src_nodes, number_of_dst_nodes = num_src_nodes, num_dst_nodes

    def _node_data(self, side: str) -> MutableMapping[str, Any]:
        if len(sets := self._types.sets(side)) == 1:
            return self._node_frames[sets[0]]
        names = dict.fromkeys(self._types.ntypes[i] for i in sets)
        return ByType({name: self._frame(name, side) for name in names}, lambda name: self._frame(name, side))

    @property
    def ndata(self) -> MutableMapping[str, Any]:
        """Node features by name, each (nodes, ...), held by reference; with several types, by type."""
        return self._node_data("")

    @property
    def srcdata(self) -> MutableMapping[str, Any]:
        """The features of the sources, where they are apart from the destinations; otherwise `ndata`."""
        return self._node_data("src")

    @property
    def dstdata(self) -> MutableMapping[str, Any]:
        """As `srcdata`, for destinations."""
        return self._node_data("dst")

    @property
    def edata(self) -> MutableMapping[str, Any]:
        """Edge features by name, each (edges, ...) in edge-id order; with several types, a dict by triple."""
        if len(self._edge_frames) == 1:
            return self._edge_frames[0]
        frames = dict(zip(self._types.etypes, self._edge_frames, strict=True))
        return ByType(frames, lambda etype: frames[self.to_canonical_etype(etype)])

    @contextmanager
    def local_scope(self) -> Iterator[None]:
        """Undo assignments and deletions when the `with` block ends. Writes into arrays stay."""
        parts = self._relations, self._node_frames, self._edge_frames, self._batch
        copies = [(frame, frame._copy()) for frame in self._node_frames + self._edge_frames]
        try:
            yield
        finally:
            self._relations, self._node_frames, self._edge_frames, self._batch = parts
            for frame, copy in copies:
                frame._become(copy)

    def clone(self) -> Self:
        """A graph that shares this one's structure and arrays, but not its feature mappings."""
        nodes, edges = [f._copy() for f in self._node_frames], [f._copy() for f in self._edge_frames]
        new = self._on(self._types, list(self._relations), nodes, edges, self._batch)
        for name, value in self._users_attributes().items():
            setattr(new, name, value)
        return new

    local_var = __copy__ = clone
