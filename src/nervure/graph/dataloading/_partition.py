"""A graph's nodes in balanced parts with few edges between them, from METIS."""

from __future__ import annotations

import hashlib
import os
import zipfile
from contextlib import suppress
from typing import Any

import numpy as np

from nervure._frameworks import owner
from nervure.errors import ArgumentError, FileError, MissingExtraError
from nervure.graph import _ids
from nervure.graph._relation import Relation


def _partition(relation: Relation, k: int, loads: np.ndarray, mode: str) -> np.ndarray:
    """The part of each node. Every column of `loads` (nodes, constraints) is shared out evenly."""
    try:
        import pymetis
    except ImportError:
        raise MissingExtraError(
            "cutting a graph into parts needs METIS. Install it with: pip install 'nervure[distributed]'"
        ) from None
    from scipy import sparse

    apart = relation.src != relation.dst  # METIS takes an undirected graph without loops or repeats
    ends = relation.src[apart], relation.dst[apart]
    matrix = sparse.csr_array((np.ones(len(ends[0]), bool), ends), (relation.num_src,) * 2)
    matrix = matrix + matrix.T
    adjacency = pymetis.CSRAdjacency(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64))
    cut = pymetis.part_graph(k, adjacency, vweights=loads.reshape(-1), recursive=mode == "recursive")
    return np.asarray(cut.vertex_part, np.int64)


def _loads(relation: Relation, labels: Any, edges: bool) -> np.ndarray:
    count = relation.num_dst
    labels = _ids.as_array(np.zeros(count) if labels is None else labels, "balance_ntypes")
    labels = owner(labels).to_numpy(labels)  # type: ignore[union-attr]
    if labels.shape != (count,):
        raise ArgumentError(
            f"balance_ntypes has shape {labels.shape}. Give a label to each of the {count} nodes."
        )
    columns = [labels == label for label in np.unique(labels)]
    if edges and relation.num_edges:
        columns.append(np.bincount(relation.dst, minlength=count))
    return np.stack(columns, axis=1, dtype=np.int64)


def cached_partition(
    path: str | os.PathLike[str] | None, relation: Relation, k: int, labels: Any, edges: bool, mode: str
) -> np.ndarray:
    """The part of each node, from the file at `path` plus ".npz" if that holds this very cut."""
    loads = _loads(relation, labels, edges)
    if path is None:
        return _partition(relation, k, loads, mode)
    file, digest = f"{os.fspath(path)}.npz", hashlib.sha256(repr((k, mode, loads.shape)).encode())
    for array in (relation.src, relation.dst, loads):
        digest.update(np.ascontiguousarray(array).data)
    with suppress(OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile), open(file, "rb") as stored:
        return np.lib.npyio.NpzFile(stored)[digest.hexdigest()]
    parts: dict[str, Any] = {digest.hexdigest(): _partition(relation, k, loads, mode)}
    try:
        np.savez(file, **parts)
    except OSError as error:
        raise FileError(
            f"cache_path: cannot write {file} ({error.strerror}). Choose another, or None."
        ) from None
    return parts[digest.hexdigest()]
