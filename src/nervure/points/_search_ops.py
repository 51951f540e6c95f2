"""The declared ops of the searches. Their trees come from `plant` alone, so kernels may trust them."""

from __future__ import annotations

from typing import Any

import numpy as np

from nervure._frameworks import NUMPY, Bridge, tracing
from nervure._op import INT32, INT64, Array, Cost, Spec, float_dtype, op
from nervure.errors import ArgumentError
from nervure.points._arguments import (
    allocate,
    check_reals,
    check_shape,
    checked_splits,
    constant,
    differ,
    reaches,
    rows_of,
)
from nervure.points._cpu.nearest import nearest
from nervure.points._cpu.tree import HIGH, LAST, LEFT, LINKS, LOW, Tree, grow, node_count, roots
from nervure.points._cpu.within import within
from nervure.points._padding import padded, room

Neighbours = tuple[np.ndarray, np.ndarray, np.ndarray]
ROOTS_ONLY = -2  # as the left child of node 0: the tree was built on a GPU, and has no other nodes
# Sorting a large cloud costs more than comparing each of its points with so few others.
_FEW_QUERIES, _FEW_POINTS, _ALWAYS_SORTED = 96, 32, 4096


def _tree_cpu(
    out: Any, points: np.ndarray, splits: np.ndarray | None, met: np.ndarray | None, *, caller: str, name: str
) -> None:
    count = len(points)
    for nodes in out[2:]:  # some numbers go to no node
        nodes.fill(0)
    ends = (
        np.array([0, count])
        if splits is None
        else checked_splits(caller, f"{name}_row_splits", splits, count)
    )
    few = _FEW_QUERIES if name == "points" else _FEW_POINTS
    grow(Tree(*out), points, ends, met is None or not met.ndim or len(met) > few or count < _ALWAYS_SORTED)


@op(cpu=_tree_cpu, gpu="tree.point_tree")
def point_tree(
    points: Spec, splits: Spec | None, met: Spec | None, *, caller: str, name: str
) -> tuple[Spec, Spec, Spec, Spec]:
    """`met` has a row for each point of the only cloud that the tree will meet, if that is known."""
    check_shape(caller, name, points, "points", "dimensions")
    real, (count, width) = float_dtype(caller, **{name: points}), points.shape
    if splits is not None:
        check_shape(caller, f"{name}_row_splits", splits, "items + 1")
    items = 1 if splits is None else rows_of(splits)
    nodes = node_count(count, items)
    if width < 1 or reaches(LAST, count, nodes + items):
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


def if_few(cloud: Array | None) -> Array | None:
    """A tree's `met`, or None if it is known to be too large to matter: the tree then does not wait on it."""
    return None if not tracing() and reaches(_FEW_QUERIES + 1, *getattr(cloud, "shape", ())[:1]) else cloud


def plant(
    bridge: Bridge, caller: str, name: str, points: Array, splits: Array | None, met: Array | None = None
) -> Tree:
    arrays = constant(bridge, points), constant(bridge, splits), constant(bridge, met)
    return Tree(
        *[bridge.constant(x) for x in bridge.run(point_tree, arrays, {"caller": caller, "name": name})]
    )


def _check_pair(caller: str, tree: Tree, queries: Tree) -> np.dtype:
    check_shape(caller, "queries", queries.coords, "queries", tree.coords.shape[1])
    items = [each.links.shape[0] - each.boxes.shape[0] for each in (tree, queries)]
    if differ(*items):
        raise ArgumentError(
            f"{caller}: the splits give {items[0]} items of points but {items[1]} of queries. Give as many."
        )
    return float_dtype(caller, points=tree.coords, queries=queries.coords)


def _list_specs(
    real: np.dtype, queries: Tree, wide: bool, distances: bool, size: int
) -> tuple[Spec, Spec, Spec]:
    rows = Spec((queries.coords.shape[0] + 1,), INT64)
    return Spec((size,), INT64 if wide else INT32), rows, Spec((size if distances else 0,), real)


def finite_ranges(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    top = tree.links[roots(tree)]
    return top[:, LOW], top[:, HIGH]


def restored(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    """The points and the row splits that a tree was built from."""
    points = np.empty_like(tree.coords)
    points[tree.order] = tree.coords
    return points, np.append(finite_ranges(tree)[0], len(points))


def _grown(caller: str, tree: Tree) -> Tree:
    """One that the CPU can walk. `torch.func` brings a GPU's tree to the host, as can an exported program."""
    return plant(NUMPY, caller, "points", *restored(tree)) if tree.links[0, LEFT] == ROOTS_ONLY else tree


def _without_coincident(found: Neighbours, tree: Tree, queries: Tree) -> Neighbours:
    index, splits, distance = found
    zeros = np.flatnonzero(distance == 0)  # a tiny distance may round to 0 too
    rows = np.searchsorted(splits, zeros, side="right") - 1
    same = zeros[(restored(tree)[0][index[zeros]] == restored(queries)[0][rows]).all(1)]
    return np.delete(index, same), splits - np.searchsorted(same, splits), np.delete(distance, same)


def _knn_cpu(
    specs: Any, tree: Tree, queries: Tree, *, caller: str, k: int, metric: str, apart: bool, wide: bool,
    distances: bool, size: int,
) -> Neighbours:  # fmt: skip
    tree = _grown(caller, tree)
    (low, high), (first, end) = finite_ranges(tree), finite_ranges(queries)
    lengths, count = np.minimum(high - low, min(k, LAST)), len(queries.order)
    splits = np.zeros(count + 1, np.int64)
    if len(lengths) == 1 and end[0] == count:
        splits[1:] = lengths
    else:  # an item's finite queries get rows of its length, and those that follow them get none
        runs = np.diff(np.append(np.stack([first, end], axis=1), count))
        splits[1:][queries.order] = np.repeat(np.stack([lengths, 0 * lengths], axis=1), runs)
    total = int(splits.cumsum(out=splits)[-1])
    length = total if apart else room(caller, "neighbours", total, size)
    index, distance = (allocate(caller, "the neighbour list", (length,), spec.dtype) for spec in specs[::2])
    index[total:], distance[total:] = -1, 0
    nearest(index, distance, splits, tree, queries, int(lengths.max(initial=0)), metric)
    if apart:
        index, splits, distance = _without_coincident((index, splits, distance), tree, queries)
        length = room(caller, "neighbours", len(index), size)
        index, distance = padded(caller, index, length, -1), padded(caller, distance, length, 0)
    return index, splits, distance if distances else np.empty(0, distance.dtype)


@op(cpu=_knn_cpu, gpu="nearest.nearest_points", allocates=True)
def nearest_points(
    tree: Tree, queries: Tree, *, caller: str, k: int, metric: str, apart: bool, wide: bool, distances: bool,
    size: int,
) -> tuple[Spec, Spec, Spec]:  # fmt: skip
    return _list_specs(_check_pair(caller, tree, queries), queries, wide, distances, size)


def check_radii(caller: str, radii: np.ndarray) -> None:
    if not (radii >= 0).all():
        at = int(np.argmin(radii >= 0))
        name = f"radii[{at}]" if radii.ndim else "radius"
        raise ArgumentError(f"{caller}: {name} must be 0 or more, got {radii.flat[at]}.")


@np.errstate(all="ignore")
def _radius_cpu(
    specs: Any, tree: Tree, queries: Tree, radii: np.ndarray, *, caller: str, metric: str, apart: bool,
    wide: bool, distances: bool, strict: bool, normalize: bool, size: int,
) -> Neighbours:  # fmt: skip
    check_radii(caller, radii)
    tree = _grown(caller, tree)
    limits = radii.astype(tree.coords.dtype).reshape(-1)
    limits = limits * limits if metric == "L2" else limits
    search = tree, queries, np.nextafter(limits, -np.inf) if strict else limits, metric, apart
    splits = np.zeros(len(queries.order) + 1, np.int64)
    within(None, None, splits, *search)
    total = int(np.cumsum(splits, out=splits)[-1])
    length = room(caller, "neighbours", total, size)
    index = allocate(caller, "the neighbour list", (length,), specs[0].dtype)
    distance = allocate(caller, "the distances", (length if distances else 0,), specs[2].dtype)
    index[total:], distance[total:] = -1, 0
    within(index, distance if distances else None, splits, *search)
    if distances and normalize:
        distance[:total] /= np.repeat(limits, np.diff(splits)) if radii.ndim else limits
    return index, splits, distance


@op(cpu=_radius_cpu, gpu="within.points_within", allocates=True)
def points_within(
    tree: Tree, queries: Tree, radii: Spec, *, caller: str, metric: str, apart: bool, wide: bool,
    distances: bool, strict: bool, normalize: bool, size: int,
) -> tuple[Spec, Spec, Spec]:  # fmt: skip
    """`radii` has one number for each query, or no axes."""
    check_reals(caller, "radii", radii)
    if radii.ndim:
        check_shape(caller, "radii", radii, queries.coords.shape[0])
    return _list_specs(_check_pair(caller, tree, queries), queries, wide, distances, size)


def _table_cpu(out: Any, points: np.ndarray, splits: np.ndarray | None, radius: np.ndarray) -> None:
    caller, given = "build_spatial_hash_table", np.array([0, len(points)]) if splits is None else splits
    check_radii(caller, radius)
    out[1][:] = checked_splits(caller, "points_row_splits", given, len(points))
    out[0][:], out[2][:] = np.arange(len(points)), np.arange(len(given))


@op(cpu=_table_cpu, gpu="within.item_buckets", strided=True)
def item_buckets(points: Spec, splits: Spec | None, radius: Spec) -> tuple[Spec, Spec, Spec]:
    check_shape("build_spatial_hash_table", "points", points, "points", "dimensions")
    check_reals("build_spatial_hash_table", "radius", radius)
    buckets = Spec((2,) if splits is None else splits.shape, INT32)
    return Spec((points.shape[0],), INT32), buckets, buckets


@point_tree.cost
def _(points: np.ndarray) -> Cost:
    return Cost(points.size * max(len(points), 1).bit_length(), scratch=points.nbytes + 8 * len(points))
