"""Graphs in NumPy's `.npz` archives, or in a folder of the same arrays as `.npy` files."""

import warnings

import numpy as np

from nervure.io._files import File, quoted
from nervure.io._graph_data import (
    MASKS,
    MAX_NODES,
    GraphData,
    Options,
    check_node_count,
    checked_features,
    checked_floats,
    checked_indices,
    densified,
)
from nervure.io._labels import read_labels
from nervure.io._npy import list_npz, read_members, read_npy
from nervure.io._table import MAX_CLASSES, STRING, Table, first

_ALIASES = {
    "feat": "x",
    "features": "x",
    "labels": "label",
    "y": "label",
    "edge_weight": "weight",
    "ids": "id",
    "valid_mask": "val_mask",
}
_CSR = ("x_data", "x_indices", "x_indptr", "x_shape")
_KEYS = {"src", "dst", "edge_index", "weight", "num_nodes", "id", "x", "label", "class_names", *_CSR, *MASKS}


def read_npz(file: File, options: Options) -> GraphData:
    roles = _roles(file, list_npz(file))
    mapped = [roles["x"]] if options.mmap and "x" in roles else []
    stored = read_members(file, roles.values(), mapped)
    return _graph_of(file, {name: stored[written] for name, written in roles.items()}, options)


def read_npy_folder(folder: File, options: Options) -> GraphData:
    files = {file.stem: file for file in folder.children() if file.suffix == ".npy"}
    arrays = {
        name: read_npy(files[written], mmap=options.mmap and name == "x")
        for name, written in _roles(folder, list(files)).items()
    }
    return _graph_of(folder, arrays, options)


def _graph_of(file: File, arrays: dict[str, np.ndarray], options: Options) -> GraphData:
    if options.mmap and "x_data" in arrays:
        raise file.error("has CSR features, which mmap=True cannot map; save them as one dense array, x")
    src, dst = _edges(file, arrays)
    ndata = {name: checked_mask(file, name, arrays[name]) for name in MASKS if name in arrays}
    if (features := _features(file, arrays)) is not None:
        ndata["feat"] = features
    if "id" in arrays:
        ndata["id"] = _ids(file, arrays["id"])
    data = GraphData(src, dst, ndata)
    if "label" in arrays:
        data.set_labels(*checked_labels(file, arrays["label"], arrays.get("class_names")))

    nodes = _node_count(file, data, arrays.get("num_nodes"))
    data.src, data.dst = checked_indices(file, "src", src, nodes), checked_indices(file, "dst", dst, nodes)
    ndata.setdefault("id", np.arange(nodes, dtype=np.int64))
    if "weight" in arrays:
        if arrays["weight"].shape != src.shape:
            raise file.error(f"weight has shape {arrays['weight'].shape} for {len(src):,} edges")
        data.edata["weight"] = checked_floats(file, "weight", arrays["weight"])
    return data


def _roles(file: File, names: list[str]) -> dict[str, str]:
    """The name under which each known array is stored."""
    found: dict[str, str] = {}
    unread = []
    for written in names:
        name = _ALIASES.get(written.lower(), written.lower())
        if name in found:
            raise file.error(f"holds both {quoted(found[name] + '.npy')} and {quoted(written + '.npy')}")
        if name in _KEYS:
            found[name] = written
        else:
            unread.append(quoted(written))
    if "edge_index" not in found and not {"src", "dst"} <= found.keys():
        listed = ", ".join([*map(quoted, found), *unread][:12]) or "nothing"
        raise file.error(f"needs the arrays src and dst, or edge_index; found {listed}")
    if unread:
        warnings.warn(str(file.error(f"skipped arrays of unknown names: {', '.join(unread)}")), stacklevel=4)
    return found


def _edges(file: File, arrays: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    if "edge_index" in arrays:
        pairs = arrays["edge_index"]
        if "src" in arrays or "dst" in arrays:
            raise file.error("holds both edge_index and src or dst; keep one form")
        if pairs.ndim != 2 or len(pairs) != 2:
            raise file.error(f"edge_index must have shape (2, E), got {pairs.shape}")
        arrays["src"], arrays["dst"] = pairs
    src, dst = (checked_indices(file, name, arrays[name], MAX_NODES) for name in ("src", "dst"))
    if len(src) != len(dst):
        raise file.error(f"src has {len(src):,} entries but dst has {len(dst):,}")
    return src, dst


def _features(file: File, arrays: dict[str, np.ndarray]) -> np.ndarray | None:
    if any(name in arrays for name in _CSR):
        if "x" in arrays or not all(name in arrays for name in _CSR):
            raise file.error(f"features must be either x or all of {', '.join(_CSR)}")
        return densified(file, "x_", *(arrays[name] for name in _CSR))
    return checked_features(file, "x", arrays["x"]) if "x" in arrays else None


def checked_mask(file: File, name: str, mask: np.ndarray) -> np.ndarray:
    if mask.ndim != 1 or mask.dtype.kind not in "biuf" or not np.isin(mask, (0, 1)).all():
        raise file.error(
            f"{name} must be one true or false for each node, got {mask.dtype} of shape {mask.shape}"
        )
    return mask != 0


def _strings(file: File, values: np.ndarray) -> list[str]:
    with file.reading("holds text that is not UTF-8"):
        texts = [text.decode() if isinstance(text, bytes) else str(text) for text in values.ravel().tolist()]
        "".join(texts).encode()
    return texts


def _ids(file: File, ids: np.ndarray) -> np.ndarray:
    if ids.ndim != 1 or ids.dtype.kind not in "iuUS":
        raise file.error(f"id must be 1-D integers or strings, got {ids.dtype} of shape {ids.shape}")
    fits = ids.dtype.kind in "iu" and int(ids.max(initial=0)) < 2**63
    ids = ids.astype(np.int64) if fits else np.array(_strings(file, ids), STRING)
    values, counts = np.unique(ids, return_counts=True)
    if len(values) < len(ids):
        raise file.error(f"id holds {quoted(values[first(counts > 1)])} more than once")
    return ids


def checked_labels(file: File, label: np.ndarray, names: np.ndarray | None) -> tuple[np.ndarray, list[str]]:
    if label.ndim == 2 and label.shape[1] == 1:
        label = label[:, 0]
    text = label.dtype.kind in "US"
    if label.ndim != 1 and (text or label.ndim != 2):
        raise file.error(
            f"label must have shape (N,), or (N, C) of 0 and 1, got {label.dtype} of shape {label.shape}"
        )
    if label.ndim == 2 and label.shape[1] > MAX_CLASSES:  # each gets a name, even if there are no rows
        raise file.error(f"label has {label.shape[1]:,} classes, but the limit is {MAX_CLASSES:,}")
    if text or label.ndim == 2:
        column = np.array(_strings(file, label), object) if text else label
        label, class_names = read_labels(Table(file, ["label"], [column]), 0, None)
    else:
        values = np.where(np.isnan(label), -1.0, label.astype(np.float64))
        if (bad := (values != np.floor(values)) | (values < -1) | (values >= MAX_CLASSES)).any():
            at = first(bad)
            raise file.error(
                f"label[{at}] is {label[at]}; labels are integers below {MAX_CLASSES:,}, or -1 for none"
            )
        label = values.astype(np.int64)
        class_names = list(map(str, range(label.max(initial=-1) + 1)))
    if names is None or text:
        return label, class_names
    if names.size < len(class_names):
        raise file.error(f"class_names has {names.size} names for {len(class_names)} classes")
    return label, _strings(file, names)


def _node_count(file: File, data: GraphData, stated: np.ndarray | None) -> int:
    counts = {name: len(values) for name, values in data.ndata.items()}
    described = max(counts.values(), default=0)
    if stated is not None:
        if stated.size != 1 or stated.dtype.kind not in "iu":
            raise file.error(f"num_nodes must be one integer, got {stated.dtype} of shape {stated.shape}")
        counts["num_nodes"] = stated.item()
    if len(set(counts.values())) > 1:
        found = ", ".join(f"{name} {count:,}" for name, count in counts.items())
        raise file.error(f"its arrays disagree on the number of nodes: {found}")
    nodes = max(counts.values(), default=int(max(data.src.max(initial=-1), data.dst.max(initial=-1))) + 1)
    check_node_count(file, nodes, described + 2 * len(data.src))
    return nodes
