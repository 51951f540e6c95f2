"""Typed edges, grouped so that a type's matrix meets each node once instead of once for each edge."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nervure._frameworks import Bridge, bridge_of, owner
from nervure._frameworks.eager import eager
from nervure._frameworks.placement import bare, build, gpu_of, moved, namespace_of
from nervure._op import Array
from nervure._runtime.precision import is_float
from nervure.errors import ArgumentError
from nervure.graph._ids import as_array
from nervure.graph._relation import Relation, checked_ids, compress_edges, is_wide


class Pairs(NamedTuple):
    """The distinct (edge type, node) pairs at one end of a relation's edges, in ascending order.

    `edges` is the relation with pairs in place of those nodes, under the same edge ids. `nodes` joins each
    pair to its node. Both run from the side of the sources to the side of the destinations.
    """

    edges: Relation
    nodes: Relation
    kinds: Array
    offsets: list[int]  # where each type's pairs start, and where the last one's end


def checked_kinds(layer: Any, name: str, kinds: Any, rows: int, count: int, device: Any) -> Array:
    """A private copy, on `device`, of one type id below `count` for each of `rows` rows."""
    name = f"{type(layer).__name__}: {name}"
    kinds = as_array(kinds, name) if isinstance(kinds, (list, tuple, range)) else kinds
    bridge = bridge_of(type(layer).__name__, types=kinds)
    if kinds is None or tuple(kinds.shape) != (rows,):
        found = None if kinds is None else tuple(kinds.shape)
        raise ArgumentError(f"{name} must have shape ({rows},), a type for each row, got {found}.")
    ids = build(bridge, checked_ids, kinds, count=count, wide=is_wide(rows, count), name=name, what="types")
    return ids if gpu_of(ids) == device else moved(ids, device)


@eager
def whole_numbers(kinds: Any) -> Any:
    """Types that are given as a mask or as whole floats, as integers. Anything else is returned as it is."""
    integers = "int" in str(getattr(kinds, "dtype", ""))
    values = None if integers or (home := owner(kinds)) is None else home.to_numpy(kinds)
    if values is None or not (values.dtype == bool or is_float(values.dtype)):
        return kinds
    values = values.astype(np.float64)
    whole = (values == np.floor(values)) & (abs(values) < 2**31)
    return values.astype(np.int64) if whole.all() else kinds


def _by_destination(bridge: Bridge, relation: Relation, kinds: Array, count: int) -> Pairs:
    (src, dst), by_node = relation.ends, relation.lists(bridge, "in")[2]
    xp, kind = namespace_of(dst), {"dtype": dst.dtype, "device": dst.device}
    bounds, order, _ = build(
        bridge, compress_edges, xp.astype(kinds[by_node], dst.dtype), by_node, rows=count
    )
    nodes, first = dst[order], xp.ones(len(order) + 1, dtype=xp.bool, device=dst.device)
    first[1:-1] = nodes[1:] != nodes[:-1]
    first[bounds] = True
    ptr = xp.astype(xp.nonzero(first)[0], dst.dtype)
    total, pair = len(ptr) - 1, xp.empty_like(order)
    pair[order] = xp.cumulative_sum(first[:-1], dtype=dst.dtype) - 1
    edges = Relation(src, pair, relation.num_src, total)
    edges.derived["in"] = ptr, src[order], order
    return Pairs(
        edges,
        Relation(xp.arange(total, **kind), nodes[ptr[:-1]], total, relation.num_dst),
        kinds[order[ptr[:-1]]],
        xp.searchsorted(ptr, bounds).tolist(),
    )


def _witness(kinds: Any) -> Any:
    """What tells, with no wait, that types on a GPU are as they were: their tensor and its version."""
    held = bare(kinds)
    return None if gpu_of(kinds) is None or held.is_inference() else (held, held._version)


@eager
def pairs(layer: Any, name: str, relation: Relation, kinds: Any, count: int, side: str) -> Pairs:
    """The pairs at the destinations (`side` "in") or the sources ("out").

    The relation keeps the latest with a copy of the types. They are compared by value, since the caller may
    have written to its array.
    """
    key, witness = f"typed {side}", _witness(kinds)
    old, counted, found, seen = relation.derived.get(key, (None, None, None, None))
    if counted == count and witness and seen and witness[0] is seen[0] and witness[1] == seen[1]:
        return found
    ids = checked_kinds(layer, name, kinds, relation.num_edges, count, relation.device)
    if counted != count or not (old == ids).all():
        bridge = bridge_of("layer", types=layer._array(ids))
        if side == "in":
            found = _by_destination(bridge, relation, ids, count)
        else:
            found = _by_destination(bridge, relation.reversed(), ids, count)
            found = found._replace(edges=found.edges.reversed(), nodes=found.nodes.reversed())
    relation.derived[key] = ids, count, found, witness
    return found
