"""What every sampler does first: it checks its arguments, takes a key and picks its threads."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from nervure._device import load
from nervure._frameworks import bridge_of
from nervure._frameworks.eager import eager
from nervure._op import Array
from nervure._runtime.memory import PHYSICAL
from nervure._runtime.precision import is_float
from nervure._runtime.random import generator
from nervure._runtime.team import on_team
from nervure.errors import ArgumentError, DTypeError, MissingFieldError, TooLargeError
from nervure.graph import _ids
from nervure.graph._arguments import check_graph, whole
from nervure.graph._graph import Graph

Ids: TypeAlias = dict[int, np.ndarray]  # checked ids, by node set or by relation

EVERY = 2**62  # a fanout that no degree reaches

_Function = TypeVar("_Function", bound=Callable[..., Any])


def samples(function: _Function) -> _Function:
    """Check the argument `g`, and run outside compiled graphs, on the threads of `g`'s framework."""
    position = function.__code__.co_varnames.index("g")
    caller = function.__qualname__

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        g: Any = arguments[position] if len(arguments) > position else options.get("g")
        check_graph(caller, g)
        with on_team(g._bridge.TEAM):
            return function(*arguments, **options)

    return cast(_Function, eager(call))


def on_gpu() -> Any:
    return load("sampling", "nervure.graph.sampling._gpu.hops")


def fresh_key() -> int:
    """The key of one call's draws."""
    key = int(generator().integers(2**63))
    # The forked workers of a PyTorch loader all start from one state of our generator, in every epoch.
    worker = sys.modules["torch"].utils.data.get_worker_info() if "torch" in sys.modules else None
    return key if worker is None else (key ^ worker.seed) % 2**63


def fresh_generator() -> np.random.Generator:
    return np.random.default_rng(fresh_key())


def check_size(what: str, count: int) -> None:
    """Refuse `count` ids that cannot fit. The system would grant the memory, then kill whoever fills it."""
    if 16 * count > PHYSICAL:
        raise TooLargeError(
            f"{count:,} {what} would not fit in this machine's {PHYSICAL / 1e9:,.1f} GB. Ask for fewer."
        )


def fanouts_of(caller: str, g: Graph, fanout: Any, name: str) -> list[int]:
    """The fanout of each relation, with `EVERY` for -1."""
    etypes = g._types.etypes
    given = (
        g._by_etype(fanout, name)
        if isinstance(fanout, Mapping)
        else dict.fromkeys(range(len(etypes)), fanout)
    )
    if missing := [etype for index, etype in enumerate(etypes) if index not in given]:
        raise ArgumentError(f"{caller}: {name} has no value for {missing[0]}. Give one for each type.")
    counts = [whole(caller, name, given[index], -1) for index in range(len(etypes))]
    return [EVERY if count == -1 else min(count, EVERY - 1) for count in counts]


def _checked(ids: Any, count: int, name: str, what: str, device: Any) -> Array:
    if device is None:
        return _ids.checked(ids, count, name, what)
    return on_gpu().checked(ids, count, name, what, device)


def node_ids(g: Graph, nodes: Any, name: str, side: str = "", device: Any = None) -> Ids:
    """`side` says which nodes are meant where a name, or the lack of one, leaves that open."""
    side = side if g.is_block or not isinstance(nodes, Mapping) else ""
    frames, given = g._node_frames, g._by_ntype(nodes, name, side)
    return {i: _checked(ids, frames[i]._rows, name, frames[i]._what, device) for i, ids in given.items()}


def edge_ids(g: Graph, edges: Any, name: str, device: Any = None) -> Ids:
    given = g._by_etype(edges, name)
    return {i: _checked(ids, g._relations[i].num_edges, name, "edges", device) for i, ids in given.items()}


def columns_of(g: Graph, feature: str | None, name: str) -> list[Array | None]:
    """An edge feature of one number for each edge, in every relation that has it."""
    if feature is not None and not isinstance(feature, str):
        raise DTypeError(
            f"{name} must name an edge feature, got {type(feature).__name__}. Store it in g.edata first."
        )
    columns = [None if feature is None else frame.get(feature) for frame in g._edge_frames]
    if feature is not None and all(column is None for column in columns):
        known = ", ".join(sorted({repr(key) for frame in g._edge_frames for key in frame})) or "none"
        raise MissingFieldError(
            f"{name} is {feature!r}, but the edges have no such feature. They have: {known}."
        )
    for column in columns:
        if isinstance(column, np.ndarray) and not (column.dtype.kind in "biu" or is_float(column.dtype)):
            raise DTypeError(f"{name}: feature {feature!r} must hold real numbers, got {column.dtype}.")
        if column is not None and math.prod(column.shape[1:]) != 1:
            raise ArgumentError(
                f"{name}: feature {feature!r} must have one number per edge, got {tuple(column.shape)}."
            )
    return columns


def as_floats(column: Array, *, narrow: bool = False) -> np.ndarray:
    """A flat float64 view or copy of an array of any framework, or a float32 view if `narrow` allows it."""
    bridge = bridge_of("weights", weights=column)
    if not (narrow and column.dtype == bridge.namespace.float32):
        column = bridge.namespace.astype(column, bridge.namespace.float64, copy=False)
    return np.ascontiguousarray(bridge.to_numpy(column)).reshape(-1)


def check_weights(weights: np.ndarray, eids: np.ndarray | None, feature: str | None) -> None:
    """`eids` are the edges that `weights` belong to, unless these are all of them."""
    if weights.size and not (weights.min() >= 0 and weights.max() < np.inf):
        at = int(np.argmax(~((weights >= 0) & (weights < np.inf))))
        raise ArgumentError(
            f"prob: feature {feature!r} is {weights[at]} at edge {at if eids is None else eids[at]}. "
            "Weights must be finite and 0 or more."
        )
