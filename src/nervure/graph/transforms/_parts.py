"""What the transforms share: checks of their arguments, and the assembly of their results."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any, TypeVar

import numpy as np

from nervure._frameworks import owner
from nervure._frameworks.placement import gpu_of
from nervure._op import INT32, INT64, Array
from nervure.errors import ArgumentError, DTypeError, TooLargeError
from nervure.graph import _arguments, _ids
from nervure.graph._frame import Frame
from nervure.graph._graph import Graph
from nervure.graph._relation import Relation, is_wide
from nervure.graph._types import NID, Types
from nervure.graph.transforms._cpu.numbering import Numbering

G = TypeVar("G", bound=Graph)

NO_IDS = np.empty(0, np.int64)
_MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf


def check_graph(caller: str, g: Graph, *, block: bool = True) -> None:
    if _arguments.check_graph(caller, g).is_block and not block:
        raise ArgumentError(f"{caller} does not take a block. Convert it with block_to_graph.")


def homogeneous(caller: str, g: Graph) -> Relation:
    """The relation of a graph that has one, among one set of nodes."""
    check_graph(caller, g, block=False)
    if not g.is_homogeneous:
        raise ArgumentError(
            f"{caller} needs one node type and one edge type, but the graph has {g.canonical_etypes} among "
            f"{g.ntypes}. Pick one with g[etype], or merge them with to_homogeneous."
        )
    return g._relations[0]


def whole(caller: str, name: str, value: Any, least: int = 0, most: int | None = None) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise DTypeError(f"{caller}: {name} must be an integer, got {value!r}.") from None
    if count < least:
        raise ArgumentError(f"{caller}: {name} must be {least} or more, got {count}.")
    if most is not None and count > most:
        raise ArgumentError(f"{caller}: {name} must be at most {most:,}, got {count}.")
    return count


def listed(caller: str, name: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise DTypeError(f"{caller}: {name} must be a list, got {values!r}. Put a single one in brackets.")
    return list(values)


def check_room(caller: str, count: float, what: str, itemsize: int) -> None:
    """The system grants an array that is too large, then kills whoever fills it."""
    if not count * itemsize <= _MEMORY:
        raise TooLargeError(
            f"{caller}: the result would have {count:.3g} {what}, which this machine's "
            f"{_MEMORY / 1e9:,.1f} GB cannot hold. Work on subgraphs."
        )


def selection(value: Any, name: str) -> np.ndarray:
    """Ids or a mask, unchecked but for a mask of bytes, which would pass for the ids 0 and 1."""
    array = _ids.as_array(value, name)
    array = owner(array).to_numpy(array)  # type: ignore[union-attr]
    if array.dtype == np.uint8 and array.size > 2 and array.max() <= 1:
        raise DTypeError(
            f"{name} holds only 0 and 1 as uint8, as does a mask from load_graphs. "
            "Pass the positions at which a mask is true, or cast ids to int64."
        )
    return array


def _rows(value: Any, frame: Frame, name: str) -> np.ndarray:
    if _ids.is_all(value):
        return np.arange(frame._rows)
    array = selection(value, name)
    if array.dtype != bool or not array.ndim:
        return _ids.checked(array if array.ndim else value, frame._rows, name, frame._what)
    if array.shape != (frame._rows,):
        raise ArgumentError(
            f"{name} is a mask of shape {array.shape}, but needs one value for each of the "
            f"{frame._rows} {frame._what}."
        )
    return np.flatnonzero(array)


def _chosen(given: Mapping[int, Any], frames: Sequence[Frame], name: str) -> list[np.ndarray]:
    return [_rows(given[i], frame, name) if i in given else NO_IDS for i, frame in enumerate(frames)]


def chosen_nodes(g: Graph, nodes: Any, name: str) -> list[np.ndarray]:
    """Checked ids for each node set, from ids, a mask, or a dict of them by type."""
    return _chosen(g._by_ntype(nodes, name), g._node_frames, name)


def chosen_edges(g: Graph, edges: Any, name: str) -> list[np.ndarray]:
    return _chosen(g._by_etype(edges, name), g._edge_frames, name)


def index_type(*counts: int) -> np.dtype:
    return INT64 if is_wide(*counts) else INT32


def numberings(
    g: Graph, first: Sequence[np.ndarray] | None = None, more: Sequence[int] | None = None, probes: int = 0
) -> list[Numbering]:
    """A `Numbering` for each node set, from that set's entries in `first` and `more`."""
    sets = zip(g._counts, first or repeat(NO_IDS), more or repeat(0), strict=False)
    return [Numbering(count, index_type(count + len(ids)), ids, room, probes) for count, ids, room in sets]


def ends_among(g: Graph, edges: Iterable[int]) -> list[int]:
    """How many ends of edges lie in each node set, from the number of edges in each relation."""
    totals = [0] * len(g._node_frames)
    for count, ends in zip(edges, g._types.ends, strict=True):
        for at in ends:
            totals[at] += count
    return totals


def relation(src: Array, dst: Array, num_src: int, num_dst: int) -> Relation:
    """From ids that are in range and that nobody will write to."""
    dtype = index_type(num_src, num_dst, len(src))
    if gpu_of(src) is not None:
        ends = [x.long() if dtype == INT64 else x.int() for x in (src, dst)]
        return Relation(ends[0], ends[1], num_src, num_dst)
    return Relation(np.ascontiguousarray(src, dtype), np.ascontiguousarray(dst, dtype), num_src, num_dst)


def assemble(
    g: G, pairs: Iterable[tuple[np.ndarray, np.ndarray]], counts: Sequence[int] | None = None,
    types: Types | None = None,
) -> G:  # fmt: skip
    """A graph of g's kind without features, from the sources and destinations of each relation."""
    counts = g._counts if counts is None else counts
    ends = (g._types if types is None else types).ends
    relations = [relation(*pair, counts[u], counts[v]) for pair, (u, v) in zip(pairs, ends, strict=True)]
    return g._like(relations, counts, types)


def share(frames: Iterable[Frame], parents: Iterable[Frame]) -> None:
    """Give each frame its parent's arrays, in a mapping of its own."""
    for frame, parent in zip(frames, parents, strict=True):
        frame._become(parent._copy())


def inherit(
    g: Graph, frames: Iterable[Frame], parents: Iterable[Frame], rows: Iterable[np.ndarray], store_ids: bool
) -> None:
    """Give each frame some rows of its parent, to be gathered when read, and their ids if asked."""
    for frame, parent, ids in zip(frames, parents, rows, strict=True):
        frame._become(parent._lazy(ids))
        if store_ids:
            frame[NID] = g._export(ids)


def random_numbers(g: Graph) -> np.random.Generator:
    """A generator that follows the seed of the graph's framework."""
    return np.random.default_rng(int(g._bridge.to_numpy(g._bridge.seed())[0]))
