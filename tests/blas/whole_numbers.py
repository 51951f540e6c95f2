"""Checks of half-precision products on small whole numbers, which float32 adds exactly in any order."""

import numpy as np
import pytest
import torch

from nervure._runtime.precision import BFLOAT16, FLOAT16

HALVES = [pytest.param(BFLOAT16, id="bfloat16"), pytest.param(FLOAT16, id="float16", marks=pytest.mark.slow)]


def whole(*shape, seed=0):
    """Mostly positive, so that sums soon pass the last whole number that half precision can count to."""
    return np.random.default_rng(seed).integers(-2, 5, shape).astype(float)


@np.errstate(over="ignore")
def assert_exact(got, expected):
    np.testing.assert_array_equal(got.astype(float), expected.astype(got.dtype).astype(float), strict=True)


def _derivatives(function, inputs, second):
    out = function(*inputs)
    upstream = torch.tensor(whole(*out.shape, seed=7)).to(out.dtype).requires_grad_(second)
    grads = torch.autograd.grad(out, inputs, upstream, create_graph=second)
    if not second:
        return [out, *grads]
    # One gradient at a time, since autograd would round again as it adds their shares.
    directions = [torch.tensor(whole(*grad.shape, seed=8)).to(grad.dtype) for grad in grads]
    seconds = [
        torch.autograd.grad(grad, upstream, direction, retain_graph=True)[0]
        for grad, direction in zip(grads, directions, strict=True)
    ]
    return [out, *grads, *seconds]


def assert_rounded_once(ours, theirs, arrays, dtype, others=None, second=False):
    """The result and every gradient are those of float64, rounded. `others` has dtypes by position."""
    dtype = getattr(torch, dtype.name)
    exact = [torch.tensor(array, requires_grad=True) for array in arrays]
    given = [x.detach().to((others or {}).get(i) or dtype).requires_grad_() for i, x in enumerate(exact)]
    results = _derivatives(ours, given, second)
    assert results[0].dtype == dtype
    for got, expected in zip(results, _derivatives(theirs, exact, second), strict=True):
        torch.testing.assert_close(got, expected.to(got.dtype), rtol=0, atol=0, equal_nan=True)
