"""Random walks, the samplers that count their visits, and negative pairs."""

import math
from collections import Counter
from itertools import pairwise, product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nervure as nv
from nervure.errors import ArgumentError, DTypeError, TooLargeError
from nervure.graph import graph, heterograph
from nervure.graph.sampling import (
    PinSAGESampler,
    RandomWalkNeighborSampler,
    global_uniform_negative_sampling,
    node2vec_random_walk,
    pack_traces,
    random_walk,
)
from tests.graph.sampling.checks import array, assert_distributed, frameworks, shop, tangle

EDGES = [(0, 1), (1, 0), (1, 2), (1, 3), (2, 0), (0, 3), (1, 2), (3, 1), (1, 4), (2, 2)]  # 4 is a dead end
WEIGHTS = [2.0, 1.0, 1.0, 3.0, 1.0, 1.0, 2.0, 1.0, 1.0, 0.0]
WALKS = 40000


def maze(nodes=5):
    g = graph(EDGES, num_nodes=nodes)
    g.edata["w"] = np.array(WEIGHTS, np.float32)
    return g


def paths(weights, halts, p=1, q=1):
    """The probability of each sequence of edge ids from node 0, padded with -1."""
    found = {(): 1.0}
    for halt in halts:
        before, found = found, Counter()
        for path, chance in before.items():
            last, node = EDGES[path[-1]] if path else (None, 0)
            ways = {
                e: weights[e] for e, (u, _) in enumerate(EDGES) if u == node and weights[e] and -1 not in path
            }
            for e in ways if path else ():
                ways[e] /= p if EDGES[e][1] == last else 1 if (EDGES[e][1], last) in EDGES else q
            found[*path, -1] += chance * (halt if ways else 1)
            for e, weight in ways.items():
                found[*path, e] += chance * (1 - halt) * weight / sum(ways.values())
    return found


def assert_follow(traces, eids):
    src, dst = np.array(EDGES).T
    assert (traces[:, 1:] == np.where(eids < 0, -1, dst[eids])).all()
    assert (traces[:, :-1] == src[eids])[eids >= 0].all()


@pytest.mark.parametrize("prob", [None, "w"])
@pytest.mark.parametrize("restart", [None, 0.25, torch.tensor([0, 0.5, 0.125]), [0.25, 1, 0]], ids=str)
def test_walks_have_the_stated_distribution(prob, restart):
    traces, eids, types = random_walk(
        maze(), [0] * WALKS, length=3, prob=prob, restart_prob=restart, return_eids=True
    )
    halts = np.broadcast_to(0 if restart is None else restart, 3).tolist()
    assert_distributed(map(tuple, eids.tolist()), paths(WEIGHTS if prob else [1] * 10, halts))
    assert_follow(traces, eids)
    assert types.tolist() == [0] * 4


@pytest.mark.parametrize("prob", [None, "w"])
@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 4), (4, 0.5), (20, 10)])
def test_node2vec_has_the_stated_distribution(p, q, prob):
    traces, eids = node2vec_random_walk(maze(), [0] * WALKS, p, q, 3, prob, return_eids=True)
    assert_distributed(map(tuple, eids.tolist()), paths(WEIGHTS if prob else [1] * 10, [0] * 3, p, q))
    assert_follow(traces, eids)


@pytest.mark.parametrize("prob", [None, "w"])
def test_node2vec_is_exact_when_nearly_every_step_is_refused(prob):
    g = graph([(0, 1), (1, 2), (1, 3), (1, 4), (2, 0)])  # no way back, which the bias all but demands
    g.edata["w"] = np.array([1.0, 1, 2, 3, 1])
    ends = node2vec_random_walk(g, [0] * 5000, 1e-200, 2, 2, prob)[:, 2]
    assert_distributed(ends, {2: 1, 3: 1, 4: 1.5} if prob else {2: 2, 3: 1, 4: 1})


@pytest.mark.parametrize("nodes", [5, 10**6])
@pytest.mark.parametrize("scale", [1e-310, 5e307])
def test_the_scale_of_the_weights_does_not_matter(scale, nodes):
    g = maze(nodes)
    g.edata["w"] = np.array(WEIGHTS) * scale
    _, eids, _ = random_walk(g, [0] * 3000, length=3, prob="w", return_eids=True)
    assert_distributed(map(tuple, eids.tolist()), paths(WEIGHTS, [0] * 3))


def test_few_weighted_walks_in_a_large_graph_need_no_table():
    def walked(nodes):
        nv.manual_seed(1)
        return random_walk(maze(nodes), [0] * 2000, length=3, prob="w")[0].tolist()

    assert walked(5) == walked(10**6)
    _, eids = node2vec_random_walk(maze(2 * 10**6), [0] * 10000, 0.5, 2, 3, "w", return_eids=True)
    assert_distributed(map(tuple, eids.tolist()), paths(WEIGHTS, [0] * 3, 0.5, 2))


@frameworks
def test_a_metapath_changes_type_at_each_step(framework):
    g, path = shop(framework=framework, idtype="int32"), ["knows", "knows", "buys", "sold"]
    traces, eids, types = random_walk(g, list(range(20)), metapath=path, return_eids=True)
    assert traces.dtype == eids.dtype == types.dtype == g.idtype
    assert [g.ntypes[i] for i in types.tolist()] == ["user", "user", "user", "item", "user"]
    for etype, (u, v), e in zip(path, pairwise(array(traces).T), array(eids).T, strict=True):
        src, dst = map(array, g.edges(etype=etype))
        assert (e >= 0).tolist() == np.isin(u, src).tolist()
        assert (u == src[e])[e >= 0].all()
        assert (v == np.where(e < 0, -1, dst[e])).all()


@frameworks
def test_traces_pack(framework):
    g = graph(([1, 2], [0, 0]), framework=framework)
    packed = pack_traces(*random_walk(g, [1, 0, 2], length=2))
    assert [x.tolist() for x in packed] == [[1, 0, 0, 2, 0], [0] * 5, [2, 1, 2], [0, 2, 3]]
    assert type(packed[0]) is type(g.nodes())


def test_no_walks_and_no_steps():
    assert random_walk(maze(), [], length=3)[0].shape == (0, 4)
    assert random_walk(maze(), [2, 4], length=0)[0].tolist() == [[2], [4]]
    assert node2vec_random_walk(graph([], num_nodes=2), [1], 1, 1, 2).tolist() == [[1, -1, -1]]


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: random_walk(maze(), [0]), DTypeError, "length must be an integer"),
        (lambda: random_walk(maze(), [0], length=10**13), TooLargeError, "steps"),
        (lambda: random_walk(shop(), [0], length=2), ArgumentError, "Pass a metapath"),
        (lambda: random_walk(shop(), [0], metapath=["buys", "knows"]), ArgumentError, "does not start where"),
        (lambda: random_walk(shop(), [15], metapath=["sold"]), ArgumentError, "there are 9 'item' nodes"),
        (lambda: random_walk(shop(), [0], metapath="buys"), DTypeError, "list of one or more"),
        (lambda: random_walk(maze(), [0], length=3, restart_prob=[0, 0]), ArgumentError, "restart_prob"),
        (lambda: random_walk(maze(), [0], length=3, restart_prob=math.nan), ArgumentError, "restart_prob"),
        (lambda: node2vec_random_walk(maze(), [0], 0, 1, 2), ArgumentError, "p and q"),
        (lambda: node2vec_random_walk(shop(), [0], 1, 1, 2), ArgumentError, "one node type"),
        (lambda: pack_traces(np.zeros((2, 3), int), np.zeros(2, int)), ArgumentError, "types"),
        (lambda: RandomWalkNeighborSampler(shop(), 1, 0, 1, 1, ["buys"]), ArgumentError, "must end at"),
        (lambda: RandomWalkNeighborSampler(maze(), 1, 2, 1, 1), ArgumentError, "termination_prob"),
        (lambda: PinSAGESampler(shop(), "item", "tag", 1, 0, 1, 1), ArgumentError, "and back"),
        (lambda: global_uniform_negative_sampling(maze(), -1), ArgumentError, "num_samples"),
        (lambda: global_uniform_negative_sampling(maze(), 10**13, replace=True), TooLargeError, "pairs"),
    ],
)
def test_bad_arguments_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_pinsage_counts_visits_and_keeps_the_commonest():
    users, items = [0, 0, 1, 1, 1, 2], [0, 1, 0, 1, 2, 3]
    g = heterograph({("u", "a", "i"): (users, items), ("i", "b", "u"): (items, users)}, {"u": 3, "i": 5})
    bought = np.zeros((3, 5))
    bought[users, items] = 1
    step = (bought / np.maximum(bought.sum(0), 1)).T @ (bought / bought.sum(1, keepdims=True))
    expected = 20000 * (step + 0.75 * step @ step)

    found = PinSAGESampler(g, "i", "u", 2, 0.25, 20000, 5)([2, 4, 3, 0])
    counts = np.zeros((5, 5))
    counts[found.edges()[::-1]] = found.edata["weights"]
    assert (found.ntypes, found.num_nodes()) == (["i"], 5)
    assert (abs(counts - expected) <= 5 * np.sqrt(2 * expected))[[0, 2, 3, 4]].all()
    assert not counts[1].any()
    assert sorted(PinSAGESampler(g, "i", "u", 2, 0.25, 20000, 2)([0]).edges()[0]) == [0, 1]
    assert PinSAGESampler(g, "i", "u", 2, 0.25, 5, 2)([]).num_edges() == 0


@pytest.mark.parametrize("loops", [False, True])
def test_negative_pairs_are_uniform_among_the_non_edges(loops):
    free = {
        pair: 1 for pair in product(range(5), repeat=2) if pair not in EDGES and (loops or len(set(pair)) > 1)
    }
    g = maze()
    assert_distributed(zip(*global_uniform_negative_sampling(g, 5000, not loops, True), strict=True), free)
    calls = [global_uniform_negative_sampling(g, 3, not loops) for _ in range(300)]
    assert_distributed([pair for call in calls for pair in zip(*call, strict=True)], free)


@given(st.integers(0, 6), st.integers(0, 80), st.integers(0, 50))
def test_negative_pairs_are_distinct_and_run_out_only_with_the_graph(nodes, edges, count):
    g = tangle(nodes, edges if nodes else 0, seed=edges)
    free = {(u, v) for u, v in product(range(nodes), repeat=2) if u != v} - {*zip(*g.edges(), strict=True)}
    pairs = [*zip(*global_uniform_negative_sampling(g, count), strict=True)]
    assert len(pairs) == len(free.intersection(pairs)) == min(count, len(free))


def test_equal_ids_of_two_types_are_no_loop():
    g = heterograph({("a", "r", "b"): ([0, 0], [1, 2]), ("b", "s", "a"): ([0], [0])}, {"a": 2, "b": 3})
    pairs = zip(*global_uniform_negative_sampling(g, 9, etype="r"), strict=True)
    assert sorted(pairs) == [(0, 0), (1, 0), (1, 1), (1, 2)]
