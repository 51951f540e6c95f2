"""The samplers of `nervure.graph.dataloading`, and its loaders."""

import subprocess
import sys
import tracemalloc
from itertools import combinations, pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nervure as nv
from nervure.errors import ArgumentError, DTypeError, FileError, MissingExtraError
from nervure.graph import EID, NID, create_block, graph, ops, sampling
from nervure.graph import dataloading as dl
from tests.graph.sampling.checks import (
    array,
    assert_distributed,
    assert_edges_are_real,
    frameworks,
    shop,
    star,
    tangle,
)


@given(
    st.lists(st.integers(0, 49), max_size=20),
    st.lists(st.integers(-1, 5), min_size=1, max_size=3),
    st.booleans(),
)
def test_blocks_chain_from_the_inputs_to_the_seeds(seeds, fanouts, roomy):
    g = tangle()
    g.add_nodes(10**5 if roomy else 0)  # so many that the ids are hashed
    inputs, outputs, blocks = dl.NeighborSampler(fanouts).sample(g, seeds)
    assert outputs.tolist() == seeds
    for fanout, block in zip(fanouts[::-1], blocks[::-1], strict=True):
        sources, degrees = block.srcdata[NID].tolist(), g.in_degrees(outputs)
        assert block.is_block
        assert block.dstdata[NID].tolist() == sources[: len(outputs)] == outputs.tolist()
        assert sorted(sources[len(outputs) :]) == sorted({*g.edges()[0][block.edata[EID]]} - {*outputs})
        assert block.in_degrees().tolist() == (degrees if fanout < 0 else degrees.clip(0, fanout)).tolist()
        assert_edges_are_real(block, g, block.srcdata[NID], outputs)
        rebuilt = create_block(block.edges(), len(sources), len(outputs))
        assert [*map(list, block.adj_tensors("csc"))] == [*map(list, rebuilt.adj_tensors("csc"))]
        outputs = block.srcdata[NID]
    assert inputs.tolist() == outputs.tolist()


@frameworks
def test_full_blocks_give_the_whole_graphs_result(framework):
    g = tangle(framework=framework, idtype="int32")
    _, seeds, blocks = dl.MultiLayerFullNeighborSampler(2).sample(g, [7, 0, 49])
    x, whole = blocks[0].srcdata["x"], g.ndata["x"]
    for block in blocks:
        x, whole = ops.u_mul_e_sum(block, x, block.edata["e"]), ops.u_mul_e_sum(g, whole, g.edata["e"])
    assert x.tolist() == array(whole)[[7, 0, 49]].tolist()
    assert seeds.dtype == blocks[0].edata[EID].dtype == g.idtype


def test_gradients_reach_the_graphs_features():
    g = tangle(framework="torch")
    g.ndata["x"].requires_grad_()
    _, _, (block,) = dl.NeighborSampler([3]).sample(g, [0, 1, 2])
    ops.copy_u_sum(block, block.srcdata["x"]).sum().backward()
    assert g.ndata["x"].grad.tolist() == torch.bincount(g.edges()[0][block.edata[EID]], minlength=50).tolist()


def test_layers_draw_afresh_and_uniformly():
    _, _, blocks = dl.NeighborSampler([1, 2]).sample(star(4), np.zeros(5000, int))
    far, near = blocks[0].edata[EID], np.sort(blocks[1].edata[EID].reshape(-1, 2))
    expected = {(one, *two): 1 for one in range(4) for two in combinations(range(4), 2)}
    assert_distributed(zip(far, *near.T, strict=True), expected)


@pytest.mark.parametrize("options", [{"prob": "w"}, {"mask": "w", "replace": True}])
def test_blocks_follow_weights(options):
    _, _, (block,) = dl.NeighborSampler([1], **options).sample(star(3, [1, 0, 3]), np.zeros(2000, int))
    assert_distributed(block.edata[EID], {0: 1, 2: 3})
    assert "edge_weights" not in block.edata


def test_writing_to_returned_ids_changes_no_feature():
    inputs, _, (block,) = dl.NeighborSampler([-1]).sample(tangle(), [3])
    expected = inputs.tolist()
    inputs[:] = block.srcdata[NID][:] = 10**9
    assert block.srcdata["x"].tolist() == expected


@pytest.mark.parametrize("sampler", [dl.NeighborSampler, dl.LaborSampler])
def test_blocks_of_several_types(sampler):
    g = shop()
    inputs, outputs, blocks = sampler([2, {"buys": -1, "sold": 1, "knows": 0}]).sample(g, {"item": [4, 2]})
    assert {name: ids.tolist() for name, ids in outputs.items()} == {"item": [4, 2]}
    assert blocks[1].srctypes == blocks[1].dsttypes == sorted(inputs) == g.ntypes
    assert blocks[1].num_edges() == g.in_degrees([4, 2], etype="buys").sum()
    for name in g.ntypes:
        assert blocks[0].dstdata[NID][name].tolist() == blocks[1].srcdata[NID][name].tolist()
        assert blocks[0].srcdata["x"][name].tolist() == inputs[name].tolist()
    for block in blocks:
        for src, etype, dst in g.canonical_etypes:
            assert_edges_are_real(block, g, block.srcdata[NID][src], block.dstdata[NID][dst], etype)


def test_out_edges_come_reversed():
    g = shop()
    _, _, (block,) = dl.NeighborSampler([-1], "out").sample(g, {"user": [5]})
    items = block.srcdata[NID]["item"][block.edges(etype=("item", "buys", "user"))[0]]
    assert items.tolist() == g.successors(5, etype="buys").tolist() != []


@pytest.mark.parametrize(
    "sampler",
    [
        dl.NeighborSampler([5, 5]),
        dl.NeighborSampler([5, 5], prob="w"),
        dl.LaborSampler([5, 5]),
        dl.ShaDowKHopSampler([2]),
        dl.SAINTSampler("edge", 10),
        dl.as_edge_prediction_sampler(
            dl.NeighborSampler([5]), "self", negative_sampler=dl.negative_sampler.GlobalUniform(2)
        ),
    ],
    ids=lambda sampler: type(sampler).__name__,
)
def test_memory_follows_the_batch(sampler):
    count = 10**6
    g = graph((np.arange(count), (np.arange(count) + 1) % count))
    g.ndata["x"], g.edata["w"] = np.broadcast_to(1.0, (count, 10**5)), np.ones(count, np.float16)
    sampler.sample(g, [1, 2])
    nv.empty_cache()
    tracemalloc.start()
    try:
        sampler.sample(g, [5, 50000, 900000])
        assert tracemalloc.get_traced_memory()[1] < count / 10
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_a_seed_gives_the_same_draws_on_any_thread_count(framework):
    g, seeds = tangle(20000, 400000, framework=framework), np.arange(20000)

    def everything(threads):
        nv.set_num_threads(threads)
        nv.manual_seed(3)
        samplers = [
            dl.NeighborSampler([40, 5], prob=p, replace=r) for p in (None, "w") for r in (False, True)
        ]
        samplers.append(dl.LaborSampler([5]))
        blocks = [block for each in samplers for block in each.sample(g, seeds[::2], seeds[::7])[2]]
        found = [x for block in blocks for x in (*block.edges(), block.srcdata[NID], block.edata[EID])]
        for prob in (None, "w"):
            found.append(sampling.random_walk(g, seeds, length=4, prob=prob, restart_prob=0.1)[0])
            found.append(sampling.node2vec_random_walk(g, seeds, 2, 0.5, 4, prob))
        return [np.asarray(x).tobytes() for x in found]

    assert everything(1) == everything(2) == everything(5)


def test_labor_numbers_are_shared_between_layers_or_drift_between_batches():
    g = star(2000)

    def kept(sampler):
        return [set(block.edata[EID]) for block in sampler.sample(g, [0])[2]]

    first, second = kept(dl.LaborSampler([200, 200], layer_dependency=True))
    assert first == second
    first, second = kept(dl.LaborSampler([200, 200]))
    assert len(first & second) < 50
    slow = dl.LaborSampler([200], batch_dependency=8)
    batches = [kept(slow)[0] for _ in range(17)]
    assert all(140 < len(batch) < 260 for batch in batches)
    assert min(len(batches[i] & batches[i + 1]) for i in range(16)) > 120
    assert len(batches[0] & batches[8]) < 50
    repeats = [slow.set_seed(4) or kept(slow) for _ in range(2)]
    assert repeats[0] == repeats[1]
    block = dl.LaborSampler([200], importance_sampling=1).sample(g, [0])[2][0]
    np.testing.assert_allclose(
        block.edata["edge_weights"], np.ones(block.num_edges(), np.float32), strict=True
    )


@pytest.mark.parametrize(
    ("options", "hidden"),
    [
        ({}, []),
        ({"exclude": "self"}, [12, 1, 11]),
        ({"exclude": "reverse_id", "reverse_eids": 399 - np.arange(400)}, [12, 1, 11, 387, 398, 388]),
        ({"exclude": lambda eids: eids + 1}, [13, 2, 12]),
        ({"exclude": np.arange(100)}, range(100)),
    ],
)
def test_edge_batches(options, hidden):
    g = tangle()
    negatives = dl.negative_sampler.Uniform(2)
    sampler = dl.as_edge_prediction_sampler(dl.NeighborSampler([-1]), negative_sampler=negatives, **options)
    inputs, pairs, negative, (block,) = sampler.sample(g, np.array([12, 1, 11]))
    nodes = pairs.ndata[NID]
    # DGL sorts these ids when it excludes them, and so gives each edge another's label.
    assert pairs.edata[EID].tolist() == pairs.edata["e"].tolist() == [12, 1, 11]
    assert_edges_are_real(pairs, g, nodes, nodes)
    assert nodes.tolist() == negative.ndata[NID].tolist() == block.dstdata[NID].tolist()
    assert sorted(np.unique([*pairs.edges()[0], *pairs.edges()[1], *negative.edges()[1]])) == [
        *range(len(nodes))
    ]
    assert negative.edges()[0].tolist() == np.repeat(pairs.edges()[0], 2).tolist()
    assert set(block.edata[EID]) == set(g.in_edges(nodes, "eid")) - set(hidden)
    assert inputs.tolist() == block.srcdata[NID].tolist()


def test_edge_batches_of_several_types():
    g = shop()
    sampler = dl.as_edge_prediction_sampler(
        dl.NeighborSampler([-1]), "reverse_types", reverse_etypes={"buys": "sold", "sold": "buys"},
        negative_sampler=dl.negative_sampler.GlobalUniform(3),
    )  # fmt: skip
    _, pairs, negative, (block,) = sampler.sample(g, {"buys": [5, 2], "sold": [9]})
    nodes = pairs.ndata[NID]
    assert [negative.num_edges(etype) for etype in ("buys", "sold", "knows")] == [6, 3, 0]
    for src, etype, dst in g.canonical_etypes:
        assert_edges_are_real(pairs, g, nodes[src], nodes[dst], etype)
        u, v = negative.edges(etype=etype)
        assert not g.has_edges_between(nodes[src][u], nodes[dst][v], etype=etype).any()
        hidden = set() if etype == "knows" else {5, 2, 9}
        assert set(block.edges[etype].data[EID]) == set(g.in_edges(nodes[dst], "eid", etype=etype)) - hidden


def test_negative_destinations_are_uniform():
    src, dst = dl.negative_sampler.Uniform(1000)(shop(), {"buys": [3, 4]})["user", "buys", "item"]
    assert_distributed(dst, dict.fromkeys(range(9), 1))
    assert src.tolist() == np.repeat(shop().find_edges([3, 4], etype="buys")[0], 1000).tolist()


def assert_induced(part, g, hidden=()):
    nodes = part.ndata[NID]
    inside = np.flatnonzero(np.isin(g.edges(), nodes).all(0))
    assert sorted(part.edata[EID]) == sorted(part.edata["e"]) == sorted(set(inside) - set(hidden))
    assert part.ndata["x"].tolist() == nodes.tolist()
    assert_edges_are_real(part, g, nodes, nodes)


@pytest.mark.parametrize("hidden", [None, range(0, 400, 3)])
def test_shadow_is_induced_on_the_nodes_of_the_blocks(hidden):
    g = tangle()
    inputs, seeds, part = dl.ShaDowKHopSampler([2, 3]).sample(g, [9, 4], hidden)
    nv.manual_seed(0)
    assert inputs.tolist() == dl.NeighborSampler([2, 3]).sample(g, [9, 4], hidden)[0].tolist()
    assert (seeds.tolist(), part.ndata[NID].tolist()) == ([9, 4], inputs.tolist())
    assert_induced(part, g, hidden or ())


@pytest.mark.parametrize(
    ("mode", "budget", "expected"),
    [
        ("node", 1, {(0,): 3, (1,): 1, (2,): 1, (3,): 1}),
        ("edge", 1, {(0, 1): 1 / 3 + 1, (0, 2): 1 / 3 + 1 / 2, (0, 3): 1 / 3 + 1, (1, 2): 1 + 1 / 2}),
        ("walk", (1, 1), {(0, 1): 1, (0, 2): 1, (0, 3): 1, (1, 2): 3, (2,): 3, (3,): 3}),
    ],
)
def test_saint_has_the_stated_distribution(mode, budget, expected):
    g, sampler = graph([(0, 1), (0, 2), (0, 3), (1, 2)]), dl.SAINTSampler(mode, budget)
    assert_distributed([tuple(sampler.sample(g, None).ndata[NID]) for _ in range(1200)], expected)
    assert sampler.sample(graph([]), None).num_nodes() == 0
    assert_induced(dl.SAINTSampler(mode, (9, 2) if mode == "walk" else 20).sample(tangle(), None), tangle())


def test_clusters_are_the_communities(tmp_path, monkeypatch):
    pytest.importorskip("pymetis")
    g = graph([(u, v) for u in range(60) for v in range(u, 60) if u % 3 == v % 3 or v == u + 1])
    g.ndata["x"], g.edata["e"] = np.arange(60), np.arange(g.num_edges())

    def clusters(k=3, **options):
        return list(dl.DataLoader(g, range(k), dl.ClusterGCNSampler(g, k, **options)))

    parts = clusters(cache_path=tmp_path / "parts")
    assert sorted(part.ndata[NID].tolist() for part in parts) == [[*range(i, 60, 3)] for i in range(3)]
    assert_induced(dl.ClusterGCNSampler(g, 3).sample(g, [2, 0]), g)
    for part in clusters(2, balance_ntypes=g.nodes() % 3 == 0, mode="recursive"):
        assert 28 <= part.num_nodes() <= 32
        assert 9 <= (part.ndata[NID] % 3 == 0).sum() <= 11
    lopsided = graph([*combinations(range(20), 2), *pairwise(range(19, 100))])
    sizes = [
        dl.ClusterGCNSampler(lopsided, 2, balance_edges=True).sample(lopsided, [i]).num_nodes()
        for i in (0, 1)
    ]
    assert min(sizes) < 35
    with pytest.raises(FileError, match="cannot write"):
        clusters(cache_path=tmp_path / "absent" / "parts")

    monkeypatch.setitem(sys.modules, "pymetis", None)
    assert clusters(cache_path=tmp_path / "parts")[0].ndata[NID].tolist() == parts[0].ndata[NID].tolist()
    with pytest.raises(MissingExtraError, match=r"nervure\[distributed\]"):
        clusters(2, cache_path=tmp_path / "parts")  # another cut than the one in the file


class Echo(dl.Sampler):
    def sample(self, g, indices):
        return indices


@given(st.integers(0, 20), st.integers(1, 7), st.booleans(), st.booleans())
def test_an_epoch_has_each_id_once(count, size, shuffle, drop_last):
    loader = dl.DataLoader(
        star(30), range(5, 5 + count), Echo(), batch_size=size, shuffle=shuffle, drop_last=drop_last
    )
    batches = [batch.tolist() for batch in loader]
    tail = [] if drop_last or not count % size else [count % size]
    assert [len(batch) for batch in batches] == [size] * (count // size) + tail
    assert len(loader) == len(batches)
    ids = [x for batch in batches for x in batch]
    assert len(set(ids) & set(range(5, 5 + count))) == len(ids)
    assert shuffle or ids == list(range(5, 5 + len(ids)))


def test_each_epoch_has_a_uniform_order_and_types_are_mixed():
    loader = dl.DataLoader(
        shop(), {"user": [7], "tag": [], "item": [1, 2]}, Echo(), batch_size=2, shuffle=True
    )
    firsts = [
        repr({name: sorted(ids.tolist()) for name, ids in next(iter(loader)).items()}) for _ in range(300)
    ]
    expected = [{"user": [7], "item": [1]}, {"user": [7], "item": [2]}, {"item": [1, 2]}]
    assert_distributed(firsts, dict.fromkeys(map(repr, expected), 1))


@frameworks
def test_small_graphs_are_batched_with_their_labels(framework):
    items = [
        (star(n, framework=framework), {"y": n, "v": np.full(2, n / 2), "name": str(n)}) for n in (1, 2, 3)
    ]
    (g, labels), (last, _) = dl.GraphDataLoader(items, batch_size=2)
    assert (g.batch_num_edges().tolist(), last.batch_size) == ([1, 2], 1)
    assert (labels["y"].tolist(), labels["v"].tolist(), labels["name"]) == (
        [1, 2],
        [[0.5] * 2, [1] * 2],
        ["1", "2"],
    )
    assert type(labels["y"]) is type(labels["v"]) is type(g.nodes())
    assert list(dl.GraphDataLoader(items, len, batch_size=2)) == [2, 1]


def edge_batch(**options):
    return dl.as_edge_prediction_sampler(dl.NeighborSampler([1]), **options).sample(star(3), [2])


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: dl.NeighborSampler(10), DTypeError, "one value for each layer"),
        (lambda: dl.NeighborSampler([]), ArgumentError, "fanouts is empty"),
        (lambda: dl.NeighborSampler([1], prob="a", mask="b"), ArgumentError, "their product"),
        (lambda: dl.NeighborSampler([1]).sample(star(3), [4]), ArgumentError, r"seed_nodes\[0\] is 4"),
        (lambda: dl.NeighborSampler([1]).sample(star(3), [0], [3]), ArgumentError, r"exclude_eids\[0\] is 3"),
        (lambda: dl.NeighborSampler([1]).sample(create_block([(0, 0)]), [0]), ArgumentError, "block"),
        (lambda: dl.DataLoader(star(3), np.ones(4, bool), Echo()), DTypeError, "For a mask"),
        (lambda: dl.DataLoader(star(3).int(), [2**32], Echo()), ArgumentError, "int32"),
        (lambda: dl.DataLoader(star(3), [0], [10, 10]), DTypeError, "graph_sampler"),
        (lambda: dl.DataLoader(star(3), [0], Echo(), batch_size=0), ArgumentError, "batch_size"),
        (lambda: dl.DataLoader(star(3), [0], Echo(), "cuda:99"), ArgumentError, "device"),
        (lambda: dl.DataLoader(star(3), [0], Echo(), use_ddp=True), ArgumentError, "init_process_group"),
        (lambda: dl.GraphDataLoader(iter([])), DTypeError, "dataset"),
        (
            lambda: list(dl.GraphDataLoader([np.ones(1), np.ones(2)], batch_size=2)),
            ArgumentError,
            "collate_fn",
        ),
        (lambda: dl.as_edge_prediction_sampler(Echo()), DTypeError, "exclude_eids"),
        (lambda: edge_batch(exclude="reverse"), ArgumentError, "exclude must be one of"),
        (lambda: edge_batch(exclude="reverse_id"), ArgumentError, "needs reverse_eids"),
        (lambda: edge_batch(exclude="reverse_id", reverse_eids=[0]), ArgumentError, "reverse_eids has 1 ids"),
        (lambda: edge_batch(exclude="reverse_id", reverse_eids=[0, 0, 7]), ArgumentError, "is 7"),
        (
            lambda: edge_batch(negative_sampler=lambda g, e: ([0], [4])),
            ArgumentError,
            "negative destinations",
        ),
        (lambda: edge_batch(negative_sampler=lambda g, e: e), DTypeError, "must return .sources, dest"),
        (lambda: edge_batch(negative_sampler=lambda g, e: None), DTypeError, "must return .sources, dest"),
        (lambda: dl.negative_sampler.Uniform(1)(star(3), None), DTypeError, "eids must be an integer"),
        (lambda: dl.SAINTSampler("walk", 5), DTypeError, "budget"),
        (lambda: dl.ClusterGCNSampler(star(3), 5), ArgumentError, "fewer parts"),
    ],
)
def test_bad_arguments_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_no_framework_is_imported():
    code = """
import sys
from nervure.graph import dataloading as dl, rand_graph
g = rand_graph(20, 90)
assert len(list(dl.DataLoader(g, range(20), dl.NeighborSampler([2]), batch_size=5))) == 4
assert next(iter(dl.GraphDataLoader([g, g], batch_size=2))).batch_size == 2
assert "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
