"""How the results of several relations are combined at the nodes that they share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nervure._frameworks import Bridge, bridge_of
from nervure._frameworks.casts import rounded
from nervure._frameworks.placement import beside
from nervure._op import Array
from nervure._primitives.checks import check_choice
from nervure.errors import ArgumentError
from nervure.graph._precision import counted
from nervure.graph._relation import Relation


def check_cross_reducer(cross: Any) -> None:
    if not callable(cross):
        check_choice("multi_update_all", "cross_reducer", cross, ("sum", "mean", "max", "min", "stack"))


def _degrees(bridge: Bridge, relation: Relation | None, like: Array) -> Array:
    shape = (like.shape[0], *[1] * (like.ndim - 1))
    ptr = np.arange(shape[0] + 1) if relation is None else relation.lists(bridge, "in")[0]
    return counted(beside((ptr[1:] - ptr[:-1]).reshape(shape), like), like)


def combine(name: str, cross: Any, parts: Sequence[tuple[Array, Relation | None]]) -> Array:
    """One array from each relation's. A part that comes with its relation counts only where that has edges.

    Besides the public choices, `cross` may be "weighted": the mean in which each part counts by its degree.
    """
    bridge = bridge_of(f"feature {name!r}", **{f"part {i}": x for i, (x, _) in enumerate(parts)})
    xp, arrays = bridge.namespace, [bridge.from_numpy(x) for x, _ in parts]
    if callable(cross):
        return cross(arrays)
    if len(shapes := {tuple(x.shape) for x in arrays}) > 1:
        raise ArgumentError(
            f"the edge types give feature {name!r} the shapes {sorted(shapes)}, which cannot be combined. "
            "Give them one width, or different names."
        )
    if cross == "stack":
        return xp.stack(arrays, axis=1)
    if len(arrays) == 1:
        return arrays[0]
    if cross in ("sum", "mean"):
        total = sum(arrays[1:], arrays[0])
        return total if cross == "sum" else rounded(total / len(arrays), total)
    degrees = [_degrees(bridge, relation, x) for x, (_, relation) in zip(arrays, parts, strict=True)]
    if cross == "weighted":
        count = xp.clip(sum(degrees), 1, None)
        shares = [x * rounded(degree / count, x) for x, degree in zip(arrays, degrees, strict=True)]
        return sum(shares[1:], shares[0])
    best, reached = arrays[0], degrees[0] > 0
    for x, degree in zip(arrays[1:], degrees[1:], strict=True):
        wins = (x > best if cross == "max" else x < best) | (x != x) | ~reached  # NaN wins
        best, reached = xp.where(wins & (degree > 0), x, best), reached | (degree > 0)
    return best
