import numpy as np
import pytest
import torch

import nervure as nv
from nervure.errors import ArgumentError
from tests.dense.elementwise import normal, to_numpy

both_kits = pytest.mark.parametrize("kit", [nv.nn, nv.torch.nn], ids=["nervure", "torch"])


@both_kits
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, ()) for name in ("ReLU", "Sigmoid", "Hardsigmoid", "Tanh", "Softsign", "GELU", "SiLU")),
        ("ReLU", (True,)),
        ("LeakyReLU", (0.2,)),
        ("ELU", (0.5, True)),
        ("Softplus", (2, 1)),
        ("GELU", ("tanh",)),
        ("Softmax", (0,)),
        ("LogSoftmax", (1,)),
    ],
)
def test_layers_match_pytorchs(kit, name, arguments):
    x = normal(3, 5, 2)
    want = getattr(torch.nn, name)(*arguments)(torch.tensor(x))
    np.testing.assert_allclose(to_numpy(getattr(kit, name)(*arguments)(x)), want, atol=1e-14)


@both_kits
def test_dropout_acts_only_in_training(kit):
    layer, x = kit.Dropout(0.5), np.ones(200)
    assert set(layer(x).tolist()) == {0, 2}
    assert set(layer.eval()(x).tolist()) == {1}
    with pytest.raises(ArgumentError, match="Dropout: p must be between 0 and 1, got 2"):
        kit.Dropout(2)


def test_repr():
    assert repr(nv.nn.ReLU()) == "ReLU()"
    assert repr(nv.nn.Dropout(0.1, inplace=True)) == "Dropout(p=0.1, inplace=True)"


def test_a_torch_layer_compiles():
    layer, x = nv.torch.nn.LeakyReLU(0.5), torch.tensor([-2.0, 2.0])
    assert torch.compile(layer, fullgraph=True, backend="eager")(x).tolist() == [-1, 2]
