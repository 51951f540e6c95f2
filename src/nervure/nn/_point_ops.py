"""Neighbour searches and voxel pooling as layers. They hold settings and no weights."""

from typing import Any

import numpy as np

from nervure._op import Array
from nervure.nn._module import Module
from nervure.points import (
    Neighbors,
    RaggedTensor,
    fixed_radius_search,
    knn_search,
    radius_search,
    voxel_pooling,
)


class _Search(Module):
    def __init__(
        self, metric: str, ignore_query_point: bool, return_distances: bool, index_dtype: Any
    ) -> None:
        super().__init__()
        self.metric, self.ignore_query_point = metric, ignore_query_point
        self.return_distances, self.index_dtype = return_distances, index_dtype

    def _search(
        self, function: Any, points: Any, queries: Any, reach: Any, *splits: Any, **more: Any
    ) -> Neighbors:
        if isinstance(points, RaggedTensor):
            points, splits = points.values, (points.row_splits, splits[1])
        if isinstance(queries, RaggedTensor):
            queries, splits = queries.values, (splits[0], queries.row_splits)
        cloud = self._array(points)
        return function(
            cloud, cloud if queries is points else queries, reach, *splits, index_dtype=self.index_dtype,
            metric=self.metric, ignore_query_point=self.ignore_query_point,
            return_distances=self.return_distances, **more,
        )  # fmt: skip

    def extra_repr(self) -> str:
        return f"metric={self.metric!r}"


class FixedRadiusSearch(_Search):
    """`nervure.points.fixed_radius_search`. Other keywords, and all about hash tables, are ignored."""

    def __init__(
        self, metric: str = "L2", ignore_query_point: bool = False, return_distances: bool = False,
        max_hash_table_size: int = 33554432, index_dtype: Any = np.int32, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(metric, ignore_query_point, return_distances, index_dtype)
        self.max_hash_table_size = max_hash_table_size

    def forward(
        self, points: Array, queries: Array, radius: float, points_row_splits: Array | None = None,
        queries_row_splits: Array | None = None, hash_table_size_factor: float = 1 / 64,
        hash_table: Any = None,
    ) -> Neighbors:  # fmt: skip
        return self._search(
            fixed_radius_search, points, queries, radius, points_row_splits, queries_row_splits
        )


class RadiusSearch(_Search):
    """`nervure.points.radius_search`. Other keywords are ignored, as in Open3D."""

    def __init__(
        self, metric: str = "L2", ignore_query_point: bool = False, return_distances: bool = False,
        normalize_distances: bool = False, index_dtype: Any = np.int32, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(metric, ignore_query_point, return_distances, index_dtype)
        self.normalize_distances = normalize_distances

    def forward(
        self, points: Array, queries: Array, radii: Array, points_row_splits: Array | None = None,
        queries_row_splits: Array | None = None,
    ) -> Neighbors:  # fmt: skip
        return self._search(
            radius_search, points, queries, radii, points_row_splits, queries_row_splits,
            normalize_distances=self.normalize_distances,
        )  # fmt: skip


class KNNSearch(_Search):
    """`nervure.points.knn_search`. Other keywords are ignored, as in Open3D."""

    def __init__(
        self, metric: str = "L2", ignore_query_point: bool = False, return_distances: bool = False,
        index_dtype: Any = np.int32, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(metric, ignore_query_point, return_distances, index_dtype)

    def forward(
        self, points: Array, queries: Array, k: int, points_row_splits: Array | None = None,
        queries_row_splits: Array | None = None,
    ) -> Neighbors:  # fmt: skip
        return self._search(knn_search, points, queries, k, points_row_splits, queries_row_splits)


class VoxelPooling(Module):
    """`nervure.points.voxel_pooling`, with other defaults. Other keywords are ignored, as in Open3D."""

    def __init__(self, position_fn: str = "center", feature_fn: str = "max", **kwargs: Any) -> None:
        super().__init__()
        self.position_fn, self.feature_fn = position_fn, feature_fn

    def forward(self, positions: Array, features: Array, voxel_size: float) -> Any:
        return voxel_pooling(positions, self._array(features), voxel_size, self.position_fn, self.feature_fn)

    def extra_repr(self) -> str:
        return f"position_fn={self.position_fn!r}, feature_fn={self.feature_fn!r}"
