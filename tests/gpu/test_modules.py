"""Modules of both engines move to the device and train there, and `torch.func` stays there."""

import copy
import pickle

import numpy as np
import pytest
import torch

import nervure as nv
import nervure.torch
from nervure.errors import DeviceError, DTypeError
from tests.gpu.device import DEVICE, assert_close, there, waits

MODELS = {
    "MLP": (lambda models: models.MLP(6, 8, 3), (4, 6), "float32"),
    "LeNet": (lambda models: models.LeNet(), (2, 1, 28, 28), "float32"),
    "ResidualBlock": (lambda models: models.ResidualBlock(3, 4, 2), (2, 3, 6, 6), "float32"),
    "ResNet": (lambda models: models.ResNet(18, 3), (4, 3, 32, 32), "float64"),
}


def small():
    return nv.nn.Sequential(nv.nn.Flatten(), nv.nn.Linear(3, 2), nv.nn.BatchNorm1d(2))


def values(model):
    return {key: x.tolist() for key, x in model.state_dict().items()}


def test_to_moves_parameters_gradients_and_buffers():
    model = small()
    model(np.eye(3, dtype=np.float32)).square().sum().backward()
    weight, before, grad = model[1].weight, values(model), model[1].weight.grad.tolist()
    assert model.to(DEVICE, "float64", non_blocking=True) is model
    assert model[1].weight is weight
    assert (weight.grad.device, weight.grad.dtype, weight.grad.tolist()) == (DEVICE, np.float64, grad)
    assert {(x.device, x.dtype.name) for x in model.buffers()} == {(DEVICE, "float64"), (DEVICE, "int64")}
    assert values(model) == before
    assert model.eval()(np.eye(3)).device == DEVICE  # an array goes where the model is
    assert model.float()[1].weight.device == DEVICE
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert (values(twin), twin[1].bias.device) == (before, DEVICE)
    with pytest.raises(DTypeError, match=f"{DEVICE}.*cpu|cpu.*{DEVICE}"):
        model(nv.tensor(np.eye(3), dtype="float32"))
    with pytest.raises(DeviceError, match="'99', but the GPUs"):
        model.cuda(99)
    assert model.cpu()(np.eye(3, dtype=np.float32)).device == weight.grad.device == "cpu"
    assert model.cuda()[1].bias.device == small().to(weight)[1].bias.device == DEVICE


def test_state_crosses_devices_and_engines(tmp_path):
    source = small().to(DEVICE)
    nv.io.save(source.state_dict(), tmp_path / "weights.safetensors")
    twin = torch.nn.Sequential(torch.nn.Flatten(), nv.torch.nn.Linear(3, 2), nv.torch.nn.BatchNorm1d(2))
    twin.to(DEVICE).load_state_dict(source.state_dict())
    for state in (source.state_dict(), twin.state_dict(), nv.io.load(tmp_path / "weights.safetensors")):
        for device in ("cpu", DEVICE):
            target = small().to(device, "float64")
            target.load_state_dict(state)
            assert (values(target), target[1].weight.device) == (values(source), device)


@pytest.mark.parametrize(
    "fill",
    ["kaiming_normal_(x)", "uniform_(x)", "ones_(x)", "eye_(x)", "mask_(x, 0.5)", "diagonal_(x, [2, 3])"],
)
def test_a_seed_gives_the_same_weights(fill):
    filled = []
    for device in ("cpu", DEVICE):
        nv.manual_seed(0)
        x = nv.nn.Parameter(nv.tensor(np.full((2, 3), 9), dtype="float16", device=device))
        assert eval(fill, vars(nv.nn.init), {"x": x}) is x
        filled.append(x.tolist())
    assert filled[0] == filled[1]


@pytest.mark.parametrize("engine", ["nervure", "torch"])
@pytest.mark.parametrize("name", [*list(MODELS)[:-1], pytest.param("ResNet", marks=pytest.mark.slow)])
def test_models_train(name, engine):
    build, shape, dtype = MODELS[name]
    models, optim, tensor = (
        (nv.models, nv.optim, nv.tensor)
        if engine == "nervure"
        else (nv.torch.models, torch.optim, torch.tensor)
    )
    nv.manual_seed(0)
    torch.manual_seed(0)
    first = build(models).double() if dtype == "float64" else build(models)
    images, results = np.random.default_rng(0).standard_normal(shape).astype(dtype), []
    for model, device in ((copy.deepcopy(first), "cpu"), (first.to(DEVICE), DEVICE)):
        x = tensor(images).to(device)
        optimizer = optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
        with waits() as found:
            for _ in range(2):
                optimizer.zero_grad()
                (model(x) - 1).square().mean().backward()
                optimizer.step()
        assert not found, "\n".join(found)
        results.append({key: np.asarray(x.cpu()) for key, x in model.state_dict().items()})
    for key, expected in results[0].items():
        np.testing.assert_allclose(
            results[1][key], expected, 1e-5, 1e-5, err_msg=key
        )  # sums in another order


def test_autocast_keeps_the_gradients_wide():
    layer = nv.nn.Linear(3, 2).to(DEVICE)
    with nv.autocast("float16"):
        y = nv.dense.linear(np.ones((4, 3), np.float32), layer.weight, layer.bias)
    y.sum().backward()
    assert (y.dtype, layer.weight.grad.dtype, layer.weight.grad.tolist()) == ("f2", "f4", [[4] * 3] * 2)


def test_torch_func_stays_on_the_device():
    rng = np.random.default_rng(0)
    x, weight, scale = (
        rng.standard_normal((3, 2, 4)),
        rng.standard_normal((5, 4)),
        rng.standard_normal((2, 5)),
    )

    def loss(weight, x):
        return nv.dense.linear(nv.dense.linear(x, weight).tanh(), scale).square().sum()

    def transformed(weight, x):
        each = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0))
        curvature = torch.func.grad(lambda w: torch.func.grad(loss)(w, x[0]).square().sum())
        return (
            each(weight, x),
            curvature(weight),
            torch.func.vmap(lambda x: nv.dense.linear(x, weight))(x[:0]),
        )

    moved = there(weight), there(x)
    with waits() as found:
        got = transformed(*moved)
    assert not found, "\n".join(found)
    assert_close(got, transformed(torch.tensor(weight), torch.tensor(x)), 1e-11)


def test_profiles_show_the_engine():
    x = nv.tensor(np.ones((2, 3)), device=DEVICE, requires_grad=True)
    with nv.profile() as profile:
        (x @ x.T).exp().sum().backward()
    assert all(name in str(profile) for name in ("matmul", "exp", "sum"))
