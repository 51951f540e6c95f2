"""A graph's nodes in balanced parts with few edges between them, from METIS."""

from __future__ import annotations

import hashlib
import os
import zipfile
from contextlib import suppress
from typing import Any

import numpy as np

from nervure.errors import FileError, MissingExtraError
from nervure.graph._relation import Relation


def _partition(relation: Relation, k: int, balance_edges: bool, mode: str) -> np.ndarray:
    """The part of each node."""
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
    loads = None
    if balance_edges:  # pymetis balances one weight, so nodes and in-edges each make half of it
        mean = -(-relation.num_edges // relation.num_dst)
        loads = np.bincount(relation.dst, minlength=relation.num_dst) + max(mean, 1)
    cut = pymetis.part_graph(k, adjacency, vweights=loads, recursive=mode == "recursive")
    return np.asarray(cut.vertex_part, np.int64)


def cached_partition(
    path: str | os.PathLike[str] | None, relation: Relation, k: int, balance_edges: bool, mode: str
) -> np.ndarray:
    """The part of each node, from the file at `path` plus ".npz" if that holds this very cut."""
    if path is None:
        return _partition(relation, k, balance_edges, mode)
    file, digest = (
        f"{os.fspath(path)}.npz",
        hashlib.sha256(repr((k, mode, balance_edges, relation.num_dst)).encode()),
    )
    for array in (relation.src, relation.dst):
        digest.update(np.ascontiguousarray(array).data)
    with suppress(OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile), open(file, "rb") as stored:
        return np.lib.npyio.NpzFile(stored)[digest.hexdigest()]
    parts: dict[str, Any] = {digest.hexdigest(): _partition(relation, k, balance_edges, mode)}
    try:
        np.savez(file, **parts)
    except OSError as error:
        raise FileError(
            f"cache_path: cannot write {file} ({error.strerror}). Choose another, or None."
        ) from None
    return parts[digest.hexdigest()]
