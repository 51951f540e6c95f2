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
WAITING = ("SAGEConv lstm", "LabelPropagation", "DenseChebConv")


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
    check(root, build(root.nn), ENDS.graph(), others.inputs(ENDS, names), name.startswith(WAITING))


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
