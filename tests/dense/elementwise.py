"""Comparisons with PyTorch for the activations, losses and other functions of a few arrays."""

import numpy as np
import pytest
import torch

import nervure as nv

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
# For tests that compile many kernels, where others cover float64.
float64_when_slow = pytest.mark.parametrize(
    "dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)]
)
both_engines = pytest.mark.parametrize("tensor", [nv.tensor, torch.tensor], ids=["nervure", "torch"])


def normal(*shape, dtype=np.float64, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


def to_numpy(x):
    if isinstance(x, torch.Tensor):
        return x.numpy(force=True)  # a gradient may be a symbolic zero
    return np.asarray(x.detach().numpy() if hasattr(x, "detach") else x)


def derivatives(function, arrays, tensor, order=1, constant=()):
    """The value, then gradients up to `order` in each floating array whose place is not in `constant`."""
    grad = nv.grad if tensor is nv.tensor else torch.autograd.grad
    wanted = [x.dtype.kind == "f" and place not in constant for place, x in enumerate(arrays)]
    inputs = [tensor(x.copy(), requires_grad=want) for x, want in zip(arrays, wanted, strict=True)]
    leaves = [x for x, want in zip(inputs, wanted, strict=True) if want]
    outputs = [function(*inputs)]
    found = list(outputs)
    for level in range(order):
        outputs = [y for y in outputs if y is not None and y.requires_grad]
        # Drawn in float32, so that both precisions get the same numbers.
        seeds = [
            normal(*y.shape, dtype=np.float32, seed=level + 1).astype(to_numpy(y).dtype) for y in outputs
        ]
        options = {"create_graph": level + 1 < order, "allow_unused": True}
        outputs = (
            grad(outputs, leaves, list(map(tensor, seeds)), **options) if outputs else [None] * len(leaves)
        )
        found += [
            np.zeros_like(to_numpy(x)) if y is None else y for x, y in zip(leaves, outputs, strict=True)
        ]
    return list(map(to_numpy, found))


def assert_close(got, want, dtype):
    # A few dozen roundings, relative to the largest result, since sums cancel.
    tolerance = 64 * np.finfo(dtype).eps
    scale = np.abs(want).max(initial=1, where=np.isfinite(want))
    assert (got.shape, got.dtype) == (want.shape, dtype)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale)


def assert_matches(ours, theirs, *arrays, order=1, constant=()):
    """On NumPy, Tensor and torch arrays, `ours` gives what `theirs` gives in float64."""
    dtype = next(x.dtype for x in arrays if x.dtype.kind == "f")
    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in arrays]
    expected = derivatives(theirs, wide, torch.tensor, order, constant)
    assert_close(np.asarray(ours(*arrays)), expected[0], dtype)
    for tensor in (nv.tensor, torch.tensor):
        for got, want in zip(derivatives(ours, arrays, tensor, order, constant), expected, strict=True):
            assert_close(got, want, dtype)


def check_gradients(function, *arrays):
    inputs = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)


def assert_same_bits_at_any_thread_count(function, *arrays, constant=()):
    results = []
    for threads in (1, 2, 3):
        nv.set_num_threads(threads)
        nv.manual_seed(0)
        results.append([x.tobytes() for x in derivatives(function, arrays, nv.tensor, 1, constant)])
    assert results[0] == results[1] == results[2]
