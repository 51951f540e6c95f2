"""Features gathered by id, at once or when they are first read."""

import numpy as np
import pytest
import torch

import nervure as nv
from nervure.errors import ArgumentError
from tests.graph.oracles import assert_agrees, both_engines, random_ends, to_numpy, values

IDS = np.random.default_rng(0).permutation(3000)[:2000]


def nodes_with(x):
    g = nv.graph.graph([], num_nodes=3000)
    g.ndata["x"] = x
    return g


@pytest.mark.parametrize("wrap", [np.asarray, nv.tensor, torch.from_numpy])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("layout", [np.s_[:], np.s_[:, ::2], np.s_[:, 0, :1], np.s_[:, :0]], ids=str)
def test_rows_keep_every_bit(layout, dtype, wrap):
    # Random bits hold signalling NaNs and subnormal numbers.
    x = np.random.default_rng(1).integers(256, size=(3000, 7, 88), dtype=np.uint8).view(dtype)[layout]
    got = to_numpy(nodes_with(wrap(x)).nodes[IDS].data["x"])
    assert (got.shape, got.tobytes()) == (x[IDS].shape, x[IDS].tobytes())


def test_a_subgraphs_feature_has_a_gradient_though_first_read_without():
    x = torch.ones(3000, 64, requires_grad=True)
    part = nodes_with(x).subgraph(IDS).subgraph([0, 2])
    with torch.no_grad():
        part.ndata["x"]
    part.ndata["x"].sum().backward()
    assert x.grad[:, 0].nonzero().flatten().tolist() == sorted(IDS[[0, 2]])


def test_a_feature_that_shrank_is_not_read_past_its_end():
    x = torch.ones(3000, 64)
    part = nodes_with(x).subgraph(IDS)
    x.resize_(5, 64)
    with pytest.raises(ArgumentError, match="now has 5"):
        part.ndata["x"]


@both_engines
@pytest.mark.parametrize("edges", [40, 3000], ids=["few", "many"])
def test_a_users_function_gets_rows_with_gradients(edges, tensor):
    ends = random_ends(23, 11, edges)

    def ours(x):
        g = ends.graph()
        g.srcdata["x"] = x
        g.apply_edges(lambda batch: {"m": batch.src["x"] ** 2})
        return g.edata["m"]

    assert_agrees(ours, lambda x: x[ends.src] ** 2, [values(23, 32)], order=2, tensor=tensor)


def test_of_two_writes_to_one_row_the_last_has_the_value_and_the_gradient():
    g, rows = nodes_with(torch.zeros(3000)), torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
    g.nodes[[5, 7, 5]].data["x"] = rows
    g.ndata["x"].sum().backward()
    assert (g.ndata["x"][[5, 7]].tolist(), rows.grad.tolist()) == ([3, 2], [0, 1, 1])
