import importlib
import pickle

import pytest
import torch

import nervure.compat.dgl as dgl
from nervure.torch import nn


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("", "HeteroGraphConv"),
        (".pytorch", "AtomicConv"),
        (".pytorch.conv", "EdgeWeightNorm"),
        (".pytorch.conv.cfconv", "ShiftedSoftplus"),
        (".pytorch.conv.gatconv", "GATConv"),
        (".pytorch.conv.graphconv", "EdgeWeightNorm"),
        (".pytorch.glob", "Set2Set"),
        (".pytorch.hetero", "HeteroLinear"),
        (".pytorch.linear", "TypedLinear"),
        (".pytorch.utils", "Identity"),
    ],
)
def test_layers_are_where_dgl_has_them(path, name):
    assert getattr(importlib.import_module(f"nervure.compat.dgl.nn{path}"), name) is getattr(nn, name)


def test_factories_give_dglgraphs_after_pickling():
    x = torch.rand(6, 2)
    knn, segmented, radius = pickle.loads(
        pickle.dumps([dgl.nn.KNNGraph(2), dgl.nn.SegmentedKNNGraph(2), dgl.nn.RadiusGraph(0.5)])
    )
    graphs = knn(x.reshape(2, 3, 2)), segmented(x, [3, 3]), radius(x), radius(x, True)[0]
    assert [(type(g), g.batch_size) for g in graphs] == [(dgl.DGLGraph, size) for size in (2, 2, 1, 1)]


def test_layers_take_plain_modules_and_may_be_subclassed():
    class Squared(dgl.nn.NNConv):
        def __init__(self):
            super().__init__(2, 3, torch.nn.Sequential(torch.nn.Linear(1, 6), torch.nn.Tanh()), "sum")
            self.scale = torch.nn.Parameter(torch.ones(1))

        def forward(self, graph, feat):
            return self.scale * super().forward(graph, feat, graph.edata["w"]) ** 2

    g, x = dgl.graph(([0, 1], [1, 0])), torch.randn(2, 2)
    g.edata["w"] = w = torch.randn(2, 1)
    model = dgl.nn.Sequential(Squared())
    expected = (x[:, None] @ model[0].edge_func(w).reshape(2, 2, 3))[[1, 0], 0] ** 2
    assert isinstance(model, torch.nn.Sequential)
    assert list(model.state_dict()) == ["0.bias", "0.scale", "0.edge_func.0.weight", "0.edge_func.0.bias"]
    torch.testing.assert_close(model(g, x), expected)
