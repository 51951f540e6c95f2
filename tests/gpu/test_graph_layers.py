"""Every graph layer and model gives on the device the values and the gradients that it gives on the CPU."""

import copy
import warnings

import numpy as np
import pytest
import torch

import nervure as nv
import nervure.torch.models
import nervure.torch.nn
from nervure._frameworks.placement import bare
from nervure._frameworks.transfer import transferred
from nervure.errors import HostFallbackWarning
from tests.conformance.engines import leaves, loss
from tests.gpu.device import DEVICE, SIMULATED, assert_close, waits
from tests.graph.oracles import SMALL, random_ends, values
from tests.nn import test_graph_layers as others
from tests.nn.test_graph_half import LAYERS, WITHOUT_EDGES

slow = [pytest.mark.slow] * SIMULATED
both_engines = pytest.mark.parametrize("root", [nv, nv.torch], ids=["built-in", "torch"])
ENDS = random_ends(12, 12, 40)
# They read degrees, labels or eigenvalues on the host.
WAITING = ("LabelPropagation", "DenseChebConv")


def check(root, layer, first, arrays, waiting=False):
    tensor = nv.tensor if root is nv else torch.tensor
    arrays = [tensor(x.astype(np.float32) if x.dtype.kind == "f" else x) for x in arrays]

    def step(layer, *inputs):
        ys, weights = leaves(layer(*inputs)), [x for x in layer.parameters() if x.requires_grad]
        wanted = [*weights, *[x for x in inputs if getattr(x, "requires_grad", False)]]
        grad = nv.grad if root is nv else torch.autograd.grad
        grads = grad(loss(ys), wanted, allow_unused=True) if ys[0].requires_grad else []
        return [torch.as_tensor(bare(y.detach())) for y in (*ys, *grads) if y is not None]

    layer, twin = layer.float(), copy.deepcopy(layer).float().to(DEVICE)
    moved = transferred([first, *arrays], DEVICE)
    for x in (*arrays, *moved[1:]):
        x.requires_grad_(x.is_floating_point())
    if waiting:
        warnings.simplefilter("ignore", HostFallbackWarning)
    assert_close(step(twin, *moved), step(layer, first, *arrays), 2e-4)
    with waits() as found:  # the structure is cached by now
        step(twin, *moved)
    assert waiting or found == []


@both_engines
@pytest.mark.parametrize("name", [pytest.param(name, marks=slow) for name in LAYERS])
def test_layers(name, root):
    torch.manual_seed(0)
    build, names = LAYERS[name]
    layer = build(root.nn)
    waiting = name.startswith(WAITING) or (name.startswith("SAGEConv") and hasattr(layer, "lstm"))
    check(root, layer, ENDS.graph(), others.inputs(ENDS, names), waiting)


@both_engines
@pytest.mark.parametrize("name", [pytest.param(name, marks=slow) for name in WITHOUT_EDGES])
def test_dense_layers_and_pooling(name, root):
    torch.manual_seed(0)
    adj = (nv.tensor if root is nv else torch.tensor)(values(12, 12) > 0)
    first = adj if name.startswith("Dense") else nv.graph.batch([SMALL.graph()] * 2)
    check(root, WITHOUT_EDGES[name](root.nn), first, [values(12, 4)], name in WAITING)


@both_engines
@pytest.mark.parametrize(
    "name", ["GCN", "GATv2", "RGCN", *[pytest.param(x, marks=slow) for x in ("GraphSAGE", "GAT", "GIN")]]
)
def test_models(name, root):
    torch.manual_seed(0)
    g = ENDS.graph().add_self_loop()
    g.edata[nv.graph.ETYPE] = np.arange(g.num_edges()) % 3
    options = {"num_rels": 3} if name == "RGCN" else {}
    check(root, getattr(root.models, name)(4, 8, 3, dropout=0, **options), g, [values(12, 4)])


def test_a_weight_that_has_no_root_is_reported():
    weights = torch.ones(40).index_fill(0, torch.tensor([7]), -1).to(DEVICE)
    with pytest.raises(nv.errors.ArgumentError, match=r"must be positive.*at 7"):
        nv.nn.EdgeWeightNorm()(ENDS.graph().to(DEVICE), weights).cpu()


def test_the_built_in_engine_takes_the_features_of_a_moved_graph():
    g, layer = ENDS.graph(), nv.nn.GraphConv(3, 2, allow_zero_in_degree=True)
    g.ndata["x"], g.edata["w"] = np.ones((12, 3), np.float32), np.arange(40, dtype=np.float32)
    expected, g = layer(g, g.ndata["x"], edge_weight=g.edata["w"]).detach(), g.to(DEVICE)
    got = layer.to(DEVICE)(g, g.ndata["x"], edge_weight=g.edata["w"])
    np.testing.assert_allclose(got.detach().cpu(), expected, rtol=1e-5)
    with pytest.raises(nv.errors.DTypeError, match="Use one framework"):
        nv.graph.ops.u_mul_e_sum(g, got, g.edata["w"].requires_grad_())
