import pickle

import numpy as np
import pytest
import torch

import nervure as nv
import nervure.compat.dgl as dgl
from nervure import graph
from nervure.errors import ArgumentError, MissingFieldError
from tests.graph import oracles
from tests.graph.oracles import SMALL, both_engines, listed
from tests.graph.transforms.examples import dense, numbered, pairs, shop


def test_composed_transforms_run_in_order_and_can_be_pickled():
    steps = graph.Compose([graph.AddReverse(), graph.AddSelfLoop(), graph.ToSimple("repeats")])
    g = numbered()
    new = pickle.loads(pickle.dumps(steps))(g)
    expected = dense(SMALL) + dense(SMALL).T
    np.fill_diagonal(expected, 1)
    assert listed(new.adj(eweight_name="repeats").to_dense()) == listed(expected)
    assert pairs(g) == pairs(numbered())


def test_relations_are_added_by_name():
    g = graph.AddSelfLoop(new_etypes=True)(shop())
    assert pairs(g, "knows") == [(0, 1), (1, 2), (0, 0), (1, 1), (2, 2), (3, 3)]
    assert pairs(g, ("item", "self", "item")) == [(0, 0), (1, 1)]
    g = graph.AddReverse()(graph.RemoveSelfLoop()(shop()))
    assert pairs(g, "rev_shown") == [(3, 1), (0, 0)]
    assert (listed(g.edges["knows"].data["w"]), dict(g.edges["rev_buys"].data)) == ([1, 2, 0, 0], {})
    g = graph.AddMetaPaths({"sways": ["buys", "shown"]}, keep_orig_edges=False)(shop())
    assert (g.etypes, g.ntypes, pairs(g)) == (["sways"], ["item", "user"], [(0, 0), (0, 3), (2, 3)])


def test_edges_become_nodes():
    g = numbered()
    levi = graph.ToLevi()(g)
    assert listed([levi.edges(etype="n2e")[0], levi.edges(etype="e2n")[1]]) == listed(g.edges())
    assert levi.nodes["edge"].data["e"] is graph.LineGraph()(g).ndata["e"] is g.edata["e"]
    assert graph.KHopGraph(2)(g).num_edges() == (dense(SMALL) @ dense(SMALL)).sum()


@pytest.mark.parametrize(("framework", "seed"), [("numpy", nv.manual_seed), ("torch", torch.manual_seed)])
def test_random_transforms_have_their_rates_and_follow_the_seed(framework, seed):
    def counts():
        seed(1)
        g = numbered(oracles.random_ends(4000, 4000, 4000), framework=framework)
        g.ndata["x"] = g._asarray(np.ones((4000, 4000), np.int8))
        return [
            graph.DropEdge(0.25)(g).num_edges(),
            graph.DropNode(0.25)(g).num_nodes(),
            int(graph.FeatMask(0.25, ["x"])(g).ndata["x"][7].sum()),
        ]

    assert counts() == counts() == pytest.approx([3000] * 3, abs=110)  # four standard deviations


def test_added_edges_and_shuffled_features_leave_the_rest():
    g = numbered()
    more, shuffled = graph.AddEdge(0.5)(g), graph.NodeShuffle()(g)
    assert (pairs(more)[:8], listed(more.edata["e"][8:]), more.num_nodes()) == (pairs(g), [0] * 4, 6)
    assert pairs(shuffled) == pairs(g)
    assert sorted(shuffled.ndata["n"]) == listed(g.ndata["n"]) != listed(shuffled.ndata["n"])


@pytest.mark.parametrize("tensor", [np.array, nv.tensor, torch.tensor])
def test_features_are_replaced_and_not_written_into(tensor):
    g, x = graph.graph([(0, 1)]), tensor(np.array([[1.0, 1.5], [2, 4]]))
    g.ndata["x"] = x
    assert listed(graph.RowFeatNormalizer(True, ["x"])(g).ndata["x"]) == [[0, 0.5], [0.25, 0.75]]
    assert listed(graph.FeatMask(1, ["x"])(g).ndata["x"]) == [[0, 0], [0, 0]]
    assert listed(x) == [[1, 1.5], [2, 4]]


@both_engines
def test_gcn_weights_have_finite_gradients_at_degree_zero(tensor):
    g, degrees = SMALL.graph(), dense(SMALL).sum(0)
    scale = np.divide(1, np.sqrt(degrees), out=np.zeros(6), where=degrees > 0)
    np.testing.assert_allclose(graph.GCNNorm()(g).edata["w"], scale[SMALL.src] * scale[SMALL.dst], rtol=1e-6)
    g.edata["w"] = w = tensor(np.ones(8), requires_grad=True)
    graph.GCNNorm()(g).edata["w"].sum().backward()
    assert np.isfinite(listed(w.grad)).all()


def test_encodings_are_stored_as_node_features():
    g = graph.LapPE(2, "lap", "values")(graph.RandomWalkPE(3)(graph.to_bidirected(SMALL.graph())))
    assert listed(g.ndata["PE"]) == listed(graph.random_walk_pe(g, 3))
    vectors, values = graph.lap_pe(g, 2, return_eigval=True)
    assert listed([abs(g.ndata["lap"]), g.ndata["values"]]) == listed([abs(vectors), [values] * 6])


def test_bad_settings_are_explained():
    with pytest.raises(ArgumentError, match="DropEdge: p must be from 0 to 1"):
        graph.DropEdge(float("nan"))
    with pytest.raises(MissingFieldError, match="no edge feature 'x'"):
        graph.RowFeatNormalizer(edge_feat_names=["x"])(shop())


def test_dgls_modules_hold_the_same_names():
    g = dgl.transform.remove_self_loop(dgl.convert.graph(([0, 1], [0, 0])))
    results = dgl.subgraph.in_subgraph(g, [0]), dgl.transforms.AddReverse()(g), dgl.to_block(g)
    assert [type(each).__name__ for each in results] == ["DGLGraph", "DGLGraph", "DGLBlock"]
    assert dgl.propagate.prop_nodes_topo is graph.prop_nodes_topo
    assert torch.equal(dgl.traversal.bfs_nodes_generator(g, 1)[1], torch.tensor([0]))
    assert torch.equal(dgl.sparse.identity((2, 3)).to_dense(), torch.eye(2, 3))
