"""The `Graph` class, and the ways to build one from edges."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any, NoReturn, Self

import numpy as np

from nervure._device import resolve
from nervure._frameworks import NUMPY, Bridge, owner
from nervure._frameworks.eager import eager
from nervure._primitives.checks import check_choice
from nervure.errors import ArgumentError, DTypeError, FileError, MissingExtraError
from nervure.graph import _ids
from nervure.graph._base import check_idtype, framework_on_gpu
from nervure.graph._editing import Editing
from nervure.graph._forms import relations_from
from nervure.graph._frame import Frame, Initializer, Scheme
from nervure.graph._members import Members
from nervure.graph._passing import Passing
from nervure.graph._relation import Relation
from nervure.graph._slices import merged_slice
from nervure.graph._types import DEFAULT_TYPE, PLAIN, EdgeType, Triple, Types

_PICKLE_VERSION = 1


def _method(name: str, home: str = "nervure.graph") -> Callable[..., Any]:
    """A function as a method. It is found at each call, because its module needs `Graph` to load."""

    def method(self: Graph, *arguments: Any, **options: Any) -> Any:
        return getattr(import_module(home), name)(self, *arguments, **options)

    method.__name__, method.__doc__ = name, f"`{home}.{name}` of this graph."
    return method


class Graph(Passing, Editing, Members):
    """A directed multigraph with features on its nodes and edges. Edge `i` is always the `i`-th pair given.

    `data` is `(src, dst)` as arrays or lists, a list of pairs, `("coo", (src, dst))`, or `("csr" or "csc",
    (indptr, indices, eids))`; without it the graph is empty. `num_nodes` defaults to the largest id plus one.
    Ids come back in `framework` ("numpy", "nervure", "torch", "tensorflow" or "jax"), by default that of the
    arrays given, and as `idtype`, by default that of the tensors given, else int64. The ids are checked and
    copied. The graph is on `device`, by default that of the arrays given.
    """

    _default_framework: str | None = None

    def __init__(
        self,
        data: Any = None,
        *,
        num_nodes: int | None = None,
        idtype: Any = None,
        device: Any = None,
        framework: str | None = None,
    ) -> None:
        self._build(
            PLAIN, [[] if data is None else data], [num_nodes], ["num_nodes"], idtype, device, framework
        )

    def _build(
        self, types: Types, data: Sequence[Any], counts: Sequence[Any], names: Sequence[str], idtype: Any,
        device: Any, framework: str | None,
    ) -> Self:  # fmt: skip
        place = resolve("graph", device)
        relations, sizes, given = relations_from(types, data, counts, names)
        for relation in relations if device is None else ():
            place = relation.device if place is None else place
        relations = [relation.to(place) for relation in relations]
        home: Bridge = owner(given) or NUMPY
        int64 = (home is NUMPY or "32" not in str(given.dtype)) if idtype is None else _ids.is_int64(idtype)
        return self._set_up(types, relations, sizes, framework or self._default_framework or home.NAME, int64)

    @classmethod
    def _typed(cls, data: Any, counts: Any, idtype: Any, device: Any, framework: str | None) -> Self:
        counts = {} if counts is None else counts
        for name, value in (("data_dict", data), ("num_nodes_dict", counts)):
            if not isinstance(value, Mapping):
                raise DTypeError(f"heterograph: {name} must be a dict by type, got {type(value).__name__}.")
        types = Types.of(data, counts)
        names = [f"num_nodes_dict[{ntype!r}]" for ntype in types.ntypes]
        edges, sizes = [data[etype] for etype in types.etypes], [counts.get(ntype) for ntype in types.ntypes]
        return object.__new__(cls)._build(types, edges, sizes, names, idtype, device, framework)

    @classmethod
    def _block(
        cls, data: Any, counts: tuple[Any, Any], idtype: Any, device: Any, framework: str | None
    ) -> Self:
        data = data if isinstance(data, Mapping) else {DEFAULT_TYPE: data}
        src, dst = (list(count) if isinstance(count, Mapping) else [] for count in counts)
        types, sizes, names = Types.of(data, src, True, dst), [], []
        for count, side in zip(counts, ("src", "dst"), strict=True):
            ntypes, name = [types.ntypes[i] for i in types.sets(side)], f"num_{side}_nodes"
            if count is not None and not isinstance(count, Mapping) and len(ntypes) > 1:
                raise ArgumentError(f"create_block: {name} must be a dict by type, since there are {ntypes}.")
            sizes += [count.get(ntype) if isinstance(count, Mapping) else count for ntype in ntypes]
            names += [name] * len(ntypes)
        edges = [data[etype] for etype in types.etypes]
        return object.__new__(cls)._build(types, edges, sizes, names, idtype, device, framework)

    def __getitem__(self, etype: Any) -> Self:
        """The graph of one edge type, which shares its features with this one.

        `:` in a triple matches any name. Several matches are merged into a new graph, with the features that
        they share, and each node's and edge's type and old id as `NTYPE` and `NID`, `ETYPE` and `EID`.
        """
        if isinstance(etype, tuple) and len(etype) == 3 and any(isinstance(part, slice) for part in etype):
            return merged_slice(self, etype)
        return self._one(etype)

    def __iter__(self) -> NoReturn:  # or Python would iterate by indexing
        raise DTypeError("a Graph cannot be iterated over. Use unbatch(g), g.nodes() or g.edges().")

    subgraph = _method("node_subgraph")
    edge_subgraph = _method("edge_subgraph")
    in_subgraph = _method("in_subgraph")
    out_subgraph = _method("out_subgraph")
    khop_in_subgraph = _method("khop_in_subgraph")
    khop_out_subgraph = _method("khop_out_subgraph")
    node_type_subgraph = _method("node_type_subgraph")
    edge_type_subgraph = _method("edge_type_subgraph")
    line_graph = _method("line_graph")
    to_simple = _method("to_simple")
    reorder_graph = _method("reorder_graph")
    adj = _method("adj")
    adjacency_matrix = _method("adjacency_matrix")
    inc = incidence_matrix = _method("inc")
    prop_nodes = _method("prop_nodes")
    prop_edges = _method("prop_edges")
    to_networkx = _method("to_networkx")
    metagraph = _method("metagraph")
    sample_neighbors = _method("sample_neighbors", "nervure.graph.sampling")
    sample_labors = _method("sample_labors", "nervure.graph.sampling")
    select_topk = _method("select_topk", "nervure.graph.sampling")
    global_uniform_negative_sampling = _method("global_uniform_negative_sampling", "nervure.graph.sampling")

    def node_attr_schemes(self, ntype: str | None = None) -> dict[str, Scheme]:
        """The `shape` of a row and the `dtype` of each node feature."""
        return self._frame(ntype)._schemes()

    def edge_attr_schemes(self, etype: EdgeType = None) -> dict[str, Scheme]:
        """As `node_attr_schemes`, for edges."""
        return self._one(etype)._edge._schemes()

    def set_n_initializer(
        self, initializer: Initializer, field: str | None = None, ntype: str | None = None
    ) -> None:
        """Fill unset rows of `field`, or of any, with `initializer(shape, dtype, device, rows)`."""
        frame = self._frame(ntype)
        frame._initializers = {**frame._initializers, field: initializer}

    def set_e_initializer(
        self, initializer: Initializer, field: str | None = None, etype: EdgeType = None
    ) -> None:
        """As `set_n_initializer`, for edges."""
        frame = self._one(etype)._edge
        frame._initializers = {**frame._initializers, field: initializer}

    def to(self, device: Any, **options: Any) -> Self:
        """This graph with its features on `device`, such as "cuda": itself, if it is there or that is None.

        NumPy's arrays go to a GPU as PyTorch's, which the built-in engine takes too. The host never waits
        for a copy to a GPU, so `options`, those of a PyTorch transfer, change nothing.
        """
        if device is None or (place := resolve("Graph.to", device)) == self._gpu:
            return self
        new = self.clone()
        new._framework = self._framework if place is None else framework_on_gpu(self._framework)
        new._relations = [relation.to(place) for relation in self._relations]
        new._node_frames = [frame._to(place) for frame in self._node_frames]
        new._edge_frames = [frame._to(place) for frame in self._edge_frames]
        return new

    def cpu(self) -> Self:
        return self.to("cpu")

    def astype(self, idtype: Any) -> Self:
        """A clone that returns ids as `idtype`, int32 or int64."""
        new = self.clone()
        new._int64 = _ids.is_int64(idtype)
        for relation in new._relations:
            check_idtype(relation, new._int64)
        return new

    def adj_external(
        self, transpose: bool = False, ctx: Any = None, scipy_fmt: str | None = None, etype: EdgeType = None
    ) -> Any:
        """The adjacency matrix, a row for each source, in which repeated edges add up.

        It is SciPy's if `scipy_fmt` is "coo" or "csr", and otherwise a sparse PyTorch tensor on `ctx`.
        """
        place = resolve("adj_external", ctx)
        relation = self._relation_of(etype).reversed() if transpose else self._relation_of(etype)
        ends, shape = (
            np.stack([relation.src, relation.dst]).astype(np.int64),
            (relation.num_src, relation.num_dst),
        )
        if scipy_fmt is not None:
            from scipy import sparse

            check_choice("adj_external", "scipy_fmt", scipy_fmt, ("coo", "csr"))
            return sparse.coo_matrix((np.ones(relation.num_edges, np.int64), tuple(ends)), shape).asformat(
                scipy_fmt
            )
        try:
            import torch
        except ImportError:
            raise MissingExtraError(
                "adj_external gives a PyTorch tensor. Install PyTorch, or pass scipy_fmt='csr'."
            ) from None
        return torch.sparse_coo_tensor(
            torch.from_numpy(ends),
            torch.ones(relation.num_edges, device="cpu"),
            shape,
            device=place,
            check_invariants=False,
        )

    def __getstate__(self) -> dict[str, Any]:
        types, frames = self._types, self._node_frames + self._edge_frames
        return {
            "version": _PICKLE_VERSION,
            "types": (types.ntypes, types.names, types.ends, len(types.src_sets) if types.block else None),
            "counts": self._counts,
            "edges": [relation.to(None).ends for relation in self._relations],
            "device": None if self._gpu is None else str(self._gpu),
            "framework": self._framework,
            "int64": self._int64,
            "features": [dict(frame) for frame in frames],
            "initializers": [frame._initializers for frame in frames],
            "batch": self._batch,
            "metadata": self.metadata,
            "attributes": self._users_attributes(),
        }

    @eager
    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("version") != _PICKLE_VERSION:
            raise FileError(
                f"this graph was pickled in format {state.get('version')}. Upgrade nervure to open it."
            )
        types, counts = Types.numbered(*state["types"]), state["counts"]
        place = resolve("unpickling a graph", state.get("device"))
        relations = [
            Relation.checked(NUMPY, src, dst, counts[u], counts[v]).to(place)
            for (src, dst), (u, v) in zip(state["edges"], types.ends, strict=True)
        ]
        self._set_up(types, relations, counts, state["framework"], state["int64"])
        frames = self._node_frames + self._edge_frames
        for frame, columns, initializers in zip(
            frames, state["features"], state["initializers"], strict=True
        ):
            frame.update(columns)
            frame._initializers = initializers
        self._batch, self.metadata = state["batch"], state["metadata"]
        vars(self).update(state["attributes"])

    def __repr__(self) -> str:
        def features(frame: Frame) -> str:
            listed = (f"{name!r}: {dtype}{list(shape)}" for name, (shape, dtype) in frame._schemes().items())
            return "{" + ", ".join(listed) + "}"

        def each(show: Callable[[Frame], object], side: str) -> str:
            if side == "edge":
                parts: Any = list(zip(self._types.etypes, self._edge_frames, strict=True))
            else:
                parts = [(self._types.ntypes[i], self._node_frames[i]) for i in self._types.sets(side)]
            if len(self._relations) == len(parts) == 1:
                return str(show(parts[0][1]))
            return "{" + ", ".join(f"{kind!r}: {show(frame)}" for kind, frame in parts) + "}"

        sides = [("src", "src_nodes"), ("dst", "dst_nodes")] if self.is_block else [("", "nodes")]
        sides.append(("edge", "edges"))
        counts = [f"num_{name}={each(lambda frame: frame._rows, side)}" for side, name in sides]
        data = [f"{side if '_' in name else name[0]}data={each(features, side)}" for side, name in sides]
        return f"{'Block' if self.is_block else 'Graph'}({', '.join(counts + data)})"

    # Last, since they hide the built-in `int` from the annotations of whatever follows them.
    def long(self) -> Self:
        """`astype(int64)`."""
        return self.astype("int64")

    def int(self) -> Self:
        """`astype(int32)`."""
        return self.astype("int32")


Graph.__module__ = "nervure.graph"  # pickles name the public home


def graph(
    data: Any,
    *,
    num_nodes: int | None = None,
    idtype: Any = None,
    device: Any = None,
    framework: str | None = None,
) -> Graph:
    """Build a `Graph`, which describes the arguments.

    >>> graph(([0, 1, 1], [1, 0, 2])).in_degrees()
    array([1, 1, 1])
    """
    return Graph(data, num_nodes=num_nodes, idtype=idtype, device=device, framework=framework)


def heterograph(
    data_dict: Mapping[Triple, Any], num_nodes_dict: Mapping[str, int] | None = None, idtype: Any = None,
    device: Any = None, *, framework: str | None = None,
) -> Graph:  # fmt: skip
    """A graph with several types: `data_dict` maps (source, edge, destination) types to their edges.

    Ids count from 0 within each type, and the types are numbered in sorted order.

    >>> g = heterograph({("user", "rates", "item"): ([0, 1], [2, 2]), ("user", "knows", "user"): ([0], [1])})
    >>> g.ntypes, g.etypes, g.num_nodes("item")
    (['item', 'user'], ['knows', 'rates'], 3)
    """
    return Graph._typed(data_dict, num_nodes_dict, idtype, device, framework)


def create_block(
    data_dict: Any, num_src_nodes: Any = None, num_dst_nodes: Any = None, idtype: Any = None,
    device: Any = None, *, framework: str | None = None,
) -> Graph:  # fmt: skip
    """A graph whose sources and destinations are separate sets, each with its own ids and features.

    `data_dict` is the edges in a form that `graph` takes, or a dict from (source, edge, destination)
    types to them; the counts may then be dicts by type.
    """
    return Graph._block(data_dict, (num_src_nodes, num_dst_nodes), idtype, device, framework)
