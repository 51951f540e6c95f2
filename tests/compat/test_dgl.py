import importlib
import pickle

import numpy as np
import pytest
import torch
from scipy import sparse

import nervure.compat.dgl as dgl

MODULES = [
    "base",
    "function",
    "ops",
    "utils",
    "nn",
    "nn.functional",
    "nn.pytorch",
    "nn.pytorch.conv",
    "nn.pytorch.softmax",
]


@pytest.mark.parametrize("path", MODULES)
def test_modules_are_importable_and_reachable_as_attributes(path):
    module = dgl
    for name in path.split("."):
        module = getattr(module, name)
    assert module is importlib.import_module(f"nervure.compat.dgl.{path}")
    assert all(hasattr(module, name) for name in module.__all__)


@pytest.mark.parametrize(
    "build",
    [
        lambda: dgl.graph(([0, 1], [1, 0])),
        lambda: dgl.graph((np.int32([0, 1]), np.int32([1, 0])), row_sorted=True),
        lambda: dgl.add_edges(dgl.DGLGraph(), [0, 1], [1, 0]),
        lambda: dgl.create_block(([0, 1], [1, 0])),
        lambda: dgl.from_scipy(sparse.eye_array(2)),
        lambda: dgl.rand_graph(3, 2),
        lambda: dgl.reverse(dgl.add_self_loop(dgl.graph([], num_nodes=2))),
        lambda: dgl.from_networkx(dgl.graph(([0, 1], [1, 0])).to_networkx()),
    ],
)
def test_every_graph_is_a_dglgraph_of_tensors(build):
    for g in (build(), build().int().long(), pickle.loads(pickle.dumps(build()))):
        assert type(g) is (dgl.DGLBlock if g.is_block else dgl.DGLGraph)
        assert (g.idtype, g.device, g.num_edges()) == (torch.int64, torch.device("cpu"), 2)
        assert type(g.edges()[0]) is type(g.in_degrees()) is torch.Tensor


def test_refusals_are_dglerrors():
    g = dgl.graph(([0], [1]))
    for call in (
        lambda: dgl.graph(([0], [-1])),
        lambda: dgl.graph(([0], [5]), num_nodes=3),
        lambda: g.ndata.update(x=torch.ones(3)),
        lambda: g.num_nodes("absent"),
        lambda: dgl.ops.u_mul_e_sum(g, torch.ones(2, 3), torch.ones(1, 4)),
        lambda: dgl.ops.copy_u_sum(g, torch.ones(2).long()),
        lambda: dgl.nn.GraphConv(3, 2)(g, torch.ones(2, 3)),
    ):
        with pytest.raises(dgl.DGLError):
            call()


def test_expand_as_pair():
    x, block = torch.arange(3), dgl.create_block(([2], [1]))
    assert dgl.utils.expand_as_pair(4) == (4, 4)
    assert dgl.utils.expand_as_pair((4, 5), block) == (4, 5)
    assert [len(side) for side in dgl.utils.expand_as_pair(x, block)] == [3, 2]


def test_seed():
    draws = []
    for seed in (1, 1, 2):
        dgl.seed(seed)
        draws.append(torch.stack(dgl.rand_graph(50, 9).edges()).tolist())
    assert draws[0] == draws[1] != draws[2]


def with_sums(g):
    g.ndata["sum"] = dgl.ops.copy_u_sum(g, g.ndata["x"])
    return g


@pytest.mark.filterwarnings("ignore:.*pin_memory", "ignore:.*fork")
def test_graphs_pass_through_loader_workers():
    graphs = [dgl.rand_graph(2000, edges) for edges in (5, 100_000)]
    for g in graphs:
        g.ndata["x"] = torch.randn(2000, 3, dtype=torch.float64)
    expected = [with_sums(g.clone()) for g in graphs]
    loader = torch.utils.data.DataLoader(
        graphs, batch_size=None, collate_fn=with_sums, num_workers=1, pin_memory=True, timeout=120
    )
    for got, want in zip(loader, expected, strict=True):
        assert torch.equal(got.ndata["sum"], want.ndata["sum"])
        assert torch.equal(got.edges()[0], want.edges()[0])
