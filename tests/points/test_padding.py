"""A padded result is the plain one followed by padding, and what takes a list ignores the padding."""

import numpy as np
import pytest
import torch

import nervure as nv
from nervure import points as ops
from nervure.errors import ArgumentError, DTypeError, TooLargeError

_rng = np.random.default_rng(0)
POINTS, QUERIES, FEATURES = (_rng.random(shape, np.float32) for shape in ((60, 3), (9, 3), (60, 4)))
CLASSES, BOXES = _rng.integers(3, size=60), _rng.random((20, 5), np.float32) + np.float32([0, 0, 1, 1, 0])
POINTS[7] = np.nan
FILTERS = _rng.standard_normal((2, 2, 2, 4, 3), np.float32)
LIST, GRID = (-1, None, 0), ([0.3] * 3, [0] * 3, [0.8] * 3)
FAR = {"return_distances": True}

# A call, and for each of its results the padding, or None if its shape is fixed anyway.
CALLS = {
    "knn": (lambda **size: ops.knn_search(POINTS, QUERIES, 3, **FAR, **size), LIST),
    "knn apart": (
        lambda **size: ops.SearchIndex(POINTS).knn(None, 3, ignore_query_point=True, **FAR, **size),
        LIST,
    ),
    "radius": (
        lambda **size: ops.radius_search(
            POINTS, QUERIES, QUERIES[:, 0], normalize_distances=True, **FAR, **size
        ),
        LIST,
    ),
    "fixed radius": (lambda **size: ops.fixed_radius_search(POINTS, QUERIES, 0.3, **size), (-1, None, None)),
    "index radius": (lambda **size: ops.SearchIndex(POINTS).radius(QUERIES, 0.3, **FAR, **size), LIST),
    "means": (lambda **size: ops.voxel_pooling(POINTS, FEATURES, 0.4, **size), (np.nan, 0)),
    "integer means": (lambda **size: ops.voxel_pooling(POINTS, CLASSES[:, None], 0.4, **size), (np.nan, 0)),
    "maxima": (
        lambda **size: ops.voxel_pooling(POINTS, -FEATURES, 0.4, "center", "max", **size),
        (np.nan, 0),
    ),
    "nearest": (
        lambda **size: ops.voxel_pooling(POINTS, FEATURES, 0.4, *["nearest_neighbor"] * 2, **size),
        (np.nan, 0),
    ),
    "subsample": (lambda **size: ops.subsample(POINTS, FEATURES, CLASSES, 0.4, **size), (np.nan, 0, -1)),
    "subsample_batch": (
        lambda **size: ops.subsample_batch(POINTS, [50, 0, 10], None, CLASSES, 0.4, max_p=9, **size),
        (np.nan, None, -1),
    ),
    "grid": (lambda **size: [ops.grid_subsampling(POINTS, 0.4, **size)], (np.nan,)),
    "batch grid": (lambda **size: ops.batch_grid_subsampling(POINTS, [50, 10], 0.4, **size), (np.nan, None)),
    "nms": (lambda **size: [ops.nms(BOXES, BOXES[:, 0], 0.5, **size)], (-1,)),
}


def extended(x, count, fill):
    return x if fill is None else np.concatenate([x, np.full((count, *x.shape[1:]), fill, x.dtype)])


@pytest.mark.parametrize("name", CALLS)
def test_results_are_padded_and_overflow_names_the_size(name):
    call, fills = CALLS[name]
    plain = call()
    needed = len(plain[0])

    for spare in (0, 5):
        for got, expected, fill in zip(call(size=needed + spare), plain, fills, strict=True):
            np.testing.assert_array_equal(got, extended(expected, spare, fill), strict=True)
    for size in (0, needed - 1):
        with pytest.raises(ArgumentError, match=f"size is {size}. Pass size={needed} or more"):
            call(size=size)


def test_voxelize_pads_voxels_and_points():
    def call(**size):
        return ops.voxelize(POINTS, [0, 45, 60], *GRID, 2, 10, **size)

    coords, indices, splits, items = call()
    expected = (
        extended(coords, 3, -1),
        extended(indices, 60 - len(indices), -1),
        extended(splits, 3, splits[-1]),
        items,
    )

    for got, each in zip(found := call(size=len(coords) + 3), expected, strict=True):
        np.testing.assert_array_equal(got, each, strict=True)
    dense = ops.ragged_to_dense(found[1], found[2], 2, -1)
    np.testing.assert_array_equal(dense, extended(ops.ragged_to_dense(indices, splits, 2, -1), 3, -1))
    with pytest.raises(ArgumentError, match=f"size={len(coords)} or more"):
        call(size=len(coords) - 1)


def test_nothing_is_all_padding():
    assert ops.knn_search(POINTS[:0], QUERIES, 3, size=2).neighbors_index.tolist() == [-1, -1]
    assert ops.nms(BOXES[:0], BOXES[:0, 0], 0.5, size=2).tolist() == [-1, -1]
    for mode in ("average", "max", "nearest_neighbor"):
        positions, features = ops.voxel_pooling(POINTS[:0], FEATURES[:0], 1, feature_fn=mode, size=2)
        assert np.isnan(positions).tolist() == [[True] * 3] * 2
        assert features.tolist() == [[0] * 4] * 2


@pytest.mark.parametrize(("size", "error"), [(-1, ArgumentError), (2.0, DTypeError), (2**50, TooLargeError)])
def test_a_bad_size_is_refused(size, error):
    for name in ("knn", "radius", "means", "subsample", "nms"):
        with pytest.raises(error, match=r"size must be|GB"):
            CALLS[name][0](size=size)


@pytest.mark.parametrize("mode", ["average", "max", "nearest_neighbor"])
def test_padded_voxels_pass_no_gradient(mode):
    x = torch.from_numpy(FEATURES).requires_grad_()
    plain, padded = (ops.voxel_pooling(POINTS, x, 0.4, "center", mode, size=size) for size in (None, 40))
    upstream = torch.arange(160.0).reshape(40, 4)
    upstream[len(plain[1]) :] = torch.nan
    (expected,) = torch.autograd.grad(plain[1], x, upstream[: len(plain[1])])

    assert torch.equal(torch.autograd.grad(padded[1], x, upstream)[0], expected)
    turned = padded[0].flip(0), upstream.flip(0)
    assert torch.equal(ops.voxel_pooling_grad(POINTS, x, 0.4, *turned, "center", mode), expected)


def convolution(kind, filters, x, index, splits, weights):
    geometry, members = (
        (np.float32([[0.6]]), np.zeros(3, np.float32), POINTS),
        np.where(index < 0, -1, index % 8),
    )
    back, back_splits, back_weights = ops.invert_neighbors_list(60, index, splits, weights)
    inverse = back, ops.reduce_subarrays_sum(back_weights, back_splits), back_splits
    if kind == "continuous":
        return ops.continuous_conv(
            filters, QUERIES, *geometry, x, None, index, weights, splits, normalize=True
        )
    if kind == "continuous transposed":
        return ops.continuous_conv_transpose(
            filters, QUERIES, None, *geometry, x, *inverse, index, weights, splits, normalize=True
        )
    if kind == "sparse":
        return ops.sparse_conv(filters, x, None, index, members, weights, splits, True)
    return ops.sparse_conv_transpose(filters, None, x, *inverse, index, members, weights, splits, True)


@pytest.mark.parametrize("kind", ["continuous", "continuous transposed", "sparse", "sparse transposed"])
def test_convolutions_ignore_padding(kind):
    def results(size):
        index, splits, weights = ops.fixed_radius_search(POINTS, QUERIES, 0.3, **FAR, size=size)
        weights[splits[-1] :] = np.nan
        leaves = [torch.from_numpy(x).requires_grad_() for x in (FILTERS, FEATURES)]
        y = convolution(kind, *leaves, index, splits, weights)
        return y, *torch.autograd.grad(y.square().sum(), leaves)

    for got, expected in zip(results(200), results(None), strict=True):
        assert torch.equal(got, expected)
        assert got.any()


def test_ragged_ops_take_a_padded_list():
    plain, padded = (ops.fixed_radius_search(POINTS, QUERIES, 0.3, **FAR, size=size) for size in (None, 200))
    inverses = (ops.invert_neighbors_list(60, *found) for found in (padded, plain))

    for got, expected, fill in zip(*inverses, LIST, strict=True):
        np.testing.assert_array_equal(got, extended(expected, 200 - len(plain[0]), fill), strict=True)
    for part in (0, 2):
        np.testing.assert_array_equal(*[ops.ragged_to_dense(x[part], x[1], 30, 7) for x in (padded, plain)])
    np.testing.assert_array_equal(*[ops.reduce_subarrays_sum(x[2], x[1]) for x in (padded, plain)])


@pytest.mark.parametrize("tail", [[-1, 0], [0, 0], [-2, -1]], ids=str)
def test_splits_that_stop_short_of_anything_but_padding_are_refused(tail):
    index, splits = np.array([3, *tail]), np.array([0] + [1] * 9)
    geometry = QUERIES, np.ones((1, 1)), np.zeros(3), POINTS
    for call in (
        lambda: ops.invert_neighbors_list(60, index, splits),
        lambda: ops.ragged_to_dense(index, splits, 2, 0),
        lambda: ops.reduce_subarrays_sum(index - 1, splits),
        lambda: ops.sparse_conv(FILTERS, FEATURES, None, index, np.zeros(3, int), None, splits),
        lambda: ops.continuous_conv(FILTERS, *geometry, FEATURES, None, index, None, splits),
    ):
        with pytest.raises(ArgumentError, match="must run from 0 to 3"):
            call()


def test_functions_without_gradients_widen_under_autocast():
    def results(x):
        batch, boxes = x[None], x.reshape(-1)[:70]
        return [
            *ops.knn_search(x, x[:5], 2, **FAR), *ops.radius_search(x, x[:5], x[:5, 0]),
            *ops.fixed_radius_search(x, x, x[0, 0]), *ops.build_spatial_hash_table(x, x[0, 0]),
            *ops.three_nn(batch, batch), ops.ball_query(batch, batch, x[0, 0], 3),
            ops.furthest_point_sampling(batch, 3), nv.graph.geometry.farthest_point_sampler(batch, 3, 0),
            *ops.subsample(x, x, sampleDl=0.5), *ops.voxelize(x, [0, 30], *GRID),
            ops.reduce_subarrays_sum(x, [0, 9, 30]), ops.ragged_to_dense(x, [0, 9, 30], 10, 0),
            ops.nms(boxes.reshape(14, 5), x[:14, 0], 0.1), ops.iou_3d_cpu(*[boxes.reshape(10, 7)] * 2),
            *ops.roi_pool(batch, boxes.reshape(1, 10, 7), batch, 2),
        ]  # fmt: skip

    low = torch.from_numpy(POINTS[30:]).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        found = results(low)

    for got, expected in zip(found, results(low.float()), strict=True):
        assert torch.equal(got, expected)


@pytest.mark.slow
def test_without_size_a_pipeline_compiles_and_exports_for_any_number_of_points():
    class Pipeline(torch.nn.Module):
        def forward(self, points, x):
            centres, x = ops.voxel_pooling(points, x, 0.3, "center", "max")
            index, splits, distances = ops.fixed_radius_search(centres, centres, 0.5, **FAR)
            back = ops.invert_neighbors_list(centres.shape[0], index, splits, distances)
            filters, absent = torch.from_numpy(FILTERS), torch.empty(0)
            geometry = centres, torch.ones(1, 1), torch.zeros(3), centres
            y = ops.continuous_conv(filters, *geometry, x, absent, index, 1 - distances, splits)
            z = ops.sparse_conv(filters, x, absent, index, index % 8, distances, splits)
            return y.sum() + z.sum() + ops.ragged_to_dense(back[2], back[1], 4, 0).sum()

    def inputs(count):
        return torch.tensor(POINTS[:count]), torch.tensor(FEATURES[:count], requires_grad=True)

    def results(function, points, x):
        return (y := function(points, x)), torch.autograd.grad(y, x)[0]

    rows = {0: torch.export.Dim("points")}
    exported = torch.export.export(Pipeline(), inputs(50), dynamic_shapes=(rows, rows)).module()
    compiled = torch.compile(Pipeline(), fullgraph=True, dynamic=True, backend="aot_eager")

    for count in (20, 60):
        for function in (exported, compiled):
            torch.testing.assert_close(results(function, *inputs(count)), results(Pipeline(), *inputs(count)))
