"""`g[source, edge, destination]` with `:` for some of the three: the matching relations merged into one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from nervure._frameworks import NUMPY
from nervure.errors import ArgumentError
from nervure.graph._base import GraphBase
from nervure.graph._frame import Frame
from nervure.graph._relation import Relation
from nervure.graph._rows import join
from nervure.graph._types import NID, NTYPE, Types

_Graph = TypeVar("_Graph", bound=GraphBase)


def _fill(g: GraphBase, merged: Frame, frames: Sequence[Frame], kinds: Sequence[int]) -> None:
    parts = [frames[i] for i in kinds]
    holders = [frame for frame in parts if frame._rows] or parts
    shared = [name for name in holders[0] if all(name in frame for frame in holders)]
    merged.update({name: join(name, *(frame[name] for frame in holders)) for name in shared})
    merged[NTYPE] = g._export(np.repeat(kinds, [frame._rows for frame in parts]))
    merged[NID] = g._export(np.concatenate([np.arange(frame._rows) for frame in parts]))


def merged_slice(g: _Graph, key: tuple[Any, Any, Any]) -> _Graph:
    types = g._types
    if any(isinstance(part, slice) and part != slice(None) for part in key):
        raise ArgumentError(f"a graph is sliced by names and a bare ':', got {key}.")
    chosen = [
        i
        for i, etype in enumerate(types.etypes)
        if all(isinstance(part, slice) or part == name for part, name in zip(key, etype, strict=True))
    ]
    if not chosen:
        raise ArgumentError(f"no edge type matches {key}. The graph has: {g.canonical_etypes}.")
    if len(chosen) == 1:
        return g._one(types.etypes[chosen[0]])

    sides = [sorted({types.ends[i][end] for i in chosen}) for end in (0, 1)]
    starts = [np.cumsum([0, *(g._counts[i] for i in sets)]) for sets in sides]
    src, dst = (
        np.concatenate(
            [
                (g._relations[i].dst if end else g._relations[i].src)
                + starts[end][sides[end].index(types.ends[i][end])]
                for i in chosen
            ]
        )
        for end in (0, 1)
    )
    counts = [int(each[-1]) for each in starts]
    relation = Relation.checked(NUMPY, src, dst, *counts)
    sides = sides[:1] if sides[0] == sides[1] else sides
    merged = Types.numbered(
        ["+".join(sorted(types.ntypes[i] for i in sets)) for sets in sides],
        ["+".join(sorted(types.etypes[i][1] for i in chosen))],
        [(0, len(sides) - 1)],
        1 if types.block else None,
    )
    new = g._like([relation], counts[: len(sides)], merged)
    for frame, sets in zip(new._node_frames, sides, strict=True):
        _fill(g, frame, g._node_frames, sets)
    _fill(g, new._edge, g._edge_frames, chosen)
    return new
