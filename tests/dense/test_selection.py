import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from nervure import dense
from nervure.errors import ArgumentError, DTypeError
from tests.dense.elementwise import assert_matches, both_engines, check_gradients, normal

# Few distinct values, so that ties are common.
values = st.sampled_from([-np.inf, -1, -0.0, 0, 1, 2, np.inf, np.nan])
arrays = hnp.arrays(np.float32, hnp.array_shapes(min_dims=0, max_side=12), elements=values, fill=st.nothing())


@pytest.mark.parametrize("name", ["argmax", "argmin"])
@given(arrays, st.sampled_from([None, 0, -1]), st.booleans())
def test_argmax_and_argmin_match_pytorch(name, x, dim, keepdim):
    want = getattr(torch, name)(torch.tensor(x), dim, keepdim).numpy()
    for given_x in (x, torch.tensor(x, requires_grad=True)):
        np.testing.assert_array_equal(
            np.asarray(getattr(dense, name)(given_x, dim, keepdim)), want, strict=True
        )


@pytest.mark.parametrize("largest", [True, False])
@given(arrays.filter(np.ndim), st.sampled_from([0, -1]), st.integers(0, 12))
def test_topk_is_the_start_of_a_stable_sort(largest, x, dim, k):
    k = min(k, x.shape[dim])
    order = torch.tensor(x).sort(dim=dim, descending=largest, stable=True)
    for got, want in zip(dense.topk(x, k, dim, largest), order, strict=True):
        np.testing.assert_array_equal(got, want.narrow(dim, 0, k).numpy(), strict=True)


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.float64])
@pytest.mark.parametrize("k", [1, 37, 1000])
def test_topk_of_long_rows(dtype, k):
    x = np.random.default_rng(0).integers(256, size=(50, 1000))
    np.testing.assert_array_equal(
        dense.topk(x.astype(dtype), k).indices, np.argsort(-x, kind="stable")[:, :k]
    )


@pytest.mark.parametrize(
    ("shape", "k", "dim"), [((), 1, 0), ((4, 6), 2, 0), ((2, 3, 6), 3, -1), ((3,), 0, 0)]
)
def test_topk_values_have_gradients(shape, k, dim):
    functions = [lambda x, f=f: f(x, k, dim).values ** 2 for f in (dense.topk, torch.topk)]
    assert_matches(*functions, normal(*shape), order=2)
    check_gradients(functions[0], normal(*shape))


@both_engines
def test_bad_arguments(tensor):
    with pytest.raises(ArgumentError, match="k must be from 0 to the axis's length, 3, got 4"):
        dense.topk(tensor(normal(2, 3)), 4)
    with pytest.raises(ArgumentError, match="axis 1 of the input is empty"):
        dense.argmax(tensor(normal(2, 0)), 1)
    with pytest.raises(DTypeError, match="got bool"):
        dense.argmin(tensor([True]))
    with pytest.raises(DTypeError, match=r"k must be an integer, got 1\.5"):
        dense.topk(tensor(normal(2, 3)), 1.5)


@pytest.mark.parametrize("name", ["relu", "gelu", "softmax", "log_softmax", "argmax"])
def test_a_missing_input_is_named(name):
    with pytest.raises(DTypeError, match=r"input must be a NumPy array.* got None"):
        getattr(dense, name)(None)


def test_a_fractional_axis_is_named():
    with pytest.raises(DTypeError, match=r"softmax: dim must be an integer, got 0\.5"):
        dense.softmax(normal(2, 3), 0.5)
