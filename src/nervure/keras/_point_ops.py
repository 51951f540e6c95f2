"""Neighbour searches and voxel pooling as Keras layers. They hold settings and no weights."""

from typing import Any, ClassVar

import keras
import tensorflow as tf

from nervure._op import Array
from nervure.keras._layer import HALVES, PointLayer, registered
from nervure.points import Neighbors, fixed_radius_search, knn_search, radius_search, voxel_pooling
from nervure.points._voxel_pooling import PooledVoxels


def _dtype_of(x: Any) -> str:
    return keras.backend.standardize_dtype(getattr(x, "dtype", "float32"))


class _Search(PointLayer):
    _settings: ClassVar[tuple[str, ...]] = "metric", "ignore_query_point", "return_distances", "index_dtype"

    def __init__(
        self, metric: str, ignore_query_point: bool, return_distances: bool, index_dtype: Any, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.metric, self.ignore_query_point = metric, ignore_query_point
        self.return_distances, self.index_dtype = return_distances, tf.as_dtype(index_dtype).name

    def _search(
        self, function: Any, points: Any, queries: Any, reach: Any, *given: Any, **more: Any
    ) -> Neighbors:
        clouds, splits = self._positions(ragged=True, points=points, queries=queries), list(given)
        for i, cloud in enumerate(clouds):
            if isinstance(cloud, tf.RaggedTensor):
                clouds[i], splits[i] = cloud.values, cloud.row_splits
        return function(
            *clouds, reach, *splits, index_dtype=self.index_dtype, metric=self.metric,
            ignore_query_point=self.ignore_query_point, return_distances=self.return_distances, **more,
        )  # fmt: skip

    def compute_output_spec(self, points: Any, queries: Any, *others: Any, **options: Any) -> Neighbors:
        real = "float64" if "float64" in map(_dtype_of, (points, queries)) else "float32"
        return Neighbors(*[keras.KerasTensor((None,), dtype) for dtype in (self.index_dtype, "int64", real)])


@registered
class FixedRadiusSearch(_Search):
    """`nervure.points.fixed_radius_search`. All about hash tables is ignored."""

    _settings = *_Search._settings, "max_hash_table_size"

    def __init__(
        self, metric: str = "L2", ignore_query_point: bool = False, return_distances: bool = False,
        max_hash_table_size: int = 33554432, index_dtype: Any = tf.int32, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(metric, ignore_query_point, return_distances, index_dtype, **kwargs)
        self.max_hash_table_size = max_hash_table_size

    def call(
        self, points: Array, queries: Array, radius: Any, points_row_splits: Array | None = None,
        queries_row_splits: Array | None = None, hash_table_size_factor: float = 1 / 64,
        hash_table: Any = None,
    ) -> Neighbors:  # fmt: skip
        return self._search(
            fixed_radius_search, points, queries, radius, points_row_splits, queries_row_splits
        )


@registered
class RadiusSearch(_Search):
    """`nervure.points.radius_search`."""

    _settings = *_Search._settings, "normalize_distances"

    def __init__(
        self, metric: str = "L2", ignore_query_point: bool = False, return_distances: bool = False,
        normalize_distances: bool = False, index_dtype: Any = tf.int32, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(metric, ignore_query_point, return_distances, index_dtype, **kwargs)
        self.normalize_distances = normalize_distances

    def call(
        self, points: Array, queries: Array, radii: Array, points_row_splits: Array | None = None,
        queries_row_splits: Array | None = None,
    ) -> Neighbors:  # fmt: skip
        return self._search(
            radius_search, points, queries, radii, points_row_splits, queries_row_splits,
            normalize_distances=self.normalize_distances,
        )  # fmt: skip


@registered
class KNNSearch(_Search):
    """`nervure.points.knn_search`."""

    def __init__(
        self, metric: str = "L2", ignore_query_point: bool = False, return_distances: bool = False,
        index_dtype: Any = tf.int32, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(metric, ignore_query_point, return_distances, index_dtype, **kwargs)

    def call(
        self, points: Array, queries: Array, k: Any, points_row_splits: Array | None = None,
        queries_row_splits: Array | None = None,
    ) -> Neighbors:  # fmt: skip
        return self._search(knn_search, points, queries, k, points_row_splits, queries_row_splits)


@registered
class VoxelPooling(PointLayer):
    """`nervure.points.voxel_pooling`, with other defaults. Positions and features keep their dtypes."""

    _settings = "position_fn", "feature_fn"

    def __init__(self, position_fn: str = "center", feature_fn: str = "max", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.position_fn, self.feature_fn = position_fn, feature_fn

    def call(self, positions: Array, features: Array, voxel_size: Any) -> PooledVoxels:
        (cloud,), x = self._positions(positions=positions), self._tensor("features", features)
        wide = tf.cast(x, tf.float32) if x.dtype in HALVES else x
        centres, pooled = voxel_pooling(cloud, wide, voxel_size, self.position_fn, self.feature_fn)
        return PooledVoxels(centres, tf.cast(pooled, x.dtype))

    def compute_output_spec(self, positions: Any, features: Any, voxel_size: Any) -> PooledVoxels:
        return PooledVoxels(
            keras.KerasTensor((None, 3), _dtype_of(positions)),
            keras.KerasTensor((None, features.shape[-1]), _dtype_of(features)),
        )
