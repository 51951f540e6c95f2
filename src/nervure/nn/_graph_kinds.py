"""Typed edges, grouped so that a type's matrix meets each node once instead of once for each edge."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nervure._frameworks import Bridge, bridge_of, owner
from nervure._frameworks.eager import eager
from nervure._runtime.precision import is_float
from nervure.errors import ArgumentError
from nervure.graph._ids import as_array
from nervure.graph._relation import Relation, build, checked_ids, compress_edges, is_wide


class Pairs(NamedTuple):
    """The distinct (edge type, node) pairs at one end of a relation's edges, in ascending order.

    `edges` is the relation with pairs in place of those nodes, under the same edge ids. `nodes` joins each
    pair to its node. Both run from the side of the sources to the side of the destinations.
    """

    edges: Relation
    nodes: Relation
    kinds: np.ndarray
    offsets: list[int]  # where each type's pairs start, and where the last one's end


def checked_kinds(layer: Any, name: str, kinds: Any, rows: int, count: int) -> np.ndarray:
    """A private copy of one type id below `count` for each of `rows` rows."""
    name = f"{type(layer).__name__}: {name}"
    kinds = as_array(kinds, name) if isinstance(kinds, (list, tuple, range)) else kinds
    bridge = bridge_of(type(layer).__name__, types=kinds)
    if kinds is None or tuple(kinds.shape) != (rows,):
        found = None if kinds is None else tuple(kinds.shape)
        raise ArgumentError(f"{name} must have shape ({rows},), a type for each row, got {found}.")
    return build(bridge, checked_ids, kinds, count=count, wide=is_wide(rows, count), name=name, what="types")


@eager
def whole_numbers(kinds: Any) -> Any:
    """Types that are given as a mask or as whole floats, as integers. Anything else is returned as it is."""
    values = None if (home := owner(kinds)) is None else home.to_numpy(kinds)
    if values is None or not (values.dtype == bool or is_float(values.dtype)):
        return kinds
    values = values.astype(np.float64)
    whole = (values == np.floor(values)) & (abs(values) < 2**31)
    return values.astype(np.int64) if whole.all() else kinds


def _by_destination(bridge: Bridge, relation: Relation, kinds: np.ndarray, count: int) -> Pairs:
    by_node, dtype = relation.grouped(bridge, "in")[2], relation.dst.dtype
    bounds, order, _ = build(bridge, compress_edges, kinds[by_node].astype(dtype), by_node, rows=count)
    nodes, first = relation.dst[order], np.ones(len(order) + 1, bool)
    first[1:-1] = nodes[1:] != nodes[:-1]
    first[bounds] = True
    ptr = np.flatnonzero(first).astype(dtype)
    total, pair = len(ptr) - 1, np.empty_like(order)
    pair[order] = np.cumsum(first[:-1], dtype=dtype) - 1
    edges = Relation(relation.src, pair, relation.num_src, total)
    edges.derived["in"] = ptr, relation.src[order], order
    offsets = np.searchsorted(ptr, bounds)
    return Pairs(
        edges,
        Relation(np.arange(total, dtype=dtype), nodes[ptr[:-1]], total, relation.num_dst),
        np.repeat(np.arange(count), np.diff(offsets)),
        offsets.tolist(),
    )


@eager
def pairs(layer: Any, name: str, relation: Relation, kinds: Any, count: int, side: str) -> Pairs:
    """The pairs at the destinations (`side` "in") or the sources ("out").

    The relation keeps the latest with a copy of the types. They are compared by value, since the caller may
    have written to its array.
    """
    ids, key = checked_kinds(layer, name, kinds, relation.num_edges, count), f"typed {side}"
    known = relation.derived.get(key)
    if known is not None and known[1] == count and np.array_equal(known[0], ids):
        return known[2]
    bridge = bridge_of("layer", types=layer._array(ids))
    if side == "in":
        found = _by_destination(bridge, relation, ids, count)
    else:
        found = _by_destination(bridge, relation.reversed(), ids, count)
        found = found._replace(edges=found.edges.reversed(), nodes=found.nodes.reversed())
    relation.derived[key] = ids, count, found
    return found
