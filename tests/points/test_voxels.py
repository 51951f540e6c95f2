from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nervure as nv
from nervure import points as ops
from nervure.errors import ArgumentError, DTypeError

GRID = [1, 1, 1], [0, 0, 0], [2, 2, 2]


def cloud(*points):
    return np.array(points, np.float32).reshape(-1, 3)


@st.composite
def batches(draw, width=3, dtype=np.float32):
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    sizes = draw(st.lists(st.sampled_from([0, 1, 7, 300, 2500]), max_size=3))
    points = np.round(rng.uniform(-1.2, 1.2, (sum(sizes), width)), draw(st.sampled_from([1, 6]))).astype(
        dtype
    )
    if draw(st.booleans()):
        points[rng.random(points.shape) < 0.02] = draw(st.sampled_from([np.nan, np.inf, -np.inf]))
    return np.asfortranarray(points), np.cumsum([0, *sizes])


def members(cells, kept):
    """The kept points of each cell, with the cells in order and the first axis fastest."""
    found = defaultdict(list)
    for i in np.flatnonzero(kept):
        found[tuple(cells[i, ::-1])].append(i)
    return [found[cell] for cell in sorted(found)]


@pytest.mark.parametrize(
    ("width", "dtype", "size"), [(3, np.float32, 0.3), (1, np.float64, 0.1), (8, np.float32, 1e-3)]
)
@given(
    data=st.data(),
    most_points=st.sampled_from([0, 2, 2**63 - 1]),
    most_voxels=st.sampled_from([0, 5, 2**63 - 1]),
)
def test_voxelize_follows_its_definition(width, dtype, size, data, most_points, most_voxels):
    points, splits = data.draw(batches(width, dtype))
    size, low, high = (np.full(width, x, dtype) for x in (size, -1, 1))
    cells = np.trunc((points - low) * (1 / size))
    kept = ((points >= low) & (points <= high) & (cells < np.ceil((high - low) * (1 / size)))).all(1)
    index = np.arange(len(points))
    items = [members(cells, kept & (index >= a) & (index < b))[:most_voxels] for a, b in pairwise(splits)]
    voxels = [voxel for item in items for voxel in item]

    got = ops.voxelize(points, splits, size, low, high, most_points, most_voxels)

    assert got.voxel_coords.tolist() == [cells[voxel[0]].tolist() for voxel in voxels]
    rows = [got.voxel_point_indices[a:b].tolist() for a, b in pairwise(got.voxel_point_row_splits)]
    assert rows == [voxel[:most_points] for voxel in voxels]
    assert np.diff(got.voxel_batch_splits).tolist() == [len(item) for item in items]


@pytest.mark.parametrize(
    ("points", "splits", "expected"),
    [
        (
            [(2, 0.5, 0.5), (0.5, 1.5, 0.5), (0.5, 0.5, 0.5)],
            [0, 3],
            [[[0, 0, 0], [0, 1, 0]], [2, 1], [0, 1, 2], [0, 2]],
        ),
        ([(0.5, 0.5, 2), (1.5, 0.5, 0.5)], [0, 1, 2], [[[1, 0, 0]], [1], [0, 1], [0, 0, 1]]),
        ([(9, 9, 9), (-1, 0, 0)], [0, 2], [[], [], [0], [0, 0]]),
    ],
)
def test_points_on_the_far_edge_or_outside_are_dropped(points, splits, expected):
    got = ops.voxelize(cloud(*points), splits, *GRID)
    assert [part.tolist() for part in got] == expected
    assert got.voxel_coords.shape[1] == 3


def test_a_grid_of_more_cells_than_a_word_counts_works():
    far = 2**22 - 1
    got = ops.voxelize(cloud((far, far, far), (0, 0, 0), (0, 0, 0)), [0, 3], [1] * 3, [0] * 3, [2**22] * 3)
    assert [part.tolist() for part in got] == [[[0, 0, 0], [far] * 3], [1, 2, 0], [0, 2, 3], [0, 2]]


@pytest.mark.parametrize(
    ("position_fn", "feature_fn"),
    [("average", "average"), ("center", "max"), ("nearest_neighbor", "nearest_neighbor")],
)
@given(batch=batches(), channels=st.sampled_from([0, 1, 11]), dtype=st.sampled_from([np.float32, np.int32]))
def test_pooling_follows_its_definition(position_fn, feature_fn, batch, channels, dtype):
    points, size = batch[0], np.float32(0.4)
    features = np.random.default_rng(1).integers(-50, 20, (len(points), channels)).astype(dtype)
    cells = np.floor(points * (1 / size))
    centres = cells * size + size / 2

    def pooled(x, mode, voxel):
        if mode == "nearest_neighbor":
            return x[voxel[np.argmin(((points[voxel] - centres[voxel]) ** 2).sum(1))]]
        mean = x[voxel].mean(0, np.float64).astype(x.dtype)
        return {"average": mean, "center": centres[voxel[0]], "max": x[voxel].max(0)}[mode]

    got = ops.voxel_pooling(points, features, size, position_fn, feature_fn)

    voxels = members(cells, np.isfinite(points).all(1))
    for result, x, mode in zip(got, (points, features), (position_fn, feature_fn), strict=True):
        expected = np.array([pooled(x, mode, voxel) for voxel in voxels], x.dtype).reshape(
            len(voxels), x.shape[1]
        )
        np.testing.assert_allclose(result, expected, rtol=2e-7, atol=2e-7, strict=True)


@pytest.mark.parametrize("feature_fn", ["average", "max", "nearest_neighbor"])
def test_pooling_has_two_derivatives_and_an_op_for_the_first(feature_fn):
    torch.manual_seed(0)
    points, features = torch.rand(20, 3), torch.randn(20, 3, dtype=torch.float64, requires_grad=True)
    points[3, 1] = np.nan

    def pool(x):
        return ops.voxel_pooling(points, x, 0.5, "center", feature_fn).pooled_features

    assert torch.autograd.gradcheck(pool, features)
    assert torch.autograd.gradgradcheck(pool, features)
    positions, pooled = ops.voxel_pooling(points, features, 0.5, "center", feature_fn)
    upstream = torch.randn_like(pooled)
    by_op = ops.voxel_pooling_grad(
        points, features, 0.5, positions.flip(0), upstream.flip(0), "center", feature_fn
    )
    torch.testing.assert_close(by_op, *torch.autograd.grad(pooled, features, upstream))
    assert not positions.requires_grad


def test_the_maximum_of_negative_features_is_negative():
    features = nv.tensor(np.float32([[-3, 2], [-1, -5]]), requires_grad=True)
    positions, pooled = nv.nn.VoxelPooling()(cloud([0.25] * 3, [0.75] * 3), features, 1)
    pooled.sum().backward()

    assert (positions.tolist(), pooled.tolist()) == ([[0.5] * 3], [[-1, 2]])
    assert features.grad.tolist() == [[0, 1], [1, 0]]


def test_survey_coordinates_stay_apart_and_average_without_loss():
    points = cloud((0, 5.4e6, 0), (0, 5.5e6, 0)).repeat(5000, axis=0)
    got = ops.voxel_pooling(points, np.ones((len(points), 1), np.float32), 0.001)
    assert got.pooled_positions[:, 1].tolist() == [5.4e6, 5.5e6]


@given(batches())
def test_subsampling_gives_means_and_the_commonest_class(batch):
    points, splits = batch
    classes = np.random.default_rng(2).integers(-1, 3, len(points)).astype(np.int32)
    index, finite = np.arange(len(points)), np.isfinite(points).all(1)
    points = np.round(points * 64) / 64  # with a size of one half, no cell is in doubt
    items = [members(np.floor(points * 2), finite & (index >= a) & (index < b)) for a, b in pairwise(splits)]
    voxels = [voxel for item in items for voxel in item]

    means, lengths, features, votes = ops.subsample_batch(points, np.diff(splits), -points, classes, 0.5)

    assert lengths.tolist() == [len(item) for item in items]
    np.testing.assert_allclose(means, cloud(*(points[voxel].mean(0) for voxel in voxels)), atol=1e-6)
    np.testing.assert_array_equal(features, -means)
    assert votes.tolist() == [Counter(sorted(classes[voxel])).most_common(1)[0][0] for voxel in voxels]


def test_subsampling_takes_empty_items_and_a_cap():
    points = cloud((0, 0, 0), (1, 0, 0), (2, 0, 0))
    means, lengths = ops.batch_grid_subsampling(points, [2, 0, 1], 4)

    assert (means[:, 0].tolist(), lengths.tolist()) == ([0.5, 2], [1, 0, 1])
    assert ops.subsample(cloud(), verbose=2).shape == ops.grid_subsampling(cloud(), 1).shape == (0, 3)
    means, lengths = ops.subsample_batch(points, [2, 0, 1], sampleDl=0.5, max_p=1)
    assert (means[:, 0].tolist(), lengths.tolist()) == ([0, 2], [1, 0, 1])


X = cloud((0, 0, 0), (1, 1, 1))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.voxelize(X, [0, 3], *GRID), ArgumentError, "row_splits"),
        (lambda: ops.voxelize(X, [0, 2], [1, 0, 1], *GRID[1:]), ArgumentError, "voxel_size"),
        (
            lambda: ops.voxelize(X, [0, 2], [1, 1], *GRID[1:]),
            ArgumentError,
            r"voxel_size must have shape \[3\]",
        ),
        (lambda: ops.voxelize(X, [0, 2], *GRID[:2], [2, 0, 2]), ArgumentError, "points_range_max"),
        (lambda: ops.voxelize(X, [0, 2], *GRID[:2], [2, np.inf, 2]), ArgumentError, "int32 coordinates"),
        (lambda: ops.voxelize(X, [0, 2], *GRID, -1), ArgumentError, "max_points_per_voxel"),
        (lambda: ops.voxel_pooling(X, X, 0), ArgumentError, "voxel_size must be finite and above 0"),
        (lambda: ops.voxel_pooling(X * 1e30, X, 1e-20), ArgumentError, "cannot number cells"),
        (lambda: ops.voxel_pooling(X, X[:1], 1), ArgumentError, r"features must have shape \[2, "),
        (lambda: ops.voxel_pooling(X, X > 0, 1), DTypeError, "got bool"),
        (lambda: ops.voxel_pooling(X, X, 1, "max"), ArgumentError, "position_fn"),
        (lambda: ops.voxel_pooling(X, [[1.0]], 1), ArgumentError, r"features must have shape \[2, "),
        (lambda: ops.voxel_pooling_grad(X, X, 9, X[:1], [[1, 1, 1]]), DTypeError, "gradient must be float"),
        (lambda: ops.subsample(X, sampleDl=np.nan), ArgumentError, "sampleDl"),
        (lambda: ops.subsample(X, classes=np.zeros(3, int)), ArgumentError, "classes"),
        (lambda: ops.subsample_batch(X, [3, -1]), ArgumentError, "lengths that add up to 2"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
