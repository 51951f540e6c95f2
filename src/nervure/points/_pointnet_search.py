"""The searches of PointNet++. Batches are dense, and an index counts from the start of its item."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nervure._frameworks import NUMPY
from nervure._frameworks.hosted import hosted
from nervure._op import INT32, INT64, Array, Spec, float_dtype, op
from nervure.errors import ArgumentError
from nervure.points._arguments import (
    allocate,
    check_indices,
    check_reals,
    check_shape,
    count,
    run_detached,
    scalar,
)
from nervure.points._cpu.balls import scan_balls
from nervure.points._cpu.farthest import farthest, repays_tree
from nervure.points._cpu.nearest import nearest
from nervure.points._cpu.tree import LAST, Tree
from nervure.points._search_ops import check_radii, finite_ranges, plant


class ThreeNearest(NamedTuple):
    dist: Array
    idx: Array


def _plant_batch(caller: str, name: str, points: np.ndarray, met: np.ndarray | None = None) -> Tree:
    items, size, width = points.shape
    return plant(NUMPY, caller, name, points.reshape(items * size, width), np.arange(items + 1) * size, met)


def _scannable(points: np.ndarray) -> bool:
    """Whether a search may do without the tree, which is what refuses points of any other shape."""
    return points.size > 0 and points.shape[0] * points.shape[1] < LAST


def _check_batches(caller: str, **arrays: Spec) -> np.dtype:
    (name, points), (other, queries) = arrays.items()
    check_shape(caller, name, points, "items", "points", "dimensions")
    check_shape(caller, other, queries, points.shape[0], "queries", points.shape[2])
    return float_dtype(caller, **arrays)


def _rows(caller: str, k: int, ball: float | None, **arrays: np.ndarray) -> tuple[np.ndarray, ...]:
    """Search the first of `arrays` for the second: local indices, distances, and which places were filled.

    A row has the `k` nearest or, with `ball`, the first `k` whose squared distance is less.
    """
    points, queries = arrays.values()
    shape = (*queries.shape[:2], k)
    index, distance = (allocate(caller, "the result", shape, dtype) for dtype in (INT32, points.dtype))
    index.fill(LAST)
    distance.fill(np.inf)
    name, query_name = arrays
    tree = _plant_batch(caller, name, points)
    probes = _plant_batch(caller, query_name, queries, points[0] if len(points) else None)
    low, high = finite_ranges(tree)
    splits, most = np.arange(len(probes.order) + 1) * k, min(k, int((high - low).max(initial=0)))
    nearest(index, distance, splits, tree, probes, most, "L2", ball)
    starts = np.arange(len(points), dtype=np.int32).reshape(-1, 1, 1) * points.shape[1]
    return index - starts, distance, index != LAST


def _ball_cpu(spec: Spec, xyz: np.ndarray, center: np.ndarray, radius: np.ndarray, *, k: int) -> np.ndarray:
    with np.errstate(all="ignore"):
        check_radii("ball_query", radius)
        ball = float(np.square(radius.astype(xyz.dtype)))
    if _scannable(xyz) and center.size:
        out = allocate("ball_query", "the result", spec.shape, INT32)
        if scan_balls(out, xyz, center, ball):
            return out
    index, _, filled = _rows("ball_query", k, ball, xyz=xyz, center=center)
    return np.where(filled, index, index[..., :1] * filled[..., :1])


@op(cpu=_ball_cpu, gpu="pointnet.ball_members", allocates=True)
def ball_members(xyz: Spec, center: Spec, radius: Spec, *, k: int) -> Spec:
    _check_batches("ball_query", xyz=xyz, center=center)
    check_reals("ball_query", "radius", radius)
    return Spec((*center.shape[:2], k), INT32)


def _three_cpu(specs: Any, queries: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    index, distance, filled = _rows("three_nn", 3, None, data_pts=points, query_pts=queries)
    return np.minimum(distance, np.finfo(distance.dtype).max), index * filled


@op(cpu=_three_cpu, gpu="pointnet.three_nearest", allocates=True)
def three_nearest(queries: Spec, points: Spec) -> tuple[Spec, Spec]:
    real, shape = _check_batches("three_nn", data_pts=points, query_pts=queries), (*queries.shape[:2], 3)
    return Spec(shape, real), Spec(shape, INT32)


def first_samples(caller: str, shape: tuple[int, ...], first: np.ndarray, seeded: bool) -> np.ndarray:
    """Where to start in points of this shape: one index, or one for each item."""
    items, size, _ = shape
    if not size:
        raise ArgumentError(f"{caller}: points has shape {shape}, so there is nothing to sample.")
    if seeded:
        first = np.random.default_rng(int(first[0]) % 2**64).integers(size, size=(items,))
    check_indices(caller, "start_idx", first, size, "points to sample from")
    return first


def _farthest_cpu(
    spec: Spec, points: np.ndarray, first: Any, *, caller: str, samples: int, seeded: bool, wide: bool
) -> np.ndarray:
    out = allocate(caller, "the samples", spec.shape, INT32)
    scans = _scannable(points) and not repays_tree(points, samples)
    tree = None if scans else _plant_batch(caller, "points", points)
    if out.size:
        out[:, 0] = first_samples(caller, points.shape, first, seeded)
        farthest(out, points, tree)
    return out.astype(spec.dtype, copy=False)


@op(cpu=_farthest_cpu, gpu="farthest.farthest_points", allocates=True)
def farthest_points(
    points: Spec, first: Spec, *, caller: str, samples: int, seeded: bool, wide: bool
) -> Spec:
    """`first` has one start, or one for each item. If `seeded`, it is the seed to draw them from."""
    check_shape(caller, "points", points, "items", "points", "dimensions")
    float_dtype(caller, points=points)
    return Spec((points.shape[0], samples), INT64 if wide else INT32)


@hosted
def furthest_point_sampling(points: Array, sample_size: int) -> Array:
    """int32 indices [B, sample_size] into `points` [B, N, D]: 0, then always the farthest from those chosen.

    The lowest index wins a tie, so once the distinct positions have run out every further index is 0.
    """
    caller = "furthest_point_sampling"
    samples = count(caller, "sample_size", sample_size, least=0)
    attributes = {"caller": caller, "samples": samples, "seeded": False, "wide": False}
    return run_detached(
        caller, farthest_points, {"points": points, "first": np.zeros(1, np.int64)}, attributes
    )


@hosted
def ball_query(xyz: Array, center: Array, radius: float, nsample: int) -> Array:
    """int32 [B, M, nsample]: the first of `xyz` [B, N, D] nearer than `radius` to each `center` [B, M, D].

    Spare places repeat the first, and an empty ball is all 0.
    """
    arrays = {"xyz": xyz, "center": center, "radius": scalar("ball_query", "radius", radius)}
    return run_detached("ball_query", ball_members, arrays, {"k": count("ball_query", "nsample", nsample)})


@hosted
def three_nn(query_pts: Array, data_pts: Array) -> ThreeNearest:
    """Squared distances and indices [B, N, 3] of the nearest `data_pts` to each of `query_pts` [B, N, D].

    With fewer than three, the spare places hold index 0 and the largest finite float.
    """
    arrays = {"query_pts": query_pts, "data_pts": data_pts}
    return ThreeNearest(*run_detached("three_nn", three_nearest, arrays, {}))
