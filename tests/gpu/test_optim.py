"""Optimisers and clipping give on the device the numbers of the CPU's kernels, with no wait."""

import numpy as np
import pytest

import nervure as nv
from nervure.errors import ArgumentError, DTypeError
from tests.gpu.device import DEVICE, waits

CASES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("RMSprop", {"eps": 0.1}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1, "maximize": True}),
    ("Adam", {"eps": 0.1, "weight_decay": 0.1}),
    ("Adam", {"amsgrad": True, "betas": (0.5, 0.3), "maximize": True}),
    ("AdamW", {"weight_decay": 0.3}),
]
KINDS = [((3, 5), "float32"), ((), "float32"), ((0, 2), "float32"), ((70,), "float64"), ((2,), "float32")]


def drawn(seed, devices):
    rng = np.random.default_rng(seed)
    return [
        nv.tensor(rng.standard_normal(shape), dtype=dtype, device=device)
        for (shape, dtype), device in zip(KINDS, devices, strict=True)
    ]


def parameters(device):
    """One is strided, and the last is always on the host."""
    first, *rest = drawn(0, [device] * 4 + ["cpu"])
    return [nv.nn.Parameter(x) for x in (first.T.clone().T, *rest)]


def give_gradients(params, seed):
    for p, grad in zip(params, drawn(seed, [p.device for p in params]), strict=True):
        p.grad = grad


def train(optimizer, params, steps):
    for step in steps:
        give_gradients(params, step)
        params[1].grad = params[1].grad if step % 2 == 0 else None  # so that the counts of steps differ
        optimizer.step()


def assert_same(got, expected, tolerance=1e-5):  # a few float32 roundings in each step
    for mine, theirs in zip(got, expected, strict=True):
        assert mine.dtype == theirs.dtype
        np.testing.assert_allclose(mine.double().tolist(), theirs.double().tolist(), tolerance, tolerance)


@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
def test_steps(name, options):
    here, there = parameters("cpu"), parameters(DEVICE)
    first, second = (getattr(nv.optim, name)(params, lr=0.1, **options) for params in (here, there))
    train(first, here, range(1, 6))
    with waits() as found:
        train(second, there, range(1, 6))
    assert not found
    assert_same([*there, there[0].grad], [*here, here[0].grad])
    for mine, theirs in zip(there, here, strict=True):
        arrays = [key for key in first.state[theirs] if key != "step"]
        assert_same([second.state[mine][key] for key in arrays], [first.state[theirs][key] for key in arrays])
        assert all(second.state[mine][key].device == mine.device for key in arrays)


@pytest.mark.parametrize(("start", "end"), [("cpu", DEVICE), (DEVICE, "cpu"), (DEVICE, DEVICE)])
def test_state_follows_its_parameter(start, end, tmp_path):
    expected, params = parameters("cpu"), parameters(start)
    train(nv.optim.Adam(expected, 0.1), expected, range(1, 5))
    optimizer = nv.optim.Adam(params, 0.1)
    train(optimizer, params, (1, 2))
    nv.io.save(optimizer.state_dict(), tmp_path / "state.safetensors")
    for state in (optimizer.state_dict(), nv.io.load(tmp_path / "state.safetensors")):
        copies = [nv.nn.Parameter(nv.tensor(p, device=end)) for p in params]
        resumed = nv.optim.Adam(copies)
        resumed.load_state_dict(state)
        assert resumed.state[copies[0]]["exp_avg"].device == end
        train(resumed, copies, (3, 4))
        assert_same(copies, expected)
    nv.nn.ParameterList(params).to(end)
    train(optimizer, params, (3, 4))
    assert_same(params, expected)


def test_a_step_is_a_write_and_needs_full_precision():
    weight = nv.nn.Parameter(nv.tensor([1.0], device=DEVICE))
    optimizer, loss = nv.optim.SGD([weight]), weight.square().sum()
    loss.backward(retain_graph=True)
    optimizer.step()
    with pytest.raises(ArgumentError, match="modified in place"):
        loss.backward()
    optimizer.zero_grad(set_to_none=False)
    assert (weight.grad.device, weight.grad.tolist()) == (DEVICE, [0])
    nv.nn.ParameterList([weight]).half()
    with pytest.raises(DTypeError, match="float16"):
        optimizer.step()


@pytest.mark.parametrize(("limit", "order"), [(0.5, 2), (1e5, 2), (0.5, 1), (0.5, np.inf), (1e-3, 3.5)])
def test_clipping(limit, order):
    results = []
    for device in ("cpu", DEVICE):
        params = parameters(device)[:4]
        for p, grad in zip(params, drawn(1, [device] * 5), strict=False):
            p.grad = grad
        params.append(nv.nn.Parameter(nv.tensor([1.0], dtype="float16", device=device)))
        params[-1].grad = params[-1].detach() * 60_000
        with waits() as found:
            norm = nv.nn.utils.clip_grad_norm_(params, limit, order)
            scaled = [p.grad * (1 / min(limit, 1)) for p in params]
            nv.nn.utils.clip_grad_value_(params, limit / 10)
        assert (found, norm.device) == ([], device)
        results.append([norm, *scaled, *[p.grad for p in params]])
    assert_same(*results)


def test_clipping_across_devices_and_of_nan():
    here, there = parameters("cpu"), parameters(DEVICE)
    for params in (here, there):
        give_gradients(params, 1)
        nv.nn.utils.clip_grad_norm_(params, 1)
    assert_same([p.grad for p in there], [p.grad for p in here])
    there[0].grad[0] = np.nan
    with pytest.raises(ArgumentError, match="is nan"):
        nv.nn.utils.clip_grad_norm_(there, 1, error_if_nonfinite=True)
