import pickle
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nervure as nv
from nervure import points as ops
from nervure.errors import ArgumentError, DTypeError, TooLargeError
from nervure.points import _pointnet_search

# Each is a kernel of its own, so the quick run takes a few that differ in every way.
QUICK = [(np.float32, 3, "L2"), (np.float64, 2, "L1")]
FORMS = [
    pytest.param(*form, marks=() if form in QUICK else pytest.mark.slow)
    for form in [(t, d, m) for t in (np.float32, np.float64) for d in (2, 3) for m in ("L2", "L1", "Linf")]
]
every_form = pytest.mark.parametrize(("dtype", "width", "metric"), FORMS)


def on_a_line(*xs):
    return np.array([[x, 0, 0] for x in xs], np.float32)


def brute_force(points, queries, splits, query_splits, metric):
    """Distances [Q, N] in the input's arithmetic, and NaN for a pair that is not to meet."""
    with np.errstate(all="ignore"):
        gaps = abs(points[None] - queries[:, None]).transpose(2, 0, 1)
        distance = gaps.max(0) if metric == "Linf" else sum(gaps * gaps if metric == "L2" else gaps)
    item, query_item = (np.repeat(np.arange(len(s) - 1), np.diff(s)) for s in (splits, query_splits))
    finite = np.isfinite(queries).all(1)[:, None] & np.isfinite(points).all(1)
    return np.where(finite & (query_item[:, None] == item), distance, np.nan)


def rows(found):
    return [found.neighbors_index[a:b].tolist() for a, b in pairwise(found.neighbors_row_splits.tolist())]


@st.composite
def clouds(draw, dtype, width):
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    items, kind = draw(st.integers(0, 3)), draw(st.sampled_from(["normal", "lattice", "line", "same"]))
    offset = draw(st.sampled_from([0, 0, 5.4e6]))

    def cloud():
        sizes = [draw(st.sampled_from([0, 1, 3, 25, 60, 500])) for _ in range(items)]
        x = rng.standard_normal((sum(sizes), width))
        x = {"normal": x, "lattice": np.round(x * 3) / 10, "line": x[:, :1] + 0 * x, "same": x // 4}[kind]
        x = (x + offset).astype(dtype)
        if draw(st.booleans()):
            x[rng.random(x.shape) < 0.03] = draw(st.sampled_from([np.nan, np.inf, -np.inf, 3e38]))
        return np.asfortranarray(x), np.cumsum([0, *sizes])

    (points, splits), (queries, query_splits) = (first := cloud()), first if draw(st.booleans()) else cloud()
    return points, queries, splits, query_splits


@every_form
@given(data=st.data(), k=st.sampled_from([1, 2, 16, 30, 130, 2**40]), apart=st.booleans())
def test_knn_is_a_stable_sort_of_all_distances(dtype, width, metric, data, k, apart):
    points, queries, *splits = data.draw(clouds(dtype, width))
    distance = brute_force(points, queries, *splits, metric)
    expected = [np.argsort(row, kind="stable")[: min(k, (row == row).sum())] for row in distance]
    if apart:
        expected = [row[(points[row] != query).any(1)] for row, query in zip(expected, queries, strict=True)]

    found = ops.knn_search(points, queries, k, *splits, np.int32, metric, apart, return_distances=True)

    assert rows(found) == [row.tolist() for row in expected]
    owners = np.repeat(np.arange(len(queries)), np.diff(found.neighbors_row_splits))
    np.testing.assert_array_equal(
        found.neighbors_distance, distance[owners, found.neighbors_index], strict=True
    )


@every_form
@given(
    data=st.data(),
    radius=st.sampled_from([0, 0.1, 0.3, 1, 50, np.inf]),
    apart=st.booleans(),
    own=st.booleans(),
)
def test_radius_searches_keep_what_brute_force_keeps(dtype, width, metric, data, radius, apart, own):
    points, queries, *splits = data.draw(clouds(dtype, width))
    distance = brute_force(points, queries, *splits, metric)
    radii = (radius * (1 + own * (np.arange(len(queries)) % 2))).astype(dtype)
    limit = (radii * radii if metric == "L2" else radii)[:, None]
    kept = distance < limit if own else distance <= limit
    kept &= (points[None] != queries[:, None]).any(2) | (not apart)

    options = {"metric": metric, "ignore_query_point": apart, "return_distances": True}
    if own:
        found = ops.radius_search(points, queries, radii, *splits, normalize_distances=True, **options)
    else:
        found = ops.fixed_radius_search(points, queries, radius, *splits, **options)

    assert [sorted(row) for row in rows(found)] == [np.flatnonzero(row).tolist() for row in kept]
    pairs = np.repeat(np.arange(len(queries)), kept.sum(1)), found.neighbors_index
    expected = distance[pairs] / limit[pairs[0], 0] if own else distance[pairs]
    np.testing.assert_array_equal(found.neighbors_distance, expected, strict=True)


def test_a_lattice_loses_no_pair_even_with_a_table_for_another_radius():
    points = (np.indices((14, 14, 14)).reshape(3, -1).T * 0.1).astype(np.float32)
    whole = np.array([0, len(points)])
    table = ops.build_spatial_hash_table(points, 0.01, whole, 1 / 64)

    found = ops.fixed_radius_search(points, points, 0.3, whole, whole, **table._asdict())

    limit = np.float32(0.3) * np.float32(0.3)
    assert len(found.neighbors_index) == (brute_force(points, points, whole, whole, "L2") <= limit).sum()


def test_rows_are_short_when_an_item_has_fewer_points_than_k():
    found = ops.knn_search(
        on_a_line(0, 1, 3, 10, 12), on_a_line(0, 13), 4, [0, 3, 5], [0, 1, 2], return_distances=True
    )
    assert [part.tolist() for part in found] == [[0, 1, 2, 4, 3], [0, 3, 5], [0, 1, 9, 1, 9]]


def test_an_item_may_have_queries_and_no_points():
    given = on_a_line(0, 1, 2), on_a_line(0.25, 1, 5)
    found = ops.knn_search(*given, 1, [0, 2, 2, 3], [0, 1, 2, 3], return_distances=True)

    assert [part.tolist() for part in found] == [[0, 2], [0, 1, 1, 2], [0.0625, 9]]
    assert rows(ops.fixed_radius_search(*given, 10, [0, 2, 2, 3], [0, 1, 2, 3])) == [[0, 1], [], [2]]


def test_a_large_cloud_agrees_with_scipy_at_any_thread_count():
    from scipy.spatial import cKDTree

    rng = np.random.default_rng(0)
    points = (rng.integers(-1000, 1000, (40_000, 3)) / 8).astype(np.float32)  # every distance is exact
    queries, results = points[::7] + 1, []
    for threads in (1, 3):
        nv.set_num_threads(threads)
        index = ops.SearchIndex(points)
        results.append([*index.knn(queries, 9, return_distances=True), *index.radius(queries, 10.01)])

    for one, three in zip(*results, strict=True):
        np.testing.assert_array_equal(one, three)
    tree = cKDTree(points)
    np.testing.assert_allclose(np.sqrt(results[0][2]), tree.query(queries, 9)[0].ravel(), rtol=1e-6)
    assert (
        np.diff(results[0][4]).tolist() == tree.query_ball_point(queries, 10.01, return_length=True).tolist()
    )


@every_form
@pytest.mark.parametrize("kind", ["normal", "lattice", "rising", "same"])
@pytest.mark.parametrize(
    ("size", "count", "k"), [(1500, 70, 97), (1500, 70, 256), (5000, 19, 33), (5000, 3, 4999)]
)
def test_many_neighbours_come_in_order(dtype, width, metric, kind, size, count, k):
    x = np.random.default_rng(k).standard_normal((size + count, width))
    x = {"normal": x, "lattice": x.round(), "rising": np.sort(x, axis=0), "same": 0 * x}[kind].astype(dtype)
    points, queries = x[:size], x[size:]
    distance = brute_force(points, queries, [0, size], [0, count], metric)
    expected = np.argsort(distance, kind="stable")[:, :k]

    found = ops.knn_search(points, queries, k, metric=metric, return_distances=True)

    assert rows(found) == expected.tolist()
    np.testing.assert_array_equal(found.neighbors_distance, np.take_along_axis(distance, expected, 1).ravel())


@every_form
@pytest.mark.parametrize("sizes", [(9000, 20), (20, 9000)], ids=str)
def test_a_large_cloud_meets_a_tiny_one(dtype, width, metric, sizes):
    points, queries = (np.random.default_rng(n).standard_normal((n, width)).astype(dtype) for n in sizes)
    points[::17], queries[::13] = np.nan, np.inf
    splits = [[0, n // 3, n // 3, n] for n in sizes]
    distance = brute_force(points, queries, *splits, metric)

    nearest = ops.knn_search(points, queries, 4, *splits, metric=metric)
    near = ops.fixed_radius_search(points, queries, 1, *splits, metric=metric)

    assert rows(nearest) == [[j for j in row.argsort(kind="stable")[:4] if row[j] >= 0] for row in distance]
    assert [sorted(row) for row in rows(near)] == [np.flatnonzero(row <= 1).tolist() for row in distance]


def test_a_million_copies_of_one_point_take_no_quadratic_work():
    points = np.ones((1_000_000, 3), np.float32)
    index = ops.SearchIndex(points)

    assert (index.knn(None, 2).neighbors_index.reshape(-1, 2) == [0, 1]).all()
    assert not len(index.radius(None, 1, ignore_query_point=True).neighbors_index)
    with pytest.raises(TooLargeError, match=r"shape \(1000000000000,\) and take 4,000.0 GB"):
        index.radius(None, 1)


def test_an_index_keeps_its_own_points_and_pickles():
    points = torch.tensor([[0.0, 0, 0], [5, 0, 0]], requires_grad=True)
    index = pickle.loads(pickle.dumps(ops.SearchIndex(points)))
    points.detach().zero_()

    found = index.knn(on_a_line(4), 1, return_distances=True)

    assert len(index) == 2
    assert torch.equal(found.neighbors_index, torch.tensor([1], dtype=torch.int32))
    assert not found.neighbors_distance.requires_grad


@pytest.mark.parametrize("kit", [nv.nn, nv.torch.nn], ids=["builtin", "torch"])
def test_layers_take_ragged_batches(kit):
    cloud = ops.RaggedTensor.from_row_splits(on_a_line(0, 1, 3, 0.5), [0, 3, 4])

    assert rows(kit.KNNSearch(ignore_query_point=True)(cloud, cloud, 2)) == [[1], [0], [1], []]
    assert rows(kit.FixedRadiusSearch()(cloud, cloud, 1)) == [[0, 1], [0, 1], [2], [3]]
    assert rows(kit.RadiusSearch()(cloud, cloud, np.ones(4, np.float32))) == [[0], [1], [2], [3]]


@pytest.mark.slow
def test_a_search_traces_with_a_size_that_depends_on_the_data():
    @torch.compile(fullgraph=True, backend="aot_eager")
    def total(x):
        return x[ops.knn_search(x, x, 2).neighbors_index].sum()

    assert total(torch.from_numpy(on_a_line(0, 1, 5))) == 0 + 1 + 1 + 0 + 5 + 1


X = on_a_line(0, 1, 2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: ops.knn_search(X, X, 1, [0, 4], [0, 3]),
            ArgumentError,
            "points_row_splits .* 0 to 3.* 0 to 4",
        ),
        (lambda: ops.knn_search(X, X, 1, [0, 3], [0, 2]), ArgumentError, "queries_row_splits .* got 0 to 2"),
        (lambda: ops.knn_search(X, X, 1, [0, 2, 1, 3]), ArgumentError, "never decrease"),
        (lambda: ops.knn_search(X, X, 1, np.zeros(0, int)), ArgumentError, "got none"),
        (lambda: ops.knn_search(X, X, 1, [0.0, 3.0]), DTypeError, "must hold integers"),
        (lambda: ops.knn_search(X, X, 1, [0, 1, 3], [0, 3]), ArgumentError, "2 items of points but 1"),
        (lambda: ops.knn_search(X, X[:, :2], 1), ArgumentError, r"queries .* \[queries, 3\], got \(3, 2\)"),
        (lambda: ops.knn_search(X[0], X, 1), ArgumentError, r"points must have shape"),
        (lambda: ops.knn_search(X[:, :0], X, 1), ArgumentError, "at least one column"),
        (lambda: ops.knn_search(X, X.astype(float), 1), DTypeError, "one dtype"),
        (lambda: ops.knn_search(X.astype(int), X, 1), DTypeError, "float32 or float64"),
        (lambda: ops.knn_search(X, None, 1), DTypeError, "queries must be an array"),
        (lambda: ops.knn_search(X, X, 0), ArgumentError, "k must be from 1"),
        (lambda: ops.knn_search(X, X, 1.5), DTypeError, "k must be an integer"),
        (lambda: ops.knn_search(X, X, 1, metric="l2"), ArgumentError, "'L2', 'L1', 'Linf', got 'l2'"),
        (lambda: ops.knn_search(X, X, 1, index_dtype=np.int8), DTypeError, "int32 or int64"),
        (lambda: ops.fixed_radius_search(X, X, -1), ArgumentError, "radius must be 0 or more, got -1"),
        (lambda: ops.fixed_radius_search(X, X, np.nan), ArgumentError, "got nan"),
        (lambda: ops.radius_search(X, X, np.array([1, -2, 1.0])), ArgumentError, r"radii\[1\] .* -2"),
        (lambda: ops.radius_search(X, X, np.ones(2)), ArgumentError, r"radii must have shape \[3\]"),
        (lambda: ops.radius_search(X, X, [1, 1, -3]), ArgumentError, r"radii\[2\] .* -3"),
        (lambda: ops.radius_search(X, X, np.ones(3, bool)), DTypeError, "radii must hold real numbers"),
        (lambda: ops.ball_query(X[None], None, 1, 2), DTypeError, "center must be an array, got None"),
        (lambda: ops.ball_query(X[None], X[None], 1, 0), ArgumentError, "nsample"),
        (lambda: ops.ball_query(X[None], X[None], 1, 2**50), TooLargeError, "GB"),
        (lambda: ops.ball_query(X[None], X[None], -1, 2), ArgumentError, "radius"),
        (lambda: ops.three_nn(X[:, None], X[None]), ArgumentError, r"query_pts must have shape \[1,"),
        (lambda: ops.furthest_point_sampling(X[None, :0], 1), ArgumentError, "nothing to sample"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@st.composite
def dense_batches(draw):
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    items, grid = draw(st.integers(1, 3)), draw(st.sampled_from([1, 1000]))
    sizes = [draw(st.sampled_from([1, 2, 30, 400])) for _ in range(2)]
    # Views of wider records, as a sweep with intensities gives.
    return [
        (np.round(rng.standard_normal((items, n, 4)) * grid) / grid).astype(np.float32)[..., :3]
        for n in sizes
    ]


def _squared(points, queries):
    return brute_force(points, queries, [0, len(points)], [0, len(queries)], "L2")


def _on_a_tree(forced):
    """Clouds as small as these would otherwise be scanned."""
    return mock.patch.object(_pointnet_search, "_scannable", return_value=not forced)


@given(dense_batches(), st.sampled_from([0, 0.5, 1, 9]), st.sampled_from([1, 5, 40, 120]), st.booleans())
def test_ball_query_takes_the_first_points_in_each_ball(batches, radius, nsample, tree):
    with _on_a_tree(tree):
        found = ops.ball_query(*batches, radius, nsample)

    assert found.dtype == np.int32
    for points, centres, got in zip(*batches, found.tolist(), strict=True):
        hits = [np.flatnonzero(row < radius**2).tolist() or [0] for row in _squared(points, centres)]
        assert got == [(row + row[:1] * nsample)[:nsample] for row in hits]


@pytest.mark.parametrize("radius", [0.1, 3, np.inf])  # the first is left to the tree, and the others scanned
def test_ball_query_of_a_large_cloud_skips_what_is_not_finite(radius):
    points, centres = (np.random.default_rng(n).standard_normal((n, 3), np.float32) for n in (30_001, 1000))
    points[::7, 1], points[1::7, 0], centres[::30] = np.nan, np.inf, np.inf

    found = ops.ball_query(points[None], centres[None], radius, 3)[0, ::10]

    hits = [np.flatnonzero(row < radius**2)[:3].tolist() or [0] for row in _squared(points, centres[::10])]
    assert found.tolist() == [(row + row[:1] * 3)[:3] for row in hits]


@given(dense_batches())
def test_three_nn_breaks_ties_by_index_and_pads(batches):
    for queries, points, distance, index in zip(*batches, *ops.three_nn(*batches), strict=True):
        table = np.pad(_squared(points, queries), ((0, 0), (0, 2)), constant_values=np.finfo(np.float32).max)
        order = np.argsort(table, kind="stable")[:, :3]
        np.testing.assert_array_equal(index, order * (order < len(points)))
        np.testing.assert_array_equal(distance, np.take_along_axis(table, order, 1), strict=True)


@given(dense_batches(), st.sampled_from([0, 1, 2, 70]), st.booleans())
def test_furthest_point_sampling_follows_its_definition(batches, samples, tree):
    with _on_a_tree(tree):
        found = ops.furthest_point_sampling(batches[0], samples)

    for points, got in zip(batches[0], found, strict=True):
        table, chosen = _squared(points, points), [0]
        while len(chosen) < samples:
            chosen.append(int(table[chosen].min(0).argmax()))
        assert got.tolist() == chosen[:samples]


@pytest.mark.parametrize("tree", [False, True])
def test_sampling_repeats_only_after_the_distinct_positions_run_out_and_skips_nan(tree):
    with _on_a_tree(tree):
        assert ops.furthest_point_sampling(on_a_line(0, 1, 7, 3, 12)[None], 5).tolist() == [[0, 4, 2, 3, 1]]
        assert ops.furthest_point_sampling(on_a_line(0, 0, 5, 5)[None], 4).tolist() == [[0, 2, 0, 0]]
        assert ops.furthest_point_sampling(on_a_line(np.nan, 1, np.inf, 3)[None], 3).tolist() == [[0, 1, 3]]
        assert ops.furthest_point_sampling(on_a_line(np.nan, np.nan)[None], 2).tolist() == [[0, 0]]
