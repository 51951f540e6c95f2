"""Half-precision convolutions of whole numbers, which every algorithm computes exactly in float32."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nervure as nv
from nervure._runtime.precision import BFLOAT16, FLOAT16
from nervure.dense._cpu.conv import choice, direct_plan
from tests.blas.whole_numbers import HALVES, assert_exact, assert_rounded_once, whole
from tests.dense.convolutions import Case, cases, three_by_threes
from tests.dense.test_conv import LARGE, SMALL, algorithm, each  # noqa: F401 (a fixture)

# One shape of tile serves these, so few kernels compile.
FEW = {
    "3x3": Case((3, 32, 21, 19), 32, (3, 3), 1, 1),
    "transposed groups": Case((2, 96, 7, 9), 96, (2, 3), 1, (0, 1), 1, 3, 0),
}


def operands(case):
    return [whole(*array.shape, seed=seed) for seed, array in enumerate(case.arrays())]


def assert_follows_definition(case, arrays, dtype=BFLOAT16):
    leaves = [nv.tensor(array.astype(dtype), requires_grad=True) for array in arrays]
    out = case.ours(*leaves)
    upstream = whole(*out.shape, seed=7)
    found = out, *nv.grad(out, leaves, nv.tensor(upstream.astype(dtype)))
    for got, want in zip(found, case.by_definition(*arrays, upstream), strict=True):
        assert got.dtype == dtype
        assert_exact(got.detach().numpy(), want)


@each(FEW)
@pytest.mark.usefixtures("algorithm")
def test_each_algorithm_rounds_once(case):
    assert_follows_definition(case, operands(case))


def test_second_derivatives_with_a_float32_bias():
    case = FEW["3x3"]
    assert_rounded_once(case.ours, case.theirs, operands(case), BFLOAT16, {2: torch.float32}, second=True)


@pytest.mark.usefixtures("algorithm")
@pytest.mark.parametrize("operand", [0, 1], ids=["input", "weight"])
def test_nan_and_infinity_reach_only_the_results_that_use_them(operand):
    arrays = operands(FEW["3x3"])
    arrays[operand].flat[[0, -1]] = np.nan, np.inf
    assert_follows_definition(FEW["3x3"], arrays)


def test_no_channels_leave_the_bias_and_its_long_sum():
    x, weight = (
        nv.tensor(np.ones(shape, FLOAT16), requires_grad=True) for shape in [(3, 0, 1000), (2, 0, 1)]
    )
    bias = nv.tensor(np.float32([1, 1e6]), requires_grad=True)
    out = nv.dense.conv1d(x, weight, bias)
    out.sum().backward()
    assert out[0, :, 0].tolist() == [1, np.inf]
    assert bias.grad.tolist() == [3000, 3000]


@pytest.mark.usefixtures("algorithm")
def test_the_input_is_not_widened_whole():
    case = Case((15, 32, 64, 64), 32, (3, 3), 1, 1)
    arrays = case.arrays(BFLOAT16)
    nv.set_num_threads(1)
    stated = nv.plan(case.ours, *arrays).scratch
    nv.empty_cache()
    tracemalloc.start()
    out = case.ours(*arrays)
    used = tracemalloc.get_traced_memory()[1] - out.nbytes
    tracemalloc.stop()
    assert used <= stated + (32 << 10) < arrays[0].nbytes / 4


@pytest.mark.slow
@each(SMALL | LARGE)
@pytest.mark.usefixtures("algorithm")
def test_layers_of_real_networks(case):
    assert_follows_definition(case, operands(case))


@pytest.mark.slow
@pytest.mark.usefixtures("algorithm")
@pytest.mark.parametrize("dtype", HALVES)
@settings(max_examples=60)
@given(cases() | three_by_threes(), st.sampled_from([1, 1, 4, 16, 2048]), st.sampled_from([0, 1 << 30]))
def test_any_shape_whether_widened_or_read_in_place(dtype, case, thrift, room):
    with (
        mock.patch.object(choice, "_THRIFTS", [thrift]),
        mock.patch.object(direct_plan, "_WIDENED_BYTES", room),
    ):
        assert_follows_definition(case, operands(case), dtype)
