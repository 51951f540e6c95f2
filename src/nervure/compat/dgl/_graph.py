"""DGL's constructors. Their graphs are `DGLGraph`s, which return PyTorch tensors whatever built them."""

import functools
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self

import numpy as np

from nervure import graph as native
from nervure.graph._arguments import check_graph


def _integral(data: Any) -> Any:
    """Edges with integers for ids that are whole floats, which DGL takes from NumPy, pandas and lists."""
    if isinstance(data, Mapping):
        return {etype: _integral(edges) for etype, edges in data.items()}
    if isinstance(data, tuple) and len(data) == 2 and not isinstance(data[0], float):
        return _integral(data[0]), _integral(data[1])
    listed = isinstance(data, list | tuple) and {*map(type, data[:1])} & {float, np.float64}
    if listed or getattr(getattr(data, "dtype", None), "kind", None) == "f":
        with suppress(TypeError, ValueError):  # the graph says what is wrong
            values = np.asarray(data, np.float64)
            if ((values == np.floor(values)) & (abs(values) < 2**53)).all():
                return values.astype(np.int64)
    return data


class DGLGraph(native.Graph):
    """A `nervure.graph.Graph` bound to PyTorch. `data` may also be a SciPy matrix or a NetworkX graph."""

    __module__ = "nervure.compat.dgl"  # pickles name the public home
    _default_framework = "torch"

    def __init__(self, data: Any = None, **options: Any) -> None:
        for outdated in ("multigraph", "readonly", "sort_csr"):  # which DGL also ignores
            options.pop(outdated, None)
        if hasattr(data, "tocoo") or hasattr(data, "to_directed"):
            g = (native.from_scipy if hasattr(data, "tocoo") else native.from_networkx)(data)
            data, options = g.edges(), {"num_nodes": g.num_nodes(), **options}
        super().__init__(_integral(data), **options)

    def __getattr__(self, name: str) -> Any:
        if hasattr(type(self), name):  # a property that failed: its own error says more
            return object.__getattribute__(self, name)
        raise AttributeError(
            f"{type(self).__name__!r} object has no attribute {name!r}. If DGL's graphs have it, nervure "
            "lacks it: docs/dgl.md lists the names that it has."
        )

    def _like(self, *arguments: Any, **options: Any) -> Any:
        """A derived graph is not of a user's subclass, whose methods would miss what its constructor sets."""
        new = super()._like(*arguments, **options)
        new.__class__ = DGLBlock if new.is_block else DGLGraph
        return new

    def reverse(
        self, copy_ndata: bool = True, copy_edata: bool = False, *, share_ndata: bool | None = None,
        share_edata: bool | None = None,
    ) -> Self:  # fmt: skip
        """See `nervure.graph.Graph.reverse`. The last two are old names of the first two."""
        return super().reverse(
            copy_ndata if share_ndata is None else share_ndata,
            copy_edata if share_edata is None else share_edata,
        )

    def materialize_data(self) -> Self:
        """Gather now the features that a subgraph or block would gather when they are first read."""
        for frame in self._node_frames + self._edge_frames:
            frame.update(dict(frame))
        return self

    def add_edge(self, u: Any, v: Any, data: Any = None, etype: Any = None) -> None:
        """An old name of `add_edges`."""
        self.add_edges(u, v, data, etype)

    def pin_memory_(self) -> Self:
        """This graph as it is: what goes to a GPU is pinned on the way, a batch at a time."""
        return self

    unpin_memory_ = pin_memory_

    def is_pinned(self) -> bool:
        return False


class DGLBlock(DGLGraph):
    """The class of blocks, which `create_block`, `to_block` and the samplers make."""

    __module__ = "nervure.compat.dgl"


def bound(g: native.Graph) -> DGLGraph:
    """A graph that nobody else holds, made a `DGLGraph` with tensors for its numeric features."""
    g.__class__, g._framework = DGLGraph, "torch"
    for frame in g._node_frames + g._edge_frames:
        frame.update({name: g._asarray(x) for name, x in frame.items() if isinstance(x, np.ndarray)})
    return g  # type: ignore[return-value]


def _binding(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        result = function(*arguments, **options)
        return (bound(result[0]), *result[1:]) if isinstance(result, tuple) else bound(result)

    call.__module__ = "nervure.compat.dgl"
    return call


def graph(
    data: Any, *, num_nodes: int | None = None, idtype: Any = None, device: Any = None,
    row_sorted: bool = False, col_sorted: bool = False,
) -> DGLGraph:  # fmt: skip
    """See `nervure.graph.Graph`. The last two are DGL's hints, which no result depends on."""
    return DGLGraph(data, num_nodes=num_nodes, idtype=idtype, device=device)


def create_block(
    data_dict: Any, num_src_nodes: Any = None, num_dst_nodes: Any = None, idtype: Any = None,
    device: Any = None, node_count_check: bool = True,
) -> DGLGraph:  # fmt: skip
    """See `nervure.graph.create_block`. Ids are checked whatever `node_count_check` says."""
    return DGLBlock._block(_integral(data_dict), (num_src_nodes, num_dst_nodes), idtype, device, None)


def heterograph(
    data_dict: Any, num_nodes_dict: Any = None, idtype: Any = None, device: Any = None
) -> DGLGraph:
    """See `nervure.graph.heterograph`."""
    return bound(native.heterograph(_integral(data_dict), num_nodes_dict, idtype, device))


def reverse(g: DGLGraph, *arguments: Any, **options: Any) -> DGLGraph:
    """See `DGLGraph.reverse`."""
    return check_graph("reverse", g).reverse(*arguments, **options)


from_scipy = _binding(native.from_scipy)
from_networkx = _binding(native.from_networkx)
bipartite_from_scipy = _binding(native.bipartite_from_scipy)
rand_graph = _binding(native.rand_graph)
rand_bipartite = _binding(native.rand_bipartite)
knn_graph = _binding(native.knn_graph)
segmented_knn_graph = _binding(native.segmented_knn_graph)
radius_graph = _binding(native.radius_graph)
