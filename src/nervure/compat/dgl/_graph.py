"""DGL's constructors. Their graphs are `DGLGraph`s, which return PyTorch tensors whatever built them."""

from collections.abc import Sequence
from typing import Any

from nervure import graph as native


class DGLGraph(native.Graph):
    """A `nervure.graph.Graph` that is bound to PyTorch."""

    __module__ = "nervure.compat.dgl"  # pickles name the public home
    _default_framework = "torch"

    def to_networkx(
        self, node_attrs: Sequence[str] | None = None, edge_attrs: Sequence[str] | None = None
    ) -> Any:
        """See `nervure.graph.to_networkx`."""
        return native.to_networkx(self, node_attrs, edge_attrs)


def _bound(g: native.Graph) -> DGLGraph:
    g.__class__ = DGLGraph
    return g  # type: ignore[return-value]


def graph(
    data: Any, *, num_nodes: int | None = None, idtype: Any = None, device: Any = None,
    row_sorted: bool = False, col_sorted: bool = False,
) -> DGLGraph:  # fmt: skip
    """See `nervure.graph.Graph`. The last two are DGL's hints, which no result depends on."""
    return DGLGraph(data, num_nodes=num_nodes, idtype=idtype, device=device)


def create_block(
    data_dict: Any,
    num_src_nodes: Any = None,
    num_dst_nodes: Any = None,
    idtype: Any = None,
    device: Any = None,
) -> DGLGraph:
    """See `nervure.graph.create_block`."""
    return DGLGraph._block(data_dict, (num_src_nodes, num_dst_nodes), idtype, device, None)


def from_scipy(
    sp_mat: Any, eweight_name: str | None = None, idtype: Any = None, device: Any = None
) -> DGLGraph:
    """See `nervure.graph.from_scipy`."""
    return _bound(native.from_scipy(sp_mat, eweight_name, idtype, device, framework="torch"))


def rand_graph(num_nodes: int, num_edges: int, idtype: Any = None, device: Any = None) -> DGLGraph:
    """See `nervure.graph.rand_graph`."""
    return _bound(native.rand_graph(num_nodes, num_edges, idtype, device, framework="torch"))


def from_networkx(
    nx_graph: Any, node_attrs: Sequence[str] | None = None, edge_attrs: Sequence[str] | None = None,
    edge_id_attr_name: str | None = None, idtype: Any = None, device: Any = None,
) -> DGLGraph:  # fmt: skip
    """See `nervure.graph.from_networkx`."""
    return _bound(
        native.from_networkx(
            nx_graph, node_attrs, edge_attrs, edge_id_attr_name, idtype, device, framework="torch"
        )
    )
