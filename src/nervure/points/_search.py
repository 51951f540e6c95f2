"""Neighbour searches on ragged batches. They are exact: they find what a brute-force test would."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nervure._frameworks import Bridge, bridge_of
from nervure._frameworks.hosted import hosted
from nervure._frameworks.placement import beside
from nervure._op import Array
from nervure._primitives.checks import check_choice
from nervure.errors import DTypeError
from nervure.points._arguments import as_array, constant, count, required, scalar
from nervure.points._cpu.packets import METRICS
from nervure.points._cpu.tree import Tree
from nervure.points._padding import size_of
from nervure.points._search_ops import if_few, item_buckets, nearest_points, plant, points_within, restored


class Neighbors(NamedTuple):
    """Query `i` found the points `neighbors_index[splits[i] : splits[i + 1]]`, `splits` being the row splits.

    `neighbors_distance` is empty unless it was asked for. An `"L2"` distance is squared. A search
    with `size` pads the index to that length with -1 and the distances with 0, after the last row's end.
    A search by radius lists a row in no particular order, which differs between the CPU and a GPU.
    """

    neighbors_index: Array
    neighbors_row_splits: Array
    neighbors_distance: Array


class SpatialHashTable(NamedTuple):
    hash_table_index: Array
    hash_table_cell_splits: Array
    hash_table_splits: Array


def _is_wide(caller: str, index_dtype: Any) -> bool:
    if index_dtype is np.int32 or index_dtype is np.int64:
        return index_dtype is np.int64
    # 3 and 4 are PyTorch's codes for the two types, which Open3D's ops take.
    name = index_dtype.__name__ if isinstance(index_dtype, type) else str(index_dtype).removeprefix("torch.")
    if name not in ("int32", "int64", "3", "4"):
        raise DTypeError(f"{caller}: index_dtype must be int32 or int64, got {index_dtype!r}.")
    return name in ("int64", "4")


class _Cloud(NamedTuple):
    caller: str
    tree: Tree
    like: Array  # says which framework to answer in


class _Options(NamedTuple):
    index_dtype: Any
    metric: str
    ignore_query_point: bool
    return_distances: bool
    size: int | None


@hosted
def _search_tree(caller: str, points: Array, row_splits: Any, queries: Array | None) -> Tree:
    bridge = bridge_of(caller, points=points, points_row_splits=row_splits, queries=queries)
    return plant(bridge, caller, "points", points, row_splits, queries)


def _cloud(caller: str, points: Array, row_splits: Any, queries: Array | None = None) -> _Cloud:
    """With `queries`, the tree is for them alone."""
    row_splits = as_array(row_splits)
    bridge = bridge_of(caller, points=points, points_row_splits=row_splits, queries=queries)
    if points is None:
        raise DTypeError(f"{caller}: points must be an array, got None.")
    tree = Tree(*[bridge.constant(x) for x in _search_tree(caller, points, row_splits, queries)])
    return _Cloud(caller, tree, bridge.from_numpy(tree.order))


def _queries(
    cloud: _Cloud, queries: Array | None, row_splits: Any, **others: Array
) -> tuple[Bridge, Tree, Tree]:
    row_splits = as_array(row_splits)
    bridge = bridge_of(
        cloud.caller, points=cloud.like, queries=queries, queries_row_splits=row_splits, **others
    )
    tree = Tree(*[bridge.constant(x) for x in cloud.tree])
    # Queries get a tree too, which brings near ones together to share a walk.
    return (
        bridge,
        tree,
        tree
        if queries is None
        else plant(bridge, cloud.caller, "queries", queries, row_splits, if_few(tree.order)),
    )


def _attributes(caller: str, options: _Options) -> dict[str, Any]:
    return {
        "caller": caller,
        "metric": check_choice(caller, "metric", options.metric, METRICS),
        "apart": bool(options.ignore_query_point),
        "wide": _is_wide(caller, options.index_dtype),
        "distances": bool(options.return_distances),
        "size": size_of(caller, options.size),
    }


@hosted
def _knn(cloud: _Cloud, queries: Array | None, row_splits: Any, k: int, options: _Options) -> Neighbors:
    attributes = {**_attributes(cloud.caller, options), "k": count(cloud.caller, "k", k)}
    bridge, tree, probes = _queries(cloud, queries, row_splits)
    return Neighbors(*bridge.run(nearest_points, (tree, probes), attributes))


@hosted
def _radius(
    cloud: _Cloud, queries: Array | None, row_splits: Any, radius: Any, options: _Options, inclusive: bool,
    normalize: bool,
) -> Neighbors:  # fmt: skip
    attributes = {**_attributes(cloud.caller, options), "strict": not inclusive, "normalize": bool(normalize)}
    radii = as_array(radius)
    if isinstance(radii, (int, float)) or not getattr(radii, "ndim", 0):
        radii = scalar(cloud.caller, "radius", radii)
    bridge, tree, probes = _queries(cloud, queries, row_splits, radii=radii)
    return Neighbors(*bridge.run(points_within, (tree, probes, bridge.constant(radii)), attributes))


class SearchIndex:
    """Points [N, D] made ready for any number of searches. It keeps its own copy of them.

    `row_splits` delimits the items of a batch, and a query sees only the points of its own item. A point that
    is not finite is nobody's neighbour, and such a query finds nothing.
    """

    def __init__(self, points: Array, row_splits: Any = None) -> None:
        self._cloud = _cloud("SearchIndex", points, row_splits)

    def __len__(self) -> int:
        return self._cloud.tree.order.shape[0]

    def __reduce__(self) -> tuple[Any, ...]:
        # The arguments, not the tree: a pickle then outlives any change to the tree's layout.
        bridge = bridge_of("SearchIndex", points=self._cloud.like)
        points, splits = restored(Tree(*map(bridge.to_numpy, self._cloud.tree)))
        return SearchIndex, (beside(points, self._cloud.like), splits)

    def knn(
        self, queries: Array | None, k: int, row_splits: Any = None, *, index_dtype: Any = np.int32,
        metric: str = "L2", ignore_query_point: bool = False, return_distances: bool = False,
        size: int | None = None,
    ) -> Neighbors:  # fmt: skip
        """As `knn_search`. With None for `queries`, the points are their own queries."""
        options = _Options(index_dtype, metric, ignore_query_point, return_distances, size)
        return _knn(self._cloud, queries, row_splits, k, options)

    def radius(
        self, queries: Array | None, radius: float | Array, row_splits: Any = None, *, inclusive: bool = True,
        index_dtype: Any = np.int32, metric: str = "L2", ignore_query_point: bool = False,
        return_distances: bool = False, normalize_distances: bool = False, size: int | None = None,
    ) -> Neighbors:  # fmt: skip
        """The points within one `radius`, or one for each query. `inclusive` keeps those exactly at it."""
        options = _Options(index_dtype, metric, ignore_query_point, return_distances, size)
        return _radius(self._cloud, queries, row_splits, radius, options, inclusive, normalize_distances)


def _once(
    caller: str, points: Array, queries: Array, splits: Any, query_splits: Any
) -> tuple[_Cloud, Any, Any]:
    if queries is None:
        raise DTypeError(f"{caller}: queries must be an array, got None.")
    others = None if queries is points and query_splits is splits else queries
    return _cloud(caller, points, splits, if_few(others)), others, query_splits


@hosted
def knn_search(
    points: Array, queries: Array, k: int, points_row_splits: Any = None, queries_row_splits: Any = None,
    index_dtype: Any = np.int32, metric: str = "L2", ignore_query_point: bool = False,
    return_distances: bool = False, *, size: int | None = None,
) -> Neighbors:  # fmt: skip
    """The `k` nearest of `points` [N, D] to each of `queries` [Q, D], by rising distance, then rising index.

    A row is shorter if its item has fewer points. `metric` is "L2" (squared), "L1" or "Linf".
    `ignore_query_point` then drops those of the `k` that lie exactly at the query. `size` is the length
    to pad the list to, and a longer list raises.
    """
    options = _Options(index_dtype, metric, ignore_query_point, return_distances, size)
    return _knn(*_once("knn_search", points, queries, points_row_splits, queries_row_splits), k, options)


@hosted
def radius_search(
    points: Array, queries: Array, radii: Array, points_row_splits: Any = None,
    queries_row_splits: Any = None, index_dtype: Any = np.int32, metric: str = "L2",
    ignore_query_point: bool = False, return_distances: bool = False, normalize_distances: bool = False,
    *, size: int | None = None,
) -> Neighbors:  # fmt: skip
    """The points nearer to each query than its own radius, of `radii` [Q].

    `normalize_distances` divides a distance by the radius, or for "L2" by its square.
    """
    options = _Options(index_dtype, metric, ignore_query_point, return_distances, size)
    search = _once("radius_search", points, queries, points_row_splits, queries_row_splits)
    return _radius(*search, radii, options, False, normalize_distances)


@hosted
def fixed_radius_search(
    points: Array, queries: Array, radius: float, points_row_splits: Any = None,
    queries_row_splits: Any = None, hash_table_splits: Array | None = None,
    hash_table_index: Array | None = None, hash_table_cell_splits: Array | None = None,
    index_dtype: Any = np.int32, metric: str = "L2", ignore_query_point: bool = False,
    return_distances: bool = False, *, size: int | None = None,
) -> Neighbors:  # fmt: skip
    """The points at most `radius` from each query.

    The table is not read, so a stale one cannot lose neighbours. To build once, keep a `SearchIndex`.
    """
    radius = scalar("fixed_radius_search", "radius", radius)
    options = _Options(index_dtype, metric, ignore_query_point, return_distances, size)
    search = _once("fixed_radius_search", points, queries, points_row_splits, queries_row_splits)
    return _radius(*search, radius, options, True, False)


@hosted
def build_spatial_hash_table(
    points: Array, radius: float, points_row_splits: Any = None, hash_table_size_factor: float = 1 / 64,
    max_hash_table_size: int = 33554432,
) -> SpatialHashTable:  # fmt: skip
    """The table that Open3D's programs hand to `fixed_radius_search`. It has one bucket for each item."""
    caller, splits = "build_spatial_hash_table", as_array(points_row_splits)
    arrays = {
        **required(caller, points=points), "points_row_splits": splits,
        "radius": scalar(caller, "radius", radius),
    }  # fmt: skip
    bridge = bridge_of(caller, **arrays)
    return SpatialHashTable(*bridge.run(item_buckets, [constant(bridge, x) for x in arrays.values()], {}))
