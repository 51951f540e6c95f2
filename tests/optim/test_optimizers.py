import copy
import pickle

import numpy as np
import pytest
import torch

import nervure as nv
from nervure.errors import ArgumentError, DTypeError

CASES = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.5, "maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.6), "weight_decay": 0.1, "amsgrad": True, "maximize": True}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.3, "eps": 1e-3}),
]
SHAPES = [(), (0,), (1,), (7, 9), (64,), (3, 131)]


def make(name, options, dtype=np.float64, shapes=SHAPES):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, dtype) for shape in shapes]
    pairs = []
    for package, parameter in ((nv, nv.nn.Parameter), (torch, lambda a: torch.tensor(a).requires_grad_())):
        params = [parameter(np.array(a)) for a in arrays]
        groups = [{"params": params[:-1]}, {"params": params[-1], "lr": 0.03}]
        pairs.append((params, getattr(package.optim, name)(groups, **options)))
    return pairs


def run(params, optimizer, steps):
    tensor = nv.tensor if isinstance(params[0], nv.Tensor) else torch.tensor
    for step in steps:
        rng = np.random.default_rng(step)
        for p in params:
            p.grad = tensor(np.array(rng.standard_normal(p.shape)), dtype=p.dtype)
        optimizer.step()
    return np.concatenate([p.detach().numpy().ravel() for p in params])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
def test_matches_torch(name, options, dtype):
    ours, theirs = (run(*pair, range(8)) for pair in make(name, options, dtype))
    # A few roundings in each of eight steps, on weights near 1.
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("name", "options"), CASES[1::2], ids=str)
def test_continues_from_the_state_of_torch(name, options):
    (params, optimizer), theirs = make(name, options)
    run(*theirs, range(3))
    for p, q in zip(params, theirs[0], strict=True):
        p.data = nv.tensor(q.detach().numpy())
    optimizer.load_state_dict(theirs[1].state_dict())
    np.testing.assert_allclose(run(params, optimizer, range(3, 6)), run(*theirs, range(3, 6)), atol=1e-13)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_continues_with_the_same_bits(clone):
    pair = make("Adam", {})[0]
    run(*pair, range(3))
    np.testing.assert_array_equal(run(*clone(pair), range(3, 6)), run(*pair, range(3, 6)))


def test_same_bits_at_any_thread_count():
    before, results = nv.get_num_threads(), []
    try:
        for threads in (1, 2):
            nv.set_num_threads(threads)
            results.append(run(*make("Adam", {}, np.float32, [(1,), (200_003,)])[0], range(2)))
    finally:
        nv.set_num_threads(before)
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "RMSprop", "Adam"])
def test_non_finite_values_behave_as_in_torch(name):
    weight, grad = np.array([np.inf, 1, 1, 1, np.nan]), np.array([1, np.nan, np.inf, 0, 1])
    results = []
    for package in (nv, torch):
        p = package.tensor(weight, requires_grad=True)
        p.grad = package.tensor(grad)
        getattr(package.optim, name)([p]).step()
        results.append(p.detach().numpy())
    np.testing.assert_allclose(*results)


def test_strided_parameter_and_one_without_gradient():
    base = nv.tensor(np.ones((4, 6)))
    strided, idle = nv.nn.Parameter(base[:, ::2]), nv.nn.Parameter(np.ones(2))
    strided.grad = nv.tensor(np.arange(12.0).reshape(3, 4)).T
    nv.optim.SGD([strided, idle], lr=1, weight_decay=0).step()
    np.testing.assert_array_equal(base.numpy()[:, ::2], 1 - np.arange(12.0).reshape(3, 4).T)
    assert (base.numpy()[:, 1::2] == 1).all()
    assert idle.tolist() == [1, 1]


def test_state_follows_a_change_of_dtype_and_refuses_one_of_shape():
    layer = nv.nn.Linear(3, 2)
    optimizer = nv.optim.Adam(layer.parameters())
    layer(np.ones((1, 3), np.float32)).sum().backward()
    optimizer.step()
    layer.double()
    optimizer.step()
    assert optimizer.state[layer.weight]["exp_avg"].dtype == np.float64
    layer.weight.data = nv.tensor(np.ones((50, 50)))
    with pytest.raises(ArgumentError, match=r"\(50, 50\)"):
        optimizer.step()


def test_a_step_before_backward_is_noticed():
    p = nv.nn.Parameter(np.ones(3))
    loss, p.grad = (p * p).sum(), nv.tensor(np.ones(3))
    nv.optim.SGD([p]).step()
    with pytest.raises(ArgumentError, match="modified in place"):
        loss.backward()


def test_a_failed_load_changes_nothing():
    params, optimizer = make("Adam", {})[0]
    run(params, optimizer, range(2))
    other = make("Adam", {"lr": 0.5}, shapes=[*SHAPES[:-1], (2,)])[0]
    run(*other, range(1))
    for source, match in ((other[1], "shape"), (make("SGD", {})[0][1], "another optimiser")):
        with pytest.raises(ArgumentError, match=match):
            optimizer.load_state_dict(source.state_dict())
    assert (optimizer.param_groups[0]["lr"], optimizer.state[params[0]]["step"]) == (1e-3, 2)


def test_bad_arguments():
    p = nv.nn.Parameter(np.ones(3))
    with pytest.raises(DTypeError, match=r"torch\.optim\.Adam"):
        nv.optim.Adam(torch.nn.Linear(2, 2).parameters())
    with pytest.raises(DTypeError, match=r"model\.parameters"):
        nv.optim.SGD(nv.nn.Linear(2, 2))
    for params, options, match in [
        ([], {}, "empty"),
        ([p, p], {}, "twice"),
        ([p * 2], {}, "leaf"),
        ([p], {"lr": -1}, "lr"),
        ([p], {"eps": float("nan")}, "eps"),
        ([p], {"betas": (0.9, 1)}, "betas"),
    ]:
        with pytest.raises(ArgumentError, match=match):
            nv.optim.Adam(params, **options)
