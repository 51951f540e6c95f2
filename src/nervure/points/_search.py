"""Neighbour searches on ragged batches. They are exact: they find what a brute-force test would."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nervure._frameworks import Bridge, bridge_of
from nervure._op import Array
from nervure.errors import ArgumentError, DTypeError
from nervure.points._arguments import check_shape, checked_splits, choice, count, number
from nervure.points._cpu.packets import METRICS
from nervure.points._cpu.tree import Tree
from nervure.points._search_ops import nearest_points, plant, points_within, restored


class Neighbors(NamedTuple):
    """Query `i` found the points `neighbors_index[splits[i] : splits[i + 1]]`, `splits` being the row splits.

    `neighbors_distance` is empty unless it was asked for. An `"L2"` distance is squared.
    """

    neighbors_index: Array
    neighbors_row_splits: Array
    neighbors_distance: Array


class SpatialHashTable(NamedTuple):
    hash_table_index: Array
    hash_table_cell_splits: Array
    hash_table_splits: Array


def _is_wide(caller: str, index_dtype: Any) -> bool:
    # 3 and 4 are PyTorch's codes for the two types, which Open3D's ops take.
    name = index_dtype.__name__ if isinstance(index_dtype, type) else str(index_dtype).removeprefix("torch.")
    if name not in ("int32", "int64", "3", "4"):
        raise DTypeError(f"{caller}: index_dtype must be int32 or int64, got {index_dtype!r}.")
    return name in ("int64", "4")


def _as_array(values: Any) -> Any:
    return np.array(values) if isinstance(values, list | tuple) else values


class SearchIndex:
    """Points [N, D] made ready for any number of searches. It keeps its own copy of them.

    `row_splits` delimits the items of a batch, and a query sees only the points of its own item. A point that
    is not finite is nobody's neighbour, and such a query finds nothing.
    """

    def __init__(self, points: Array, row_splits: Any = None) -> None:
        self._plant("SearchIndex", points, row_splits)

    def _plant(self, caller: str, points: Array, row_splits: Any) -> None:
        row_splits = _as_array(row_splits)
        bridge = bridge_of(caller, points=points, points_row_splits=row_splits)
        if points is None:
            raise DTypeError(f"{caller}: points must be an array, got None.")
        self._caller, self._tree = caller, plant(bridge, caller, "points", points, row_splits)
        self._like = bridge.from_numpy(self._tree.order)  # says which framework to answer in

    def __len__(self) -> int:
        return len(self._tree.order)

    def __reduce__(self) -> tuple[Any, ...]:
        # The arguments, not the tree: a pickle then outlives any change to the tree's layout.
        points, splits = restored(self._tree)
        return SearchIndex, (bridge_of("SearchIndex", points=self._like).from_numpy(points), splits)

    def _queries(self, queries: Array | None, row_splits: Any, **others: Array) -> tuple[Bridge, Tree]:
        row_splits = _as_array(row_splits)
        bridge = bridge_of(
            self._caller, points=self._like, queries=queries, queries_row_splits=row_splits, **others
        )
        if queries is None:
            return bridge, self._tree
        # Queries get a tree too, which brings near ones together to share a walk.
        return bridge, plant(bridge, self._caller, "queries", queries, row_splits)

    def _attributes(self, index_dtype: Any, metric: str, apart: bool, distances: bool) -> dict[str, Any]:
        return {
            "caller": self._caller,
            "metric": choice(self._caller, "metric", metric, METRICS),
            "apart": bool(apart),
            "wide": _is_wide(self._caller, index_dtype),
            "distances": bool(distances),
        }

    def knn(
        self, queries: Array | None, k: int, row_splits: Any = None, *, index_dtype: Any = np.int32,
        metric: str = "L2", ignore_query_point: bool = False, return_distances: bool = False,
    ) -> Neighbors:  # fmt: skip
        """As `knn_search`. With None for `queries`, the points are their own queries."""
        attributes = self._attributes(index_dtype, metric, ignore_query_point, return_distances)
        attributes["k"] = count(self._caller, "k", k)
        bridge, probes = self._queries(queries, row_splits)
        return Neighbors(*bridge.run(nearest_points, (self._tree, probes), attributes))

    def radius(
        self, queries: Array | None, radius: float | Array, row_splits: Any = None, *, inclusive: bool = True,
        index_dtype: Any = np.int32, metric: str = "L2", ignore_query_point: bool = False,
        return_distances: bool = False, normalize_distances: bool = False,
    ) -> Neighbors:  # fmt: skip
        """The points within one `radius`, or one for each query. `inclusive` keeps those exactly at it."""
        attributes = self._attributes(index_dtype, metric, ignore_query_point, return_distances)
        attributes.update(strict=not inclusive, normalize=bool(normalize_distances))
        radius = _as_array(radius)
        radii = radius if getattr(radius, "ndim", 0) else np.array(number(self._caller, "radius", radius))
        bridge, probes = self._queries(queries, row_splits, radii=radii)
        return Neighbors(*bridge.run(points_within, (self._tree, probes, bridge.to_numpy(radii)), attributes))


def _once(
    caller: str, points: Array, queries: Array, splits: Any, query_splits: Any
) -> tuple[SearchIndex, Any]:
    """An index whose errors name `caller`, and the queries to give it."""
    if queries is None:
        raise DTypeError(f"{caller}: queries must be an array, got None.")
    index = SearchIndex.__new__(SearchIndex)
    index._plant(caller, points, splits)
    return index, None if queries is points and query_splits is splits else queries


def knn_search(
    points: Array, queries: Array, k: int, points_row_splits: Any = None, queries_row_splits: Any = None,
    index_dtype: Any = np.int32, metric: str = "L2", ignore_query_point: bool = False,
    return_distances: bool = False,
) -> Neighbors:  # fmt: skip
    """The `k` nearest of `points` [N, D] to each of `queries` [Q, D], by rising distance, then rising index.

    A row is shorter if its item has fewer points. `metric` is "L2" (squared), "L1" or "Linf".
    `ignore_query_point` then drops those of the `k` that lie exactly at the query.
    """
    index, queries = _once("knn_search", points, queries, points_row_splits, queries_row_splits)
    return index.knn(
        queries, k, queries_row_splits, index_dtype=index_dtype, metric=metric,
        ignore_query_point=ignore_query_point, return_distances=return_distances,
    )  # fmt: skip


def radius_search(
    points: Array, queries: Array, radii: Array, points_row_splits: Any = None,
    queries_row_splits: Any = None, index_dtype: Any = np.int32, metric: str = "L2",
    ignore_query_point: bool = False, return_distances: bool = False, normalize_distances: bool = False,
) -> Neighbors:  # fmt: skip
    """The points nearer to each query than its own radius, of `radii` [Q].

    `normalize_distances` divides a distance by the radius, or for "L2" by its square.
    """
    index, queries = _once("radius_search", points, queries, points_row_splits, queries_row_splits)
    return index.radius(
        queries, radii, queries_row_splits, inclusive=False, index_dtype=index_dtype, metric=metric,
        ignore_query_point=ignore_query_point, return_distances=return_distances,
        normalize_distances=normalize_distances,
    )  # fmt: skip


def fixed_radius_search(
    points: Array, queries: Array, radius: float, points_row_splits: Any = None,
    queries_row_splits: Any = None, hash_table_splits: Array | None = None,
    hash_table_index: Array | None = None, hash_table_cell_splits: Array | None = None,
    index_dtype: Any = np.int32, metric: str = "L2", ignore_query_point: bool = False,
    return_distances: bool = False,
) -> Neighbors:  # fmt: skip
    """The points at most `radius` from each query.

    The table is not read, so a stale one cannot lose neighbours. To build once, keep a `SearchIndex`.
    """
    radius = number("fixed_radius_search", "radius", radius)
    index, queries = _once("fixed_radius_search", points, queries, points_row_splits, queries_row_splits)
    return index.radius(
        queries, radius, queries_row_splits, index_dtype=index_dtype, metric=metric,
        ignore_query_point=ignore_query_point, return_distances=return_distances,
    )  # fmt: skip


def build_spatial_hash_table(
    points: Array, radius: float, points_row_splits: Any = None, hash_table_size_factor: float = 1 / 64,
    max_hash_table_size: int = 33554432,
) -> SpatialHashTable:  # fmt: skip
    """The table that Open3D's programs hand to `fixed_radius_search`. It has one bucket for each item."""
    caller, splits = "build_spatial_hash_table", _as_array(points_row_splits)
    bridge = bridge_of(caller, points=points, points_row_splits=splits)
    check_shape(caller, "points", points, "points", "dimensions")
    if not number(caller, "radius", radius) >= 0:
        raise ArgumentError(f"{caller}: radius must be 0 or more, got {radius}.")
    splits = np.array([0, len(points)]) if splits is None else bridge.to_numpy(splits)
    splits = checked_splits(caller, "points_row_splits", splits, len(points))
    parts = np.arange(len(points)), splits, np.arange(len(splits))
    return SpatialHashTable(*(bridge.from_numpy(part.astype(np.int32)) for part in parts))
