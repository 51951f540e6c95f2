"""A DGL `.bin` file as the one graph that `read_graph` gives: graphs are batched, and types numbered."""

import math
import warnings
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from nervure.io._bin_read import BinFile, StoredGraph
from nervure.io._bin_stream import BFLOAT16, widened
from nervure.io._files import File, quoted
from nervure.io._graph_data import MASKS, GraphData, Options, check_node_count, checked_features
from nervure.io._npz import checked_labels, checked_mask

_Arrays = dict[str, np.ndarray]
# DGL fixes no names. These are the ones that its data sets and examples use; the first that is there wins.
_FEATURES = ("feat", "feats", "feature", "features", "x", "attr", "node_attr", "h")
_LABELS = ("label", "labels", "y", "glabel", "glabels", "graph_labels")
_RELATIONS = ("_TYPE", "etype")
_MOST_GROWTH, _SMALL = 64, 1 << 27  # filled features may take so many times the file's bytes, plus these


def read_bin(file: File, options: Options) -> GraphData:
    if options.mmap:
        file.check_mappable()
    stored = BinFile(file, mmap=options.mmap)
    graphs = [stored.graph(place) for place in range(len(stored))]
    if not graphs:
        raise file.error("holds no graph")
    if any((g.ntypes, g.etypes) != (graphs[0].ntypes, graphs[0].etypes) for g in graphs):
        raise file.error("holds graphs of different types, which cannot be batched; use load_graphs")
    check_node_count(file, sum(sum(g.counts) for g in graphs), len(stored.data))
    node_counts = np.array([g.counts for g in graphs], np.int64)
    edge_counts = np.array([[len(edges.src) for edges in g.edges] for g in graphs], np.int64)
    node_tables = [table for g in graphs for table in g.ndata]
    if len(node_tables) == 1:  # the labels of a file of one graph are often its nodes'
        beside = {name: x for name, x in stored.labels.items() if x.shape[:1] == (graphs[0].counts[0],)}
        node_tables[0] = beside | node_tables[0]
    mapped = None
    if options.mmap and (name := _first(node_tables[0], _FEATURES)):
        if len(node_tables) > 1 or node_tables[0][name].dtype == BFLOAT16:
            raise file.error("has features that mmap=True cannot map: they are in several parts, or bfloat16")
        mapped = stored.mapped(node_tables[0].pop(name))

    room = _MOST_GROWTH * len(stored.data) + _SMALL
    data = GraphData(
        *_ends(graphs, node_counts),
        _joined(file, node_tables, node_counts.ravel(), room),
        _joined(file, [table for g in graphs for table in g.edata], edge_counts.ravel(), room),
    )
    if mapped is not None:
        data.ndata["feat"] = mapped
    _name_roles(file, data)
    if "id" in data.ndata:
        data.ndata["id_column"] = data.ndata["id"]
    data.ndata["id"] = np.arange(node_counts.sum())
    _number_types(data, graphs[0], node_counts, edge_counts)
    if len(graphs) > 1:
        data.batch = node_counts.sum(axis=1), edge_counts.sum(axis=1)
        _add_graph_labels(file, data, stored.labels, len(graphs))
    return data


def _first(arrays: _Arrays, names: Sequence[str]) -> str | None:
    return next((name for name in names if name in arrays), None)


def _ends(graphs: list[StoredGraph], counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nodes are numbered by graph, then by type."""
    starts = (np.cumsum(counts) - counts.ravel()).reshape(counts.shape)
    place = {name: i for i, name in enumerate(graphs[0].ntypes)}
    src, dst = [], []
    for g, start in zip(graphs, starts, strict=True):
        for edges, (src_type, _, dst_type) in zip(g.edges, g.etypes, strict=True):
            src.append(edges.src + start[place[src_type]])
            dst.append(edges.dst + start[place[dst_type]])
    return np.concatenate(src, dtype=np.int64), np.concatenate(dst, dtype=np.int64)


def _joined(file: File, tables: list[_Arrays], counts: np.ndarray, room: int) -> _Arrays:
    """Each feature over all the tables, in `room` bytes. Where one lacks it, it is 0, or -1 for a label."""
    found = defaultdict(list)
    for at, table in zip(np.cumsum(counts) - counts, tables, strict=True):
        for name, x in table.items():
            found[name].append((at, widened(x)))
    joined, rows = {}, int(counts.sum())
    for name, parts in found.items():
        like = parts[0][1]
        unlabelled = name in _LABELS and like.ndim == 1 and len(parts) < len(tables)
        dtype = np.result_type(*{x.dtype for _, x in parts}, *[np.int8] * unlabelled)
        size = rows * dtype.itemsize * math.prod(like.shape[1:])
        if (differs := len({x.shape[1:] for _, x in parts}) > 1) or size > room:
            cause = "whose shape differs between types or graphs" if differs else "which too few rows have"
            warning = file.error(f"skipped {quoted(name)}, {cause}; load_graphs keeps it")
            warnings.warn(str(warning), stacklevel=5)
            continue
        file.check_fits(quoted(name), size)
        room -= size
        joined[name] = np.full((rows, *like.shape[1:]), -1 if unlabelled else 0, dtype)
        for at, x in parts:
            joined[name][at : at + len(x)] = x
    return joined


def _are_classes(values: np.ndarray) -> bool:
    """Whether labels are classes, one or several to a row, and not numbers to predict."""
    if values.dtype.kind not in "iuf" or values.ndim > 2 or 0 in values.shape[1:]:
        return False
    if values.ndim == 2 and values.shape[1] > 1:
        return bool(np.isin(values, (0, 1)).all())
    # Binary cross entropy takes its two classes as floats.
    return values.dtype.kind != "f" or bool(np.isin(values, (-1, 0, 1)).all())


def _name_roles(file: File, data: GraphData) -> None:
    if name := _first(data.ndata, _FEATURES):
        x = data.ndata.pop(name)
        data.ndata["feat"] = checked_features(
            file, name, x.reshape(len(x), -1) if x.ndim > 2 and x.size else x
        )
    if (name := _first(data.ndata, _LABELS)) and _are_classes(data.ndata[name]):
        data.set_labels(*checked_labels(file, data.ndata.pop(name), None))
    for arrays in (data.ndata, data.edata):
        if "valid_mask" in arrays and "val_mask" not in arrays:
            arrays["val_mask"] = arrays.pop("valid_mask")
        for name in arrays.keys() & set(MASKS):  # the format has no bool
            arrays[name] = checked_mask(file, name, arrays[name])


def _number_types(data: GraphData, like: StoredGraph, nodes: np.ndarray, edges: np.ndarray) -> None:
    def numbers(counts: np.ndarray) -> np.ndarray:
        return np.repeat(np.tile(np.arange(counts.shape[1]), len(counts)), counts.ravel())

    if len(like.ntypes) > 1:
        data.ndata["_TYPE"], data.metadata["node_type_names"] = numbers(nodes), like.ntypes
    if len(like.etypes) > 1:
        names = [name for _, name, _ in like.etypes]
        names = names if len(set(names)) == len(names) else list(map(":".join, like.etypes))
        data.edata["_TYPE"], data.metadata["relation_names"] = numbers(edges), names
    elif name := _first(data.edata, _RELATIONS):
        types = data.edata[name]
        if (
            types.ndim == 1
            and types.dtype.kind in "iu"
            and 0 <= types.min(initial=0) <= types.max(initial=0) < 2**20
        ):
            data.edata["_TYPE"] = data.edata.pop(name).astype(np.int64)
            data.metadata["relation_names"] = list(map(str, range(int(types.max(initial=0)) + 1)))


def _add_graph_labels(file: File, data: GraphData, labels: _Arrays, count: int) -> None:
    labels = {name: widened(x).copy() for name, x in labels.items() if x.shape[:1] == (count,)}
    name = next(iter(labels)) if len(labels) == 1 else _first(labels, _LABELS)
    if name is None:
        if labels:
            cause = f"skipped the labels {', '.join(map(quoted, labels))}; name the classes 'labels'"
            warnings.warn(str(file.error(cause)), stacklevel=5)
    elif not _are_classes(values := labels[name]):
        data.metadata["graph_attributes"] = values
    elif values.size > count:
        data.set_graph_labels(*checked_labels(file, values, None))
    else:
        classes, codes = np.unique(values.ravel(), return_inverse=True)
        data.set_graph_labels(codes, [str(int(name)) for name in classes])
