from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import nervure as nv
from nervure import dense
from nervure.dense._cpu import streaming
from nervure.errors import ArgumentError, DTypeError, NervureError
from tests.dense.elementwise import (
    assert_matches,
    assert_same_bits_at_any_thread_count,
    both_engines,
    check_gradients,
    derivatives,
    float64_when_slow,
    normal,
    to_numpy,
)

INF = np.inf
# name: ours, PyTorch's, the limits at -inf and +inf, and the slopes there
CASES = {
    "relu": (dense.relu, F.relu, (0, INF), (0, 1)),
    "leaky": (
        partial(dense.leaky_relu, negative_slope=0.25),
        lambda x: F.leaky_relu(x, 0.25),
        (-INF, INF),
        (0.25, 1),
    ),
    "elu": (partial(dense.elu, alpha=1.5), lambda x: F.elu(x, 1.5), (-1.5, INF), (0, 1)),
    "sigmoid": (dense.sigmoid, torch.sigmoid, (0, 1), (0, 0)),
    "hardsigmoid": (dense.hardsigmoid, lambda x: F.relu6(x + 3) / 6, (0, 1), (0, 0)),
    "popnn": (
        partial(dense.hardsigmoid, slope=0.2),
        lambda x: F.hardtanh(0.2 * x + 0.5, 0, 1),
        (0, 1),
        (0, 0),
    ),
    "tanh": (dense.tanh, torch.tanh, (-1, 1), (0, 0)),
    "softsign": (dense.softsign, F.softsign, (-1, 1), (0, 0)),
    "gelu": (dense.gelu, F.gelu, (0, INF), (0, 1)),
    "gelu_tanh": (
        partial(dense.gelu, approximate="tanh"),
        partial(F.gelu, approximate="tanh"),
        (0, INF),
        (0, 1),
    ),
    "silu": (dense.silu, F.silu, (0, INF), (0, 1)),
}
every_activation = pytest.mark.parametrize("name", CASES)


@every_activation
@float64_when_slow
def test_values_and_two_derivatives_match_pytorch(name, dtype):
    assert_matches(*CASES[name][:2], 3 * normal(7, 43, dtype=dtype), order=2)


@pytest.mark.parametrize(
    "name", [n if n in ("relu", "gelu") else pytest.param(n, marks=pytest.mark.slow) for n in CASES]
)
def test_gradcheck(name):
    check_gradients(CASES[name][0], 2 * normal(11))


@given(st.lists(st.integers(0, 9), max_size=3), st.sampled_from(["relu", "gelu"]))
def test_any_shape_and_strides(shape, name):
    assert_matches(*CASES[name][:2], normal(*shape, 2, dtype=np.float32)[..., 0].T)


@every_activation
@float64_when_slow
def test_limits_at_huge_and_infinite_inputs(name, dtype):
    function, _, limits, slopes = CASES[name]
    big = np.finfo(dtype).max
    x = torch.tensor(np.array([-INF, INF, -big, big, np.nan], dtype), requires_grad=True)
    y = function(x)
    (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    (bend,) = torch.autograd.grad(slope.sum(), x)

    assert y[:2].tolist() == list(limits)
    assert y[2:4].tolist() == [
        s * v if s else at for s, v, at in zip(slopes, x[2:4].tolist(), limits, strict=True)
    ]
    assert y[4].isnan()
    assert slope[:4].tolist() == 2 * list(slopes)
    assert not bend[:4].any()


@pytest.mark.parametrize(("name", "slope"), [("tanh", 1), ("softsign", 1), ("gelu", 0.5), ("silu", 0.5)])
def test_tiny_inputs_keep_their_digits(name, slope):
    x = np.array([1e-10, -1e-20, 1e-30, -1e-37], np.float32)
    np.testing.assert_allclose(CASES[name][0](x), slope * x, rtol=1e-6)


def test_gelu_keeps_its_digits_in_the_tail():
    x = np.linspace(-12, -3, 100, dtype=np.float32)
    np.testing.assert_allclose(dense.gelu(x), x * special.ndtr(x.astype(np.float64)), rtol=1e-5)


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "elu", "hardsigmoid", "silu"])
def test_defaults_and_corners_are_pytorchs(name):
    assert_matches(getattr(dense, name), getattr(F, name), np.array([-3, -1, -0.0, 0, 1, 3], np.float32))


def test_a_flat_piece_stops_an_infinite_gradient():
    x = nv.tensor([-1.0, 1.0], requires_grad=True)
    dense.relu(x).backward(nv.tensor([INF, INF]))
    assert x.grad.tolist() == [0, INF]


@both_engines
@pytest.mark.parametrize(
    "name", ["relu", "leaky_relu", "elu", "hardsigmoid", "silu", "sigmoid", "tanh", "gelu", "softmax"]
)
def test_inplace_overwrites_the_input_and_keeps_gradients_right(name, tensor):
    function, x = getattr(dense, name), normal(20)

    def through_the_input(x):
        hidden = 2 * x
        assert function(hidden, inplace=True) is hidden
        return hidden

    expected = derivatives(lambda x: function(2 * x), [x], tensor, order=2)
    np.testing.assert_array_equal(derivatives(through_the_input, [x], tensor, order=2), expected)
    for plain in (2 * x, tensor(2 * x)):
        function(plain, inplace=True)
        np.testing.assert_array_equal(to_numpy(plain), expected[0])


def test_a_third_derivative_raises_unless_it_is_zero():
    assert not derivatives(dense.relu, [normal(5)], nv.tensor, order=3)[3].any()
    with pytest.raises(NervureError, match="no derivative"):
        derivatives(dense.gelu, [normal(5)], nv.tensor, order=3)


def test_threads_do_not_change_bits():
    assert_same_bits_at_any_thread_count(dense.gelu, normal(100_003, dtype=np.float32))


def test_a_result_too_large_for_the_cache():
    x = normal(streaming.STREAMED_FROM // 4 + 77, dtype=np.float32)
    np.testing.assert_array_equal(dense.relu(x), np.maximum(x, 0))


def test_bad_arguments():
    with pytest.raises(
        DTypeError, match="relu: input must be float16, bfloat16, float32 or float64, got int64"
    ):
        dense.relu(np.arange(3))
    with pytest.raises(DTypeError, match="got list"):
        dense.tanh([1.0])
    with pytest.raises(ArgumentError, match="'none' or 'tanh', got 'erf'"):
        dense.gelu(normal(3), "erf")
    with pytest.raises(ArgumentError, match="slope must be positive"):
        dense.hardsigmoid(normal(3), slope=0)
