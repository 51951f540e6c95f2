import numpy as np
import pytest
import torch

import nervure as nv
from nervure.errors import ArgumentError


def pairs(g):
    return list(zip(*(ends.tolist() for ends in g.edges()), strict=True))


def nearest(x, k, first=0, skip=0):
    order = torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist").argsort(1)[:, skip : k + skip]
    return [(first + u, first + v) for v, row in enumerate(order.tolist()) for u in row]


@pytest.fixture
def x():
    return torch.from_numpy(np.random.default_rng(0).integers(-4096, 4096, (60, 9)) / 4096)


def test_knn_edges_run_from_neighbour_to_point_however_far_from_the_origin(x):
    assert pairs(nv.graph.knn_graph(x + 2**20, 4)) == nearest(x, 4)
    assert pairs(nv.graph.knn_graph(x, 4, "kd-tree", exclude_self=True)) == nearest(x, 4, skip=1)
    assert pairs(nv.graph.knn_graph(x, 4, dist="cosine")) == nearest(x / x.norm(dim=1, keepdim=True), 4)


def test_sets_stay_apart_and_the_smallest_limits_k(x):
    assert pairs(nv.graph.knn_graph(x.view(2, 30, 9), 3)) == nearest(x[:30], 3) + nearest(x[30:], 3, 30)
    assert pairs(nv.graph.segmented_knn_graph(x, 5, [2, 58])) == nearest(x[:2], 2) + nearest(x[2:], 2, 2)


def test_a_point_among_its_copies_is_its_own_neighbour_unless_excluded():
    same = np.zeros((5, 2))
    assert {(v, v) for v in range(5)} <= set(pairs(nv.graph.knn_graph(same, 2)))
    others = pairs(nv.graph.knn_graph(same, 2, exclude_self=True))
    assert len(others) == 10
    assert all(u != v for u, v in others)


@pytest.mark.parametrize(("p", "r"), [(2, 1.7), (1, 4.2), pytest.param(3, 1.3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("self_loop", [False, True])
def test_radius_graph_and_the_gradient_of_its_distances_match_cdist(x, p, r, self_loop):
    x.requires_grad_()
    table = torch.cdist(x, x, p, compute_mode="donot_use_mm_for_euclid_dist")
    expected = torch.nonzero((table <= r) & (~torch.eye(60, dtype=bool) | self_loop), as_tuple=True)

    g, distances = nv.graph.radius_graph(x, r, p, self_loop, get_distances=True)

    assert g.num_edges() > 100
    torch.testing.assert_close(g.edges(), expected)
    torch.testing.assert_close(distances[:, 0], table[expected])
    torch.testing.assert_close(*(torch.autograd.grad(d.sum(), x) for d in (distances, table[expected])))


def test_the_sampler_starts_where_asked_or_at_random():
    line = np.array([[[0.0], [1], [7], [3], [12]]])
    sample = nv.graph.geometry.farthest_point_sampler

    np.testing.assert_array_equal(sample(line, 3, start_idx=2), np.array([[2, 0, 4]]), strict=True)
    assert set(sample(line.repeat(100, 0), 1)[:, 0]) == set(range(5))
    with pytest.raises(ArgumentError, match=r"start_idx\[0\] is 5"):
        sample(line, 3, start_idx=5)


def test_bad_points_and_sets_are_named(x):
    with pytest.raises(ArgumentError, match="all 60 points"):
        nv.graph.segmented_knn_graph(x, 2, [10, 10])
    x[7, 1] = np.nan
    with pytest.raises(ArgumentError, match="point 7"):
        nv.graph.knn_graph(x, 2)
