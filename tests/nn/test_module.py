import copy
import pickle

import numpy as np
import pytest
import torch

import nervure as nv
from nervure.errors import ArgumentError, DTypeError
from nervure.nn._linear import linear_plus


def network(nn, tensor):
    """Shared layers, a tied weight, buffers and every container, in our `nn` or PyTorch's."""
    root, shared = nn.Module(), nn.Linear(3, 3)
    root.scale = nn.Parameter(tensor([2.0]))
    root.register_buffer("count", tensor([1]))
    root.register_buffer("cache", tensor([1.0]), persistent=False)
    root.body = nn.Sequential(nn.Flatten(), shared, nn.Identity(), shared)
    root.heads = nn.ModuleDict({"a": nn.ModuleList([nn.Linear(3, 3, bias=False), nn.Linear(3, 1)])})
    root.heads["a"][0].weight = shared.weight
    return root


@pytest.fixture
def pair():
    return network(nv.nn, nv.tensor), network(torch.nn, torch.tensor)


def values(model):
    return {name: value.tolist() for name, value in model.state_dict().items()}


def test_names_and_order_match_torch(pair):
    for method in ("named_parameters", "named_buffers", "named_children", "named_modules"):
        ours, theirs = ([name for name, _ in getattr(model, method)()] for model in pair)
        assert ours == theirs
    visits = [], []
    for model, seen in zip(pair, visits, strict=True):
        model.apply(lambda module, seen=seen: seen.append(type(module).__name__))
    assert visits[0] == visits[1]
    assert list(pair[0].state_dict()) == list(pair[1].state_dict())
    assert repr(pair[0]) == repr(pair[1])


@pytest.mark.parametrize("shape", [(0, 3), (5, 3), (2, 1, 3)])
def test_values_and_gradients_match_torch(pair, shape):
    ours, theirs = (model.double() for model in pair)
    ours.load_state_dict(theirs.state_dict())
    x = np.random.default_rng(0).standard_normal(shape)
    found = ours.body[1:](x), theirs.body[1:](torch.tensor(x))
    for out in found:
        (out * out).sum().backward()
    np.testing.assert_allclose(found[0].detach(), found[1].detach(), atol=1e-14)
    for p, q in zip(ours.body.parameters(), theirs.body.parameters(), strict=True):
        np.testing.assert_allclose(p.grad, q.grad, atol=1e-13)


@pytest.mark.parametrize(
    ("change", "error", "match"),
    [
        ({"extra": np.ones(1)}, ArgumentError, "unknown 'extra'"),
        ({"heads.a.1.bias": np.ones(2)}, ArgumentError, r"shape \(2,\)"),
        ({"heads.a.1.bias": ["a"]}, DTypeError, "numbers"),
    ],
)
def test_a_failed_load_changes_nothing(pair, change, error, match):
    before = values(pair[0])
    with pytest.raises(error, match=match):
        pair[0].load_state_dict({**pair[1].state_dict(), **change})
    assert values(pair[0]) == before


def test_a_loose_load_reports_what_did_not_match():
    layer = nv.nn.Linear(1, 1)
    assert layer.load_state_dict({"bias": np.ones(1), "x": 0}, strict=False) == (["weight"], ["x"])
    assert (layer.bias.tolist(), layer.bias.dtype) == ([1], np.float32)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_independent_and_keeps_its_ties(pair, clone):
    model, twin = pair[0], clone(pair[0])
    assert values(twin) == values(model)
    assert twin.heads["a"][0].weight is twin.body[3].weight is dict(twin.named_parameters())["body.1.weight"]
    twin.body(np.ones((1, 3), np.float32)).sum().backward()
    assert (model.body[1].weight.grad, twin.body[1].weight.grad.shape) == (None, (3, 3))


def test_conversion_modes_and_gradients(pair):
    model = pair[0]
    (model.scale * 3).sum().backward()
    model.double().eval()
    assert [x.dtype for x in (model.scale, model.scale.grad, model.cache, model.count)] == [*["f8"] * 3, "i8"]
    assert not any(module.training for module in model.modules())
    model.zero_grad(set_to_none=False)
    assert model.scale.grad.tolist() == [0]
    with pytest.raises(DTypeError, match="int32"):
        model.to(np.int32)


def test_assignment(pair):
    model = pair[0]
    model.count, model.scale = np.array([5]), None
    del model.body, model.heads
    assert values(model) == {"count": [5]}
    with pytest.raises(DTypeError, match="Parameter or None"):
        model.scale = nv.tensor([1.0])
    with pytest.raises(ArgumentError, match="already has"):
        model.register_buffer("train", None)
    with pytest.raises(ArgumentError, match="super"):
        object.__new__(nv.nn.Module).weight = nv.nn.Parameter([1.0])
    with pytest.raises(ArgumentError, match=r"\(2, -1\)"):
        nv.nn.Linear(-1, 2)


def test_lists_are_edited_as_in_torch():
    found = []
    for nn in (nv.nn, torch.nn):
        layers = nn.ModuleList(nn.Linear(1, n) for n in range(1, 4))
        layers.insert(1, nn.Linear(1, 4))
        layers += [nn.Linear(1, 5)]
        layers[-2] = nn.Linear(1, 6)
        del layers[0]
        layers.append(layers.pop(1))
        found.append([(name, layer.out_features) for name, layer in layers.named_children()])
    assert found[0] == found[1]


@pytest.mark.parametrize("engine", ["nervure", "torch"])
def test_the_fused_sum_respects_hooks_and_broadcasts(engine):
    layer = (nv.nn if engine == "nervure" else nv.torch.nn).Linear(3, 2).double()
    x, addend = layer._array(np.ones((4, 3))), layer._array(np.arange(8.0).reshape(4, 2))
    for other in (addend, addend[0]):
        np.testing.assert_allclose(linear_plus(layer, x, other).detach(), (layer(x) + other).detach())
    hook = layer.register_forward_hook(lambda _, inputs, output: output * 0)
    assert linear_plus(layer, x, addend).tolist() == addend.tolist()
    hook.remove()
    assert linear_plus(layer, x, addend).tolist() != addend.tolist()
