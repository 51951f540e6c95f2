"""`sample_neighbors`, `select_topk` and `sample_labors`."""

import math
from collections import Counter
from itertools import combinations, permutations, product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nervure as nv
from nervure.errors import ArgumentError, DTypeError, MissingFieldError, NervureError, TooLargeError
from nervure.graph import EID, create_block, graph, sampling
from nervure.graph.sampling import sample_labors, sample_neighbors, select_topk
from tests.graph.sampling.checks import (
    assert_distributed,
    assert_edges_are_real,
    frameworks,
    shop,
    star,
    tangle,
)

WEIGHTS = [1.0, 0.0, 4.0, 2.0, 0.5, 3.0]


def draws(g, fanout, times=20000, **options):
    """A row of edge ids for each of `times` independent draws at node 0."""
    return sample_neighbors(g, np.zeros(times, int), fanout, **options).edata[EID].reshape(times, fanout)


def subsets(rows):
    return map(tuple, np.sort(rows).tolist())


@given(st.integers(0, 60), st.integers(-1, 70), st.booleans(), st.sampled_from(["in", "out"]), st.booleans())
def test_each_seed_gets_its_share_of_its_own_edges(edges, fanout, replace, edge_dir, weighted):
    g = tangle(12, edges * 10, seed=edges)
    seeds = np.random.default_rng(edges).permutation(12)[: edges % 13]
    part = sample_neighbors(g, seeds, fanout, edge_dir, "w" if weighted else None, replace)

    end, eids = int(edge_dir == "in"), part.edata[EID]
    open_edges = g.edata["w"] > 0 if weighted else np.ones(g.num_edges(), bool)
    degrees = np.bincount(g.edges()[end][open_edges], minlength=12) * np.isin(np.arange(12), seeds)
    expected = degrees if fanout < 0 else fanout * (degrees > 0) if replace else np.minimum(degrees, fanout)
    assert np.bincount(part.edges()[end], minlength=12).tolist() == expected.tolist()
    assert open_edges[eids].all()
    assert (replace and fanout >= 0) or len(set(eids)) == len(eids)
    assert_edges_are_real(part, g)


@frameworks
def test_features_and_ids_follow(framework):
    g = tangle(framework=framework, idtype="int32")
    part = g.sample_neighbors(g.nodes()[::2], 3)
    assert part.edata[EID].dtype == part.idtype == g.idtype
    assert part.edata["e"].tolist() == part.edata[EID].tolist()
    assert part.ndata["x"] is g.ndata["x"]
    bare = sample_neighbors(g, [0], 3, copy_ndata=False, copy_edata=False)
    assert (list(bare.ndata), list(bare.edata)) == ([], [EID])


def test_every_subset_is_as_likely():
    assert_distributed(subsets(draws(star(7), 3)), dict.fromkeys(combinations(range(7), 3), 1))


@pytest.mark.parametrize(("degree", "fanout"), [(64, 2), (65, 2), (64, 63), (70, 32), (70, 33), (70, 68)])
def test_short_and_long_rows_are_uniform(degree, fanout):
    rows = draws(star(degree), fanout, 30000)
    assert (np.diff(np.sort(rows)) > 0).all()
    # A random ordered pair from a uniform subset is a uniform pair.
    pairs = np.random.default_rng(0).permuted(rows, axis=1)[:, :2]
    assert_distributed(subsets(pairs), dict.fromkeys(combinations(range(degree), 2), 1))
    share = fanout / degree
    error = np.bincount(rows.ravel()) - len(rows) * share
    assert abs(error).max() < 5 * math.sqrt(len(rows) * share * (1 - share))


@pytest.mark.parametrize("prob", [None, "w"])
def test_draws_with_replacement_are_independent(prob):
    weights = WEIGHTS if prob else [1] * 6
    rows = draws(star(6, WEIGHTS), 2, prob=prob, replace=True)
    expected = {(a, b): weights[a] * weights[b] for a, b in product(range(6), repeat=2)}
    assert_distributed(map(tuple, rows.tolist()), expected)


@pytest.mark.parametrize("scale", [1, 1e-310, 4e307])
def test_weighted_draws_are_successive(scale):
    expected = Counter()
    for order in permutations(np.flatnonzero(WEIGHTS).tolist(), 3):
        left = [sum(WEIGHTS) - sum(WEIGHTS[i] for i in order[:turn]) for turn in range(3)]
        expected[tuple(sorted(order))] += math.prod(WEIGHTS[i] for i in order) / math.prod(left)
    g = star(6, np.array(WEIGHTS) * scale)
    assert_distributed(subsets(draws(g, 3, prob="w")), expected)
    assert_distributed(draws(g, 1, prob="w", replace=True).ravel(), dict(enumerate(WEIGHTS)))


@pytest.mark.parametrize(
    "weights",
    [
        np.array([True, False, True, True]),
        np.array([[2, 9], [0, 9], [2, 9], [2, 9]], np.uint8)[:, :1],
        torch.tensor([1, 0, 1, 1], dtype=torch.bfloat16),
        torch.tensor([1.0, 0, 1, 1], dtype=torch.float64, requires_grad=True),
        nv.tensor([1.0, 0, 1, 1]),
    ],
    ids=["mask", "strided column", "bfloat16", "with gradient", "Tensor"],
)
def test_weights_of_any_kind_are_read_and_left_alone(weights):
    g, before = star(4), weights.tolist()
    g.edata["w"] = weights
    assert_distributed(subsets(draws(g, 2, 3000, prob="w")), {(0, 2): 1, (0, 3): 1, (2, 3): 1})
    assert weights.tolist() == before


def test_calls_are_independent_and_follow_the_seed():
    g = star(4)

    def calls():
        nv.manual_seed(5)
        return [sample_neighbors(g, [0], 1).edata[EID][0] for _ in range(600)]

    first = calls()
    assert first == calls()
    assert_distributed(
        zip(first[::2], first[1::2], strict=True), dict.fromkeys(product(range(4), repeat=2), 1)
    )


def test_excluded_edges_are_dropped_after_the_draw():
    eids = sample_neighbors(star(10), np.zeros(5000, int), 2, exclude_edges=[0, 1, 2, 3, 4, 4]).edata[EID]
    assert_distributed(eids, dict.fromkeys(range(5, 10), 1))
    assert abs(len(eids) - 5000) < 250


def test_several_types():
    g = shop()
    g.edges["knows"].data["w"] = np.arange(60) % 2
    fanouts = {"buys": 2, ("item", "sold", "user"): 0, "knows": -1}
    part = sample_neighbors(
        g, {"item": [3, 1], "user": np.arange(20)}, fanouts, prob="w", exclude_edges={"knows": [1]}
    )
    assert part.in_degrees(etype="buys").tolist() == [0, 2, 0, 2, 0, 0, 0, 0, 0]
    assert part.num_edges("sold") == 0
    assert sorted(part.edges["knows"].data[EID]) == list(range(3, 60, 2))
    for etype in g.etypes:
        assert_edges_are_real(part, g, etype=etype)


def test_a_block_is_sampled_at_the_side_that_is_meant():
    block = create_block(([0, 4, 4], [1, 1, 0]))
    assert sample_neighbors(block, [1], -1).edata[EID].tolist() == [0, 1]
    assert sample_neighbors(block, [4], -1, "out").edata[EID].tolist() == [1, 2]


@pytest.mark.parametrize("bad", [[3], [3, 100000000], [-1]])
@pytest.mark.parametrize(
    "call",
    [
        lambda g, ids: sample_neighbors(g, ids, 1),
        lambda g, ids: sample_neighbors(g, [0], 1, exclude_edges=ids),
        lambda g, ids: sample_labors(g, ids, 1),
        lambda g, ids: select_topk(g, 1, "w", ids),
        lambda g, ids: sampling.random_walk(g, ids, length=2),
        lambda g, ids: sampling.node2vec_random_walk(g, ids, 1, 1, 2),
        lambda g, ids: sampling.RandomWalkNeighborSampler(g, 1, 0.5, 1, 1)(ids),
    ],
)
def test_a_seed_that_is_not_a_node_is_named(call, bad):
    g = graph(([0, 1, 2], [1, 2, 0]))
    g.edata["w"] = np.ones(3)
    with pytest.raises(NervureError, match=rf"\[0\] is {bad[0]}, but there are 3"):
        call(g, bad)
    assert sample_neighbors(g, [2], 1).edata[EID].tolist() == [1]


@pytest.mark.parametrize("bad", [np.nan, -1.0, np.inf])
@pytest.mark.parametrize(
    "call",
    [
        lambda g: sample_neighbors(g, [0], 1, prob="w"),
        lambda g: sample_neighbors(g, [0], -1, prob="w", replace=True),
        lambda g: sample_labors(g, [0], 1, prob="w"),
        lambda g: sampling.random_walk(g, [2], length=1, prob="w"),
        lambda g: sampling.random_walk(g, [2] * 500, length=1, prob="w"),
        lambda g: sampling.node2vec_random_walk(g, [2], 1, 2, 1, prob="w"),
    ],
)
def test_a_bad_weight_is_named(call, bad):
    with pytest.raises(ArgumentError, match=f"'w' is {bad} at edge 1"):
        call(star(300, [1, bad, *[1] * 298]))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: sample_neighbors([(0, 1)], [0], 1), DTypeError, "must be a Graph"),
        (lambda: sample_neighbors(star(3), [0], -2), ArgumentError, "fanout must be -1 or more"),
        (lambda: sample_neighbors(star(3), [0], 1.5), DTypeError, "fanout must be an integer"),
        (lambda: sample_neighbors(star(3), [0.0], 1), DTypeError, "nodes must hold integers"),
        (lambda: sample_neighbors(star(3), [0], 1, "both"), ArgumentError, "edge_dir"),
        (lambda: sample_neighbors(star(3), [0], 1, prob="p"), MissingFieldError, "prob is 'p'"),
        (lambda: sample_neighbors(star(3), [0], 1, prob=np.ones(3)), DTypeError, "must name an edge feature"),
        (lambda: sample_neighbors(star(3, np.ones((3, 2))), [0], 1, prob="w"), ArgumentError, "one number"),
        (lambda: sample_neighbors(star(3, ["a", "b", "c"]), [0], 1, prob="w"), DTypeError, "numbers"),
        (lambda: sample_neighbors(star(3), [0] * 8, 2**61, replace=True), TooLargeError, "sampled edges"),
        (lambda: sample_neighbors(shop(), [0], 1), ArgumentError, "dict by node type"),
        (lambda: sample_neighbors(shop(), {"user": [0]}, {"buys": 1}), ArgumentError, "no value for"),
        (lambda: select_topk(star(2, [1, np.nan]), 1, "w"), ArgumentError, "NaN at edge 1"),
        (lambda: sample_labors(star(2), [0], 1, seed2_contribution=0.5), ArgumentError, "random_seed"),
    ],
)
def test_bad_arguments_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_a_huge_fanout_costs_nothing():
    assert sample_neighbors(star(3), [0], 10**30).num_edges() == 3


@given(st.integers(0, 300), st.integers(-1, 20), st.booleans(), st.sampled_from(["in", "out"]))
def test_topk_is_the_start_of_a_stable_sort(edges, k, ascending, edge_dir):
    g = tangle(10, edges, seed=edges)
    g.edata["s"] = scores = np.random.default_rng(0).choice([-np.inf, -1, 0, 0.5, 2, 3, np.inf], edges)
    order = np.argsort(scores if ascending else -scores, kind="stable")
    ends = g.edges()[edge_dir == "in"][order]
    expected = [eid for node in range(10) for eid in order[ends == node][: None if k < 0 else k]]
    assert select_topk(g, k, "s", edge_dir=edge_dir, ascending=ascending).edata[EID].tolist() == expected


def stars(weights, copies):
    """Separate stars, whose centres are the first nodes."""
    size = len(weights) * copies
    g = graph((copies + np.arange(size), np.arange(size) // len(weights)))
    g.edata["w"] = np.tile(weights, copies)
    return g


def test_labor_keeps_each_edge_independently():
    part, (weights,) = sample_labors(stars([1] * 4, 20000), np.arange(20000), 1)
    kept = np.isin(np.arange(80000), part.edata[EID]).reshape(-1, 4)
    expected = {
        key: math.prod(1 / 4 if x else 3 / 4 for x in key) for key in product([False, True], repeat=4)
    }
    assert_distributed(map(tuple, kept.tolist()), expected)
    assert len(weights) == 0


def test_labor_seeds_share_their_neighbours():
    g = graph((np.tile(np.arange(2, 202), 2), np.repeat([0, 1], 200)))
    src, dst = sample_labors(g, [0, 1], 20)[0].edges()
    assert 5 < len(src[dst == 0]) < 40
    assert src[dst == 0].tolist() == src[dst == 1].tolist()
    again = [sample_labors(g, [0], 20, random_seed=seed)[0].edata[EID].tolist() for seed in (7, 7, 8)]
    assert again[0] == again[1] != again[2]


def test_weighted_labor_has_the_variance_of_a_uniform_draw():
    from scipy.optimize import brentq

    w, copies = np.array([1, 2, 3, 30, 1.5, 0]), 20000
    part, (weights,) = sample_labors(stars(w, copies), np.arange(copies), 3, prob="w")
    w, kinds = w[:5], part.edata[EID] % 6
    variance = w.sum() ** 2 * (1 / 3 - 1 / 5)
    c = brentq(lambda c: (w**2 * (1 / np.minimum(1, c * w) - 1)).sum() - variance, 1e-6, 10)
    chances = np.minimum(1, c * w)
    assert (abs(np.bincount(kinds) / copies - chances) <= 5 * np.sqrt(chances * (1 - chances) / copies)).all()
    shares, rows = (w / chances)[kinds], part.edges()[1]
    np.testing.assert_allclose(weights, shares / (np.bincount(rows, shares) / np.bincount(rows))[rows])


def test_importance_sampling_reaches_fewer_nodes():
    g = tangle(3000, 60000)
    reached = [
        len(set(sample_labors(g, np.arange(500), 5, importance_sampling=n, random_seed=1)[0].edges()[0]))
        for n in (0, 1, -1)
    ]
    assert len(set(sample_neighbors(g, np.arange(500), 5).edges()[0])) > reached[0] > reached[1] > reached[2]


def test_any_number_of_importance_rounds_ends():
    g = graph(np.random.default_rng(0).integers(20, size=(200, 2)).tolist())
    endless, settled = (
        sample_labors(g, np.arange(10), 3, importance_sampling=n, random_seed=1)[1][0] for n in (2**40, -1)
    )
    np.testing.assert_array_equal(endless, settled)
