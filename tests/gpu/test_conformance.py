"""Every conformance sample gives on the device what it gives on the CPU, in both engines."""

import warnings

import numpy as np
import pytest
import torch

import nervure as nv
from nervure._device import ops
from nervure.errors import HostFallbackWarning
from tests.conformance.engines import leaves, loss, on_tensor
from tests.conformance.suite import OPS, SAMPLES, assert_same
from tests.gpu.device import DEVICE, HALVES, SIMULATED, compare

slow = [pytest.mark.slow] * SIMULATED
WITH_INPUTS = [name for name, sample in SAMPLES.items() if sample.inputs]


@pytest.fixture(autouse=True)
def _allow_the_host(_strict):
    """Only for ops that declare no entry."""
    for name in [name for name, op in OPS.items() if ops.entry_of(op) is None]:
        warnings.filterwarnings("ignore", f"{name} has no", HostFallbackWarning)


@pytest.mark.parametrize("name", SAMPLES)
def test_pytorch(name):
    sample = SAMPLES[name]
    compare(sample.function, sample.inputs, sample.constants, most_waits=None)


@pytest.mark.parametrize("name", SAMPLES)
def test_the_built_in_engine(name):
    sample, count = SAMPLES[name], len(SAMPLES[name].inputs)
    xs = [nv.tensor(x).to(DEVICE).requires_grad_(i < count) for i, x in enumerate(sample.arrays)]
    ys = leaves(sample.function(*xs))
    got = [*ys, *(nv.grad(loss(ys), xs[:count]) if count else ())]
    assert {(type(y), str(y.device)) for y in got} == {(nv.Tensor, DEVICE)}
    assert_same(
        [np.asarray(y.detach().cpu()) for y in got], on_tensor(sample.function, sample.arrays, count), 3e-5
    )


@pytest.mark.parametrize("name", [pytest.param(x, marks=slow) for x in WITH_INPUTS if SAMPLES[x].twice])
def test_second_derivatives(name):
    """Those of a norm are small differences of large terms, which keep three digits."""
    sample = SAMPLES[name]
    compare(sample.function, sample.inputs, sample.constants, order=2, most_waits=None, tolerance=1e-3)


@pytest.mark.parametrize("dtype", [*HALVES, torch.float64], ids=str)
@pytest.mark.parametrize("name", [pytest.param(x, marks=slow) for x in WITH_INPUTS])
def test_other_dtypes(name, dtype):
    sample = SAMPLES[name]
    try:
        sample.function(
            *[torch.tensor(x).to(dtype) for x in sample.inputs], *map(torch.tensor, sample.constants)
        )
    except nv.errors.DTypeError:
        pytest.skip("the CPU refuses this sample in this dtype too")
    compare(sample.function, sample.inputs, sample.constants, dtype=dtype, most_waits=None)
