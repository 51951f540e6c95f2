"""The graph layers in half precision, against themselves in float64, which other tests hold to formulas."""

import copy

import ml_dtypes
import numpy as np
import pytest
import torch

import nervure as nv
import nervure.torch.models
import nervure.torch.nn
from tests.graph.oracles import SMALL, random_ends, slow, values
from tests.nn import test_graph_layers as others

BF16, F16 = torch.bfloat16, torch.float16
NUMPY = {BF16: ml_dtypes.bfloat16, F16: np.float16}
OPEN = others.OPEN
ENDS = random_ends(40, 40, 200)
COMMON = {
    "GraphConv": (lambda nn: nn.GraphConv(4, 3, **OPEN), "x"),
    "SAGEConv mean": (lambda nn: nn.SAGEConv(4, 3, "mean"), "x"),
    "SAGEConv gcn": (lambda nn: nn.SAGEConv(4, 3, "gcn"), "x"),
}
LAYERS = {
    **COMMON,
    "GraphConv wider": (lambda nn: nn.GraphConv(4, 5, **OPEN), "x"),
    "SAGEConv pool": (lambda nn: nn.SAGEConv(4, 3, "pool"), "x w"),
    "GATConv": (lambda nn: nn.GATConv(4, 5, 2, residual=True, **OPEN), "x"),
    "GATConv weighted": (lambda nn: nn.GATConv(4, 5, 2, **OPEN), "x w"),
    "GATv2Conv": (lambda nn: nn.GATv2Conv(4, 5, 2, **OPEN), "x"),
    "DotGatConv": (lambda nn: nn.DotGatConv(4, 5, 2, **OPEN), "x"),
    "GINConv": (lambda nn: nn.GINConv(nn.Linear(4, 3), learn_eps=True), "x"),
    "GINEConv": (lambda nn: nn.GINEConv(nn.Linear(4, 3)), "x e"),
    "EdgeConv": (lambda nn: nn.EdgeConv(4, 3, True, **OPEN), "x"),
    **{name: case[:2] for name, case in others.LAYERS.items()},
}
WITHOUT_EDGES = {
    "DenseGraphConv": lambda nn: nn.DenseGraphConv(4, 3),
    "DenseSAGEConv": lambda nn: nn.DenseSAGEConv(4, 3),
    "DenseChebConv": lambda nn: nn.DenseChebConv(4, 3, 3),
    "SumPooling": lambda nn: nn.SumPooling(),
    "AvgPooling": lambda nn: nn.AvgPooling(),
    "MaxPooling": lambda nn: nn.MaxPooling(),
    "SortPooling": lambda nn: nn.SortPooling(2),
    "WeightAndSum": lambda nn: nn.WeightAndSum(4),
    "GlobalAttentionPooling": lambda nn: nn.GlobalAttentionPooling(nn.Linear(4, 1)),
    "Set2Set": lambda nn: nn.Set2Set(4, 2, 1),
}


def as_float64(x):
    return x.detach().double().numpy() if isinstance(x, torch.Tensor) else x.detach().numpy().astype(float)


def check(layer, call, arrays, dtype):
    """The layer keeps `dtype`, errs by a few roundings, and has finite gradients."""
    ours = not isinstance(layer, torch.nn.Module)
    low, tensor = (NUMPY[dtype], nv.tensor) if ours else (dtype, torch.tensor)
    leaves = [tensor(x).to(low).requires_grad_() if x.dtype.kind == "f" else tensor(x) for x in arrays]
    exact = copy.deepcopy(layer.to(low)).double()
    expected = call(exact, *[x.detach().double() if x.requires_grad else x for x in leaves])
    results = others.listed(call(layer, *leaves))
    for got, wanted in zip(results, map(as_float64, others.listed(expected)), strict=True):
        assert got.dtype == low
        # The deepest layers round some thirty times, and such errors add up as their root.
        assert np.linalg.norm(as_float64(got) - wanted) <= 4 * torch.finfo(dtype).eps * np.linalg.norm(wanted)
    sum(out.float().mean() for out in results).backward()
    grads = [x.grad for x in (*leaves, *layer.parameters()) if x.grad is not None]
    assert grads
    assert all(x.dtype == low and np.isfinite(as_float64(x)).all() for x in grads)


@others.both_kits
@pytest.mark.parametrize("dtype", [BF16, pytest.param(F16, marks=slow)], ids=str)
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in COMMON else slow) for name in LAYERS]
)
def test_layers_keep_the_dtype(name, dtype, kit):
    torch.manual_seed(0)
    (build, names), g = LAYERS[name], ENDS.graph()
    check(build(kit), lambda layer, *xs: layer(g, *xs), others.inputs(ENDS, names), dtype)


@slow
@others.both_kits
@pytest.mark.parametrize("name", WITHOUT_EDGES)
def test_dense_layers_and_pooling_keep_the_dtype(name, kit):
    torch.manual_seed(0)
    g, adj = nv.graph.batch([SMALL.graph()] * 2), values(12, 12) > 0
    first = adj if name.startswith("Dense") else g
    check(WITHOUT_EDGES[name](kit), lambda layer, x: layer(first, x), [values(12, 4)], BF16)


@slow
@pytest.mark.parametrize("name", ["GCN", "GraphSAGE", "GAT", "GATv2", "GIN", "RGCN"])
def test_models_keep_the_dtype(name):
    torch.manual_seed(0)
    g = ENDS.graph().add_self_loop()
    g.edata[nv.graph.ETYPE] = np.arange(g.num_edges()) % 3
    model = getattr(nv.torch.models, name)(4, 8, 3, dropout=0, **({"num_rels": 3} if name == "RGCN" else {}))
    check(model, lambda model, x: model(g, x), [values(40, 4)], BF16)


@slow
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("given", [np.float32, ml_dtypes.bfloat16])
def test_float32_layers_run_under_autocast(given, name):
    (build, names), g = LAYERS[name], ENDS.graph()
    layer, arrays = build(nv.nn).float(), others.inputs(ENDS, names)
    arrays = [x.astype(given).astype(np.float32) if x.dtype.kind == "f" else x for x in arrays]
    expected = as_float64(others.listed(layer(g, *arrays))[0])
    first = nv.tensor(arrays[0].astype(given if arrays[0].dtype.kind == "f" else int))
    with nv.autocast(dtype=ml_dtypes.bfloat16):
        got = others.listed(layer(g, first.requires_grad_(first.is_floating_point()), *arrays[1:]))[0]
    assert np.linalg.norm(as_float64(got) - expected) <= 4 * 2**-7 * np.linalg.norm(expected)
    got.float().sum().backward()


HUB_LAYERS = {
    **LAYERS,
    "PNAConv": (lambda nn: nn.PNAConv(4, 4, ["mean", "std"], others.SCALERS, 2.5).eval(), "x"),
}


@pytest.mark.parametrize(
    "name",
    [
        "SAGEConv gcn",
        *(pytest.param(name, marks=slow) for name in ("GraphConv", "PNAConv", "EdgeWeightNorm")),
    ],
)
def test_a_degree_beyond_float16(name):
    torch.manual_seed(0)
    ends = random_ends(3, 3, 300_000)
    (build, names), g = HUB_LAYERS[name], ends.graph()
    check(build(nv.torch.nn), lambda layer, *xs: layer(g, *xs), others.inputs(ends, names), F16)


@slow
def test_the_cosine_of_a_row_of_zeros_in_float16():
    x = torch.tensor(values(6, 4)).half()
    x[1] = 0
    assert nv.torch.nn.AGNNConv(**OPEN).half()(SMALL.graph(), x).isfinite().all()
