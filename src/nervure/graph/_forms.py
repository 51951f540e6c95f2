"""Edges in the forms that users give them, made into checked relations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nervure._frameworks import bridge_of
from nervure._frameworks.eager import eager
from nervure._op import Array
from nervure.errors import ArgumentError, DTypeError
from nervure.graph import _ids
from nervure.graph._relation import Relation
from nervure.graph._types import Types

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
        parts = parts if isinstance(parts, (tuple, list)) else ()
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


def relations_from(
    types: Types, data: Sequence[Any], counts: Sequence[Any], names: Sequence[str]
) -> tuple[list[Relation], list[int], Array]:
    """The relations, the size of each set of nodes, and one of the arrays as it was given.

    A set whose count is None gets as few nodes as its edges allow. `names` are the counts' names, for errors.
    """
    parsed = [_parse(edges) for edges in data]
    sizes = [0 if count is None else _ids.node_count(count, names[i]) for i, count in enumerate(counts)]
    for (src, dst, fewest, _), ends in zip(parsed, types.ends, strict=True):
        for i, ids, end, least in zip(ends, (src, dst), ("src", "dst"), fewest, strict=True):
            if counts[i] is None:
                sizes[i] = max(sizes[i], least, _ids.count_for(ids, end))
            elif sizes[i] < least:
                raise ArgumentError(f"{names[i]} is {sizes[i]}, but indptr describes {least} nodes.")
    relations = []
    for (src, dst, _, _), (u, v), etype in zip(parsed, types.ends, types.etypes, strict=True):
        try:
            relations.append(
                Relation.checked(bridge_of("graph", src=src, dst=dst), src, dst, sizes[u], sizes[v])
            )
        except ArgumentError as error:
            if len(parsed) == 1:
                raise
            raise ArgumentError(f"in the edges {etype}: {error}") from None
    tensors = [given for *_, given in parsed if not isinstance(given, np.ndarray)]
    return relations, sizes, tensors[0] if tensors else parsed[0][3]
