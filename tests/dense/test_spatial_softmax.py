from functools import partial

import numpy as np
import pytest
import torch

from nervure import dense
from nervure.errors import ArgumentError, DTypeError
from tests.dense.elementwise import assert_matches, both_dtypes, both_engines, derivatives, normal


def by_marginals(x, temperature, normalize=True):
    weights = x / (temperature[..., None, None] if torch.is_tensor(temperature) else temperature)
    if normalize:
        weights = weights.flatten(-2).softmax(-1).reshape(x.shape)
    marginals = weights.sum(-1), weights.sum(-2)
    return torch.stack([m @ torch.linspace(-1, 1, m.shape[-1], dtype=x.dtype) for m in marginals], -1)


@both_dtypes
@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("shape", [(3, 4), (2, 1, 5), (2, 3, 9, 7), (0, 2, 2)], ids=str)
def test_matches_weighted_sums(dtype, normalize, shape):
    ours, theirs = (partial(f, normalize=normalize) for f in (dense.spatial_softmax, by_marginals))
    x = normal(*shape, dtype=dtype)
    for number in (0.5, 1, 3.0):
        assert_matches(partial(ours, temperature=number), partial(theirs, temperature=number), x)
    for array in (np.array(0.7), np.linspace(-1, 2, shape[-3]) if len(shape) > 2 else np.array(-2.0)):
        assert_matches(ours, theirs, x, array.astype(dtype), order=2)


def test_each_field_gives_its_own_peak_as_y_then_x():
    x = np.zeros((2, 3, 5), np.float32)
    x[0, 0, 3], x[1, 2, 0] = 200, 400
    assert dense.spatial_softmax(x).tolist() == [[-1, 0.5], [1, -1]]


@both_engines
@pytest.mark.parametrize("temperature", [1e-15, 0.1, 10])
def test_huge_and_masked_values(tensor, temperature):
    x = np.array([[3e38, -3e38, -np.inf], [0, 1e30, 3e38]], np.float32)
    out, x_grad, temperature_grad = derivatives(
        dense.spatial_softmax, [x, np.array(temperature, "f")], tensor
    )
    assert (out.tolist(), temperature_grad) == ([0, 0], 0)
    assert np.isfinite(x_grad).all()
    assert np.flatnonzero(x_grad).tolist() == [0, 5]
    assert dense.spatial_softmax(x, temperature).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((np.zeros(3),), ArgumentError, r"input must be \(..., H, W\)"),
        ((np.zeros((3, 0)),), ArgumentError, "at least 1"),
        ((np.zeros((3, 3), int),), DTypeError, "float32 or float64"),
        ((np.zeros((3, 3)), 0), ArgumentError, "temperature must be positive"),
        ((np.zeros((3, 3)), np.ones(3)), ArgumentError, "must broadcast"),
        ((np.zeros((2, 3, 3)), np.ones(3)), ArgumentError, r"the fields' shape \(2,\), got \(3,\)"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        dense.spatial_softmax(*arguments)
