import numpy as np
import pytest
import torch
from scipy import stats

import nervure as nv
from nervure.errors import ArgumentError, DTypeError
from nervure.nn import init


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("uniform_", {"a": -2, "b": 5}),
        ("normal_", {"mean": 1, "std": 3}),
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": 0.7}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "tanh"}),
    ],
)
def test_draws_have_the_distribution_of_torch(name, options):
    nv.manual_seed(0)
    torch.manual_seed(0)
    ours = getattr(init, name)(nv.nn.Parameter(np.zeros((150, 50, 3, 3), np.float32)), **options)
    theirs = getattr(torch.nn.init, name)(torch.empty(ours.shape), **options)
    # At this size a scale that is off by 5% gives a p-value far below the bound.
    assert stats.ks_2samp(ours.detach().numpy().ravel(), theirs.numpy().ravel()).pvalue > 1e-3


@pytest.mark.parametrize("name", ["linear", "conv2d", "sigmoid", "tanh", "relu", "leaky_relu", "selu"])
def test_gains_match_torch(name):
    assert init.calculate_gain(name) == pytest.approx(torch.nn.init.calculate_gain(name))


def test_fixed_fills_and_the_mask():
    x = nv.tensor(np.full((2, 3), 9.0))
    assert init.eye_(x).tolist() == np.eye(2, 3).tolist()
    assert init.diagonal_(x, [2, 3]).tolist() == [[2, 0, 0], [0, 3, 0]]
    assert [fill(x).sum().item() for fill in (init.ones_, init.zeros_)] == [6, 0]
    mask = init.mask_(nv.tensor(np.ones(10_000)), 0.3, 2, np.random.default_rng(0)).numpy()
    assert (set(mask), mask.mean()) == ({0, 2}, pytest.approx(0.6, abs=0.04))  # four standard errors


def test_a_seed_repeats_and_calls_differ():
    def two():
        nv.manual_seed(3)
        return [nv.nn.Linear(4, 4).weight.tolist() for _ in range(2)]

    first = two()
    assert first == two()
    assert first[0] != first[1]


def test_bad_arguments():
    with pytest.raises(DTypeError, match=r"torch\.nn\.init"):
        init.zeros_(torch.ones(2))
    with pytest.raises(ArgumentError, match="2 or more axes"):
        init.xavier_uniform_(nv.tensor([1.0]))
    with pytest.raises(ArgumentError, match="one number or 2"):
        init.diagonal_(nv.tensor(np.ones((2, 2))), [1, 2, 3])
