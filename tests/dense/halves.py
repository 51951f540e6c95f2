"""Comparisons of half-precision results with float64, through PyTorch's tensors."""

import pytest
import torch

from tests.dense.elementwise import normal

both_halves = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half], ids=str)
float16_when_slow = pytest.mark.parametrize(
    "dtype", [torch.bfloat16, pytest.param(torch.half, marks=pytest.mark.slow)], ids=str
)


def draw(dtype, *shape, seed=0):
    return torch.tensor(normal(*shape, seed=seed)).to(dtype)


def _largest(x):
    return x.nan_to_num(0, 0, 0).abs().max().item() if x.numel() else 0


def assert_rounded(got, want, dtype, noise=0.0):
    """`got` is `want` with one rounding to `dtype`, after a few dozen to float32 of its largest value."""
    info = torch.finfo(dtype)
    noise += 64 * torch.finfo(torch.float32).eps * _largest(want)
    assert got.dtype == dtype
    torch.testing.assert_close(
        got.double(), want, rtol=info.eps / 2, atol=noise + info.tiny * info.eps, equal_nan=True
    )


def assert_matches(ours, theirs, *arrays, result=None, from_output=False, scale=0):
    """`ours` gives the rounded value and gradients of `theirs` in float64.

    A gradient `from_output` inherits the rounding of the result. `scale` is the size of terms that cancel.
    """
    inputs = [x.clone().requires_grad_() for x in arrays]
    exact = [x.double().requires_grad_() for x in arrays]
    got, want = ours(*inputs), theirs(*exact)
    noise = 8 * torch.finfo(torch.float32).eps * scale
    assert_rounded(got, want, result or arrays[0].dtype, noise)
    seed = draw(got.dtype, *got.shape, seed=1)
    found = torch.autograd.grad(got, inputs, seed, allow_unused=True)
    expected = torch.autograd.grad(want, exact, seed.double(), allow_unused=True)
    if from_output:
        noise += torch.finfo(got.dtype).eps * _largest(seed) * _largest(want)
    for x, slope, exact_slope in zip(arrays, found, expected, strict=True):
        assert (slope is None) == (exact_slope is None)
        if slope is not None:
            assert_rounded(slope, exact_slope, x.dtype, noise)
