"""A graph's nodes in balanced parts with few edges between them, from the METIS inside pymetis."""

from __future__ import annotations

import ctypes
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from nervure.errors import MissingExtraError, NervureError, TooLargeError
from nervure.graph._relation import Relation

MODES = {"k-way": "METIS_PartGraphKway", "recursive": "METIS_PartGraphRecursive"}
_OPTIONS, _OK, _NO_MEMORY = 40, 1, -3  # as in metis.h


def cut(
    relation: Relation, k: int, loads: Sequence[np.ndarray] = (), mode: str = "k-way", objtype: str = "cut"
) -> np.ndarray:
    """The part (N,) of each node. Each of `loads` (N,), or else the nodes' count, is shared out evenly."""
    try:
        import pymetis
    except ImportError:
        raise MissingExtraError(
            "cutting a graph into parts needs METIS. Install it with: pip install 'nervure[distributed]'"
        ) from None
    if k == 1 or k >= relation.num_dst:
        return np.arange(relation.num_dst) % k
    index = np.dtype(f"int{pymetis._internal._idx_type_width()}")
    ptr, others = _undirected(relation, index)
    loads = [load for load in loads if load.any()]
    goal = int(pymetis.ObjType.VOL if objtype == "vol" else pymetis.ObjType.CUT)
    if len(loads) > 1:
        # pymetis passes one weight for each node. METIS itself takes many, and is in the same library.
        if (entry := _entry(pymetis._internal.__file__, MODES[mode])) is not None:
            options = np.full(_OPTIONS, -1, index)
            options[int(pymetis.OptionKey.OBJTYPE)] = goal
            return _called(entry, ptr, others, np.stack(loads, axis=1, dtype=index), k, options)
        warnings.warn(
            "This build of pymetis balances one weight, so only the sum of the loads is even.", stacklevel=3
        )
        most = max(int(load.sum()) for load in loads)
        loads = [np.sum([load * (most // int(load.sum())) for load in loads], axis=0)]
    found = pymetis.part_graph(
        k,
        pymetis.CSRAdjacency(ptr, others),
        vweights=loads[0].astype(index) if loads else None,
        recursive=mode == "recursive",
        options=pymetis.Options(objtype=goal),
    )
    return np.asarray(found.vertex_part, np.int64)


def _undirected(relation: Relation, index: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Compressed rows without loops or repeats, in which every edge has its reverse."""
    from scipy import sparse

    apart = relation.src != relation.dst
    ends = relation.src[apart], relation.dst[apart]
    matrix = sparse.csr_array((np.ones(len(ends[0]), bool), ends), (relation.num_src,) * 2)
    matrix = matrix + matrix.T
    if max(matrix.nnz, relation.num_dst) > np.iinfo(index).max:
        raise TooLargeError(f"This build of METIS counts in {index}, too little for {matrix.nnz:,} edges.")
    return matrix.indptr.astype(index), matrix.indices.astype(index)


def _entry(library: str, name: str) -> Any:
    return getattr(ctypes.CDLL(library), name, None)


def _called(
    entry: Any, ptr: np.ndarray, others: np.ndarray, loads: np.ndarray, k: int, options: np.ndarray
) -> np.ndarray:
    nodes, kinds, count, cost = (np.array([number], ptr.dtype) for number in (*loads.shape, k, 0))
    parts = np.empty(len(loads), ptr.dtype)
    arguments = nodes, kinds, ptr, others, loads, None, None, count, None, None, options, cost, parts
    status = entry(*(None if array is None else array.ctypes for array in arguments))
    if status == _NO_MEMORY:
        raise TooLargeError(f"METIS ran out of memory on {len(loads):,} nodes and {len(others):,} edges.")
    if status != _OK:
        raise NervureError(f"METIS failed with the status {status}.")
    return parts.astype(np.int64, copy=False)
