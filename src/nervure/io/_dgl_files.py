"""`save_graphs`, `load_graphs` and `load_labels`: graphs in DGL's `.bin` format."""

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from nervure._frameworks import Bridge, named, owner
from nervure._op import Array
from nervure.errors import ArgumentError, DTypeError
from nervure.io._bin_read import FORMATS, BinFile, Edges, StoredGraph
from nervure.io._bin_stream import BFLOAT16, CODES, widened
from nervure.io._bin_write import pieces
from nervure.io._checkpoint import to_host, write_together
from nervure.io._files import File

if TYPE_CHECKING:
    from nervure.graph import Graph
    from nervure.graph._types import Types


def save_graphs(
    filename: str | os.PathLike[str],
    g_list: "Graph | Sequence[Graph]",
    labels: Mapping[str, Array] | None = None,
    formats: str | Sequence[str] | None = None,
) -> None:
    """Write one graph or several, with their features, as a file that DGL reads too.

    `labels` are arrays of any shape that go with the file. `formats` names the forms of the edges to store,
    among "coo" (the default), "csr" and "csc". The format has no bool, so masks come back as uint8, and it
    has no place for batch counts or `metadata`. An earlier file stays whole until the new one is.
    """
    from nervure.graph import Graph

    graphs = [g_list] if isinstance(g_list, Graph) else g_list
    if not isinstance(graphs, Sequence) or not all(isinstance(g, Graph) for g in graphs):
        raise DTypeError(f"save_graphs: g_list must be a graph or a list of graphs, got {g_list!r:.80}.")
    formats = [formats] if isinstance(formats, str) else formats or ["coo"]
    if not set(formats) <= FORMATS.keys():
        raise ArgumentError(f"save_graphs: formats must be among 'coo', 'csr' and 'csc', got {formats!r}.")
    if not isinstance(labels, Mapping | None):
        raise DTypeError(f"save_graphs: labels must be a dict of arrays, got {type(labels).__name__}.")
    content = pieces(map(_stored, graphs), len(graphs), _stored_arrays(labels or {}), formats)
    write_together({File.at(filename): content})


def _stored_arrays(arrays: Mapping[str, Array]) -> dict[str, np.ndarray]:
    stored = {}
    for name, array in arrays.items():
        if not isinstance(name, str) or (bridge := owner(array)) is None:
            raise DTypeError(
                f"save_graphs: names must be strings and values arrays, got {name!r}: {type(array).__name__}."
            )
        if bridge.NAME == "torch" and array.dtype is bridge.namespace.bfloat16:
            values = to_host(array.detach().view(bridge.namespace.int16)).view(BFLOAT16)
        else:
            values = to_host(array)
            values = values.view(np.uint8) if values.dtype == bool else values
        if values.dtype not in CODES:
            raise DTypeError(
                f"save_graphs: {name!r} holds {values.dtype}, but the format stores only numbers."
            )
        stored[name] = values
    return stored


def _stored(g: "Graph") -> StoredGraph:
    if g.is_block:
        raise ArgumentError("save_graphs: the format has no blocks. Convert one with block_to_graph.")
    dtype = np.int64 if g._int64 else np.int32
    edges = [
        Edges(r.src.astype(dtype, copy=False), r.dst.astype(dtype, copy=False), r.num_src, r.num_dst)
        for r in g._relations
    ]
    ndata, edata = (list(map(_stored_arrays, each)) for each in (g._node_frames, g._edge_frames))
    return StoredGraph(list(g._types.ntypes), list(g._counts), ndata, list(g._types.etypes), edges, edata)


def load_graphs(
    filename: str | os.PathLike[str], idx_list: Sequence[int] | None = None, *, framework: str = "numpy"
) -> "tuple[list[Graph], dict[str, Array]]":
    """The graphs and the labels in a file that `save_graphs` or DGL 0.5 or later wrote.

    `idx_list` picks graphs by their place, in any order, and only those are read; empty means all.
    bfloat16 becomes float32 in frameworks other than "torch". Every length and id is checked.

    Raises:
        FileError: The file is missing, damaged, cut short or of version 1.
    """
    from nervure.graph import Graph, _ids

    bridge, stored = named(framework), BinFile(File.at(filename))
    places = _ids.checked([] if idx_list is None else idx_list, len(stored), "idx_list", "graphs in the file")
    blanks = {size: Graph(idtype=f"int{8 * size}", framework=framework) for size in (4, 8)}
    graphs = [
        _graph(each, blanks[each.edges[0].src.itemsize], bridge)
        for each in stored.graphs(places.tolist() or range(len(stored)))
    ]
    return graphs, _arrays(stored.labels, bridge)


def load_labels(filename: str | os.PathLike[str], *, framework: str = "numpy") -> dict[str, Array]:
    """The labels that `load_graphs` gives, without reading any graph."""
    return _arrays(BinFile(File.at(filename)).labels, named(framework))


def _arrays(stored: dict[str, np.ndarray], bridge: Bridge) -> dict[str, Array]:
    def own(values: np.ndarray) -> Array:
        if values.dtype == BFLOAT16 and bridge.NAME == "torch":
            return bridge.from_numpy(values.view(np.int16).copy()).view(bridge.namespace.bfloat16)
        return bridge.from_numpy(np.array(widened(values)))

    return {name: own(values) for name, values in stored.items()}


@lru_cache(16)
def _types(ntypes: tuple[str, ...], etypes: tuple[tuple[str, str, str], ...]) -> "Types":
    """Types keep the numbers that they have in the file."""
    from nervure.graph._types import Types

    place = {name: i for i, name in enumerate(ntypes)}
    return Types.numbered(
        ntypes, [name for _, name, _ in etypes], [(place[u], place[v]) for u, _, v in etypes]
    )


def _graph(stored: StoredGraph, blank: "Graph", bridge: Bridge) -> "Graph":
    from nervure.graph._relation import Relation, is_wide

    relations = []
    for src, dst, num_src, num_dst in stored.edges:
        dtype = np.int64 if is_wide(num_src, num_dst, len(src)) else np.int32
        relations.append(Relation(src.astype(dtype), dst.astype(dtype), num_src, num_dst))
    g = blank._like(relations, stored.counts, _types(tuple(stored.ntypes), tuple(stored.etypes)))
    for frame, table in zip(g._node_frames + g._edge_frames, stored.ndata + stored.edata, strict=True):
        if table:
            frame.update(_arrays(table, bridge))
    return g
