import copy
import pickle

import numpy as np
import pytest
import torch

import nervure as nv
from nervure.errors import DTypeError
from nervure.nn._linear import linear_plus
from nervure.torch import nn

LAYERS = [name for name in nv.nn.__all__ if isinstance(getattr(nv.nn, name), type) and name != "Parameter"]


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Flatten(), nn.Linear(6, 4), nn.Identity())
        self.last = nn.Linear(4, 4)

    def forward(self, x):
        x = self.body(x)
        return linear_plus(self.last, x, x)


def test_every_layer_has_a_twin_that_pickle_can_find():
    for name in LAYERS:
        twin = getattr(nn, name)
        namesake = None if name == "SyncBatchNorm" else getattr(torch.nn, name, None)  # which needs a GPU
        assert issubclass(twin, namesake or torch.nn.Module)
        assert pickle.loads(pickle.dumps(twin)) is twin
    assert (nn.Sequential, nn.Parameter) == (torch.nn.Sequential, torch.nn.Parameter)


def test_one_seed_gives_the_weights_of_torch():
    found = []
    for kind in (nn.Linear, torch.nn.Linear):
        torch.manual_seed(0)
        found.append([p.tolist() for p in kind(5, 3, dtype=torch.float64).parameters()])
    assert found[0] == found[1]


@pytest.mark.parametrize(
    "wrap",
    [
        copy.deepcopy,
        lambda m: pickle.loads(pickle.dumps(m)),
        lambda m: torch.compile(m, fullgraph=True, backend="aot_eager"),
    ],
    ids=["deepcopy", "pickle", "compile"],
)
def test_values_and_gradients_survive(wrap):
    model, x = Residual().double(), torch.randn(5, 2, 3, dtype=torch.float64)
    hidden = torch.nn.functional.linear(x.flatten(1), *model.body.parameters())
    expected = torch.nn.functional.linear(hidden, *model.last.parameters()) + hidden
    wrapped = wrap(model)
    torch.testing.assert_close(out := wrapped(x), expected)
    torch.testing.assert_close(
        *(
            torch.autograd.grad(y.square().sum(), [*m.parameters()])
            for y, m in ((out, wrapped), (expected, model))
        )
    )


def test_linear_leaves_to_torch_what_the_kernels_do_not_take():
    layer, x = nn.Linear(3, 2), torch.ones(4, 3)
    with torch.autocast("cpu"):
        assert layer(x).dtype == torch.bfloat16
    torch.testing.assert_close(layer(x.to_sparse()), layer(x.numpy()))
    assert layer.half()(x.half()).dtype == torch.half
    assert layer.to("meta")(x.half().to("meta")).shape == (4, 2)


def test_numpy_state_loads_at_any_depth_and_is_not_altered():
    model = Residual()
    model.plain = torch.nn.Linear(1, 1)
    state = {name: np.ones(value.shape) for name, value in model.state_dict().items()}
    model.load_state_dict(state)
    assert all((p == 1).all() for p in model.parameters())
    assert all(type(value) is np.ndarray for value in state.values())


def test_engines_do_not_mix():
    hiding = torch.nn.Module()
    hiding.inner = nv.nn.Linear(1, 1)
    for holder, strays in (
        (nv.nn.Module(), [nn.Linear(1, 1), torch.nn.ReLU(), nn.Parameter(torch.ones(1))]),
        (nn.Module(), [nv.nn.Linear(1, 1), nv.nn.Parameter([1.0]), nn.Sequential(hiding)]),
    ):
        for stray in strays:
            with pytest.raises(DTypeError, match="every layer from"):
                holder.member = stray
            with pytest.raises(DTypeError, match="every layer from"):
                holder.add_module("member", stray)
    with pytest.raises(DTypeError, match="every layer from"):
        nv.nn.Sequential(nn.Identity())
    with pytest.raises(TypeError, match="not a Module"):
        nn.ModuleList([nv.nn.Identity()])
    with pytest.raises(DTypeError, match="holds the built-in Linear"):
        nv.predict(hiding, [])
