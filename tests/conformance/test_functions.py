"""Every sample gives the built-in engine's values and gradients by every route, or is refused clearly."""

import numpy as np
import pytest
import torch

from nervure._runtime.precision import BFLOAT16, FLOAT16
from tests.conformance import routes
from tests.conformance.engines import on_tensor
from tests.conformance.routes import CASES, refusal
from tests.conformance.suite import SAMPLES, assert_same

slow = pytest.mark.slow
WITH_INPUTS = [name for name, sample in SAMPLES.items() if sample.inputs]
# What PyTorch 2.5's compiler cannot trace whole. Nor can it export a program that holds a NumPy array.
NEWER_COMPILER = (
    "dense.norm_statistics", "graph.Graph.update_all", "points.voxel_pooling ", "sequence.lstm projected",
    "sequence.rnn",
)  # fmt: skip


def run(route, sample, arrays=None, **options):
    return route(sample.function, arrays or sample.arrays, len(sample.inputs), **options)


@pytest.mark.parametrize("route", CASES)
@pytest.mark.parametrize("name", SAMPLES)
def test_values_and_gradients(name, route):
    sample = SAMPLES[name]
    too_new = route == "torch.export" or (route == "torch.compile" and name.startswith(NEWER_COMPILER))
    if too_new and torch.__version__ < "2.13":
        pytest.skip("needs a newer PyTorch: see docs/frameworks.md")
    if pattern := refusal(sample, route):
        with pytest.raises(Exception, match=pattern):
            run(routes.ROUTES[route], sample)
        return
    expected = run(on_tensor, sample)
    outputs = len(expected) - len(sample.inputs)
    assert all(grad.any() for grad in expected[outputs:])
    assert_same(run(routes.ROUTES[route], sample), expected[:outputs] if route == "NumPy" else expected)


@slow
@pytest.mark.parametrize("route", ["PyTorch", "torch.func.grad", "TensorFlow", "tf.function", "jax.jit"])
@pytest.mark.parametrize("name", WITH_INPUTS)
def test_second_derivatives_are_right_or_raise(name, route):
    sample = SAMPLES[name]
    if pattern := refusal(sample, route) or (None if sample.twice else "has no derivative"):
        with pytest.raises(Exception, match=pattern):
            run(routes.ROUTES[route], sample, order=2)
    else:
        assert_same(run(routes.ROUTES[route], sample, order=2), run(on_tensor, sample, order=2), 2e-4)


def assert_near(got, expected, dtype):
    """A few roundings of the result, the loss and its gradient. A wrong formula errs by far more."""
    floats = [[y.astype(np.float32) for y in routes.floating(each)] for each in (got, expected)]
    assert_same(*floats, 0.06 if dtype == BFLOAT16 else 0.01)


@slow
@pytest.mark.parametrize(
    ("route", "dtype"),
    [("PyTorch", FLOAT16), ("PyTorch", BFLOAT16), ("TensorFlow", BFLOAT16), ("jax.jit", BFLOAT16)],
    ids=str,
)
@pytest.mark.parametrize("name", WITH_INPUTS)
def test_half_precision(name, route, dtype):
    sample = SAMPLES[name]
    if pattern := refusal(sample, route) or (None if sample.half else "float32"):
        with pytest.raises(Exception, match=f"{pattern}|float32"):
            run(routes.ROUTES[route], sample, sample.rounded(dtype))
        return
    got = run(routes.ROUTES[route], sample, sample.rounded(dtype))
    assert [grad.dtype for grad in got[-len(sample.inputs) :]] == [dtype] * len(sample.inputs)
    assert_near(got, run(on_tensor, sample, sample.rounded(dtype, np.float32)), dtype)


@slow
@pytest.mark.parametrize("name", WITH_INPUTS)
def test_autocast(name):
    sample = SAMPLES[name]
    arrays = sample.rounded(BFLOAT16, np.float32)
    assert_near(run(routes.torch_autocast, sample, arrays), run(on_tensor, sample, arrays), BFLOAT16)
