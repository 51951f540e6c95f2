"""Searches and ragged lists on the device. The oracle is the CPU, which is tested against brute force."""

import pickle

import numpy as np
import pytest
import torch

from nervure import points as ops
from nervure._device import faults
from nervure.errors import ArgumentError, DTypeError
from nervure.points._gpu import nearest, segments, tree, walk, within
from tests.gpu.device import DEVICE, assert_close, compare, there, waits

SPLITS, QUERY_SPLITS = np.array([0, 0, 70, 73, 75, 75]), np.array([0, 1, 8, 11, 11, 12])


def cloud(count, width=3, dtype=np.float32, seed=0):
    """On a lattice, so that distances tie and points coincide; and some are not finite."""
    points = (np.random.default_rng(seed).integers(0, 5, (count, width)) / 4).astype(dtype)
    points[3::17, 0], points[5::31, -1] = np.nan, -np.inf
    return points


@pytest.fixture
def deep(monkeypatch):
    """Three levels above 75 points."""
    monkeypatch.setattr(tree, "TILE", 16)
    monkeypatch.setattr(tree, "FAN_BITS", 1)


def by_index(found):
    """Rows of a search by radius come in any order."""
    index, splits, distance = found
    rows = torch.searchsorted(splits, torch.arange(len(index), device=index.device), right=True)
    order = (rows * 2**32 + index).argsort()
    return index[order], splits, distance[order] if len(distance) else distance


@pytest.mark.parametrize(("metric", "k", "apart"), [("L2", 5, False), ("L1", 1, False), ("Linf", 3, True)])
def test_knn_has_the_cpus_bits(deep, metric, k, apart):
    def search(*arrays):
        return ops.knn_search(*arrays[:2], k, *arrays[2:], np.int64, metric, apart, True)

    arrays = [cloud(75) * np.float32(0.7), cloud(12, seed=1) * np.float32(0.7), SPLITS, QUERY_SPLITS]
    compare(search, [], arrays, most_waits=1 + apart, tolerance=0)


@pytest.mark.parametrize("apart", [False, True])
def test_padded_knn_of_a_cloud_in_itself_never_waits(monkeypatch, apart):
    monkeypatch.setattr(walk, "_MANY", 1)

    def search(x):
        return ops.knn_search(x, x, 16, ignore_query_point=apart, return_distances=True, size=700)

    compare(search, [], [cloud(40)], tolerance=0)


@pytest.mark.parametrize("k", [7, 2**62])
def test_more_neighbours_than_slots(monkeypatch, k):
    monkeypatch.setattr(nearest, "_MOST_SLOTS", 4)
    compare(lambda *xs: ops.knn_search(*xs, k), [], [cloud(11), cloud(3, seed=1)], most_waits=1)


@pytest.mark.parametrize("width", [1, pytest.param(2, marks=pytest.mark.slow), 13])
def test_survey_coordinates_in_any_dimension(width):
    points = 5e6 + np.random.default_rng(0).random((44, width)) / 100

    def search(x, y):
        index = ops.SearchIndex(x)
        found = index.radius(y, 0.003 * width**0.5, return_distances=True)
        return index.knn(y, 2, return_distances=True), by_index(found)

    compare(search, [], [points[:40], points[40:]], most_waits=2, tolerance=0)


def test_distances_that_overflow_or_vanish():
    points = np.float32([[3e38], [-3e38], [0], [1e-30], [0]])

    def search(x):
        return ops.knn_search(x, x, 5, ignore_query_point=True, return_distances=True)

    compare(search, [], [points], most_waits=2, tolerance=0)


@pytest.mark.parametrize(
    ("metric", "apart", "size"), [("L2", False, None), ("L1", True, 90), ("Linf", False, 300)]
)
def test_radius_searches(deep, metric, apart, size):
    def search(x, y, radii, *splits):
        options = {"metric": metric, "ignore_query_point": apart, "return_distances": True, "size": size}
        if metric == "Linf":
            return by_index(ops.fixed_radius_search(x, y, 0.25, *splits, **options))
        return by_index(ops.radius_search(x, y, radii, *splits, normalize_distances=True, **options))

    arrays = [cloud(75), cloud(12, seed=1), np.arange(12) % 4 / 4, SPLITS, QUERY_SPLITS]
    compare(search, [], arrays, most_waits=size is None)


@pytest.mark.parametrize(("points", "queries"), [(0, 2), (2, 0), (0, 0)])
def test_empty_clouds(points, queries):
    def search(x, y):
        return ops.knn_search(x, y, 2, ignore_query_point=True), ops.fixed_radius_search(x, y, 1.0, size=2)

    compare(search, [], [cloud(points), cloud(queries)], most_waits=2)


def test_a_search_reads_few_tiles(monkeypatch):
    """Even where the points coincide, and among queries that are far from one another."""
    points = np.random.default_rng(0).random((1000, 2), np.float32)
    points[:500] = points[0]
    if DEVICE.startswith("cuda"):
        pytest.skip("only the interpreter can count")
    visits, step = [], nearest.next_tile
    monkeypatch.setattr(nearest, "next_tile", lambda *arguments: visits.append(0) or step(*arguments))
    compare(lambda *xs: ops.knn_search(*xs, 2), [], [points, points[[0, 900]]], most_waits=1)
    assert 0 < len(visits) <= 12  # of 32


def test_an_index_serves_both_sides():
    points, queries = torch.tensor(cloud(60)), torch.tensor(cloud(3, seed=1))
    here, moved = ops.SearchIndex(points), ops.SearchIndex(there(points))
    expected = here.knn(queries, 3)
    assert_close(here.knn(there(queries), 3), expected)
    assert_close(pickle.loads(pickle.dumps(moved)).knn(queries, 3), expected)
    # As `torch.func` brings it to the CPU's kernels.
    moved._cloud = moved._cloud._replace(tree=tree.Tree(*[x.cpu().numpy() for x in moved._cloud.tree]))
    torch.testing.assert_close(moved.knn(queries, 3), expected)
    torch.testing.assert_close(moved.radius(queries, 0.5), here.radius(queries, 0.5))


def test_counting_stops_when_no_gpu_could_hold_the_list(monkeypatch):
    monkeypatch.setattr(within, "_HOPELESS", 0)
    x = there(cloud(3))
    assert ops.fixed_radius_search(x, x, 9.0).neighbors_row_splits.tolist() == [0] * 4


BAD = {
    "found 6 neighbours, but size is 5": lambda x: ops.knn_search(x, x, 2, size=5),
    "found 9 neighbours, but size is 4": lambda x: ops.fixed_radius_search(x, x, 9.0, size=4),
    r"radii\[1\] must be 0 or more": lambda x: ops.radius_search(x, x, there(np.array([1, np.nan, 1]))),
    "radius must be 0 or more, got -1": lambda x: ops.fixed_radius_search(x, x, -1.0),
    r"points_row_splits\[1\] is 9": lambda x: ops.SearchIndex(x, there(np.array([0, 9]))),
    "points_row_splits must run from 0 to 3": lambda x: ops.SearchIndex(x, [0, 9]),
    "row_splits must end at": lambda x: ops.reduce_subarrays_sum(x + 1, there(np.array([0, 2]))),
    "must end at the list's length": lambda x: ops.ragged_to_dense(x, there(np.array([0, 9])), 9, 0),
    r"row_splits\[2\] is 1": lambda x: ops.reduce_subarrays_sum(x, there(np.array([0, 9, 1, 3]))),
    "has 0 offsets": lambda x: ops.reduce_subarrays_sum(x, there(np.zeros(0, int))),
    r"index\[1\] is 7": lambda x: ops.invert_neighbors_list(3, there(np.array([0, 7])), [0, 2]),
    "num_points is 0": lambda x: ops.invert_neighbors_list(0, there(np.array([0])), [0, 1]),
    "cannot hold default_value": lambda x: ops.ragged_to_dense(x.int(), [0, 3], 4, there(np.array(0.5))),
    "default_value is 0.5": lambda x: ops.ragged_to_dense(x.int(), [0, 3], 4, 0.5),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_values_are_reported(message):
    with pytest.raises(ArgumentError, match=message):  # noqa: PT012
        BAD[message](there(cloud(3)))
        faults.settle()


def test_splits_must_be_integers():
    with pytest.raises(DTypeError, match="points_row_splits must hold integers"):
        ops.SearchIndex(there(cloud(3)), there(np.float32([0, 3])))


ROWS = np.array([0, 0, 3, 4, 4, 37, 40])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("shape", [(), (2, 65), (0,)], ids=str)
def test_row_sums_with_a_hub_and_padding(monkeypatch, dtype, shape):
    monkeypatch.setattr(segments, "_LEAST_SHIFT", 2)
    values = (np.random.default_rng(0).standard_normal((43, *shape)) * 9).astype(dtype)
    values[40:] = 0
    compare(ops.reduce_subarrays_sum, [], [values, ROWS[[0, 1, 2, 5, 6]] if shape else ROWS])


@pytest.mark.parametrize("dtype", [np.float16, np.uint16, np.bool])
def test_inverted_and_dense_lists(dtype):
    index = np.append(np.random.default_rng(0).integers(9, size=40), [-1, -1]).astype(np.int32)
    attributes = np.arange(84).reshape(42, 2).astype(dtype)

    def both(index, splits, attributes):
        inverse = ops.invert_neighbors_list(11, index, splits, attributes)
        dense = ops.ragged_to_dense(index, splits, 4, -1), ops.ragged_to_dense(attributes[:40], splits, 2, 1)
        return inverse, dense

    compare(both, [], [index, ROWS, attributes])


def test_empty_lists():
    def all_three(index, splits):
        dense = ops.ragged_to_dense(index, splits, 2, 5)
        return ops.invert_neighbors_list(0, index, splits), ops.reduce_subarrays_sum(index, splits), dense

    for rows in (1, 3):
        compare(all_three, [], [np.zeros(0, np.int64), np.zeros(rows, np.int32)])


def test_a_ragged_tensor_stays_on_the_device():
    values = there(cloud(3))
    with waits() as found:
        rows = ops.RaggedTensor.from_row_splits(values, [0, 1, 3])
        doubled = rows + rows
    assert found == []
    assert_close([y for y in doubled], [2 * torch.tensor(x) for x in np.split(cloud(3), [1])])  # noqa: C416
    with pytest.raises(ArgumentError, match="must run from 0 to 3"):
        ops.RaggedTensor.from_row_splits(values, there(np.array([0, 2])))
