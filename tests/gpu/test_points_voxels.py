"""Voxelization, pooling and subsampling on the device give what they give on the CPU."""

import numpy as np
import pytest
import torch

from nervure import points as ops
from nervure._device import faults
from nervure.errors import ArgumentError
from nervure.points._gpu import segments
from tests.gpu.device import compare, there

LENGTHS = np.array([0, 31, 1, 8])


def cloud(dtype=np.float32, origin=0.0, width=3):
    """With a crowded cell, points on the faces of cells, and points that are not finite."""
    points = np.random.default_rng(0).integers(-6, 7, (40, width)) / 8
    points[10:23] = 0.3 + points[10:23] / 16
    points[3, 0], points[30, -1], points[4] = np.nan, np.inf, -0.0
    return (points + origin).astype(dtype) if origin else points.astype(dtype)


def features(width=5):
    """They tie."""
    return np.random.default_rng(1).integers(-3, 4, (40, width)).astype(np.float32)


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(segments, "_LEAST_SHIFT", 2)


@pytest.mark.parametrize("size", [None, 45])
@pytest.mark.parametrize("limits", [(), (2, 3), (0, 1), (1, 0)], ids=str)
@pytest.mark.parametrize(("width", "side"), [(1, 0.25), (3, 0.25), (8, 2**-30)])
def test_voxelize(width, side, limits, size):
    def voxels(points, splits):
        return ops.voxelize(
            points, splits, [side] * width, [-0.7] * width, [0.65] * width, *limits, size=size
        )

    compare(voxels, [], [cloud(width=width), np.cumsum([0, *LENGTHS])], most_waits=size is None)


@pytest.mark.parametrize(
    ("position_fn", "feature_fn", "size", "width"),
    [("average", "average", None, 130), ("center", "max", 40, 5), ("nearest_neighbor",) * 2 + (40, 1)],
)
def test_pooling_and_its_gradient(position_fn, feature_fn, size, width):
    def pooled(x, points):
        return ops.voxel_pooling(points, x, 0.5, position_fn, feature_fn, size=size)[::-1]

    compare(lambda *xs: pooled(*xs)[0], [features(width)], [cloud()], order=2, most_waits=size is None)
    compare(pooled, [], [features(2).astype(np.int32), cloud()], most_waits=size is None, tolerance=1e-7)


def test_the_first_nan_is_the_maximum():
    x = features()
    x[[12, 20], 0], x[:, 1] = np.nan, -np.inf
    gradient = ops.voxel_pooling(cloud(), x, 0.5)
    compare(lambda *xs: ops.voxel_pooling(*xs, 0.5, "center", "max"), [], [cloud(), x], most_waits=1)
    arrays = [cloud(), x, gradient[0][::-1].copy(), np.ones_like(gradient[1])]
    compare(lambda *xs: ops.voxel_pooling_grad(*xs[:2], 0.5, *xs[2:], "average", "max"), [], arrays)


@pytest.mark.parametrize(
    ("most", "size", "kind"), [(0, None, np.uint8), (3, 9, np.uint64), (0, 40, np.int32)]
)
def test_subsampling_survey_points(most, size, kind):
    def cells(points, lengths, x, classes, side):
        return ops.subsample_batch(points, lengths, x, classes, side, max_p=most, size=size)

    arrays = [cloud(np.float64, 5e6), LENGTHS, features(), features(1)[:, 0].astype(int).astype(kind)]
    compare(cells, [], [*arrays, np.array(0.4)], most_waits=size is None, tolerance=1e-15)


@pytest.mark.parametrize("size", [None, 0, 2])
@pytest.mark.parametrize("count", [0, 2])
def test_clouds_with_no_finite_point(count, size):
    def everything(x, points):
        voxels = ops.voxelize(points, [0, count], [1] * 3, [0] * 3, [1] * 3, 1, size=size)
        cells = ops.subsample_batch(points, [count], x, x[:, 0].int(), max_p=1, size=size)
        modes = ("average", "max", "nearest_neighbor")
        return voxels, cells, [ops.voxel_pooling(points, x, 1.0, "center", fn, size=size) for fn in modes]

    compare(everything, [features()[:count]], [np.full((count, 3), np.nan, np.float32)], most_waits=5)


BAD = {
    "found 3 voxels, but size is 2": lambda x: ops.voxel_pooling(x, x, 0.5, size=2),
    "found 3 voxels, but size is 1": lambda x: ops.voxelize(x, [0, 3], [1] * 3, [0] * 3, [9] * 3, size=1),
    "found 3 cells, but size is 0": lambda x: ops.subsample(x, size=0),
    "voxel_size must be finite and above 0, got 0": lambda x: ops.voxel_pooling(x, x, 0.0),
    "sampleDl must be finite and above 0": lambda x: ops.subsample(x, sampleDl=there(np.array(-1.0))),
    "cannot number cells": lambda x: ops.voxel_pooling(x * 1e30, x, 1e-30),
    "points_range_max must be above": lambda x: ops.voxelize(x, [0, 3], x[1], x[1], x[0]),
    "add up to the number of points": lambda x: ops.subsample_batch(x, there(np.array([9, -6]))),
    "add up to 3 points": lambda x: ops.subsample_batch(x, [9]),
    "one finite row for each voxel": lambda x: ops.voxel_pooling_grad(x, x, 0.5, x[:1], x[:1]),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_values_are_reported(message):
    with pytest.raises(ArgumentError, match=message):  # noqa: PT012
        BAD[message](there(torch.arange(9.0).view(3, 3)))
        faults.settle()
