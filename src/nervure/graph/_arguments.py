"""Checks that the graph ops, transforms and samplers share."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from nervure._frameworks import Bridge, tracing
from nervure._frameworks.placement import gpu_of
from nervure._op import Array, Spec
from nervure._primitives.checks import mixed_dtype
from nervure._runtime.memory import PHYSICAL
from nervure.errors import ArgumentError, DTypeError, TooLargeError
from nervure.graph._base import GraphBase
from nervure.graph._relation import Relation

_Graph = TypeVar("_Graph")
_ROWS = {"u": "source nodes", "v": "destination nodes", "e": "edges"}


def check_graph(caller: str, graph: _Graph, *, block: bool = True) -> _Graph:
    if not isinstance(graph, GraphBase):
        raise DTypeError(
            f"{caller}: the first argument must be a Graph, got {type(graph).__name__}. "
            "Build one with graph((src, dst))."
        )
    if not block and graph.is_block:
        raise ArgumentError(f"{caller} does not take a block. Convert it with block_to_graph.")
    return graph


def relation_of(caller: str, graph: Any) -> Relation:
    relations = check_graph(caller, graph)._relations
    if len(relations) > 1:
        raise ArgumentError(
            f"{caller} works on one edge type, but the graph has {graph.etypes}. Pass g[etype]."
        )
    return relations[0]


def homogeneous(caller: str, g: GraphBase) -> Relation:
    """The relation of a graph that has one, among one set of nodes."""
    check_graph(caller, g, block=False)
    if not g.is_homogeneous:
        raise ArgumentError(
            f"{caller} needs one node type and one edge type, but the graph has {g.canonical_etypes} among "
            f"{g.ntypes}. Pick one with g[etype], or merge them with to_homogeneous."
        )
    return g._relations[0]


def number(caller: str, name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise DTypeError(f"{caller}: {name} must be a number, got {value!r}.") from None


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
    if not count * itemsize <= PHYSICAL:
        raise TooLargeError(
            f"{caller}: the result would have {count:.3g} {what}, which this machine's "
            f"{PHYSICAL / 1e9:,.1f} GB cannot hold. Work on subgraphs."
        )


def check_floats(
    caller: str, bridge: Bridge, arrays: Mapping[str, Array], single: Collection[str] = ()
) -> None:
    """The ops' check of dtypes, under the names that the caller's user knows.

    A check that comes before the op names every array in `single`, since autocast may yet make them agree.
    """
    if tracing():
        return
    views = {name: bridge.constant(x) for name, x in arrays.items() if x is not None}
    if not all(isinstance(x.dtype, np.dtype) for x in views.values()):
        return  # PyTorch is batching them
    try:
        mixed_dtype(caller, single, **{name: Spec(x.shape, x.dtype) for name, x in views.items()})
    except DTypeError as error:
        raise error from None


def check_rows(caller: str, name: str, array: Array, relation: Relation, target: str) -> None:
    """`array` must have a row for each source ("u"), destination ("v") or edge ("e")."""
    rows = relation.num_src if target == "u" else relation.num_dst if target == "v" else relation.num_edges
    if array is None or not array.ndim or array.shape[0] != rows:
        found = "is None" if array is None else f"has shape {tuple(array.shape)}"
        raise ArgumentError(
            f"{caller}: {name} {found}, but needs one row for each of the {rows} {_ROWS[target]}."
        )
    if type(array) is not np.ndarray and gpu_of(array) != relation.device:
        raise DTypeError(
            f"{caller}: {name} is on {gpu_of(array) or 'cpu'}, but the graph is on "
            f"{relation.device or 'cpu'}. Move one of them with .to(device)."
        )
