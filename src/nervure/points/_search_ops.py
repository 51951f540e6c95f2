"""The declared ops of the searches. Their trees come from `plant` alone, so kernels may trust them."""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure._frameworks import Bridge
from nervure._op import INT32, INT64, UNKNOWN, Array, Cost, Spec, float_dtype, op
from nervure.errors import ArgumentError
from nervure.points._arguments import allocate, check_indices, check_reals, check_shape, checked_splits
from nervure.points._cpu.farthest import farthest
from nervure.points._cpu.nearest import nearest
from nervure.points._cpu.tree import HIGH, LAST, LINKS, LOW, Tree, grow, node_count, roots
from nervure.points._cpu.within import within

Neighbours = tuple[np.ndarray, np.ndarray, np.ndarray]


def _tree_cpu(out: Any, points: np.ndarray, splits: np.ndarray | None, *, caller: str, name: str) -> None:
    given = np.array([0, len(points)]) if splits is None else splits
    grow(Tree(*out), points, checked_splits(caller, f"{name}_row_splits", given, len(points)))


@op(cpu=_tree_cpu)
def point_tree(points: Spec, splits: Spec | None, *, caller: str, name: str) -> tuple[Spec, Spec, Spec, Spec]:
    check_shape(caller, name, points, "points", "dimensions")
    real, (count, width) = float_dtype(caller, **{name: points}), points.shape
    if splits is not None:
        check_shape(caller, f"{name}_row_splits", splits, "items + 1")
    items = 1 if splits is None else max(splits.shape[0] - 1, 0)
    nodes = node_count(count, items)
    if width < 1 or max(count, nodes + items) >= LAST:
        raise ArgumentError(
            f"{caller}: {name} must have at least one column and under 2**31 - 1 rows, got {points.shape}."
        )
    order = INT32 if real.itemsize == 4 else INT64  # as many lanes as the distances have
    return (
        Spec((count, width), real),
        Spec((count,), order),
        Spec((nodes, 2, width), real),
        Spec((nodes + items, LINKS), INT32),
    )


def plant(bridge: Bridge, caller: str, name: str, points: Array, splits: Array | None) -> Tree:
    arrays = [None if x is None else bridge.to_numpy(x) for x in (points, splits)]
    return Tree(*map(bridge.to_numpy, bridge.run(point_tree, arrays, {"caller": caller, "name": name})))


def _check_pair(caller: str, tree: Tree, queries: Tree) -> np.dtype:
    check_shape(caller, "queries", queries.coords, "queries", tree.coords.shape[1])
    items = [each.links.shape[0] - each.boxes.shape[0] for each in (tree, queries)]
    if items[0] != items[1]:
        raise ArgumentError(
            f"{caller}: the splits give {items[0]} items of points but {items[1]} of queries. Give as many."
        )
    return float_dtype(caller, points=tree.coords, queries=queries.coords)


def _list_specs(real: np.dtype, queries: Tree, wide: bool, distances: bool) -> tuple[Spec, Spec, Spec]:
    rows = Spec((queries.coords.shape[0] + 1,), INT64)
    return Spec((UNKNOWN,), INT64 if wide else INT32), rows, Spec((UNKNOWN if distances else 0,), real)


def _finite_ranges(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    top = tree.links[roots(tree)]
    return top[:, LOW], top[:, HIGH]


def restored(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    """The points and the row splits that a tree was built from."""
    points = np.empty_like(tree.coords)
    points[tree.order] = tree.coords
    return points, np.append(_finite_ranges(tree)[0], len(points))


def _without_coincident(found: Neighbours, tree: Tree, queries: Tree) -> Neighbours:
    index, splits, distance = found
    zeros = np.flatnonzero(distance == 0)  # a tiny distance may round to 0 too
    rows = np.searchsorted(splits, zeros, side="right") - 1
    same = zeros[(restored(tree)[0][index[zeros]] == restored(queries)[0][rows]).all(1)]
    return np.delete(index, same), splits - np.searchsorted(same, splits), np.delete(distance, same)


def _knn_cpu(
    specs: Any, tree: Tree, queries: Tree, *, caller: str, k: int, metric: str, apart: bool, wide: bool,
    distances: bool,
) -> Neighbours:  # fmt: skip
    (low, high), (first, end) = _finite_ranges(tree), _finite_ranges(queries)
    lengths, count = np.minimum(high - low, min(k, LAST)), len(queries.order)
    # An item's finite queries get rows of its length, and those that follow them get none.
    runs = np.diff(np.append(np.stack([first, end], axis=1), count))
    splits = np.zeros(count + 1, np.int64)
    splits[1:][queries.order] = np.repeat(np.stack([lengths, 0 * lengths], axis=1), runs)
    total = int(np.cumsum(splits, out=splits)[-1])
    index, distance = (allocate(caller, "the neighbour list", (total,), spec.dtype) for spec in specs[::2])
    nearest(index, distance, splits, tree, queries, int(lengths.max(initial=0)), metric)
    if apart:
        index, splits, distance = _without_coincident((index, splits, distance), tree, queries)
    return index, splits, distance if distances else np.empty(0, distance.dtype)


@op(cpu=_knn_cpu, allocates=True)
def nearest_points(
    tree: Tree, queries: Tree, *, caller: str, k: int, metric: str, apart: bool, wide: bool, distances: bool
) -> tuple[Spec, Spec, Spec]:
    return _list_specs(_check_pair(caller, tree, queries), queries, wide, distances)


@np.errstate(all="ignore")
def _radius_cpu(
    specs: Any, tree: Tree, queries: Tree, radii: np.ndarray, *, caller: str, metric: str, apart: bool,
    wide: bool, distances: bool, strict: bool, normalize: bool,
) -> Neighbours:  # fmt: skip
    if not (radii >= 0).all():
        at = int(np.argmin(radii >= 0))
        name = f"radii[{at}]" if radii.ndim else "radius"
        raise ArgumentError(f"{caller}: {name} must be 0 or more, got {radii.flat[at]}.")
    limits = radii.astype(tree.coords.dtype).reshape(-1)
    limits = limits * limits if metric == "L2" else limits
    search = tree, queries, np.nextafter(limits, -np.inf) if strict else limits, metric, apart
    splits = np.zeros(len(queries.order) + 1, np.int64)
    within(None, None, splits, *search)
    total = int(np.cumsum(splits, out=splits)[-1])
    index = allocate(caller, "the neighbour list", (total,), specs[0].dtype)
    distance = allocate(caller, "the distances", (total if distances else 0,), specs[2].dtype)
    within(index, distance if distances else None, splits, *search)
    if distances and normalize:
        distance /= np.repeat(limits, np.diff(splits)) if radii.ndim else limits
    return index, splits, distance


@op(cpu=_radius_cpu, allocates=True)
def points_within(
    tree: Tree, queries: Tree, radii: Spec, *, caller: str, metric: str, apart: bool, wide: bool,
    distances: bool, strict: bool, normalize: bool,
) -> tuple[Spec, Spec, Spec]:  # fmt: skip
    """`radii` has one number for each query, or no axes."""
    check_reals(caller, "radii", radii)
    if radii.ndim:
        check_shape(caller, "radii", radii, queries.coords.shape[0])
    return _list_specs(_check_pair(caller, tree, queries), queries, wide, distances)


def _padded_cpu(specs: Any, tree: Tree, queries: Tree, *, caller: str, k: int, radius: float) -> Any:
    index, distance = (allocate(caller, "the result", *spec) for spec in specs)
    index.fill(LAST)
    distance.fill(np.inf)
    (low, high), real = _finite_ranges(tree), distance.dtype.type
    with np.errstate(over="ignore"):
        ball = None if radius < 0 else float(real(radius) * real(radius))
    most = min(k, int((high - low).max(initial=0)))
    splits = np.arange(len(index) + 1) * k
    nearest(index, distance, splits, tree, queries, most, "L2", ball)
    return index, distance


@op(cpu=_padded_cpu, allocates=True)
def padded_neighbours(tree: Tree, queries: Tree, *, caller: str, k: int, radius: float) -> tuple[Spec, Spec]:
    """Rows of `k`, padded with `LAST`: the nearest, or with a `radius` of 0 or more the first in it."""
    real, shape = _check_pair(caller, tree, queries), (queries.coords.shape[0], k)
    return Spec(shape, INT32), Spec(shape, real)


def _farthest_cpu(
    spec: Spec, points: np.ndarray, first: np.ndarray, tree: Tree, *, caller: str, samples: int
) -> np.ndarray:
    out = allocate(caller, "the samples", *spec)
    if out.size:
        check_indices(caller, "start_idx", first, points.shape[1], "points to sample from")
        out[:, 0] = first
        farthest(out, points, tree)
    return out


@op(cpu=_farthest_cpu, allocates=True)
def farthest_points(points: Spec, first: Spec, tree: Tree, *, caller: str, samples: int) -> Spec:
    return Spec((points.shape[0], samples), INT32)


@point_tree.cost
def _(points: np.ndarray) -> Cost:
    return Cost(points.size * max(len(points), 1).bit_length(), scratch=points.nbytes + 8 * len(points))
