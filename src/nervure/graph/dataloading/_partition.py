"""The clusters of Cluster-GCN, and the file that keeps them."""

from __future__ import annotations

import hashlib
import os
import zipfile
from contextlib import suppress
from typing import Any

import numpy as np

from nervure.errors import FileError
from nervure.graph._metis import cut
from nervure.graph._relation import Relation


def _partition(
    relation: Relation, k: int, types: list[np.ndarray], balance_edges: bool, mode: str
) -> np.ndarray:
    """The part of each node."""
    loads = list(types)
    if balance_edges:
        loads.append(np.bincount(relation.dst, minlength=relation.num_dst))
    if balance_edges and len(types) == 1:  # one weight, of which nodes and in-edges each make half
        loads = [loads[1] + max(-(-relation.num_edges // relation.num_dst), 1)]
    return cut(relation, k, loads, mode)


def cached_partition(
    path: str | os.PathLike[str] | None, relation: Relation, k: int, types: list[np.ndarray],
    balance_edges: bool, mode: str,
) -> np.ndarray:  # fmt: skip
    """The part of each node, from the file at `path` plus ".npz" if that holds this very cut."""
    if path is None:
        return _partition(relation, k, types, balance_edges, mode)
    file, digest = (
        f"{os.fspath(path)}.npz",
        hashlib.sha256(repr((k, mode, balance_edges, relation.num_dst)).encode()),
    )
    for array in (relation.src, relation.dst, *(types if len(types) > 1 else ())):
        digest.update(np.ascontiguousarray(array).data)
    with suppress(OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile), open(file, "rb") as stored:
        return np.lib.npyio.NpzFile(stored)[digest.hexdigest()]
    parts: dict[str, Any] = {digest.hexdigest(): _partition(relation, k, types, balance_edges, mode)}
    try:
        np.savez(file, **parts)
    except OSError as error:
        raise FileError(
            f"cache_path: cannot write {file} ({error.strerror}). Choose another, or None."
        ) from None
    return parts[digest.hexdigest()]
