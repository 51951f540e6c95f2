"""The ops of PointNet++, the model, the layers and the graphs of points, on the device as on the CPU."""

import copy

import numpy as np
import pytest
import torch

import nervure as nv
from nervure import points as ops
from nervure._device import faults
from nervure.errors import ArgumentError
from nervure.points._gpu import farthest, interpolation, pointnet, segments
from tests.gpu.device import DEVICE, assert_close, compare, there, waits


def clouds(count, width=3, dtype=np.float32):
    """On a lattice, so that distances tie and points coincide; and some are not finite."""
    points = (np.random.default_rng(count).integers(0, 4, (2, count, width)) / 4).astype(dtype)
    points[0, ::7, 0], points[1, 1::9, -1] = np.nan, np.inf
    return points


@pytest.fixture(params=["scan", "tree"])
def route(request, monkeypatch):
    if request.param == "tree":
        monkeypatch.setattr(pointnet, "_MOST_POINTS", -1)


@pytest.mark.parametrize(("count", "radius", "k"), [(40, 0.5, 5), (3, np.inf, 35), (3, 0.0, 1), (0, 1.0, 2)])
def test_ball_query(route, count, radius, k):
    compare(lambda *xs: ops.ball_query(*xs, radius, k), [], [clouds(count), clouds(9 if count > 9 else 2)])


@pytest.mark.parametrize(("count", "dtype"), [(40, np.float32), (3, np.float64), (0, np.float32)])
def test_three_nn(route, count, dtype):
    points = clouds(count, dtype=dtype)
    points[1, 2:3] = np.finfo(dtype).max
    compare(ops.three_nn, [], [clouds(9 if count > 9 else 3, dtype=dtype), points], tolerance=0)


@pytest.mark.parametrize(
    ("count", "width", "held"), [(40, 3, True), (5, 2, True), (1, 1, True), (70, 3, False), (5, 5, False)]
)
def test_farthest_points(monkeypatch, count, width, held):
    monkeypatch.setattr(farthest, "_HELD_BYTES", held << 15)
    monkeypatch.setattr(farthest, "_STEP", 8)
    monkeypatch.setattr(farthest, "_MOST_TILES", 8)
    compare(lambda x: ops.furthest_point_sampling(x, 9), [], [clouds(count, width)])


def test_farthest_points_from_a_seed():
    compare(lambda x: nv.graph.geometry.farthest_point_sampler(x, 3, seed=4), [], [clouds(9, dtype=float)])
    compare(lambda x: ops.furthest_point_sampling(x, 0), [], [clouds(0)])


@pytest.mark.parametrize(("channels", "targets"), [(9, 20), (0, 2), (2, 0)])
def test_three_interpolate_with_a_hub(monkeypatch, channels, targets):
    monkeypatch.setattr(interpolation, "_POINTS", 16)
    monkeypatch.setattr(segments, "_LEAST_SHIFT", 2)
    rng = np.random.default_rng(0)
    tables = [rng.choice([0, 3, 3, 3, 4], (2, targets, 3)).astype(np.int32), rng.random((2, targets, 3), "f")]
    compare(ops.three_interpolate, [rng.random((2, channels, 6))], tables)


@pytest.mark.parametrize("training", [False, True])
def test_devoxelization(monkeypatch, training):
    monkeypatch.setattr(interpolation, "_POINTS", 4)
    rng = np.random.default_rng(0)

    def sampled(grid, coords):
        out, index, weights = ops.trilinear_devoxelize_forward(3, training, coords, grid)
        return out, index, weights

    compare(sampled, [rng.random((2, 2, 3, 3, 3))], [rng.choice(np.float32([0, 0.3, 1, 1.9, 2]), (2, 3, 6))])


BAD = {
    "from 0 to 1, but its element 2": lambda x: ops.trilinear_devoxelize(
        x, x.new_ones(1, 1, 2, 2, 2), 2, True
    ),
    r"indices.flat\[3\] is 3": lambda x: ops.three_interpolate(x, x.int(), x),
    r"indices.flat\[2\] is 2": lambda x: ops.three_interpolate_grad(x, x.int(), x, 2),
    r"start_idx\[0\] is 3": lambda x: nv.graph.geometry.farthest_point_sampler(x, 2, 3),
    "nothing to sample": lambda x: ops.furthest_point_sampling(x[:, :0], 2),
    "at least one column": lambda x: ops.three_nn(x[..., :0], x[..., :0]),
    "radius must be 0 or more": lambda x: ops.ball_query(x, x, -x[0, 0, 1], 2),
    "point 0 of x is not finite": lambda x: nv.graph.knn_graph(1 / x, 2),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_values_are_reported(message):
    with pytest.raises(ArgumentError, match=message):  # noqa: PT012
        BAD[message](there(torch.arange(9.0).view(1, 3, 3)))
        faults.settle()


@pytest.mark.parametrize("exclude_self", [False, True])
def test_knn_graphs(exclude_self):
    points = np.random.default_rng(0).random((9, 2), np.float32)
    points[:4] = points[0]  # too many to fit in one another's rows

    def edges(x, sizes):
        g = nv.graph.segmented_knn_graph(x, 2, sizes, dist="cosine", exclude_self=exclude_self)
        return g.edges(), g.batch_num_edges()

    compare(edges, [], [points, np.array([5, 4])], most_waits=None)


def test_a_radius_graph_in_another_norm():
    def graph(x):
        g, lengths = nv.graph.radius_graph(x, 0.5, p=3, get_distances=True)
        return lengths, g.edges()

    compare(graph, [np.random.default_rng(0).random((9, 2))], most_waits=None)


def test_the_layers():
    def outputs(x, points):
        rows = ops.RaggedTensor.from_row_splits(points, [0, 2, 5])
        layers = nv.torch.nn
        found = layers.KNNSearch()(rows, rows, 2), layers.FixedRadiusSearch()(points, points, 0.5)
        return layers.VoxelPooling()(points, x, 0.5)[1], found

    compare(outputs, [np.arange(5.0)[:, None]], [clouds(5)[1]], most_waits=3)


@pytest.mark.parametrize("engine", ["torch", "nervure"])
def test_a_step_of_pointnet2_never_waits(engine):
    rng = np.random.default_rng(0)
    models, tensor = (nv.torch.models, torch.tensor) if engine == "torch" else (nv.models, nv.tensor)
    model = models.PointNet2(2, 3, widths=(4,), radius=0.6, neighbours=3)
    inputs = [tensor(rng.random((2, 8, width), np.float32)) for width in (3, 2)]

    def step(model, *inputs):
        scores = model(*inputs)
        (scores * scores).sum().backward()
        return [getattr(x, "_data", x) for x in (scores, *[p.grad for p in model.parameters()])]

    moved = copy.deepcopy(model).to(DEVICE), *[x.to(DEVICE) for x in inputs]
    with waits() as found:
        got = step(*moved)
    assert found == []
    # Batch norms over a few rows magnify rounding.
    assert_close(got, [torch.as_tensor(x) for x in step(model, *inputs)], 1e-3)
