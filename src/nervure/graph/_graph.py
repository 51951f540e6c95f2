"""The `Graph` class, and the two ways to build one from edges."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from nervure._frameworks import NUMPY, Bridge, bridge_of, owner
from nervure._frameworks.eager import eager
from nervure._op import Array
from nervure.errors import ArgumentError, DTypeError, FileError, MissingExtraError
from nervure.graph import _ids
from nervure.graph._arguments import check_choice
from nervure.graph._base import DEFAULT_TYPE, EdgeType, check_device, check_idtype
from nervure.graph._editing import Editing
from nervure.graph._passing import Passing
from nervure.graph._relation import Relation

_PICKLE_VERSION = 1
_FORMS = "(src, dst), a list of pairs, ('coo', (src, dst)) or ('csr' or 'csc', (indptr, indices, eids))"


@eager
def _decompress(form: str, indptr: Any, indices: Any, eids: Any) -> tuple[np.ndarray, np.ndarray, int]:
    """The rows and columns of a compressed matrix in edge-id order, and its number of rows."""
    ptr, columns, order = (
        _ids.as_numpy(*pair) for pair in ((indptr, "indptr"), (indices, "indices"), (eids, "eids"))
    )
    if not len(ptr) or ptr[0] != 0 or ptr[-1] != len(columns) or (ptr[1:] < ptr[:-1]).any():
        raise ArgumentError(f"{form}: indptr must rise from 0 to the {len(columns)} indices, got {ptr}.")
    rows = np.repeat(np.arange(len(ptr) - 1), (ptr[1:] - ptr[:-1]).astype(np.int64))
    if not len(order):
        return rows, columns, len(ptr) - 1
    slots = np.argsort(order)
    if not np.array_equal(order[slots], np.arange(len(columns))):
        raise ArgumentError(
            f"{form}: eids must be empty or hold each id from 0 to {len(columns) - 1} once, got {order}."
        )
    return rows[slots], columns[slots], len(ptr) - 1


def _parse(data: Any) -> tuple[Array, Array, tuple[int, int], Array]:
    """Sources, destinations, the fewest nodes that the form implies on each side, and an array as given."""
    if isinstance(data, tuple) and len(data) == 2 and isinstance(data[0], str):
        form, parts = data
        parts = parts if isinstance(parts, tuple | list) else ()
        if form in ("csr", "csc") and len(parts) == 3:
            rows, columns, count = _decompress(form, *parts)
            return (
                (rows, columns, (count, 0), parts[0])
                if form == "csr"
                else (columns, rows, (0, count), parts[0])
            )
        data = tuple(parts) if form == "coo" else None
    elif isinstance(data, list):
        pairs = _ids.as_array(data, "the list of edges")
        data = tuple(pairs.reshape(-1, 2).T) if not data or pairs.shape[1:] == (2,) else None
    if not (isinstance(data, tuple) and len(data) == 2):
        raise DTypeError(f"the edges must be {_FORMS}. For a (2, E) array, pass tuple(array).")
    src, dst = _ids.as_array(data[0], "src"), _ids.as_array(data[1], "dst")
    src, dst = (x if x.ndim else x.reshape(1) for x in (src, dst))
    return src, dst, (0, 0), dst if isinstance(src, np.ndarray) else src


class Graph(Passing, Editing):
    """A directed multigraph with features on its nodes and edges. Edge `i` is always the `i`-th pair given.

    `data` is `(src, dst)` as arrays or lists, a list of pairs, `("coo", (src, dst))`, or `("csr" or "csc",
    (indptr, indices, eids))`; without it the graph is empty. `num_nodes` defaults to the largest id plus one.
    Ids come back in `framework` ("numpy", "nervure" or "torch"), by default that of the arrays given, and
    as `idtype`, by default that of the tensors given, else int64. The ids are checked and copied.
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
        self._build([] if data is None else data, (num_nodes, num_nodes), idtype, device, framework, None)

    def _build(
        self,
        data: Any,
        counts: tuple[Any, Any],
        idtype: Any,
        device: Any,
        framework: str | None,
        block: tuple[str, str, str] | None,
    ) -> Self:
        check_device(device)
        src, dst, fewest, given = _parse(data)
        home: Bridge = owner(given) or NUMPY
        names = ("num_src_nodes", "num_dst_nodes") if block else ("num_nodes", "num_nodes")
        sizes = [
            max(least, _ids.count_for(ids, end)) if count is None else _ids.node_count(count, name)
            for count, least, ids, end, name in zip(
                counts, fewest, (src, dst), ("src", "dst"), names, strict=True
            )
        ]
        sizes = sizes if block else [max(sizes)] * 2
        for size, least, name in zip(sizes, fewest, names, strict=True):
            if size < least:
                raise ArgumentError(f"{name} is {size}, but indptr describes {least} nodes.")
        relation = Relation.checked(bridge_of("graph", src=src, dst=dst), src, dst, *sizes)
        int64 = (home is NUMPY or given.dtype.itemsize != 4) if idtype is None else _ids.is_int64(idtype)
        framework = framework or self._default_framework or home.NAME
        return self._set_up(
            relation, framework, int64=int64, block=block is not None, etype=block or DEFAULT_TYPE
        )

    @classmethod
    def _block(
        cls, data: Any, counts: tuple[Any, Any], idtype: Any, device: Any, framework: str | None
    ) -> Self:
        etype = DEFAULT_TYPE
        if isinstance(data, Mapping):
            if len(data) != 1 or not isinstance(etype := next(iter(data)), tuple) or len(etype) != 3:
                raise ArgumentError(
                    f"create_block takes one (source, edge, destination) type, got {list(data)}."
                )
            data = data[etype]
        named = zip(counts, etype[::2], strict=True)
        src, dst = (count.get(ntype) if isinstance(count, Mapping) else count for count, ntype in named)
        return object.__new__(cls)._build(data, (src, dst), idtype, device, framework, etype)

    def __getitem__(self, etype: EdgeType) -> Self:
        """The graph of one edge type, which shares its features with this one."""
        self.to_canonical_etype(etype)
        return self

    def to(self, device: Any, **options: Any) -> Self:
        """This graph on `device`, which must be the CPU. `options` are those of a PyTorch transfer."""
        check_device(device)
        return self

    def cpu(self) -> Self:
        return self

    def astype(self, idtype: Any) -> Self:
        """A clone that returns ids as `idtype`, int32 or int64."""
        new = self.clone()
        new._int64 = _ids.is_int64(idtype)
        check_idtype(new._relation, new._int64)
        return new

    def adj_external(
        self, transpose: bool = False, ctx: Any = None, scipy_fmt: str | None = None, etype: EdgeType = None
    ) -> Any:
        """The adjacency matrix, a row for each source, in which repeated edges add up.

        It is SciPy's if `scipy_fmt` is "coo" or "csr", and otherwise a sparse PyTorch tensor on `ctx`.
        """
        check_device(ctx)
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
            torch.from_numpy(ends), torch.ones(relation.num_edges), shape, check_invariants=False
        )

    def __getstate__(self) -> dict[str, Any]:
        relation = self._relation
        return {
            "version": _PICKLE_VERSION,
            "edges": (relation.src, relation.dst, relation.num_src, relation.num_dst),
            "kind": {
                "framework": self._framework,
                "int64": self._int64,
                "block": self.is_block,
                "etype": self._etype,
            },
            "features": [dict(frame) for frame in self._frames],
            "metadata": self.metadata,
            "attributes": self._users_attributes(),
        }

    @eager
    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("version") != _PICKLE_VERSION:
            raise FileError(
                f"this graph was pickled in format {state.get('version')}. Upgrade nervure to open it."
            )
        self._set_up(Relation.checked(NUMPY, *state["edges"]), **state["kind"])
        for frame, columns in zip(self._frames, state["features"], strict=True):
            frame.update(columns)
        self.metadata = state["metadata"]
        vars(self).update(state["attributes"])

    def __repr__(self) -> str:
        def features(columns: Mapping[str, Array]) -> str:
            return (
                "{"
                + ", ".join(f"{name!r}: {x.dtype}{list(x.shape[1:])}" for name, x in columns.items())
                + "}"
            )

        src, dst, edge = self._frames
        if self.is_block:
            nodes = f"Block(num_src_nodes={src._rows}, num_dst_nodes={dst._rows}"
            data = f"srcdata={features(src)}, dstdata={features(dst)}"
        else:
            nodes, data = f"Graph(num_nodes={src._rows}", f"ndata={features(src)}"
        return f"{nodes}, num_edges={edge._rows}, {data}, edata={features(edge)})"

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


def create_block(
    data_dict: Any, num_src_nodes: Any = None, num_dst_nodes: Any = None, idtype: Any = None,
    device: Any = None, *, framework: str | None = None,
) -> Graph:  # fmt: skip
    """A graph whose sources and destinations are separate sets, each with its own ids and features.

    `data_dict` is the edges in a form that `graph` takes, or a dict from one (source, edge, destination)
    type to them.
    """
    return Graph._block(data_dict, (num_src_nodes, num_dst_nodes), idtype, device, framework)
