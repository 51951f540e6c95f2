"""Graphs and samples from points in any dimension. Distances come from differences of coordinates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nervure._frameworks import Bridge, bridge_of, seed_for, tracing
from nervure._frameworks.casts import is_floating
from nervure._frameworks.eager import eager
from nervure._frameworks.hosted import hosted
from nervure._frameworks.placement import arange, bare, gpu_of, moved, namespace_of
from nervure._op import Array
from nervure._primitives.checks import check_choice
from nervure._runtime.random import generator
from nervure.errors import ArgumentError, DTypeError
from nervure.graph._graph import Graph
from nervure.points._arguments import check_shape, count, number
from nervure.points._pointnet_search import farthest_points
from nervure.points._search import SearchIndex

__all__ = ["farthest_point_sampler", "knn_graph", "radius_graph", "segmented_knn_graph"]

_ALGORITHMS = ("bruteforce-blas", "bruteforce", "bruteforce-sharemem", "kd-tree", "nn-descent")


def _values(caller: str, x: Array) -> tuple[Bridge, Array]:
    """A graph's structure is built at once, so `x` cannot be a traced array. On a GPU it stays there."""
    bridge = bridge_of(caller, x=x)
    return bridge, bridge.to_numpy(x) if gpu_of(x) is None else bare(x).detach()


def _finite_points(caller: str, points: Array) -> Array:
    check_shape(caller, "x", points, "points", "dimensions")
    xp = namespace_of(points)
    if "complex" in str(points.dtype):
        raise DTypeError(f"{caller}: x must hold real numbers, got {points.dtype}. Cast it first.")
    points = points if points.dtype in (xp.float32, xp.float64) else xp.astype(points, xp.float64)
    if not (finite := xp.isfinite(points).all(1)).all():
        row = int(moved(finite, None).argmin())
        raise ArgumentError(
            f"{caller}: point {row} of x is not finite: {moved(points[row], None)}. Drop or mend it first."
        )
    return points


def _knn_graph(
    caller: str,
    bridge: Bridge,
    points: Array,
    k: int,
    sizes: Any,
    algorithm: str,
    dist: str,
    exclude_self: bool,
) -> Graph:
    check_choice(caller, "algorithm", algorithm, _ALGORITHMS)
    points = _finite_points(caller, points)
    xp, sizes = namespace_of(points), np.asarray(sizes if gpu_of(sizes) is None else moved(bare(sizes), None))
    if (
        sizes.ndim != 1
        or sizes.dtype.kind not in "iu"
        or sizes.min(initial=1) < 1
        or sizes.sum() != len(points)
    ):
        raise ArgumentError(
            f"{caller}: the sets must not be empty, and hold all {len(points)} points, got {sizes}."
        )
    if check_choice(caller, "dist", dist, ("euclidean", "cosine")) == "cosine":
        norms = xp.linalg.vector_norm(points, axis=1, keepdims=True)
        points = points / norms.clip(min=xp.finfo(points.dtype).tiny)
    k = min(count(caller, "k", k) + bool(exclude_self), int(sizes.min(initial=len(points))))
    found = SearchIndex(points, np.cumsum([0, *sizes])).knn(None, max(k, 1), size=len(points) * k)
    sources, own = found.neighbors_index.reshape(len(points), k), arange(len(points), gpu_of(points))[:, None]
    # A point that others at the very same place have crowded out of its own row counts as the last in it.
    is_self = sources == own
    if exclude_self:
        sources = xp.where(is_self.cumsum(1)[:, :-1] > 0, sources[:, 1:], sources[:, :-1])
    else:
        sources[:, -1:] = xp.where(is_self.any(1)[:, None], sources[:, -1:], own)
    edges = sources.ravel(), xp.broadcast_to(own, sources.shape).ravel()
    g = Graph(edges, num_nodes=len(points), idtype="int64", framework=bridge.NAME)
    sizes = sizes.astype(np.int64)
    g._batch = (sizes,), (sizes * max(k - bool(exclude_self), 0),)
    return g


@eager
def knn_graph(
    x: Array, k: int, algorithm: str = "bruteforce-blas", dist: str = "euclidean", exclude_self: bool = False
) -> Graph:
    """An edge into each point of `x` [N, D] from each of its `k` nearest, itself included unless excluded.

    `x` [B, N, D] gives a batch of B graphs. `k` is at most the size of a set. `dist` may be
    "cosine". Each of DGL's names for `algorithm` gives the same exact search.
    """
    bridge, x = _values("knn_graph", x)
    if x.ndim not in (2, 3):
        raise ArgumentError(f"knn_graph: x must have shape [N, D] or [B, N, D], got {tuple(x.shape)}.")
    *batch, size, width = x.shape
    flat, sizes = x.reshape(math.prod(batch) * size, width), np.full(math.prod(batch), size)
    return _knn_graph("knn_graph", bridge, flat, k, sizes, algorithm, dist, exclude_self)


@eager
def segmented_knn_graph(
    x: Array, k: int, segs: Sequence[int], algorithm: str = "bruteforce-blas", dist: str = "euclidean",
    exclude_self: bool = False,
) -> Graph:  # fmt: skip
    """As `knn_graph`, for consecutive sets of the sizes `segs`. `k` is at most the smallest of them."""
    return _knn_graph(
        "segmented_knn_graph", *_values("segmented_knn_graph", x), k, segs, algorithm, dist, exclude_self
    )


def _norms(xp: Any, gaps: Array, p: float) -> Array:
    if p == math.inf:
        return xp.max(abs(gaps), axis=1, keepdims=True)
    total = (abs(gaps) ** p).sum(1)[:, None]
    return xp.where(total > 0, xp.where(total > 0, total, 1.0) ** (1 / p), 0.0)  # a root has no slope at 0


@hosted
def _lengths(x: Array, sources: Array, destinations: Array, p: float) -> Array:
    bridge = bridge_of("radius_graph", x=x)
    return _norms(bridge.namespace, x[bridge.from_numpy(sources)] - x[bridge.from_numpy(destinations)], p)


@eager
def radius_graph(
    x: Array, r: float, p: float = 2, self_loop: bool = False,
    compute_mode: str = "donot_use_mm_for_euclid_dist", get_distances: bool = False,
) -> Any:  # fmt: skip
    """Edges both ways between the points of `x` [N, D] that are at most `r` apart in the `p`-norm.

    They are sorted by source, then destination. `get_distances` also returns their lengths [E, 1], which have
    gradients. `compute_mode` is DGL's hint, which no result depends on.
    """
    bridge, points = _values("radius_graph", x)
    points = _finite_points("radius_graph", points)
    r, p = number("radius_graph", "r", r), number("radius_graph", "p", p)
    if not (r >= 0 and p > 0):
        raise ArgumentError(f"radius_graph: r must be 0 or more and p above 0, got r={r} and p={p}.")
    # Any other ball lies inside the cube.
    index, splits, _ = SearchIndex(points).radius(None, r, metric={1.0: "L1", 2.0: "L2"}.get(p, "Linf"))
    xp = namespace_of(points)
    sources = xp.repeat(arange(len(points), gpu_of(points)), splits[1:] - splits[:-1])
    destinations = xp.sort(sources * len(points) + index) - sources * len(points)
    keep = (sources != destinations) | bool(self_loop)
    if p not in (1, 2, math.inf):
        keep &= _norms(xp, points[sources] - points[destinations], p)[:, 0] <= r
    (kept,) = xp.nonzero(keep)
    sources, destinations = sources[kept], destinations[kept]
    g = Graph((sources, destinations), num_nodes=len(points), framework=bridge.NAME)
    if not get_distances:
        return g
    x = x if is_floating(x) else bridge.from_numpy(points)  # a difference of unsigned integers would wrap
    return g, _lengths(x, sources, destinations, p)


@hosted
def farthest_point_sampler(
    pos: Array, npoints: int, start_idx: int | None = None, *, seed: Any = None
) -> Array:
    """int64 indices [B, npoints] into `pos` [B, N, D]: `start_idx`, then the farthest from those chosen.

    By default each item starts from a random point, which `seed`, a number or a JAX key, fixes.
    """
    caller, bridge = "farthest_point_sampler", bridge_of("farthest_point_sampler", pos=pos)
    check_shape(caller, "pos", pos, "items", "points", "dimensions")
    seeded = False
    if start_idx is not None:
        first = np.array([count(caller, "start_idx", start_idx, least=0)])
    elif seed is None and bridge.NAME != "jax" and not tracing():
        first = generator().integers(max(pos.shape[1], 1), size=pos.shape[0])
    else:  # a compiled program must draw anew in each run
        first, seeded = seed_for(caller, bridge, seed), True
    samples = count(caller, "npoints", npoints, least=0)
    attributes = {"caller": caller, "samples": samples, "seeded": seeded, "wide": True}
    return bridge.run(farthest_points, (bridge.constant(pos), first), attributes)
