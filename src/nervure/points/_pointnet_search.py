"""The searches of PointNet++. Batches are dense, and an index counts from the start of its item."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nervure._frameworks import Bridge, bridge_of
from nervure._op import Array
from nervure.errors import ArgumentError
from nervure.points._arguments import check_shape, count, number
from nervure.points._cpu.tree import LAST, Tree
from nervure.points._search_ops import farthest_points, padded_neighbours, plant


class ThreeNearest(NamedTuple):
    dist: Array
    idx: Array


def _plant_batch(bridge: Bridge, caller: str, name: str, points: Array) -> Tree:
    check_shape(caller, name, points, "items", "points", "dimensions")
    items, size, width = points.shape
    flat = bridge.to_numpy(points).reshape(items * size, width)
    return plant(bridge, caller, name, flat, np.arange(items + 1) * size)


def _rows(
    caller: str, k: int, radius: float, **arrays: Array
) -> tuple[Bridge, np.ndarray, np.ndarray, np.ndarray]:
    """Search the first of `arrays` for the second: local indices, distances, and which places were filled."""
    bridge = bridge_of(caller, **arrays)
    (name, points), (other, queries) = arrays.items()
    tree = _plant_batch(bridge, caller, name, points)
    check_shape(caller, other, queries, points.shape[0], "queries", points.shape[2])
    probes = _plant_batch(bridge, caller, other, queries)
    found = bridge.run(padded_neighbours, (tree, probes), {"caller": caller, "k": k, "radius": radius})
    index, distance = (bridge.to_numpy(x).reshape(*queries.shape[:2], k) for x in found)
    starts = np.arange(len(points), dtype=np.int32).reshape(-1, 1, 1) * points.shape[1]
    return bridge, index - starts, distance, index != LAST


def sample_farthest(caller: str, points: Array, samples: int, first: np.ndarray | None = None) -> Array:
    bridge = bridge_of(caller, points=points)
    tree = _plant_batch(bridge, caller, "points", points)
    if samples and points.shape[0] and not points.shape[1]:
        raise ArgumentError(
            f"{caller}: points has shape {tuple(points.shape)}, so there is nothing to sample."
        )
    first = np.zeros(len(points), np.int64) if first is None else first
    return bridge.run(
        farthest_points, (bridge.to_numpy(points), first, tree), {"caller": caller, "samples": samples}
    )


def furthest_point_sampling(points: Array, sample_size: int) -> Array:
    """int32 indices [B, sample_size] into `points` [B, N, D]: 0, then always the farthest from those chosen.

    The lowest index wins a tie, so once the distinct positions have run out every further index is 0.
    """
    caller = "furthest_point_sampling"
    return sample_farthest(caller, points, count(caller, "sample_size", sample_size, least=0))


def ball_query(xyz: Array, center: Array, radius: float, nsample: int) -> Array:
    """int32 [B, M, nsample]: the first of `xyz` [B, N, D] nearer than `radius` to each `center` [B, M, D].

    Spare places repeat the first, and an empty ball is all 0.
    """
    radius = number("ball_query", "radius", radius)
    if not radius >= 0:
        raise ArgumentError(f"ball_query: radius must be 0 or more, got {radius}.")
    k = count("ball_query", "nsample", nsample)
    bridge, index, _, filled = _rows("ball_query", k, radius, xyz=xyz, center=center)
    return bridge.from_numpy(np.where(filled, index, index[..., :1] * filled[..., :1]))


def three_nn(query_pts: Array, data_pts: Array) -> ThreeNearest:
    """Squared distances and indices [B, N, 3] of the nearest `data_pts` to each of `query_pts` [B, N, D].

    With fewer than three, the spare places hold index 0 and the largest finite float.
    """
    bridge, index, distance, filled = _rows("three_nn", 3, -1.0, data_pts=data_pts, query_pts=query_pts)
    distance = np.minimum(distance, np.finfo(distance.dtype).max)
    return ThreeNearest(bridge.from_numpy(distance), bridge.from_numpy(index * filled))
