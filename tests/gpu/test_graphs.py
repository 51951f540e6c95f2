"""Graphs on a device: their structure, features, queries, transforms and sampling."""

import pickle
import warnings

import numpy as np
import pytest
import torch

import nervure as nv
from nervure._device import faults
from nervure.errors import ArgumentError, DTypeError, HostFallbackWarning
from nervure.graph import EID, NID, sampling
from nervure.graph import function as fn
from nervure.graph.dataloading import LaborSampler, NeighborSampler
from nervure.graph.sampling._gpu import picks
from tests.gpu.device import DEVICE, assert_close, there, waits


@pytest.fixture
def _on_the_host(_strict):
    warnings.simplefilter("ignore", HostFallbackWarning)


def hubs(nodes=300, edges=2500):
    random = np.random.default_rng(0)
    torch.manual_seed(0)
    ends = random.integers(nodes, size=edges), (nodes * random.random(edges) ** 4).astype(np.int64)
    g = nv.graph.graph(tuple(map(torch.tensor, ends)), num_nodes=nodes)
    g.ndata["x"], g.edata["w"] = torch.randn(nodes, 3), torch.rand(edges)
    return g


def assert_same_graph(got, expected):
    assert (str(got.device), got.ntypes, got.is_block) == (DEVICE, expected.ntypes, expected.is_block)
    for etype in expected.canonical_etypes:
        mine, theirs = got[etype], expected[etype]
        assert_close([mine.edges(), mine.adj_tensors("csc")], [theirs.edges(), theirs.adj_tensors("csc")])
        for side in ("srcdata", "dstdata", "edata"):
            assert_close(*[[x for _, x in sorted(getattr(g, side).items())] for g in (mine, theirs)])


@pytest.mark.parametrize("edges", [0, 1, 2500])
@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
def test_structure_is_built_on_the_device_with_no_wait(edges, idtype):
    g = hubs(edges=edges).astype(idtype)
    built = nv.graph.graph(tuple(map(there, g.edges())), num_nodes=300)

    def queries(g):
        forms = [g.adj_tensors(form) for form in ("coo", "csr", "csc")]
        return [forms, g.nodes(), g.edges("all"), g.in_degrees(), g.out_degrees([3, 0]), g.reverse().edges()]

    with waits() as found:
        got = [queries(built), queries(g.to("cuda"))]
    assert found == []
    assert_close(got, [queries(g)] * 2)


def test_bad_ids_are_refused_when_the_graph_is_built():
    with pytest.raises(ArgumentError, match=r"dst\[1\] is 7, but there are 3 destination nodes"):
        nv.graph.graph((there(np.array([0, 1])), there(np.array([2, 7]))), num_nodes=3)
    with pytest.raises(DTypeError, match=f"src is on {DEVICE} but dst is on cpu"):
        nv.graph.graph((there(np.array([0])), torch.tensor([0])))
    assert nv.graph.graph((there(np.array([0, 8])), there(np.array([2, 7])))).num_nodes() == 9


def test_a_graph_moves_with_its_features_and_gradients():
    g = hubs()
    x = g.ndata["x"].requires_grad_()
    g.ndata["name"], g.ndata["count"] = np.array(["a"] * 300), np.arange(300)
    moved = g.to("cuda")
    assert moved.to(DEVICE) is moved
    assert moved.ndata["name"] is g.ndata["name"]
    assert_close(moved.ndata["count"], torch.arange(300))
    moved.ndata["x"].sum().backward()
    assert x.grad.tolist() == [[1] * 3] * 300
    back = moved.cpu()
    assert (str(back.device), back.edges()[1].tolist()) == ("cpu", g.edges()[1].tolist())
    assert torch.equal(back.edata["w"], g.edata["w"])


def test_pickling_keeps_the_device():
    g = hubs()
    assert_same_graph(pickle.loads(pickle.dumps(g.to("cuda"))), g)


def test_mixing_devices_is_refused():
    g = hubs()
    moved = g.to("cuda")
    with pytest.raises(DTypeError, match=f"'y' is on cpu, but the graph is on {DEVICE}"):
        moved.ndata["y"] = torch.ones(300)
    with pytest.raises(DTypeError, match=f"x is on {DEVICE}, but the graph is on cpu"):
        nv.graph.ops.copy_u_sum(g, moved.ndata["x"])
    with pytest.raises(DTypeError, match="features are NumPy's"):
        nv.graph.ops.copy_u_sum(moved, np.ones((300, 2)))
    with pytest.raises(DTypeError, match=r"graphs\[1\] is on cpu"):
        nv.graph.batch([moved, g])


def test_a_node_without_in_edges_is_reported():
    g = nv.graph.graph(([0], [1]), device="cuda")
    g._relation.require_in_edges(g._bridge, "GraphConv")
    with pytest.raises(ArgumentError, match="GraphConv: node 0 has no in-edge"):
        faults.settle()


def test_a_host_algorithm_warns_once_under_its_own_name():
    moved = hubs().to("cuda")
    with pytest.warns(HostFallbackWarning, match="^add_self_loop has no GPU form") as caught:
        nv.graph.add_self_loop(nv.graph.add_self_loop(moved))
    assert len(caught) == 1


def pulled(g):
    g = g.clone()
    g.pull([0, 5], fn.u_mul_e("x", "w", "m"), fn.sum("m", "x"))
    g.update_all(lambda edges: {"m": edges.src["x"]}, lambda nodes: {"y": nodes.mailbox["m"].sum(1)})
    g.apply_edges(fn.copy_u("x", "z"), [4, 2])
    return g


def edited(g):
    g = g.clone()
    g.add_nodes(2)
    g.add_edges([301], [0])
    g.remove_nodes([1], store_ids=True)
    return g


@pytest.mark.usefixtures("_on_the_host")
@pytest.mark.parametrize(
    "function",
    [
        pulled,
        edited,
        nv.graph.add_self_loop,
        nv.graph.to_block,
        lambda g: nv.graph.to_simple(g, copy_edata=True, aggregator="sum"),
        lambda g: nv.graph.add_reverse_edges(g, copy_edata=True),
        lambda g: g.subgraph(g.ndata["x"][:, 0] > 0).edge_subgraph([5, 1]),
        lambda g: g.khop_in_subgraph([7], 1)[0],
        lambda g: nv.graph.unbatch(nv.graph.batch([g, g]))[1],
        lambda g: nv.graph.to_homogeneous(g, ["x"]),
        lambda g: nv.graph.reorder_graph(g, "rcmk"),
        lambda g: nv.graph.transforms.GCNNorm()(g.clone()),
        lambda g: g.select_topk(2, "w"),
        lambda g: LaborSampler([3]).sample(g, [0, 9])[2][0],
    ],
)
def test_host_algorithms_answer_on_the_device(function):
    g, results = hubs(), []
    for each in (g.to("cuda"), g):
        nv.manual_seed(1)
        results.append(function(each))
    assert_same_graph(*results)


@pytest.mark.usefixtures("_on_the_host")
def test_sparse_matrices():
    def use(g):
        a = g.adj(eweight_name="w")
        return a @ g.ndata["x"], a.T.softmax().val, a.csr(), a.indices(), (a + a).val, a.coalesce().to_dense()

    g = hubs()
    assert_close(use(g.to("cuda")), use(g))
    assert str(g.adj().to("cuda").row.device) == DEVICE


def sampled(g, function):
    results = []
    for each in (g.to("cuda"), g):
        nv.manual_seed(1)
        results.append(function(each))
    return results


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("fanouts", [[0], [1], [5, 3], [20], [-1]], ids=str)
def test_a_seed_gives_the_cpus_blocks(fanouts, replace):
    seeds = torch.tensor([0, 299, 1, 0, *range(20, 170)])
    sampler = NeighborSampler(fanouts, replace=replace)
    got, expected = sampled(hubs(), lambda g: sampler.sample(g, seeds.to(g.device), [3, 4, 900]))
    assert_close(got[:2], expected[:2])
    for mine, theirs in zip(got[2], expected[2], strict=True):
        assert_same_graph(mine, theirs)


def test_sampling_waits_only_for_sizes():
    g, seeds = hubs().to("cuda"), there(np.arange(9))
    with waits() as found:
        blocks = NeighborSampler([4, 4]).sample(g, seeds)[2]
        assert blocks[0].srcdata["x"].shape == (len(blocks[0].srcdata[NID]), 3)
    assert len(found) == 4  # the edges and the sources of each hop


def test_typed_graphs_and_frontiers():
    edges = hubs().edges()
    g = nv.graph.heterograph(
        {("a", "r", "b"): edges, ("b", "s", "b"): edges[::-1], ("b", "t", "a"): ([], [])}
    )
    assert_same_graph(*sampled(g, lambda g: NeighborSampler([2, 3]).sample(g, {"b": [0, 4]})[2][0]))
    assert_same_graph(*sampled(g, lambda g: g.sample_neighbors({"a": [0, 4]}, 3, edge_dir="out")))
    assert_same_graph(*sampled(g, lambda g: g.sample_neighbors({"a": []}, 3)))


def test_a_bad_seed_is_refused_in_the_same_call():
    with pytest.raises(ArgumentError, match=r"nodes\[1\] is 300, but there are 300 nodes"):
        hubs().to("cuda").sample_neighbors(there(np.array([0, 300])), 2)


@pytest.mark.parametrize("replace", [False, True])
def test_weighted_draws_are_the_cpus_in_some_order(replace):
    g = hubs()
    g.edata["w"][::3] = 0
    got, expected = sampled(
        g, lambda g: sampling.sample_neighbors(g, range(50), 4, prob="w", replace=replace)
    )
    assert sorted(got.edata[EID].tolist()) == sorted(expected.edata[EID].tolist())


def test_a_negative_weight_is_refused():
    g = hubs()
    g.edata["w"] = -g.edata["w"]
    with pytest.raises(ArgumentError, match="feature 'w' must be finite and 0 or more"):
        g.to("cuda").sample_neighbors([0], 2, prob="w")


def test_a_large_fanout_is_drawn_by_a_sort(monkeypatch):
    monkeypatch.setattr(picks, "MOST_COMPARED", 2)
    g = nv.graph.graph((range(6), [0] * 6), device="cuda")
    eids = g.sample_neighbors([0] * 600, 3).edata[EID].cpu().reshape(600, 3)
    assert (eids.sort(1)[0].diff(dim=1) > 0).all()
    assert (abs(eids.flatten().bincount() - 300) < 5 * 150**0.5).all()  # five standard deviations


def test_the_widest_tile_of_picks():
    assert_same_graph(*sampled(hubs(), lambda g: g.sample_neighbors([0], picks.MOST_COMPARED)))


def test_a_sampler_on_the_host_delivers_to_the_device():
    g = hubs()
    nv.manual_seed(1)
    with waits() as found:
        got = NeighborSampler([3], output_device="cuda").sample(g, [0, 9])[2][0]
        got.srcdata["x"]
    assert found == []
    nv.manual_seed(1)
    assert_same_graph(got, NeighborSampler([3]).sample(g, [0, 9])[2][0])
