"""Features gathered by id, at once or when they are first read."""

import numpy as np
import pytest
import torch

import nervure as nv
from nervure.errors import ArgumentError
from tests.graph.oracles import to_numpy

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
